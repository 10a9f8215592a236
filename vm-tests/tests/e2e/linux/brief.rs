//! Processes that are shorter than a tick, and waits that are shorter than a look.

use sample_vm_tests::{Case, Stacks, fixture, is_root, require};

fn check_children(options: &[&str], sample_us: f64) {
    let (case, brief) = (Case::alone(), fixture!("brief"));
    let recording = case.record(&[options, &["--", &brief, "children", "3000"]].concat());
    let (running, said) = (recording.json().stacks().running(), &recording.output);
    let own = running.count(|stack| u64::from(stack.pid) == said.fact("parent"));
    for (who, samples) in [("own_us", own), ("children_us", running.total() - own)] {
        let expected = said.fact(who) as f64 / sample_us;
        // Four standard deviations, and a tenth for the end of an exit, which no record shows.
        let error = 4.0 * expected.sqrt() + expected / 10.0 + 1.0;
        sample_vm_tests::measured(&format!("{who}: {samples} samples, for {expected:.0}"));
        assert!((samples as f64 - expected).abs() <= error, "{who}: {samples}, not {expected}");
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

fn waits(case: &Case, brief: &str, arguments: &[&str]) -> Stacks {
    // A `sample` that was made nicer does not hurry.
    // SAFETY: the call touches no memory, and changes only this thread.
    assert_eq!(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, 0) }, 0);
    let program = case.start(brief, arguments).spinning();
    let stacks = case.record(&["-n", "1000", "-p", &program.pid()]).json().stacks();
    stacks.only(|stack| stack.state != "running")
}

#[test]
fn short_sleeps_have_whole_stacks() {
    require!(is_root(), "root");
    waits(&Case::alone(), &fixture!("brief"), &["naps"]).measure_share(
        99,
        "a whole stack",
        |stack| stack.is_whole() && stack.has(&["main", "nap"]),
    );
}

#[test]
fn the_waits_of_a_busy_server_have_whole_stacks() {
    require!(is_root(), "root");
    let waits = waits(&Case::alone(), &fixture!("brief"), &["server", "4"]);
    let workers = waits.only(|stack| stack.tid != stack.pid);
    workers.measure_share(99, "a whole stack", |stack| stack.is_whole() && stack.has(&["serve"]));
}
