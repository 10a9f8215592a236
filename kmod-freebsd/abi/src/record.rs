//! The records that read(2) gives. Every `time` is in nanoseconds since the run began.
//! Names are padded with zeros, and need not end in one.

use crate::{flags, open_enum, plain};

/// A command's or a thread's name.
pub type Name = [u8; 20];

/// The bit that is clear in an exact pc among [`SectionKind::KERNEL_FRAMES`], and set in a
/// return address. Every kernel address has it set.
pub const RETURN_ADDRESS: u64 = 1 << 63;

open_enum! {
    /// What a record's fixed part is.
    pub struct RecordKind(u16) {
        /// [`Running`]
        RUNNING = 1,
        /// [`Waiting`]
        WAITING = 2,
        /// [`WaitEnded`]
        WAIT_ENDED = 3,
        /// [`Process`]
        PROCESS = 4,
        /// [`Module`]
        MODULE = 5,
        /// [`Sync`]
        SYNC = 6,
        /// [`Counts`]
        COUNTS = 7,
        /// [`Sync`], as the last record of a run. Every wait ends with it.
        END = 8,
    }

    /// What a section holds.
    pub struct SectionKind(u16) {
        /// 64-bit addresses, innermost first: see [`RETURN_ADDRESS`].
        KERNEL_FRAMES = 1,
        /// [`UserRegisters`]
        USER_REGISTERS = 2,
        /// A 64-bit address, then the user stack's bytes from there. There may be several.
        USER_STACK = 3,
        /// [`Mapping`]s, by address.
        MAPPINGS = 4,
        /// Text: where the file system that a thread waits for is mounted.
        MOUNT = 5,
        /// Text: a jail's name.
        JAIL_NAME = 6,
        /// Text: a jail's root, or a module's file.
        PATH = 7,
        /// [`TimerCounts`] for each probe, or one in all for a run without probes.
        TIMERS = 8,
        /// Text: the device that a thread waits for.
        DEVICE = 9,
        /// The [`LockHolder`]s that are in the way of a file lock.
        LOCK_HOLDERS = 10,
        /// [`FilePage`]s, if the thread's map has changed since it was described.
        FILE_PAGES = 11,
        /// The [`crate::Descriptor`]s that a thread waits on.
        DESCRIPTORS = 12,
        /// The start of a process's command line, with a zero after each word.
        COMMAND = 13,
        /// A [`Wait`] for the kernel's lock that a running thread spins on.
        SPIN = 14,
        /// In place of registers and stack: the marked addresses of all user frames, innermost first.
        USER_FRAMES = 15,
        /// The [`crate::StepKey`] for lack of whose step the stack was copied.
        MISSED_STEP = 16,
    }

    /// What a CPU was doing.
    pub struct CpuMode(u16) {
        /// Running user code.
        USER = 0,
        /// Running kernel code.
        SYSTEM = 1,
        /// Handling an interrupt.
        INTERRUPT = 2,
        /// Nothing.
        IDLE = 3,
    }

    /// Why a thread is not on a CPU.
    pub struct WaitState(u8) {
        /// It waits for a CPU.
        RUNNABLE = 0,
        /// It is on a sleep queue.
        SLEEPING = 1,
        /// It is on a turnstile.
        BLOCKED = 2,
        /// It is suspended.
        STOPPED = 3,
        /// It is an interrupt or idle thread with nothing to do.
        IDLE = 4,
    }

    /// What kind of thing a thread waits for, and so what [`Wait::detail`] means.
    pub struct Resource(u8) {
        /// Nothing that has an owner.
        NONE = 0,
        /// A kernel mutex.
        MUTEX = 1,
        /// A kernel rwlock.
        RWLOCK = 2,
        /// An sx lock.
        SX = 3,
        /// A lockmgr lock.
        LOCKMGR = 4,
        /// A pthread mutex. The owner's id comes from the program's memory.
        PTHREAD_MUTEX = 5,
        /// A word of the program's memory. It is a join if `owner_tid` is a thread of the process.
        USER_WORD = 6,
        /// The child `owner_pid`, or any child if that is 0.
        CHILD = 7,
        /// Data in the pipe at `lock`. The detail is the size of the kernel's `struct pipe`.
        PIPE_DATA = 8,
        /// Room in the pipe at `lock`.
        PIPE_ROOM = 9,
        /// A file lock. The details are the descriptor, the first byte and the last byte.
        FILE_LOCK = 10,
        /// A device.
        IO = 11,
        /// An NFS server. The details are the kernel's `struct nfsmount` or 0, the seconds since
        /// the time that the request keeps for its "not responding" message, and 1 if it has said that.
        NFS = 12,
        /// A pthread rwlock. Its writer's id comes from the program's memory.
        PTHREAD_RWLOCK = 13,
        /// The POSIX semaphore at `lock`.
        SEMAPHORE = 14,
        /// A System V semaphore. The detail is the id of its set.
        SYSV_SEMAPHORE = 15,
        /// Any of a set of descriptors.
        POLL_SET = 16,
    }

    /// Why a [`Process`] was written.
    pub struct ProcessEvent(u16) {
        /// It is new, or may have changed.
        SEEN = 0,
        /// It is about to drop this program for another.
        EXEC = 1,
        /// It is about to drop its memory and exit.
        EXIT = 2,
        /// It is no more. Only `time`, `born`, `pid` and `program` are filled.
        GONE = 3,
    }

    /// What a mapping's bytes come from.
    pub struct MappingKind(u32) {
        /// No file.
        ANONYMOUS = 0,
        /// A file.
        FILE = 1,
        /// The kernel's signal trampoline.
        SIGNAL_TRAMPOLINE = 2,
        /// A Linux program's vDSO. Its `offset` is the kernel's address of the ELF image.
        VDSO = 3,
    }
}

