//! Turns perf_event's records, and answers from `/proc`, into the events of a run.
//!
//! Each round has one instant. Context-switch records tell where every thread was at that
//! instant, so it counts once: as running (`running.rs`) or as waiting (`waiting.rs`).
//! The tracker makes no system call. It asks for what it needs with a [`Job`].

mod balance;
mod copies;
mod follow;
mod generated;
mod life;
mod program;
mod running;
#[cfg(test)]
mod tests;
mod waiting;
mod wakes;

pub use follow::Lead;
pub use wakes::WakeOrder;

use super::{
    inspect::{Answer, Job},
    outbox::{Outbox, Output, Sight},
    perf::{Kind, Record, Stacks},
    schedule::{Instants, Timer},
};
use crate::{AddressSpace, Counts, ProcessKey, SweepCounts};
use copies::Copies;
use program::{Program, Vdsos};
use running::{Cpu, Tally, Ticks};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{collections::VecDeque, sync::Arc};
use waiting::{Booking, Watch};

const SECOND: u64 = 1_000_000_000;

/// A throttle ends with the kernel's next tick.
const LONGEST_THROTTLE: u64 = SECOND / 100;
const THROTTLED: &str = "the kernel throttled the timers, and the samples that it withheld are \
    missed or have no stack; raise the sysctl kernel.perf_event_max_sample_rate, which the kernel \
    lowers by itself when samples are slow, or use a slower probe";

/// Which processes belong to a run, beyond those that it is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// No others.
    Given,
    /// Their descendants.
    Descendants,
    /// This one from its next exec, and its descendants.
    Command(u32),
    /// All but the sampler itself. `idle` is whether a CPU that runs no known thread is idle.
    System { idle: bool },
}

pub struct Settings {
    pub scope: Scope,
    pub own_pid: u32,
    pub cpus: Vec<u32>,
    pub interval: u64,
    pub rounds: Option<u64>,
    pub timers: Vec<Timer>,
    pub timer_of_event: FxHashMap<u64, usize>,
    /// Whether each tick is a sample. If not, the one timer serves the rounds.
    pub has_probes: bool,
    /// Whether the timers fire in kernel mode too.
    pub sees_kernel: bool,
    /// Whether the timers belong to CPUs, and run on from one thread to the next.
    pub watches_cpus: bool,
    /// Whether the run ends once it has only processes that are followed.
    pub ends_with_targets: bool,
    pub follows: bool,
    pub tells_wakers: bool,
    pub running_only: bool,
    pub vdso: Option<Arc<[u8]>>,
}

struct Thread {
    pid: u32,
    name: Arc<[u8]>,
    whereabouts: Whereabouts,
    /// Changes whenever the thread may have run. No two threads share a value.
    stamp: u64,
    /// Its registers and kernel frames as it last left a CPU.
    saved: Option<Arc<Stacks>>,
    /// Its user stack as it was then, until its wait has been described.
    copy: Option<Arc<Stacks>>,
    booking: Booking,
    ticks: Ticks,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Whereabouts {
    OnCpu {
        cpu: u32,
        since: u64,
    },
    Off {
        since: u64,
        preempted: bool,
    },
    /// No record has told yet. If `/proc` called it runnable: when, and its CPU time then.
    Unsure {
        runnable: Option<(u64, u64)>,
    },
}

pub struct Tracker {
    settings: Settings,
    pub outbox: Outbox,
    /// The time of the latest record or instant, on the monotonic clock.
    now: u64,
    /// The bounds of the run. Records before it only bring the tracker up to date.
    start: u64,
    end: u64,
    instants: Instants,
    /// How many instants have passed.
    round: u64,
    rounds_told: u64,
    /// Records were dropped until then, so no thread's state is known.
    blind_until: Option<u64>,
    last_blind: u64,
    needs_roster: bool,

