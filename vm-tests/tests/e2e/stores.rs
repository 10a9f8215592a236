//! `sample record --dir`, and reports of what it stored.

use crate::file_systems::{Mount, NEEDS_MOUNTS, can_mount};
use sample_vm_tests::{
    Case, Program, fixture, is_root, json::Report, measured, require, sample_command, wait_until,
};
use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

fn start(case: &Case, store: &str, program: &Program, options: &[&str]) -> Program {
    case.start_run(&[&["record", "--dir", store, "-p", &program.pid()], options].concat())
}

fn report(case: &Case, store: &str, options: &[&str]) -> Option<Report> {
    let output = case.sample(&[&["report", store, "--format", "json"], options].concat());
    output.status.success().then(|| Report::parse(&output.stdout))
}

fn seconds(report: Option<Report>) -> f64 {
    report.map_or(0.0, |it| it.duration_ns as f64 / 1e9)
}

fn wait_for_seconds(case: &Case, store: &str, least: f64) {
    wait_until("the store has grown", || {
        sleep(Duration::from_millis(500));
        seconds(report(case, store, &[])) >= least
    });
}

fn gaps(report: &Report) -> &[serde_json::Value] {
    report.rest["gaps"].as_array().unwrap()
}

#[test]
fn a_store_outlives_kill_9_and_a_restart_goes_on_in_it() {
    let case = Case::alone();
    let (program, store) =
        (case.start(&fixture!("chain"), &["sleep"]).asleep(), case.path("store"));
    let (first, began) = (start(&case, &store, &program, &[]), Instant::now());
    case.sample(&["record", "--dir", &store, "-p", &program.pid()])
        .exits_with(1)
        .assert_says("another run");
    wait_for_seconds(&case, &store, 4.0);
    sleep(Duration::from_secs(3));
    first.signal_group(libc::SIGKILL);
    let ran = began.elapsed().as_secs_f64();
    let kept = seconds(report(&case, &store, &[]));
    measured(&format!("kill -9 after {ran:.1} s left {kept:.1} s"));
    assert!(kept >= ran - 10.0);

    start(&case, &store, &program, &["--duration", "2"]).finish().succeeds();
    let whole = report(&case, &store, &[]).unwrap();
    assert_eq!((gaps(&whole).len(), whole.interval_ns, whole.cut_short), (1, 100_000_000, false));
    assert!(whole.total.abs_diff(whole.rounds) <= 2 && whole.processes.len() == 1, "{whole:?}");
    whole.stacks().assert_all("names", |stack| stack.has(&["inner", "doze"]));
    for format in ["text", "summary", "folded", "svg", "html", "pprof", "firefox"] {
        let arguments =
            ["report", &store, "--from", "1h ago", "--format", format, "-o", &case.path(format)];
        case.sample(&arguments).succeeds().assert_says("nothing was recorded from");
    }
    assert_eq!(report(&case, &store, &["--from", "1", "--to", "3"]).unwrap().total, 20);
    let diff =
        case.sample(&["diff", &format!("{store}@..2"), &format!("{store}@2..now")]).succeeds();
    assert!(diff.stdout.contains("store@2..now"), "{}", diff.stdout);
    case.sample(&["report", &store, "--to", "2001-01-01"])
        .exits_with(1)
        .assert_says("the store covers");
}

#[test]
fn a_store_keeps_to_its_age() {
    let case = Case::new();
    let (program, store) =
        (case.start(&fixture!("chain"), &["sleep"]).asleep(), case.path("store"));
    start(&case, &store, &program, &["--keep", "4s", "--duration", "15"]).finish().succeeds();
    let kept = report(&case, &store, &[]).unwrap();
    assert!(gaps(&kept).is_empty() && (10..120).contains(&kept.total), "{kept:?}");
}

#[test]
fn a_deadlock_marks_a_store_and_writes_a_window() {
    let case = Case::new();
    let program = case.start(&fixture!("blockers"), &["deadlock", "2"]).asleep();
    let (store, window) = (case.path("store"), case.path("window.sample"));
    let last = ["record", "-o", &window, "-p", &program.pid(), "--last", "30s", "--stall", "1"];
    let runs = [start(&case, &store, &program, &["--stall", "1"]), case.start_run(&last)];
    runs.iter().for_each(|run| run.wait_for_stderr("has been in a deadlock"));
    runs[1].wait_for_stderr("wrote");
    assert_eq!(report(&case, &window, &[]).unwrap().deadlocks.len(), 1);
    runs[0].signal(libc::SIGTERM);
    wait_until("the run ends", || runs[0].has_exited());
    let stored = report(&case, &store, &[]).unwrap();
    let marks = stored.notices.iter().filter(|line| line.contains("has been in a deadlock"));
    assert_eq!((marks.count(), stored.deadlocks.len()), (1, 1), "{:?}", stored.notices);
}

#[test]
fn a_full_disk_stops_neither_the_sampling_nor_the_exit() {
    require!(can_mount(), NEEDS_MOUNTS);
    let case = Case::new();
    let (program, store) = (case.start(&fixture!("chain"), &["spin"]), case.path("disk/store"));
    case.run("mount", &["-t", "tmpfs", "-o", "size=1m", "none", &case.path("disk")]).succeeds();
    let (_mount, filler) = (Mount(case.path("disk")), case.path("disk/filler"));
    // FreeBSD's tmpfs refuses a write that does not fit whole.
    let fill = || {
        let mut file = fs::File::create(&filler).unwrap();
        (0..1024).try_for_each(|_| file.write_all(&[1; 4096])).unwrap_err()
    };
    let run = start(&case, &store, &program, &[]);
    fill();
    run.wait_for_stderr("No space left");
    fs::remove_file(&filler).unwrap();
    run.wait_for_stderr("can be written again");
    wait_for_seconds(&case, &store, 4.0);
    assert!(gaps(&report(&case, &store, &[]).unwrap()).is_empty());
    run.signal(libc::SIGTERM);
    run.finish().succeeds();

    fill();
    let output = start(&case, &store, &program, &["--duration", "2"]).finish().exits_with(1);
    output.assert_says("s of samples were dropped: No space left");
}

