//! However a run ends, what it gathered is not lost.

use crate::chain::{self, CALLS};
use sample_vm_tests::{
    Case, Program, Recording, fixture, sample_command, text::Report, wait_until,
};
use std::{fs, path::Path, thread::sleep, time::Duration};

#[test]
fn a_signal_in_mid_run_still_gives_the_report() {
    let case = Case::new();
    let program = chain::start(&case, &fixture!("chain"), &["sleep"]);
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let path = case.path("signalled.sample");
        let report = case.start_run(&["-S", "-n", "100000", "-p", &program.pid()]);
        let record = case.start_run(&["record", "-o", &path, "-p", &program.pid()]);
        sleep(Duration::from_millis(500));
        report.signal(signal);
        record.signal(signal);

        let report = Report::parse(&report.finish().succeeds().stdout);
        assert!(report.process(program.id()).threads[0].count(&CALLS) >= 10, "{}", report.text);
        let record = Recording { path, output: record.finish().succeeds() }.json();
        assert!(!record.cut_short);
        record.stacks().assert_all("the chain", |stack| stack.has(&CALLS));
    }
}

#[test]
fn ctrl_c_ends_a_command_and_still_gives_its_report() {
    let case = Case::new();
    let run = case.spawn_sample(&["-S", "--", &fixture!("chain"), "sleep"]).ready();
    sleep(Duration::from_millis(500));
    run.signal_group(libc::SIGINT);
    let report = Report::parse(&run.finish().exits_with(128 + libc::SIGINT).stdout);
    let threads = report.processes.iter().flat_map(|process| &process.threads);
    assert!(threads.map(|thread| thread.count(&CALLS)).sum::<u64>() >= 10, "{}", report.text);
}

#[test]
fn a_closed_pipe_is_quiet_and_spoils_no_file() {
    let case = Case::new();
    // A report of these stacks is more than a pipe holds. Deeper ones would be folded.
    let fixture = fixture!("chain");
    let programs = [(); 4].map(|()| chain::start(&case, &fixture, &["sleep", "200"]));
    let pids = programs.each_ref().map(|program| format!("-p{}", program.pid()));
    let run = [&["-n", "10"][..], &pids.each_ref().map(String::as_str)].concat();
    let sample = sample_command();
    let in_pipeline = |arguments: &[&str]| {
        let script = r#"{ "$@"; echo "code=$?" >&2; } | head -1"#;
        let start = ["-c", script, "sh", sample.get_program().to_str().unwrap()];
        case.run("sh", &[&start[..], arguments].concat()).succeeds()
    };

    let recording = case.record(&run);
    let whole = recording.report(&[]);
    assert!(whole.stdout.len() > 128 * 1024, "{}", whole.stdout.len());
    let output = in_pipeline(&["report", &recording.path]);
    assert_eq!(output.stderr, format!("{}code=0\n", whole.stderr));
    assert_eq!(output.stdout.lines().next(), whole.stdout.lines().next());

    let said = in_pipeline(&run).stderr;
    assert!(said.ends_with("code=0\n") && !said.to_lowercase().contains("pipe"), "{said}");

    // Here it is the command that meets the closed pipe, and SIGPIPE ends it as usual.
    let path = case.path("piped.sample");
    let script = format!("{} for 200; exec yes", fixture!("hot-old"));
    let output = in_pipeline(&["record", "-o", &path, "--", "sh", "-c", &script]);
    assert!(!output.stderr.contains("yes:"), "{}", output.stderr);
    let stacks = Recording { path, output }.stacks();
    assert!(stacks.count(|stack| stack.has(&["old_hot"])) >= 5, "{stacks}");
}

#[test]
fn a_command_that_fails_or_is_killed_passes_on_its_status_and_still_has_its_profile() {
    let hot = fixture!("hot-old");
    let case = Case::new();
    for (ending, code) in [("exit 3", 3), ("kill -9 $$", 128 + 9)] {
        let (path, script) = (case.path("failed.sample"), format!("{hot} for 200; {ending}"));
        case.sample(&["--", "sh", "-c", ending]).exits_with(code);
        let output = case.sample(&["record", "-o", &path, "--", "sh", "-c", &script]);
        let recording = Recording { path, output: output.exits_with(code) };
        let stacks = recording.stacks();
        assert!(stacks.count(|stack| stack.has(&["old_hot"])) >= 5, "{stacks}");
        recording.output.assert_says("sh");
    }
}

#[test]
fn a_command_that_ends_before_the_first_tick_gives_valid_empty_reports() {
    let case = Case::new();
    let recording = case.record(&["-s", "3600000", "--probe", "profile-1h", "--", "true"]);
    assert_eq!(recording.json().total, 0, "{}", recording.stacks());
    recording.output.assert_says("no samples");
    assert_eq!(recording.folded().total(), 0);
    for format in ["text", "svg", "html", "pprof", "firefox"] {
        let report = recording.report(&["--format", format, "-o", &case.path(format)]);
        report.assert_says("no samples");
        assert!(fs::metadata(case.path(format)).unwrap().len() > 0, "{format}");
    }
}

