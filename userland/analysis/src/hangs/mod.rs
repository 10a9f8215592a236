//! What is stuck, and on whom.

mod chains;
mod deadlocks;
mod history;
mod long_waits;

use crate::{
    Selection, States,
    select::{Activity, Age},
};
use history::History;
use sample_profile::{Span, StackId, ThreadId, WaitId};

/// How long a wait must have lasted to be more than passing.
const LASTING_NS: u64 = 500_000_000;

#[derive(Debug, Default)]
pub struct Hangs {
    /// Oldest first.
    pub deadlocks: Vec<Deadlock>,
    /// The routine ones last, then by the time that they cost.
    pub chains: Vec<Chain>,
    /// Those of user threads first, then longest first.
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
    /// Whether it is only joins, children and pipes, behind a thread that is not stuck, as a
    /// shell's is.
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

/// Threads that share a channel and a kernel stack in a lasting wait that no signal can end.
#[derive(Debug, PartialEq, Eq)]
pub struct LongWait {
    /// Oldest first.
    pub waiters: Vec<Waiter>,
    /// Whether all are kernel threads that wait for no lock, as idle ones do.
    pub is_routine: bool,
}

impl Hangs {
    pub fn new(selection: &Selection<'_>) -> Self {
        if selection.filter.state == States::Running {
            return Self::default();
        }
        let history = History::new(selection);
        let (deadlocks, is_partial) = deadlocks::find(&history);
        let chains = chains::find(&history, &deadlocks);
        Self { deadlocks, chains, long_waits: long_waits::find(selection), is_partial }
    }
}

impl Waiter {
    fn new(span: &Span, age: Age) -> Self {
        Self { thread: span.thread, stack: span.stack, wait: span.wait, age }
    }
}
