//! The life of a run's own thread: it sweeps each round, keeps the reader told, and ends the run.

use crate::{
    Heap, Host, Kernel, Limits, Run,
    sweep::Sweep,
    writer::{Writer, put_at, section_room, write_plain},
};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use sample_abi::{Counts, RecordKind, SectionKind, Sync, TimerCounts};
use zerocopy::FromZeros;

const MILLISECOND: u64 = 1_000_000;
/// Processes are looked at this often even if rounds are longer, as probes need their mappings.
const PASS_NS: u64 = 50 * MILLISECOND;
/// Without probes, a slow run does so only this often.
const SLOW_PASS_NS: u64 = 250 * MILLISECOND;
/// How long a round waits for a CPU whose timer is late.
const STRAGGLER_NS: u64 = 40 * MILLISECOND;
/// How long the end of a run waits for one.
const LAST_STRAGGLER_NS: u64 = 2000 * MILLISECOND;
const NOTIFY_NS: u64 = 100 * MILLISECOND;
const COUNTS_NS: u64 = 500 * MILLISECOND;

fn pass_ns<H: Heap>(run: &Run<H>) -> u64 {
    let is_slow = run.probes == 0 && !run.running_only && run.rounds.interval() >= NOTIFY_NS;
    if is_slow { SLOW_PASS_NS } else { PASS_NS }
}

/// The state of a run's own thread.
pub struct Sweeper<K: Kernel> {
    sweep: Sweep<K>,
    /// How many rounds are complete.
    rounds: u64,
    missed_rounds: u64,
    targets_gone: bool,
    /// When these were last done, in the run's time.
    passed: u64,
    notified: u64,
    counted: u64,
}

impl<K: Kernel> Sweeper<K> {
    /// A sweeper that knows of no thread.
    pub fn new(limits: &Limits) -> Option<Self> {
        Some(Self {
            sweep: Sweep::new(limits)?,
            rounds: 0,
            missed_rounds: 0,
            targets_gone: false,
            passed: 0,
            notified: 0,
            counted: 0,
        })
    }

    /// Serves the run until its last record is written, or it is abandoned.
    pub fn serve(&mut self, kernel: &K, host: &impl Host<K>, run: &Run<K::Heap>) {
        while !self.is_over(run, run.time(kernel.now())) {
            host.await_call(pass_ns(run));
            self.step(kernel, host, run, run.time(kernel.now()));
            self.sweep.pace.pay(kernel, host, run);
        }
        self.finish(kernel, host, run);
    }

    fn is_over(&self, run: &Run<K::Heap>, time: u64) -> bool {
        let end = run.rounds.deadline(run.rounds.slots).saturating_add(LAST_STRAGGLER_NS);
        self.targets_gone
            || run.stopping.load(Relaxed)
            || run.live_timers.load(Acquire) == 0
            || time > end
    }

    /// Does what is due at `time`.
    fn step(&mut self, kernel: &K, host: &impl Host<K>, run: &Run<K::Heap>, time: u64) {
        let mut rounds = run.arrivals.ready();
        if time > run.rounds.deadline(self.rounds).saturating_add(STRAGGLER_NS) {
            rounds = rounds.max(run.arrivals.begun());
        }
        if rounds > self.rounds || time >= self.passed + pass_ns(run) {
            self.pass(kernel, host, run, time, rounds);
        }
        if time >= self.counted + COUNTS_NS && self.write_counts(kernel, run) {
            self.counted = time;
        }
        if time >= self.notified + NOTIFY_NS.max(pass_ns(run)) || run.is_filling() {
            self.notified = time;
            host.notify_reader();
        }
    }

    /// Looks at every process and, if `rounds` is more than are complete, at every thread.
    fn pass(
        &mut self,
        kernel: &K,
        host: &impl Host<K>,
        run: &Run<K::Heap>,
        time: u64,
        rounds: u64,
    ) {
        let new_round = rounds > self.rounds;
        let pass = self.sweep.list(kernel, host, run, new_round && !run.running_only);
        self.passed = time;
        self.targets_gone = run.filter.ends_with_targets && pass.whole_list && !pass.has_target;
        if new_round && !run.running_only {
            self.sweep.settle(kernel, host, run, rounds - 1, self.rounds);
            self.missed_rounds += rounds - self.rounds - u64::from(pass.whole_list);
        }
        self.rounds = self.rounds.max(rounds);
        // The reader takes a sync to mean that every wait without an end goes on.
        if self.sweep.tell_ends(kernel, host, run) {
            write_plain(&run.waits, RecordKind::SYNC, &Sync { time, rounds: self.rounds });
        }
    }

    fn finish(&mut self, kernel: &K, host: &impl Host<K>, run: &Run<K::Heap>) {
        let time = run.time(kernel.now());
        run.stop();
        host.stop_timers();
        run.timers.iter().for_each(|timer| timer.skip_to(timer.schedule.due(time)));
        if !run.abandoned.load(Relaxed) {
            self.pass(kernel, host, run, run.time(kernel.now()), run.arrivals.begun());
        }
        let end = Sync { time: run.time(kernel.now()), rounds: self.rounds };
        let mut counted = false;
        // A reader that has stalled gets the last records when it comes back, or closes the device.
        while !run.abandoned.load(Relaxed) {
            counted = counted
                || self.sweep.tell_ends(kernel, host, run) && self.write_counts(kernel, run);
            // The kernel's handlers write with the tracker, so none of their records can follow.
            let write_end = |_: &mut _| {
                let is_written = write_plain(&run.waits, RecordKind::END, &end);
                run.finished.store(is_written, Release);
                is_written
            };
            if counted && host.with_tracker(write_end) {
                break;
            }
            host.notify_reader();
            host.await_call(PASS_NS);
        }
        run.finished.store(true, Release);
        host.notify_reader();
        self.sweep.pace.pay(kernel, host, run);
    }

    fn write_counts(&self, kernel: &K, run: &Run<K::Heap>) -> bool {
        let probes = run.probes.max(1);
        let room = section_room(probes * size_of::<TimerCounts>());
        let Some(mut record) = Writer::new(&run.waits, room) else { return false };
        record.section(SectionKind::TIMERS, |out| {
            // A probe's timers are next to each other, in the order of the probes.
            let mut timers = run.timers.iter().filter(|timer| timer.probe.is_some()).peekable();
            (0..probes).fold(0, |bytes, probe| {
                let mut total = TimerCounts::new_zeroed();
                while let Some(timer) = timers.next_if(|timer| timer.probe == Some(probe as u16)) {
                    timer.add_counts_to(&mut total);
                }
                bytes + put_at(out, bytes, &total)
            })
        });
        let counts = Counts {
            time: run.time(kernel.now()),
            rounds: self.rounds,
            missed_rounds: self.missed_rounds,
            waits_kept: self.sweep.ledger.kept(self.rounds),
            waits_dropped: self.sweep.ledger.dropped,
            events_dropped: run.events_dropped.load(Relaxed),
        };
        record.commit(RecordKind::COUNTS, &counts);
        true
    }
}
