//! What a run is asked to do.

use crate::Probe;
use std::time::Duration;

/// The settings of a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Whose threads to sample.
    pub target: Target,
    /// The length of a round. Waiting threads are swept once in each.
    pub interval: Duration,
    /// How many rounds to run, or `None` to run until stopped.
    pub rounds: Option<u64>,
    /// What samples running threads. With none, they are sampled once in each round.
    pub probes: Vec<Probe>,
    /// The most user stack to copy for one sample.
    pub stack_bytes: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            target: Target::System,
            interval: Duration::from_millis(10),
            rounds: Some(100),
            probes: Vec::new(),
            stack_bytes: 64 * 1024,
        }
    }
}

/// Whose threads to sample.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// Every process.
    System,
    /// These processes, with the threads that they have now or start later.
    Processes(Vec<u32>),
    /// A child that is held before its `exec` until the run has started, and all its
    /// descendants. Nothing from before that `exec` is delivered.
    Command(u32),
}

/// A system's limits on probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The highest rate of a probe, in Hz.
    pub max_hz: u32,
    /// The most probes at once.
    pub max_probes: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_hz: 5000, max_probes: 1000 }
    }
}
