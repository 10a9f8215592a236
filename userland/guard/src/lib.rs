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

mod channel;
mod confine;
mod files;
mod hangs;
mod jobs;
mod mapped;
mod mounts;
mod regular;
mod worker;

pub use channel::{Channel, DEADLINE_STEPS, MAX_MESSAGE_BYTES};
pub use confine::{MappedBytes, NOBODY, confine, give_up_privilege};
pub use files::{File, FileSystem};
pub use hangs::Volume;
pub use mapped::listed_inode;
pub use regular::{Claim, Metadata, open_regular};
pub use worker::Worker;

use std::{
    mem,
    os::fd::BorrowedFd,
    ptr,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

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
    /// The file does not meet its [`Claim`].
    #[error("it is a link, another user's, or too old")]
    Unclaimed,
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
        self.exchange(&[&(job as usize).to_ne_bytes(), request].concat(), None)
    }

    fn exchange(&mut self, request: &[u8], lent: Option<BorrowedFd>) -> Result<Vec<u8>, Error> {
        let Worker { channel, .. } = match &mut self.worker {
            Some(worker) => worker,
            none => none.insert(Worker::start(self.deadline, serve)?),
        };
        let reply = channel.send_with(request, lent).and_then(|()| channel.receive());
        reply.map(|(bytes, _)| bytes).inspect_err(|_| self.abandon())
    }

    fn abandon(&mut self) {
        self.worker = None;
        self.generation += 1;
    }
}

/// A request is a job's address and its bytes, unless it brings a socket to lend a file through.
fn serve(channel: Channel) {
    while let Ok((request, socket)) = channel.receive() {
        let reply = match (socket, request.split_first_chunk()) {
            (Some(socket), _) => jobs::lend_in_worker(&request, &Channel::patient(socket)),
            (None, Some((&job, request))) => {
                let job = ptr::with_exposed_provenance(usize::from_ne_bytes(job));
                // SAFETY: only `Guard::call` sends such a request. It has the address of a `Job`,
                // and this process is a fork of the sender, with its code at the same addresses.
                unsafe { mem::transmute::<*const (), Job>(job)(request) }
            }
            (None, None) => return,
        };
        if channel.send(&reply).is_err() {
            return;
        }
    }
}

/// No lock here guards anything that a panic could leave half done.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
