//! Writes one record into a ring. Every byte that it publishes has been written for that record.

use crate::{
    Heap,
    ring::{Reservation, Ring},
};
use core::marker::PhantomData;
use sample_abi::{Header, RecordKind, SectionHeader, SectionKind};
use zerocopy::{Immutable, IntoBytes};

const SECTION_HEADER: usize = size_of::<SectionHeader>();

/// The room that a section of `bytes` takes.
pub(crate) const fn section_room(bytes: usize) -> usize {
    SECTION_HEADER + ((bytes + 7) & !7)
}

/// A record whose fixed part is a `T`. Dropping it writes nothing.
pub(crate) struct Writer<'a, T, H: Heap> {
    room: Reservation<'a, H>,
    len: usize,
    fixed: PhantomData<T>,
}

impl<'a, T: IntoBytes + Immutable, H: Heap> Writer<'a, T, H> {
    const FIXED_END: usize = size_of::<Header>() + size_of::<T>();

    /// Reserves room for the record and `sections` bytes of sections.
    #[inline]
    pub fn new(ring: &'a Ring<H>, sections: usize) -> Option<Self> {
        let room = ring.reserve(Self::FIXED_END + sections)?;
        Some(Self { room, len: Self::FIXED_END, fixed: PhantomData })
    }

    /// Lets `fill` write a section's contents, and say how many bytes they are.
    /// An empty section is left out.
    #[inline]
    pub fn section(&mut self, kind: SectionKind, fill: impl FnOnce(&mut [u8]) -> usize) {
        let rest = self.room.bytes().get_mut(self.len..).unwrap_or_default();
        let Some((header, contents)) = rest.split_at_mut_checked(SECTION_HEADER) else { return };
        let bytes = fill(contents);
        let padded = section_room(bytes) - SECTION_HEADER;
        let Some(padding) = contents.get_mut(bytes..padded).filter(|_| bytes != 0) else { return };
        if !padding.is_empty() {
            padding.fill(0);
        }
        put(header, &SectionHeader { bytes: bytes as u32, kind, reserved: 0 });
        self.len += SECTION_HEADER + padded;
    }

    /// Adds a section that holds a name.
    pub fn text(&mut self, kind: SectionKind, name: &[u8]) {
        self.section(kind, |out| put(out, sample_abi::until_nul(name)));
    }

    /// Publishes the record.
    #[inline]
    pub fn commit(mut self, kind: RecordKind, fixed: &T) {
        let header = Header::new(kind, self.len as u32, size_of::<T>() as u16);
        let out = self.room.bytes();
        put_at(out, 0, &header);
        put_at(out, size_of::<Header>(), fixed);
        self.room.commit(self.len);
    }
}

/// Writes a record that has no sections. Gives whether there was room.
pub(crate) fn write_plain<T: IntoBytes + Immutable, H: Heap>(
    ring: &Ring<H>,
    kind: RecordKind,
    fixed: &T,
) -> bool {
    Writer::new(ring, 0).map(|record| record.commit(kind, fixed)).is_some()
}

/// Writes `value` at the start of `out`. Gives its size, or 0 if it does not fit.
#[inline]
pub(crate) fn put<T: IntoBytes + Immutable + ?Sized>(out: &mut [u8], value: &T) -> usize {
    value.write_to_prefix(out).map_or(0, |()| size_of_val(value))
}

/// As [`put`], at `offset`.
#[inline]
pub(crate) fn put_at<T: IntoBytes + Immutable>(out: &mut [u8], offset: usize, value: &T) -> usize {
    put(out.get_mut(offset..).unwrap_or_default(), value)
}
