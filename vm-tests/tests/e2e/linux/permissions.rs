//! Runs without root, where perf_event or tracing is forbidden, and short of resources.

use super::{Setting, Unprivileged, in_guest, sysctl};
use crate::chain;
use sample_vm_tests::{Case, Output, Program, fixture, is_root, require, sample_command};
use std::{io, os::unix::process::CommandExt, process::Command};

const NEEDS_LEVEL_2: &str = "kernel.perf_event_paranoid at 2";
const NEEDS_NO_YAMA: &str = "kernel.yama.ptrace_scope at 0";

fn at_level_2() -> bool {
    sysctl("perf_event_paranoid") == Some(2)
}

fn may_trace_siblings() -> bool {
    sysctl("yama/ptrace_scope").unwrap_or(0) == 0
}

fn run_limited(mut command: Command, resource: libc::__rlimit_resource_t, most: u64) -> Output {
    let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
    // SAFETY: the closure makes one system call, which only reads `limit`.
    unsafe {
        command.pre_exec(move || match libc::setrlimit(resource, &limit) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        })
    };
    Program::spawn(&mut command).finish()
}

#[test]
fn a_user_samples_a_command_and_is_told_in_one_line_what_is_missing() {
    require!(at_level_2(), NEEDS_LEVEL_2);
    require!(sysctl("yama/ptrace_scope").unwrap_or(0) < 2, "kernel.yama.ptrace_scope below 2");
    let case = Case::new();
    let user = Unprivileged(&case);
    let chain = user.reachable(&fixture!("chain"));

    let asleep = user.record(&["-n", "100", "--", &chain, "sleep"]);
    let sleeping = asleep.stacks().only(|stack| stack.state == "sleeping");
    sleeping.assert_share(95, "the whole chain", |stack| {
        chain::is_true(stack, &[&chain::CALLS[..], &["doze"]].concat()) && stack.kernel.is_empty()
    });
    assert_eq!(asleep.output.stderr.matches("without root").count(), 1);
    asleep.output.assert_says("kernel frames");

    let spinning = user.record(&["-n", "200", "--", &chain, "spin"]).stacks();
    spinning.running().assert_share(80, "the whole chain", chain::is_spinning);
}

#[test]
fn a_user_attaches_to_a_sleeper_of_their_own_even_one_that_needs_its_frame_pointer() {
    require!(at_level_2(), NEEDS_LEVEL_2);
    require!(may_trace_siblings(), NEEDS_NO_YAMA);
    let case = Case::new();
    let user = Unprivileged(&case);
    for arguments in [&["sleep"][..], &["sleep", "alloca"]] {
        let program = user.start(&fixture!("chain"), arguments).asleep();
        let stacks = user.record(&["-n", "50", "-p", &program.pid()]).stacks();
        assert_eq!(stacks.total(), 50, "{stacks}");
        stacks.assert_all("the chain", |stack| stack.is_whole() && stack.has(&chain::CALLS));
    }
}

#[test]
fn time_in_the_kernel_counts_for_a_user_though_it_has_no_stack() {
    require!(at_level_2(), NEEDS_LEVEL_2);
    let case = Case::new();
    let user = Unprivileged(&case);
    let program = user.start(&fixture!("linux"), &["in-kernel"]).spinning();
    let report = user.record(&["-n", "200", "-p", &program.pid()]).json();
    assert!(report.total >= 190 && report.total <= 200, "{}", report.stacks());
    report.stacks().running().assert_share(80, "no borrowed stack", |stack| stack.user.is_empty());
}

#[test]
fn another_users_process_is_refused_with_the_cure() {
    require!(at_level_2(), NEEDS_LEVEL_2);
    require!(is_root(), "root, to be two users");
    let case = Case::new();
    let program = chain::start(&case, &fixture!("chain"), &["sleep"]);
    let output = Unprivileged(&case).sample(&["-p", &program.pid()]).exits_with(1);
    output.assert_says(&format!("process {} belongs to another user", program.pid()));
    output.assert_says("root");
}

#[test]
fn a_seccomp_filter_that_forbids_perf_event_is_named() {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_perf_event_open as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let case = Case::new();
    let (mut command, witness) = (sample_command(), case.path("ran"));
    command.args(["--", "touch", &witness]);
    // SAFETY: the closure makes two system calls, which only read the filter.
    unsafe {
        command.pre_exec(move || {
            let program = libc::sock_fprog { len: 4, filter: filter.as_mut_ptr() };
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            match libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            }
        })
    };
    let output = Program::spawn(&mut command).finish().exits_with(1);
    output.assert_says("seccomp");
    output.assert_says("--cap-add");
    assert!(!std::fs::exists(witness).unwrap(), "the command ran, though it was not sampled");
}

