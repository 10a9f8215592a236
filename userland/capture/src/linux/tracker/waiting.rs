//! Waits: noticed at an instant, described by a look, and ended by the thread's next switch.

use super::{SECOND, Tracker, Whereabouts};
use crate::{
    AddressSpace, Wait, WaitState, Waker,
    linux::{
        inspect::{Description, Finding, Job, Look, Recheck},
        outbox::Output,
        perf::{Stacks, UserHalf},
        procfs::Task,
    },
};
use std::sync::Arc;

/// A runnable thread whose CPU time stands still for this long is not running.
const STARVED: u64 = SECOND / 40;
/// A wait is checked again after this part of its age, or after a second.
const RECHECKS_IN_AGE: u64 = 4;
/// The most waits that are checked again in one round, besides those that may be in a deadlock.
const MOST_RECHECKS: usize = 32;

/// How far a thread's present wait has been accounted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Booking {
    /// No instant has found it waiting since it last ran.
    None,
    /// An instant has, and a look at it is due.
    Pending,
    /// The caller has been told.
    Open,
    /// The caller has been told, but a new look could tell more.
    Sketchy,
}

/// An open wait whose blocker can change while the thread sleeps.
pub struct Watch {
    recheck: Arc<Recheck>,
    /// The latest serial number when it was last checked.
    checked: u64,
    due: u64,
    /// When the thread began to wait, or was first seen to.
    since: u64,
}

impl Tracker {
    /// Counts a thread that an instant has newly found off CPU.
    pub(super) fn count_waiting(&mut self, tid: u32) {
        self.sweep.attempted += 1;
        self.active.remove(&tid);
        self.pending.insert(tid, self.round);
        self.thread(tid).booking = Booking::Pending;
        self.looks.push_back(tid);
    }

    /// Queues the looks that are made again and again.
    pub(super) fn schedule_rechecks(&mut self) {
        self.looks.append(&mut self.undecided);
        let (mut due, mut suspects) = (Vec::new(), Vec::new());
        for (&tid, watch) in &self.watches {
            // An owner that has since blocked may have let go first. Left as it is, that
            // could pass for a deadlock.
            let owners = watch.recheck.wait.blocker.iter().flat_map(|blocker| &blocker.owners);
            let mut owners = owners.filter_map(|owner| owner.tid);
            let suspect = owners.any(|owner| {
                self.watches.contains_key(&owner) && self.threads[&owner].stamp > watch.checked
            });
            if suspect && watch.due != u64::MAX {
                suspects.push(tid);
            } else if watch.due <= self.now {
                due.push((watch.due, tid));
            }
        }
        due.sort_unstable();
        for tid in due.into_iter().take(MOST_RECHECKS).map(|(_, tid)| tid).chain(suspects) {
            self.watches.entry(tid).and_modify(|watch| watch.due = u64::MAX);
            self.looks.push_back(tid);
        }
    }

    /// Reads a process and its waits afresh, now that it answers again.
    pub fn look_again(&mut self, pid: u32) {
        if self.has_ended() || !self.programs.contains_key(&pid) {
            return;
        }
        self.survey(pid);
        for (&tid, thread) in &mut self.threads {
            if thread.pid == pid && thread.booking == Booking::Open {
                thread.booking = Booking::Sketchy;
                self.watches.remove(&tid);
                self.looks.push_back(tid);
            }
        }
    }

    pub(super) fn next_look(&mut self) -> Option<Job> {
        while !self.outbox.is_full() {
            let tid = self.looks.pop_front()?;
            let Some(thread) = self.threads.get(&tid) else { continue };
            let is_watched = self.watches.contains_key(&tid);
            if matches!(thread.booking, Booking::None | Booking::Open) && !is_watched {
                continue;
            }
            let preempted = matches!(thread.whereabouts, Whereabouts::Off { preempted: true, .. });
            if preempted && thread.saved.is_none() {
                // `/proc` shows no registers of a runnable thread.
                if thread.booking == Booking::Pending {
                    self.open_unseen(tid);
                }
                continue;
            }
            return Some(Job::Look(self.look(tid)));
        }
        None
    }

    pub(super) fn look(&self, tid: u32) -> Look {
        let thread = &self.threads[&tid];
        let program = &self.programs[&thread.pid];
        Look {
            task: Task { pid: thread.pid, tid },
            key: program.process.key,
            stamp: thread.stamp,
            width: program.width(),
            is_kernel: program.process.is_kernel,
            saved: thread.saved.clone(),
            preempted: matches!(thread.whereabouts, Whereabouts::Off { preempted: true, .. }),
            is_unsure: matches!(thread.whereabouts, Whereabouts::Unsure { .. }),
            recheck: self.watches.get(&tid).map(|watch| watch.recheck.clone()),
        }
    }

