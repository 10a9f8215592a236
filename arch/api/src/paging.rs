//! Finds the physical address of user memory, without a lock and without a fault.

use crate::{Arch, PageEntry};
use core::ops::Range;

/// The size of a page.
pub const PAGE_BYTES: u64 = 1 << PAGE_BITS;
const PAGE_BITS: u32 = 12;
const INDEX_BITS: u32 = 9;
const MAX_LEVELS: u32 = 5;

/// A process's page tables, laid out so that C can fill it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct PageTables {
    /// The physical address of the top table.
    pub root: u64,
    /// How many levels there are.
    pub levels: u32,
}

impl PageTables {
    /// The physical address of `address`, if the program may read it now.
    /// `read_entry` reads a word of physical memory.
    #[inline]
    pub fn translate<A: Arch>(
        self,
        address: u64,
        read_entry: impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        match self.descend::<A>(address, 0, read_entry) {
            PageEntry::Memory(physical) => Some(physical),
            PageEntry::Absent | PageEntry::Table(_) => None,
        }
    }

    /// The first address of `range` that the program may read now. A missing page costs one
    /// entry, where [`PageTables::translate`] reads one for each level.
    #[inline]
    pub fn first_readable<A: Arch>(
        self,
        range: Range<u64>,
        read_entry: impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        let mut address = range.start;
        // Each turn passes the pages of one table. A process without tables has no levels.
        while address < range.end && self.levels != 0 {
            let table_end = next_boundary(address, 1).min(range.end);
            match self.descend::<A>(address, 1, &read_entry) {
                PageEntry::Memory(_) => return Some(address),
                PageEntry::Absent => address = table_end,
                PageEntry::Table(table) => {
                    while address < table_end {
                        if let PageEntry::Memory(_) = entry::<A>(table, address, 0, &read_entry) {
                            return Some(address);
                        }
                        address = next_boundary(address, 0);
                    }
                }
            }
        }
        None
    }

    /// Follows the tables as far as level `lowest`. Memory comes with the offset of `address`.
    #[inline(always)]
    fn descend<A: Arch>(
        self,
        address: u64,
        lowest: u32,
        read_entry: impl Fn(u64) -> Option<u64>,
    ) -> PageEntry {
        let mut table = self.root;
        // With a fixed range the loop is unrolled, and each shift is a constant.
        for level in (lowest..MAX_LEVELS).rev() {
            if level >= self.levels {
                continue;
            }
            match entry::<A>(table, address, level, &read_entry) {
                PageEntry::Absent => return PageEntry::Absent,
                PageEntry::Table(next) => table = next,
                PageEntry::Memory(base) => {
                    let within = (1 << shift(level)) - 1;
                    return PageEntry::Memory(base & !within | address & within);
                }
            }
        }
        PageEntry::Table(table)
    }
}

/// How many bits of an address lie below one entry of a table at `level`.
const fn shift(level: u32) -> u32 {
    PAGE_BITS + INDEX_BITS * level
}

const fn next_boundary(address: u64, level: u32) -> u64 {
    (address | ((1 << shift(level)) - 1)).saturating_add(1)
}

#[inline(always)]
fn entry<A: Arch>(
    table: u64,
    address: u64,
    level: u32,
    read_entry: impl Fn(u64) -> Option<u64>,
) -> PageEntry {
    let index = address >> shift(level) & ((1 << INDEX_BITS) - 1);
    let entry = read_entry(table.wrapping_add(index * 8));
    entry.map_or(PageEntry::Absent, |entry| A::page_entry(entry, level))
}
