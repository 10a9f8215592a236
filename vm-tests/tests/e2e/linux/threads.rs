//! Threads in odd states, and lost records.

use super::state_of;
use crate::chain;
use sample_vm_tests::{Case, Program, Recording, Stack, fixture, require, wait_until};
use std::{
    path::Path,
    thread,
    time::{Duration, Instant},
};

/// Records a process until `meanwhile` has returned, and for a second more.
fn record_while(case: &Case, program: &Program, meanwhile: impl FnOnce(&Program)) -> Recording {
    let path = case.path("run.sample");
    let run = case.start_run(&["record", "-o", &path, "-p", &program.pid()]);
    meanwhile(&run);
    thread::sleep(Duration::from_secs(1));
    run.signal(libc::SIGINT);
    Recording { path, output: run.finish().succeeds() }
}

#[test]
fn a_wait_that_began_before_the_run_has_its_age_and_system_call() {
    require!(Path::new("/proc/self/sched").exists(), "a kernel with CONFIG_SCHED_DEBUG");
    let (case, chain, began) = (Case::new(), fixture!("chain"), Instant::now());
    let program = chain::start(&case, &chain, &["sleep"]);
    thread::sleep(Duration::from_secs(2));
    let stacks = case.stacks_of(&program, 10);
    let possible = 1_900_000_000..began.elapsed().as_nanos() as u64;
    stacks.assert_all(&format!("an age in {possible:?}"), |stack| {
        let wait = stack.wait.as_ref().expect("a wait");
        wait.age_ns.is_some_and(|age| possible.contains(&age))
            && wait.syscall.as_deref() == Some("clock_nanosleep")
            && wait.interruptible
    });
}

#[test]
fn threads_that_switch_all_the_time_count_once_in_each_round() {
    let case = Case::alone();
    let program = case.start(&fixture!("timing"), &["crowd", "6"]).spinning();
    let report = case.record(&["-n", "200", "-p", &program.pid()]).json();
    let (threads, timer) = (&report.processes[0].threads, &report.timers[0]);
    assert!(threads.iter().all(|thread| thread.count <= 200), "{}", report.stacks());
    let lost = timer.dropped + timer.missed + report.sweep.dropped;
    assert_eq!(report.total + lost, 200 * threads.len() as u64, "{}", report.stacks());
}

#[test]
fn threads_are_sampled_after_their_main_thread_has_exited() {
    let case = Case::new();
    let program = case.start(&fixture!("linux"), &["orphans"]);
    let (pid, orphan) = (program.id(), program.fact("orphan"));
    wait_until("only the orphan is left", || {
        state_of(pid, pid.into()) == 'Z' && state_of(pid, orphan) == 'S'
    });
    let stacks = case.stacks_of(&program, 50);
    assert_eq!(stacks.total(), 50, "{stacks}");
    stacks.assert_all("the orphan", |stack| stack.has(&["orphan", "parked", "hold_for_good"]));
}

#[test]
fn an_exec_by_a_second_thread_ends_all_the_old_ones() {
    let case = Case::new();
    let program = case.start(&fixture!("linux"), &["exec", &fixture!("chain"), "sleep"]).asleep();
    let report = record_while(&case, &program, |_| program.cue()).json();
    let stacks = report.stacks();
    let new = stacks.only(|stack| stack.process == "chain");
    new.assert_share(50, "the new program", |stack| stack.has(&chain::CALLS));
    let old = stacks.count(|stack| stack.process != "chain");
    assert!(old <= 2 * (report.rounds - new.total()), "{stacks}");
}

#[test]
fn after_a_flood_of_switches_is_lost_the_run_finds_its_threads_again() {
    let case = Case::alone();
    let program = case.start(&fixture!("linux"), &["chatter"]).asleep();
    let recording = record_while(&case, &program, |run| {
        run.stop();
        program.cue();
        program.fact("newcomer");
        run.signal(libc::SIGCONT);
    });
    recording.output.assert_says("lost");
    let report = recording.json();
    assert!(report.sweep.dropped > 0, "{:?}", report.sweep);
    let stacks = report.stacks();
    let is_parked = |stack: &Stack| stack.has(&["newcomer", "parked"]);
    stacks.of_thread(program.fact("newcomer")).assert_share(90, "the new thread", is_parked);
    assert!(stacks.count(|stack| stack.has(&["chatter", "hold_for_good"])) >= 5, "{stacks}");
}
