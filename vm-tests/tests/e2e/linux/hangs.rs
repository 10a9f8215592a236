//! Processes that hold their own locks for good, so that reads of their `/proc` files hang.
//! They are made with FUSE, in ways that the guest's kernel allows and later ones may not.

use super::{
    containers::{Mount, has_own_mounts},
    in_guest, state_of,
};
use crate::chain;
use sample_vm_tests::{Program, Stack, fixture, measured, wait_until};
use std::time::Instant;

/// Jams a `linux` fixture on a dead file system, and samples it beside a healthy process.
fn check_jam(mode: &str, finish_jam: fn(&Program), is_right: fn(&Stack) -> bool) {
    let (stallfs, linux, chain) = (fixture!("stallfs"), fixture!("linux"), fixture!("chain"));
    let case = in_guest();
    assert!(has_own_mounts());
    let file = case.path("stalled/program");
    // Declared in this order so that the server ends first, which releases the victim.
    let _mount = Mount(case.path("stalled"));
    let victim;
    let server = case.start(&stallfs, &[&case.path("stalled"), &chain]);
    victim = case.start(&linux, &[mode, &file]).asleep();
    let healthy = chain::start(&case, &chain, &["sleep"]);
    server.cue();
    server.wait_for_stdout("stalled");
    victim.cue();
    server.wait_for_stdout("ignored");
    finish_jam(&victim);

    let start = Instant::now();
    let recording = case.record(&["-n", "50", "-p", &victim.pid(), "-p", &healthy.pid()]);
    measured(&format!("a run of 0.5 s took {:.1} s", start.elapsed().as_secs_f64()));
    // An exec that waits for its file has not yet taken the locks that reads of `/proc` need.
    if mode != "jam-exec" {
        recording.output.assert_says(&format!("process {} hang", victim.pid()));
    }
    let stacks = recording.stacks();
    assert_eq!(stacks.count(|stack| stack.has(&["inner", "doze"])), 50, "{stacks}");
    let jammed = stacks.of_thread(victim.id().into());
    assert_eq!(jammed.total(), 50, "{stacks}");
    jammed.assert_all("where it is stuck", is_right);
}

#[test]
#[ignore = "depends on the kernel's locking"]
fn a_locked_address_space_costs_only_its_user_stacks() {
    let queue_for_the_lock = |victim: &Program| {
        victim.signal(libc::SIGUSR1);
        wait_until("the victim is jammed", || state_of(victim.id(), victim.id().into()) == 'D');
    };
    check_jam("jam", queue_for_the_lock, |stack| {
        let wait = stack.wait.as_ref().expect("a wait");
        wait.syscall.as_deref() == Some("munmap") && !wait.interruptible && !stack.kernel.is_empty()
    });
}

#[test]
#[ignore = "depends on the kernel's locking"]
fn a_process_that_hangs_within_exec_is_still_counted() {
    check_jam(
        "jam-exec",
        |_| (),
        |stack| stack.wait.as_ref().is_some_and(|wait| wait.message == "request_wait_answer"),
    );
}
