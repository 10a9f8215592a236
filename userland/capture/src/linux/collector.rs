//! The thread that drains the rings and does the tracker's jobs, and its replacement if it hangs.
//!
//! It is a thread rather than a worker process because Yama lets only a command's ancestors
//! read its memory. It holds no lock during a job, so another can take over from it.

use super::{
    attach,
    follower::{Follower, Outcome},
    haste::Haste,
    host,
    inspect::{Common, Inspector, Job, Reach},
    outbox::Output,
    perf::{Record, Session},
    procfs::{self, Task},
    tracker::{Tracker, WakeOrder},
};
use crate::Error;
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::{
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, SystemTime},
};

/// A job that sleeps after this many nanoseconds is taken to hang.
const PATIENCE: u64 = 150_000_000;
/// With this many threads abandoned, no more risks are taken with any process.
const MOST_ABANDONED: usize = 32;
/// The longest sleep of the collector, which is how late it can notice the end of a run.
const LONGEST_SLEEP: u64 = 100_000_000;
/// The time between totals, and between looks for new kernel modules.
const CHORE_INTERVAL: u64 = 900_000_000;
/// How long events gather before the caller is woken for them.
const BATCH: Duration = Duration::from_millis(25);

struct Shared {
    state: Mutex<State>,
    wants_caller: Condvar,
    common: Arc<Common>,
}

struct State {
    /// Gone once the run has finished.
    session: Option<Session>,
    tracker: Tracker,
    follower: Follower,
    records: Vec<Record>,
    watches_modules: bool,
    started: Option<SystemTime>,
    next_chores: u64,
    /// Counts replacements. A collector that finds it changed has been abandoned.
    generation: u64,
    busy: Option<Busy>,
    /// How many collectors hang on each process.
    hung: FxHashMap<u32, usize>,
}

struct Busy {
    job: Job,
    since: u64,
    collector: Task,
}

/// The caller's end. Dropping it ends the run.
pub struct Collector(Arc<Shared>);

impl Collector {
    /// Starts the thread. Returns once the first jobs are done, with the time at which the
    /// first round then began.
    pub fn start(
        session: Session,
        tracker: Tracker,
        follower: Follower,
        common: Common,
        watches_modules: bool,
    ) -> Result<(Self, SystemTime), Error> {
        let state = Mutex::new(State {
            session: Some(session),
            tracker,
            follower,
            records: Vec::new(),
            watches_modules,
            started: None,
            next_chores: u64::MAX,
            generation: 0,
            busy: None,
            hung: FxHashMap::default(),
        });
        let this =
            Self(Arc::new(Shared { state, wants_caller: Condvar::new(), common: common.into() }));
        this.spawn(0)?;
        loop {
            let started = this.wait(BATCH, |state| state.started.is_some())?.started;
            if let Some(started) = started {
                return Ok((this, started));
            }
        }
    }

    /// The events that are ready, and whether they are the last.
    pub fn take(&self, timeout: Duration) -> Result<(Vec<Output>, bool), Error> {
        let is_urgent = |state: &State| state.session.is_none() || state.tracker.outbox.is_heavy();
        let mut state = self.wait(timeout.min(BATCH), is_urgent)?;
        Ok((state.tracker.outbox.take(), state.session.is_none()))
    }

    pub fn stop(&self) {
        let mut state = self.0.lock();
        state.pump();
        state.tracker.stop();
        state.finish_if_done();
    }

    /// Waits for a condition, and then sees to it that the collector has not hung.
    fn wait(
        &self,
        timeout: Duration,
        is_met: impl Fn(&State) -> bool,
    ) -> Result<MutexGuard<'_, State>, Error> {
        let waited =
            self.0.wants_caller.wait_timeout_while(self.0.lock(), timeout, |it| !is_met(it));
        let failed =
            |_| Error::Unavailable("the sampling thread failed; please report this".into());
        let (mut state, _) = waited.map_err(failed)?;
        if let Some(Busy { job, .. }) = state.busy.take_if(|busy| busy.hangs()) {
            log::debug!("a read of process {} hangs, and is abandoned", job.pid());
            *state.hung.entry(job.pid()).or_default() += 1;
            state.tracker.queue(job);
            state.generation += 1;
            self.spawn(state.generation)?;
        }
        Ok(state)
    }

    fn spawn(&self, generation: u64) -> Result<(), Error> {
        let shared = self.0.clone();
        let builder = thread::Builder::new().name("sample-collect".into());
        let spawned = builder.spawn(move || shared.collect(generation));
        spawned.map(drop).map_err(|cause| Error::Io { action: "start a thread".into(), cause })
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.0.lock().session = None;
    }
}