    programs: FxHashMap<u32, Program>,
    threads: FxHashMap<u32, Thread>,
    cpus: FxHashMap<u32, Cpu>,
    vdsos: Vdsos,
    serial: u64,

    /// The threads that an instant must consider: all that are not in a booked wait.
    active: FxHashSet<u32>,
    /// The first round of each wait that has been seen, but not yet described.
    pending: FxHashMap<u32, u64>,
    open_waits: u64,
    watches: FxHashMap<u32, Watch>,
    /// Jobs for processes, which come before the looks at their threads.
    jobs: VecDeque<Job>,
    looks: VecDeque<u32>,
    /// Threads that may be running or runnable, to be looked at again in the next round.
    undecided: VecDeque<u32>,
    copies: Copies,
    wakes: wakes::Wakes,
    leads: follow::Leads,

    tallies: Vec<Tally>,
    /// By timer and thread name: the CPU time of ended threads that no sample stands for yet.
    leftovers: FxHashMap<(usize, Arc<[u8]>), i64>,
    sweep: SweepCounts,
    /// The latest time at which ticks may have been dropped or withheld, or did not yet count.
    ticks_lost_until: u64,
    dropped_events: u64,
    notices: FxHashSet<String>,
}

impl Tracker {
    pub fn new(mut settings: Settings) -> Self {
        Self {
            outbox: Outbox::default(),
            now: 0,
            start: u64::MAX,
            end: u64::MAX,
            instants: Instants::new(0, 1, Some(0)),
            round: 0,
            rounds_told: 0,
            blind_until: None,
            last_blind: 0,
            needs_roster: false,
            programs: FxHashMap::default(),
            threads: FxHashMap::default(),
            cpus: settings.cpus.iter().map(|&cpu| (cpu, Cpu::default())).collect(),
            vdsos: Vdsos { wide: settings.vdso.take(), narrow: None },
            serial: 0,
            active: FxHashSet::default(),
            pending: FxHashMap::default(),
            open_waits: 0,
            watches: FxHashMap::default(),
            jobs: VecDeque::new(),
            looks: VecDeque::new(),
            undecided: VecDeque::new(),
            copies: Copies::default(),
            wakes: Default::default(),
            leads: Default::default(),
            leftovers: FxHashMap::default(),
            tallies: vec![Tally::default(); settings.timers.len()],
            sweep: SweepCounts::default(),
            ticks_lost_until: 0,
            dropped_events: 0,
            notices: FxHashSet::default(),
            settings,
        }
    }

    /// Begins the first round.
    pub fn begin(&mut self, time: u64) {
        self.start = time;
        self.ticks_lost_until = time;
        self.now = time;
        self.instants = Instants::new(time, self.settings.interval, self.settings.rounds);
        self.end = self.instants.end();
    }

    /// Lets no more rounds or ticks count. Waits that were seen can still be described.
    pub fn stop(&mut self) {
        self.end = self.end.min(self.now);
    }

    pub fn has_ended(&self) -> bool {
        self.now >= self.end
    }

    /// When [`Self::advance`] next has something to do.
    pub fn next_deadline(&self) -> u64 {
        self.next_copying().or(self.instants.next()).unwrap_or(self.end)
    }

    /// Takes the records up to `now`, in order of time, and passes the instants among them.
    pub fn advance(&mut self, now: u64, records: impl IntoIterator<Item = Record>) {
        for record in records {
            self.pass_time(record.time);
            self.apply(record);
        }
        self.pass_time(now);
        self.copies.weigh(self.now);
        if self.settings.ends_with_targets
            && self.programs.values().all(|it| it.process.is_followed)
        {
            self.stop();
        }
        self.tell_rounds((self.now.saturating_sub(self.start)) / self.settings.interval);
    }

    fn pass_time(&mut self, time: u64) {
        while let Some(instant) = self.instants.next().filter(|&at| at <= time && at < self.end) {
            self.move_clock(instant);
            self.count_round();
            self.instants.pass();
        }
        self.move_clock(time);
    }

