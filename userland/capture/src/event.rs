//! What a source delivers. Every `time` is in nanoseconds since the run began.

use crate::{AddressSpace, KernelFunction, KernelImage};
use sample_abi::StepKey;
use sample_arch::{CodeAddress, Isa, Registers};
use sample_vocabulary::{Counts, CpuMode, Jail, Wait, Waker};
use std::{path::PathBuf, sync::Arc, time::SystemTime};

/// One program run by one process: a fork or an exec begins a new one, and none is reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProcessKey(pub u64);

/// One thing that a source has learnt. Events come in order of time.
#[derive(Debug)]
pub enum Event<'a> {
    /// A process, before any of its samples, and again if what is known of it changes.
    Process(&'a Process),
    /// No later event refers to this process.
    ProcessGone {
        /// Which.
        key: ProcessKey,
        /// When it exited or ran another program, unless that was just now.
        ended: Option<u64>,
    },
    /// A kernel module was loaded. It replaces any earlier one at its addresses.
    KernelImage(&'a KernelImage),
    /// A BPF program was loaded. It replaces any earlier one at its addresses.
    KernelFunction(&'a KernelFunction),
    /// A thread was seen on a CPU.
    Running(&'a Running<'a>),
    /// A thread was seen off CPU. It counts in every round from `first_round` until its
    /// [`Event::WaitEnded`], which comes before the thread's next `Waiting`.
    Waiting(&'a Waiting<'a>),
    /// A waiting thread ran, changed its state or blocker, or exited; or the run ended.
    WaitEnded {
        /// The thread's process.
        process: ProcessKey,
        /// The thread.
        tid: u32,
        /// The first round in which the wait no longer counts.
        end_round: u64,
        /// What ended it, if wakers are recorded and this one was seen.
        waker: Option<Waker>,
    },
    /// This many rounds are complete: each wait that has not ended counts in all of them
    /// from its first. Round `n` begins at `n` times the interval.
    Rounds(u64),
    /// The totals so far. They come at least once a second, and last of all.
    Counts(&'a Counts),
    /// One line that the user should read, such as what cannot be seen without root.
    Notice(&'a str),
}

/// What is known of a process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    /// What samples call it by.
    pub key: ProcessKey,
    /// Its process id.
    pub pid: u32,
    /// Its parent's process id.
    pub parent: u32,
    /// Its command name.
    pub name: Vec<u8>,
    /// Its executable.
    pub path: Option<PathBuf>,
    /// What [`command_line`] keeps of its command line.
    pub command: Option<String>,
    /// Whether it is sampled only because the target waits for it.
    pub is_followed: bool,
    /// Its jail, unless it runs on the host.
    pub jail: Option<Jail>,
    /// Whether it is part of the kernel and has no user code.
    pub is_kernel: bool,
    /// Whose perf maps can name its generated code: its own, and then that of each process that
    /// it was forked from. It may be empty until it has such code.
    pub jit_writers: Vec<JitWriter>,
}

/// A process that may have written `/tmp/perf-PID.map`, and what tells that file from a forgery.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JitWriter {
    /// The root folder of its jail or container.
    pub root: Option<PathBuf>,
    /// The id by which it knows itself.
    pub pid: u32,
    /// Its user.
    pub uid: u32,
    /// When it began.
    pub born: SystemTime,
}

/// What may be kept of a command line whose words end in NULs: its program, and the rest only
/// `with_arguments`. A process can write any title over its first word, so a blank ends that too.
pub fn command_line(words: &[u8], with_arguments: bool) -> Option<String> {
    const MOST_BYTES: usize = 4096;
    let words = words[..words.len().min(MOST_BYTES)].split(|&byte| byte == 0 || byte == b' ');
    let kept =
        words.filter(|word| !word.is_empty()).take(if with_arguments { usize::MAX } else { 1 });
    let line = Vec::from_iter(kept).join(&b' ');
    let line = line.strip_suffix(b":").unwrap_or(&line);
    (!line.is_empty()).then(|| String::from_utf8_lossy(line).into_owned())
}

/// A thread and its stacks at one moment.
#[derive(Debug)]
pub struct Snapshot<'a> {
    /// When it was taken.
    pub time: u64,
    /// The thread's process.
    pub process: ProcessKey,
    /// The thread's id.
    pub tid: u32,
    /// The thread's name.
    pub thread_name: &'a [u8],
    /// Kernel frames, innermost first.
    pub kernel: &'a [CodeAddress],
    /// Whether the kernel frames end before their root.
    pub kernel_truncated: bool,
    /// The user half.
    pub user: User<'a>,
}

/// The user half of a snapshot.
#[derive(Debug)]
pub enum User<'a> {
    /// There is none: a kernel thread, or one that is exiting or replacing its program.
    None,
    /// There is one, but it could not be read.
    Unavailable,
    /// There is one, but no timer fired while the thread ran.
    Unsampled,
    /// Registers and stack, to be unwound.
    State(UserState<'a>),
    /// All the frames, which the kernel found by steps that it was [taught](crate::Source::teach).
    Walked(WalkedStack<'a>),
}

/// A user stack that the kernel has walked to its root.
#[derive(Debug)]
pub struct WalkedStack<'a> {
    /// The instruction set in use.
    pub isa: &'static Isa,
    /// The [`StepKey::address`] of each frame, innermost first, in the machine's byte order.
    pub addresses: &'a [[u8; 8]],
    /// What was mapped at that time.
    pub address_space: &'a Arc<AddressSpace>,
}

/// User registers and the stack bytes that go with them.
#[derive(Debug)]
pub struct UserState<'a> {
    /// The instruction set in use.
    pub isa: &'static Isa,
    /// The registers that are known.
    pub registers: &'a Registers,
    /// Whether the thread is in a system call, so that its pc follows the instruction that made it.
    pub in_syscall: bool,
    /// The parts of the stack that were in memory, by address.
    pub stack: &'a [StackPiece<'a>],
    /// The address at which the limit on stack bytes ends the copy.
    pub stack_limit: u64,
    /// The return addresses in the chain of frame records, where the kernel has followed it.
    pub frame_chain: &'a [u64],
    /// The step that the kernel lacked for a walk of its own. Its layout is `address_space`.
    pub missed_step: Option<StepKey>,
    /// What was mapped at that time.
    pub address_space: &'a Arc<AddressSpace>,
}

