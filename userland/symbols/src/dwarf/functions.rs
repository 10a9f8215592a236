//! A unit's functions, and the calls that were inlined into each.

use super::{Reader, Sections, Unit, lines::Position, names::Entry, unit::CodeRanges};
use crate::ranges::RangeMap;
use gimli::{Abbreviation, AttributeValue, UnitOffset};
use rustc_hash::FxHashMap;
use std::ops::Range;

const MAX_INLINE_DEPTH: usize = 1024;
/// In one unit or function. Entries can share a list, so a small file can describe very many.
const MAX_RANGES: usize = 1 << 22;
/// What is past a limit is treated as damaged.
const PAST_LIMIT: gimli::Error = gimli::Error::TooManyIterations;

type Entries<'a> = gimli::EntriesRaw<'a, 'a, Reader>;

#[derive(Debug)]
pub struct Functions {
    /// Each part's entry, and whether it is the function's first part.
    parts: RangeMap<(UnitOffset, bool)>,
    /// `None` for a damaged function.
    calls: FxHashMap<UnitOffset, Option<Calls>>,
}

/// The function at an address.
pub struct Function<'a> {
    pub entry: Entry,
    pub start: u64,
    pub is_first_part: bool,
    /// Outermost first. `None` if they cannot be read.
    pub inlined: Option<Vec<&'a Call>>,
}

/// One function's inlined calls, each followed by those within it.
#[derive(Debug, Default)]
struct Calls {
    calls: Vec<Call>,
    ranges: Vec<Range<u64>>,
}

#[derive(Debug)]
pub struct Call {
    /// The function that was inlined.
    pub origin: Option<Entry>,
    /// Where it was called.
    pub position: Position,
    /// Its part of [`Calls::ranges`].
    ranges: Range<usize>,
    /// The index of the first call that is not within it.
    next: usize,
}

impl Functions {
    /// Keeps the functions that come before any damage.
    pub fn parse(sections: &Sections, unit: &Unit, code: &RangeMap<()>) -> Self {
        let mut parts = Vec::new();
        if list_parts(sections, unit, &mut parts).is_err() {
            sections.warn_of_damage();
        }
        let live = parts.into_iter().filter(|(range, _)| code.find(range.start).is_some());
        Self { parts: RangeMap::new(live), calls: FxHashMap::default() }
    }

    pub fn find(&mut self, address: u64, sections: &Sections, unit: &Unit) -> Option<Function<'_>> {
        let (range, &(offset, is_first_part)) = self.parts.find(address)?;
        let calls = self.calls.entry(offset).or_insert_with(|| {
            Calls::parse(sections, unit, offset).inspect_err(|_| sections.warn_of_damage()).ok()
        });
        let entry = Entry::in_unit(unit, offset);
        Some(Function {
            entry,
            start: range.start,
            is_first_part,
            inlined: calls.as_ref().map(|calls| calls.chain(address)),
        })
    }
}

fn list_parts(
    sections: &Sections,
    unit: &Unit,
    parts: &mut Vec<(Range<u64>, (UnitOffset, bool))>,
) -> gimli::Result<()> {
    let mut entries = unit.inner.entries_raw(None)?;
    while !entries.is_empty() {
        let offset = entries.next_offset();
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        if is_function_with_code(abbreviation) {
            let mut code = CodeRanges::default();
            for &specification in abbreviation.attributes() {
                code.note(&entries.read_attribute(specification)?);
            }
            let first = parts.len();
            code.for_each(sections, &unit.inner, |range| {
                parts.push((range, (offset, parts.len() == first)))
            })?;
            if parts.len() > MAX_RANGES {
                return Err(PAST_LIMIT);
            }
        } else if unit.is_c && is_type_with_members(abbreviation) {
            // Most of a kernel's entries are members of types, among which C has no functions.
            if let Some(sibling) =
                read_sibling(&mut entries, abbreviation)?.filter(|&it| it > offset)
            {
                entries = unit.inner.entries_raw(Some(sibling))?;
            }
        } else {
            entries.skip_attributes(abbreviation.attributes())?;
        }
    }
    Ok(())
}

