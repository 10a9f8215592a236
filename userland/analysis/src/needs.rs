//! Whether a wait holds up work, or only means that there is none.

use crate::{
    descriptors::{Expected, awaited, expected, is_poll},
    kinds::{is_hand_off, is_timer, is_uninterruptible, resource_of, syscall},
    select::Selection,
    sites::Sites,
    sleeps::{self, KernelSleep},
    unread::{StandIns, is_unread},
};
use rustc_hash::FxHashMap;
use sample_profile::{Id, Resource, StackId, ThreadId, Wait, WaitId, WaitState, Waker};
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Purpose {
    Nothing,
    Timer,
    /// A condition, a semaphore, or a set of descriptors that tell nothing.
    Event,
    /// The next request of a client that is connected.
    Request,
    /// Data, which may be a reply or a request.
    Input,
    /// A server's answer.
    Reply,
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
    /// Whether another thread is known to have woken it.
    has_waker: bool,
    is_ours: bool,
}

/// Judges waits by their kind, their stack, and what else their thread did.
pub(crate) struct Needs<'a> {
    pub sites: Sites<'a>,
    habits: Vec<Habit>,
    stand_ins: StandIns,
    purposes: RefCell<FxHashMap<(StackId, WaitId, bool), Purpose>>,
}

impl<'a> Needs<'a> {
    pub fn new(selection: &Selection<'_>, sites: Sites<'a>) -> Self {
        let profile = selection.profile;
        let mut needs = Self {
            sites,
            habits: Vec::new(),
            stand_ins: StandIns::new(profile),
            purposes: RefCell::default(),
        };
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
        for span in profile.spans.iter().filter_map(|&span| selection.clip(span)) {
            habits[span.thread.index()].has_waker |=
                matches!(span.waker, Some(Waker::Thread { .. }));
        }
        profile
            .threads
            .iter()
            .for_each(|(id, _)| habits[id.index()].is_ours = selection.is_ours(id));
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

    /// The record that tells most of a wait.
    pub fn told(&self, stack: StackId, wait: WaitId) -> WaitId {
        self.stand_ins.of(self.sites.profile, stack, wait)
    }

    pub fn is_ours(&self, thread: ThreadId) -> bool {
        self.habits[thread.index()].is_ours
    }

    /// Whether a thread only ticks over.
    pub fn is_quiet(&self, thread: ThreadId) -> bool {
        let habit = self.habits[thread.index()];
        habit.working_ns < habit.seen_ns / QUIET
    }

    /// A whole system is full of daemons that tick over, but a target was chosen as slow.
    pub fn has_targets(&self) -> bool {
        !self.sites.profile.run.whole_system
    }

    /// A first judgement. Where a wait has causes, what they did has the last word.
    pub fn of(&self, thread: ThreadId, stack: StackId, id: WaitId) -> Need {
        let (wait, habit) =
            (&self.sites.profile.waits[self.told(stack, id)], self.habits[thread.index()]);
        let is_own = || self.sites.of_program(stack).is_some();
        match self.purpose(thread, stack, id) {
            Purpose::Nothing | Purpose::Request => Need::Idle,
            Purpose::Progress => Need::Needed,
            Purpose::Input if resource_of(wait) == Some(Resource::Pipe) => Need::Needed,
            Purpose::Reply if self.has_targets() && (habit.has_woken || !is_poll(wait)) => {
                Need::Needed
            }
            Purpose::Reply if self.has_targets() => Need::Doubtful,
            Purpose::Event if habit.has_waker && is_own() => Need::Doubtful,
            _ if !habit.has_woken => Need::Idle,
            Purpose::Input if self.has_targets() && !is_poll(wait) => Need::Needed,
            Purpose::Timer if self.has_targets() && is_own() => Need::Doubtful,
            Purpose::Timer | Purpose::Event if self.is_quiet(thread) => Need::Idle,
            _ => Need::Doubtful,
        }
    }

    pub fn purpose(&self, thread: ThreadId, stack: StackId, wait: WaitId) -> Purpose {
        let (sites, profile) = (&self.sites, self.sites.profile);
        let is_kernel = profile.process_of(thread).is_kernel;
        let judge = || purpose(sites, stack, &profile.waits[self.told(stack, wait)], is_kernel);
        *self.purposes.borrow_mut().entry((stack, wait, is_kernel)).or_insert_with(judge)
    }
}

fn purpose(sites: &Sites<'_>, stack: StackId, wait: &Wait, is_kernel: bool) -> Purpose {
    use Resource::*;
    let (syscall, is_sleeping) = (syscall(wait), wait.state == WaitState::Sleeping);
    let is_delivering = DELIVERING.contains(&syscall);
    match (wait.state, resource_of(wait), wait.message.as_str()) {
        (WaitState::Idle, ..) | (_, Some(Child | Join), _) => Purpose::Nothing,
        _ if !is_sleeping => Purpose::Progress,
        (_, Some(resource), _) if !matches!(resource, Pipe | Socket | Semaphore) => {
            Purpose::Progress
        }
        _ if is_kernel => match kernel_sleep(sites, stack, wait) {
            KernelSleep::Working => Purpose::Progress,
            KernelSleep::Idle | KernelSleep::Untold => Purpose::Nothing,
        },
        _ if sleeps::is_in_loop(sites.profile, stack) => Purpose::Nothing,
        _ if is_uninterruptible(wait) || is_delivering => Purpose::Progress,
        _ if is_unread(wait) && sleeps::is_for_device(sites.profile, stack) => Purpose::Progress,
        _ if LISTENING.contains(&syscall) => Purpose::Nothing,
        (.., "ttyin" | "n_tty_read" | "accept" | "wait" | "pause") => Purpose::Nothing,
        _ if is_for_lock(sites, stack, wait) => Purpose::Progress,
        _ if is_timer(wait) => Purpose::Timer,
        (_, resource, _) => match expected(wait) {
            Some(Expected::Reply) => Purpose::Reply,
            Some(Expected::Request) if awaited(wait).all(|it| it.peers.is_empty()) => {
                Purpose::Nothing
            }
            Some(Expected::Request) => Purpose::Request,
            Some(Expected::Data) => Purpose::Input,
            None if matches!(resource, Some(Pipe | Socket)) || READING.contains(&syscall) => {
                Purpose::Input
            }
            None => Purpose::Event,
        },
    }
}

/// Judges a wait of a kernel thread. One that is for something in particular is never idle.
pub(crate) fn kernel_sleep(sites: &Sites<'_>, stack: StackId, wait: &Wait) -> KernelSleep {
    let has_object = (wait.blocker.is_some() && !is_hand_off(wait))
        || wait.mount.is_some()
        || wait.device.is_some();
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
        (_, Some(Mutex | RwLock | Sx | Lockmgr | FileLock | ZfsLock)) => true,
        (_, Some(PthreadMutex | PthreadRwLock)) => true,
        (WaitState::Sleeping, None | Some(Semaphore)) => {
            LOCK_MESSAGES.contains(&wait.message.as_str())
                || (wait.interruptible && sites.is_taking_lock(stack))
        }
        _ => false,
    }
}