    pub(super) fn found(&mut self, tid: u32, stamp: u64, finding: Finding) {
        // If it has run meanwhile, what was read may be a mixture of two states.
        let Some(thread) = self.threads.get(&tid).filter(|thread| thread.stamp == stamp) else {
            return;
        };
        match (finding, thread.whereabouts) {
            (Finding::Gone, _) => {
                self.cancel_pending(tid);
                self.remove_thread(tid);
            }
            (Finding::Unchanged, _) => self.watch_again(tid),
            (Finding::Waiting(description), _) => self.open(tid, *description),
            (Finding::Runnable { cpu_time, cpu }, Whereabouts::Unsure { runnable })
                if thread.booking == Booking::Pending =>
            {
                match runnable {
                    Some((_, before)) if cpu_time != before => self.seen_on_cpu(tid, cpu),
                    Some((since, _)) if self.now - since >= STARVED => self.open_unseen(tid),
                    _ => {
                        let runnable = runnable.or(Some((self.now, cpu_time)));
                        self.thread(tid).whereabouts = Whereabouts::Unsure { runnable };
                        self.undecided.push_back(tid);
                    }
                }
            }
            (Finding::Runnable { .. }, _) => {
                self.open(tid, bare(WaitState::Runnable, thread.stacks_at_switch()));
            }
        }
    }

    /// Books a pending wait by what the switch told of it, as no look could be had.
    fn open_unseen(&mut self, tid: u32) {
        let thread = &self.threads[&tid];
        let state = match thread.whereabouts {
            Whereabouts::Off { preempted: false, .. } => Some(WaitState::Sleeping),
            Whereabouts::Off { .. } | Whereabouts::Unsure { runnable: Some(_) } => {
                Some(WaitState::Runnable)
            }
            _ => None,
        };
        match state.filter(|_| !self.outbox.is_full()) {
            Some(state) => self.open(tid, bare(state, thread.stacks_at_switch())),
            None => {
                let rounds = self.cancel_pending(tid);
                self.sweep.attempted += rounds;
                self.sweep.dropped += rounds;
            }
        }
    }

    fn open(&mut self, tid: u32, description: Description) {
        let Description { mut stacks, wait, mut waited_ns, recheck, hindrance } = description;
        if let Some(hindrance) = hindrance {
            self.notice(hindrance);
        }
        let first_round = self.pending.remove(&tid).unwrap_or(self.round);
        self.close(tid, None);
        let whereabouts = self.threads[&tid].whereabouts;
        if let Whereabouts::Off { since, .. } = whereabouts {
            waited_ns = Some(self.now - since);
        }
        self.follow_owners(&wait, matches!(whereabouts, Whereabouts::Off { .. }));
        let space = self.space_of(tid);
        if self.program_of(tid).process.is_kernel {
            Arc::make_mut(&mut stacks).user = UserHalf::None;
        } else if space.is_none() {
            Arc::make_mut(&mut stacks).user = UserHalf::Unavailable;
        }
        let sight = self.sight(tid, stacks, space.unwrap_or_else(|| AddressSpace::new(Vec::new())));
        self.outbox.push(Output::Waiting { sight, first_round, wait, waited_ns });
        let thread = self.thread(tid);
        (thread.booking, thread.copy) = (Booking::Open, None);
        self.active.remove(&tid);
        self.open_waits += 1;
        self.sweep.kept += self.round - first_round;
        if let Some(recheck) = recheck {
            let since = self.now.saturating_sub(waited_ns.unwrap_or(0));
            self.watches.insert(tid, Watch { recheck, checked: 0, due: 0, since });
            self.watch_again(tid);
        }
    }

    fn watch_again(&mut self, tid: u32) {
        if let Some(watch) = self.watches.get_mut(&tid) {
            let pause = ((self.now - watch.since) / RECHECKS_IN_AGE).clamp(1, SECOND);
            (watch.due, watch.checked) = (self.now + pause, self.serial);
        }
    }

    /// Ends a thread's wait, if it has one.
    pub(super) fn end_wait(&mut self, tid: u32) {
        if self.threads[&tid].booking == Booking::Pending {
            self.open_unseen(tid);
        }
        self.close(tid, None);
    }

    /// Ends the wait of a thread that has been woken, and tells whether it had one.
    pub(super) fn end_sleep(&mut self, tid: u32, waker: Option<Waker>) -> bool {
        let thread = &self.threads[&tid];
        if thread.booking == Booking::Pending && !self.outbox.is_full() {
            self.open(tid, bare(WaitState::Sleeping, thread.stacks_at_switch()));
        } else if thread.booking == Booking::Pending {
            self.open_unseen(tid);
        }
        self.close(tid, waker)
    }

    fn close(&mut self, tid: u32, waker: Option<Waker>) -> bool {
        let is_open = matches!(self.threads[&tid].booking, Booking::Open | Booking::Sketchy);
        if is_open {
            let process = self.program_of(tid).process.key;
            self.outbox.push(Output::WaitEnded { process, tid, end_round: self.round, waker });
            self.open_waits -= 1;
            self.watches.remove(&tid);
            self.reactivate(tid);
        }
        is_open
    }

    /// Takes back a pending wait that turns out to be none. Returns its rounds.
    pub(super) fn cancel_pending(&mut self, tid: u32) -> u64 {
        let Some(first_round) = self.pending.remove(&tid) else { return 0 };
        self.reactivate(tid);
        self.sweep.attempted -= self.round - first_round;
        self.round - first_round
    }

    fn reactivate(&mut self, tid: u32) {
        self.thread(tid).booking = Booking::None;
        self.active.insert(tid);
    }
}

fn bare(state: WaitState, saved: Option<Arc<Stacks>>) -> Description {
    let wait = Wait::new(state, "");
    Description {
        stacks: saved.unwrap_or_default(),
        wait,
        waited_ns: None,
        recheck: None,
        hindrance: None,
    }
}
