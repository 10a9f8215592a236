//! Reads DWARF so that the code that a linker has discarded is nowhere.
//!
//! Most linkers leave such code at address 0, from where it covers live code. Here its address
//! reads as DWARF's own mark for discarded code, which `addr2line` passes over.

use crate::{Bytes, elf::Elf, lock};
use gimli::{EndianSlice, RelocateReader, RunTimeEndian, SectionId};
use rustc_hash::FxHashSet;
use std::{
    collections::BTreeMap,
    ptr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

pub type Reader = RelocateReader<EndianSlice<'static, RunTimeEndian>, Filter>;

/// What tells discarded code from live code. Offsets count from the start of their section.
#[derive(Debug, Default)]
pub struct Discarded {
    /// No live code lies below this.
    code_start: u64,
    /// The highest address, which is the mark.
    mark: u64,
    /// The start and end of units' first entries, in which 0 is a base for other addresses.
    pub roots: Mutex<BTreeMap<usize, usize>>,
    /// Where the line table has the address of a function that was folded into another.
    pub folded: Mutex<FxHashSet<usize>>,
    /// Where the line table's last address was read.
    pub last_in_lines: AtomicUsize,
}

/// How the addresses of one section are read.
#[derive(Clone, Copy, Debug)]
pub struct Filter(SectionId, &'static Discarded);

impl gimli::Relocate for Filter {
    fn relocate_address(&self, offset: usize, address: u64) -> gimli::Result<u64> {
        let Self(section, all) = *self;
        let is_low = address < all.code_start;
        let is_discarded = match section {
            SectionId::DebugAddr | SectionId::DebugRngLists => is_low,
            SectionId::DebugInfo if is_low => {
                lock(&all.roots).range(..=offset).next_back().is_none_or(|(_, &end)| end <= offset)
            }
            SectionId::DebugLine => {
                all.last_in_lines.store(offset, Relaxed);
                is_low || lock(&all.folded).contains(&offset)
            }
            _ => false,
        };
        Ok(if is_discarded { all.mark } else { address })
    }

    fn relocate_offset(&self, _: usize, value: usize) -> gimli::Result<usize> {
        Ok(value)
    }
}

/// Owns what readers borrow.
pub struct Store {
    pub discarded: Arc<Discarded>,
    endian: RunTimeEndian,
    sections: Vec<Bytes>,
}

impl Store {
    /// # Safety
    ///
    /// No reader from this store may outlive it, whatever its type says.
    pub unsafe fn new(file: &Elf) -> Self {
        let code = file.sections.iter().filter(|section| section.is_code());
        let discarded = Discarded {
            code_start: code.map(|section| section.address).min().unwrap_or(0),
            mark: if file.is_64 { u64::MAX } else { u32::MAX.into() },
            ..Discarded::default()
        };
        Self { discarded: discarded.into(), endian: file.dwarf_endian(), sections: Vec::new() }
    }

    pub fn reader(&mut self, section: SectionId, bytes: Bytes) -> Reader {
        // SAFETY: both lie behind an `Arc` that this store keeps, and it outlives the reader.
        let (slice, discarded) =
            unsafe { (&*ptr::from_ref::<[u8]>(&bytes), &*Arc::as_ptr(&self.discarded)) };
        self.sections.push(bytes);
        Reader::new(EndianSlice::new(slice, self.endian), Filter(section, discarded))
    }

    /// A section of `file`, under the name that `name` gives it. Those that no lookup reads are
    /// left empty, so that they are not decompressed.
    pub fn section(&mut self, file: &Elf, id: SectionId, name: Option<&str>) -> Reader {
        use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugTypes};
        let is_unused =
            matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugTypes);
        // A package's index gives each unit a part of every section, which must then be there.
        let name = name.filter(|name| !is_unused || name.ends_with(".dwo"));
        self.reader(id, name.and_then(|name| file.contents(name)).unwrap_or_default())
    }
}
