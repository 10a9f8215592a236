//! Whole runs: what the records say of each thread in each round, against what it really did.

use super::{
    mock::{FIRST_TID, Mock, PID, State, Thread},
    seeded,
};
use crate::*;
use proptest::prelude::*;
use sample_abi::{self as abi, Record, RecordKind, SectionKind, TimerCounts};
use std::{cell::RefCell, collections::BTreeMap};
use zerocopy::{FromBytes, FromZeros};

const INTERVAL: u64 = 10_000_000;
pub const ORIGIN: u64 = 1_000_000_000;
const THREADS: usize = 4;

/// What a thread did in a round: it ran, or it waited on a channel.
type Doing = Option<u64>;
type History = BTreeMap<(u64, u32), Doing>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Runs(usize),
    Sleeps(usize),
    Exits(usize),
}

/// What happens before one round's deadline, and what goes wrong in that round.
#[derive(Clone, Debug, Default)]
struct Step {
    changes: Vec<Change>,
    timer_is_missed: bool,
    sweep_is_missed: bool,
    process_is_busy: bool,
    reader_is_away: bool,
}

struct Scene {
    kernel: Mock,
    run: Run<Mock>,
    tracker: RefCell<Tracker<Mock>>,
    reader: RefCell<Reader<Mock>>,
    script: RefCell<std::iter::Enumerate<std::vec::IntoIter<Step>>>,
    timer_budget: TimerBudget,
    sweep_budget: SweepBudget,
    truth: RefCell<History>,
    stream: RefCell<Vec<u8>>,
}

pub const LIMITS: Limits = Limits { max_hz: 5000, max_probes: 10, max_threads: 100, ring_kb: 1 };

pub fn new_run(start: &abi::Start) -> Run<Mock> {
    Run::new(&Request { start, pids: &[PID], probes: &[], cpus: &[0], limits: LIMITS, seed: 5 })
        .unwrap()
}

pub fn settings(interval_ns: u64, rounds: u64) -> abi::Start {
    abi::Start { version: abi::VERSION, interval_ns, rounds, ..FromZeros::new_zeroed() }
}

impl Scene {
    fn play(script: Vec<Step>) -> Self {
        let run = new_run(&settings(INTERVAL, script.len() as u64));
        run.begin(ORIGIN).for_each(drop);
        let kernel = Mock::default();
        let asleep = |index| Thread { state: State::Asleep(index as u64, 0), switches: 1 };
        kernel.threads.replace((0..THREADS).map(asleep).collect());
        let scene = Self {
            tracker: RefCell::new(Tracker::new(&LIMITS).unwrap()),
            reader: RefCell::new(Reader::new(&run).unwrap()),
            script: RefCell::new(script.into_iter().enumerate()),
            timer_budget: TimerBudget::new(),
            sweep_budget: SweepBudget::new(),
            truth: RefCell::default(),
            stream: RefCell::default(),
            kernel,
            run,
        };
        Sweeper::new(&LIMITS).unwrap().serve(&scene.kernel, &scene, &scene.run);
        scene.read();
        scene
    }

    fn read(&self) {
        while self.run.unread_bytes() != 0 {
            self.reader.borrow_mut().read(&self.run, |bytes| {
                self.stream.borrow_mut().extend(bytes.iter().take(100));
                100
            });
        }
    }

    fn apply(&self, change: Change, time: u64) {
        let mut threads = self.kernel.threads.borrow_mut();
        let (Change::Runs(index) | Change::Sleeps(index) | Change::Exits(index)) = change;
        if threads[index].state == State::Absent {
            return;
        }
        for (other, thread) in threads.iter_mut().enumerate() {
            if other == index || thread.state == State::Running {
                *thread = Thread {
                    state: State::Asleep(time + other as u64, time),
                    switches: thread.switches + 1,
                };
            }
        }
        match change {
            Change::Runs(_) => threads[index].state = State::Running,
            Change::Exits(_) => threads[index].state = State::Absent,
            Change::Sleeps(_) => {}
        }
    }

    /// The records' history, and the last counts.
    fn told(&self) -> (History, abi::Counts, TimerCounts) {
        let stream = self.stream.borrow();
        let (mut rest, mut history, mut open, mut counts) =
            (&stream[..], History::new(), BTreeMap::new(), None);
        let mut add = |round, tid, doing| {
            assert_eq!(history.insert((round, tid), doing), None, "counted twice")
        };
        while let Some((record, after)) = Record::split(rest).unwrap() {
            rest = after;
            let ends = match record.kind {
                RecordKind::RUNNING => {
                    let thread = record.fixed::<abi::Thread>().unwrap();
                    add(thread.time / INTERVAL, thread.tid, None);
                    continue;
                }
                RecordKind::WAITING => {
                    let wait = record.fixed::<abi::Waiting>().unwrap();
                    assert!(open.insert(wait.thread.tid, wait).is_none());
                    continue;
                }
                RecordKind::COUNTS => {
                    let timer =
                        TimerCounts::read_from_bytes(record.section(SectionKind::TIMERS).unwrap());
                    counts = Some((record.fixed().unwrap(), timer.unwrap()));
                    continue;
                }
                RecordKind::WAIT_ENDED => {
                    let end = record.fixed::<abi::WaitEnded>().unwrap();
                    vec![(end.tid, end.end_round)]
                }
                RecordKind::END => {
                    let rounds = record.fixed::<abi::Sync>().unwrap().rounds;
                    open.keys().map(|&tid| (tid, rounds)).collect()
                }
                _ => continue,
            };
            for (tid, end) in ends {
                let wait = open.remove(&tid).unwrap();
                (wait.first_round..end).for_each(|round| add(round, tid, Some(wait.wait.channel)));
            }
        }
        assert!(rest.is_empty() && open.is_empty());
        let (counts, timer) = counts.unwrap();
        (history, counts, timer)
    }
}

