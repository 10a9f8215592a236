//! Finds the unwind tables, whose entries also tell where functions without a name begin.

use crate::{Bytes, elf::Elf, ranges::RangeMap};
use gimli::{BaseAddresses, CieOrFde, EndianSlice, Reader as _, RunTimeEndian, UnwindSection};
use object::elf;
use std::ops::Range;

/// A section's contents, and where they are in the image.
#[derive(Clone, Debug)]
pub struct Section {
    /// The link address, or 0 for a section that is not loaded.
    pub address: u64,
    /// The bytes, decompressed.
    pub bytes: Bytes,
}

pub fn section(file: &Elf, name: &str) -> Option<Section> {
    let bytes = file.contents(name)?;
    Some(Section { address: file.section_named(name).map_or(0, |section| section.address), bytes })
}

pub fn eh_frame_hdr(file: &Elf) -> Option<Section> {
    section(file, ".eh_frame_hdr").or_else(|| {
        let segment = file.segments.iter().find(|segment| segment.kind == elf::PT_GNU_EH_FRAME)?;
        Some(Section {
            address: segment.address,
            bytes: file.bytes.slice(segment.offset, segment.file_size)?,
        })
    })
}

pub fn eh_frame(file: &Elf) -> Option<Section> {
    section(file, ".eh_frame").or_else(|| {
        // With no section headers, the index tells where the table starts but not where it ends.
        let index = eh_frame_hdr(file).filter(|_| file.sections.is_empty())?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.address);
        let index = gimli::EhFrameHdr::new(&index.bytes, file.dwarf_endian());
        let address = index.parse(&bases, file.word_size()).ok()?.eh_frame_ptr().direct().ok()?;
        let (offset, length) = file.locate(address)?;
        Some(Section { address, bytes: file.bytes.slice(offset, length)? })
    })
}

/// The code that each unwind entry covers.
pub fn entry_ranges(file: &Elf, eh_frame: Option<&Section>) -> RangeMap<()> {
    let mut ranges = Vec::new();
    if let Some(section) = eh_frame {
        let mut table = gimli::EhFrame::new(&section.bytes, file.dwarf_endian());
        table.set_address_size(file.word_size());
        add_entries(&table, &BaseAddresses::default().set_eh_frame(section.address), &mut ranges);
    }
    if let Some(bytes) = file.contents(".debug_frame") {
        let mut table = gimli::DebugFrame::new(&bytes, file.dwarf_endian());
        table.set_address_size(file.word_size());
        add_entries(&table, &BaseAddresses::default(), &mut ranges);
    }
    if let Some(index) = section(file, ".ARM.exidx") {
        add_arm_entries(file, &index, &mut ranges);
    }
    // The entries of discarded functions start at 0.
    RangeMap::new(ranges.into_iter().filter(|range| range.start != 0).map(|range| (range, ())))
}

fn add_entries<'a, T>(table: &T, bases: &BaseAddresses, ranges: &mut Vec<Range<u64>>)
where
    T: UnwindSection<EndianSlice<'a, RunTimeEndian>>,
{
    let mut entries = table.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(entry) = entry
            && let Ok(entry) = entry.parse(T::cie_from_offset)
        {
            ranges.push(entry.initial_address()..entry.end_address());
        }
    }
}

/// Each entry starts with a 31-bit distance to its function, which ends where the next begins.
fn add_arm_entries(file: &Elf, index: &Section, ranges: &mut Vec<Range<u64>>) {
    let starts = index.bytes.chunks_exact(8).zip(0..).filter_map(|(entry, number)| {
        let distance = EndianSlice::new(entry, file.dwarf_endian()).read_i32().ok()? << 1 >> 1;
        Some(index.address.wrapping_add(number * 8).wrapping_add_signed(distance.into()) & !1)
    });
    let starts: Vec<_> = starts.collect();
    ranges.extend(starts.windows(2).map(|pair| pair[0]..pair[1]));
}