    fn move_clock(&mut self, time: u64) {
        self.now = self.now.max(time);
        if self.blind_until.take_if(|until| *until <= self.now).is_some() {
            self.forget_whereabouts();
            self.needs_roster = true;
        }
    }

    fn count_round(&mut self) {
        self.sweep.rounds += 1;
        if self.blind_until.is_some() {
            self.sweep.missed_rounds += 1;
            self.sweep.attempted += self.threads.len() as u64;
            self.sweep.dropped += self.threads.len() as u64;
        } else {
            self.sweep.attempted += self.open_waits + self.pending.len() as u64;
            self.sweep.kept += self.open_waits;
            for tid in self.active.iter().copied().collect::<Vec<_>>() {
                match self.threads[&tid].whereabouts {
                    Whereabouts::OnCpu { cpu, .. } => self.count_running(tid, cpu),
                    _ if self.settings.running_only => drop(self.active.remove(&tid)),
                    _ => self.count_waiting(tid),
                }
            }
            self.count_idle_cpus();
            self.schedule_rechecks();
        }
        self.round += 1;
    }

    fn apply(&mut self, Record { time, cpu, pid, tid, kind }: Record) {
        match kind {
            Kind::Tick { event, in_kernel, stacks } => {
                self.tick(tid, cpu, event, in_kernel, stacks)
            }
            Kind::Leaving(stacks) => {
                if let Some(thread) = self.threads.get_mut(&tid) {
                    thread.saved = Some(stacks);
                }
            }
            Kind::Wake(wake) => self.woken(pid, tid, &wake),
            Kind::Copy(stacks) => self.copied(tid, stacks),
            // An idle CPU has no tick of the kernel's own, so its timer soon seems too fast.
            Kind::Throttled if !self.threads.contains_key(&tid) => {}
            Kind::Throttled => {
                self.ticks_lost_until = self.ticks_lost_until.max(time + LONGEST_THROTTLE);
                self.notice(THROTTLED.into());
            }
            Kind::SwitchIn => self.switch_in(tid, cpu),
            Kind::SwitchOut { preempted } => self.switch_out(tid, cpu, preempted),
            Kind::Fork { parent_pid, parent_tid } => self.fork(pid, tid, parent_pid, parent_tid),
            Kind::Exec { name } => self.exec(pid, cpu, &name),
            Kind::Rename { name } => self.rename(pid, tid, name),
            Kind::Exit => self.exit(tid, cpu),
            Kind::Map(mapping) => self.map(pid, *mapping, time),
            // What was lost while the run was being set up has been made good since.
            Kind::Lost(_) if self.last_blind < self.start => {}
            Kind::Lost(count) => self.dropped_events += count,
            Kind::TicksFull { until } => {
                self.ticks_lost_until = self.ticks_lost_until.max(until);
                self.cpu(cpu).full_until = until;
            }
            Kind::ChangesFull { until } => {
                self.forget_whereabouts();
                self.programs.values_mut().for_each(|program| program.maps_known = false);
                self.blind_until = self.blind_until.max(Some(until));
                self.last_blind = until;
            }
        }
    }

    /// The next thing to find out from `/proc`.
    pub fn next_job(&mut self) -> Option<Job> {
        self.jobs.pop_front().or_else(|| self.next_look()).or_else(|| self.next_read())
    }

    /// Whether any job remains, even if it must wait for the caller to take its events.
    pub fn has_work(&self) -> bool {
        !self.jobs.is_empty() || !self.looks.is_empty()
    }

    /// Asks for a job to be done next.
    pub fn queue(&mut self, job: Job) {
        self.jobs.push_front(job);
    }

