//! What a thread waits for, and who can end the wait.

use serde::{Deserialize, Serialize};

/// What a thread waits for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Wait {
    /// The scheduler's view.
    pub state: WaitState,
    /// The wait message or the lock's name; on Linux, the wchan.
    pub message: String,
    /// The address waited on, or 0.
    pub channel: u64,
    /// Whether a signal can end the wait.
    pub interruptible: bool,
    /// The name of the system call that it is in.
    pub syscall: Option<String>,
    /// For a vnode lock, where the vnode's file system is mounted.
    pub mount: Option<String>,
    /// For a kind of wait that has an owner, the kind and the owner.
    pub blocker: Option<Blocker>,
}

impl Wait {
    /// A wait that a signal can end, with no channel, system call or blocker.
    pub fn new(state: WaitState, message: impl Into<String>) -> Self {
        Self { state, message: message.into(), interruptible: true, ..Self::default() }
    }
}

named_enum! {
    /// Why a thread is not on a CPU.
    #[derive(Default)]
    WaitState {
        /// It waits for a CPU.
        Runnable = "runnable",
        /// It waits for an event.
        #[default]
        Sleeping = "sleeping",
        /// It waits for a kernel mutex or rwlock.
        Blocked = "blocked",
        /// A signal or a debugger stopped it.
        Stopped = "stopped",
        /// It is an interrupt or idle thread with nothing to do.
        Idle = "idle",
    }
}

/// Something that is held by another thread or process.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Blocker {
    /// What kind of thing it is.
    pub resource: Resource,
    /// Its address, in the kernel or in the process, or 0.
    pub address: u64,
    /// Who can end the wait: any one of these. Empty if that is unknown.
    pub owners: Vec<Owner>,
}

named_enum! {
    /// The kinds of wait that have an owner.
    Resource {
        /// A kernel mutex.
        Mutex = "mutex",
        /// A kernel rwlock.
        RwLock = "rwlock",
        /// A kernel sx lock.
        Sx = "sx",
        /// A lockmgr lock, as on a vnode or a buffer.
        Lockmgr = "lockmgr",
        /// A pthread mutex.
        PthreadMutex = "pthread-mutex",
        /// The end of another thread.
        Join = "join",
        /// A child process.
        Child = "child",
        /// The other end of a pipe.
        Pipe = "pipe",
        /// An fcntl or flock lock.
        FileLock = "file-lock",
        /// A kind that a later release recorded. It stays the last case.
        #[serde(other)]
        Unknown = "resource",
    }
}

/// A thread or a process that another waits for. It need not be among those sampled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Owner {
    /// Its process id.
    pub pid: u32,
    /// The thread, where the owner is one thread.
    pub tid: Option<u32>,
    /// Its process's command name.
    pub name: String,
}
