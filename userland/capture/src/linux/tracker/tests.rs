//! The tracker on made-up records: whatever happens, its events keep their promises.

use super::*;
use crate::{
    Event, Wait, WaitState,
    linux::{
        inspect::{Description, Finding, Survey},
        procfs::Task,
    },
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

const MS: u64 = 1_000_000;
const START: u64 = 1000 * MS;
const PID: u32 = 10;
const TIMER_EVENT: u64 = 77;

/// A run of process [`PID`] with one thread, at 10 ms, and what its caller has been told.
struct Run {
    tracker: Tracker,
    now: u64,
    live: FxHashSet<ProcessKey>,
    /// The first round of each open wait, and the round by which each thread's last one ended.
    open: FxHashMap<(ProcessKey, u32), u64>,
    ended: FxHashMap<(ProcessKey, u32), u64>,
    waits: Vec<(u64, WaitState)>,
    waited: u64,
    ran: u64,
    rounds: u64,
    latest: u64,
    counts: Counts,
}

impl Run {
    fn new() -> Self {
        let tracker = Tracker::new(Settings {
            scope: Scope::Descendants,
            own_pid: 1,
            cpus: (0..8).collect(),
            interval: 10 * MS,
            rounds: None,
            timers: vec![Timer { period: 2 * MS, cpu: None }],
            timer_of_event: [(TIMER_EVENT, 0)].into_iter().collect(),
            has_probes: false,
            sees_kernel: true,
            vdso: None,
        });
        let (live, open, ended, waits, counts) = Default::default();
        let (now, waited, ran, rounds, latest) = (START, 0, 0, 0, 0);
        let mut run =
            Self { tracker, now, live, open, ended, waits, waited, ran, rounds, latest, counts };
        run.tracker.adopt(&[Task::main(PID)]);
        run.work(asleep);
        run.tracker.begin(START);
        run
    }

    fn after(&mut self, time: u64, pid: u32, tid: u32, kind: Kind) {
        self.now += time;
        self.tracker.advance(self.now, [Record { time: self.now, cpu: tid % 8, pid, tid, kind }]);
    }

    fn pass(&mut self, time: u64) {
        self.now += time;
        self.tracker.advance(self.now, []);
    }

    fn spin(&mut self, ticks: u64) {
        (0..ticks).for_each(|_| self.after(2 * MS, PID, PID, tick()));
    }

    /// Does every job, as `/proc` would.
    fn work(&mut self, finding: fn() -> Finding) {
        while let Some(job) = self.tracker.next_job() {
            self.tracker.answer(answer(&job, finding()));
        }
    }

    fn finish(mut self) -> Self {
        self.tracker.finish(&[0]);
        for output in self.tracker.outbox.take() {
            output.deliver(127, &mut |event| self.check(event));
        }
        let Counts { timers, sweep, .. } = &self.counts;
        assert!(self.open.is_empty());
        assert_eq!((sweep.kept, timers[0].kept), (self.waited, self.ran));
        assert_eq!(sweep.attempted, sweep.kept + sweep.dropped);
        assert_eq!((sweep.rounds, timers[0].attempted), (self.rounds, 8 * self.rounds));
        self
    }

    fn check(&mut self, event: Event<'_>) {
        let snapshot = match event {
            Event::Running(running) => Some(&running.snapshot),
            Event::Waiting(waiting) => Some(&waiting.snapshot),
            _ => None,
        };
        if let Some(snapshot) = snapshot {
            assert!(self.live.contains(&snapshot.process) && snapshot.time >= self.latest);
            self.latest = snapshot.time;
        }
        match event {
            Event::Process(process) => drop(self.live.insert(process.key)),
            Event::ProcessGone(key) => {
                assert!(self.live.remove(&key) && self.open.keys().all(|open| open.0 != key));
            }
            Event::Running(_) => self.ran += 1,
            Event::Waiting(waiting) => {
                let (thread, first) =
                    ((waiting.snapshot.process, waiting.snapshot.tid), waiting.first_round);
                assert!(first >= self.rounds && Some(&first) >= self.ended.get(&thread));
                assert_eq!(self.open.insert(thread, first), None);
                self.waits.push((first, waiting.wait.state));
            }
            Event::WaitEnded { process, tid, end_round } => {
                assert!(end_round >= self.rounds);
                self.waited += end_round - self.open.remove(&(process, tid)).unwrap();
                self.ended.insert((process, tid), end_round);
            }
            Event::Rounds(rounds) => assert!(std::mem::replace(&mut self.rounds, rounds) < rounds),
            Event::Counts(counts) => self.counts = counts.clone(),
            Event::KernelImage(_) | Event::Notice(_) => {}
        }
    }
}

fn answer(job: &Job, finding: Finding) -> Answer {
    match *job {
        Job::Survey { pid, key, whole } => Answer::Survey(Survey {
            pid,
            key: Some(key),
            code: whole.then(Vec::new),
            ..Survey::default()
        }),
        Job::Look(ref look) => Answer::Thread { tid: look.task.tid, stamp: look.stamp, finding },
        _ => Answer::Nothing,
    }
}

fn tick() -> Kind {
    Kind::Tick { event: TIMER_EVENT, in_kernel: false, stacks: Arc::default() }
}

fn found(state: WaitState) -> Finding {
    let wait = Wait::new(state, "");
    let description = Description {
        stacks: Arc::default(),
        wait,
        waited_ns: None,
        recheck: None,
        hindrance: None,
    };
    Finding::Waiting(description.into())
}

fn asleep() -> Finding {
    found(WaitState::Sleeping)
}

fn runnable() -> Finding {
    Finding::Runnable { cpu_time: 5, cpu: 0 }
}

#[test]
fn a_late_look_counts_for_every_round_that_the_thread_slept_through() {
    let mut run = Run::new();
    run.pass(500 * MS);
    run.work(asleep);
    run.pass(500 * MS);
    assert!(run.tracker.next_job().is_none(), "a thread that stays asleep costs nothing");
    let run = run.finish();
    assert_eq!((run.waits, run.waited), (vec![(0, WaitState::Sleeping)], 100));
}

#[test]
fn a_thread_counts_by_where_it_was_at_each_instant() {
    let mut run = Run::new();
    run.after(0, PID, PID, Kind::SwitchIn);
    run.spin(100);
    run.after(0, PID, PID, Kind::SwitchOut { preempted: true });
    run.after(300 * MS, PID, PID, Kind::SwitchIn);
    run.after(0, PID, PID, Kind::SwitchOut { preempted: false });
    run.pass(500 * MS);
    let run = run.finish();
    assert_eq!(run.waits, [(20, WaitState::Runnable), (50, WaitState::Sleeping)]);
    assert_eq!((run.ran, run.waited), (20, 80));
}

#[test]
fn what_was_read_of_a_thread_that_ran_meanwhile_is_thrown_away() {
    let mut run = Run::new();
    run.after(0, PID, PID, Kind::SwitchOut { preempted: false });
    run.pass(10 * MS);
    let look = run.tracker.next_job().unwrap();
    run.after(0, PID, PID, Kind::SwitchIn);
    run.after(0, PID, PID, Kind::SwitchOut { preempted: false });
    run.pass(10 * MS);
    run.tracker.answer(answer(&look, found(WaitState::Stopped)));
    assert_eq!(run.finish().waits, [(0, WaitState::Sleeping), (1, WaitState::Sleeping)]);
}

#[test]
fn a_thread_that_never_gets_a_cpu_is_runnable() {
    let mut run = Run::new();
    for _ in 0..10 {
        run.pass(10 * MS);
        run.work(runnable);
    }
    let run = run.finish();
    assert_eq!((run.waits, run.waited), (vec![(0, WaitState::Runnable)], 10));
}

#[test]
fn rounds_without_ticks_or_switches_are_counted_as_lost() {
    let mut run = Run::new();
    run.after(0, PID, PID, Kind::SwitchIn);
    run.after(0, PID, PID, Kind::TicksFull { until: START + 100 * MS });
    run.after(100 * MS, 0, 0, Kind::ChangesFull { until: START + 300 * MS });
    run.after(200 * MS, 0, 0, Kind::Lost(7));
    assert_eq!(run.tracker.take_need_of_roster(), Some(Scope::Descendants));
    let Counts { timers, sweep, dropped_events } = run.finish().counts;
    assert_eq!(dropped_events, 7);
    assert_eq!((timers[0].dropped, sweep.dropped, sweep.missed_rounds), (10, 20, 20));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Lost and repeated records make any order possible, so none is left out here.
    #[test]
    fn any_records_give_orderly_events_whose_counts_add_up(
        steps in vec((0..15_u8, 0..2_u32, 0..3_u32, 0..12 * MS), 0..120),
    ) {
        let mut run = Run::new();
        for (step, process, thread, time) in steps {
            let (pid, tid) = (PID + 3 * process, PID + 3 * process + thread);
            let kind = match step {
                0 | 1 => Kind::SwitchIn,
                2 | 3 => Kind::SwitchOut { preempted: step == 2 },
                4 | 5 => tick(),
                6 | 7 => Kind::Fork { parent_pid: PID, parent_tid: PID },
                8 => Kind::Exit,
                9 => Kind::Exec { name: b"next".into() },
                10 => Kind::ChangesFull { until: run.now + 3 * time },
                _ => {
                    if run.tracker.take_need_of_roster().is_some() {
                        run.tracker.adopt(&[Task { pid, tid }]);
                    }
                    if thread == 0 {
                        run.tracker.look_again(pid);
                    }
                    run.work([asleep, asleep, runnable, || Finding::Gone][usize::from(step - 11)]);
                    continue;
                }
            };
            run.after(time, pid, tid, kind);
        }
        run.finish();
    }
}
