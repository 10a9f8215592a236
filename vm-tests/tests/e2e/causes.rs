//! A planted cause of each kind, among idle threads and a bystander that is busier than anyone.

use sample_vm_tests::{
    Case, Program, fixture, is_root,
    json::{Report, WaitGroup},
    measured, require,
};

/// Runs the fixture in one mode. Only the waiter's process is a target.
fn planted(case: &Case, causes: &str, mode: &str, options: &[&str]) -> (Program, Report) {
    let program = case.start(causes, &[mode]);
    // Another process is sampled only once it is found, which takes an emulated CPU up to a second.
    let report = case.record(&[&["-n", "400", "-p", &program.pid()], options].concat()).json();
    (program, report)
}

/// The heaviest wait for `object`. The first finding must name that too, unless the machine is so
/// busy that the wait for a CPU comes before it.
#[track_caller]
fn wait_for<'r>(report: &'r Report, object: &str) -> &'r WaitGroup {
    let first = report.findings.iter().find(|finding| finding.kind != "cpu-queue");
    assert!(first.is_some_and(|it| it.text.contains(object)), "{object}: {:#?}", report.findings);
    let name = |wait: &&WaitGroup| wait.object.as_ref()?.name.clone();
    let found = report.waits.iter().find(|it| name(it).is_some_and(|name| name.contains(object)));
    found.filter(|wait| !wait.idle).unwrap_or_else(|| panic!("{object}: {:#?}", report.waits))
}

/// The waiter's heaviest wait. On its way out of that, it can also meet a lock in the kernel.
fn planted_wait(report: &Report) -> &WaitGroup {
    let waits = report.waits.iter().filter(|it| it.function.as_deref() == Some("wait_here"));
    let heaviest = waits.max_by_key(|it| it.waiting_ns);
    heaviest.unwrap_or_else(|| panic!("{:#?}", (&report.notices, &report.warnings, &report.waits)))
}

#[track_caller]
fn assert_owed(program: &Program, wait: &WaitGroup, relation: &str) {
    let (culprit, pid) = (program.fact("culprit"), program.fact("culprit_pid"));
    let mut owed = 0;
    for cause in &wait.causes {
        let is_culprit =
            cause.tid.map_or(u64::from(cause.pid) == pid, |it| u64::from(it) == culprit);
        assert!(is_culprit, "{cause:?} is innocent");
        let is_slow = cause.stack.iter().any(|name| name == "slow_step");
        owed += if is_slow && cause.relation == relation { cause.ns } else { 0 };
    }
    measured(&format!("{}% of the wait is owed to the slow step", 100 * owed / wait.waiting_ns));
    assert!(2 * owed > wait.waiting_ns, "{wait:#?}");
}

/// In `object`, `PORT` and `FOLDER` stand for the fixture's.
fn check(mode: &str, object: &str, relation: &str) {
    require!(relation != "waker" || is_root(), "root, for wakers");
    let (case, causes) = (Case::alone(), fixture!("causes"));
    let options = if relation == "waker" { &["--wakers"][..] } else { &[] };
    let (program, report) = planted(&case, &causes, mode, options);
    let port = program.facts("port").first().map(u64::to_string).unwrap_or_default();
    let object = object.replace("PORT", &port).replace("FOLDER/", &case.path(""));
    // Its handler removes a semaphore that would outlast it.
    if mode == "sysv" {
        program.signal(libc::SIGTERM);
        sample_vm_tests::wait_until("the fixture ends", || program.has_exited());
    }
    assert_owed(&program, wait_for(&report, &object), relation);
    assert!(report.processes.iter().all(|it| it.pid == program.id()), "a cause is no target");
}

macro_rules! planted_causes {
    ($($name:ident: $mode:literal, $object:literal, $relation:literal;)*) => {
        $(#[test]
        fn $name() {
            check($mode, $object, $relation);
        })*
    };
}

planted_causes! {
    a_mutex_that_is_held_for_milliseconds: "mutex", "ledger_lock", "holder";
    a_mutex_within_a_variable: "field", "cache+0x40", "holder";
    a_rwlock_and_its_writer: "rwlock", "table_lock", "holder";
    an_flock_lock: "flock", "FOLDER/shared", "holder";
    an_fcntl_lock: "fcntl", "FOLDER/shared", "holder";
    a_pipe: "pipe", "pipe", "peer";
    a_fifo: "fifo", "FOLDER/shared", "peer";
    a_local_socket: "unix", "FOLDER/socket", "peer";
    a_tcp_connection: "tcp", "-> 127.0.0.1:PORT", "peer";
    a_member_of_a_poll_set: "poll", "-> 127.0.0.1:PORT", "peer";
    a_member_of_a_select_set: "select", "-> 127.0.0.1:PORT", "peer";
    a_member_of_an_epoll_or_kevent_set: "queue", "-> 127.0.0.1:PORT", "peer";
    a_posix_semaphore: "semaphore", "slots", "waker";
    a_system_v_semaphore: "sysv", "semid", "waker";
}

