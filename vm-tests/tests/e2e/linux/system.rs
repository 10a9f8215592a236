//! Runs with no target.

use super::{Unprivileged, in_guest};
use crate::chain;
use sample_vm_tests::{Recording, Stack, fixture, measured};
use std::thread;

fn cpus() -> u64 {
    thread::available_parallelism().unwrap().get() as u64
}

#[test]
#[ignore = "samples the whole system"]
fn every_process_is_sampled_with_both_its_stacks() {
    let (case, path) = (in_guest(), fixture!("chain"));
    let sleeper = chain::start(&case, &path, &["sleep"]);
    let spinner = chain::start(&case, &path, &["spin"]);
    let report = case.record(&["-n", "200"]).json();
    let stacks = report.stacks();
    let of = |pid: u32| stacks.only(|stack| stack.pid == pid);
    measured(&format!("{:?} {:?}", report.timers, report.sweep));

    assert_eq!(of(sleeper.id()).total(), 200, "{stacks}");
    of(sleeper.id()).assert_all("both halves", |stack| {
        stack.is_whole() && stack.has(&chain::CALLS) && stack.has_kernel(&["hrtimer_nanosleep"])
    });
    of(spinner.id()).running().assert_share(99, "the chain", chain::is_spinning);
    assert!((190..=200).contains(&of(spinner.id()).total()), "{stacks}");
    assert_eq!(of(1).total(), 200, "init\n{stacks}");
    of(2).assert_all("a kernel thread", |stack| {
        stack.user.is_empty() && stack.truncated.is_none() && stack.has_kernel(&["kthreadd"])
    });
    let threads = report.processes.iter().flat_map(|process| &process.threads);
    assert!(threads.into_iter().all(|thread| thread.count <= 200), "{stacks}");
    assert_eq!(report.timers[0].attempted, 200 * cpus());
    assert!(of(0).running().total() > 0, "no CPU was ever idle\n{stacks}");
}

#[test]
#[ignore = "samples the whole system"]
fn processes_that_come_and_go_during_the_run_are_named() {
    let (case, hot) = (in_guest(), fixture!("hot-old"));
    let path = case.path("system.sample");
    let run = case.start_run(&["record", "-o", &path]);
    for _ in 0..10 {
        case.run(&hot, &["for", "100"]).succeeds();
    }
    run.signal(libc::SIGINT);
    let stacks = Recording { path, output: run.finish().succeeds() }.stacks();
    let hot = stacks.only(|stack| stack.has(&["main", "old_hot"]));
    let mut pids: Vec<u32> = hot.iter().map(|stack| stack.pid).collect();
    pids.dedup();
    assert_eq!(pids.len(), 10, "{stacks}");
}

#[test]
#[ignore = "samples the whole system"]
fn profile_fires_on_every_cpu_and_tick_on_one() {
    let (case, path) = (in_guest(), fixture!("chain"));
    let _spinners: Vec<_> = (0..cpus()).map(|_| chain::start(&case, &path, &["spin"])).collect();
    let recording = case.record(&["-n", "300", "--probe", "profile-97", "--probe", "tick-50"]);
    for (timer, due) in recording.json().timers.iter().zip([3 * 97 * cpus(), 3 * 50]) {
        measured(&format!("{due} slots due: {timer:?}"));
        assert!(timer.attempted.abs_diff(due) * 50 <= due && timer.kept * 4 >= due, "{timer:?}");
    }
    for (probe, due) in [("profile-97", cpus()), ("tick-50", 1)] {
        let report = recording.json_with(&["--probe", probe]);
        let cpus = report.rest["cpus"].as_array().expect("a list");
        let busy = cpus.iter().filter(|cpu| cpu["user"].as_f64() > Some(0.0)).count();
        assert_eq!(busy as u64, due, "{probe}: {cpus:?}");
    }
}

/// The timers of whole CPUs run on the wall clock, unlike those of a process.
#[test]
#[ignore = "samples the whole system"]
fn sampling_the_system_does_not_lock_step_with_periodic_work() {
    let case = in_guest();
    let program = case.start(&fixture!("timing"), &["periodic"]);
    let working = |stack: &Stack| stack.pid == program.id() && stack.state == "running";
    let counts: Vec<u64> =
        (0..5).map(|_| case.record(&["-n", "200"]).stacks().count(working)).collect();
    measured(&format!("of 200 rounds, with a tenth due: {counts:?}"));
    assert!(counts.iter().all(|count| (4..=70).contains(count)), "{counts:?}");
}

#[test]
#[ignore = "samples the whole system"]
fn with_no_target_a_user_gets_their_own_processes() {
    let (case, path) = (in_guest(), fixture!("chain"));
    let user = Unprivileged(&case);
    let _foreign = chain::start(&case, &path, &["sleep"]);
    let own = user.start(&path, &["sleep"]).asleep();
    let recording = user.record(&["-n", "50"]);
    recording.output.assert_says("other users' processes");
    let stacks = recording.stacks();
    assert_eq!(stacks.total(), 50, "{stacks}");
    stacks.assert_all("its own", |stack| stack.pid == own.id() && stack.has(&chain::CALLS));
}
