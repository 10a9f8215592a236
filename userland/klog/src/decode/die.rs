//! DWARF's entries as values that can be kept, followed and walked. Damage reads as absence.

use std::ops::Range;
use std::rc::Rc;

use gimli::{AttributeValue, DebugInfoOffset, DwAt, DwTag, Dwarf, Unit, UnitOffset};
use sample_symbols::Reader;

/// No real chain of origins, types or scopes is this long, but a damaged one can be a cycle.
pub(super) const MAX_CHAIN: usize = 128;

#[derive(Clone)]
pub(super) struct Die<'a> {
    pub dwarf: &'a Dwarf<Reader<'a>>,
    pub unit: Rc<Unit<Reader<'a>>>,
    pub offset: UnitOffset,
    pub tag: DwTag,
}

impl<'a> Die<'a> {
    /// The root of the unit at `offset`.
    pub fn root(dwarf: &'a Dwarf<Reader<'a>>, offset: DebugInfoOffset) -> Option<Self> {
        let unit = dwarf.unit(dwarf.debug_info.header_from_offset(offset).ok()?).ok()?;
        let offset = unit.entries_raw(None).ok()?.next_offset();
        Some(Self { dwarf, unit: Rc::new(unit), offset, tag: gimli::DW_TAG_compile_unit })
    }

    /// Another entry of the same unit.
    pub fn at(&self, offset: UnitOffset) -> Option<Self> {
        Some(Self { offset, tag: self.unit.entry(offset).ok()?.tag(), ..self.clone() })
    }

    pub fn attribute(&self, name: DwAt) -> Option<AttributeValue<Reader<'a>>> {
        self.unit.entry(self.offset).ok()?.attr_value(name).ok()?
    }

    pub fn has_any(&self, names: &[DwAt]) -> bool {
        names.iter().any(|&name| self.attribute(name).is_some())
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.attribute(name)?.udata_value()
    }

    pub fn address(&self, name: DwAt) -> Option<u64> {
        self.dwarf.attr_address(&self.unit, self.attribute(name)?).ok()?
    }

    pub fn follow(&self, name: DwAt) -> Option<Self> {
        match self.attribute(name)? {
            AttributeValue::UnitRef(offset) => self.at(offset),
            AttributeValue::DebugInfoRef(offset) => {
                let mut units = self.dwarf.units();
                let mut headers = std::iter::from_fn(|| units.next().ok()?);
                let (header, offset) =
                    headers.find_map(|h| Some((h, offset.to_unit_offset(&h)?)))?;
                Self::root(self.dwarf, header.offset().as_debug_info_offset()?)?.at(offset)
            }
            _ => None,
        }
    }

    /// This entry, then those that it is an instance or a definition of.
    pub fn origins(&self) -> impl Iterator<Item = Self> {
        let next = |die: &Self| {
            die.follow(gimli::DW_AT_abstract_origin)
                .or_else(|| die.follow(gimli::DW_AT_specification))
        };
        std::iter::successors(Some(self.clone()), next).take(MAX_CHAIN)
    }

    /// A string of this entry or of an origin.
    pub fn string(&self, name: DwAt) -> Option<String> {
        self.origins().find_map(|die| {
            let text = die.dwarf.attr_string(&die.unit, die.attribute(name)?).ok()?;
            Some(text.to_string_lossy().into_owned())
        })
    }

    pub fn name(&self) -> Option<String> {
        self.string(gimli::DW_AT_name)
    }

    /// The name of a function in the symbol table.
    pub fn link_name(&self) -> Option<String> {
        let linkage = [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name];
        linkage.into_iter().find_map(|name| self.string(name)).or_else(|| self.name())
    }

    /// Its type. `None` is `void`.
    pub fn declared_type(&self) -> Option<Self> {
        self.origins().find_map(|die| die.follow(gimli::DW_AT_type))
    }

    pub fn ranges(&self) -> Vec<Range<u64>> {
        let entry = self.unit.entry(self.offset);
        let Ok(mut ranges) = entry.and_then(|entry| self.dwarf.die_ranges(&self.unit, &entry))
        else {
            return Vec::new();
        };
        std::iter::from_fn(|| ranges.next().ok()?).map(|range| range.begin..range.end).collect()
    }

    pub fn holds(&self, address: u64) -> bool {
        self.ranges().iter().any(|range| range.contains(&address))
    }

    pub fn children(&self) -> Vec<Self> {
        let mut found = Vec::new();
        let Ok(mut tree) = self.unit.entries_tree(Some(self.offset)) else { return found };
        let Ok(root) = tree.root() else { return found };
        let mut children = root.children();
        while let Ok(Some(child)) = children.next() {
            found.push(Self {
                offset: child.entry().offset(),
                tag: child.entry().tag(),
                ..self.clone()
            });
        }
        found
    }

    /// The entries at any depth below this one that `wanted` picks, by tag and attribute names.
    pub fn descendants(&self, wanted: impl Fn(&gimli::Abbreviation) -> bool) -> Vec<Self> {
        let mut found = Vec::new();
        let Ok(mut entries) = self.unit.entries_raw(Some(self.offset)) else { return found };
        loop {
            let offset = entries.next_offset();
            let Ok(abbreviation) = entries.read_abbreviation() else { return found };
            if let Some(abbreviation) = abbreviation {
                if offset != self.offset && wanted(abbreviation) {
                    found.push(Self { offset, tag: abbreviation.tag(), ..self.clone() });
                }
                if entries.skip_attributes(abbreviation.attributes()).is_err() {
                    return found;
                }
            }
            if entries.next_depth() <= 0 {
                return found;
            }
        }
    }
}