/// A copy of a part of a stack. It holds secrets, and must not reach a file.
#[derive(Clone, Copy)]
pub struct StackPiece<'a> {
    /// Where the bytes were.
    pub address: u64,
    /// The bytes.
    pub bytes: &'a [u8],
}

impl std::fmt::Debug for StackPiece<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} bytes at {:#x}", self.bytes.len(), self.address)
    }
}

/// A thread on a CPU. It counts once.
#[derive(Debug)]
pub struct Running<'a> {
    /// The thread and its stacks.
    pub snapshot: Snapshot<'a>,
    /// The index of the probe that fired; 0 in a run without probes.
    pub probe: u16,
    /// The CPU.
    pub cpu: u32,
    /// What the CPU was doing.
    pub mode: CpuMode,
    /// How long after its deadline the timer fired, where the system tells.
    pub lateness_ns: Option<u32>,
    /// The kernel's lock that it spins on, where the system tells.
    pub spin: Option<&'a Wait>,
}

/// A thread that is not on a CPU.
#[derive(Debug)]
pub struct Waiting<'a> {
    /// The thread and its stacks.
    pub snapshot: Snapshot<'a>,
    /// The first round in which this wait counts.
    pub first_round: u64,
    /// What it waits for.
    pub wait: &'a Wait,
    /// How long it had waited at the snapshot's time, where the system tells.
    pub waited_ns: Option<u64>,
    /// Its process's memory, where a lock's variable only points at the lock, as on FreeBSD.
    pub memory: Option<&'a dyn ProcessMemory>,
}

/// The memory of a process, as it is now.
pub trait ProcessMemory: std::fmt::Debug {
    /// Fills `bytes`, which lie within one page, from `address`. Fails rather than wait.
    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()>;
}
