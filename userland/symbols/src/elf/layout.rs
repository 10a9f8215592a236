//! Where FreeBSD puts the sections of a relocatable kernel module.
//!
//! Linux modules get the same layout. It is not the one that Linux uses, but all that they need
//! is a distinct address for each byte, as they are looked up by symbol and offset.

use super::{Elf, SectionInfo};
use object::elf;
use rustc_hash::FxHashMap;

const PAGE: u64 = 4096;

impl Elf {
    /// Whether the section has an address.
    pub fn is_loaded(&self, section: &SectionInfo) -> bool {
        let is_placed = match section.kind {
            elf::SHT_PROGBITS | elf::SHT_NOBITS | elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY => true,
            elf::SHT_X86_64_UNWIND => self.machine == elf::EM_X86_64,
            _ => false,
        };
        section.has(elf::SHF_ALLOC) && (is_placed || !self.is_relocatable())
    }

    /// Gives each section its offset from `base`. It is the sum of the two that is aligned.
    pub(super) fn lay_out(&mut self, base: u64) {
        let mut next = base;
        for index in 0..self.sections.len() {
            let is_loaded = self.is_loaded(&self.sections[index]);
            let section = &mut self.sections[index];
            if is_loaded && section.size != 0 {
                next = align_up(next, section.align);
            }
            section.address = if is_loaded { next - base } else { 0 };
            next = next.saturating_add(if is_loaded { section.size } else { 0 });
        }
    }

    /// Moves a debug file's sections to where the module's are. Its own headers can differ
    /// from the module's in type and in number.
    pub fn adopt_layout(&mut self, module: &Elf) {
        let mut addresses: FxHashMap<&[u8], Vec<u64>> = FxHashMap::default();
        for section in module.sections.iter().rev().filter(|section| section.has(elf::SHF_ALLOC)) {
            addresses.entry(&section.name).or_default().push(section.address);
        }
        for section in self.sections.iter_mut().filter(|section| section.has(elf::SHF_ALLOC)) {
            match addresses.get_mut(&*section.name).and_then(Vec::pop) {
                Some(address) => section.address = address,
                None => (section.address, section.flags) = (module.loaded_end(), 0),
            }
        }
    }

    /// The address past the last byte that is loaded.
    pub fn loaded_end(&self) -> u64 {
        let sections = self.sections.iter().filter(|section| self.is_loaded(section));
        sections.map(|section| section.range().end).max().unwrap_or(0)
    }

    /// Whether FreeBSD would report `size` for this module, loaded at `base`.
    pub fn fits_loaded_size(&self, base: u64, size: u64) -> bool {
        let end = self.loaded_end();
        if !self.is_relocatable() {
            return end <= size;
        }
        size == end || size == align_up(end, PAGE) || Some(size) == self.preloaded_size(base)
    }

    /// The boot loader puts the symbols, two string tables and the relocations after the rest.
    fn preloaded_size(&self, base: u64) -> Option<u64> {
        let symbols = self.sections.iter().find(|section| section.kind == elf::SHT_SYMTAB)?;
        let tables = [
            symbols,
            self.sections.get(symbols.link as usize)?,
            self.sections.get(self.names_index)?,
        ];
        let relocations = self.sections.iter().filter(|section| {
            let target = self.sections.get(section.info as usize);
            matches!(section.kind, elf::SHT_REL | elf::SHT_RELA)
                && target.is_some_and(|target| target.has(elf::SHF_ALLOC))
        });
        let append =
            |end, section: &SectionInfo| align_up(end, section.align).saturating_add(section.size);
        Some(
            tables
                .into_iter()
                .chain(relocations)
                .fold(base.saturating_add(self.loaded_end()), append)
                - base,
        )
    }
}

fn align_up(address: u64, align: u64) -> u64 {
    address.checked_next_multiple_of(align).unwrap_or(address)
}
