//! A unit's first entry alone. Clang lists no unit's code in `.debug_aranges`, and to set a whole
//! unit up only for that takes thirty times as long.

use super::reader::Reader;
use gimli::{
    Abbreviations, AttributeValue, DebugAbbrev, DebugAbbrevOffset, DebugAddrBase,
    DebugLocListsBase, DebugRngListsBase, DebugStrOffsetsBase, Dwarf, Reader as _, Section as _,
    Unit, UnitHeader, UnitOffset,
};
use std::sync::Arc;

/// The first of a unit's abbreviations, if that is the one of its first entry.
pub fn abbreviation(dwarf: &Dwarf<Reader>, header: &UnitHeader<Reader>) -> Option<Abbreviations> {
    let mut first = dwarf.debug_abbrev.reader().clone();
    first.skip(header.debug_abbrev_offset().0).ok()?;
    // Two zeros end it. If they come earlier by chance, it does not parse.
    let length = first.to_slice().ok()?.windows(2).take(256).position(|pair| pair == [0, 0])?;
    first.truncate(length + 2).ok()?;
    let only = DebugAbbrev::from(first).abbreviations(DebugAbbrevOffset(0)).ok()?;
    header.entries_raw(&only, None).ok()?.read_abbreviation().ok()?;
    Some(only)
}

/// A unit that has only what its ranges depend on.
pub fn unit(
    dwarf: &Dwarf<Reader>,
    header: UnitHeader<Reader>,
    abbreviations: Arc<Abbreviations>,
) -> gimli::Result<Unit<Reader>> {
    let root = header.entry(&abbreviations, UnitOffset(header.header_size()))?;
    let (mut addr_base, mut rnglists_base) = (DebugAddrBase(0), DebugRngListsBase(0));
    let (mut attributes, mut low_pc) = (root.attrs(), None);
    while let Some(attribute) = attributes.next()? {
        match attribute.value() {
            AttributeValue::DebugAddrBase(base) => addr_base = base,
            AttributeValue::DebugRngListsBase(base) => rnglists_base = base,
            value if attribute.name() == gimli::DW_AT_low_pc => low_pc = Some(value),
            _ => {}
        }
    }
    let mut unit = Unit {
        header,
        abbreviations,
        name: None,
        comp_dir: None,
        low_pc: 0,
        str_offsets_base: DebugStrOffsetsBase(0),
        addr_base,
        loclists_base: DebugLocListsBase(0),
        rnglists_base,
        line_program: None,
        dwo_id: None,
    };
    unit.low_pc = low_pc.map_or(Ok(None), |it| dwarf.attr_address(&unit, it))?.unwrap_or(0);
    Ok(unit)
}
