//! Choosing what to sample, and what is said when that fails.

use crate::chain;
use sample_vm_tests::{Case, Recording, fixture, text::Report};

/// A copy of a fixture under a name that no other process has.
fn renamed(case: &Case, fixture: &str, prefix: &str) -> (String, String) {
    let name = format!("{prefix}{}", std::process::id());
    (case.install(fixture, &name), name)
}

#[test]
fn wrong_arguments_exit_with_2_and_print_no_report() {
    let case = Case::new();
    for (arguments, named) in [
        (&["--no-such-flag"][..], "--no-such-flag"),
        (&["-n", "many", "--", "true"], "many"),
        (&["-n", "0", "--", "true"], "0"),
        (&["-s", "0", "--", "true"], "0"),
        (&["-p", "self"], "self"),
        (&["record", "--", "true"], "-o"),
        (&["report", "file", "--format", "yaml"], "yaml"),
    ] {
        let output = case.sample(arguments).exits_with(2);
        output.assert_says(named);
        assert_eq!(output.stdout, "");
    }
}

#[test]
fn a_target_that_does_not_exist_exits_with_1_and_is_named() {
    let case = Case::new();
    for (arguments, named) in [
        (&["-p", "99999999"][..], "99999999"),
        (&["no-such-process"], "no-such-process"),
        (&["--", "./no-such-command"], "no-such-command"),
        (&["report", "no-such-file"], "no-such-file"),
        (&["record", "-o", "no-such-folder/file", "--", "true"], "no-such-folder"),
    ] {
        let output = case.sample(arguments).exits_with(1);
        output.assert_says(named);
        assert_eq!(output.stdout, "");
    }
}

#[test]
fn names_and_pids_select_exactly_their_processes() {
    let fixture = fixture!("chain");
    let case = Case::new();
    let (path, name) = renamed(&case, &fixture, "pick");
    let (longer, _) = renamed(&case, &fixture, "unpick");
    let [first, second, _bystander, by_pid] =
        [&path, &path, &longer, &fixture].map(|path| chain::start(&case, path, &["sleep"]));

    let output = case.sample(&["-n", "10", "-p", &by_pid.pid(), &name]).succeeds();
    let report = Report::parse(&output.stdout);
    let mut pids: Vec<_> = report.processes.iter().map(|process| process.pid).collect();
    let mut expected = [first.id(), second.id(), by_pid.id()];
    pids.sort();
    expected.sort();
    assert_eq!(pids, expected);

    // Without -S a frame has its file and offset, and no symbol.
    for process in &report.processes {
        let frames = &process.threads[0].frames;
        assert_eq!(process.samples, 10);
        assert!(frames.iter().all(|frame| frame.file.is_some() && frame.symbol.is_empty()));
    }
}

#[test]
fn a_thread_that_starts_during_the_run_is_sampled() {
    let case = Case::new();
    let program = case.start(&fixture!("timing"), &["spawn"]).asleep();
    let path = case.path("spawn.sample");
    let run = case.start_run(&["record", "-o", &path, "-p", &program.pid()]);
    program.cue();
    program.spin_for_ms(300);
    run.signal(libc::SIGINT);
    let stacks = Recording { path, output: run.finish().succeeds() }.stacks();
    let spinner = stacks.only(|stack| stack.has(&["spinner"]));
    spinner.assert_all("a whole stack", |stack| stack.is_whole());
}

#[test]
fn a_run_ends_when_its_last_process_does() {
    let case = Case::new();
    let program = case.start(&fixture!("hot-old"), &["cue", "for", "300"]);
    let run = case.start_run(&["-S", "-n", "100000", "-p", &program.pid()]);
    program.cue();
    let report = Report::parse(&run.finish().succeeds().stdout);
    assert!(report.process(program.id()).threads[0].count(&["old_hot"]) > 5, "{}", report.text);
}

#[test]
fn wait_holds_the_run_until_the_process_appears() {
    let case = Case::new();
    let (path, name) = renamed(&case, &fixture!("chain"), "late");
    let run = case.spawn_sample(&["-S", "-n", "100", "--wait", &name]);
    run.wait_for_stderr(&name);
    let program = chain::start(&case, &path, &["sleep"]);
    let report = Report::parse(&run.finish().succeeds().stdout);
    assert_eq!(report.processes.len(), 1, "{}", report.text);
    assert!(report.process(program.id()).threads[0].count(&["doze"]) >= 25, "{}", report.text);
}

#[cfg(target_os = "freebsd")]
#[test]
fn with_no_target_every_process_is_sampled() {
    let case = Case::alone();
    let program = chain::start(&case, &fixture!("chain"), &["sleep"]);
    let report = Report::parse(&case.sample(&["-n", "100", "-S"]).succeeds().stdout);
    assert_eq!(report.process(program.id()).threads[0].count(&chain::CALLS), 100);
    assert_eq!(report.process(1).samples, 100, "init");
    let kernel = report.process(0);
    assert!(kernel.threads.iter().any(|thread| thread.count(&["fork_exit"]) == 100));
    for process in &report.processes {
        let threads: u64 = process.threads.iter().map(|thread| thread.total()).sum();
        assert_eq!(process.samples, threads, "{}", process.title);
    }
}
