//! Linux programs on FreeBSD.

use super::storage::sh;
use sample_vm_tests::{Case, fixture, require};

#[test]
fn a_linux_program_has_its_owners_and_its_signal_frames() {
    let case = Case::alone();
    let path = case.install(&fixture!("foreign"), "foreign");
    require!(case.run("kldload", &["-n", "linux64"]).status.success(), "linux64.ko");
    sh(&format!("brandelf -t Linux {path}"));
    let parent = case.start(&path, &[]).asleep();
    let stacks = case.record(&["-n", "30"]).stacks().only(|stack| stack.process == "foreign");

    let child = stacks.only(|stack| stack.pid != parent.id());
    child.assert_all("through the signal", |stack| {
        stack.has(&["begin", "interrupted"]) && stack.has(&["handler"]) && stack.is_whole()
    });
    let child = child.iter().next().unwrap().pid;
    stacks.only(|stack| stack.pid == parent.id()).assert_all("its child", |stack| {
        let blocker = stack.wait.as_ref().and_then(|wait| wait.blocker.as_ref());
        blocker.is_some_and(|it| it.owners.iter().map(|owner| owner.pid).eq([child]))
    });
}
