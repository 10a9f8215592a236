//! Processes and threads, and what they were seen doing.

use crate::{ImageId, ProcessId, StackId, ThreadId, WaitId};
use sample_vocabulary::{CpuMode, Jail, Waker};

/// The most mappings kept for one process; later ones are left out of its list.
pub(crate) const MAX_MAPPINGS: usize = 16_384;

/// One program run by one process: a fork or an exec begins a new one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    /// Its process id.
    pub pid: u32,
    /// Its parent's process id.
    pub parent: u32,
    /// Its command name.
    pub name: String,
    /// Its executable.
    pub path: Option<String>,
    /// The program of its command line, and the arguments if the run was asked for them.
    pub command: Option<String>,
    /// Whether it is no target, and was sampled only from when a target waited for it.
    pub is_followed: bool,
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
    /// What tells it from the run's other processes, in every segment. The builder sets this.
    pub serial: u64,
}

impl Process {
    /// A user process on the host.
    pub fn new(pid: u32, name: impl Into<String>) -> Self {
        Self { pid, name: name.into(), ..Self::default() }
    }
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
    /// The kernel's lock that it spins on, where the system tells.
    pub spin: Option<WaitId>,
}

/// A thread off CPU, with one stack and one wait. It counts once in each of its rounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// What ended the wait, if that is known.
    pub waker: Option<Waker>,
}
