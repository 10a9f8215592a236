//! Who holds the kernel lock that a thread waits for.

use super::{in_test_module, sampled, sysctl, wait_for_message};
use sample_vm_tests::{Case, Program, Recording, Stacks, fixture, measured, require, wait_until};
use std::{process::Command, time::Duration};

fn holding(case: &Case, action: &str) -> Program {
    let holder = in_test_module(case, action);
    wait_until("the lock to be taken", || sysctl(case, "debug.sample_test.holders") == 1);
    holder
}

#[track_caller]
fn assert_blocked(stacks: &Stacks, resource: &str, holder: Option<&Program>) {
    stacks.assert_all(resource, |stack| {
        let Some(wait) = stack.wait.as_ref().filter(|wait| !wait.interruptible) else {
            return false;
        };
        wait.blocker.as_ref().is_some_and(|blocker| {
            let pids = blocker.owners.iter().map(|owner| owner.pid);
            blocker.resource == resource && pids.eq(holder.map(Program::id))
        })
    });
}

/// A waiter for a lock cannot be killed until the holder is gone, so the holder goes first.
struct Contention {
    holder: Program,
    waiter: Program,
}

fn contend(case: &Case, hold: &str, take: &str, message: &str) -> Contention {
    let holder = holding(case, hold);
    let both = Contention { holder, waiter: in_test_module(case, take) };
    wait_for_message(case, &both.waiter, message);
    both
}

fn check_owner(action: &str, resource: &str, message: &str) {
    let case = Case::alone();
    let both = contend(&case, action, action, message);
    assert_blocked(&case.stacks_of(&both.waiter, 30), resource, Some(&both.holder));
}

#[test]
fn a_kernel_mutex_names_its_holder() {
    check_owner("mutex=1", "mutex", "test mu");
}

#[test]
fn a_thread_that_spins_on_a_kernel_mutex_is_explained_by_what_its_holder_does() {
    let case = Case::alone();
    require!(sysctl(&case, "hw.ncpu") > 1, "two CPUs");
    let [spinner, holder] = ["contend=0", "contend=1"].map(|it| in_test_module(&case, it));
    spinner.spin_for_ms(500);
    let report = case.record(&["-n", "200", "-p", &holder.pid(), "-p", &spinner.pid()]).json();
    let waits = &report.waits;
    let of_mutex =
        waits.iter().filter(|it| it.object.as_ref().is_some_and(|it| it.kind == "mutex"));
    let holding = of_mutex.flat_map(|wait| &wait.causes).filter(|cause| {
        cause.pid == holder.id() && cause.stack.iter().any(|name| name.contains("hold_briefly"))
    });
    let explained: u64 = holding.map(|cause| cause.ns).sum();
    let taking =
        report.stacks().only(|it| it.pid == spinner.id() && it.has_kernel(&["__mtx_lock_sleep"]));
    let spun = taking.running().total();
    let blocked = taking.total() - spun;
    measured(&format!(
        "{spun} samples spun, {blocked} were blocked, and {explained} ns are explained"
    ));
    assert!(spun >= 20 && explained > (blocked + spun) / 2 * report.interval_ns, "{waits:?}");
    assert!(explained > blocked * report.interval_ns || spun < blocked, "{waits:?}");
}

#[test]
fn a_kernel_rwlock_names_its_writer() {
    check_owner("rwlock=1", "rwlock", "test rw");
}

#[test]
fn an_sx_lock_names_its_exclusive_holder() {
    check_owner("sx=1", "sx", "test sx");
}

#[test]
fn a_lockmgr_lock_names_its_holder() {
    check_owner("lockmgr=1", "lockmgr", "test lo");
}

#[test]
fn a_shared_holder_is_shown_as_unknown() {
    let case = Case::alone();
    for (lock, message) in [("sx", "test sx"), ("rwlock", "test rw")] {
        let both = contend(&case, &format!("{lock}=0"), &format!("{lock}=1"), message);
        assert_blocked(&case.stacks_of(&both.waiter, 10), lock, None);
    }
}

#[test]
fn a_vnode_lock_that_is_held_for_good_is_named_with_its_mount() {
    let case = Case::alone();
    // The program's own file, so that naming and reading it meet the lock too.
    // It has a folder to itself, because the waiter holds that folder's lock.
    let file = case.install(&fixture!("chain"), "stuck/locked");
    let sleeper = case.start(&file, &["sleep"]).asleep();
    let mounted = case.run("df", &["-T", &file]).stdout;
    let kind = mounted.lines().last().and_then(|row| row.split_whitespace().nth(1)).unwrap();
    let holder = holding(&case, &format!("vnode={file}"));
    let both = Contention { holder, waiter: Program::spawn(Command::new("cat").arg(&file)) };
    wait_for_message(&case, &both.waiter, kind);
    let recording = case.record(&["-n", "150"]);
    let stacks = recording.stacks();
    let waiter = stacks.only(|stack| stack.pid == both.waiter.id());
    assert_blocked(&waiter, "lockmgr", Some(&both.holder));
    waiter.assert_all("its mount", |stack| {
        let mount = stack.wait.as_ref().and_then(|wait| wait.mount.as_deref());
        mount.is_some_and(|mount| mount != "/" && file.starts_with(mount))
    });
    assert_eq!(stacks.count(|stack| stack.pid == sleeper.id()), 150);
    let text = recording.report(&[]).stdout;
    let summary = text.split("\nProcess ").next().unwrap();
    assert!(summary.contains(&both.holder.pid()) && summary.contains(kind), "{summary}");
}

#[test]
fn a_map_lock_that_is_held_for_good_is_named() {
    let case = Case::alone();
    let faulter = case.start(&fixture!("faulter"), &[]).asleep();
    let both =
        Contention { holder: holding(&case, &format!("map={}", faulter.pid())), waiter: faulter };
    both.waiter.cue();
    wait_for_message(&case, &both.waiter, "vm map");
    let stacks = sampled(&case, &[&both.waiter], 50);
    assert_eq!(stacks.total(), 50);
    assert_blocked(&stacks, "sx", Some(&both.holder));
}

#[test]
fn a_lock_that_changes_hands_over_a_sleeper_shows_each_holder() {
    let case = Case::new();
    let (program, file) = (case.start(&fixture!("handover"), &[]).asleep(), case.path("run"));
    let run = case.start_run(&["record", "-o", &file, "-p", &program.pid()]);
    std::thread::sleep(Duration::from_secs(1));
    program.cue();
    let recording = Recording { path: file, output: run.finish().succeeds() };
    let last = recording.stacks().of_thread(program.fact("last"));
    for holder in ["first", "second"].map(|role| program.fact(role) as u32) {
        let owned_by_holder = last.count(|stack| {
            let blocker = stack.wait.as_ref().and_then(|wait| wait.blocker.as_ref());
            blocker.is_some_and(|it| it.owners.iter().any(|owner| owner.tid == Some(holder)))
        });
        assert!(owned_by_holder > 0, "never blocked by {holder}:\n{last}");
    }
}
