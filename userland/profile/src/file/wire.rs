//! Numbers, strings and references as bytes.

use crate::{Id, Table};

/// The longest string, in bytes. A writer cuts longer ones.
const MAX_STRING: usize = 64 * 1024;

/// The codes below this are for references near the highest one so far.
const NEAR: u64 = 64;

/// What the rows of a section so far have held, which the next is written against.
#[derive(Debug, Default)]
struct Columns {
    last: [u64; 8],
    highest: [u64; 8],
}

impl Columns {
    #[inline]
    fn note(&mut self, column: usize, group: usize, row: u64) {
        self.last[column] = row;
        self.highest[group] = self.highest[group].max(row);
    }
}

#[derive(Debug, Default)]
pub(super) struct Encoder {
    pub bytes: Vec<u8>,
    columns: Columns,
}

impl Encoder {
    #[inline]
    pub fn number(&mut self, number: impl Into<u64>) {
        let mut number = number.into();
        while number >= 0x80 {
            self.bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.bytes.push(number as u8);
    }

    /// A difference that may be negative, small either way.
    #[inline]
    pub fn difference(&mut self, value: u64, base: u64) {
        let difference = value.wrapping_sub(base).cast_signed();
        self.number(((difference << 1) ^ (difference >> 63)).cast_unsigned());
    }

    /// A value near the last one in its column.
    #[inline]
    pub fn delta(&mut self, column: usize, value: u64) {
        let last = std::mem::replace(&mut self.columns.last[column], value);
        self.difference(value, last);
    }

    /// A row's number, which is most often the same as the last in its column, or near the
    /// highest in `group`, the columns that refer to one table.
    #[inline]
    pub fn reference(&mut self, column: usize, group: usize, row: u64) {
        let near = (row + NEAR / 2).wrapping_sub(self.columns.highest[group]);
        self.number(match near {
            _ if row == self.columns.last[column] => 0,
            1..NEAR if row > 0 => near,
            _ => NEAR + row,
        });
        self.columns.note(column, group, row);
    }

    pub fn flags<const N: usize>(&mut self, flags: [bool; N]) {
        self.number(flags.iter().rev().fold(0u64, |bits, &flag| bits << 1 | u64::from(flag)));
    }

    pub fn blob(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.bytes.extend_from_slice(bytes);
    }

    pub fn string(&mut self, text: &str) {
        self.blob(&text.as_bytes()[..text.floor_char_boundary(MAX_STRING)]);
    }

    pub fn list<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) {
        self.number(items.len() as u64);
        items.iter().for_each(|item| write(self, item));
    }

    pub fn option<T>(&mut self, item: &Option<T>, write: impl FnMut(&mut Self, &T)) {
        self.list(item.as_slice(), write);
    }
}

/// A row's number in the file: from 1, with 0 for none.
#[inline]
pub(super) fn row<I: Id>(id: Option<I>) -> u64 {
    id.map_or(0, |id| id.index() as u64 + 1)
}

/// What is wrong with a section.
pub(super) type Result<T> = std::result::Result<T, &'static str>;

/// Reads what [`Encoder`] wrote, method for method.
pub(super) struct Decoder<'b> {
    bytes: &'b [u8],
    columns: Columns,
}

impl<'b> Decoder<'b> {
    pub fn new(bytes: &'b [u8]) -> Self {
        Self { bytes, columns: Columns::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    #[inline]
    pub fn number<T: TryFrom<u64>>(&mut self) -> Result<T> {
        let mut number = 0u64;
        for (index, &byte) in self.bytes.iter().enumerate().take(10) {
            number |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 && (index < 9 || byte < 2) {
                self.bytes = &self.bytes[index + 1..];
                return narrow(number);
            }
        }
        Err("a number does not end")
    }

    #[inline]
    pub fn difference(&mut self, base: u64) -> Result<u64> {
        let zigzag: u64 = self.number()?;
        Ok(base.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg()))
    }

    #[inline]
    pub fn delta(&mut self, column: usize) -> Result<u64> {
        self.columns.last[column] = self.difference(self.columns.last[column])?;
        Ok(self.columns.last[column])
    }

    #[inline]
    pub fn reference(&mut self, column: usize, group: usize) -> Result<u64> {
        let row = match self.number()? {
            0 => self.columns.last[column],
            near @ ..NEAR => self.columns.highest[group].wrapping_add(near).wrapping_sub(NEAR / 2),
            far => far - NEAR,
        };
        self.columns.note(column, group, row);
        Ok(row)
    }

    pub fn flags<const N: usize>(&mut self) -> Result<[bool; N]> {
        let bits: u64 = self.number()?;
        Ok(std::array::from_fn(|bit| bits >> bit & 1 == 1))
    }

    pub fn blob(&mut self) -> Result<&'b [u8]> {
        let length = self.number()?;
        self.bytes.split_off(..length).ok_or("a string or section runs past its end")
    }

    pub fn string(&mut self) -> Result<String> {
        match self.blob()? {
            bytes if bytes.len() > MAX_STRING => Err("a string is too long"),
            bytes => str::from_utf8(bytes).map(str::to_owned).map_err(|_| "a string is not UTF-8"),
        }
    }

    /// Every item takes a byte or more, so a false count fails before it costs memory.
    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let count: usize = self.number()?;
        let mut items = Vec::with_capacity(count.min(self.bytes.len()).min(1024));
        for _ in 0..count {
            items.push(read(self)?);
        }
        Ok(items)
    }

    pub fn option<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        match self.number::<u64>()? {
            0 => Ok(None),
            1 => read(self).map(Some),
            _ => Err("an optional field is there more than once"),
        }
    }

    pub fn case<T: Copy>(&mut self, all: &[T]) -> Result<T> {
        all.get(self.number::<usize>()?).copied().ok_or("a field has an unknown value")
    }
}

#[inline]
pub(super) fn narrow<T: TryFrom<u64>>(number: u64) -> Result<T> {
    T::try_from(number).map_err(|_| "a number is too large")
}

/// The row of `table` that has this number in the file, or none for 0.
#[inline]
pub(super) fn optional_id<I: Id, T>(table: &Table<I, T>, row: u64) -> Result<Option<I>> {
    match row {
        0 => Ok(None),
        _ if row <= table.len() as u64 => Ok(Some(I::from_index(row as usize - 1))),
        _ => Err("a reference leads past the end of its table"),
    }
}

#[inline]
pub(super) fn id<I: Id, T>(table: &Table<I, T>, row: u64) -> Result<I> {
    optional_id(table, row)?.ok_or("a reference is missing")
}
