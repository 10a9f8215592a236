//! The reading end of a perf_event ring buffer.

use perf_event_open_sys::bindings::{perf_event_header, perf_event_mmap_page};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use std::{
    io,
    mem::offset_of,
    os::fd::OwnedFd,
    ptr, slice,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

/// One CPU's ring.
///
/// # Invariants
///
/// `mapping` is a shared mapping of `owner`: a control page of `page` bytes, then `size` bytes
/// of records, a power of two. Nothing else in this process reads it.
pub struct Ring {
    owner: Arc<OwnedFd>,
    mapping: *mut u8,
    page: usize,
    size: usize,
    /// Holds a record that wraps round the end.
    joined: Vec<u8>,
}

// SAFETY: the mapping belongs to this value alone, and is tied to no thread.
unsafe impl Send for Ring {}

impl Ring {
    /// Maps `size` bytes of records: a power of two, and at least a page.
    pub fn map(owner: OwnedFd, size: usize) -> io::Result<Self> {
        let (page, access) = (rustix::param::page_size(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping at an address of the kernel's choice disturbs no other.
        let address =
            unsafe { mmap(ptr::null_mut(), page + size, access, MapFlags::SHARED, &owner, 0) }?;
        Ok(Self { owner: owner.into(), mapping: address.cast(), page, size, joined: Vec::new() })
    }

    /// What to poll, and to send other events' output to.
    pub fn fd(&self) -> &Arc<OwnedFd> {
        &self.owner
    }

    /// Hands each record to `each`, header included, and frees its room.
    /// Returns the least room that the kernel had for new records meanwhile.
    pub fn drain(&mut self, mut each: impl FnMut(&[u8])) -> usize {
        const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
        const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);
        const SIZE: usize = offset_of!(perf_event_header, size);
        // Acquire, paired with the write barrier in the kernel's `perf_output_put_handle`:
        // every byte before `head` has been written.
        let head = self.control(HEAD).load(Ordering::Acquire);
        let first = self.control(TAIL).load(Ordering::Relaxed);
        if first == head {
            return self.size;
        }
        let mut joined = std::mem::take(&mut self.joined);
        let mut tail = first;
        while tail < head {
            let start = tail as usize & (self.size - 1);
            // SAFETY: records are multiples of 8 bytes, so this header is whole and before `head`.
            let header = unsafe { self.bytes(start, size_of::<perf_event_header>()) };
            let length = usize::from(u16::from_ne_bytes([header[SIZE], header[SIZE + 1]]));
            if length == 0 || length % 8 != 0 || length as u64 > head - tail {
                break;
            }
            let before_end = length.min(self.size - start);
            // SAFETY: both parts lie between `tail` and `head`.
            let (front, back) =
                unsafe { (self.bytes(start, before_end), self.bytes(0, length - before_end)) };
            if back.is_empty() {
                each(front);
            } else {
                joined.clear();
                joined.extend_from_slice(front);
                joined.extend_from_slice(back);
                each(&joined);
            }
            tail += length as u64;
        }
        self.joined = joined;
        let used = self.control(HEAD).load(Ordering::Relaxed) - first;
        // Release, paired with the kernel's read of `data_tail` in `__perf_output_begin`:
        // it reuses the room only after our reads of it.
        self.control(TAIL).store(head, Ordering::Release);
        self.size.saturating_sub(used as usize)
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: `offset` is that of an aligned 64-bit field in the control page, which lives
        // as long as `self`, and which the kernel reads and writes whole.
        unsafe { AtomicU64::from_ptr(self.mapping.add(offset).cast()) }
    }

    /// # Safety
    ///
    /// The bytes must lie between the tail and the head, where the kernel does not write, and
    /// must not be used once the tail has moved.
    unsafe fn bytes(&self, start: usize, length: usize) -> &[u8] {
        assert!(start + length <= self.size);
        // SAFETY: in bounds by the invariant and the check; unchanging by the caller's promise.
        unsafe { slice::from_raw_parts(self.mapping.add(self.page + start), length) }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the whole of our mapping, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.mapping.cast(), self.page + self.size) };
    }
}
