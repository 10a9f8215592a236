//! The settings of a run.

use sample_vocabulary::Probe;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The machine, and what the run was asked to do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// `FreeBSD` or `Linux`.
    pub os: String,
    /// The host's name.
    pub host: String,
    /// The kernel's release.
    pub release: String,
    /// The processor architecture.
    pub machine: String,
    /// The ids of the CPUs that were sampled.
    pub cpus: Vec<u32>,
    /// When the run began, in nanoseconds since the Unix epoch.
    pub started_unix_ns: u64,
    /// In a store, how far the machine's clock had been set since then, as of this segment.
    pub clock_shift_ns: i64,
    /// The length of a round. Round `n` begins at `n` times this.
    pub interval_ns: u64,
    /// The probes, in the order given. With none, running threads are sampled once in each round.
    pub probes: Vec<Probe>,
    /// The limit on user stack bytes copied for one sample.
    pub stack_bytes: u32,
    /// Whether every process was sampled, rather than some.
    pub whole_system: bool,
    /// Whether it was asked to record what ended each wait.
    pub wakers: bool,
    /// Whether waiting threads were left out.
    pub running_only: bool,
    /// The program that the run launched, without its arguments.
    pub command: Option<String>,
    /// How much of the past the run kept, if not all of it.
    pub window_ns: Option<u64>,
}

impl Run {
    /// A run with rounds of `interval_ns` and no probes.
    pub fn new(interval_ns: u64) -> Self {
        Self { interval_ns, ..Self::default() }
    }

    /// What the machine's clock showed at a time of the run, in nanoseconds since the Unix epoch.
    pub fn unix_ns(&self, time_ns: u64) -> u64 {
        self.started_unix_ns.saturating_add(time_ns).saturating_add_signed(self.clock_shift_ns)
    }

    /// The number of timers that sample running threads: one for each probe, and at least one.
    pub fn timers(&self) -> usize {
        self.probes.len().max(1)
    }

    /// The time that a sample of `probe` stands for.
    pub fn probe_interval_ns(&self, probe: u16) -> u64 {
        self.probes.get(usize::from(probe)).map_or(self.interval_ns, |probe| probe.interval_ns)
    }
}

/// A length of time as the model keeps it.
pub fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
