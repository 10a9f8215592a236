//! The few tokens that kernel messages are made of.

/// The unread rest of a line. A method that fails leaves it where it was.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a>(pub &'a str);

impl<'a> Cursor<'a> {
    /// Starts after the first `marker` in `text`.
    pub fn after(text: &'a str, marker: &str) -> Option<Self> {
        let mut text = Self(text);
        text.until(marker).map(|_| text)
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Runs a rule, and goes back if it fails.
    pub fn attempt<T>(&mut self, rule: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        let found = rule(&mut ahead)?;
        *self = ahead;
        Some(found)
    }

    pub fn eat(&mut self, literal: &str) -> Option<&mut Self> {
        self.0 = self.0.strip_prefix(literal)?;
        Some(self)
    }

    pub fn eat_any(&mut self, literals: &[&str]) -> Option<&mut Self> {
        self.0 = literals.iter().find_map(|literal| self.0.strip_prefix(literal))?;
        Some(self)
    }

    /// Eats `literal` if it is there, and says whether it was.
    pub fn skip(&mut self, literal: &str) -> bool {
        self.eat(literal).is_some()
    }

    pub fn blanks(&mut self) -> &mut Self {
        self.0 = self.0.trim_ascii_start();
        self
    }

    /// One or more ASCII bytes that pass `test`.
    pub fn take(&mut self, test: impl Fn(u8) -> bool) -> Option<&'a str> {
        let length = self.0.bytes().take_while(|&byte| byte.is_ascii() && test(byte)).count();
        let (taken, rest) = self.0.split_at(length);
        self.0 = rest;
        (length > 0).then_some(taken)
    }

    /// The text up to `end`, which is eaten too.
    pub fn until(&mut self, end: &str) -> Option<&'a str> {
        // Most lines lack it, and `contains` finds that out without setting up a search.
        self.0.contains(end).then_some(())?;
        let (taken, rest) = self.0.split_once(end)?;
        self.0 = rest;
        Some(taken)
    }

    pub fn word(&mut self) -> Option<&'a str> {
        self.take(|byte| !byte.is_ascii_whitespace())
    }

    pub fn digits(&mut self) -> Option<&'a str> {
        self.take(|byte| byte.is_ascii_digit())
    }

    pub fn decimal(&mut self) -> Option<u64> {
        self.attempt(|text| text.digits()?.parse().ok())
    }

    /// Hexadecimal digits, after an optional `0x`: their value and how many they are.
    pub fn sized_hex(&mut self) -> Option<(u64, usize)> {
        self.attempt(|text| {
            text.skip("0x");
            let digits = text.take(|byte| byte.is_ascii_hexdigit())?;
            if text.0.starts_with(|next: char| next.is_ascii_alphabetic() || next == '_') {
                return None;
            }
            Some((u64::from_str_radix(digits, 16).ok()?, digits.len()))
        })
    }

    pub fn hex(&mut self) -> Option<u64> {
        self.sized_hex().map(|(value, _)| value)
    }

    /// A value padded to the width of a 32-bit or a 64-bit register.
    pub fn machine_word(&mut self) -> Option<u64> {
        self.attempt(|text| match text.sized_hex()? {
            (value, 8 | 16) => Some(value),
            _ => None,
        })
    }

    pub fn symbol(&mut self) -> Option<&'a str> {
        if self.0.starts_with(|first: char| first.is_ascii_digit()) {
            return None;
        }
        self.take(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$'))
    }

    /// Whether only a tool's decoration follows, and no prose.
    pub fn ends_line(self) -> bool {
        let rest = self.0.trim_start_matches(['`', '"', '\'', '*']);
        let Some(spaced) = rest.strip_prefix(' ') else {
            let punctuated =
                rest.starts_with(['.', ':', ')', '?']) || rest == "," || rest.starts_with(", ");
            return !punctuated && !rest.starts_with(|first: char| first.is_alphanumeric());
        };
        let word = spaced.split(' ').next().unwrap_or("").trim_end_matches(['.', ',', ':']);
        word.is_empty() || !word.chars().all(|letter| letter.is_alphabetic() || letter == '@')
    }
}
