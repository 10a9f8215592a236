//! Removes what terminals, web pages and log stores do to the characters of a line.

use std::borrow::Cow;

/// Spellings of characters, as HTML, rsyslog, /dev/kmsg and `cat -v` write them.
const SPELLINGS: [(&str, &str); 17] = [
    ("&lt;", "<"),
    ("&gt;", ">"),
    ("&nbsp;", " "),
    ("&quot;", "\""),
    ("&#43;", "+"),
    ("&amp;", "&"),
    ("<br>", "\n"),
    ("<br/>", "\n"),
    ("<br />", "\n"),
    ("#011", "\t"),
    ("#012", "\n"),
    ("#015", "\r"),
    ("#033", "\x1b"),
    ("\\x09", "\t"),
    ("\\x0a", "\n"),
    ("^M", "\r"),
    ("^[", "\x1b"),
];

/// Where JSON logs keep the text: the journal, container engines, log shippers.
const JSON_FIELDS: [&str; 4] = ["MESSAGE", "message", "msg", "log"];

/// The result can hold line ends.
pub(super) fn clean(bytes: &[u8]) -> Cow<'_, str> {
    let mut text = String::from_utf8_lossy(bytes);
    if let Some(message) = json_message(&text) {
        text = Cow::Owned(message + "\n");
    }
    if text.contains(['&', '#', '\\', '^']) || text.contains("<br") {
        for (spelling, character) in SPELLINGS {
            if text.contains(spelling) {
                text = Cow::Owned(text.replace(spelling, character));
            }
        }
    }
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t' | b'\r' | b'\n')) {
        return text;
    }
    Cow::Owned(without_controls(&text))
}

fn json_message(text: &str) -> Option<String> {
    text.starts_with('{').then_some(())?;
    let record: serde_json::Value =
        serde_json::from_str(text.trim_end().trim_end_matches(',')).ok()?;
    JSON_FIELDS.iter().find_map(|field| record.get(field)?.as_str()).map(str::to_owned)
}

fn without_controls(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\x08' => drop(plain.pop()),
            '\t' | '\r' | '\n' | '\x1b' | '\x07' => plain.push(character),
            '\u{feff}'
            | '\u{200b}'..='\u{200f}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => {}
            // Noise on a serial line, at either end, is no part of the message.
            char::REPLACEMENT_CHARACTER if plain.is_empty() => {}
            _ if character.is_control() => {}
            _ if character.is_whitespace() => plain.push(' '),
            _ => plain.push(character),
        }
    }
    anstream::adapter::strip_str(&plain).collect()
}
