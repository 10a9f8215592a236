//! Prefixes of tools that `prefix` has never heard of.
//!
//! Whatever stands before an unmistakable kernel message is a prefix. Its shape, with any number
//! in place of each number, is then stripped from the lines that follow.

use crate::syntax::cursor::Cursor;
use crate::syntax::{Certainty, Event, classify};

/// Messages that a kernel prints at the very start of a line.
const ANCHORS: [&str; 14] = [
    "PID    TID COMM",
    "#0 0x",
    "Call Trace:",
    "Call trace:",
    "KDB: stack backtrace:",
    "Fatal trap ",
    "RIP: 0010:",
    "lock order reversal:",
    "------------[ cut here ]",
    "[<0>] ",
    "PC is at ",
    "Internal error: Oops",
    "BUG: kernel NULL pointer",
    "WARNING: CPU: ",
];

#[derive(Default)]
pub(super) struct LearnedPrefix {
    example: String,
}

impl LearnedPrefix {
    /// The line without the prefix, if it has one. Meant for lines that mean nothing as they are.
    pub fn strip<'a>(&mut self, line: &'a str) -> Option<&'a str> {
        if let Some(start) = anchor(line).filter(|&start| start > 0) {
            self.example = line[..start].trim_end().to_owned();
            return Some(&line[start..]);
        }
        let mut rest = line;
        let mut example = self.example.as_str();
        while let Some(first) = example.chars().next() {
            let varies = |character: char| character.is_ascii_digit() || character.is_whitespace();
            if varies(first) {
                example = example.trim_start_matches(varies);
                // The last number of the prefix must not swallow the first one of the message.
                rest = if example.is_empty() {
                    rest.trim_start().trim_start_matches(|c: char| c.is_ascii_digit())
                } else {
                    rest.trim_start_matches(varies)
                };
            } else {
                example = &example[first.len_utf8()..];
                rest = rest.strip_prefix(first)?;
            }
        }
        (rest.len() < line.len()).then(|| rest.trim_start())
    }
}

fn anchor(line: &str) -> Option<usize> {
    let find = |anchor: &str| Cursor(line).until(anchor).map(str::len);
    let whole = |anchor: &&str| {
        find(anchor).filter(|_| !anchor.ends_with("race:") || line.ends_with(anchor))
    };
    let cpu_line = || find("CPU: ").filter(|_| line.contains(" Comm: "));
    (ANCHORS.iter().find_map(whole).or_else(cpu_line))
        .or_else(|| find("cpuid = "))
        .or_else(|| frame_after_numbers(line))
}

/// A list can have no heading. Its frame is an anchor too, if no word stands before it.
fn frame_after_numbers(line: &str) -> Option<usize> {
    let before = Cursor(line).until("+0x")?;
    let start = match Cursor(before).until("[<") {
        Some(prefix) => prefix.len(),
        None => before[..before.rfind(' ')?].trim_end_matches(" ?").len() + 1,
    };
    let prefix = &line[..start];
    let is_word =
        |letters: &str| letters.len() > 3 || ["at", "by", "in", "ra", "lr"].contains(&letters);
    let is_numbers = prefix.contains(|c: char| c.is_ascii_digit())
        && !prefix.starts_with(|c: char| c.is_alphabetic() || c == '#')
        && !prefix.split(|c: char| !c.is_alphabetic()).any(is_word);
    let is_frame = || matches!(classify(&line[start..], false), Event::Entry(entry) if entry.certainty == Certainty::Sure);
    (is_numbers && is_frame()).then_some(start)
}
