//! The tracker on made-up records: whatever happens, its events keep their promises.

use super::*;
use crate::{
    Event, User, Wait, WaitState, Waker,
    linux::{
        inspect::{Description, Finding, Survey},
        perf::{Context, UserCopy, UserHalf, Wake},
        procfs::Task,
    },
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

const MS: u64 = 1_000_000;
const START: u64 = 1000 * MS;
const PID: u32 = 10;
const SP: u64 = 0x7000;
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
    /// Running samples without a tick, waits with stack bytes, and notices.
    unsampled: u64,
    copied: usize,
    notices: Vec<String>,
    wakers: Vec<Waker>,
}

impl Run {
    fn new() -> Self {
        Self::with_probes(false)
    }

    fn with_probes(has_probes: bool) -> Self {
        let tracker = Tracker::new(Settings {
            scope: Scope::Descendants,
            own_pid: 1,
            cpus: (0..8).collect(),
            interval: 10 * MS,
            rounds: None,
            timers: vec![Timer { period: 2 * MS, cpu: None }],
            timer_of_event: [(TIMER_EVENT, 0)].into_iter().collect(),
            has_probes,
            watches_cpus: false,
            sees_kernel: true,
            ends_with_targets: false,
            follows: true,
            tells_wakers: true,
            running_only: false,
            vdso: None,
        });
        let (live, open, ended, waits, counts, unsampled, copied, notices) = Default::default();
        let (now, waited, ran, rounds, latest) = (START, 0, 0, 0, 0);
        let mut run = Self {
            tracker,
            now,
            live,
            open,
            ended,
            waits,
            waited,
            ran,
            rounds,
            latest,
            counts,
            unsampled,
            copied,
            notices,
            wakers: Vec::new(),
        };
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
        assert_eq!(sweep.rounds, self.rounds);
        assert!(self.tracker.settings.has_probes || timers[0].attempted == 8 * self.rounds);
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
            match &snapshot.user {
                User::Unsampled => self.unsampled += 1,
                User::State(state) => self.copied += state.stack.len(),
                _ => {}
            }
        }
        match event {
            Event::Process(process) => drop(self.live.insert(process.key)),
            Event::ProcessGone { key, .. } => {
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
            Event::WaitEnded { process, tid, end_round, waker } => {
                self.wakers.extend(waker);
                assert!(end_round >= self.rounds);
                self.waited += end_round - self.open.remove(&(process, tid)).unwrap();
                self.ended.insert((process, tid), end_round);
            }
            Event::Rounds(rounds) => assert!(std::mem::replace(&mut self.rounds, rounds) < rounds),
            Event::Counts(counts) => self.counts = counts.clone(),
            Event::Notice(line) => self.notices.push(line.into()),
            Event::KernelImage(_) | Event::KernelFunction(_) => {}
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
        Job::Stack(ref look) => {
            Answer::Stack { tid: look.task.tid, stamp: look.stamp, stacks: left(SP, 64) }
        }
        _ => Answer::Nothing,
    }
}

fn tick() -> Kind {
    Kind::Tick { event: TIMER_EVENT, in_kernel: false, stacks: Arc::default() }
}

fn wake(tid: u32) -> Kind {
    Kind::Wake(Wake { tid, context: Context::Thread, frames: Vec::new() })
}

/// A thread as it leaves its CPU, with this many bytes of its stack.
fn left(sp: u64, bytes: usize) -> Arc<Stacks> {
    let isa = sample_arch_native::perf::isa(sample_arch::Width::Bits64);
    let mut registers = sample_arch::Registers::new(0x1000);
    registers.set(isa.sp, sp);
    let copy = UserCopy {
        isa,
        registers,
        in_syscall: true,
        bytes: vec![0; bytes],
        limit: 64,
        frame_chain: Vec::new(),
    };
    Stacks { user: UserHalf::Copied(copy), ..Stacks::default() }.into()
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

#[test]
fn processes_that_are_shorter_than_a_tick_keep_their_time() {
    for (has_probes, samples) in [(false, 100), (true, 500)] {
        let mut run = Run::with_probes(has_probes);
        for child in 100..2100 {
            run.after(0, child, child, Kind::Fork { parent_pid: PID, parent_tid: PID });
            run.after(0, child, child, Kind::SwitchIn);
            run.after(MS / 2, child, child, Kind::Exit);
        }
        let run = run.finish();
        assert_eq!((run.ran, run.unsampled, run.counts.timers[0].missed), (samples, samples, 0));
    }
}

#[test]
fn a_thread_that_had_its_ticks_leaves_nothing_over() {
    let mut run = Run::with_probes(true);
    run.after(0, PID, PID, Kind::SwitchIn);
    run.spin(100);
    run.after(0, PID, PID, Kind::Exit);
    let run = run.finish();
    assert_eq!((run.ran, run.unsampled), (100, 0));
}

#[test]
fn a_parent_whose_timer_goes_with_its_children_keeps_its_time() {
    let mut run = Run::with_probes(true);
    for _ in 0..1000 {
        run.after(MS, PID, PID, Kind::SwitchIn);
        run.after(MS / 5, PID, PID, Kind::SwitchOut { preempted: false });
    }
    assert_eq!(run.finish().unsampled, 99);
}

#[test]
fn throttled_time_is_counted_and_explained() {
    for has_probes in [false, true] {
        let mut run = Run::with_probes(has_probes);
        run.after(0, PID, PID, Kind::SwitchIn);
        run.after(0, PID, PID, Kind::Throttled);
        run.pass(500 * MS);
        let run = run.finish();
        let expected = if has_probes { (0, 250) } else { (50, 0) };
        assert_eq!((run.unsampled, run.counts.timers[0].missed), expected);
        assert!(matches!(&run.notices[..], [line] if line.contains("perf_event_max_sample_rate")));
    }
}

#[test]
fn a_wait_that_ends_before_its_look_has_the_stack_of_its_own_switch() {
    for (copied_at, copied) in [(SP, 1), (SP + 8, 0)] {
        let mut run = Run::new();
        run.after(0, PID, PID, Kind::Copy(left(copied_at, 64)));
        run.after(0, PID, PID, Kind::Leaving(left(SP, 0)));
        run.after(0, PID, PID, Kind::SwitchOut { preempted: false });
        run.after(10 * MS, PID, PID, Kind::SwitchIn);
        let run = run.finish();
        assert_eq!((run.waited, run.copied), (1, copied));
    }
}

#[test]
fn among_many_switches_stacks_are_had_only_just_before_an_instant() {
    let mut run = Run::new();
    let (mut is_on, mut first, mut later) = (true, 0, 0);
    for _ in 0..10_000 {
        run.after(0, PID, PID, Kind::SwitchIn);
        run.after(0, PID, PID, Kind::Leaving(left(SP, 0)));
        run.after(0, PID, PID, Kind::SwitchOut { preempted: false });
        is_on = run.tracker.decide_copying(run.now).unwrap_or(is_on);
        if is_on {
            *(if run.tracker.round < 12 { &mut first } else { &mut later }) += 1;
            run.tracker.read_ahead();
            run.work(asleep);
        }
        run.pass(MS / 10);
    }
    let run = run.finish();
    assert_eq!((run.waited, run.copied), (100, 100));
    // Of a round's 100 switches, at most 70 lie in a first lead, and about 10 in a later one.
    assert!((12 * 60..12 * 70).contains(&first), "{first}");
    assert!((88 * 8..88 * 14).contains(&later), "{later}");
}

#[test]
fn the_first_readings_have_time_to_spare_and_later_ones_what_they_need() {
    let mut run = Run::new();
    let (mut first, mut later) = (Vec::new(), Vec::new());
    for _ in 0..3000 {
        run.after(0, PID, PID, Kind::SwitchIn);
        run.after(MS / 10, PID, PID, Kind::SwitchOut { preempted: false });
        if run.tracker.decide_copying(run.now) == Some(false) {
            let leads = if run.tracker.round < 12 { &mut first } else { &mut later };
            leads.push(run.tracker.instants.next().unwrap() - run.tracker.next_deadline());
        }
        run.work(asleep);
    }
    assert_eq!(first.iter().min(), Some(&(7 * MS)), "{first:?}");
    assert!(later.iter().max().is_some_and(|&it| it < 5 * MS / 4), "{later:?}");
}

#[test]
fn a_wake_up_ends_a_sleep_and_its_waker_is_followed() {
    let mut run = Run::new();
    run.after(0, PID, PID, Kind::SwitchOut { preempted: false });
    run.after(100 * MS, 50, 51, wake(PID));
    run.after(0, 60, 61, wake(PID));
    run.after(300 * MS, PID, PID, Kind::SwitchIn);
    assert_eq!(run.tracker.take_leads(), [Lead { pid: 50, with_children: false }]);
    let run = run.finish();
    assert_eq!(run.waits, [(0, WaitState::Sleeping), (10, WaitState::Runnable)]);
    assert_eq!(run.wakers, [Waker::Thread { pid: 50, tid: 51 }]);
}

#[test]
fn a_storm_of_wake_ups_is_recorded_for_a_twentieth_of_its_time() {
    let (mut run, mut is_on, mut recorded) = (Run::new(), true, 0);
    for _ in 0..420_000 {
        if is_on {
            run.after(0, 50, 51, wake(99));
            recorded += 1;
        }
        run.pass(MS / 100);
        is_on = run.tracker.decide_wakes().map_or(is_on, |order| !matches!(order, WakeOrder::Rest));
    }
    assert!((15_000..=25_000).contains(&recorded), "{recorded}");
    assert!(run.finish().notices[0].contains("wakers"));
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
        steps in vec((0..16_u8, 0..2_u32, 0..3_u32, 0..12 * MS), 0..120),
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
                15 => wake(PID + thread),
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
