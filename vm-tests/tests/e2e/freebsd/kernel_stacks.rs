//! The walk of kernel stacks, and the names of their frames.

use super::{in_test_module, sampled, wait_for_message};
use sample_vm_tests::{Case, Stack, fixture, measured, require};

/// The line of the test module's source that a comment names.
fn line_of(name: &str) -> u32 {
    let marker = format!("/* line: {name} */");
    let mut lines = include_str!("../../../kmod/stacks.c").lines();
    lines.position(|line| line.contains(&marker)).expect("a marked line") as u32 + 1
}

fn line_in(stack: &Stack, function: &str) -> Option<u32> {
    stack.kernel.iter().find(|frame| frame.function == function)?.source.last()?.line
}

fn has_parked_lines(stack: &Stack) -> bool {
    ["park_deeper", "park_in_other_section"]
        .iter()
        .all(|function| line_in(stack, function) == Some(line_of(function)))
}

#[test]
fn a_sleepers_kernel_frames_agree_with_procstat() {
    let case = Case::new();
    let sleeper = case.start(&fixture!("chain"), &["sleep"]).asleep();
    let table = case.run("procstat", &["-kk", &sleeper.pid()]).succeeds().stdout;
    let frames = table.split_whitespace().filter_map(|word| word.split_once("+0x"));
    let theirs = Vec::from_iter(
        frames.map(|(name, offset)| (name, u64::from_str_radix(offset, 16).unwrap())),
    );
    assert!(theirs.len() >= 5, "{table}");
    // procstat shows the call on arm64, and the address after it on amd64.
    let same = |ours: u64, theirs: u64| ours == theirs || ours == theirs + 4;
    case.stacks_of(&sleeper, 10).assert_all(&format!("as {table}"), |stack| {
        // It leaves out the innermost frame, in the scheduler.
        let ours = stack.kernel.iter().rev().skip(stack.kernel.len().saturating_sub(theirs.len()));
        (theirs.len()..=theirs.len() + 1).contains(&stack.kernel.len())
            && ours.zip(&theirs).all(|(frame, &(name, offset))| {
                frame.symbol.as_deref() == Some(name) && same(frame.symbol_offset.unwrap(), offset)
            })
    });
}

#[test]
fn a_deep_stack_in_two_sections_of_a_module_is_walked_and_named_in_full() {
    let case = Case::new();
    let parked = in_test_module(&case, "park=40");
    wait_for_message(&case, &parked, "parked");
    let chain =
        [&["sysctl_park"][..], &["park_deeper"; 40], &["park_in_other_section", "_sleep"]].concat();
    let stacks = case.stacks_of(&parked, 20);
    assert_eq!(stacks.total(), 20);
    stacks.assert_all("the whole chain", |stack| {
        stack.has_kernel(&chain) && !stack.kernel_truncated && stack.is_whole()
    });
    stacks.assert_all("right lines", has_parked_lines);
    stacks.assert_all("its wait", |stack| {
        stack.wait.as_ref().is_some_and(|wait| {
            wait.message == "parked"
                && wait.interruptible
                && wait.syscall.as_deref() == Some("__sysctl")
        })
    });
}

#[test]
fn kernel_frames_have_lines_once_the_debug_set_is_there() {
    const HIDDEN: &str = "/usr/lib/debug/boot/kernel";
    let case = Case::alone();
    require!(case.run("umount", &[HIDDEN]).status.success(), "kernel-dbg.txz");
    let stacks = case.stacks_of(&case.start(&fixture!("chain"), &["sleep"]).asleep(), 10);
    case.run("mount", &["-t", "tmpfs", "none", HIDDEN]).succeeds();
    stacks.assert_all("a line of kern_synch.c", |stack| {
        let frame = stack.kernel.iter().find(|frame| frame.function == "mi_switch");
        let source = frame.and_then(|frame| frame.source.last()).filter(|it| it.line.is_some());
        source.and_then(|it| it.file.as_ref()).is_some_and(|file| file.ends_with("kern_synch.c"))
    });
}

