//! What is particular to Linux. The tests that are ignored change or sample the whole system:
//! `cargo xtask linux-test` runs them in a guest.

mod blockers;
mod brief;
mod containers;
mod hangs;
mod permissions;
mod runtimes;
mod services;
mod system;
mod threads;

use sample_vm_tests::{Case, Output, Program, Recording, is_root, sample_command};
use std::{
    env, fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::Path,
    process::Command,
};

/// A user that owns no other process, so that its locked memory is all the test's.
const USER: u32 = 61_234;

/// Keeps a test that changes the system from running anywhere but in the guest.
fn in_guest() -> Case {
    assert!(env::var_os("SAMPLE_LINUX_GUEST").is_some(), "run this by `cargo xtask linux-test`");
    Case::alone()
}

fn sysctl(name: &str) -> Option<i32> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// A kernel setting of the guest, which gets its old value back when this is dropped.
struct Setting(&'static str, i32);

impl Setting {
    fn new(_: &Case, name: &'static str, value: i32) -> Self {
        let old = Self(name, sysctl(name).expect("a setting of Debian's kernel"));
        old.write(value);
        old
    }

    fn write(&self, value: i32) {
        fs::write(format!("/proc/sys/kernel/{}", self.0), value.to_string()).expect("root");
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        self.write(self.1);
    }
}

/// Runs programs without root: as [`USER`], or as whoever runs the tests.
struct Unprivileged<'a>(&'a Case);

impl Unprivileged<'_> {
    /// A link to, or a copy of, a program that the user can reach wherever the build folder is.
    fn reachable(&self, program: &str) -> String {
        let name = Path::new(program).file_name().expect("a file").to_string_lossy();
        let path = self.0.path(&name);
        fs::set_permissions(self.0.path(""), fs::Permissions::from_mode(0o777)).unwrap();
        if !Path::new(&path).exists() && fs::hard_link(program, &path).is_err() {
            self.0.install(program, &name);
        }
        path
    }

    fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.reachable(program));
        command.args(arguments).current_dir(self.0.path(""));
        if is_root() {
            command.uid(USER).gid(USER);
        }
        command
    }

    fn start(&self, fixture: &str, arguments: &[&str]) -> Program {
        Program::spawn(&mut self.command(fixture, arguments)).ready()
    }

    fn sample_command(&self, arguments: &[&str]) -> Command {
        self.command(&sample_command().get_program().to_string_lossy(), arguments)
    }

    fn sample(&self, arguments: &[&str]) -> Output {
        Program::spawn(&mut self.sample_command(arguments)).finish()
    }

    #[track_caller]
    fn record(&self, arguments: &[&str]) -> Recording {
        let path = self.0.path("user.sample");
        let output = self.sample(&[&["record", "-o", &path], arguments].concat()).succeeds();
        Recording { path, output }
    }
}

/// The letter for a thread's state.
fn state_of(pid: u32, tid: u64) -> char {
    let stat = fs::read_to_string(format!("/proc/{pid}/task/{tid}/stat")).expect("a live thread");
    stat.rsplit_once(") ").and_then(|(_, rest)| rest.chars().next()).expect("a state")
}
