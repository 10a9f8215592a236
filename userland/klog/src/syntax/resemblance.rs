//! Tells a frame that the parser could not place from a symbol in some other message.

use super::cursor::Cursor;

/// After one of these, a symbol is no frame.
const INTRODUCERS: [&str; 22] = [
    "at", "by", "callback", "caller", "calling", "for", "from", "func", "function", "handler",
    "hint", "in", "initcall", "ip", "is", "lr", "of", "on", "ra", "threaded", "to", "with",
];

pub(crate) fn looks_like_frame(line: &str) -> bool {
    let mut numbered = Cursor(line);
    let is_numbered = numbered.eat("#").and_then(Cursor::decimal).is_some()
        && numbered.blanks().eat("0x").and_then(Cursor::hex).is_some()
        && numbered.0.starts_with(" at");
    let Some(mut offset) = Cursor::after(line, "+0x") else {
        let mut addressed = Cursor(line);
        let is_addressed =
            addressed.eat("[<").and_then(Cursor::hex).is_some() && addressed.skip(">] ");
        return is_numbered
            || line.contains("/frame 0x")
            || is_addressed && addressed.symbol().is_some();
    };
    let before = &line[..line.len() - offset.0.len() - "+0x".len()];
    let is_in_symbol = |c: char| c.is_ascii_alphanumeric() || "_.$".contains(c);
    let lead = before.trim_end_matches(is_in_symbol);
    if is_numbered || line.contains("/frame") || lead.ends_with("() at ") {
        return true;
    }
    if lead.ends_with('@') {
        return !lead.contains(" at ") && !lead.starts_with("ra ") && lead.contains("0x");
    }
    let is_start = offset.take(|byte| byte.is_ascii_hexdigit()) == Some("0");
    let is_row = offset.0.starts_with(' ') && offset.0.matches("+0x").count() >= 2;
    let is_introduced = || {
        let mut words = lead.split(|c: char| !c.is_ascii_alphabetic());
        words.any(|word| INTRODUCERS.iter().any(|known| known.eq_ignore_ascii_case(word)))
    };
    let is_in_prose = || {
        let mut rest = offset;
        rest.take(|byte| byte.is_ascii_hexdigit() || b"/x".contains(&byte));
        lead.trim_end().ends_with(char::is_alphabetic) && !rest.ends_line()
    };
    match lead {
        // FreeBSD's loader prints sums, such as `data=0x180+0xe80`.
        _ if Cursor(&before[lead.len()..]).symbol().is_none() => false,
        "" | "? " => true,
        _ if is_row => true,
        // At offset 0 a symbol is a pointer to a function, and in parentheses it explains a number.
        _ => {
            offset.0.starts_with('/')
                && !is_start
                && !lead.ends_with(['(', '='])
                && !is_introduced()
                && !is_in_prose()
        }
    }
}
