//! A ring of bytes with one writer and one reader at a time. A record never wraps round its end.

use crate::{
    Buffer, Heap,
    atomic::{AtomicBool, AtomicU64},
};
use core::{
    cell::UnsafeCell,
    sync::atomic::Ordering::{Acquire, Relaxed, Release},
};

/// Positions count bytes from the start of the run, so they never repeat.
pub(crate) struct Ring<H: Heap> {
    bytes: Buffer<UnsafeCell<u8>, H>,
    /// The end of the last whole record.
    head: AtomicU64,
    /// The first byte that has not been read.
    tail: AtomicU64,
    /// Where the writer last skipped to the start of the next lap. It cannot skip again until
    /// the reader has passed this.
    gap: AtomicU64,
    writing: AtomicBool,
    reading: AtomicBool,
}

// SAFETY: the two flags admit one writer and one reader, and `head` and `tail` keep them apart.
unsafe impl<H: Heap> Sync for Ring<H> {}

/// Room for one record. Dropping it writes nothing.
pub(crate) struct Reservation<'a, H: Heap> {
    ring: &'a Ring<H>,
    head: u64,
    start: u64,
    len: usize,
}

impl<H: Heap> Ring<H> {
    /// A ring of at least `bytes`.
    pub fn new(bytes: usize) -> Option<Self> {
        let capacity = bytes.checked_next_power_of_two()?;
        Some(Self {
            bytes: Buffer::new(capacity, |_| Some(UnsafeCell::new(0)))?,
            head: AtomicU64::new(0),
            tail: AtomicU64::new(0),
            gap: AtomicU64::new(u64::MAX),
            writing: AtomicBool::new(false),
            reading: AtomicBool::new(false),
        })
    }

    pub fn capacity(&self) -> u64 {
        self.bytes.len() as u64
    }

    pub fn head(&self) -> u64 {
        // Acquire, paired with the Release in `commit`: the bytes before it are whole.
        self.head.load(Acquire)
    }

    pub fn tail(&self) -> u64 {
        // Acquire, paired with the Release in `read`: the reader is done with the bytes before it.
        self.tail.load(Acquire)
    }

    pub fn unread(&self) -> u64 {
        self.head().saturating_sub(self.tail())
    }

    /// Whether the reader should come soon.
    pub fn is_filling(&self) -> bool {
        self.unread() >= self.capacity() / 4
    }

    fn lap_end(&self, position: u64) -> u64 {
        (position | (self.capacity() - 1)) + 1
    }

    fn address(&self, position: u64) -> *mut u8 {
        let offset = position & (self.capacity() - 1);
        UnsafeCell::raw_get(self.bytes.as_ptr()).wrapping_add(offset as usize)
    }

    /// Takes `len` contiguous bytes, unless they are not free.
    #[inline]
    pub fn reserve(&self, len: usize) -> Option<Reservation<'_, H>> {
        if self.writing.swap(true, Acquire) {
            return None;
        }
        let head = self.head.load(Relaxed);
        let lap_end = self.lap_end(head);
        let start = if len as u64 <= lap_end - head { head } else { lap_end };
        let reservation = Reservation { ring: self, head, start, len };
        (start.checked_add(len as u64)? - self.tail() <= self.capacity()).then_some(reservation)
    }

    /// Offers `take` the next unread bytes before `limit`, and frees as many as it says it took.
    /// Gives whether `limit` has been reached.
    pub fn read(&self, limit: u64, take: impl FnOnce(&[u8]) -> usize) -> bool {
        if self.reading.swap(true, Acquire) {
            return false;
        }
        let limit = limit.min(self.head());
        let mut tail = self.tail.load(Relaxed);
        if tail < limit {
            // The load of `head` has made a gap before it visible.
            let gap = self.gap.load(Relaxed);
            if gap == tail {
                tail = self.lap_end(tail);
            }
            let end = limit.min(self.lap_end(tail)).min(if gap > tail { gap } else { u64::MAX });
            let len = end.saturating_sub(tail) as usize;
            // SAFETY: these bytes lie in one lap, between `tail` and `head`, where nothing writes.
            let bytes = unsafe { core::slice::from_raw_parts(self.address(tail), len) };
            tail += take(bytes).min(len) as u64;
            self.tail.store(tail, Release);
        }
        self.reading.store(false, Release);
        tail >= limit
    }
}

impl<H: Heap> Reservation<'_, H> {
    #[inline]
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: `reserve` found these bytes free and in one lap, and admits no second writer.
        unsafe { core::slice::from_raw_parts_mut(self.ring.address(self.start), self.len) }
    }

    /// Publishes the first `len` bytes.
    #[inline]
    pub fn commit(self, len: usize) {
        if self.start != self.head {
            self.ring.gap.store(self.head, Relaxed);
        }
        self.ring.head.store(self.start + len.min(self.len) as u64, Release);
    }
}

impl<H: Heap> Drop for Reservation<'_, H> {
    #[inline]
    fn drop(&mut self) {
        self.ring.writing.store(false, Release);
    }
}
