//! Whether a wait holds up work, or only means that there is none.

use crate::{
    kinds::{is_uninterruptible, resource_of},
    select::Selection,
    sites::Sites,
    sleeps::{self, KernelSleep},
};
use rustc_hash::FxHashMap;
use sample_profile::{Id, Resource, StackId, ThreadId, Wait, WaitId, WaitState};
use std::cell::RefCell;

/// A thread that works for less than one part in this many of its time only ticks over.
const QUIET: u64 = 50;

/// System calls, without a `linux_` or `freebsd32_` before them, by what they wait for.
const LISTENING: &[&str] = &[
    "accept",
    "accept4",
    "pause",
    "sigsuspend",
    "rt_sigsuspend",
    "sigwait",
    "sigwaitinfo",
    "sigtimedwait",
    "rt_sigtimedwait",
    "wait4",
    "wait6",
    "waitid",
    "waitpid",
    "nfssvc",
];
const SLEEPING: &[&str] = &["nanosleep", "clock_nanosleep", "clock_nanosleep_time64"];
const READING: &[&str] =
    &["read", "readv", "recv", "recvfrom", "recvmsg", "recvmmsg", "msgrcv", "mq_timedreceive"];
const DELIVERING: &[&str] = &[
    "write",
    "writev",
    "pwrite",
    "pwrite64",
    "send",
    "sendto",
    "sendmsg",
    "sendmmsg",
    "sendfile",
    "connect",
    "fsync",
    "fdatasync",
    "flock",
    "fcntl",
    "open",
    "openat",
    "semop",
    "semtimedop",
    "msgsnd",
    "close",
];

/// FreeBSD's wait messages for the locks of programs.
const LOCK_MESSAGES: &[&str] = &["umtxn", "umtxpi", "umtxpp", "urdlck", "uwrlck", "lockf"];

/// How much a wait matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Need {
    /// It only means that there is no work.
    Idle,
    /// A timer, a condition or a set of descriptors: the thread may have been held up, or idle.
    Doubtful,
    /// The thread has work, and cannot go on.
    Needed,
}

/// What a wait is for, whichever thread is in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Nothing,
    Timer,
    /// A condition, or a set of descriptors.
    Event,
    /// Data from one descriptor: a reply, or the next request.
    Input,
    /// A lock, storage, a CPU, or room for output.
    Progress,
}

/// What a thread did in the whole time range, whatever the filter keeps.
#[derive(Clone, Copy, Debug, Default)]
struct Habit {
    seen_ns: u64,
    /// On a CPU, or in a wait for progress.
    working_ns: u64,
    has_woken: bool,
}

/// Judges waits by their kind, their stack, and what else their thread did.
pub(crate) struct Needs<'a> {
    pub sites: Sites<'a>,
    habits: Vec<Habit>,
    purposes: RefCell<FxHashMap<(StackId, WaitId, bool), Purpose>>,
}

impl<'a> Needs<'a> {
    pub fn new(selection: &Selection<'_>, sites: Sites<'a>) -> Self {
        let profile = selection.profile;
        let mut needs = Self { sites, habits: Vec::new(), purposes: RefCell::default() };
        let mut habits = vec![Habit::default(); profile.threads.len()];
        let mut add = |thread: ThreadId, ns: u64, is_work: bool, has_woken: bool| {
            let habit = &mut habits[thread.index()];
            habit.seen_ns = habit.seen_ns.saturating_add(ns);
            habit.working_ns = habit.working_ns.saturating_add(if is_work { ns } else { 0 });
            habit.has_woken |= has_woken;
        };
        let sample_ns = selection.achieved_ns();
        for sample in profile.samples.iter().filter(|sample| selection.counts(sample)) {
            add(sample.thread, sample_ns, true, true);
        }
        // Where the system does not tell when a wait began, the first sweeps may find it late.
        let start = selection.time_ns.start;
        let early = start + selection.duration_ns() / 10;
        for span in profile.spans.iter().filter_map(|&span| selection.clip(span)) {
            let is_work = profile.waits[span.wait].state != WaitState::Runnable
                && needs.purpose(span.thread, span.stack, span.wait) == Purpose::Progress;
            let is_new = i128::from(span.since_ns)
                > (if span.since_is_known { start } else { early }).into();
            add(
                span.thread,
                selection.round_ns(span.end_round - span.first_round),
                is_work,
                is_new,
            );
        }
        needs.habits = habits;
        needs
    }

    /// All the time for which a thread was seen, in any state.
    pub fn seen_ns(&self, thread: ThreadId) -> u64 {
        self.habits[thread.index()].seen_ns
    }

