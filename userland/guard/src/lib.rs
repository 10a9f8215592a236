//! Runs calls that may never return in a process that can be abandoned.
//!
//! On a dead NFS mount or a stalled pool, a `stat` can sleep where no signal reaches it, and a
//! process with such a thread cannot exit. So the call is made by a forked worker that holds none
//! of this process's descriptors, and that is left behind at a deadline.
//!
//! [`Guard`] runs any function that way, and [`FileSystem`] opens and reads files.
//!
//! ```
//! use sample_guard::{Error, Guard};
//! use std::time::Duration;
//!
//! let mut guard = Guard::new(Duration::from_secs(60));
//! assert_eq!(guard.call(|request| request.to_ascii_uppercase(), b"up")?, b"UP");
//!
//! let mut guard = Guard::new(Duration::from_millis(20));
//! let stuck = guard.call(|_| loop { std::thread::sleep(Duration::MAX) }, b"");
//! assert!(matches!(stuck, Err(Error::TimedOut)));
//! # Ok::<(), Error>(())
//! ```

mod files;
mod hangs;
mod jobs;
mod mapped;
mod mounts;
mod regular;
mod worker;

pub use files::{File, FileSystem};
pub use hangs::Volume;
pub use mapped::listed_inode;
pub use regular::{Metadata, open_regular};

use std::time::Duration;
use worker::Worker;

/// Longer than a busy disk takes, and short enough to wait out once for each dead mount.
pub const DEFAULT_DEADLINE: Duration = Duration::from_secs(3);

/// A function from request bytes to reply bytes, run in the worker.
///
/// The worker is a fork of a process that may have other threads. A job may allocate, but it must
/// take no other lock: no logging, no printing and no reading of the environment. It inherits no
/// descriptor, so it opens what it needs.
pub type Job = fn(&[u8]) -> Vec<u8>;

/// Why a call gave no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The deadline passed, in this call or lately in another on the same file system.
    #[error("no answer within the deadline")]
    TimedOut,
    /// The job panicked, or the worker was killed.
    #[error("the worker process died")]
    WorkerDied,
    /// The file is no longer what it was when it was opened.
    #[error("the file changed while it was in use")]
    Changed,
    /// A system call failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Runs jobs in a worker process, which is started on demand and reused until it fails.
///
/// The worker is a child of this process, which must not reap it with `wait` or `waitpid(-1)`.
#[derive(Debug)]
pub struct Guard {
    deadline: Duration,
    worker: Option<Worker>,
    /// How many workers have been abandoned.
    generation: u64,
}

impl Guard {
    /// A guard that waits at most `deadline` for a worker to make progress.
    pub fn new(deadline: Duration) -> Self {
        Self { deadline, worker: None, generation: 0 }
    }

    /// Runs `job` on `request`. After a failure, the next call gets a new worker.
    pub fn call(&mut self, job: Job, request: &[u8]) -> Result<Vec<u8>, Error> {
        let worker = match &mut self.worker {
            Some(worker) => worker,
            none => none.insert(Worker::start()?),
        };
        worker.call(job, request, self.deadline).inspect_err(|_| self.abandon())
    }

    fn abandon(&mut self) {
        self.worker = None;
        self.generation += 1;
    }
}
