//! No recording is lost on its way out, and a slow way out costs no samples.

use sample_vm_tests::{
    Case, Program, Recording, fixture, json, measured, sample_command, skip, wait_until,
};
use std::{
    fs::{self, File, OpenOptions},
    io::{Read, Write},
    net::TcpListener,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

fn report_of(case: &Case, path: &str) -> json::Report {
    json::Report::parse(&case.sample(&["report", path, "--format", "json"]).succeeds().stdout)
}

/// A busy machine can cost a few sweeps. A recorder that is held up misses them all.
#[track_caller]
fn assert_saw_all(report: &json::Report) {
    let sweep = &report.sweep;
    measured(&format!("missed {} of {} sweeps", sweep.missed_rounds, sweep.rounds));
    // A virtual CPU that its host holds up misses its timer, and so that round's sweep.
    let timer = &report.timers[0];
    assert!(sweep.missed_rounds <= sweep.rounds / 10 + timer.missed, "{sweep:?} {timer:?}");
    assert_eq!(report.timers[0].dropped, 0);
}

#[test]
fn a_second_recorder_is_refused_and_the_first_outlives_the_removal_of_its_file() {
    let case = Case::new();
    let (program, path) = (case.start(&fixture!("chain"), &["sleep"]), case.path("run.sample"));
    let arguments = ["record", "-o", &path, "-p", &program.pid()];
    let first = case.start_run(&arguments);
    case.sample(&arguments).exits_with(1).assert_says("another run");
    wait_until("a second is in the file", || fs::metadata(&path).unwrap().len() > 0);
    fs::remove_file(&path).unwrap();
    first.signal(libc::SIGTERM);
    let report = Recording { path, output: first.finish().succeeds() }.json();
    assert!(!report.cut_short && report.rounds >= 50 && report.total > 0);
}

#[test]
fn a_dash_records_to_standard_output() {
    let case = Case::new();
    let (program, sample) = (case.start(&fixture!("chain"), &["sleep"]).asleep(), sample_command());
    let script = r#""$0" record -o - -n 20 -p "$1" | "$0" report - --format json"#;
    let arguments = ["-c", script, sample.get_program().to_str().unwrap(), &program.pid()];
    assert_eq!(json::Report::parse(&case.run("sh", &arguments).succeeds().stdout).total, 20);
    assert!(!Path::new(&case.path("-")).exists());
}

#[test]
fn the_sampling_goes_on_while_the_output_is_stuck() {
    let case = Case::alone();
    let (program, pipe) = (case.start(&fixture!("chain"), &["spin"]), case.path("pipe"));
    case.run("mkfifo", &[&pipe]).succeeds();
    let mut options = OpenOptions::new();
    let mut plug =
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open(&pipe).unwrap();
    let filled = std::iter::from_fn(|| plug.write(&[0]).ok()).count();

    let run = case.start_run(&["record", "-o", &pipe, "-n", "300", "-p", &program.pid()]);
    run.wait_for_stderr("lateness");
    run.wait_for_stderr("Writing the result");
    let (mut reader, mut bytes) = (File::open(&pipe).unwrap(), Vec::new());
    drop(plug);
    reader.read_to_end(&mut bytes).unwrap();
    let path = case.path("run.sample");
    fs::write(&path, &bytes[filled..]).unwrap();
    let report = Recording { path, output: run.finish().succeeds() }.json();
    assert_eq!(report.rounds, 300);
    assert_saw_all(&report);
}

#[test]
fn a_stall_is_written_promptly_and_costs_no_sweeps() {
    let case = Case::alone();
    let program = case.start(&fixture!("blockers"), &["stall"]).asleep();
    let path = case.path("window.sample");
    let run = case.start_run(&[
        "record",
        "-o",
        &path,
        "-p",
        &program.pid(),
        "--last",
        "5s",
        "--stall",
        "2",
    ]);
    program.cue();
    let began = Instant::now();
    run.wait_for_stderr("wrote");
    let seconds = began.elapsed().as_secs_f64();
    measured(&format!("the window came {seconds:.1} s after the stall began"));
    let stacks = report_of(&case, &path).stacks();
    assert!(stacks.count(|stack| stack.has(&["stall"])) >= 150, "{stacks}");

    // This window covers the time in which the first was named and written.
    sleep(Duration::from_secs(3));
    run.signal(libc::SIGTERM);
    let report = Recording { path: path.clone(), output: run.finish().succeeds() }.json();
    assert_saw_all(&report);
    let first = report_of(&case, &format!("{path}.1"));
    assert!(!first.notices.iter().any(|line| line.contains("before all its names")));
}

#[test]
fn slow_naming_costs_no_sweeps_and_shows_its_progress() {
    if cfg!(target_os = "linux") && Command::new("curl").arg("--version").output().is_err() {
        return skip("curl");
    }
    let case = Case::alone();
    let stripped = case.install(&fixture!("symbols-only-id"), "stripped");
    let program = case.start(&stripped, &["sleep"]).asleep();
    // A server of debug files that never answers holds up the naming.
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let path = case.path("run.sample");
    let mut command = sample_command();
    command.args(["record", "-o", &path, "-n", "300", "-p", &program.pid()]);
    command.env("DEBUGINFOD_URLS", format!("http://{}", server.local_addr().unwrap()));
    command.env("DEBUGINFOD_CACHE_PATH", case.path("cache")).env("DEBUGINFOD_TIMEOUT", "600");
    let run = Program::spawn(&mut command);
    // It takes a first segment that has ended for the final names to be sought in mid-run.
    wait_until("a second is in the file", || fs::metadata(&path).is_ok_and(|it| it.len() > 0));
    run.signal(libc::SIGUSR1);
    run.wait_for_stderr("Naming the frames in");
    let waiting = report_of(&case, &path);
    assert_eq!((waiting.rounds, waiting.cut_short), (300, true));
    assert_saw_all(&waiting);
    drop(server);
    let report = Recording { path, output: run.finish().succeeds() }.json();
    report.stacks().assert_all("names", |stack| stack.has(&["inner", "doze"]));
}
