//! What a run is asked to do.

use crate::Probe;
use std::time::Duration;

/// The settings of a run.
#[derive(Clone, Debug)]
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
    /// Whether [`Target::Processes`] includes their descendants, present and future.
    pub children: bool,
    /// Whether to tell what ended each wait. A notice says so if that is not to be had.
    pub wakers: bool,
    /// Whether to sample the processes that the target turns out to wait for, too.
    pub follows: bool,
    /// Whether to keep the arguments of command lines, which can hold secrets.
    pub arguments: bool,
    /// Whether to leave waiting threads out.
    pub running_only: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            target: Target::System,
            interval: Duration::from_millis(10),
            rounds: Some(100),
            probes: Vec::new(),
            stack_bytes: 64 * 1024,
            children: false,
            wakers: false,
            follows: false,
            arguments: false,
            running_only: false,
        }
    }
}

/// Whose threads to sample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// Every process.
    System,
    /// These processes, with the threads that they have now or start later.
    Processes(Vec<u32>),
    /// A child that is held before its `exec` until the run has started, and all its
    /// descendants. Nothing from before that `exec` is delivered.
    Command(u32),
}
