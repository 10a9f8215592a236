//! The accounting of a run.

use serde::{Deserialize, Serialize};

/// What was attempted and what became of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    /// One entry for each probe, or one in all for a run without probes.
    pub timers: Vec<TimerCounts>,
    /// The sweep of waiting threads.
    pub sweep: SweepCounts,
    /// Records of processes and their mappings that were dropped.
    pub dropped_events: u64,
}

impl Counts {
    /// Counts from their parts.
    pub fn new(timers: Vec<TimerCounts>, sweep: SweepCounts, dropped_events: u64) -> Self {
        Self { timers, sweep, dropped_events }
    }

    /// Each count with its like in `other`: to add up parts of a run, or to take one out.
    pub fn combine(&self, other: &Self, with: fn(u64, u64) -> u64) -> Self {
        macro_rules! each {
            ($kind:ident, $a:expr, $b:expr, $($field:ident)*) => {
                $kind { $($field: with($a.$field, $b.$field)),* }
            };
        }
        let timers = self.timers.iter().enumerate().map(|(index, timer)| {
            let other = other.timers.get(index).copied().unwrap_or_default();
            each!(TimerCounts, timer, other, attempted kept other dropped missed)
        });
        Self {
            timers: timers.collect(),
            sweep: each!(SweepCounts, self.sweep, other.sweep, rounds missed_rounds attempted kept dropped),
            dropped_events: with(self.dropped_events, other.dropped_events),
        }
    }
}

/// A timer's slots on all its CPUs. `attempted` is the sum of the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TimerCounts {
    /// Slots that came due.
    pub attempted: u64,
    /// Samples delivered.
    pub kept: u64,
    /// Slots in which the CPU ran a thread outside the target. These are no loss.
    pub other: u64,
    /// Samples that found the buffer full.
    pub dropped: u64,
    /// Slots that passed before the timer could fire.
    pub missed: u64,
}

/// The sweep's work. A thread sample is one waiting thread in one round;
/// `attempted` is the sum of `kept` and `dropped`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SweepCounts {
    /// Rounds that came due.
    pub rounds: u64,
    /// Rounds without a sweep. Threads known to have waited through them still count in them.
    pub missed_rounds: u64,
    /// Thread samples that were due.
    pub attempted: u64,
    /// Thread samples delivered.
    pub kept: u64,
    /// Thread samples lost to a full buffer or table, a busy lock, or a thread that woke first.
    pub dropped: u64,
}