#[test]
fn with_no_locked_memory_of_its_own_a_run_shrinks_its_buffers() {
    require!(at_level_2(), NEEDS_LEVEL_2);
    let case = Case::alone();
    let user = Unprivileged(&case);
    let program = user.start(&fixture!("chain"), &["spin"]).spinning();
    let command = user.sample_command(&["-n", "200", "-S", "-p", &program.pid()]);
    let output = run_limited(command, libc::RLIMIT_MEMLOCK, 0).succeeds();
    let report = sample_vm_tests::text::Report::parse(&output.stdout);
    assert!(report.process(program.id()).threads[0].count(&chain::CALLS) >= 5, "{}", report.text);
}

#[test]
fn a_shortage_of_descriptors_names_a_limit_that_is_enough() {
    require!(at_level_2(), NEEDS_LEVEL_2);
    let case = Case::new();
    let user = Unprivileged(&case);
    let program = user.start(&fixture!("linux"), &["parked", "40"]).asleep();
    let run = |limit: u64| {
        let command = user.sample_command(&["-n", "10", "-p", &program.pid()]);
        run_limited(command, libc::RLIMIT_NOFILE, limit)
    };
    let complaint = run(64).exits_with(1).stderr;
    let advice = complaint.split("`ulimit -n ").nth(1).and_then(|rest| rest.split('`').next());
    let output = run(advice.expect(&complaint).parse().unwrap()).succeeds();
    let report = sample_vm_tests::text::Report::parse(&output.stdout);
    assert_eq!(report.process(program.id()).samples, 400);
}

#[test]
#[ignore = "changes a kernel setting"]
fn debians_paranoid_level_is_named_with_the_command_that_changes_it() {
    let case = in_guest();
    let _level = Setting::new(&case, "perf_event_paranoid", 3);
    let output = Unprivileged(&case).sample(&["--", "true"]).exits_with(1);
    output.assert_says("kernel.perf_event_paranoid is 3");
    output.assert_says("sysctl kernel.perf_event_paranoid=2");
    case.sample(&["--", "true"]).succeeds();
}

#[test]
#[ignore = "changes a kernel setting"]
fn yama_costs_only_the_stacks_of_waiting_strangers_and_is_named() {
    let case = in_guest();
    let _scope = Setting::new(&case, "yama/ptrace_scope", 1);
    let user = Unprivileged(&case);
    let chain = user.reachable(&fixture!("chain"));

    let stranger = user.start(&chain, &["sleep"]).asleep();
    let recording = user.record(&["-n", "50", "-p", &stranger.pid()]);
    recording.output.assert_says("sysctl kernel.yama.ptrace_scope=0");
    let stacks = recording.stacks();
    assert_eq!(stacks.count(|stack| stack.state == "sleeping" && stack.user.is_empty()), 50);

    // A command and its descendants are ours to read.
    let script = format!("{chain} sleep & sleep 2; kill $!");
    let recording = user.record(&["--", "sh", "-c", &script]);
    assert!(!recording.output.stderr.contains("Yama"), "{}", recording.output.stderr);
    let sleeping = recording.stacks().only(|it| it.process == "chain" && it.state == "sleeping");
    sleeping.assert_share(90, "the chain", |stack| stack.has(&chain::CALLS));
}

#[test]
#[ignore = "changes a kernel setting"]
fn with_hardly_any_locked_memory_a_run_copies_less_and_with_none_it_says_so() {
    let case = in_guest();
    let user = Unprivileged(&case);
    let program = user.start(&fixture!("chain"), &["spin"]).spinning();
    let run = |kilobytes: i32| {
        let _allowance = Setting::new(&case, "perf_event_mlock_kb", kilobytes);
        let command = user.sample_command(&["-n", "200", "-S", "-p", &program.pid()]);
        run_limited(command, libc::RLIMIT_MEMLOCK, 0)
    };
    let output = run(64).succeeds();
    output.assert_says("locked memory is short");
    assert!(output.stdout.contains(":middle + "), "{}", output.stdout);
    run(0).exits_with(1).assert_says("ulimit -l");
}

#[test]
#[ignore = "changes a kernel setting"]
fn hidden_kernel_addresses_cost_only_kernel_names() {
    let case = in_guest();
    let _hidden = Setting::new(&case, "kptr_restrict", 2);
    let program = chain::start(&case, &fixture!("chain"), &["sleep"]);
    let recording = case.record(&["-n", "50", "-p", &program.pid()]);
    recording.output.assert_says("kernel.kptr_restrict");
    recording.stacks().assert_all("the chain", |stack| stack.has(&chain::CALLS));
}

#[test]
#[ignore = "samples whole CPUs"]
fn short_of_descriptors_root_watches_whole_cpus_and_keeps_only_the_target() {
    let case = in_guest();
    let _bystander = chain::start(&case, &fixture!("chain"), &["spin"]);
    let program = case.start(&fixture!("linux"), &["parked", "40"]).asleep();
    let mut command = sample_command();
    command.args(["-n", "50", "-p", &program.pid()]);
    let output = run_limited(command, libc::RLIMIT_NOFILE, 64).succeeds();
    let report = sample_vm_tests::text::Report::parse(&output.stdout);
    assert_eq!((report.processes.len(), report.process(program.id()).samples), (1, 40 * 50));
}
