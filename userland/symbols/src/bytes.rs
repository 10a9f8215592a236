//! Shared bytes that are cheap to clone and to cut.

use sample_guard::MappedBytes;
use std::{
    fmt,
    ops::{Deref, Range},
    sync::Arc,
};

/// A part of a file's contents. The bytes never move.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<Owner>,
    range: Range<usize>,
}

enum Owner {
    Read(Vec<u8>),
    Shared(Arc<[u8]>),
    Mapped(MappedBytes),
}

impl Deref for Owner {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Read(bytes) => bytes,
            Self::Shared(bytes) => bytes,
            Self::Mapped(bytes) => bytes,
        }
    }
}

impl Bytes {
    fn new(owner: Owner) -> Self {
        Self { range: 0..owner.len(), owner: Arc::new(owner) }
    }

    pub(crate) fn slice(&self, offset: u64, length: u64) -> Option<Self> {
        let start = self.range.start.checked_add(usize::try_from(offset).ok()?)?;
        let end = start.checked_add(usize::try_from(length).ok()?)?;
        (end <= self.range.end).then(|| Self { owner: self.owner.clone(), range: start..end })
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self::new(Owner::Read(bytes))
    }
}

impl From<Arc<[u8]>> for Bytes {
    fn from(bytes: Arc<[u8]>) -> Self {
        Self::new(Owner::Shared(bytes))
    }
}

impl From<MappedBytes> for Bytes {
    fn from(bytes: MappedBytes) -> Self {
        Self::new(Owner::Mapped(bytes))
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.owner[self.range.clone()]
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} bytes", self.len())
    }
}

/// The bytes from `offset` up to the next NUL.
pub(crate) fn c_string(table: &[u8], offset: usize) -> Option<&[u8]> {
    let rest = table.get(offset..)?;
    Some(&rest[..memchr::memchr(0, rest)?])
}

/// Two lower-case hexadecimal digits for each byte, as build ids are written.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Hexadecimal digits, with no sign or prefix.
pub(crate) fn parse_hex(digits: &[u8]) -> Option<u64> {
    let push = |value: u64, &digit| {
        Some(value.checked_mul(16)? | u64::from(char::from(digit).to_digit(16)?))
    };
    digits.iter().try_fold(0, push).filter(|_| !digits.is_empty())
}