impl Busy {
    /// On a loaded machine a job can also be slow for want of a CPU.
    fn hangs(&self) -> bool {
        let state = || procfs::state(&self.collector.read("status").ok()?);
        // Comparing the CPUs' clocks sleeps, but has its own deadline.
        !matches!(self.job, Job::Prepare)
            && host::now() - self.since > PATIENCE
            && state() != Some(b'R')
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn collect(&self, generation: u64) {
        let tid = rustix::thread::gettid().as_raw_pid() as u32;
        let (collector, mut haste) = (Task { pid: std::process::id(), tid }, Haste::new());
        let mut inspector = Inspector::new(self.common.clone());
        let mut state = self.lock();
        let rings: Vec<_> = state.session.iter().flat_map(Session::fds).cloned().collect();
        let mut fds: Vec<_> = rings.iter().map(|ring| PollFd::new(ring, PollFlags::IN)).collect();
        state.pump();
        while state.session.is_some() {
            haste.pace();
            if let Some(job) = state.tracker.next_job() {
                let reach = state.reach(job.pid());
                state.busy = Some(Busy { job: job.clone(), since: host::now(), collector });
                drop(state);
                let answer = inspector.run(&job, reach);
                state = self.lock();
                if state.generation != generation {
                    return state.release(job.pid());
                }
                state.busy = None;
                state.pump();
                state.tracker.answer(answer);
                state.explain_reach(&job, reach);
            } else if state.started.is_none() {
                state.begin();
                self.wants_caller.notify_one();
            } else if !state.finish_if_done() {
                let deadline = (!state.tracker.has_ended()).then(|| state.tracker.next_deadline());
                drop(state);
                haste.rest(|| sleep(&mut fds, deadline.unwrap_or(u64::MAX)));
                state = self.lock();
                state.pump();
            }
            state.follow_leads();
            if state.tracker.outbox.is_heavy() {
                self.wants_caller.notify_one();
            }
        }
        self.wants_caller.notify_one();
    }
}

impl State {
    fn begin(&mut self) {
        let now = host::now();
        self.started = Some(SystemTime::now());
        self.next_chores = now + CHORE_INTERVAL;
        self.tracker.begin(now);
    }

    /// Brings the tracker up to the present.
    fn pump(&mut self) {
        let Some(session) = &mut self.session else { return };
        let copying = self.tracker.decide_copying(host::now());
        copying.inspect(|&is_on| session.copy_stacks(is_on));
        // Whatever led to a record from before `now` was itself recorded before `now`, and so
        // is drained with it, whichever CPU it happened on.
        let now = host::now();
        session.drain(&mut self.records);
        let ready = self.records.partition_point(|record| record.time <= now);
        self.tracker.advance(now, self.records.drain(..ready));
        if self.tracker.has_ended() {
            return;
        }
        if copying == Some(true) {
            self.tracker.read_ahead();
        }
        if let Some(is_on) = self.tracker.decide_copying(now) {
            session.copy_stacks(is_on);
            if is_on {
                // Only after another drain is it known who has left without a copy.
                self.pump();
                return self.tracker.read_ahead();
            }
        }
        if let Some(scope) = self.tracker.take_need_of_roster() {
            let [targets, followed] = [false, true].map(|it| self.tracker.pids(it));
            self.tracker.adopt(&attach::roster(scope, targets, followed));
        }
        match self.tracker.decide_wakes() {
            Some(WakeOrder::Watch(tids)) => session.watch_wakes(tids),
            Some(WakeOrder::Rest) => session.rest_wakes(),
            None => {}
        }
        while let Some((lead, outcome)) = self.follower.take() {
            match outcome {
                Outcome::Attached(tasks, events) => {
                    self.tracker.followed(lead, &tasks, events.timer_of_event());
                    session.keep(lead.pid, events);
                    continue;
                }
                Outcome::KernelThread(name) => self.tracker.introduce(lead.pid, name),
                Outcome::Refused(reason) => self.tracker.cannot_follow(reason),
                Outcome::Nothing => {}
            }
            self.tracker.give_up(lead);
        }
        if now >= self.next_chores {
            self.next_chores = now + CHORE_INTERVAL;
            for events in session.let_go(|pid| self.tracker.still_follows(pid)) {
                self.tracker.forget_events(events.timer_of_event().map(|(id, _)| id));
            }
            self.tracker.tell_counts(session.dropped());
            if self.watches_modules {
                self.tracker.queue(Job::Modules);
            }
        }
    }

    fn follow_leads(&mut self) {
        let leads = self.tracker.take_leads();
        if let Some(session) = self.session.as_ref().filter(|_| !leads.is_empty()) {
            self.follower.start(leads, session.followed_events());
        }
    }

    fn finish_if_done(&mut self) -> bool {
        let is_done = self.tracker.has_ended() && self.busy.is_none() && !self.tracker.has_work();
        if let Some(mut session) = self.session.take_if(|_| is_done) {
            self.tracker.finish(session.dropped());
        }
        is_done
    }

    fn reach(&self, pid: u32) -> Reach {
        match self.hung.get(&pid).copied().unwrap_or(0) {
            _ if self.hung.len() >= MOST_ABANDONED => Reach::Status,
            0 => Reach::Memory,
            1 => Reach::Registers,
            _ => Reach::Status,
        }
    }

    fn explain_reach(&mut self, job: &Job, reach: Reach) {
        if reach < Reach::Memory && job.pid() != 0 {
            self.tracker.notice(format!(
                "reads of the memory of process {} hang, and its user stacks are missing while they do",
                job.pid()
            ));
        }
    }

    /// Notes that an abandoned job has returned after all.
    fn release(&mut self, pid: u32) {
        self.hung.entry(pid).and_modify(|collectors| *collectors -= 1);
        if self.hung.get(&pid) == Some(&0) {
            self.hung.remove(&pid);
            self.tracker.look_again(pid);
        }
    }
}

/// Sleeps until a ring wants draining, or until `deadline`.
fn sleep(fds: &mut [PollFd<'_>], deadline: u64) {
    let nanoseconds = deadline.saturating_sub(host::now()).min(LONGEST_SLEEP);
    // A signal only ends the sleep early.
    let _ = poll(fds, Some(&Timespec { tv_sec: 0, tv_nsec: nanoseconds as _ }));
}
