//! The kernel module itself, in a FreeBSD guest.

mod budget;
mod device;
mod disks;
mod file_locks;
mod kernel_locks;
mod kernel_stacks;
mod life_cycle;
mod linuxulator;
mod manual;
mod raw;
mod steps;
mod storage;
mod stress;
mod zfs;

use sample_vm_tests::{Case, Program, Stacks, wait_until};
use std::process::Command;

fn sysctl(case: &Case, name: &str) -> u64 {
    case.run("sysctl", &["-n", name]).succeeds().stdout.trim().parse().expect("a number")
}

/// Sets a sysctl, and sets it back when dropped.
struct Setting(String);

impl Setting {
    fn new(case: &Case, name: &str, value: u64) -> Self {
        let restore = Self(format!("{name}={}", sysctl(case, name)));
        case.run("sysctl", &[&format!("{name}={value}")]).succeeds();
        restore
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        Command::new("sysctl").arg(&self.0).output().expect("sysctl");
    }
}

/// Starts a process that makes the test module do `action`, such as `park=3`.
fn in_test_module(case: &Case, action: &str) -> Program {
    case.run("kldload", &["-n", "sample_test"]).succeeds();
    Program::spawn(Command::new("sysctl").arg(format!("debug.sample_test.{action}")))
}

fn shell(script: &str) -> Program {
    Program::spawn(Command::new("sh").args(["-ec", script]))
}

/// What `procstat -t` says of a process's threads.
fn thread_table(case: &Case, program: &Program) -> String {
    case.run("procstat", &["-t", &program.pid()]).stdout
}

fn wait_for_message(case: &Case, program: &Program, message: &str) {
    wait_until(message, || thread_table(case, program).contains(message));
}

/// Waits until one of a process's threads is in this function of the kernel.
fn wait_for_function(case: &Case, pid: &str, function: &str) {
    wait_until(function, || case.run("procstat", &["-k", pid]).stdout.contains(function));
}

fn sampled(case: &Case, programs: &[&Program], rounds: u32) -> Stacks {
    let mut arguments = vec!["-n".to_owned(), rounds.to_string()];
    arguments.extend(programs.iter().flat_map(|program| ["-p".to_owned(), program.pid()]));
    case.record(&arguments.iter().map(String::as_str).collect::<Vec<_>>()).stacks()
}

/// The allocations and bytes that `vmstat -m` shows for the module.
fn allocations(case: &Case) -> (u64, u64) {
    let table = case.run("vmstat", &["-m"]).succeeds().stdout;
    let row = table.lines().find_map(|line| line.trim_start().strip_prefix("sample "));
    let mut numbers = row.expect("a row for sample").split_whitespace();
    let mut number =
        || numbers.next().expect("a column").trim_end_matches('K').parse().expect("a number");
    (number(), number())
}

fn assert_nothing_left(case: &Case) {
    wait_until("the module's memory to be freed", || allocations(case) == (0, 0));
    assert_eq!(sysctl(case, "kern.sample.memory_bytes"), 0);
    assert!(!case.run("procstat", &["-t", "0"]).stdout.contains("sample sweep"));
    // The kernel says this when a module's malloc type goes with memory in use.
    assert!(!case.run("dmesg", &[]).stdout.contains("leaked memory"));
}
