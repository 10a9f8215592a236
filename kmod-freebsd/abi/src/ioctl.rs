//! The ioctls. Pointers are 64 bits wide, whatever the caller.

use crate::{Descriptor, Steps, flags, open_enum, plain};

/// The most process ids in a filter.
pub const MAX_PIDS: u32 = 100_000;
/// The most user stack that a sample may copy.
pub const MAX_STACK_BYTES: u32 = 4 << 20;
/// The longest interval of a round or a probe: 366 days.
pub const MAX_INTERVAL_NS: u64 = 366 * 24 * 60 * 60 * 1_000_000_000;
/// The longest run that has a count of rounds: about 36 years.
pub const MAX_DURATION_NS: u64 = 1 << 60;
/// The size of the buffer for a path.
pub const PATH_BYTES: usize = 1024;

const fn request<T>(direction: u64, number: u64) -> u64 {
    direction << 29 | (size_of::<T>() as u64) << 16 | (b'S' as u64) << 8 | number
}
const VOID: u64 = 1;
const OUT: u64 = 2;
const IN: u64 = 4;
const IN_OUT: u64 = 6;

/// Gives an [`Info`].
pub const IOCTL_INFO: u64 = request::<Info>(OUT, 200);
/// Takes a [`Start`], and starts the descriptor's one run.
pub const IOCTL_START: u64 = request::<Start>(IN_OUT, 201);
/// Ends the run. Its last records can still be read.
pub const IOCTL_STOP: u64 = request::<()>(VOID, 202);
/// Takes a [`NameFile`]. With any flag it asks the file system, so it can hang: call it from a
/// process that can be abandoned, on a descriptor of its own.
pub const IOCTL_NAME_FILE: u64 = request::<NameFile>(IN_OUT, 203);
/// Takes a [`ReadKernel`]. It takes no lock, and gives `EFAULT` for all but ordinary RAM.
pub const IOCTL_READ_KERNEL: u64 = request::<ReadKernel>(IN_OUT, 204);
/// Takes a [`Descriptor`] whose `object` is a socket, and fills in the rest. It takes no lock.
pub const IOCTL_READ_SOCKET: u64 = request::<Descriptor>(IN_OUT, 205);
/// Takes a [`ReadProcess`]. It gives `EFAULT` for what is not in memory, and never waits.
pub const IOCTL_READ_PROCESS: u64 = request::<ReadProcess>(IN_OUT, 206);
/// Takes a 32-bit process id, and samples that process too. The run does not wait for its end.
/// Gives `EEXIST` if it is sampled already.
pub const IOCTL_FOLLOW: u64 = request::<u32>(IN, 207);
/// Takes [`Steps`].
pub const IOCTL_TEACH: u64 = request::<Steps>(IN, 208);

flags! {
    /// How a run chooses processes and threads.
    pub struct StartFlags(u32) {
        /// Also sample the processes that the targets fork, and theirs.
        const FOLLOW_CHILDREN = 1;
        /// Begin to sample each listed process only at its next exec.
        const AFTER_EXEC = 2;
        /// With [`Self::FOLLOW_CHILDREN`], end the run when all of them have exited.
        const END_WITH_TARGETS = 4;
        /// Leave waiting threads out.
        const RUNNING_ONLY = 8;
    }

    /// The parts of a [`NameFile`].
    pub struct FileFlags(u32) {
        /// `path`
        const PATH = 1;
        /// `device`, `inode`, `size` and `modified_ns`
        const IDENTITY = 2;
    }
}

open_enum! {
    /// Where a probe fires.
    pub struct ProbeKind(u32) {
        /// On every CPU.
        PROFILE = 1,
        /// On one CPU.
        TICK = 2,
    }
}

plain! {
    /// The module's version and limits.
    pub struct Info [16] {
        /// The module's [`crate::VERSION`].
        pub version: u32,
        /// The `__FreeBSD_version` that it was built for.
        pub freebsd_version: u32,
        /// The highest rate of a round or a probe.
        pub max_hz: u32,
        /// The most probes in all runs together.
        pub max_probes: u32,
    }

    /// The settings of a run.
    pub struct Start [88] {
        /// The caller's [`crate::VERSION`]. Any other gives `EPROTONOSUPPORT`.
        pub version: u32,
        /// How to choose processes.
        pub flags: StartFlags,
        /// The length of a round.
        pub interval_ns: u64,
        /// How many rounds to run; 0 to run until stopped.
        pub rounds: u64,
        /// The address of `pid_count` 32-bit process ids.
        pub pids: u64,
        /// The address of `probe_count` [`Probe`]s.
        pub probes: u64,
        /// How many processes to sample; 0 for all.
        pub pid_count: u32,
        /// How many probes there are. With none, running threads are sampled once in each round.
        pub probe_count: u32,
        /// The most user stack to copy for one sample.
        pub stack_bytes: u32,
        /// Out: the run's number, for [`NameFile`].
        pub run: u32,
        /// Out: when the run begins, in nanoseconds since the epoch.
        pub started_ns: u64,
        /// Must be zero.
        pub reserved: [u64; 3],
    }

    /// A timer that samples running threads at the start of each of its slots.
    pub struct Probe [16] {
        /// The length of a slot.
        pub interval_ns: u64,
        /// Where it fires.
        pub kind: ProbeKind,
        /// Must be zero.
        pub reserved: u32,
    }

    /// The path and identity of a mapped file.
    pub struct NameFile [1072] {
        /// In: the file's number in a [`crate::Mapping`].
        pub file: u64,
        /// In: the run's number.
        pub run: u32,
        /// In: what to find. Out: what was found.
        pub flags: FileFlags,
        /// `st_dev`; without [`FileFlags::IDENTITY`], the id of its mount.
        pub device: u64,
        /// `st_ino`
        pub inode: u64,
        /// `st_size`
        pub size: u64,
        /// `st_mtime`, in nanoseconds since the epoch.
        pub modified_ns: i64,
        /// One of its paths from the host's root.
        pub path: [u8; PATH_BYTES],
    }

    /// A piece of the kernel's memory. It is small enough that the ioctl allocates nothing.
    pub struct ReadKernel [128] {
        /// In: where it begins.
        pub address: u64,
        /// In: how many bytes to read.
        pub bytes: u64,
        /// Out: the bytes.
        pub data: [u8; 112],
    }

    /// A piece of the memory of a process that the descriptor's run samples.
    pub struct ReadProcess [4120] {
        /// In: where it begins.
        pub address: u64,
        /// In: the process's [`crate::Thread::born`].
        pub born: u64,
        /// In: its id.
        pub pid: u32,
        /// In: how many bytes to read.
        pub bytes: u32,
        /// Out: the bytes.
        pub data: [u8; 4096],
    }
}
