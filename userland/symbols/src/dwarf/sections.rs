//! One file's DWARF sections, cut into units.

use super::{Reader, Unit};
use crate::{
    Bytes,
    elf::{Contents, Elf},
    lock,
    ranges::RangeMap,
    source::Source,
};
use gimli::{Endianity, Reader as _, RunTimeEndian, SectionId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    convert::Infallible,
    ops::Range,
    sync::{Arc, Mutex},
};

/// Enough for a unit's header and first entry, unless that holds long strings.
const ROOT_BYTES: u64 = 1024;
/// The longest form of the length that starts a unit or a line program.
const LENGTH_BYTES: u64 = 12;

#[derive(Debug)]
pub struct Sections {
    /// The small sections. The three large ones below are read in parts.
    pub dwarf: gimli::Dwarf<Reader>,
    info: Contents,
    lines: Contents,
    pub strings: Contents,
    source: Arc<Source>,
    endian: RunTimeEndian,
    /// Where each unit lies in `.debug_info`.
    extents: Vec<Range<u64>>,
    /// How each unit starts, until the index is made.
    heads: Vec<Bytes>,
    units: Mutex<FxHashMap<u64, Option<Arc<Unit>>>>,
}

impl Sections {
    pub fn load(file: &Elf) -> Self {
        use SectionId::*;
        let endian = file.dwarf_endian();
        let Ok(dwarf) = gimli::Dwarf::load(|id| {
            let wanted = matches!(
                id,
                DebugAbbrev
                    | DebugAddr
                    | DebugLineStr
                    | DebugRanges
                    | DebugRngLists
                    | DebugStrOffsets
            );
            let bytes = wanted.then(|| file.contents(id.name())).flatten();
            Ok::<_, Infallible>(Reader::new(bytes.unwrap_or_default(), endian))
        });
        let [info, lines, strings] =
            [DebugInfo, DebugLine, DebugStr].map(|id| file.lazy_contents(id.name()));
        let (mut extents, mut heads, mut start) = (Vec::new(), Vec::new(), 0);
        while let Some(head) = info.read(start, ROOT_BYTES)
            && let Some(length) =
                whole_length(&head, endian).filter(|&it| it <= info.size() - start)
        {
            extents.push(start..start + length);
            heads.push(head);
            start += length;
        }
        let source = file.source.clone();
        let sections = Self {
            dwarf,
            info,
            lines,
            strings,
            source,
            endian,
            extents,
            heads,
            units: Mutex::default(),
        };
        if start + LENGTH_BYTES < sections.info.size() {
            sections.warn_of_damage();
        }
        sections
    }

    pub fn warn_of_damage(&self) {
        // What could not be read looks the same as damage.
        if !self.source.has_failed() {
            self.source.warn("part of its DWARF is damaged, so some source lines are missing");
        }
    }

    /// The unit that holds `offset` of `.debug_info`.
    pub fn unit(&self, offset: u64) -> Option<Arc<Unit>> {
        let extent =
            self.extents.get(self.extents.partition_point(|extent| extent.end <= offset))?;
        lock(&self.units)
            .entry(extent.start)
            .or_insert_with(|| self.parse_unit(extent).map(Arc::new))
            .clone()
    }

    pub fn forget(&self, unit: u64) {
        lock(&self.units).remove(&unit);
    }

    /// The line program at `offset`, as a section of its own.
    pub fn line_program(&self, offset: u64) -> Option<gimli::DebugLine<Reader>> {
        let length = whole_length(&self.lines.read(offset, LENGTH_BYTES)?, self.endian)?;
        let bytes = self
            .lines
            .read(offset, Some(length).filter(|&it| it <= self.lines.size() - offset)?)?;
        Some(Reader::new(bytes, self.endian).into())
    }

    /// The offset of the unit for each piece of code: from `.debug_aranges` where that has the
    /// unit, as clang leaves it out, and else from the unit's first entry.
    pub fn index(&mut self, file: &Elf, code: &RangeMap<()>) -> RangeMap<u64> {
        let mut ranges = self.listed_ranges(file);
        let listed: FxHashSet<u64> = ranges.iter().map(|&(_, unit)| unit).collect();
        let heads = std::mem::take(&mut self.heads);
        for (extent, head) in
            self.extents.iter().zip(heads).filter(|(it, _)| !listed.contains(&it.start))
        {
            match self.parse_root(extent, &head).or_else(|| self.parse_unit(extent)) {
                Some(unit) => {
                    // A damaged list costs the rest of this unit's ranges.
                    let _ = unit
                        .code
                        .for_each(self, &unit.inner, |range| ranges.push((range, extent.start)));
                }
                None => self.warn_of_damage(),
            }
        }
        RangeMap::new(ranges.into_iter().filter(|(range, _)| code.find(range.start).is_some()))
    }

    fn listed_ranges(&self, file: &Elf) -> Vec<(Range<u64>, u64)> {
        let bytes = file.contents(SectionId::DebugAranges.name()).unwrap_or_default();
        let mut headers = gimli::DebugAranges::new(&bytes, self.endian).headers();
        let mut ranges = Vec::new();
        while let Ok(Some(header)) = headers.next() {
            let (unit, first) = (header.debug_info_offset().0 as u64, ranges.len());
            let mut entries = header.entries();
            loop {
                match entries.next() {
                    Ok(Some(entry)) => ranges.push((entry.range().begin..entry.range().end, unit)),
                    Ok(None) => break,
                    Err(_) => break ranges.truncate(first),
                }
            }
        }
        ranges
    }

    fn parse_unit(&self, extent: &Range<u64>) -> Option<Unit> {
        let bytes = self.info.read(extent.start, extent.end - extent.start)?;
        Unit::parse(self, Reader::new(bytes, self.endian), extent.start).ok()
    }

    /// Spares the reading of a whole unit, with a copy of its head that claims to end there.
    fn parse_root(&self, extent: &Range<u64>, head: &[u8]) -> Option<Unit> {
        let is_64_bit_dwarf = head.starts_with(&[0xff; 4]);
        if is_64_bit_dwarf {
            return None;
        }
        let mut head = head.to_vec();
        self.endian.write_u32(&mut head, (extent.end - extent.start).min(ROOT_BYTES) as u32 - 4);
        Unit::parse_root(self, Reader::new(Bytes::from(head), self.endian), extent.start).ok()
    }
}

/// The size of the unit or line program that starts with `head`.
fn whole_length(head: &[u8], endian: RunTimeEndian) -> Option<u64> {
    let (length, format) = gimli::EndianSlice::new(head, endian).read_initial_length().ok()?;
    (length as u64).checked_add(format.initial_length_size().into()).filter(|_| length != 0)
}
