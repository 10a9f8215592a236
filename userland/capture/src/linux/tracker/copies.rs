//! The stacks of waits that end before a look could read them.
//!
//! For root the kernel copies a thread's stack as it leaves its CPU. Where threads switch often
//! that costs too much, so it copies only just before each instant. The stacks of those that left
//! earlier are read in that same time, so each thread that is off CPU at the instant has one.

use super::{Booking, SECOND, Thread, Tracker, Whereabouts};
use crate::linux::{inspect::Job, perf::Stacks};
use std::sync::Arc;

/// With more switches in a second than this, not each is copied.
const MOST_SWITCHES: u64 = 4000;
/// The time over which that rate is measured.
const SPELL: u64 = SECOND / 100;
/// How long before an instant the copying begins, besides the time that the reading needs.
const LEAD: u64 = 1_000_000;
/// In the first rounds too few readings have been timed, so each is taken to need at least this.
const FIRST_ROUNDS: u64 = 12;
const FIRST_READING_TIME: u64 = 4_000_000;

#[derive(Default)]
pub struct Copies {
    /// How many threads have left a CPU since `since`.
    pub switches: u64,
    since: u64,
    are_too_many: bool,
    has_stopped: bool,
    /// Threads whose stacks are to be read before the next instant.
    unread: Vec<u32>,
    /// When the present reading was due, and the longest that one has taken lately.
    reading_since: Option<u64>,
    reading_time: u64,
}

impl Copies {
    pub fn weigh(&mut self, now: u64) {
        if now - self.since >= SPELL {
            self.are_too_many = self.switches * (SECOND / MOST_SWITCHES) > now - self.since;
            (self.switches, self.since) = (0, now);
            self.reading_time -= self.reading_time / 128;
        }
    }
}

impl Thread {
    /// What is known of its stacks without a look.
    pub(super) fn stacks_at_switch(&self) -> Option<Arc<Stacks>> {
        let saved = self.saved.as_ref()?;
        let spot = |stacks: &Stacks| stacks.copy().map(|copy| (copy.registers.pc, copy.sp()));
        Some(match self.copy.as_ref().filter(|copy| spot(copy) == spot(saved)) {
            Some(copy) => Stacks { user: copy.user.clone(), ..Stacks::clone(saved) }.into(),
            None => saved.clone(),
        })
    }
}

impl Tracker {
    /// Decides whether the kernel is to copy stacks from `now` on. Gives the answer if it is new.
    pub fn decide_copying(&mut self, now: u64) -> Option<bool> {
        let stops = self.settings.sees_kernel
            && self.copies.are_too_many
            && self.instants.next().is_some_and(|instant| instant > now + self.lead());
        // To wake late takes from the lead as slow reading does.
        if let Some(due) = self.next_copying().filter(|_| !stops) {
            self.copies.reading_since = Some(due.min(now));
        }
        (std::mem::replace(&mut self.copies.has_stopped, stops) != stops).then_some(!stops)
    }

    fn lead(&self) -> u64 {
        let least = if self.round < FIRST_ROUNDS { FIRST_READING_TIME } else { 0 };
        LEAD + self.copies.reading_time.max(least) * 3 / 2
    }

    /// When the copying is to begin, if it has stopped.
    pub(super) fn next_copying(&self) -> Option<u64> {
        let instant = self.instants.next().filter(|_| self.copies.has_stopped)?;
        Some(instant.saturating_sub(self.lead()))
    }

    /// Has the stacks read of the threads that left while the kernel was not copying.
    pub fn read_ahead(&mut self) {
        self.copies.unread = self.active.iter().copied().collect();
    }

    pub(super) fn next_read(&mut self) -> Option<Job> {
        let lacks_copy = |thread: &Thread| {
            matches!(thread.whereabouts, Whereabouts::Off { .. })
                && thread.booking == Booking::None
                && thread.copy.is_none()
                && thread.saved.as_ref().is_some_and(|saved| saved.copy().is_some())
        };
        while let Some(tid) = self.copies.unread.pop() {
            if self.threads.get(&tid).is_some_and(lacks_copy) {
                return Some(Job::Stack(self.look(tid)));
            }
        }
        let took =
            self.now.saturating_sub(self.copies.reading_since.take()?).min(self.settings.interval);
        self.copies.reading_time = took.max(self.copies.reading_time);
        None
    }

    pub(super) fn copied(&mut self, tid: u32, stacks: Arc<Stacks>) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.copy = Some(stacks);
        }
    }
}
