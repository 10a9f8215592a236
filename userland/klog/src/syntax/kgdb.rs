//! One frame of a backtrace as gdb prints it: `#3  0x… in f (a=1, b=…) at f.c:2`.

use super::cursor::Cursor;

const SIGNAL: &str = "<signal handler called>";

pub(crate) enum Level<'a> {
    /// A trap or an interrupt lies here.
    Trap,
    Call(Invocation<'a>),
}

pub(crate) struct Invocation<'a> {
    /// gdb leaves it out for a function into which the one before is inlined.
    pub address: Option<u64>,
    pub function: Option<&'a str>,
    pub arguments: Vec<(&'a str, &'a str)>,
    pub file_and_line: Option<(&'a str, u32)>,
    /// For code without DWARF, the file that holds it.
    pub object: Option<&'a str>,
}

/// The `N` of a line that starts a frame.
pub(super) fn frame_number(line: &str) -> Option<u64> {
    let (index, mut text) = numbered(line)?;
    if text.0 != SIGNAL {
        let has_address = address(&mut text).is_some();
        function(&mut text)?;
        (text.0.starts_with(" (") || has_address && text.is_empty()).then_some(())?;
    }
    Some(index)
}

fn numbered(line: &str) -> Option<(u64, Cursor<'_>)> {
    let mut text = Cursor(line);
    while text.skip("(kgdb) ") {}
    let index = text.eat("#")?.decimal()?;
    Some((index, *text.eat(" ")?.blanks()))
}

fn address(text: &mut Cursor<'_>) -> Option<u64> {
    text.attempt(|text| text.eat("0x")?.hex().filter(|_| text.skip(" in ")))
}

fn function<'a>(text: &mut Cursor<'a>) -> Option<Option<&'a str>> {
    if text.skip("??") { Some(None) } else { text.symbol().map(Some) }
}

/// `text` is the frame's lines, joined. `None` while its arguments have not ended.
pub(crate) fn level(text: &str) -> Option<Level<'_>> {
    let (_, mut text) = numbered(text)?;
    if text.skip(SIGNAL) {
        return Some(Level::Trap);
    }
    let (address, function) = (address(&mut text), function(&mut text)?);
    let (list, rest) = split_list(text.eat(" (")?.0)?;
    let mut arguments: Vec<(&str, &str)> = Vec::new();
    for (name, value) in list.into_iter().filter_map(|argument| argument.trim().split_once('=')) {
        // `a=a@entry=1` has not changed since the call, and `a@entry=1` is only what it was then.
        let value =
            value.strip_prefix(name).and_then(|v| v.strip_prefix("@entry=")).unwrap_or(value);
        if !name.ends_with("@entry") {
            arguments.push((name, value));
        }
    }
    let file_and_line = rest.strip_prefix(" at ").and_then(|place| {
        let (file, line) = place.rsplit_once(':')?;
        Some((file, line.parse().ok()?))
    });
    let object = rest.strip_prefix(" from ");
    Some(Level::Call(Invocation { address, function, arguments, file_and_line, object }))
}

/// The items before the parenthesis that closes a list, and the text after it.
fn split_list(text: &str) -> Option<(Vec<&str>, &str)> {
    let (mut items, mut start, mut depth) = (Vec::new(), 0, 0_usize);
    let (mut quote, mut is_escaped) = (None, false);
    for (at, byte) in text.bytes().enumerate() {
        match (quote, byte) {
            _ if is_escaped => is_escaped = false,
            (Some(_), b'\\') => is_escaped = true,
            (Some(open), _) => quote = quote.filter(|_| byte != open),
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b')' | b',') if depth == 0 => {
                items.push(&text[start..at]);
                start = at + 1;
                if byte == b')' {
                    return Some((items, &text[start..]));
                }
            }
            (None, b'(' | b'{' | b'<') => depth += 1,
            (None, b')' | b'}' | b'>') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}
