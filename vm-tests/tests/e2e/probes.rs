//! `--probe`.

use crate::chain;
use sample_vm_tests::{Case, fixture, json::Probe, measured};

#[test]
fn bad_probe_names_are_refused_by_name() {
    let case = Case::new();
    for name in [
        "profile-0",
        "profile-5001",
        "tick-199us",
        "profile-99999999999999999999",
        "tick-9999999999999d",
        "profile-10parsec",
        "tock-10",
        "profile-",
    ] {
        let output = case.sample(&["record", "-o", "never", "--probe", name, "--", "true"]);
        output.exits_with(2).assert_says(name);
    }
    assert!(!std::path::Path::new(&case.path("never")).exists());
}

#[test]
fn the_usual_probes_and_the_limits_are_listed() {
    let listing = Case::new().sample(&["probes"]).succeeds().stdout;
    let words: Vec<_> = listing.split(|c: char| !c.is_alphanumeric() && c != '-').collect();
    let profiles = [97, 199, 499, 997, 1999, 4001, 4999].map(|hz| format!("profile-{hz}"));
    let ticks = [1, 10, 100, 500, 1000, 5000].map(|hz| format!("tick-{hz}"));
    for word in profiles.iter().chain(&ticks).map(String::as_str).chain(["5000", "1000"]) {
        assert!(words.contains(&word), "no {word} in\n{listing}");
    }
}

#[test]
fn probes_run_side_by_side_and_are_never_added_up() {
    let case = Case::alone();
    let program = chain::start(&case, &fixture!("chain"), &["spin"]);
    let probes = ["--probe", "profile-499", "--probe", "profile-20MS", "--probe", "tick-1sec"];
    let recording =
        case.record(&[&probes[..], &["-v", "-n", "200", "-p", &program.pid()]].concat());
    recording.output.assert_says("Hz");
    if cfg!(target_os = "freebsd") {
        recording.output.assert_says("late");
    }

    let report = recording.json();
    let intervals: Vec<_> = report.probes.iter().map(|probe| probe.interval_ns).collect();
    assert_eq!(intervals, [2_004_008, 20_000_000, 1_000_000_000]);
    assert_eq!(report.probes[0], Probe { name: "profile-499".into(), interval_ns: 2_004_008 });
    assert_eq!(report.sweep.rounds, 200, "the sweep keeps its own interval");
    assert_eq!(report.stacks().running().total(), report.timers[0].kept, "one probe's samples");

    let [fast, slow] = [0, 1].map(|at| {
        let options = ["--probe", &report.probes[at].name, "--state", "running"];
        let stacks = recording.json_with(&options).stacks();
        stacks.assert_share(99, "the true chain", chain::is_spinning);
        assert_eq!(stacks.total(), report.timers[at].kept);
        stacks.total()
    });
    // Ten to one, but a late timer costs the faster probe more.
    let missed = report.timers[0].missed;
    assert!(fast <= slow * 15 && fast + missed >= slow * 6, "{:?}", report.timers);
    case.sample(&["report", &recording.path, "--probe", "tick-7"]).assert_says("tick-7");
}

#[cfg(target_os = "freebsd")]
#[test]
fn profile_fires_on_every_cpu_and_tick_on_one() {
    let case = Case::alone();
    let cpus = std::thread::available_parallelism().unwrap().get() as u64;
    let program = chain::start(&case, &fixture!("chain"), &["sleep"]);
    let probes = ["--probe", "profile-997", "--probe", "tick-100"];
    let report = case.record(&[&probes[..], &["-n", "300", "-p", &program.pid()]].concat()).json();
    for (timer, due) in report.timers.iter().zip([3 * 997 * cpus, 3 * 100]) {
        measured(&format!("{due} slots due: {timer:?}"));
        assert!(timer.attempted.abs_diff(due) * 50 <= due, "{timer:?}, not {due}");
        assert!((timer.kept + timer.other) * 4 >= due, "few slots fired: {timer:?}");
    }
}

/// Linux's timers run only while the target does.
#[cfg(target_os = "linux")]
#[test]
fn a_probe_fires_at_its_rate_in_the_targets_cpu_time() {
    let case = Case::alone();
    let command = ["--probe", "profile-997", "--", &fixture!("hot-old"), "for", "1000"];
    let (recording, stolen) = sample_vm_tests::with_stolen_time(|| case.record(&command));
    let timer = &recording.json().timers[0];
    measured(&format!("997 slots due, {stolen:?} stolen: {timer:?}"));
    let possible = 897..=1097 + stolen.as_millis() as u64;
    assert!(possible.contains(&(timer.kept + timer.dropped + timer.missed)), "{timer:?}");
}