fn is_function_with_code(abbreviation: &Abbreviation) -> bool {
    let mut names = abbreviation.attributes().iter().map(|attribute| attribute.name());
    abbreviation.tag() == gimli::DW_TAG_subprogram
        && names.any(|name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
}

fn is_type_with_members(abbreviation: &Abbreviation) -> bool {
    matches!(abbreviation.tag(), gimli::DW_TAG_structure_type | gimli::DW_TAG_enumeration_type)
        && abbreviation.attributes().last().is_some_and(|last| last.name() == gimli::DW_AT_sibling)
}

/// Reads an entry whose last attribute is its sibling.
fn read_sibling(
    entries: &mut Entries<'_>,
    abbreviation: &Abbreviation,
) -> gimli::Result<Option<UnitOffset>> {
    let Some((&last, others)) = abbreviation.attributes().split_last() else { return Ok(None) };
    entries.skip_attributes(others)?;
    Ok(match entries.read_attribute(last)?.value() {
        AttributeValue::UnitRef(sibling) => Some(sibling),
        _ => None,
    })
}

impl Calls {
    fn parse(sections: &Sections, unit: &Unit, function: UnitOffset) -> gimli::Result<Self> {
        let mut found = Self::default();
        // The calls whose entries have not ended, each with its depth.
        let mut open: Vec<(isize, usize)> = Vec::new();
        // The depth of a nested function, whose calls are its own.
        let mut nested = None;
        let mut entries = unit.inner.entries_raw(Some(function))?;
        loop {
            let depth = entries.next_depth();
            while let Some((_, call)) = open.pop_if(|(open_depth, _)| *open_depth >= depth) {
                found.calls[call].next = found.calls.len();
            }
            if depth <= 0 && entries.next_offset() != function {
                return Ok(found);
            }
            nested = nested.filter(|&nested| depth > nested);
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            match abbreviation.tag() {
                gimli::DW_TAG_inlined_subroutine if nested.is_none() => {
                    open.push((depth, found.calls.len()));
                    found.read_call(sections, unit, &mut entries, abbreviation)?;
                    if open.len() > MAX_INLINE_DEPTH || found.ranges.len() > MAX_RANGES {
                        return Err(PAST_LIMIT);
                    }
                    continue;
                }
                gimli::DW_TAG_subprogram if depth > 0 => nested = nested.or(Some(depth)),
                _ => {}
            }
            entries.skip_attributes(abbreviation.attributes())?;
        }
    }

    fn read_call(
        &mut self,
        sections: &Sections,
        unit: &Unit,
        entries: &mut Entries<'_>,
        abbreviation: &Abbreviation,
    ) -> gimli::Result<()> {
        let (mut origin, mut position, mut code) =
            (None, Position::default(), CodeRanges::default());
        for &specification in abbreviation.attributes() {
            let attribute = entries.read_attribute(specification)?;
            let number = || attribute.udata_value().map(|number| number as u32);
            match attribute.name() {
                gimli::DW_AT_abstract_origin => {
                    origin = Entry::referred_to(attribute.value(), unit, false)
                }
                gimli::DW_AT_call_file => position.file = number(),
                gimli::DW_AT_call_line => position.line = number().unwrap_or(0),
                gimli::DW_AT_call_column => position.column = number().unwrap_or(0),
                _ => code.note(&attribute),
            }
        }
        let first = self.ranges.len();
        code.for_each(sections, &unit.inner, |range| self.ranges.push(range))?;
        let next = self.calls.len() + 1;
        self.calls.push(Call { origin, position, ranges: first..self.ranges.len(), next });
        Ok(())
    }

    fn chain(&self, address: u64) -> Vec<&Call> {
        let (mut chain, mut index, mut end) = (Vec::new(), 0, self.calls.len());
        while index < end {
            let call = &self.calls[index];
            if self.ranges[call.ranges.clone()].iter().any(|range| range.contains(&address)) {
                chain.push(call);
                (index, end) = (index + 1, call.next);
            } else {
                index = call.next;
            }
        }
        chain
    }
}
