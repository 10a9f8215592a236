//! When a timer fires. Slots are absolute, so a run does not drift.

use core::num::NonZeroU64;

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

    pub fn interval(&self) -> u64 {
        self.interval.get()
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