impl Host<Mock> for Scene {
    fn own_tid(&self) -> u32 {
        1
    }

    fn cpu_time(&self) -> u64 {
        0
    }

    fn budget(&self) -> &SweepBudget {
        &self.sweep_budget
    }

    fn with_tracker<R>(&self, work: impl FnOnce(&mut Tracker<Mock>) -> R) -> R {
        work(&mut self.tracker.borrow_mut())
    }

    /// Plays the script up to the next round that is swept.
    fn await_call(&self, _: u64) {
        for (round, step) in self.script.borrow_mut().by_ref() {
            let deadline = ORIGIN + self.run.rounds.deadline(round as u64);
            step.changes.iter().for_each(|&change| self.apply(change, deadline - 1));
            self.kernel.now.set(deadline);
            self.kernel.process_is_busy.set(step.process_is_busy);
            for (tid, thread) in (FIRST_TID..).zip(self.kernel.threads.borrow().iter()) {
                let doing = match thread.state {
                    State::Absent => continue,
                    State::Running => None,
                    State::Asleep(channel, _) => Some(channel),
                };
                self.truth.borrow_mut().insert((round as u64, tid), doing);
            }
            if !step.reader_is_away {
                self.read();
            }
            if !step.timer_is_missed {
                assert!(
                    self.run
                        .fire(&self.kernel, 0, &self.kernel.current(), &self.timer_budget)
                        .call_sweeper
                );
                if !step.sweep_is_missed {
                    return;
                }
            }
        }
        self.read();
        self.run.stop();
    }

    fn pause(&self, _: u64) {}
    fn stop_timers(&self) {}
    fn notify_reader(&self) {}
}

fn changes() -> impl Strategy<Value = Vec<Change>> {
    let change = prop_oneof![
        8 => (0..THREADS).prop_map(Change::Runs),
        8 => (0..THREADS).prop_map(Change::Sleeps),
        1 => (0..THREADS).prop_map(Change::Exits),
    ];
    prop::collection::vec(change, 0..2)
}

fn troubled_step() -> impl Strategy<Value = Step> {
    let rarely = || prop::bool::weighted(0.2);
    (changes(), rarely(), rarely(), rarely()).prop_map(
        |(changes, timer_is_missed, sweep_is_missed, process_is_busy)| Step {
            changes,
            timer_is_missed,
            sweep_is_missed,
            process_is_busy,
            reader_is_away: false,
        },
    )
}

/// Nothing is invented, and the counts are those of the records.
fn check_honest(scene: &Scene) -> (usize, abi::Counts, TimerCounts) {
    let ((told, counts, timer), truth) = (scene.told(), scene.truth.borrow());
    told.iter().for_each(|(when, doing)| assert_eq!(truth.get(when), Some(doing), "{when:?}"));
    let waits = told.values().flatten().count();
    assert_eq!((counts.waits_kept, timer.kept), (waits as u64, (told.len() - waits) as u64));
    assert_eq!(timer.attempted, timer.kept + timer.other + timer.dropped + timer.missed);
    assert_eq!(timer.attempted, scene.run.rounds.slots);
    (truth.len() - told.len(), counts, timer)
}

#[test]
fn a_thread_that_stays_parked_is_walked_once_and_counts_through_missed_rounds() {
    let step = |round: u32| Step {
        sweep_is_missed: round % 3 != 2,
        process_is_busy: round == 8,
        ..Step::default()
    };
    let scene = Scene::play((0..30).map(step).collect());
    let (missing, counts, _) = check_honest(&scene);
    assert_eq!((missing, counts.missed_rounds, scene.kernel.inspections.get()), (0, 20, THREADS));
}

#[test]
fn no_record_follows_the_end() {
    let Scene { kernel, run, tracker, .. } = Scene::play(vec![Step::default()]);
    run.loaded_module(ORIGIN, b"late.ko", 0, 1);
    tracker.borrow_mut().leaving(&kernel, &run, ((), PID), &(), abi::ProcessEvent::EXIT);
    assert_eq!(run.unread_bytes(), 0);
}

#[test]
fn what_a_full_ring_loses_is_counted() {
    let step = |round| {
        let changes = vec![Change::Sleeps(round % THREADS), Change::Runs((round + 1) % THREADS)];
        Step { changes, reader_is_away: round != 700, ..Step::default() }
    };
    let (missing, counts, timer) = check_honest(&Scene::play((0..1400).map(step).collect()));
    assert!(counts.waits_dropped > 0 && timer.dropped > 0);
    assert_eq!(missing as u64, counts.waits_dropped + timer.dropped);
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn each_thread_counts_exactly_once_in_each_round(script in prop::collection::vec(changes(), 1..30)) {
        let script = script.into_iter().map(|changes| Step { changes, ..Step::default() });
        let (missing, counts, _) = check_honest(&Scene::play(script.collect()));
        prop_assert_eq!((missing, counts.waits_dropped, counts.missed_rounds), (0, 0, 0));
    }

    #[test]
    fn trouble_invents_nothing_and_hides_no_loss(mut script in prop::collection::vec(troubled_step(), 1..30)) {
        script.push(Step::default());
        let (missing, counts, timer) = check_honest(&Scene::play(script));
        let told = counts.waits_dropped + counts.missed_rounds * THREADS as u64 + timer.missed;
        prop_assert!(missing as u64 <= told, "{missing} are missing: {counts:?}");
    }
}
