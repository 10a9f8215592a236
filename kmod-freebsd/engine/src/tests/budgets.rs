//! What timers and sweeps leave of the machine.

use super::{
    mock::{Mock, State, Thread},
    rounds::{LIMITS, ORIGIN, new_run, settings},
};
use crate::*;
use std::cell::{Cell, RefCell};

const SECOND: u64 = 1_000_000_000;

#[test]
fn timers_that_are_slower_than_their_interval_share_a_sixth_of_the_cpu() {
    let (kernel, budget) = (Mock::default(), TimerBudget::new());
    let runs = [(); 3].map(|()| new_run(&settings(200_000, 5000)));
    kernel.clock_cost.set(500_000);
    let mut next = runs.each_ref().map(|run| run.begin(ORIGIN).next().map(|timer| timer.1));
    let mut busy = 0;
    while let Some((deadline, index)) = (0..3).filter_map(|index| Some((next[index]?, index))).min()
    {
        kernel.now.set(deadline.max(kernel.now.get().saturating_sub(500_000)));
        let fired = runs[index].fire(&kernel, 0, &kernel.current(), &budget);
        (next[index], busy) = (fired.next, busy + fired.took_ns);
    }
    assert!((SECOND * 15 / 100..SECOND * 19 / 100).contains(&busy), "{busy} ns of a second");
}

#[test]
fn sweeps_that_never_run_out_of_work_take_turns_within_one_share() {
    for (cpus, share) in [(1, 5), (2, 3), (256, 2)] {
        let (budget, mut now) = (SweepBudget::new(), ORIGIN);
        let (mut resume, mut worked) = ([0; 16], [0; 16]);
        while now < ORIGIN + 10 * SECOND {
            let next = (0..16).min_by_key(|&index| resume[index]).unwrap();
            now = now.max(resume[next]) + 1_000_000;
            worked[next] += 1_000_000;
            resume[next] = budget.charge(now, 1_000_000, cpus);
        }
        let (total, allowed) = (worked.iter().sum::<u64>(), 10 * SECOND / share);
        assert!(total.abs_diff(allowed) < allowed / 40, "{total} ns on {cpus} CPUs");
        assert!(worked.iter().all(|&own| own > total / 17), "{worked:?}");
    }
}

/// A machine on which only inspections take CPU time.
struct Slow {
    kernel: Mock,
    run: Run<Mock>,
    tracker: RefCell<Tracker<Mock>>,
    budget: SweepBudget,
    /// The CPU time at the last pause, and the most between two.
    stretch: Cell<(u64, u64)>,
}

impl Host<Mock> for Slow {
    fn own_tid(&self) -> u32 {
        1
    }
    fn cpu_time(&self) -> u64 {
        self.kernel.inspections.get() as u64 * self.kernel.inspection_cost.get()
    }
    fn budget(&self) -> &SweepBudget {
        &self.budget
    }
    fn with_tracker<R>(&self, work: impl FnOnce(&mut Tracker<Mock>) -> R) -> R {
        work(&mut self.tracker.borrow_mut())
    }
    fn await_call(&self, _: u64) {
        let fired = self.run.fire(&self.kernel, 0, &self.kernel.current(), &TimerBudget::new());
        self.kernel.now.set(fired.next.unwrap_or(self.kernel.now.get()));
    }
    fn pause(&self, ns: u64) {
        let (last, longest) = self.stretch.get();
        self.stretch.set((self.cpu_time(), longest.max(self.cpu_time() - last)));
        self.kernel.now.set(self.kernel.now.get() + ns);
    }
    fn stop_timers(&self) {}
    fn notify_reader(&self) {}
}

/// Sweeps a crowd of parked threads. Also gives when it began.
fn sweep(threads: usize, rounds: u64, inspection_ns: u64, refusals: usize) -> (Slow, u64) {
    let limits = Limits { max_threads: threads as u32, ring_kb: 4096, ..LIMITS };
    let start = &settings(SECOND, rounds);
    let run = Run::new(&Request { start, pids: &[], probes: &[], cpus: &[0], limits, seed: 0 });
    let (run, kernel) = (run.unwrap(), Mock::default());
    let began = run.begin(ORIGIN).next().unwrap().1;
    kernel.now.set(began);
    kernel.inspection_cost.set(inspection_ns);
    kernel.refusals.set(refusals);
    kernel.threads.replace(vec![Thread { state: State::Asleep(0, 0), switches: 1 }; threads]);
    let tracker = RefCell::new(Tracker::new(&limits).unwrap());
    let host = Slow { kernel, run, tracker, budget: SweepBudget::new(), stretch: Cell::default() };
    Sweeper::new(&limits).unwrap().serve(&host.kernel, &host, &host.run);
    (host, began)
}

#[test]
fn a_long_list_of_threads_is_read_in_short_holds_and_none_is_missed() {
    const THREADS: usize = 10_000;
    for refusals in 0..3 {
        let (Slow { kernel, .. }, _) = sweep(THREADS, 3, 0, refusals);
        assert_eq!((kernel.inspections.get(), kernel.refusals.get()), (THREADS, 0));
        // The mock looks at each thread twice.
        assert!(kernel.most_peeks_in_a_hold.get() < THREADS, "{:?}", kernel.most_peeks_in_a_hold);
    }
}

#[test]
fn a_machine_that_is_stopped_during_a_sweep_costs_no_long_rest() {
    let (host, began) = sweep(1, 1, 30 * SECOND, 0);
    assert_eq!(host.cpu_time(), 30 * SECOND);
    let rest = host.kernel.now.get() - began - 30 * SECOND;
    assert!((SECOND..SECOND * 5 / 4).contains(&rest), "{rest} ns");
}

#[test]
fn one_long_sweep_rests_on_its_way() {
    const THREADS: usize = 10_000;
    let (host, began) = sweep(THREADS, 1, 100_000, 0);
    assert_eq!((host.kernel.inspections.get(), host.cpu_time()), (THREADS, SECOND));
    let took = host.kernel.now.get() - began;
    assert!(took.abs_diff(5 * SECOND) < SECOND / 5, "{took} ns");
    assert!(host.stretch.get().1 < 30_000_000, "{:?}", host.stretch);
}
