//! Who blocks whom, for the waits of user programs.

use sample_vm_tests::{Case, Program, Recording, Stacks, fixture, json::Party};

/// Starts the `blockers` fixture, and records it once it has come to rest.
fn stuck(case: &Case, fixture: &str, arguments: &[&str]) -> (Program, Recording) {
    let program = case.start(fixture, arguments).asleep();
    let recording = case.record(&["-n", "150", "-p", &program.pid()]);
    (program, recording)
}

/// The wait is on `resource`, and `owner` alone can end it.
#[track_caller]
fn assert_blocked(stacks: &Stacks, resource: &str, owner: impl Fn(&Party) -> bool) {
    stacks.assert_all(resource, |stack| {
        let blocker = stack.wait.as_ref().and_then(|wait| wait.blocker.as_ref());
        blocker.is_some_and(|blocker| {
            blocker.resource == resource && matches!(&blocker.owners[..], [only] if owner(only))
        })
    });
}

fn thread(tid: u64) -> impl Fn(&Party) -> bool {
    move |party| party.tid.map(u64::from) == Some(tid)
}

#[track_caller]
fn assert_no_deadlock(recording: &Recording) {
    assert!(recording.json().deadlocks.is_empty());
    assert_eq!(recording.text().paragraph("Deadlock:"), None);
}

fn has_number(text: &str, number: u64) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word == number.to_string())
}

fn check_wait_for_thread(mode: &str, resource: &str) {
    let case = Case::new();
    let (program, recording) = stuck(&case, &fixture!("blockers"), &[mode]);
    let waiter = recording.stacks().of_thread(program.fact("waiter"));
    assert_blocked(&waiter, resource, thread(program.fact("holder")));
    assert_no_deadlock(&recording);
}

#[test]
fn a_pthread_mutex_names_its_holder() {
    check_wait_for_thread("mutex", "pthread-mutex");
}

#[test]
fn a_join_names_the_thread_that_it_waits_for() {
    check_wait_for_thread("join", "join");
}

/// The holder is not sampled, and a second child that holds nothing must not be blamed.
fn check_wait_for_process(arguments: &[&str], resource: &str) {
    let case = Case::new();
    let (program, recording) = stuck(&case, &fixture!("blockers"), arguments);
    let holder = program.fact("holder");
    assert_blocked(&recording.stacks(), resource, |owner| u64::from(owner.pid) == holder);
    let report = recording.report(&[]).stdout;
    assert!(has_number(&report, holder), "the text does not name {holder}:\n{report}");
}

#[test]
fn a_wait_names_the_child() {
    check_wait_for_process(&["wait"], "child");
}

#[test]
fn an_empty_pipe_names_its_writer() {
    check_wait_for_process(&["pipe-read"], "pipe");
}

#[test]
fn a_full_pipe_names_its_reader() {
    check_wait_for_process(&["pipe-write"], "pipe");
}

#[test]
fn a_file_lock_names_its_holder() {
    check_wait_for_process(&["fcntl", "locked"], "file-lock");
}

#[test]
fn a_condition_variable_is_given_no_owner() {
    let case = Case::new();
    let (program, recording) = stuck(&case, &fixture!("blockers"), &["condvar"]);
    recording.stacks().of_thread(program.fact("waiter")).assert_all("no owner", |stack| {
        let wait = stack.wait.as_ref().expect("a wait");
        wait.blocker.as_ref().is_none_or(|blocker| blocker.owners.is_empty())
    });
}

#[test]
fn a_chain_is_followed_to_the_thread_at_its_root() {
    let case = Case::new();
    let (program, recording) = stuck(&case, &fixture!("blockers"), &["chain"]);
    let [waiter, go_between, holder] =
        ["waiter", "go_between", "holder"].map(|role| program.fact(role));
    let stacks = recording.stacks();
    assert_blocked(&stacks.of_thread(waiter), "pthread-mutex", thread(go_between));
    assert_blocked(&stacks.of_thread(go_between), "pthread-mutex", thread(holder));
    assert_no_deadlock(&recording);

    let text = recording.text();
    let chains = text.paragraph("Blocked").unwrap_or_else(|| panic!("no chains:\n{}", text.text));
    assert!([waiter, go_between, holder].iter().all(|&tid| has_number(&chains, tid)), "{chains}");
}

#[test]
fn a_deadlock_is_reported_with_each_thread_and_its_stack() {
    let case = Case::new();
    for threads in ["2", "3"] {
        let (program, recording) = stuck(&case, &fixture!("blockers"), &["deadlock", threads]);
        let mut members = program.facts("member");
        members.sort();

        // The main thread waits for a member, but is no part of the cycle.
        let [deadlock] = &recording.json().deadlocks[..] else { panic!("{}", recording.stacks()) };
        let mut found: Vec<_> =
            deadlock.threads.iter().flat_map(|it| it.tid).map(u64::from).collect();
        found.sort();
        assert_eq!(found, members);

        let paragraph = recording.text().paragraph("Deadlock:").expect("a paragraph");
        assert!(members.iter().all(|&tid| has_number(&paragraph, tid)), "{paragraph}");
        assert_eq!(paragraph.matches("ring_member").count(), members.len(), "{paragraph}");
    }
}

#[test]
fn passing_contention_is_no_deadlock() {
    let case = Case::new();
    let program = case.start(&fixture!("blockers"), &["contention"]);
    let recording = case.record(&["-n", "200", "-p", &program.pid()]);
    assert_no_deadlock(&recording);

    // Over the run the waits do form a cycle, though never at one time.
    let stacks = recording.stacks();
    let waits_for = |waiter: u64, holder: u64| {
        let waits = stacks.of_thread(waiter);
        let mut blockers = waits.iter().filter_map(|stack| stack.wait.as_ref()?.blocker.as_ref());
        blockers.any(|blocker| blocker.owners.iter().any(thread(holder)))
    };
    let contenders = program.facts("contender");
    let is_blocked = |&one: &u64| contenders.iter().any(|&other| waits_for(one, other));
    assert!(contenders.iter().all(is_blocked), "the fixture did not contend\n{stacks}");
}
