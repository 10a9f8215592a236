//! Programs whose path means another file to `sample`, or none that it can read.

use crate::mappings::assert_old_or_offsets;
use sample_vm_tests::{Case, Program, fixture, is_root, measured, require};
use std::{path::Path, process::Command, time::Instant};

pub const NEEDS_MOUNTS: &str = "root, and leave to mount file systems";

/// Whether this test can mount. On Linux its mounts are then seen only by it and its children.
pub fn can_mount() -> bool {
    // SAFETY: the strings are valid, and both calls affect only this thread's view of mounts.
    #[cfg(target_os = "linux")]
    let private = unsafe {
        use std::ptr::null;
        let flags = libc::MS_REC | libc::MS_PRIVATE;
        libc::unshare(libc::CLONE_NEWNS) == 0
            && libc::mount(null(), c"/".as_ptr(), null(), flags, null()) == 0
    };
    #[cfg(not(target_os = "linux"))]
    let private = true;
    is_root() && private
}

/// Unmounts a folder when dropped.
pub struct Mount(pub String);

impl Mount {
    /// Shows the folder `source` at `target`.
    fn of_folder(case: &Case, source: &str, target: &str) -> Self {
        let kind = if cfg!(target_os = "linux") { ["-o", "bind"] } else { ["-t", "nullfs"] };
        case.run("mount", &[kind[0], kind[1], source, target]).succeeds();
        Self(target.into())
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let force = if cfg!(target_os = "linux") { "-l" } else { "-f" };
        Program::spawn(Command::new("umount").args([force, &self.0])).finish();
    }
}

/// Puts `inside` and `outside` at one path, under a scratch root and under the real one.
fn twins(case: &Case, inside: &str, outside: &str) -> (String, String) {
    let path = case.install(outside, "bin/twin");
    case.install(inside, &format!("root/{path}"));
    (case.path("root"), path)
}

#[track_caller]
fn assert_named_old(case: &Case, program: &Program) {
    let stacks = case.stacks_of(program, 30);
    stacks.assert_all("the mapped file's names", |stack| stack.ends_with(&["main", "old_hot"]));
}

#[test]
fn a_program_in_a_chroot_is_named_from_its_own_file() {
    require!(is_root(), "root, for chroot");
    let (old, new) = (fixture!("static-old"), fixture!("static-new"));
    let case = Case::new();
    let (root, path) = twins(&case, &old, &new);
    assert_named_old(
        &case,
        &case.start(&new, &["chroot", &root, "exec", &path, "spin"]).spinning(),
    );
}

#[test]
fn a_program_that_calls_chroot_is_named_from_its_own_file() {
    require!(is_root(), "root, for chroot");
    let case = Case::new();
    let (root, path) = twins(&case, &fixture!("static-new"), &fixture!("static-old"));
    assert_named_old(&case, &case.start(&path, &["chroot", &root, "spin"]).spinning());
}

#[test]
fn a_program_in_a_jail_or_container_is_named_from_its_own_file() {
    require!(can_mount(), NEEDS_MOUNTS);
    let enter = fixture!("enter");
    let case = Case::new();
    let (root, path) = twins(&case, &fixture!("static-old"), &fixture!("static-new"));
    let program = case.start(&enter, &[&root, &path, "spin"]).spinning();
    assert_named_old(&case, &program);

    if cfg!(target_os = "freebsd") {
        let recording = case.record(&["-n", "10", "-p", &program.pid(), "-p", "1"]);
        let report = recording.json_with(&["--jail", "cell"]);
        let [process] = &report.processes[..] else { panic!("{:?}", report.processes) };
        let jail = process.jail.as_ref().expect("a jail");
        assert_eq!((process.pid, u64::from(jail.id)), (program.id(), program.fact("jail")));
    }
    drop(program);

    // One that is gone by the end of the run takes its root with it.
    let recording = case.record(&["--", &enter, &root, &path, "for", "400"]);
    let stacks = recording.stacks().only(|stack| stack.process == "twin");
    stacks.assert_never("new_hot");
    stacks.assert_share(50, "the mapped file's names", |stack| stack.has(&["main", "old_hot"]));
}

#[test]
fn a_program_on_a_nullfs_or_bind_mount_is_named_from_its_own_file() {
    require!(can_mount(), NEEDS_MOUNTS);
    let case = Case::new();
    case.install(&fixture!("hot-old"), "upper/twin");
    let path = case.install(&fixture!("hot-new"), "lower/twin");
    let _mount = Mount::of_folder(&case, &case.path("upper"), &case.path("lower"));
    assert_named_old(&case, &case.start(&path, &["spin"]).spinning());
}

#[test]
fn a_mount_over_a_running_program_never_lends_its_names() {
    require!(can_mount(), NEEDS_MOUNTS);
    let case = Case::new();
    case.install(&fixture!("hot-new"), "upper/twin");
    let path = case.install(&fixture!("hot-old"), "lower/twin");
    let program = case.start(&path, &["spin"]).spinning();
    let _mount = Mount::of_folder(&case, &case.path("upper"), &case.path("lower"));
    let recording = case.record(&["-n", "30", "-p", &program.pid()]);
    assert_old_or_offsets(&recording, &recording.stacks(), "twin");
}

#[test]
fn a_file_system_that_has_stopped_answering_costs_only_its_names() {
    require!(can_mount(), NEEDS_MOUNTS);
    let (stallfs, hot, chain) = (fixture!("stallfs"), fixture!("hot-old"), fixture!("chain"));
    let case = Case::alone();
    if cfg!(target_os = "freebsd") {
        case.run("kldload", &["-n", "fusefs"]);
    }
    require!(Path::new("/dev/fuse").exists(), "FUSE");

    // Declared in this order so that the server ends first, which releases the others.
    let path = case.path("stalled/program");
    let _mount = Mount(case.path("stalled"));
    let (victim, stuck);
    let server = case.start(&stallfs, &[&case.path("stalled"), &hot]);
    victim = case.start(&path, &["spin"]).spinning();
    let healthy = crate::chain::start(&case, &chain, &["sleep"]);
    server.cue();
    server.wait_for_stdout("stalled");
    stuck = Program::spawn(Command::new("cat").arg(&path));
    server.wait_for_stdout("ignored");

    let start = Instant::now();
    let pids = [victim.pid(), healthy.pid(), stuck.pid()];
    let recording = case.record(&["-n", "50", "-p", &pids[0], "-p", &pids[1], "-p", &pids[2]]);
    measured(&format!("a run of 0.5 s took {:.1} s", start.elapsed().as_secs_f64()));
    assert!(!stuck.has_exited(), "the file system answered");

    let stacks = recording.stacks();
    let of = |program: &Program| stacks.only(|stack| stack.pid == program.id());
    of(&victim).assert_share(90, "a place in the program", |stack| {
        let leaf = stack.user.last().and_then(|frame| frame.image.as_deref());
        leaf.is_some_and(|image| image.ends_with("program"))
    });
    assert_old_or_offsets(&recording, &of(&victim), "program");
    of(&healthy).assert_all("names from other files", |stack| stack.has(&["inner", "doze"]));
    of(&stuck).assert_share(90, "a wait in FUSE", |stack| {
        stack.kernel_names().iter().any(|name| name.contains("fuse"))
    });
}
