//! What all runs together leave of the machine.

use super::{Setting, sysctl};
use sample_vm_tests::{Case, Program, fixture, measured};
use std::time::{Duration, Instant};

/// This is of the timers, sweeps and readers, which outrank every program. Unwinding and writing
/// do not, and their share grows on a slow host, so they are put last. `bench starvation` has all.
#[test]
fn many_runs_at_the_top_rate_over_many_threads_leave_half_of_the_machine() {
    let case = Case::alone();
    let (crowd, chain) = (fixture!("crowd"), fixture!("chain"));
    let _room = Setting::new(&case, "kern.threads.max_threads_per_proc", 20_000);
    let _crowd = case.start(&crowd, &["10000"]);
    let cpus = sysctl(&case, "hw.ncpu");
    let run = |number| {
        let file = case.path(&format!("run{number}"));
        case.start_run(&["record", "-o", &file, "-s", "0.2", "--last", "1s"])
    };
    let runs = Vec::from_iter((0..cpus + 1).map(run));
    for run in &runs {
        // SAFETY: this takes no pointers.
        assert_eq!(unsafe { libc::setpriority(libc::PRIO_PROCESS, run.id() as _, 20) }, 0);
    }
    let spinners = Vec::from_iter((0..4 * cpus).map(|_| case.start(&chain, &["spin"])));
    let used = || spinners.iter().map(Program::cpu_time).sum::<Duration>();

    // The median, as each run first has 10,000 stacks to unwind, at the priority of any program.
    let mut shares = [(); 15].map(|()| {
        let (began, used_before) = (Instant::now(), used());
        std::thread::sleep(Duration::from_secs(2));
        (used() - used_before).div_duration_f64(began.elapsed()) / cpus as f64
    });
    let in_order = format!("{shares:.2?}");
    shares.sort_by(f64::total_cmp);
    let share = shares[shares.len() / 2];
    measured(&format!("{} runs left {:.0}% of {cpus} CPUs: {in_order}", runs.len(), 100.0 * share));
    assert!(!runs.iter().any(Program::has_exited));
    assert!(share >= 0.5);
}
