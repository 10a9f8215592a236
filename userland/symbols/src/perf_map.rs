//! The names that a JIT compiler writes to `/tmp/perf-PID.map`.

use crate::{Function, bytes::parse_hex};
use std::collections::BTreeMap;

/// A perf map: lines of `START SIZE NAME`, with the numbers in hexadecimal.
///
/// The lines have no times. A later line replaces every earlier one that it overlaps, in whole,
/// since code is freed before its place is reused.
#[derive(Debug, Default)]
pub struct PerfMap {
    /// The end and the name for each start.
    functions: BTreeMap<u64, (u64, Box<str>)>,
    bad_lines: u64,
}

impl PerfMap {
    /// Takes what it can from `text`. A last line without its newline is still being written,
    /// and counts as bad.
    pub fn parse(text: &[u8]) -> Self {
        let mut map = Self::default();
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            match line.strip_suffix(b"\n").and_then(parse_line) {
                Some((start, end, name)) => map.insert(start, end, name),
                None => map.bad_lines += u64::from(!line.trim_ascii().is_empty()),
            }
        }
        map
    }

    /// The function at `address`.
    pub fn lookup(&self, address: u64) -> Option<Function> {
        let (&start, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then(|| Function { name: Some(crate::demangle(name).into_owned()), start })
    }

    /// How many lines could not be understood.
    pub fn bad_lines(&self) -> u64 {
        self.bad_lines
    }

    /// Takes out the function that begins at `start`, and gives its name.
    pub(crate) fn remove(&mut self, start: u64) -> Option<Box<str>> {
        self.functions.remove(&start).map(|(_, name)| name)
    }

    pub(crate) fn insert(&mut self, start: u64, end: u64, name: &[u8]) {
        if start == end {
            return;
        }
        while let Some((&old_start, &(old_end, _))) = self.functions.range(..end).next_back()
            && old_end > start
        {
            self.functions.remove(&old_start);
        }
        self.functions.insert(start, (end, String::from_utf8_lossy(name).into()));
    }
}

fn parse_line(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let (start, rest) = number(line.trim_ascii())?;
    let (size, name) = number(rest)?;
    Some((start, start.checked_add(size)?, name))
}

/// A number, and what follows the blanks after it.
fn number(text: &[u8]) -> Option<(u64, &[u8])> {
    let (word, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    let digits = word.strip_prefix(b"0x").or(word.strip_prefix(b"0X")).unwrap_or(word);
    Some((parse_hex(digits)?, rest.trim_ascii_start()))
}
