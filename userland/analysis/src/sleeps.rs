//! Whether a kernel thread sleeps for lack of work, or in the middle of some. Both sleeps are
//! uninterruptible and neither need have a lock, so only the stack tells.

use sample_profile::{Function, Profile, StackId};

/// The scheduler, and the calls that put a thread to sleep, by how their names begin.
const SLEEPS: &[&str] = &[
    "sched_switch",
    "sched_ule_sswitch",
    "sched_4bsd_sswitch",
    "cpu_switch",
    "mi_switch",
    "sleepq_",
    "turnstile_wait",
    "_sleep",
    "msleep",
    "pause_sbt",
    "_cv_",
    "cv_wait",
    "cv_timedwait",
    "TQ_SLEEP",
    "__switch_to",
    "context_switch",
    "__schedule",
    "schedule",
    "io_schedule",
    "perf_trace_sched",
];

/// What runs before a kernel thread's main function.
const ENTRIES: &[&str] = &[
    "fork_trampoline",
    "fork_exit",
    "btext",
    "virtdone",
    "ret_from_fork",
    "ret_from_fork_asm",
    "kthread",
];

/// Functions that sleep only until there is work, however deep they lie.
const LOOPS: &[&str] = &[
    "taskqueue_thread_loop",
    "gtaskqueue_thread_loop",
    "ithread_loop",
    "txg_thread_wait",
    "zthr_procedure",
    "zfs_zevent_wait",
    "svc_run_internal",
    "nfscl_renewthread",
    "worker_thread",
];

/// Functions that sleep only until some work is done, however shallow they lie.
const WORK: &[&str] = &[
    "zio_wait",
    "zio_resume_wait",
    "txg_wait_",
    "spa_sync",
    "spa_config_enter",
    "zil_commit",
    "biowait",
    "bwait",
    "bufwait",
    "bufobj_wwait",
    "waitrunningbufspace",
    "g_waitfor_event",
    "g_read_data",
    "g_write_data",
    "cam_periph_runccb",
    "vm_wait",
    "taskqueue_drain",
    "taskq_wait",
    "clnt_",
    "_sx_",
    "sleeplk",
    "lockmgr_",
    "wait_for_completion",
    "__wait_on_",
    "folio_wait_",
];

/// FreeBSD's wait messages that tell of work, even in a report without symbols.
const WORK_MESSAGES: &[&str] =
    &["zio->io_cv", "biord", "biowr", "bo_wwait", "wdrain", "vmwait", "cbwait", "nfsreq", "rpccon"];

/// Where a thread sleeps until a disk has answered, by how the functions' names begin.
const DEVICE_WAITS: &[&str] = &[
    "io_schedule",
    "folio_wait_",
    "jbd2_log_wait_commit",
    "submit_bio_wait",
    "biowait",
    "bufwait",
];

/// A thread's main function and one that it calls. Work lies deeper, as a rule.
const LOOP_DEPTH: usize = 2;

/// Where a kernel stack sleeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KernelSleep {
    /// In its main loop, with nothing to do.
    Idle,
    /// In the middle of work.
    Working,
    /// The frames have no names, or there are none.
    Untold,
}

/// Whether a kernel function only serves to sleep.
pub(crate) fn is_sleep(name: &str) -> bool {
    SLEEPS.iter().any(|start| name.starts_with(start))
}

/// Whether a thread sleeps in a loop that is known to wait for work, as nfsd's threads do.
pub(crate) fn is_in_loop(profile: &Profile, stack: StackId) -> bool {
    callers(profile, stack).next().flatten().is_some_and(|name| LOOPS.contains(&name))
}

/// Whether a thread sleeps until a disk has answered.
pub(crate) fn is_for_device(profile: &Profile, stack: StackId) -> bool {
    let mut frames = profile.walk(profile.stacks[stack].kernel);
    frames.any(|frame| match profile.location_of(frame).function {
        Function::Named { name, .. } => {
            DEVICE_WAITS.iter().any(|it| profile.names[name].starts_with(it))
        }
        _ => false,
    })
}

/// Judges the sleep of a kernel thread.
pub(crate) fn judge(profile: &Profile, stack: StackId, message: &str) -> KernelSleep {
    let is_work = |name: &str| WORK.iter().any(|start| name.starts_with(start));
    let mut callers = callers(profile, stack).peekable();
    match callers.peek() {
        _ if WORK_MESSAGES.contains(&message) => KernelSleep::Working,
        None | Some(None) => KernelSleep::Untold,
        Some(Some(name)) if LOOPS.contains(name) => KernelSleep::Idle,
        Some(Some(name)) if is_work(name) => KernelSleep::Working,
        Some(Some(_)) => {
            let is_entry = |name: &Option<&str>| name.is_some_and(|name| ENTRIES.contains(&name));
            match callers.filter(|name| !is_entry(name)).nth(LOOP_DEPTH) {
                Some(_) => KernelSleep::Working,
                None if profile.stacks[stack].kernel_truncated => KernelSleep::Untold,
                None => KernelSleep::Idle,
            }
        }
    }
}

/// The kernel's frames from the caller of the sleep outwards. Inlined functions do not count, so
/// that the depth is the same with lines and without.
fn callers(profile: &Profile, stack: StackId) -> impl Iterator<Item = Option<&str>> {
    let names = profile.walk(profile.stacks[stack].kernel).map(|frame| {
        match profile.location_of(frame).function {
            Function::Named { name, .. } => Some(&*profile.names[name]),
            _ => None,
        }
    });
    names.skip_while(|name| name.is_some_and(is_sleep))
}
