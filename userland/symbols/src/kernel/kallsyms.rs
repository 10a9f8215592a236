//! Linux's list of its own symbols, at their addresses in memory.

use crate::{bytes::parse_hex, symtab::alias_rank};
use std::ops::Range;

/// These mark the end of code, and must not claim what follows.
const END_MARKERS: [&[u8]; 2] = [b"_etext", b"_einittext"];
/// A symbol whose address is known both here and in vmlinux.
const ANCHOR: &[u8] = b"_stext";

#[derive(Debug)]
struct Entry {
    address: u64,
    /// In [`Kallsyms::names`]. Empty if it is not code.
    name: Range<u32>,
}

#[derive(Debug, Default)]
pub struct Kallsyms {
    /// By address.
    entries: Vec<Entry>,
    names: Vec<u8>,
    /// The address of `_stext`.
    pub text_start: Option<u64>,
}

impl Kallsyms {
    /// Takes lines of `ADDRESS TYPE NAME [MODULE]`. Hidden addresses are 0, and are left out.
    pub fn parse(text: &[u8]) -> Self {
        let mut list = Self::default();
        for line in text.split(|&byte| byte == b'\n') {
            let mut words = line.split(u8::is_ascii_whitespace);
            let (Some(address @ 1..), Some(kind), Some(name)) =
                (words.next().and_then(parse_hex), words.next(), words.next())
            else {
                continue;
            };
            // Arm's mapping symbols and assembler labels lie inside functions.
            if name.starts_with(b"$") || name.starts_with(b".L") {
                continue;
            }
            let start = list.names.len() as u32;
            if matches!(kind, b"t" | b"T" | b"w" | b"W") && !END_MARKERS.contains(&name) {
                list.names.extend(name);
            }
            list.entries.push(Entry { address, name: start..list.names.len() as u32 });
            if name == ANCHOR {
                list.text_start.get_or_insert(address);
            }
        }
        list.entries.sort_by_key(|entry| entry.address);
        list
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The function at `address`, and its addresses up to the next symbol.
    pub fn find(&self, address: u64) -> Option<(String, Range<u64>)> {
        let (before, after) =
            self.entries.split_at(self.entries.partition_point(|it| it.address <= address));
        let start = before.last()?.address;
        let aliases = before.iter().rev().take_while(|entry| entry.address == start);
        let names =
            aliases.map(|entry| &self.names[entry.name.start as usize..entry.name.end as usize]);
        // The kernel lists its own choice of the aliases first.
        let name = names
            .filter(|name| !name.is_empty())
            .max_by_key(|name| std::cmp::Reverse(alias_rank(name)))?;
        let end = after.first().map_or(u64::MAX, |next| next.address);
        Some((String::from_utf8_lossy(name).into_owned(), start..end))
    }
}
