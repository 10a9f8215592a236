//! The machine under study.

use rustix::time::{ClockId, clock_gettime};
use std::{
    ops::Range,
    path::PathBuf,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

/// When the machine started. The kernel counts a process's birth from then.
pub(crate) fn boot_time() -> SystemTime {
    static BOOT: LazyLock<SystemTime> = LazyLock::new(|| {
        #[cfg(target_os = "linux")]
        let clock = ClockId::Boottime;
        #[cfg(not(target_os = "linux"))]
        let clock = ClockId::Monotonic;
        let uptime = Duration::try_from(clock_gettime(clock));
        SystemTime::now() - uptime.unwrap_or_default()
    });
    *BOOT
}

/// The machine and its kernel, as a run began.
#[derive(Clone, Debug)]
pub struct System {
    /// `FreeBSD` or `Linux`.
    pub os: String,
    /// The host's name.
    pub host: String,
    /// The kernel's release.
    pub release: String,
    /// The processor architecture.
    pub machine: String,
    /// The ids of the CPUs that are sampled.
    pub cpus: Vec<u32>,
    /// When the run began. Every `time` in an event is in nanoseconds since then.
    pub started: SystemTime,
    /// The kernel, then its modules. Later ones come as [`crate::Event::KernelImage`].
    pub kernel_images: Vec<KernelImage>,
    /// A list of kernel symbols in the format of `/proc/kallsyms`, where the system has one.
    pub kallsyms: Option<PathBuf>,
}

/// The kernel or one of its modules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelImage {
    /// The name that reports show: the path where there is one.
    pub name: String,
    /// Where its file may be. It can have been replaced since it was loaded.
    pub path: Option<PathBuf>,
    /// Whether this is a module rather than the kernel.
    pub is_module: bool,
    /// Its first address in memory.
    pub start: u64,
    /// The address past its end.
    pub end: u64,
    /// The GNU build id of what is running, where the system tells it.
    pub build_id: Option<Vec<u8>>,
}

/// Kernel code that is in no image: a function of a BPF program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelFunction {
    /// Its name.
    pub name: String,
    /// Its addresses.
    pub range: Range<u64>,
}

/// A process that exists now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedProcess {
    /// Its process id.
    pub pid: u32,
    /// Its command name.
    pub name: Vec<u8>,
    /// Whether the kernel may have cut the name short.
    pub name_may_be_cut: bool,
}
