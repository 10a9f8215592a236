//! Each sample resolves against the file that was mapped at its time.

use crate::chain::{self, CALLS};
use object::{Object, ObjectSegment, ObjectSymbol};
use sample_vm_tests::{Case, Recording, Stack, Stacks, fixture, is_root, require};
use std::{collections::BTreeSet, fs};

/// Most samples of a `hot` are in its function, though some are in its start and its exit.
#[track_caller]
fn assert_hot(stacks: &Stacks, right: &str, wrong: &str) {
    stacks.assert_never(wrong);
    stacks.assert_share(50, right, |stack| stack.is_whole() && stack.has(&["main", right]));
}

/// The right names, or else offsets and a warning about the file. Never the other build's names.
#[track_caller]
pub fn assert_old_or_offsets(recording: &Recording, stacks: &Stacks, file: &str) {
    stacks.assert_never("new_hot");
    if stacks.count(|stack| stack.has(&["old_hot"])) == 0 {
        let by_offset = |name: &&str| name.starts_with(&format!("{file}+0x"));
        stacks.assert_share(50, "offsets", |stack| stack.names().iter().any(by_offset));
        recording.output.assert_says(file);
    } else {
        let denies_names = |line: &&str| line.contains(file) && line.contains("not named");
        assert_eq!(recording.output.stderr.lines().find(denies_names), None);
    }
    let report = recording.report(&[]).stdout;
    assert!(!report.contains(" (deleted)"), "{report}");
}

/// The stacks of each program that was run with `name`, in the order in which they began.
fn lifetimes(stacks: &Stacks, name: &str) -> Vec<Stacks> {
    let named = stacks.iter().filter(|stack| stack.process == name);
    let lifetimes: BTreeSet<_> = named.map(|stack| stack.lifetime).collect();
    lifetimes.into_iter().map(|one| stacks.only(|stack| stack.lifetime == one)).collect()
}

#[test]
fn processes_that_live_30_ms_are_named_after_they_are_gone() {
    let case = Case::alone();
    let program = case.install(&fixture!("hot-old"), "brief");
    let script = "i=0; while [ $i -lt 50 ]; do ./brief for 30; i=$((i + 1)); done";
    let recording = case.record(&["--", "sh", "-c", script]);
    fs::remove_file(program).unwrap();

    let report = recording.json();
    let stacks = report.stacks().only(|stack| stack.process == "brief");
    let named = stacks.count(|stack| stack.is_whole() && stack.has(&["main", "old_hot"]));
    let due = recording.output.facts("wall_us").iter().sum::<u64>() / 10_000;
    assert!(named >= 50 && (named + report.lost()) * 10 >= due * 8, "{named} of {due}\n{stacks}");
    stacks.assert_share(98, "no frame outside the mappings", |stack| {
        stack.user.iter().all(|frame| frame.image.is_some())
    });
}

#[test]
fn a_forked_child_has_the_mappings_of_its_parent() {
    let case = Case::new();
    let recording = case.record(&["--", &fixture!("hot-old"), "fork", "fork", "for", "300"]);
    let grandchild = recording.output.fact("pid");
    let stacks = recording.stacks().only(|stack| u64::from(stack.pid) == grandchild);
    assert_hot(&stacks, "old_hot", "new_hot");
}

#[test]
fn a_file_offset_is_not_taken_for_an_address() {
    let case = Case::new();
    for (program, file, main) in [
        ("chain-pie", "chain-pie", "main"),
        ("chain-fixed", "chain-fixed", "main"),
        ("chain-shared", "libchain.so", "library_main"),
    ] {
        let bytes = fs::read(fixture!(file)).unwrap();
        let elf = object::File::parse(&*bytes).unwrap();
        let spin = elf.symbol_by_name("spin").unwrap().address();
        let text = elf.segments().find(|text| spin.wrapping_sub(text.address()) < text.size());
        let text = text.expect("a text segment");
        assert_ne!(text.address(), text.file_range().0, "{file} would prove nothing");

        let calls = [&[main], &CALLS[1..], &["spin"]].concat();
        chain::stacks(&case, &fixture!(program), &["spin"]).assert_share(99, program, |stack| {
            chain::is_true(stack, &calls)
                && stack.line("middle") == chain::line_of(chain::SOURCE, "middle")
        });
    }
}

