//! The ring's own source under loom, which tries each order of its threads and each stale value
//! that a weak memory model lets them load. Emulated guests show few of those.

#[path = "../src/ring.rs"]
#[allow(dead_code)]
mod ring;

use loom::{cell::UnsafeCell, sync::atomic, thread};
use ring::Ring;
use sample_engine::{Buffer, Heap};
use std::{alloc::Layout, ptr::NonNull, sync::Arc};

const CAPACITY: usize = 8;

struct Global;

// SAFETY: the global allocator keeps the same promises.
unsafe impl Heap for Global {
    fn allocate(layout: Layout) -> Option<NonNull<u8>> {
        // SAFETY: the caller's size is not zero.
        NonNull::new(unsafe { std::alloc::alloc(layout) })
    }

    unsafe fn free(memory: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller had it from `allocate`.
        unsafe { std::alloc::dealloc(memory.as_ptr(), layout) }
    }
}

/// loom cannot see the ring's bytes, so each has a cell that is touched whenever the byte is.
/// It fails the test if nothing orders two touches, one of them a write.
struct Watched {
    ring: Ring<Global>,
    first_byte: usize,
    cells: [UnsafeCell<()>; CAPACITY],
}

impl Watched {
    #[allow(clippy::arc_with_non_send_sync, reason = "loom's threads share one real thread")]
    fn new() -> Arc<Self> {
        let ring = Ring::new(CAPACITY).unwrap();
        let first_byte = ring.reserve(1).unwrap().bytes().as_ptr().addr();
        Arc::new(Self { ring, first_byte, cells: Default::default() })
    }

    fn cells_of(&self, bytes: &[u8]) -> &[UnsafeCell<()>] {
        &self.cells[bytes.as_ptr().addr() - self.first_byte..][..bytes.len()]
    }

    /// Gives the record, if it found room.
    fn write(&self, record: &[u8]) -> Vec<u8> {
        let Some(mut room) = self.ring.reserve(record.len()) else { return Vec::new() };
        self.cells_of(room.bytes()).iter().for_each(|cell| cell.with_mut(|_| ()));
        room.bytes().copy_from_slice(record);
        room.commit(record.len());
        record.to_vec()
    }

    fn read(&self) -> Vec<u8> {
        let mut read = Vec::new();
        self.ring.read(u64::MAX, |bytes| {
            self.cells_of(bytes).iter().for_each(|cell| cell.with(|_| ()));
            read.extend(bytes);
            bytes.len()
        });
        read
    }

    fn spawn(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Vec<u8> + 'static,
    ) -> thread::JoinHandle<Vec<u8>> {
        let ring = Arc::clone(self);
        thread::spawn(move || work(&ring))
    }
}

fn sorted(parts: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = parts.concat();
    bytes.sort_unstable();
    bytes
}

/// Tries until `attempt` gives something.
fn insist(attempt: impl Fn() -> Vec<u8>) -> Vec<u8> {
    loop {
        match attempt() {
            bytes if bytes.is_empty() => thread::yield_now(),
            bytes => return bytes,
        }
    }
}

/// The second record leaves a gap at the end of the ring, and takes the place of the first.
#[test]
fn a_reader_gets_what_a_writer_wrote_across_a_lap() {
    const RECORDS: [&[u8]; 2] = [&[1, 2, 3, 4, 5], &[6, 7, 8, 9]];
    let mut model = loom::model::Builder::new();
    // Two threads that wait for each other could hand over for ever.
    model.preemption_bound = Some(4);
    model.check(|| {
        let ring = Watched::new();
        let writer = ring.spawn(|ring| RECORDS.map(|it| insist(|| ring.write(it))).concat());
        let read = RECORDS.map(|_| insist(|| ring.read()));
        assert_eq!(read.concat(), writer.join().unwrap());
    });
}

#[test]
fn writers_take_turns() {
    loom::model(|| {
        let ring = Watched::new();
        let other = ring.spawn(|ring| ring.write(&[1, 2, 3]));
        let written = sorted(&[ring.write(&[4, 5]), other.join().unwrap()]);
        assert!(!written.is_empty());
        assert_eq!(sorted(&[ring.read()]), written);
    });
}

#[test]
fn readers_take_turns() {
    loom::model(|| {
        let ring = Watched::new();
        let written = ring.write(&[1, 2, 3]);
        let other = ring.spawn(|ring| ring.read());
        assert_eq!(sorted(&[ring.read(), other.join().unwrap()]), written);
    });
}