/// FreeBSD's threads sleep on a word of their own, so there the condition has no name.
#[test]
fn a_condition_variable() {
    require!(is_root(), "root, for wakers");
    let (case, causes) = (Case::alone(), fixture!("causes"));
    let (program, report) = planted(&case, &causes, "condvar", &["--wakers"]);
    let wait = if cfg!(target_os = "linux") {
        wait_for(&report, "work_ready")
    } else {
        planted_wait(&report)
    };
    assert_owed(&program, wait, "waker");
}

#[test]
fn without_wakers_a_condition_has_no_cause() {
    let (case, causes) = (Case::new(), fixture!("causes"));
    let (_program, report) = planted(&case, &causes, "condvar", &[]);
    let wait = planted_wait(&report);
    assert!(wait.causes.is_empty() && wait.roots.iter().all(|it| it.kind == "unknown"), "{wait:?}");
}

#[test]
fn a_timeout_is_owed_to_a_timer() {
    require!(is_root(), "root, for wakers");
    let (case, causes) = (Case::alone(), fixture!("causes"));
    let (_program, report) = planted(&case, &causes, "timeout", &["--wakers"]);
    let wait = planted_wait(&report);
    assert!(
        wait.roots[0].kind == "timer" && 10 * wait.roots[0].ns > 8 * wait.waiting_ns,
        "{wait:?}"
    );
}

/// A FreeBSD guest has no disk for its files, so `freebsd::disks` makes one.
#[cfg(target_os = "linux")]
#[test]
fn an_fsync_has_its_file_and_its_mount() {
    let (case, causes) = (Case::alone(), fixture!("causes"));
    let (_program, report) = planted(&case, &causes, "fsync", &[]);
    let is_read = |wait: &sample_vm_tests::json::Wait| wait.syscall.as_deref() == Some("fsync");
    let syncs = report.stacks().only(|it| it.wait.as_ref().is_some_and(is_read));
    require!(syncs.total() > 0, "an fsync that lasts until it is read: a disk, and a free CPU");
    let has_file = |wait: &WaitGroup| {
        wait.object.as_ref().is_some_and(|it| it.name == Some(case.path("shared")))
    };
    assert!(report.waits.iter().any(has_file), "{:#?}", report.waits);
    assert!(syncs.count(|it| it.wait.as_ref().is_some_and(|wait| wait.mount.is_some())) > 0);
}

#[test]
fn children_are_targets_on_request_and_arguments_are_kept_on_request() {
    let (case, causes) = (Case::new(), fixture!("causes"));
    let (program, report) = planted(&case, &causes, "child", &["--children"]);
    let child = report.processes.iter().find(|it| u64::from(it.pid) == program.fact("culprit_pid"));
    let child = child.expect("the child is sampled");
    assert_eq!((child.parent, child.command.as_ref()), (program.id(), Some(&causes)));

    let recording = case.record(&["-n", "20", "--arguments", "-p", &program.pid()]);
    let [only] = &recording.json().processes[..] else { panic!("a child is no target") };
    assert_eq!(only.command, Some(format!("{causes} child")));
}

#[test]
fn children_that_are_born_later_are_targets_too() {
    let (case, hot) = (Case::new(), fixture!("hot-old"));
    let shell = case.start("sh", &["-c", "echo ready; read cue; \"$0\" for 300; :", &hot]);
    let path = case.path("children.sample");
    let run = case.start_run(&["record", "-o", &path, "--children", "-p", &shell.pid()]);
    shell.cue();
    let recording = sample_vm_tests::Recording { path, output: run.finish().succeeds() };
    assert!(recording.stacks().count(|stack| stack.has(&["main", "old_hot"])) >= 10);
}

#[test]
fn a_recording_of_running_threads_has_no_waits() {
    let case = Case::new();
    let (program, report) = planted(&case, &fixture!("causes"), "mutex", &["--state", "running"]);
    assert_eq!((report.sweep.attempted, report.waits.len()), (0, 0));
    let stacks = report.stacks();
    stacks.assert_all("running", |stack| stack.state == "running");
    stacks
        .of_thread(program.fact("bystander"))
        .assert_share(90, "its name", |it| it.has(&["bystander"]));
}