    pub fn has_woken(&self, thread: ThreadId) -> bool {
        self.habits[thread.index()].has_woken
    }

    pub fn of(&self, thread: ThreadId, stack: StackId, wait: WaitId) -> Need {
        let (profile, habit) = (self.sites.profile, self.habits[thread.index()]);
        let is_quiet = habit.working_ns < habit.seen_ns / QUIET;
        // A whole system is full of daemons that tick over, but a target was chosen as slow.
        let is_target = !profile.run.whole_system;
        match self.purpose(thread, stack, wait) {
            Purpose::Nothing => Need::Idle,
            Purpose::Progress => Need::Needed,
            // What the other end did decides, later.
            Purpose::Input if profile.waits[wait].blocker.is_some() => Need::Needed,
            _ if !habit.has_woken => Need::Idle,
            Purpose::Input if is_target => Need::Needed,
            Purpose::Timer if is_target && self.sites.own(stack).is_some() => Need::Doubtful,
            Purpose::Timer | Purpose::Event if is_quiet => Need::Idle,
            _ => Need::Doubtful,
        }
    }

    pub fn purpose(&self, thread: ThreadId, stack: StackId, wait: WaitId) -> Purpose {
        let (sites, profile) = (&self.sites, self.sites.profile);
        let is_kernel = profile.process_of(thread).is_kernel;
        let judge = || purpose(sites, stack, &profile.waits[wait], is_kernel);
        *self.purposes.borrow_mut().entry((stack, wait, is_kernel)).or_insert_with(judge)
    }
}

fn purpose(sites: &Sites<'_>, stack: StackId, wait: &Wait, is_kernel: bool) -> Purpose {
    let syscall = wait.syscall.as_deref().unwrap_or_default();
    let syscall = syscall.trim_start_matches("linux_").trim_start_matches("freebsd32_");
    match (wait.state, resource_of(wait), wait.message.as_str()) {
        (WaitState::Idle, ..) | (_, Some(Resource::Child | Resource::Join), _) => Purpose::Nothing,
        (_, Some(Resource::Pipe), _) if !DELIVERING.contains(&syscall) => Purpose::Input,
        (WaitState::Runnable | WaitState::Stopped | WaitState::Blocked, ..) | (_, Some(_), _) => {
            Purpose::Progress
        }
        _ if is_kernel => match kernel_sleep(sites, stack, wait) {
            KernelSleep::Working => Purpose::Progress,
            KernelSleep::Idle | KernelSleep::Untold => Purpose::Nothing,
        },
        _ if sleeps::is_in_loop(sites.profile, stack) => Purpose::Nothing,
        _ if is_uninterruptible(wait) || DELIVERING.contains(&syscall) => Purpose::Progress,
        _ if LISTENING.contains(&syscall) => Purpose::Nothing,
        (.., "ttyin" | "n_tty_read" | "accept" | "wait" | "pause") => Purpose::Nothing,
        _ if is_for_lock(sites, stack, wait) => Purpose::Progress,
        _ if SLEEPING.contains(&syscall) => Purpose::Timer,
        (.., "nanslp" | "hrtimer_nanosleep") => Purpose::Timer,
        _ if READING.contains(&syscall) => Purpose::Input,
        _ => Purpose::Event,
    }
}

/// Judges a wait of a kernel thread. One that is for something in particular is never idle.
pub(crate) fn kernel_sleep(sites: &Sites<'_>, stack: StackId, wait: &Wait) -> KernelSleep {
    let has_object = wait.blocker.is_some() || wait.mount.is_some() || wait.device.is_some();
    match wait.state {
        _ if has_object => KernelSleep::Working,
        WaitState::Blocked => KernelSleep::Working,
        _ if wait.interruptible => KernelSleep::Idle,
        _ => sleeps::judge(sites.profile, stack, &wait.message),
    }
}

/// Whether a wait is for a lock, in the kernel or in a program, even if its owner is not known.
pub fn is_for_lock(sites: &Sites<'_>, stack: StackId, wait: &Wait) -> bool {
    use Resource::*;
    match (wait.state, resource_of(wait)) {
        (WaitState::Blocked, _) => true,
        (_, Some(resource)) => {
            matches!(resource, Mutex | RwLock | Sx | Lockmgr | PthreadMutex | FileLock | ZfsLock)
        }
        (WaitState::Sleeping, None) => {
            LOCK_MESSAGES.contains(&wait.message.as_str())
                || (wait.interruptible && sites.is_taking_lock(stack))
        }
        _ => false,
    }
}
