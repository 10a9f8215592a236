//! Processes that are shorter than a tick, and waits that are shorter than a look.

use sample_vm_tests::{Case, Recording, Stacks, fixture, is_root, require, skip, with_stolen_time};
use std::{thread::sleep, time::Duration};

fn check_children(options: &[&str], sample_us: f64) {
    let (case, brief) = (Case::alone(), fixture!("brief"));
    let arguments = [options, &["--", &brief, "children", "3000"]].concat();
    let (recording, stolen) = with_stolen_time(|| case.record(&arguments));
    let stolen = stolen.as_micros() as f64 / sample_us;
    let (running, said) = (recording.json().stacks().running(), &recording.output);
    let own = running.count(|stack| u64::from(stack.pid) == said.fact("parent"));
    for (who, samples) in [("own_us", own), ("children_us", running.total() - own)] {
        let expected = said.fact(who) as f64 / sample_us;
        // Four standard deviations, and a tenth for the end of an exit, which no record shows.
        let error = 4.0 * expected.sqrt() + expected / 10.0 + 1.0;
        sample_vm_tests::measured(&format!("{who}: {samples} samples, for {expected:.0}"));
        let possible = expected - error..=expected + error + stolen;
        assert!(possible.contains(&(samples as f64)), "{who}: {samples}, not in {possible:?}");
    }
}

#[test]
fn short_processes_have_the_time_that_getrusage_gives() {
    check_children(&[], 10_000.0);
}

#[test]
fn short_processes_have_that_time_under_a_probe_too() {
    require!(is_root(), "root, to count time in the kernel");
    check_children(&["--probe", "profile-199"], 1e6 / 199.0);
}

/// The waits of ten runs of a second. No sampler reads a stack while the host has its CPU, so a
/// run with stolen time is left out, unread.
fn waits(case: &Case, brief: &str, arguments: &[&str]) -> Option<Stacks> {
    // A `sample` that was made nicer does not hurry.
    // SAFETY: the call touches no memory, and changes only this thread.
    assert_eq!(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, 0) }, 0);
    let program = case.start(brief, arguments).spinning();
    let undisturbed = (0..100).filter_map(|number| {
        let path = case.path(&format!("{number}.sample"));
        let (run, stolen) = with_stolen_time(|| {
            let run = case.start_run(&["record", "-o", &path, "-n", "100", "-p", &program.pid()]);
            sleep(Duration::from_secs(1));
            run
        });
        let read = || Recording { path, output: run.finish().succeeds() }.json().stacks();
        (stolen.as_millis() <= 20).then(read)
    });
    let runs = Vec::from_iter(undisturbed.take(10));
    if runs.len() < 5 {
        skip("CPUs that their host does not take away");
        return None;
    }
    Some(Stacks::from_iter(runs).only(|stack| stack.state != "running"))
}

#[test]
fn short_sleeps_have_whole_stacks() {
    require!(is_root(), "root");
    let Some(waits) = waits(&Case::alone(), &fixture!("brief"), &["naps"]) else { return };
    waits.measure_share(99, "a whole stack", |it| it.is_whole() && it.has(&["main", "nap"]));
}

#[test]
fn the_waits_of_a_busy_server_have_whole_stacks() {
    require!(is_root(), "root");
    let Some(waits) = waits(&Case::alone(), &fixture!("brief"), &["server", "4"]) else { return };
    let workers = waits.only(|stack| stack.tid != stack.pid);
    workers.measure_share(99, "a whole stack", |stack| stack.is_whole() && stack.has(&["serve"]));
}
