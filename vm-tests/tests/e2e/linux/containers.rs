//! Programs with their own process ids, and on the file systems of containers.

use super::blockers::owners;
use sample_vm_tests::{Case, Program, fixture, is_root, require, sample_command, text::Report};
use std::{fs, process::Command, ptr::null};

/// Makes this thread's mounts its own, and its children's.
pub fn has_own_mounts() -> bool {
    // SAFETY: the string is valid, and both calls affect only this thread's view of mounts.
    unsafe {
        libc::unshare(libc::CLONE_NEWNS) == 0
            && libc::mount(null(), c"/".as_ptr(), null(), libc::MS_REC | libc::MS_PRIVATE, null())
                == 0
    }
}

/// Unmounts a folder when dropped.
pub struct Mount(pub String);

impl Drop for Mount {
    fn drop(&mut self) {
        Program::spawn(Command::new("umount").args(["-l", &self.0])).finish();
    }
}

fn children(pid: u64) -> Vec<u64> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    list.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

#[test]
fn owners_in_a_pid_namespace_go_by_the_samplers_ids() {
    let (case, blockers) = (Case::new(), fixture!("blockers"));
    let may_unshare = is_root() && case.run("unshare", &["-pf", "true"]).status.success();
    require!(may_unshare, "root, and leave to make a pid namespace");
    for (mode, resource) in [("mutex", "pthread-mutex"), ("join", "join"), ("wait", "child")] {
        let container = case.start("unshare", &["-pf", &blockers, mode]);
        assert_eq!(container.fact("waiter"), 1);
        let pid = children(container.id().into())[0];
        let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        let tids = threads.map(|it| it.unwrap().file_name().to_string_lossy().parse().unwrap());
        let holder = tids.filter(|&tid| tid != pid).chain(children(pid)).last().unwrap();

        let stacks = case.record(&["-n", "50", "-p", &pid.to_string()]).stacks();
        stacks.of_thread(pid).assert_share(80, mode, |stack| owners(stack, resource) == [holder]);
    }
}

/// There its process group and its session, which are outside, have the id 0.
#[test]
fn as_the_first_process_of_a_container_a_run_ends_its_command_and_reports() {
    let (case, inside) = (Case::new(), ["--pid", "--fork", "--mount-proc"]);
    let may_unshare = case.run("unshare", &[&inside[..], &["true"]].concat()).status.success();
    require!(may_unshare, "root, and leave to make a pid namespace");
    let mut command = Command::new("unshare");
    command.args(inside).arg(sample_command().get_program());
    command.args(["-S", "-n", "30", "--", "sleep", "100"]);
    let output = Program::spawn(&mut command).finish().succeeds();
    output.assert_says("gets SIGTERM");
    let report = Report::parse(&output.stdout);
    assert!(report.processes[0].title.starts_with("sleep"), "{}", report.text);
}

#[test]
fn a_run_in_a_time_namespace_keeps_the_kernels_time() {
    let (case, hot) = (Case::new(), fixture!("hot-old"));
    let ahead = ["--time", "--monotonic=86400", "--fork"];
    let may_unshare = case.run("unshare", &[&ahead[..], &["true"]].concat()).status.success();
    require!(may_unshare, "util-linux, and leave to make a time namespace");
    let mut command = Command::new("unshare");
    command.args(ahead).arg(sample_command().get_program()).args(["-S", "--", &hot, "for", "300"]);
    let output = Program::spawn(&mut command).finish().succeeds();
    let report = Report::parse(&output.stdout);
    assert!(report.processes[0].threads[0].count(&["main", "old_hot"]) >= 15, "{}", report.text);
}

/// There, the device in a process's maps is not the one that `stat` gives.
#[test]
fn a_program_on_overlayfs_is_named() {
    require!(is_root() && has_own_mounts(), "root, and leave to mount");
    let (case, hot) = (Case::new(), fixture!("hot-old"));
    let [upper, lower, merged] = ["upper/", "lower/", "merged/"].map(|name| {
        fs::create_dir_all(case.path(name)).unwrap();
        case.path(name)
    });
    case.run("mount", &["-t", "tmpfs", "tmpfs", &lower]).succeeds();
    let _lower = Mount(lower.clone());
    case.install(&hot, "lower/program");
    let layers = format!("lowerdir={upper}:{lower}");
    let mounted = case.run("mount", &["-t", "overlay", "-o", &layers, "overlay", &merged]);
    require!(mounted.status.success(), "overlayfs");
    let _merged = Mount(merged);

    let program = case.start(&case.path("merged/program"), &["spin"]).spinning();
    let stacks = case.stacks_of(&program, 50);
    stacks.assert_share(90, "its names", |stack| stack.ends_with(&["main", "old_hot"]));
}
