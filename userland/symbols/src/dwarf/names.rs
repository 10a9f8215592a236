//! Follows an entry's references to its function's name.

use super::{Reader, Sections, Unit};
use crate::demangle;
use gimli::{AttributeValue, UnitOffset};
use rustc_hash::FxHashMap;

/// Real chains have three links at most, but a damaged one may be a loop.
const MAX_REFERENCES: usize = 16;

/// Where an entry is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    offset: u64,
    in_supplement: bool,
}

impl Entry {
    pub fn in_unit(unit: &Unit, offset: UnitOffset) -> Self {
        Self { offset: unit.offset.saturating_add(offset.0 as u64), in_supplement: false }
    }

    /// `in_supplement` tells which file `unit` is in.
    pub fn referred_to(
        value: AttributeValue<Reader>,
        unit: &Unit,
        in_supplement: bool,
    ) -> Option<Self> {
        Some(match value {
            AttributeValue::UnitRef(offset) => {
                Self { in_supplement, ..Self::in_unit(unit, offset) }
            }
            AttributeValue::DebugInfoRef(offset) => Self { offset: offset.0 as u64, in_supplement },
            AttributeValue::DebugInfoRefSup(offset) => {
                Self { offset: offset.0 as u64, in_supplement: true }
            }
            _ => return None,
        })
    }
}

/// The file that a unit is in, and the one that it may refer to.
#[derive(Clone, Copy)]
pub struct Files<'a> {
    pub main: &'a Sections,
    pub supplement: Option<&'a Sections>,
}

impl Files<'_> {
    pub fn string(self, unit: &Unit, value: AttributeValue<Reader>) -> Option<String> {
        let dwarf = &self.main.dwarf;
        let (sections, offset) = match value {
            AttributeValue::DebugStrRef(offset) => (self.main, offset),
            AttributeValue::DebugStrRefSup(offset) => (self.supplement?, offset),
            AttributeValue::DebugStrOffsetsIndex(index) => {
                (self.main, dwarf.string_offset(&unit.inner, index).ok()?)
            }
            other => {
                return Some(
                    String::from_utf8_lossy(&dwarf.attr_string(&unit.inner, other).ok()?)
                        .into_owned(),
                );
            }
        };
        Some(String::from_utf8_lossy(&sections.strings.string(offset.0 as u64)?).into_owned())
    }
}

#[derive(Debug)]
pub struct Name {
    /// Demangled.
    pub text: String,
    pub is_linkage: bool,
}

#[derive(Debug, Default)]
pub struct Names(FxHashMap<Entry, Option<Name>>);

impl Names {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn get(&mut self, entry: Entry, files: Files<'_>) -> Option<&Name> {
        self.0.entry(entry).or_insert_with(|| resolve(entry, files)).as_ref()
    }
}

/// A linkage name anywhere in the chain is best, as it has the function's scope.
fn resolve(entry: Entry, files: Files<'_>) -> Option<Name> {
    let first = read(entry, files);
    let chain = std::iter::successors(first, |link| read(link.next?, files));
    let mut plain = None;
    for link in chain.take(MAX_REFERENCES) {
        if let Some(linkage) = link.linkage {
            return Some(Name { text: demangle(&linkage).into_owned(), is_linkage: true });
        }
        plain = plain.or(link.plain);
    }
    plain.map(|text| Name { text, is_linkage: false })
}

#[derive(Default)]
struct Link {
    linkage: Option<String>,
    plain: Option<String>,
    next: Option<Entry>,
}

fn read(entry: Entry, files: Files<'_>) -> Option<Link> {
    let files = if entry.in_supplement {
        Files { main: files.supplement?, supplement: None }
    } else {
        files
    };
    let unit = files.main.unit(entry.offset)?;
    let offset = UnitOffset((entry.offset - unit.offset) as usize);
    let mut entries = unit.inner.entries_raw(Some(offset)).ok()?;
    let (mut link, mut plain) = (Link::default(), None);
    for &specification in entries.read_abbreviation().ok()??.attributes() {
        let attribute = entries.read_attribute(specification).ok()?;
        match attribute.name() {
            gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => {
                link.linkage = files.string(&unit, attribute.value());
            }
            gimli::DW_AT_name => plain = Some(attribute.value()),
            gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                link.next = Entry::referred_to(attribute.value(), &unit, entry.in_supplement);
            }
            _ => {}
        }
    }
    if link.linkage.is_none() {
        link.plain = plain.and_then(|value| files.string(&unit, value));
    }
    Some(link)
}
