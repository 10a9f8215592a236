//! The settings of a run and its accounting.

/// The machine, and what the run was asked to do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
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
    /// The length of a round. Round `n` begins at `n` times this.
    pub interval_ns: u64,
    /// The probes, in the order given. With none, running threads are sampled once in each round.
    pub probes: Vec<Probe>,
    /// The limit on user stack bytes copied for one sample.
    pub stack_bytes: u32,
    /// Whether every process was sampled, rather than some.
    pub whole_system: bool,
}

impl Run {
    /// A run with rounds of `interval_ns` and no probes.
    pub fn new(interval_ns: u64) -> Self {
        Self { interval_ns, ..Self::default() }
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

/// A timer that samples running threads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    /// The name as it was given.
    pub name: String,
    /// The time between firings.
    pub interval_ns: u64,
    /// Whether it fires on every CPU rather than on one.
    pub every_cpu: bool,
}

/// What was attempted and what became of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// One entry for each of [`Run::timers`].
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
}

/// A timer's slots on all its CPUs. `attempted` is the sum of the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
