//! Finds the physical address of user memory, without a lock and without a fault.

use crate::{Arch, PageEntry};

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
        let mut table = self.root;
        for level in (0..self.levels.min(MAX_LEVELS)).rev() {
            let shift = PAGE_BITS + INDEX_BITS * level;
            let index = address >> shift & ((1 << INDEX_BITS) - 1);
            match A::page_entry(read_entry(table.wrapping_add(index * 8))?, level) {
                PageEntry::Absent => return None,
                PageEntry::Table(next) => table = next,
                PageEntry::Memory(base) => {
                    let within = (1 << shift) - 1;
                    return Some(base & !within | address & within);
                }
            }
        }
        None
    }
}
