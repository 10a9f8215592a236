//! Tells when every CPU has fired in a round. All fire at one instant with interrupts off, so they
//! are counted in groups, and no word is fought over by more than a group.

use crate::{Buffer, Heap};
use core::sync::atomic::{
    AtomicU64,
    Ordering::{AcqRel, Acquire, Relaxed, Release},
};

const CPUS_IN_A_GROUP: usize = 16;
const COUNT_BITS: u32 = 16;

/// A word that shares no cache line with another. The kernel's allocator aligns to less than one.
#[derive(Default)]
struct Lone(AtomicU64, #[expect(dead_code, reason = "padding")] [u64; 15]);

impl Lone {
    #[inline]
    fn raise(&self, least: u64) -> u64 {
        match self.0.load(Relaxed) {
            old if old < least => self.0.fetch_max(least, Relaxed),
            old => old,
        }
    }

    /// The word holds how many rounds have begun, above the arrivals in the last of them. Gives
    /// whether this is the last of `members`.
    #[inline]
    fn count(&self, round: u64, members: usize) -> bool {
        let begun = (round + 1) << COUNT_BITS;
        // AcqRel, so that the last to arrive passes what the others wrote on to the sweep.
        self.raise(begun) >> COUNT_BITS <= round + 1
            && self.0.fetch_add(1, AcqRel) + 1 == begun + members as u64
    }
}

pub(crate) struct Arrivals<H: Heap> {
    cpus: usize,
    groups: Buffer<Lone, H>,
    whole_groups: Lone,
    ready: Lone,
}

impl<H: Heap> Arrivals<H> {
    pub fn new(cpus: usize) -> Option<Self> {
        let groups = Buffer::new(cpus.div_ceil(CPUS_IN_A_GROUP), |_| Some(Lone::default()))?;
        Some(Self { cpus, groups, whole_groups: Lone::default(), ready: Lone::default() })
    }

    /// Gives whether the CPU with this index was the last to fire in `round`.
    #[inline]
    pub fn arrive(&self, cpu: usize, round: u64) -> bool {
        let group = cpu / CPUS_IN_A_GROUP;
        let members = self.cpus.saturating_sub(group * CPUS_IN_A_GROUP).min(CPUS_IN_A_GROUP);
        let is_last = self.groups.get(group).is_some_and(|it| it.count(round, members))
            && self.whole_groups.count(round, self.groups.len());
        if is_last {
            self.ready.0.fetch_max(round + 1, Release);
        }
        is_last
    }

    /// How many rounds have begun on every CPU.
    pub fn ready(&self) -> u64 {
        self.ready.0.load(Acquire)
    }

    /// How many rounds have begun on at least one.
    pub fn begun(&self) -> u64 {
        self.groups.iter().map(|it| it.0.load(Acquire) >> COUNT_BITS).max().unwrap_or(0)
    }
}
