//! What a thread waits for, and who can end the wait.

use crate::Descriptor;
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
    /// Where the file system is mounted whose vnode, buffer, file lock or server it waits for.
    pub mount: Option<String>,
    /// The ZFS pool that it waits for.
    pub pool: Option<String>,
    /// The device that it waits for, without `/dev/`. Several are joined by commas.
    pub device: Option<String>,
    /// Whether the wait may be older than its age says, as when it retried before the run began.
    pub age_is_lower_bound: bool,
    /// For a kind of wait that has an owner, the kind and the owner.
    pub blocker: Option<Blocker>,
    /// The file or socket that it waits on, or the members of its poll set by their
    /// [`rank`](Descriptor::rank). With one pipe or socket, the blocker has its peers too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub descriptors: Vec<Descriptor>,
    /// How many more members the poll set has.
    pub more_descriptors: u32,
    /// What the lock, semaphore or condition is called: its variable, as in `ledger_lock` or
    /// `cache+0x40`, or the id of a System V semaphore.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock_name: Option<String>,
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
        /// A device or a file server. It has no owner: see the wait's mount, pool and device.
        Io = "io",
        /// A ZFS pool's transaction group. The owner is the pool's sync or quiesce thread.
        PoolSync = "pool-sync",
        /// Room for dirty data in a ZFS pool. The owner is the pool's sync thread.
        WriteThrottle = "write-throttle",
        /// A write to a ZFS pool's intent log, as for fsync. It has no owner.
        IntentLog = "intent-log",
        /// A ZFS pool that is suspended after I/O errors. It has no owner.
        SuspendedPool = "suspended-pool",
        /// One of ZFS's own locks. The owner is its writer.
        ZfsLock = "zfs-lock",
        /// A pthread rwlock. The owner is its writer; readers are not known.
        PthreadRwLock = "pthread-rwlock",
        /// A POSIX or System V semaphore. It has no owner, and only a waker explains it.
        Semaphore = "semaphore",
        /// The other end of a connection. It has no owner if that is on another machine.
        Socket = "socket",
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

/// What ended a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Waker {
    /// A thread, by what it did. It need not be among those sampled.
    Thread {
        /// Its process id.
        pid: u32,
        /// Its id.
        tid: u32,
    },
    /// The time ran out.
    Timer,
    /// Another interrupt: a device, or a packet from another machine.
    Interrupt,
}