flags! {
    /// What is missing from a [`Thread`]'s stacks.
    pub struct ThreadFlags(u32) {
        /// The kernel frames end before their root.
        const KERNEL_TRUNCATED = 1;
        /// It runs no user code: a kernel thread, or one in exit or exec.
        const NO_USER = 2;
    }

    /// More about a [`Wait`].
    pub struct WaitFlags(u16) {
        /// A signal can end it.
        const INTERRUPTIBLE = 1;
        /// `waited_ns` is known.
        const HAS_AGE = 2;
        /// The process is so old that the kernel's count behind `waited_ns` can have wrapped.
        const AGE_CAN_WRAP = 4;
    }

    /// More about a [`Process`].
    pub struct ProcessFlags(u16) {
        /// It is part of the kernel.
        const KERNEL = 1;
        /// Its mappings were read: they follow, or are the same as the last that did.
        const MAPPED = 2;
        /// It still runs the program of the process that forked it.
        const FORKED = 4;
    }
}

plain! {
    /// A thread at one moment. Its stacks follow in sections. Without [`ThreadFlags::NO_USER`]
    /// and without registers or user frames, it had no usable user state.
    pub struct Thread [56] {
        /// When it was seen.
        pub time: u64,
        /// With `pid`, what tells its process from every other.
        pub born: u64,
        /// Its process's id.
        pub pid: u32,
        /// Its id.
        pub tid: u32,
        /// If this equals a [`Process::map_version`], that record has its very mappings.
        pub map_version: u32,
        /// The [`Mapping::object`] of the file at its user pc, if its map has changed since it
        /// was described. Else 0.
        pub code_object: u32,
        /// What is missing.
        pub flags: ThreadFlags,
        /// Its name.
        pub name: Name,
    }

    /// A thread on a CPU.
    pub struct Running [72] {
        /// The thread.
        pub thread: Thread,
        /// How long after its deadline the timer fired.
        pub lateness_ns: u64,
        /// The CPU.
        pub cpu: u32,
        /// The probe's index, or 0 in a run without probes.
        pub probe: u16,
        /// What the CPU was doing.
        pub mode: CpuMode,
    }

    /// A thread off CPU. It counts in every round from `first_round` until its [`WaitEnded`].
    pub struct Waiting [256] {
        /// The thread.
        pub thread: Thread,
        /// The first round in which it counts.
        pub first_round: u64,
        /// What it waits for.
        pub wait: Wait,
    }

    /// What a thread waits for.
    pub struct Wait [192] {
        /// The address that it sleeps on, or 0.
        pub channel: u64,
        /// How long it had waited.
        pub waited_ns: u64,
        /// The address of the resource, in the kernel or in the program.
        pub lock: u64,
        /// See [`Resource`].
        pub detail: [u64; 3],
        /// The owner's process, or 0 if that is not known.
        pub owner_pid: u32,
        /// The owner, or 0 if that is not known.
        pub owner_tid: u32,
        /// The scheduler's view.
        pub state: WaitState,
        /// What kind of thing it waits for.
        pub resource: Resource,
        /// More about the wait.
        pub flags: WaitFlags,
        /// The command name of the owner's process.
        pub owner_name: Name,
        /// The wait message, or the lock's name.
        pub message: [u8; 32],
        /// The name of the system call that it is in.
        pub syscall: [u8; 32],
        /// How long it may still sleep, or 0 if it has no timeout.
        pub timeout_ns: u64,
        /// The CPU time that the thread has used.
        pub cpu_ns: u64,
        /// The kernel's address of `channel`, which is there for as long as the wait lasts.
        pub channel_at: u64,
        /// The kernel's address of `switches`, likewise.
        pub switches_at: u64,
        /// How often the thread has left a CPU.
        pub switches: u32,
        /// A number that rises with each block that the thread reads or writes.
        pub blocks: u32,
        /// A number that a thread's waits share while they are in one system call, or 0.
        pub call: u32,
        /// How many descriptors it waits on, of which the first are described.
        pub descriptors: u32,
    }

    /// Who has a granted file lock. Both fields are 0 for an NFS client.
    pub struct LockHolder [16] {
        /// For a flock(2) lock, the kernel's address of the open file.
        pub file: u64,
        /// For an fcntl(2) lock, the process. For a flock(2) lock, one that has the file, or 0.
        pub pid: u32,
        /// Zero.
        pub reserved: u32,
    }

    /// A page of a file that a word of a user stack points into.
    pub struct FilePage [16] {
        /// That word.
        pub address: u64,
        /// The page's [`Mapping::object`].
        pub object: u32,
        /// Zero.
        pub reserved: u32,
    }

    /// The end of a thread's [`Waiting`].
    pub struct WaitEnded [24] {
        /// When it was noticed.
        pub time: u64,
        /// The first round in which the wait does not count.
        pub end_round: u64,
        /// The thread.
        pub tid: u32,
        /// Zero.
        pub reserved: u32,
    }

    /// A thread's user registers.
    pub struct UserRegisters [280] {
        /// The program counter.
        pub pc: u64,
        /// The address at which the limit on stack bytes ends the copy.
        pub stack_limit: u64,
        /// Which of `values` are known.
        pub known: u32,
        /// The instruction set: amd64 0, i386 1; arm64 0, ARM 1, Thumb 2.
        pub isa: u16,
        /// 1 if the thread is in a system call.
        pub in_syscall: u16,
        /// The general registers, by DWARF number.
        pub values: [u64; 32],
    }

    /// A process at one moment.
    pub struct Process [72] {
        /// When it was seen.
        pub time: u64,
        /// See [`Thread::born`].
        pub born: u64,
        /// The [`Mapping::file`] of its executable, or 0.
        pub executable: u64,
        /// Its id.
        pub pid: u32,
        /// Its parent's id.
        pub parent: u32,
        /// Its jail's id, or 0.
        pub jail: u32,
        /// A number that changes when it execs.
        pub program: u32,
        /// A number that changes when its mappings may have.
        pub map_version: u32,
        /// Why this was written.
        pub event: ProcessEvent,
        /// More about it.
        pub flags: ProcessFlags,
        /// Its command name.
        pub name: Name,
        /// Its effective user.
        pub uid: u32,
    }

    /// One range of executable memory.
    pub struct Mapping [40] {
        /// Its first address.
        pub start: u64,
        /// The address past its end.
        pub end: u64,
        /// The offset in the file of its first byte.
        pub offset: u64,
        /// The file's number for [`crate::NameFile`], or 0.
        pub file: u64,
        /// A number that tells the file's pages from those of other mapped files, or 0.
        pub object: u32,
        /// What its bytes come from.
        pub kind: MappingKind,
    }

    /// A kernel module that was loaded. Its path follows.
    pub struct Module [24] {
        /// When.
        pub time: u64,
        /// Its first address.
        pub start: u64,
        /// Its size.
        pub size: u64,
    }

    /// A point of order. Each process that was sampled before `time` has been described since,
    /// if it could be. Samples from before `time` have all been read by now.
    pub struct Sync [16] {
        /// When the sweep began.
        pub time: u64,
        /// How many rounds are complete.
        pub rounds: u64,
    }

    /// The totals so far. A thread sample is one waiting thread in one round.
    pub struct Counts [48] {
        /// When they were taken.
        pub time: u64,
        /// Rounds that came due.
        pub rounds: u64,
        /// Rounds without a full sweep.
        pub missed_rounds: u64,
        /// Thread samples that the records account for.
        pub waits_kept: u64,
        /// Thread samples lost to a full buffer or table, a busy lock, or a thread that woke first.
        pub waits_dropped: u64,
        /// Records of exits, execs and modules that found the buffer full.
        pub events_dropped: u64,
    }

    /// A timer's slots on all its CPUs. At the end of a run, `attempted` is the sum of the rest.
    pub struct TimerCounts [40] {
        /// Slots that came due.
        pub attempted: u64,
        /// Samples written.
        pub kept: u64,
        /// Slots in which the CPU ran a thread outside the target.
        pub other: u64,
        /// Samples that found the buffer full.
        pub dropped: u64,
        /// Slots that passed before the timer could fire.
        pub missed: u64,
    }
}