#[test]
fn a_recording_cut_short_by_kill_9_opens_with_a_warning() {
    let case = Case::new();
    let program = chain::start(&case, &fixture!("chain"), &["sleep"]);
    let path = case.path("killed.sample");
    let run = case.start_run(&["record", "-o", &path, "-p", &program.pid()]);
    wait_until("two seconds are in the file", || rounds_in(&case, &path) >= 200);
    // Names come from another thread, which a busy machine can hold up.
    wait_until("names are in the file", || {
        case.sample(&["report", &path]).stdout.contains(CALLS[1])
    });
    run.signal(libc::SIGKILL);

    let recording = Recording { path, output: run.finish() };
    let report = recording.json();
    assert!(report.cut_short);
    assert!(report.total >= 200 && report.total == report.rounds, "{}", report.stacks());
    report.stacks().assert_all("names", |stack| stack.has(&CALLS));
    recording.report(&[]).assert_says("cut short");
}

#[test]
#[cfg(target_os = "freebsd")]
fn a_recording_cut_short_by_a_full_disk_opens_with_a_warning() {
    let case = Case::new();
    let program = chain::start(&case, &fixture!("chain"), &["spin"]);
    let (disk, path) = (case.path("disk"), case.path("disk/full.sample"));
    case.run("mount", &["-t", "tmpfs", "-o", "size=1m", "none", &disk]).succeeds();
    let run =
        case.start_run(&["record", "-o", &path, "--probe", "profile-997", "-p", &program.pid()]);
    wait_until("a second is in the file", || rounds_in(&case, &path) >= 100);
    case.run("dd", &["if=/dev/zero", &format!("of={disk}/filler"), "bs=4k"]).exits_with(1);

    let recording = Recording { path, output: run.finish().exits_with(1) };
    recording.output.assert_says("No space left");
    let report = recording.json();
    assert!(report.cut_short && report.rounds >= 100 && report.total > 0);
    recording.report(&[]).assert_says("cut short");
    case.run("umount", &[&disk]).succeeds();
}

/// The rounds in a capture file that may be missing or unfinished.
fn rounds_in(case: &Case, path: &str) -> u64 {
    sleep(Duration::from_millis(400));
    let output = case.sample(&["report", path, "--format", "json"]);
    match output.status.success() {
        true => sample_vm_tests::json::Report::parse(&output.stdout).rounds,
        false => 0,
    }
}

fn flight_recorder(case: &Case, program: &Program, options: &[&str]) -> (Program, String) {
    let path = case.path("window.sample");
    let start = ["record", "-o", &path, "-p", &program.pid(), "--last"];
    (case.start_run(&[&start[..], options].concat()), path)
}

/// A capture file that a run which is still going has written.
fn written(case: &Case, path: &str) -> Recording {
    wait_until("the window is written", || Path::new(path).exists());
    let window = Recording { path: path.into(), output: case.run("true", &[]) };
    wait_until("it is written again, with its names", || {
        !window.json().notices.iter().any(|line| line.contains("before all its names"))
    });
    window
}

#[test]
fn last_keeps_only_its_window_and_writes_it_on_sigusr1_and_on_exit() {
    let case = Case::new();
    let program = case.start(&fixture!("timing"), &["phases"]).spinning();
    let (run, path) = flight_recorder(&case, &program, &["1s"]);
    program.spin_for_ms(500);
    assert!(!Path::new(&path).exists(), "written before it was asked for");
    run.signal(libc::SIGUSR1);
    let stacks = written(&case, &path).stacks().only(|stack| stack.has(&["phases"]));
    stacks.assert_all("the first phase", |stack| stack.has(&["early"]));

    program.cue();
    program.spin_for_ms(50);
    sleep(Duration::from_secs(3));
    assert!(!run.has_exited(), "SIGUSR1 ended the run");
    run.signal(libc::SIGTERM);
    let report = Recording { path, output: run.finish().succeeds() }.json();
    let stacks = report.stacks();
    stacks.only(|stack| stack.has(&["phases"])).assert_all("the second", |s| s.has(&["late"]));
    // The main thread has slept since before the window began.
    let slept = stacks.count(|stack| stack.has(&["await_cue"]));
    assert!((95..=105).contains(&slept), "{stacks}");
}

#[test]
fn stall_writes_the_window_for_an_uninterruptible_wait_only() {
    let case = Case::new();
    let program = case.start(&fixture!("blockers"), &["stall"]).asleep();
    let (run, path) = flight_recorder(&case, &program, &["30s", "--stall", "0.5"]);
    sleep(Duration::from_secs(2));
    assert!(!Path::new(&path).exists(), "an ordinary sleep counted as a stall");

    program.cue();
    let stacks = written(&case, &path).stacks();
    stacks
        .only(|stack| stack.has(&["stall"]) && stack.state == "sleeping")
        .assert_all("uninterruptible", |stack| {
            stack.wait.as_ref().is_some_and(|wait| !wait.interruptible)
        });
    assert!(!run.has_exited(), "the stall ended the run");
}
