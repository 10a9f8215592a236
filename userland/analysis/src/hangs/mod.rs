//! What is stuck, and on whom.

mod chains;
mod deadlocks;
mod long_waits;

use crate::{
    history::History,
    select::{Activity, Age, Selection, States},
    sites::Sites,
    sleeps::KernelSleep,
};
use sample_profile::{Span, StackId, ThreadId, WaitId};

#[derive(Debug, Default)]
pub struct Hangs {
    /// Oldest first.
    pub deadlocks: Vec<Deadlock>,
    /// The stuck ones first and the routine ones last, then by the time that they cost.
    pub chains: Vec<Chain>,
    /// The routine ones last, and longest first.
    pub long_waits: Vec<LongWait>,
    /// Whether the search for deadlocks gave up because the profile has too many blocked threads.
    pub is_partial: bool,
}

/// A thread in one wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waiter {
    pub thread: ThreadId,
    pub stack: StackId,
    pub wait: WaitId,
    pub age: Age,
    /// Whether it still waited when the time range ended.
    pub is_current: bool,
}

/// Threads that only each other could wake.
#[derive(Debug, PartialEq, Eq)]
pub struct Deadlock {
    /// In the order of the cycle. Each wait has a blocker.
    pub members: Vec<Waiter>,
    /// The age of the youngest wait.
    pub age: Age,
    /// When it ended, if it did before the selection's end.
    pub ended_ns: Option<u64>,
}

/// Threads in one wait, and the line of owners behind it.
#[derive(Debug, PartialEq, Eq)]
pub struct Chain {
    /// The threads at the head, oldest first. They share one wait, which has a blocker.
    pub waiters: Vec<Waiter>,
    /// The owner of that wait, its owner, and so on, while each has a blocker of its own.
    pub through: Vec<Waiter>,
    /// Where the last of these waits leads.
    pub root: Root,
    /// The time that the waiters spent in that wait, added up.
    pub blocked_ns: u64,
    /// Whether the head has long waited for a root that is stuck, or where no signal can end it.
    pub is_stuck: bool,
    /// Whether the head waits for a thread, a child or a pipe, as a shell does, and any trouble
    /// behind that is told by itself.
    pub is_routine: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// A thread that is not blocked by another.
    Thread { thread: ThreadId, stack: StackId, activity: Activity, age: Age },
    /// A member of a [`Deadlock`].
    Deadlock(ThreadId),
    /// A thread that is already in the chain, in a cycle that did not last.
    Cycle(ThreadId),
    /// The last wait's owners: several threads, or one that was not sampled.
    Owners,
    /// The last wait's owner is not known.
    Unknown,
}

/// Threads that share an object and a kernel stack in a lasting wait, which is for I/O or which
/// no signal can end.
#[derive(Debug, PartialEq, Eq)]
pub struct LongWait {
    /// Oldest first.
    pub waiters: Vec<Waiter>,
    /// A program's thread is always `Working`.
    pub sleep: KernelSleep,
}

impl Hangs {
    pub(crate) fn new(history: &History<'_, '_>, sites: &Sites<'_>) -> Self {
        if history.selection.filter.state == States::Running {
            return Self::default();
        }
        let (deadlocks, is_partial) = deadlocks::find(history);
        let chains = chains::find(history, sites, &deadlocks);
        let long_waits = long_waits::find(history.selection, sites);
        Self { deadlocks, chains, long_waits, is_partial }
    }
}

/// The deadlocks alone, oldest first.
pub fn deadlocks(selection: &Selection<'_>) -> Vec<Deadlock> {
    deadlocks::find(&History::new(selection)).0
}

impl Waiter {
    fn new(selection: &Selection<'_>, span: &Span) -> Self {
        let Span { thread, stack, wait, end_round, .. } = *span;
        // The last round may have been cut off in mid-sweep.
        let is_current = selection.rounds.end - end_round <= 1;
        Self { thread, stack, wait, age: selection.age_of(span), is_current }
    }
}

impl Root {
    /// The root and its wait, if it is a thread that waits.
    pub fn waiting(self) -> Option<(ThreadId, WaitId)> {
        let Self::Thread { thread, activity, .. } = self else { return None };
        Some((thread, activity.wait()?))
    }
}

impl LongWait {
    /// Whether these are kernel threads with nothing to do, as far as can be told.
    pub fn is_routine(&self) -> bool {
        self.sleep != KernelSleep::Working
    }
}
