//! Go's own table of functions, which the runtime needs and which survives stripping.
//!
//! This reads the formats of Go 1.18 and later. Their source is `runtime/symtab.go`.

use crate::{Bytes, Function, Location, SourceFrame, bytes::c_string, elf::Elf};
use gimli::{EndianSlice, Endianity, Reader as _, RunTimeEndian};
use object::elf;
use std::ops::Range;

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;

/// Offsets in a function's record.
const NAME: usize = 4;
const FRAME_TABLE: usize = 16;
const FILE_TABLE: usize = 20;
const LINE_TABLE: usize = 24;
const EXTRA_TABLE_COUNT: usize = 28;
const UNIT: usize = 32;
/// Which of the tables that follow the record tells inlined code.
const INLINE_TABLE: usize = 2;

/// Where the runtime's module record has the start of Go's code, in words.
const MODULE_TEXT: usize = 22;

/// What Go's table says of a function's stack frame at one instruction.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct GoFrame {
    /// How far the stack pointer is below what it was on entry.
    pub sp_delta: u32,
    /// Whether the function is the root of its stack.
    pub top_frame: bool,
    /// Whether it sets the stack pointer in ways that `sp_delta` does not follow.
    pub sp_write: bool,
    /// The function's name.
    pub name: String,
}

#[derive(Debug)]
pub struct GoTable {
    bytes: Bytes,
    endian: RunTimeEndian,
    /// The size of the shortest instruction, in which distances are counted.
    quantum: u64,
    /// The size of a function's record, without the tables after it.
    record_size: usize,
    count: usize,
    text: u64,
    names: usize,
    units: usize,
    files: usize,
    tables: usize,
    functions: usize,
}

struct Record {
    start: u64,
    /// Where the next function starts.
    end: u64,
    offset: usize,
}

pub fn is_go(file: &Elf) -> bool {
    [".gopclntab", ".go.buildinfo", ".note.go.buildid"]
        .iter()
        .any(|name| file.section_named(name).is_some())
}

impl GoTable {
    pub fn load(file: &Elf) -> Option<Self> {
        // A position-independent program from the system's linker has no section for the table.
        let names = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
        let section =
            names.iter().find_map(|name| file.section_named(name)).filter(|_| is_go(file))?;
        let bytes = file.stored(section)?;
        (0..section.size).step_by(file.word_size().into()).find_map(|offset| {
            let magic = file.dwarf_endian().read_u32(bytes.get(offset as usize..)?.get(..4)?);
            let table = matches!(magic, MAGIC_1_18 | MAGIC_1_20)
                .then(|| bytes.slice(offset, section.size - offset))??;
            Self::parse(file, table, magic, section.address.wrapping_add(offset))
        })
    }

    fn parse(file: &Elf, bytes: Bytes, magic: u32, address: u64) -> Option<Self> {
        let &[0, 0, quantum @ (1 | 2 | 4), word_size] = bytes.get(4..8)? else { return None };
        let word =
            |index| word_at(file, bytes.get(8..).filter(|_| word_size == file.word_size())?, index);
        let offset = |index| usize::try_from(word(index)?).ok().filter(|&it| it < bytes.len());
        Some(Self {
            endian: file.dwarf_endian(),
            quantum: quantum.into(),
            record_size: if magic == MAGIC_1_18 { 40 } else { 44 },
            count: offset(0)?,
            names: offset(3)?,
            units: offset(4)?,
            files: offset(5)?,
            tables: offset(6)?,
            functions: offset(7)?,
            text: word(2).filter(|&text| text != 0).or_else(|| text_from_module(file, address))?,
            bytes,
        })
    }

    pub fn lookup(&self, address: u64, with_lines: bool) -> Option<Location> {
        let record = self.record(address)?;
        let name = self.name(&record)?;
        let source = with_lines.then(|| self.source(&record, address, &name)).flatten();
        let function = Function { name: Some(name), start: record.start };
        Some(Location { function: Some(function), source: source.into_iter().collect() })
    }

    pub fn frame(&self, address: u64) -> Option<GoFrame> {
        let record = self.record(address)?;
        let sp_delta = self.value(&record, FRAME_TABLE, address)?.try_into().ok()?;
        let flags = self.bytes.get(record.offset + self.record_size - 3)?;
        Some(GoFrame {
            sp_delta,
            top_frame: flags & 1 != 0,
            sp_write: flags & 2 != 0,
            name: self.name(&record)?,
        })
    }

