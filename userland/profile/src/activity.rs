//! Processes and threads, and what they were seen doing.

use crate::{ImageId, ProcessId, StackId, ThreadId, WaitId};

/// One program run by one process: a fork or an exec begins a new one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Process {
    /// Its process id.
    pub pid: u32,
    /// Its parent's process id.
    pub parent: u32,
    /// Its command name.
    pub name: String,
    /// Its executable.
    pub path: Option<String>,
    /// Its jail, unless it runs on the host.
    pub jail: Option<Jail>,
    /// Whether it is part of the kernel and has no user code.
    pub is_kernel: bool,
    /// The profile's time when it was first heard of. The builder sets this.
    pub start_ns: u64,
    /// The profile's time when it exited or ran another program. The builder sets this.
    pub end_ns: Option<u64>,
    /// Every file that it had mapped as code during the run, by address. The builder sets this.
    pub mappings: Vec<Mapping>,
}

impl Process {
    /// A user process on the host.
    pub fn new(pid: u32, name: impl Into<String>) -> Self {
        Self { pid, name: name.into(), ..Self::default() }
    }
}

/// A FreeBSD jail.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Jail {
    /// Its number.
    pub id: u32,
    /// Its name.
    pub name: String,
}

/// A range of a process's addresses and the image behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mapping {
    /// The first address.
    pub start: u64,
    /// The address past the end.
    pub end: u64,
    /// The offset in the image of the first byte.
    pub offset: u64,
    /// The image.
    pub image: ImageId,
}

/// A thread.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Thread {
    /// Its process.
    pub process: ProcessId,
    /// Its thread id.
    pub tid: u32,
    /// The last name that it was seen with.
    pub name: String,
}

/// A thread seen on a CPU. It stands for one interval of its probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// When, in nanoseconds since the run began.
    pub time_ns: u64,
    /// The thread.
    pub thread: ThreadId,
    /// Its stack.
    pub stack: StackId,
    /// The index in [`Run::probes`](crate::Run::probes) of the probe that fired; 0 with no probes.
    pub probe: u16,
    /// The CPU.
    pub cpu: u32,
    /// What the CPU was doing.
    pub mode: CpuMode,
    /// How long after its deadline the timer fired, where the system tells.
    pub lateness_ns: Option<u32>,
}

named_enum! {
    /// What a CPU was doing.
    CpuMode {
        /// Running user code.
        User = "user",
        /// Running kernel code.
        System = "system",
        /// Handling an interrupt.
        Interrupt = "interrupt",
        /// Nothing.
        Idle = "idle",
    }
}

/// A thread off CPU, with one stack and one wait. It counts once in each of its rounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// The thread.
    pub thread: ThreadId,
    /// Its stack.
    pub stack: StackId,
    /// What it waits for.
    pub wait: WaitId,
    /// The first round in which it counts.
    pub first_round: u64,
    /// The first round in which it no longer counts.
    pub end_round: u64,
    /// When the wait began, in nanoseconds since the run began; negative if before the run.
    pub since_ns: i64,
    /// Whether the system told `since_ns`. If not, it is when the wait was first seen.
    pub since_is_known: bool,
}

/// What a thread waits for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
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
        Self {
            state,
            message: message.into(),
            channel: 0,
            interruptible: true,
            syscall: None,
            mount: None,
            blocker: None,
        }
    }
}

named_enum! {
    /// Why a thread is not on a CPU.
    WaitState {
        /// It waits for a CPU.
        Runnable = "runnable",
        /// It waits for an event.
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
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
    }
}

/// A thread or a process that another waits for. It need not be among those sampled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    /// Its process id.
    pub pid: u32,
    /// The thread, where the owner is one thread.
    pub tid: Option<u32>,
    /// Its process's command name.
    pub name: String,
}
