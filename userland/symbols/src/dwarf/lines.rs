//! A unit's line table.

use super::{Reader, Sections, Unit, names::Files};
use crate::ranges::RangeMap;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A line or a column of 0 is unknown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    pub file: Option<u32>,
    pub line: u32,
    pub column: u32,
}

#[derive(Debug)]
struct Row {
    /// From the start of its sequence.
    offset: u32,
    file: u32,
    line: u32,
    column: u32,
}

#[derive(Debug)]
pub struct Lines {
    header: gimli::LineProgramHeader<Reader>,
    rows: Vec<Row>,
    /// The rows for each unbroken piece of code.
    sequences: RangeMap<Range<usize>>,
    paths: FxHashMap<u32, Option<String>>,
}

impl Lines {
    /// `None` if any of the program is damaged, as the rows before the error may be wrong too.
    pub fn parse(
        sections: &Sections,
        unit: &Unit,
        offset: u64,
        code: &RangeMap<()>,
    ) -> Option<Self> {
        let (section, address_size) =
            (sections.line_program(offset)?, unit.inner.header.address_size());
        let program = section.program(gimli::DebugLineOffset(0), address_size, None, None).ok()?;
        let mut machine = program.rows();
        let (mut rows, mut sequences) = (Vec::<Row>::new(), Vec::new());
        let (mut start, mut first) = (0, 0);
        while let Some((_, row)) = machine.next_row().ok()? {
            if rows.len() == first {
                start = row.address();
            }
            if row.end_sequence() {
                if code.find(start).is_some() {
                    sequences.push((start..row.address(), first..rows.len()));
                } else {
                    rows.truncate(first);
                }
                first = rows.len();
                continue;
            }
            let offset = u32::try_from(row.address().wrapping_sub(start)).unwrap_or(u32::MAX);
            // Of several rows for one address, the last is in force.
            if rows[first..].last().is_some_and(|last| last.offset == offset) {
                rows.pop();
            }
            let column = match row.column() {
                gimli::ColumnType::LeftEdge => 0,
                gimli::ColumnType::Column(column) => column.get() as u32,
            };
            let line = row.line().map_or(0, |line| line.get() as u32);
            rows.push(Row { offset, file: row.file_index() as u32, line, column });
        }
        rows.shrink_to_fit();
        let header = machine.header().clone();
        Some(Self {
            header,
            rows,
            sequences: RangeMap::new(sequences),
            paths: FxHashMap::default(),
        })
    }

    pub fn find(&self, address: u64) -> Option<Position> {
        let (range, rows) = self.sequences.find(address)?;
        let rows = &self.rows[rows.clone()];
        let after = rows.partition_point(|row| u64::from(row.offset) <= address - range.start);
        rows[..after].last().map(|row| Position {
            file: Some(row.file),
            line: row.line,
            column: row.column,
        })
    }

    pub fn path(&mut self, file: u32, unit: &Unit, files: Files<'_>) -> Option<String> {
        self.paths.entry(file).or_insert_with(|| path(&self.header, file, unit, files)).clone()
    }
}

fn path(
    header: &gimli::LineProgramHeader<Reader>,
    file: u32,
    unit: &Unit,
    files: Files<'_>,
) -> Option<String> {
    let entry = header.file(file.into())?;
    // Folder 0 is the compiler's own, which the table itself holds from version 5 on.
    let is_complete = entry.directory_index() == 0 && header.version() >= 5;
    let parts = [unit.folder.clone().filter(|_| !is_complete), entry.directory(header)];
    let mut path = std::path::PathBuf::new();
    path.extend(parts.into_iter().flatten().filter_map(|part| files.string(unit, part)));
    path.push(files.string(unit, entry.path_name())?);
    path.into_os_string().into_string().ok()
}
