//! A unit's header and first entry.

use super::{Reader, Sections};
use gimli::{Attribute, AttributeValue, Reader as _, Section as _};
use std::{ops::Range, sync::Arc};

/// Unlike gimli's own constructor, this leaves the line program and the strings alone, so it is
/// cheap and does not fail with them.
#[derive(Debug)]
pub struct Unit {
    pub inner: gimli::Unit<Reader>,
    /// Where it starts in `.debug_info`.
    pub offset: u64,
    pub line_offset: Option<u64>,
    pub folder: Option<AttributeValue<Reader>>,
    pub code: CodeRanges,
    pub is_c: bool,
}

impl Unit {
    /// `bytes` holds this unit alone.
    pub fn parse(sections: &Sections, bytes: Reader, offset: u64) -> gimli::Result<Self> {
        let header = header(bytes)?;
        let abbreviations = sections.dwarf.abbreviations(&header)?;
        Self::with_abbreviations(sections, header, abbreviations, offset)
    }

    /// Gives a unit in which only the first entry can be read. It fails unless that entry has
    /// the first abbreviation, as clang arranges.
    pub fn parse_root(sections: &Sections, bytes: Reader, offset: u64) -> gimli::Result<Self> {
        let header = header(bytes)?;
        let mut table = sections.dwarf.debug_abbrev.reader().clone();
        table.skip(header.debug_abbrev_offset().0)?;
        Self::with_abbreviations(sections, header, first_abbreviation(&table)?.into(), offset)
    }

    fn with_abbreviations(
        sections: &Sections,
        header: gimli::UnitHeader<Reader>,
        abbreviations: Arc<gimli::Abbreviations>,
        offset: u64,
    ) -> gimli::Result<Self> {
        let (encoding, file_type) = (header.encoding(), gimli::DwarfFileType::Main);
        let inner = gimli::Unit {
            header: header.clone(),
            abbreviations: abbreviations.clone(),
            name: None,
            comp_dir: None,
            low_pc: 0,
            str_offsets_base: gimli::DebugStrOffsetsBase::default_for_encoding_and_file(
                encoding, file_type,
            ),
            addr_base: gimli::DebugAddrBase(0),
            loclists_base: gimli::DebugLocListsBase::default_for_encoding_and_file(
                encoding, file_type,
            ),
            rnglists_base: gimli::DebugRngListsBase::default_for_encoding_and_file(
                encoding, file_type,
            ),
            line_program: None,
            dwo_id: None,
        };
        let code = CodeRanges::default();
        let mut unit = Self { inner, offset, line_offset: None, folder: None, code, is_c: false };
        let mut entries = header.entries_raw(&abbreviations, None)?;
        let root = entries.read_abbreviation()?.ok_or(gimli::Error::MissingUnitDie)?;
        for &specification in root.attributes() {
            unit.note(&entries.read_attribute(specification)?);
        }
        if let Some(low) = unit.code.low.clone() {
            unit.inner.low_pc = sections.dwarf.attr_address(&unit.inner, low)?.unwrap_or(0);
        }
        Ok(unit)
    }

    fn note(&mut self, attribute: &Attribute<Reader>) {
        use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99};
        match attribute.value() {
            AttributeValue::DebugLineRef(offset) => self.line_offset = Some(offset.0 as u64),
            AttributeValue::DebugStrOffsetsBase(base) => self.inner.str_offsets_base = base,
            AttributeValue::DebugAddrBase(base) => self.inner.addr_base = base,
            AttributeValue::DebugRngListsBase(base) => self.inner.rnglists_base = base,
            AttributeValue::Language(language) => {
                self.is_c = matches!(
                    language,
                    DW_LANG_C | DW_LANG_C89 | DW_LANG_C99 | DW_LANG_C11 | DW_LANG_C17
                );
            }
            folder if attribute.name() == gimli::DW_AT_comp_dir => self.folder = Some(folder),
            _ => self.code.note(attribute),
        }
    }
}

fn header(unit: Reader) -> gimli::Result<gimli::UnitHeader<Reader>> {
    gimli::DebugInfo::from(unit).header_from_offset(gimli::DebugInfoOffset(0))
}

fn first_abbreviation(table: &Reader) -> gimli::Result<gimli::Abbreviations> {
    let mut rest = table.clone();
    let (_code, _tag, _has_children) =
        (rest.read_uleb128()?, rest.read_uleb128()?, rest.read_u8()?);
    while let (1.., form) = (rest.read_uleb128()?, rest.read_uleb128_u16()?) {
        if gimli::DwForm(form) == gimli::DW_FORM_implicit_const {
            rest.skip_leb128()?;
        }
    }
    let alone = [&table.bytes()[..rest.offset_from(table)], &[0]].concat();
    gimli::DebugAbbrev::new(&alone, table.endian()).abbreviations(gimli::DebugAbbrevOffset(0))
}

/// The attributes by which an entry says where its code is.
#[derive(Debug, Default)]
pub struct CodeRanges {
    low: Option<AttributeValue<Reader>>,
    high: Option<AttributeValue<Reader>>,
    list: Option<AttributeValue<Reader>>,
}

impl CodeRanges {
    #[inline]
    pub fn note(&mut self, attribute: &Attribute<Reader>) {
        match attribute.name() {
            gimli::DW_AT_low_pc => self.low = Some(attribute.value()),
            gimli::DW_AT_high_pc => self.high = Some(attribute.value()),
            gimli::DW_AT_ranges => self.list = Some(attribute.value()),
            _ => {}
        }
    }

    pub fn for_each(
        &self,
        sections: &Sections,
        unit: &gimli::Unit<Reader>,
        mut each: impl FnMut(Range<u64>),
    ) -> gimli::Result<()> {
        let dwarf = &sections.dwarf;
        if let Some(list) = &self.list {
            let Some(mut ranges) = dwarf.attr_ranges(unit, list.clone())? else { return Ok(()) };
            while let Some(range) = ranges.next()? {
                each(range.begin..range.end);
            }
        } else if let (Some(low), Some(high)) = (&self.low, &self.high)
            && let Some(start) = dwarf.attr_address(unit, low.clone())?
        {
            let end = match high {
                AttributeValue::Udata(size) => start.checked_add(*size),
                address => dwarf.attr_address(unit, address.clone())?,
            };
            each(start..end.unwrap_or(start));
        }
        Ok(())
    }
}
