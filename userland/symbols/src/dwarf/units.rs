//! Finds a file's units, and sets `addr2line` up for each.

use super::{
    reader::{Reader, Store},
    root,
};
use crate::{elf::Elf, lock, warnings::Warnings};
use gimli::{
    Abbreviations, AttributeValue, DebugInfoOffset, Dwarf, DwarfSections, Endianity, Reader as _,
    Section as _, SectionId, Unit, UnitHeader,
};
use rustc_hash::FxHashSet;
use std::{
    convert::Infallible,
    ops::Range,
    sync::{Arc, atomic::Ordering::Relaxed},
};

pub type Context = addr2line::Context<Reader>;

/// What it takes to look up the addresses of one unit.
pub enum Scope {
    Alone(Box<Context>),
    File,
}

pub struct Units {
    sections: DwarfSections<Reader>,
    supplement: Option<Arc<Dwarf<Reader>>>,
    warnings: Warnings,
    damage: String,
}

impl Units {
    pub fn new(file: &Elf, supplement: Option<&Elf>, store: &mut Store) -> Self {
        let mut load = |file| {
            let section = |id| Ok::<_, Infallible>(store.section(file, id, Some(id.name())));
            let Ok(sections) = DwarfSections::load(section);
            sections
        };
        let path = file.path.display();
        Self {
            sections: load(file),
            supplement: supplement.map(|file| load(file).borrow(Reader::clone).into()),
            warnings: file.warnings.clone(),
            damage: format!(
                "{path}: part of its DWARF is damaged, so some source lines are missing"
            ),
        }
    }

    pub fn or_warn<T>(&self, result: gimli::Result<T>) -> Option<T> {
        result.inspect_err(|_| self.warnings.add(&self.damage)).ok()
    }

    /// The code of each unit: from `.debug_aranges` where that has the unit, as clang leaves it
    /// out, and else from the unit's first entry.
    pub fn ranges(&self, store: &Store) -> Vec<(Range<u64>, DebugInfoOffset)> {
        let (dwarf, mut ranges) = (self.dwarf(), Vec::new());
        let mut lists = dwarf.debug_aranges.headers();
        while let Ok(Some(list)) = lists.next() {
            let (mut entries, unit) = (list.entries(), list.debug_info_offset());
            let entries = std::iter::from_fn(|| entries.next().transpose());
            let listed = entries.map(|it| it.map(|it| (it.range().begin..it.range().end, unit)));
            ranges.extend(listed.collect::<Result<Vec<_>, _>>().unwrap_or_default());
        }
        let listed: FxHashSet<_> = ranges.iter().map(|&(_, unit)| unit).collect();
        for offset in self.offsets().filter(|offset| !listed.contains(offset)) {
            let header = header(&dwarf, offset, store, Needed::Root);
            self.or_warn(header.and_then(|(header, abbreviations)| {
                let mut code = dwarf.unit_ranges(&root::unit(&dwarf, header, abbreviations)?)?;
                while let Some(range) = code.next()? {
                    ranges.push((range.begin..range.end, offset));
                }
                Ok(())
            }));
        }
        ranges
    }

    pub fn scope(&self, offset: DebugInfoOffset, store: &mut Store) -> gimli::Result<Scope> {
        let (mut dwarf, unit) = self.parse(offset, store)?;
        if root_attribute(&unit.header, &unit.abbreviations, gimli::DW_AT_ranges)?.is_some() {
            find_folded(&unit, store)?;
        }
        if self.supplement.is_some() || refers_to_other_units(&unit.abbreviations) {
            return Ok(Scope::File);
        }
        let mut alone = dwarf.debug_info.reader().clone();
        alone.skip(offset.0)?;
        dwarf.debug_info = alone.split(unit.header.length_including_self())?.into();
        dwarf
            .abbreviations_cache
            .set::<Reader>(unit.header.debug_abbrev_offset(), unit.abbreviations);
        dwarf.debug_aranges = empty(&alone).into();
        Context::from_dwarf(dwarf).map(|context| Scope::Alone(context.into()))
    }

