//! The kinds of blocker that are worked out from glibc's layouts and from `/proc`.

use sample_vm_tests::{Case, Recording, Stack, Stacks, fixture};
use std::{thread, time::Duration};

/// The thread ids, or else the process ids, of those who can end a wait on `resource`.
pub fn owners(stack: &Stack, resource: &str) -> Vec<u64> {
    let blocker = stack.wait.as_ref().and_then(|wait| wait.blocker.as_ref());
    let owners = blocker.filter(|it| it.resource == resource).into_iter().flat_map(|it| &it.owners);
    owners.map(|owner| owner.tid.unwrap_or(owner.pid).into()).collect()
}

fn check_holder(arguments: &[&str], resource: &str) {
    let case = Case::new();
    let program = case.start(&fixture!("linux"), arguments).asleep();
    let waiter = case.stacks_of(&program, 20).of_thread(program.fact("waiter"));
    let holder = program.fact("holder");
    waiter.assert_all(&arguments.join(" "), |stack| owners(stack, resource) == [holder]);
}

#[test]
fn every_kind_of_mutex_names_its_holder() {
    for kind in ["recursive", "checked", "robust", "inheriting", "timed", "shared"] {
        check_holder(&["mutex", kind], "pthread-mutex");
    }
}

#[test]
fn flock_and_open_file_locks_name_their_holders() {
    check_holder(&["flock", "locked"], "file-lock");
    check_holder(&["ofd", "locked"], "file-lock");
}

#[test]
fn a_fifo_names_its_writer() {
    check_holder(&["fifo", "fifo"], "pipe");
}

#[test]
fn a_wait_for_any_child_names_them_all() {
    let case = Case::new();
    let program = case.start(&fixture!("linux"), &["any-child"]).asleep();
    let children = program.facts("child");
    case.stacks_of(&program, 20).assert_all("both", |stack| owners(stack, "child") == children);
}

#[test]
fn a_pipe_that_is_made_during_the_run_gets_its_owner() {
    let case = Case::new();
    let (hot, linux) = (fixture!("hot-old"), fixture!("linux"));
    let script = format!("{hot} for 1000 3>&1 >/dev/null | {linux} handover");
    let stacks = case.record(&["--", "sh", "-c", &script]).stacks();
    let writer = stacks.iter().find(|stack| stack.process == "hot-old").expect("the writer").pid;
    let reader = stacks.only(|stack| stack.has(&["await_cue"]));
    reader.assert_share(50, "the writer", |stack| owners(stack, "pipe") == [u64::from(writer)]);
}

#[test]
fn a_mutex_that_changes_hands_while_a_thread_sleeps_gets_its_new_owner() {
    let case = Case::new();
    let program = case.start(&fixture!("linux"), &["handover"]).asleep();
    let path = case.path("handover.sample");
    let run = case.start_run(&["record", "-o", &path, "-p", &program.pid()]);
    thread::sleep(Duration::from_millis(300));
    program.cue();
    let heir = program.fact("heir");
    // Owners are checked at least once a second.
    thread::sleep(Duration::from_millis(1800));
    run.signal(libc::SIGINT);
    let report = Recording { path, output: run.finish().succeeds() }.json();

    let sleeper = program.facts("contender").into_iter().find(|&tid| tid != heir).unwrap();
    let stacks: Stacks = report.stacks().of_thread(sleeper);
    assert_eq!(stacks.total(), report.rounds, "{stacks}");
    for owner in [program.id().into(), heir] {
        assert!(stacks.count(|stack| owners(stack, "pthread-mutex") == [owner]) > 0, "{stacks}");
    }
}

#[test]
fn data_that_looks_like_a_mutex_makes_no_deadlock() {
    let case = Case::new();
    let program = case.start(&fixture!("lookalike"), &[]).asleep();
    let report = case.record(&["-n", "100", "-p", &program.pid()]).json();
    assert!(report.deadlocks.is_empty());
    report.stacks().assert_all("no blocker", |it| it.wait.iter().all(|it| it.blocker.is_none()));
    let names = report.waits.iter().filter_map(|wait| wait.object.as_ref()?.name.as_ref());
    assert!(names.clone().any(|name| name.contains("lookalike::LEDGERS")), "{names:?}");
}