    /// Takes a job's answer. Every record from before the answer must have been taken.
    pub fn answer(&mut self, answer: Answer) {
        match answer {
            Answer::Nothing => {}
            Answer::Name { tid, name } => self.named(tid, &name),
            Answer::Landmarks(landmarks) => self.wakes.landmarks = landmarks,
            Answer::JitWriters { pid, key, writers } => self.jit_writers(pid, key, writers),
            Answer::Survey(survey) => self.surveyed(survey),
            Answer::NarrowVdso(image) => {
                self.vdsos.narrow = Some(image);
                self.programs.values_mut().for_each(Program::forget_space);
            }
            Answer::Code { pid, key, address, bytes } => {
                if let Some(program) =
                    self.programs.get_mut(&pid).filter(|it| it.process.key == key)
                {
                    program.generated.add(address, bytes);
                    program.forget_space();
                }
            }
            Answer::Thread { tid, stamp, finding } => self.found(tid, stamp, finding),
            Answer::Stack { tid, stamp, stacks } => {
                if self.threads.get(&tid).is_some_and(|thread| thread.stamp == stamp) {
                    self.copied(tid, stacks);
                }
            }
            Answer::Modules(modules, functions) => {
                let modules = modules.into_iter().map(Output::KernelImage);
                let functions = functions.into_iter().map(Output::KernelFunction);
                modules.chain(functions).for_each(|output| self.outbox.push(output));
            }
        }
    }

    /// Tells the user something, once.
    pub fn notice(&mut self, text: String) {
        if self.notices.insert(text.clone()) {
            self.outbox.push(Output::Notice(text));
        }
    }

    /// Delivers the totals. `dropped` has each timer's samples that found a ring full.
    pub fn tell_counts(&mut self, dropped: &[u64]) {
        let undecided: u64 = self.pending.values().map(|first| self.round - first).sum();
        let sweep = SweepCounts { attempted: self.sweep.attempted - undecided, ..self.sweep };
        let timers = self.timer_counts(dropped);
        self.outbox.push(Output::Counts(Counts {
            timers,
            sweep,
            dropped_events: self.dropped_events,
        }));
    }

    /// Ends every wait, and delivers the last totals.
    pub fn finish(&mut self, dropped: &[u64]) {
        self.stop();
        self.forget_whereabouts();
        self.tell_rounds(self.round);
        self.tell_counts(dropped);
    }

    fn tell_rounds(&mut self, elapsed: u64) {
        let most = elapsed.min(self.round);
        // With many waits pending, the search is worth making only when they have been described.
        if most > self.rounds_told && (self.looks.is_empty() || self.pending.is_empty()) {
            let complete = self.pending.values().copied().fold(most, u64::min);
            if complete > self.rounds_told {
                self.rounds_told = complete;
                self.outbox.push(Output::Rounds(complete));
            }
        }
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// A thread's program. Every thread has one, for as long as it is tracked.
    fn program_of(&mut self, tid: u32) -> &mut Program {
        self.programs.get_mut(&self.threads[&tid].pid).expect("a thread outlived its process")
    }

    fn space_of(&mut self, tid: u32) -> Option<Arc<AddressSpace>> {
        let program = self.programs.get_mut(&self.threads.get(&tid)?.pid)?;
        program.maps_known.then(|| program.space(&self.vdsos))
    }

    /// A snapshot of a thread as of now. Its process is announced first, if need be.
    fn sight(&mut self, tid: u32, stacks: Arc<Stacks>, space: Arc<AddressSpace>) -> Sight {
        let process = self.announce(self.threads[&tid].pid);
        let name = self.threads[&tid].name.clone();
        Sight { time: self.elapsed(), process, tid, name, stacks, space }
    }

    fn announce(&mut self, pid: u32) -> ProcessKey {
        let program = self.programs.get_mut(&pid).expect("only known processes are announced");
        if !program.up_to_date {
            (program.announced, program.up_to_date) = (true, true);
            self.outbox.push(Output::Process(program.process.clone()));
        }
        program.process.key
    }

    /// The time since the run began, up to its end.
    fn elapsed(&self) -> u64 {
        self.now.min(self.end).saturating_sub(self.start)
    }
}