#[test]
fn a_module_that_is_loaded_during_the_run_is_named() {
    let case = Case::alone();
    case.run("kldload", &["-n", "sample_test"]).succeeds();
    case.run("kldunload", &["sample_test"]).succeeds();
    let script = "kldload sample_test || exit; timeout 2 sysctl debug.sample_test.park=2; kldunload sample_test";
    let stacks = case.record(&["--", "sh", "-c", script]).stacks();
    let parked =
        stacks.only(|stack| stack.wait.as_ref().is_some_and(|wait| wait.message == "parked"));
    parked.assert_all("named", |stack| stack.has_kernel(&["park_deeper", "park_in_other_section"]));
    parked.assert_all("right lines", has_parked_lines);
}

#[test]
fn a_thread_that_runs_in_the_kernel_has_both_stacks_and_none_of_the_samplers_frames() {
    let case = Case::alone();
    let spinner = in_test_module(&case, "spin=1");
    spinner.spin_for_ms(300);
    let running = case.stacks_of(&spinner, 100).running();
    running.assert_share(95, "interrupted in the module", |stack| {
        let leaf = stack.kernel.last();
        stack.kernel_names().ends_with(&["sysctl_spin", "spin_in_kernel"])
            && leaf.is_some_and(|leaf| !leaf.return_address)
            && stack.is_whole()
    });
    running.assert_all("no frame of the timer", |stack| !stack.has_kernel(&["callout_process"]));
}

#[test]
fn the_caller_of_a_function_without_a_frame_is_found_or_its_gap_is_marked() {
    let case = Case::alone();
    let callers = |action| {
        let spinner = in_test_module(&case, action);
        spinner.spin_for_ms(300);
        let stacks = case.stacks_of(&spinner, 100);
        stacks.only(|stack| stack.kernel_names().ends_with(&["spin_without_frame"]))
    };
    let is_under = |stack: &Stack, caller| stack.has_kernel(&[caller, "spin_without_frame"]);
    callers("frameless=0").assert_all("its caller", |stack| is_under(stack, "call_frameless"));
    callers("frameless=1").assert_all("its caller, or a mark", |stack| {
        is_under(stack, "call_frameless") || is_under(stack, "[missing frames]")
    });
}

#[test]
fn the_walk_crosses_a_page_fault_in_the_kernel() {
    let case = Case::alone();
    let faulter = case.start(&fixture!("faulter"), &[]).asleep();
    let holder = in_test_module(&case, &format!("map={}", faulter.pid()));
    wait_for_message(&case, &holder, "holding");
    faulter.cue();
    wait_for_message(&case, &faulter, "vm map");
    sampled(&case, &[&faulter], 10).assert_all("through the trap frame", |stack| {
        let at =
            |name: &str| stack.kernel.iter().position(|frame| frame.function.starts_with(name));
        let order = ["sys_write", "uiomove", "copy", "vm_fault"].map(at);
        let copy_is_exact = order[2].is_some_and(|copy| !stack.kernel[copy].return_address);
        order[0].is_some() && order.is_sorted() && copy_is_exact && !stack.kernel_truncated
    });
    drop(holder);
}

#[test]
fn every_thread_of_a_busy_system_has_a_whole_kernel_stack() {
    let case = Case::alone();
    let storm = fixture!("storm");
    let _storms = ["forks", "signals"].map(|kind| case.start(&storm, &[kind]).ready());
    let stacks = case.record(&["-n", "200", "--probe", "profile-997"]).stacks();
    for (what, stacks) in [("running", stacks.running()), ("all", stacks)] {
        let whole = stacks.count(|stack| !stack.kernel_truncated);
        measured(&format!("{what}: {whole} of {} kernel stacks are whole", stacks.total()));
        stacks.assert_share(99, what, |stack| !stack.kernel_truncated);
        stacks.assert_share(98, "no gap", |stack| !stack.has_kernel(&["[missing frames]"]));
    }
}