    pub fn whole(&self, store: &mut Store) -> gimli::Result<Context> {
        let mut dwarf = self.dwarf();
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::All);
        for offset in self.offsets() {
            self.or_warn(header(&dwarf, offset, store, Needed::Root));
        }
        Context::from_dwarf(dwarf)
    }

    fn dwarf(&self) -> Dwarf<Reader> {
        Dwarf { sup: self.supplement.clone(), ..self.sections.borrow(Reader::clone) }
    }

    /// Unlike gimli's own list, this goes on after a unit whose header is damaged.
    fn offsets(&self) -> impl Iterator<Item = DebugInfoOffset> {
        let all = self.sections.debug_info.reader();
        let mut rest = all.clone();
        std::iter::from_fn(move || {
            let offset = Some(rest.offset_from(all)).filter(|_| !rest.is_empty())?;
            let (length, _) = rest.read_initial_length().ok().filter(|it| it.0 != 0)?;
            self.or_warn(rest.skip(length)).map(|()| DebugInfoOffset(offset))
        })
    }

    /// A unit, and the sections in which it can be read.
    fn parse(
        &self,
        offset: DebugInfoOffset,
        store: &mut Store,
    ) -> gimli::Result<(Dwarf<Reader>, Unit<Reader>)> {
        let mut dwarf = self.dwarf();
        let (header, abbreviations) = header(&dwarf, offset, store, Needed::All)?;
        let parse =
            |dwarf: &_| Unit::new_with_abbreviations(dwarf, header.clone(), abbreviations.clone());
        if let Some(unit) = self.or_warn(parse(&dwarf)) {
            return Ok((dwarf, unit));
        }
        // gimli refuses a unit whose line program is damaged, though its functions are whole.
        let lines = dwarf.debug_line.reader();
        if let Some(AttributeValue::DebugLineRef(at)) =
            root_attribute(&header, &abbreviations, gimli::DW_AT_stmt_list)?
            && at.0 <= lines.len()
        {
            let bytes = empty_line_program(at.0, lines.endian());
            dwarf.debug_line = store.reader(SectionId::DebugLine, bytes.into()).into();
        }
        parse(&dwarf).map(|unit| (dwarf, unit))
    }
}

/// Which entries of a unit are to be read.
#[derive(PartialEq)]
enum Needed {
    Root,
    All,
}

/// Also tells `store` where the unit's first entry is, before any address in it is read.
fn header(
    dwarf: &Dwarf<Reader>,
    offset: DebugInfoOffset,
    store: &Store,
    needed: Needed,
) -> gimli::Result<(UnitHeader<Reader>, Arc<Abbreviations>)> {
    let header = dwarf.debug_info.header_from_offset(offset)?;
    let first = (needed == Needed::Root).then(|| root::abbreviation(dwarf, &header)).flatten();
    let abbreviations = first.map_or_else(|| dwarf.abbreviations(&header), |it| Ok(it.into()))?;
    let mut entries = header.entries_raw(&abbreviations, None)?;
    let root = entries.read_abbreviation()?.ok_or(gimli::Error::MissingUnitDie)?;
    entries.skip_attributes(root.attributes())?;
    lock(&store.discarded.roots).insert(offset.0, offset.0 + entries.next_offset().0);
    Ok((header, abbreviations))
}

fn root_attribute(
    header: &UnitHeader<Reader>,
    abbreviations: &Abbreviations,
    name: gimli::DwAt,
) -> gimli::Result<Option<AttributeValue<Reader>>> {
    header.entry(abbreviations, gimli::UnitOffset(header.header_size()))?.attr_value(name)
}

fn refers_to_other_units(abbreviations: &Abbreviations) -> bool {
    let all = (1..).map_while(|code| abbreviations.get(code));
    let mut forms = all.flat_map(|it| it.attributes()).map(|attribute| attribute.form());
    forms.any(|form| matches!(form, gimli::DW_FORM_ref_addr | gimli::DW_FORM_indirect))
}

/// A linker that folds equal functions keeps the lines of each, and the first's entry. Empty
/// sequences go too, since they can hide one that starts at the same address.
fn find_folded(unit: &Unit<Reader>, store: &Store) -> gimli::Result<()> {
    let Some(mut rows) = unit.line_program.clone().map(|it| it.rows()) else { return Ok(()) };
    let (mut seen, mut sequence) = (FxHashSet::default(), None);
    while let Some((_, row)) = rows.next_row()? {
        let first = || (row.address(), store.discarded.last_in_lines.load(Relaxed));
        let (start, offset) = *sequence.get_or_insert_with(first);
        if row.end_sequence() {
            sequence = None;
            if start == row.address() || !seen.insert(start) {
                lock(&store.discarded.folded).insert(offset);
            }
        }
    }
    Ok(())
}

fn empty(like: &Reader) -> Reader {
    let mut reader = like.clone();
    let _ = reader.truncate(0);
    reader
}

/// A section that has, at `offset`, a version 2 line program with no files and no rows.
fn empty_line_program(offset: usize, endian: gimli::RunTimeEndian) -> Vec<u8> {
    let mut section = vec![0; offset + 17];
    let program = &mut section[offset..];
    endian.write_u32(program, 13);
    endian.write_u16(&mut program[4..], 2);
    endian.write_u32(&mut program[6..], 7);
    program[10..15].fill(1);
    section
}
