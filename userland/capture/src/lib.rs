//! Samples of running and waiting threads, from `/dev/sample` on FreeBSD or perf_event on Linux.
//!
//! [`start`] begins a run and gives a [`Source`] of [`Event`]s. A source knows what was mapped
//! where at the time of each sample, but it names no symbol.

mod config;
mod event;
mod freebsd;
mod maps;
mod system;

pub use config::*;
pub use event::*;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use freebsd::fuzz::decode_records;
pub use maps::*;
pub use sample_abi::{AT_PC, IN_SYSCALL, Step, StepBase, StepKey, StepRule};
pub use sample_vocabulary::*;
pub use system::*;

use std::time::Duration;

cfg_if::cfg_if! {
    if #[cfg(target_os = "freebsd")] {
        use freebsd as os;
    } else {
        mod linux;
        use linux as os;
    }
}

/// Why a run could not start or go on. Each message names the cause and the cure.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The settings are outside this system's limits.
    #[error("{0}")]
    Settings(String),
    /// The system cannot, or will not, sample as asked.
    #[error("{0}")]
    Unavailable(String),
    /// A system call failed.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What was being done.
        action: String,
        /// What the system said.
        cause: std::io::Error,
    },
}

/// Whether a source has more to deliver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Poll again.
    Running,
    /// Every wait has ended and the final [`Event::Counts`] has been delivered.
    Finished,
}

/// A run in progress. Dropping it ends the run.
pub trait Source {
    /// The machine and its kernel, as the run began.
    fn system(&self) -> &System;

    /// Waits at most `timeout` for events, and hands those that are ready to `sink`.
    fn poll(&mut self, timeout: Duration, sink: &mut dyn FnMut(Event<'_>))
    -> Result<Status, Error>;

    /// Gives the kernel steps that it has [missed](UserState::missed_step). Only FreeBSD's asks.
    fn teach(&mut self, _steps: &[Step]) {}

    /// Ends the sampling. Keep polling until [`Status::Finished`] to get what was gathered.
    fn stop(&mut self) -> Result<(), Error>;
}

/// Starts a run. It ends after its rounds, when it is stopped, or when all of the
/// processes of a [`Target::Processes`] have exited.
pub fn start(config: &Config) -> Result<Box<dyn Source>, Error> {
    os::start(config)
}

/// The processes that exist now.
pub fn list_processes() -> Result<Vec<ListedProcess>, Error> {
    os::list_processes()
}

/// This system's limits on probes.
pub fn limits() -> Limits {
    os::limits()
}
