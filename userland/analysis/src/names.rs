//! Names, made safe to print.

use sample_profile::Process;
use std::borrow::Cow;

/// Replaces what could steer a terminal, end a line, reorder text or break XML.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    let is_plain = text.bytes().fold(true, |plain, byte| plain & (b' '..=b'~').contains(&byte));
    if is_plain || !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    Cow::Owned(text.replace(is_unsafe, "\u{fffd}"))
}

/// The last part of a path.
pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or(path)
}

/// A process's name, which is never empty.
pub fn process_name(process: &Process) -> Cow<'_, str> {
    match process.name.trim() {
        "" => format!("[pid {}]", process.pid).into(),
        _ => printable(&process.name),
    }
}
