//! How records lie in the stream: a header, a fixed part, then sections, each a multiple of 8 bytes.

use crate::{RecordKind, SectionKind, plain};
use zerocopy::FromBytes;

/// The size of the largest record.
pub const MAX_RECORD_BYTES: usize = 8 << 20;

plain! {
    /// The start of a record.
    pub struct Header [8] {
        /// The size of the whole record.
        pub bytes: u32,
        /// What its fixed part is.
        pub kind: RecordKind,
        /// The size of its fixed part.
        pub fixed_bytes: u16,
    }

    /// The start of a section.
    pub struct SectionHeader [8] {
        /// The size of its contents, without the zeros that pad them.
        pub bytes: u32,
        /// What it holds.
        pub kind: SectionKind,
        /// Zero.
        pub reserved: u16,
    }
}

impl Header {
    /// A header with these sizes.
    pub const fn new(kind: RecordKind, bytes: u32, fixed_bytes: u16) -> Self {
        Self { bytes, kind, fixed_bytes }
    }
}

/// The stream does not hold a record where one must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// A whole record.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// What its fixed part is.
    pub kind: RecordKind,
    fixed: &'a [u8],
    sections: &'a [u8],
}

impl<'a> Record<'a> {
    /// The first record of `stream` and what follows it, or `None` if more must be read first.
    #[inline]
    pub fn split(stream: &'a [u8]) -> Result<Option<(Self, &'a [u8])>, Malformed> {
        let Ok((header, after)) = Header::read_from_prefix(stream) else { return Ok(None) };
        let (bytes, fixed_bytes) = (header.bytes as usize, usize::from(header.fixed_bytes));
        let sane = size_of::<Header>() + fixed_bytes..=MAX_RECORD_BYTES;
        if !sane.contains(&bytes) || !(bytes | fixed_bytes).is_multiple_of(8) {
            return Err(Malformed);
        }
        let Some((body, rest)) = after.split_at_checked(bytes - size_of::<Header>()) else {
            return Ok(None);
        };
        let (fixed, sections) = body.split_at_checked(fixed_bytes).ok_or(Malformed)?;
        Ok(Some((Self { kind: header.kind, fixed, sections }, rest)))
    }

    /// Its fixed part, less any fields that a later version added.
    #[inline]
    pub fn fixed<T: FromBytes>(&self) -> Result<T, Malformed> {
        T::read_from_prefix(self.fixed).map(|(fixed, _)| fixed).map_err(|_| Malformed)
    }

    /// Its sections, up to any that does not fit in the record.
    #[inline]
    pub fn sections(&self) -> impl Iterator<Item = (SectionKind, &'a [u8])> + use<'a> {
        let mut rest = self.sections;
        core::iter::from_fn(move || {
            let (header, after) = SectionHeader::read_from_prefix(rest).ok()?;
            let contents = after.get(..header.bytes as usize)?;
            rest = after.get(contents.len().next_multiple_of(8)..)?;
            Some((header.kind, contents))
        })
    }

    /// The contents of its first section of this kind.
    pub fn section(&self, kind: SectionKind) -> Option<&'a [u8]> {
        self.sections().find(|section| section.0 == kind).map(|section| section.1)
    }
}