    pub fn range(&self, address: u64) -> Option<Range<u64>> {
        self.record(address).map(|record| record.start..record.end)
    }

    fn name(&self, record: &Record) -> Option<String> {
        self.string(self.names + self.field(record, NAME)?)
    }

    /// `None` in inlined code, whose line is not one of the function that is named.
    fn source(&self, record: &Record, address: u64, name: &str) -> Option<SourceFrame> {
        if self.field(record, EXTRA_TABLE_COUNT)? > INLINE_TABLE
            && self
                .value(record, self.record_size + 4 * INLINE_TABLE, address)
                .is_some_and(|it| it >= 0)
        {
            return None;
        }
        let file = usize::try_from(self.value(record, FILE_TABLE, address)?).ok()?;
        let file = self.u32_at(self.units + 4 * (self.field(record, UNIT)? + file))?;
        let line = self.value(record, LINE_TABLE, address)?.try_into().ok();
        Some(SourceFrame {
            function: Some(name.to_owned()),
            file: self.string(self.files + file),
            line,
            column: None,
        })
    }

    fn record(&self, address: u64) -> Option<Record> {
        let wanted = usize::try_from(address.checked_sub(self.text)?).ok()?;
        // Pairs of a start and a record's offset, and then the end of the last function.
        let pairs = self.bytes.get(self.functions..)?.as_chunks::<8>().0.get(..=self.count)?;
        let after = pairs.partition_point(|pair| self.endian.read_u32(pair) as usize <= wanted);
        let pair = pairs.get(after.checked_sub(1)?).filter(|_| after <= self.count)?;
        let start = self.text.checked_add(self.endian.read_u32(pair).into())?;
        let end = self.text.checked_add(self.endian.read_u32(&pairs[after]).into())?;
        let record = Record {
            start,
            end,
            offset: self.functions + self.endian.read_u32(&pair[4..]) as usize,
        };
        // The table of frame sizes ends with the function, before any gap with other code.
        self.value(&record, FRAME_TABLE, address).map(|_| record)
    }

    /// Runs a table of changes to a value, each with the distance for which it holds.
    fn value(&self, record: &Record, table: usize, address: u64) -> Option<i32> {
        let table = self.field(record, table).filter(|&offset| offset != 0)?;
        let mut steps = EndianSlice::new(self.bytes.get(self.tables + table..)?, self.endian);
        let (mut value, mut end) = (-1_i32, record.start);
        loop {
            let zigzag =
                steps.read_uleb128_u32().ok().filter(|&it| it != 0 || end == record.start)?;
            value = value.wrapping_add((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32));
            end = end.checked_add(u64::from(steps.read_uleb128_u32().ok()?) * self.quantum)?;
            if address < end {
                return Some(value);
            }
        }
    }

    fn field(&self, record: &Record, offset: usize) -> Option<usize> {
        self.u32_at(record.offset + offset)
    }

    fn u32_at(&self, offset: usize) -> Option<usize> {
        Some(self.endian.read_u32(self.bytes.get(offset..)?.get(..4)?) as usize)
    }

    fn string(&self, offset: usize) -> Option<String> {
        c_string(&self.bytes, offset).map(|text| String::from_utf8_lossy(text).into_owned())
    }
}

/// The header leaves the start of the code out in recent releases. The runtime's module record
/// has it, and begins with the table's address.
fn text_from_module(file: &Elf, table_address: u64) -> Option<u64> {
    let section = file.section_named(".go.module").or(file.section_named(".noptrdata"))?;
    let bytes = file.stored(section).filter(|_| section.has(elf::SHF_WRITE))?;
    let code = file.code();
    (0..bytes.len() / usize::from(file.word_size()))
        .filter(|&index| word_at(file, &bytes, index) == Some(table_address))
        .filter_map(|index| word_at(file, &bytes, index + MODULE_TEXT))
        .find(|&text| code.find(text).is_some())
}

fn word_at(file: &Elf, bytes: &[u8], index: usize) -> Option<u64> {
    let rest = bytes.get(index * usize::from(file.word_size())..)?;
    EndianSlice::new(rest, file.dwarf_endian()).read_address(file.word_size()).ok()
}
