//! When a timer fires. Slots are absolute, so a run does not drift.

use core::{
    num::NonZeroU64,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// Slot `n` begins `n` intervals into the run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    interval: NonZeroU64,
    /// How many slots there are.
    pub slots: u64,
    /// With a seed, each deadline is at a random point of its slot, the same on every CPU.
    seed: Option<u64>,
}

impl Schedule {
    /// The slots that begin within `duration`, or endless ones.
    pub fn new(interval: NonZeroU64, duration: Option<u64>, seed: Option<u64>) -> Self {
        let slots = duration.map_or(u64::MAX, |duration| duration.div_ceil(interval.get()));
        Self { interval, slots, seed }
    }

    #[inline]
    pub fn deadline(&self, slot: u64) -> u64 {
        let offset = self.seed.map_or(0, |seed| scatter(seed.wrapping_add(slot)) % self.interval);
        slot.saturating_mul(self.interval.get()).saturating_add(offset)
    }

    /// How many slots have come due by `time`.
    #[inline]
    pub fn due(&self, time: u64) -> u64 {
        let slot = time / self.interval;
        slot.saturating_add(u64::from(self.deadline(slot) <= time)).min(self.slots)
    }
}

/// The SplitMix64 mixing function.
pub(crate) fn scatter(value: u64) -> u64 {
    let value = value.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

/// Keeps all of one CPU's timers, in all runs, from taking more than about half of it.
#[derive(Debug, Default)]
#[repr(align(64))]
pub struct Throttle {
    /// Each firing moves this on by twice its cost. Timers skip the slots before it.
    busy_until: AtomicU64,
}

impl Throttle {
    /// How much unused time can be saved up, so that timers which coincide all fire.
    const BURST_NS: u64 = 4_000_000;
    /// A firing that seems to take longer was interrupted by a hypervisor or by firmware.
    const MAX_COST_NS: u64 = 1_000_000;
    /// What the kernel spends on a callout before and after its handler.
    const OVERHEAD_NS: u64 = 1_000;

    /// A CPU that has done no work.
    pub const fn new() -> Self {
        Self { busy_until: AtomicU64::new(0) }
    }

    pub(crate) fn busy_until(&self) -> u64 {
        self.busy_until.load(Relaxed)
    }

    /// Accounts for a firing, by the kernel's clock.
    pub(crate) fn charge(&self, began: u64, ended: u64) {
        let cost = ended.saturating_sub(began).min(Self::MAX_COST_NS) + Self::OVERHEAD_NS;
        let from = self.busy_until().max(began.saturating_sub(Self::BURST_NS));
        self.busy_until.store(from.saturating_add(2 * cost), Relaxed);
    }
}
