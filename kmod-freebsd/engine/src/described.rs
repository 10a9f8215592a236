//! Which version of each process's map the reader has been told. Timers ask, so it takes no lock.

use crate::{Buffer, Heap};
use core::sync::atomic::{
    AtomicU32, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};
use sample_abi::Thread;

/// Two processes that share a place only cost more.
const PLACES: usize = 4096;
const NOBODY: u64 = u64::MAX;

struct DescribedMap {
    /// A pid above a version of its map.
    map: AtomicU64,
    layout: AtomicU32,
}

/// Only whoever has the run's tracker writes to it.
pub(crate) struct Described<H: Heap>(Buffer<DescribedMap, H>);

const fn map_of(pid: u32, version: u32) -> u64 {
    (pid as u64) << 32 | version as u64
}

impl<H: Heap> Described<H> {
    pub fn new() -> Option<Self> {
        Buffer::new(PLACES, |_| Some(DescribedMap { map: NOBODY.into(), layout: 0.into() }))
            .map(Self)
    }

    /// `layout` is the number of the executable mappings that this version has.
    pub fn note(&self, pid: u32, version: u32, layout: u32) {
        if let Some(place) = self.0.get(pid as usize % PLACES) {
            place.map.store(NOBODY, Relaxed);
            place.layout.store(layout, Release);
            place.map.store(map_of(pid, version), Release);
        }
    }

    /// The next program with this pid counts its versions anew.
    pub fn forget(&self, pid: u32) {
        if let Some(place) = self.0.get(pid as usize % PLACES) {
            place.map.store(NOBODY, Relaxed);
        }
    }

    /// The number of a thread's mappings, if the reader has been told those very ones.
    #[inline]
    pub fn layout(&self, thread: &Thread) -> Option<u32> {
        let (place, map) =
            (self.0.get(thread.pid as usize % PLACES)?, map_of(thread.pid, thread.map_version));
        // A later layout comes after the store that made the second look fail.
        let (before, layout) = (place.map.load(Acquire), place.layout.load(Acquire));
        (before == map && place.map.load(Relaxed) == map).then_some(layout)
    }
}