#[test]
fn a_store_that_hangs_stops_neither_the_sampling_nor_the_exit() {
    require!(can_mount(), NEEDS_MOUNTS);
    let (stallfs, chain, case) = (fixture!("stallfs"), fixture!("chain"), Case::alone());
    if cfg!(target_os = "freebsd") {
        case.run("kldload", &["-n", "fusefs"]);
    }
    require!(Path::new("/dev/fuse").exists(), "FUSE");
    // Declared in this order so that the server ends first, which releases the store's writer.
    let _mount = Mount(case.path("disk"));
    let (program, store) = (case.start(&chain, &["sleep"]).asleep(), case.path("disk/store"));
    let run = start(&case, &store, &program, &[]);
    wait_for_seconds(&case, &store, 0.5);
    let server = case.start(&stallfs, &[&_mount.0, &chain]);
    server.cue();
    server.wait_for_stdout("ignored");
    run.wait_for_stderr("does not answer");

    let began = Instant::now();
    run.signal(libc::SIGTERM);
    let output = run.finish().exits_with(1);
    measured(&format!("the exit took {:.1} s", began.elapsed().as_secs_f64()));
    output.assert_says("s of samples were dropped: its file system does not answer");
}

/// Only a guest's clock and services are the tests' to change.
#[cfg(target_os = "freebsd")]
fn is_guest() -> bool {
    Path::new("/guest/agent").exists()
}

#[cfg(target_os = "freebsd")]
#[test]
fn a_change_of_the_clock_is_followed() {
    require!(is_guest(), "a guest");
    let case = Case::alone();
    let (program, store) =
        (case.start(&fixture!("chain"), &["sleep"]).asleep(), case.path("store"));
    let set =
        |by| case.run("sh", &["-c", &format!("date $(date -v{by} +%Y%m%d%H%M.%S)")]).succeeds();
    let run = start(&case, &store, &program, &[]);
    wait_for_seconds(&case, &store, 0.5);
    set("+2H");
    sleep(Duration::from_secs(8));
    run.signal(libc::SIGTERM);
    run.finish().succeeds();
    let [whole, since] = ["1d ago", "1h ago"].map(|from| report(&case, &store, &["--from", from]));
    set("-2H");
    let (whole, since) = (whole.unwrap(), since.unwrap());
    assert!(matches!(gaps(&whole), [gap] if gap["clock_change"] == true), "{whole:?}");
    assert!(gaps(&since).is_empty() && (30..whole.total).contains(&since.total), "{since:?}");
}

#[cfg(target_os = "freebsd")]
#[test]
fn the_rc_script_starts_and_stops_a_store() {
    require!(is_guest(), "a guest");
    let case = Case::alone();
    let (script, store) = (case.path("sample"), case.path("a store"));
    fs::write(&script, include_str!("../../../packaging/rc.d/sample")).unwrap();
    let service = |flags: &str, verb| {
        let [dir, flags] = [format!("sample_dir={store}"), format!("sample_flags={flags}")];
        case.run("env", &["sample_enable=YES", &dir, &flags, "sh", &script, verb])
    };
    service("-s 50", "start").succeeds();
    wait_for_seconds(&case, &store, 0.5);
    service("", "status").succeeds();
    service("", "stop").succeeds();
    service("", "status").exits_with(1);
    assert_eq!(report(&case, &store, &[]).unwrap().interval_ns, 50_000_000);

    service("--no-such-option", "start").exits_with(1).assert_says("sample has ended");
    service("", "stop").succeeds();
}

#[test]
fn a_run_is_pushed_by_a_process_without_privilege_and_its_command_gets_no_credentials() {
    let case = Case::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", server.local_addr().unwrap());
    let mut command = sample_command();
    command.args([
        "record",
        "--dir",
        &case.path("store"),
        "--push",
        &url,
        "--",
        "sh",
        "-c",
        "env; read cue",
    ]);
    let run = Program::spawn(command.env("SAMPLE_PUSH_AUTH", "hunter2"));
    server.set_nonblocking(true).unwrap();
    let mut accepted = None;
    wait_until("a profile comes while the run goes on", || {
        accepted = server.accept().ok();
        accepted.is_some()
    });
    let (stream, _) = accepted.unwrap();
    stream.set_nonblocking(false).unwrap();
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    assert!(head.contains(&"authorization: Bearer hunter2".into()), "{head:?}");
    if is_root() {
        let port = stream.peer_addr().unwrap().port();
        let owner = match cfg!(target_os = "linux") {
            true => format!("awk '$2 ~ /:{port:04X}$/ {{ print $8 }}' /proc/net/tcp"),
            false => format!(
                "procstat -af | awk '$(NF - 1) ~ /:{port}$/ {{ print $1 }}' | xargs -n1 ps -o uid= -p"
            ),
        };
        let owners = case.run("sh", &["-c", &owner]).stdout;
        assert!(owners.lines().any(|uid| uid.trim() == "65534"), "{owners}");
    }
    (&stream).write_all(b"HTTP/1.1 400 Not hunter2\r\ncontent-length: 7\r\n\r\nhunter2").unwrap();
    run.wait_for_stderr("the server refused");
    run.cue();
    let output = run.finish().succeeds();
    assert!(
        output.stdout.contains("PATH=") && !(output.stdout + &output.stderr).contains("hunter2")
    );
}
