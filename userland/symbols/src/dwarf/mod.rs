//! Lines and inlined functions from DWARF.
//!
//! A unit is read when an address first falls in it, so a kernel's hundreds of megabytes cost
//! only what is used, and a damaged unit costs only itself. What the linker has discarded is told
//! by its start, which lies outside the code, and is dropped before it can cover live addresses.

mod cache;
mod functions;
mod lines;
mod names;
mod sections;
mod unit;

use crate::{Bytes, SourceFrame, elf::Elf, ranges::RangeMap};
use cache::Cache;
use functions::Functions;
use lines::Lines;
use names::Names;

use sections::Sections;
use std::sync::Arc;
use unit::Unit;

type Reader = gimli::EndianReader<gimli::RunTimeEndian, Bytes>;

/// What DWARF says of an address.
#[derive(Debug, Default)]
pub struct Found {
    pub function: Option<Described>,
    /// Innermost first.
    pub source: Vec<SourceFrame>,
}

/// The real function at an address.
#[derive(Debug)]
pub struct Described {
    /// The start of the part of it that holds the address.
    pub start: u64,
    pub is_first_part: bool,
    pub has_linkage_name: bool,
}

#[derive(Debug)]
pub struct DebugInfo {
    sections: Sections,
    /// What `dwz` has moved to a file that several share.
    supplement: Option<Sections>,
    code: RangeMap<()>,
    /// The offset of the unit for each piece of code.
    index: RangeMap<u64>,
    parsed: Cache<Option<Parsed>>,
    names: Names,
}

#[derive(Debug)]
struct Parsed {
    unit: Arc<Unit>,
    functions: Functions,
    lines: Option<Lines>,
}

impl DebugInfo {
    pub fn load(file: &Elf, supplement: Option<&Elf>) -> Self {
        let (mut sections, code) = (Sections::load(file), file.code());
        let index = sections.index(file, &code);
        let supplement = supplement.map(Sections::load);
        Self { sections, supplement, code, index, parsed: Cache::new(), names: Names::default() }
    }

    pub fn unit_at(&self, address: u64) -> Option<gimli::DebugInfoOffset> {
        self.index.find(address).map(|(_, &offset)| gimli::DebugInfoOffset(offset as usize))
    }

    /// Several units may claim an address. One that has a function there is preferred.
    pub fn find(&mut self, address: u64) -> Option<Found> {
        let Self { sections, supplement, code, index, parsed, names } = self;
        for unit in parsed.move_to(address) {
            sections.forget(unit);
            names.clear();
        }
        let files = names::Files { main: sections, supplement: supplement.as_ref() };
        let mut only_a_line = None;
        for (_, &offset) in index.covering(address) {
            let parsed = parsed.get_or_load(offset, || Parsed::new(sections, offset, code));
            match parsed.as_mut().and_then(|parsed| parsed.find(address, files, names)) {
                Some(found) if found.function.is_some() => return Some(found),
                found => only_a_line = only_a_line.or(found),
            }
        }
        only_a_line
    }
}

impl Parsed {
    fn new(sections: &Sections, offset: u64, code: &RangeMap<()>) -> Option<Self> {
        let Some(unit) = sections.unit(offset) else {
            sections.warn_of_damage();
            return None;
        };
        let functions = Functions::parse(sections, &unit, code);
        let lines = unit.line_offset.and_then(|offset| {
            let lines = Lines::parse(sections, &unit, offset, code);
            if lines.is_none() {
                sections.warn_of_damage();
            }
            lines
        });
        Some(Self { unit, functions, lines })
    }

    fn find(&mut self, address: u64, files: names::Files<'_>, names: &mut Names) -> Option<Found> {
        let Self { unit, functions, lines } = self;
        let mut position = lines.as_ref().and_then(|lines| lines.find(address));
        let mut frame = |function: Option<String>, position: Option<lines::Position>| {
            let position = position.unwrap_or_default();
            let file = lines
                .as_mut()
                .zip(position.file)
                .and_then(|(lines, file)| lines.path(file, unit, files));
            let nonzero = |number| Some(number).filter(|&number| number != 0);
            SourceFrame {
                function,
                file,
                line: nonzero(position.line),
                column: nonzero(position.column),
            }
        };
        let Some(function) = functions.find(address, files.main, unit) else {
            return Some(Found { function: None, source: vec![frame(None, Some(position?))] });
        };
        // Without the calls, a line could be one of any function that was inlined.
        let inlined = function.inlined?;
        let mut source = Vec::with_capacity(inlined.len() + 1);
        for call in inlined.iter().rev() {
            let name = call.origin.and_then(|origin| names.get(origin, files));
            source.push(frame(name.map(|name| name.text.clone()), position));
            position = Some(call.position);
        }
        let name = names.get(function.entry, files);
        source.push(frame(name.map(|name| name.text.clone()), position));
        let described = Described {
            start: function.start,
            is_first_part: function.is_first_part,
            has_linkage_name: name.is_some_and(|name| name.is_linkage),
        };
        Some(Found { function: Some(described), source })
    }
}
