//! Bytes as numbers, strings and references.

use crate::table::{Result, narrow};

/// The longest string, in bytes.
const MAX_STRING: usize = 64 * 1024;

/// The codes below this are for references near the highest one so far.
const NEAR: u64 = 64;

/// What the rows of a section so far have held, which the next is written against.
#[derive(Debug, Default)]
struct History {
    last: [u64; 8],
    highest: [u64; 8],
}

impl History {
    #[inline]
    fn note(&mut self, column: usize, group: usize, row: u64) {
        self.last[column] = row;
        self.highest[group] = self.highest[group].max(row);
    }
}

pub(super) struct Decoder<'b> {
    bytes: &'b [u8],
    history: History,
}

impl<'b> Decoder<'b> {
    pub fn new(bytes: &'b [u8]) -> Self {
        Self { bytes, history: History::default() }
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
        self.history.last[column] = self.difference(self.history.last[column])?;
        Ok(self.history.last[column])
    }

    #[inline]
    pub fn reference(&mut self, column: usize, group: usize) -> Result<u64> {
        let row = match self.number()? {
            0 => self.history.last[column],
            near @ ..NEAR => self.history.highest[group].wrapping_add(near).wrapping_sub(NEAR / 2),
            far => far - NEAR,
        };
        self.history.note(column, group, row);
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