#[test]
fn a_replaced_or_deleted_binary_never_lends_its_names() {
    let (old, new) = (fixture!("hot-old"), fixture!("hot-new"));
    let case = Case::new();
    for change in ["renamed-over", "removed", "recreated", "moved-aside"] {
        let path = case.install(&old, change);
        let program = case.start(&path, &["spin"]).spinning();
        match change {
            "renamed-over" => fs::rename(case.install(&new, "update"), &path).unwrap(),
            "moved-aside" => fs::rename(&path, case.path("aside")).unwrap(),
            _ => fs::remove_file(&path).unwrap(),
        }
        if matches!(change, "recreated" | "moved-aside") {
            case.install(&new, change);
        }
        let recording = case.record(&["-n", "30", "-p", &program.pid()]);
        assert_old_or_offsets(&recording, &recording.stacks(), change);
    }
}

#[test]
fn a_binary_rebuilt_during_the_run_keeps_each_build_apart() {
    let (old, new) = (fixture!("hot-old"), fixture!("hot-new"));
    let case = Case::new();
    // `cp` keeps the inode, and `mv` does not.
    for update in ["cp update rebuilt", "mv update rebuilt"] {
        case.install(&old, "rebuilt");
        case.install(&new, "update");
        let script = format!("./rebuilt for 400 && {update} && ./rebuilt for 400");
        let recording = case.record(&["--", "sh", "-c", &script]);
        let stacks = recording.stacks();
        let run = |at: usize| {
            let pid = recording.output.facts("pid")[at];
            stacks.only(|stack| u64::from(stack.pid) == pid && stack.process == "rebuilt")
        };
        assert_old_or_offsets(&recording, &run(0), "rebuilt");
        assert_hot(&run(1), "new_hot", "old_hot");
    }
}

#[test]
fn a_library_loaded_where_another_was_has_its_own_names_and_rules() {
    let case = Case::new();
    let (alpha, omega) = (fixture!("libalpha.so"), fixture!("libomega.so"));
    let recording = case.record(&["--", &fixture!("plugin-host"), &alpha, &omega, "250"]);
    let addresses = recording.output.facts("address");
    assert_eq!(addresses, [addresses[0]; 4], "the libraries did not share an address");

    let stacks = recording.stacks();
    for (user, hot) in [("use_alpha", "alpha_hot"), ("use_omega", "omega_hot")] {
        let calls = ["main", "visit", user, "plugin_run", hot];
        let involved = stacks.only(|stack| stack.has(&[user]) || stack.has(&[hot]));
        involved.assert_all(hot, |stack| {
            // A sample can fall on one of the few instructions of plugin_run itself.
            !stack.has(&["plugin_run"]) || stack.has(&calls) || stack.ends_with(&calls[..4])
        });
        stacks.assert_share(20, hot, |stack| stack.has(&calls));
    }
    stacks.assert_share(90, "whole stacks", Stack::is_whole);
}

#[test]
fn exec_begins_new_names_and_mappings() {
    let case = Case::new();
    let (first, second) = (fixture!("static-old"), fixture!("static-new"));
    let command = [&first, "for", "300", "exec", &second, "for", "300"];
    let stacks = case.record(&[&["--"], &command[..]].concat()).stacks();
    assert_hot(&stacks.only(|stack| stack.process == "static-old"), "old_hot", "new_hot");
    assert_hot(&stacks.only(|stack| stack.process == "static-new"), "new_hot", "old_hot");
}

#[test]
fn exec_of_a_program_with_the_same_name_is_noticed() {
    let case = Case::new();
    let first = case.install(&fixture!("static-old"), "a/same");
    let second = case.install(&fixture!("static-new"), "b/same");
    let command = [&first, "for", "300", "exec", &second, "for", "300"];
    let runs = lifetimes(&case.record(&[&["--"], &command[..]].concat()).stacks(), "same");
    let count = |name, run: &Stacks| run.count(|stack| stack.has(&[name]));
    assert_eq!(runs.len(), 2);
    let old = usize::from(count("old_hot", &runs[1]) > 0);
    assert_hot(&runs[old], "old_hot", "new_hot");
    assert_hot(&runs[1 - old], "new_hot", "old_hot");
}

#[test]
fn a_reused_pid_begins_new_names_and_mappings() {
    require!(is_root(), "root, to choose a process id");
    let case = Case::alone();
    // Copies, so that no time goes on paging them in.
    let first = case.install(&fixture!("static-old"), "static-old");
    let second = case.install(&fixture!("static-new"), "static-new");
    let recording = case.record(&["--", &fixture!("reuse"), &first, &second, "300"]);
    require!(recording.output.facts("refused").is_empty(), "leave to choose a process id");

    let pid = recording.output.fact("reused");
    assert_eq!(recording.output.facts("pid"), [pid, pid]);
    let stacks = recording.stacks().only(|stack| u64::from(stack.pid) == pid);
    assert_hot(&stacks.only(|stack| stack.process == "static-old"), "old_hot", "new_hot");
    assert_hot(&stacks.only(|stack| stack.process == "static-new"), "new_hot", "old_hot");
}
