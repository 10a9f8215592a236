//! A pool in trouble, and the recorder beside it.

use super::{
    Setting,
    storage::{Pool, Undo, exec, sh},
    wait_for_function,
};
use sample_vm_tests::{
    Case, Program, Recording, Stacks, fixture, json::Wait, measured, wait_until,
};
use std::time::Duration;

fn of(stacks: &Stacks, program: &Program) -> Stacks {
    stacks.only(|stack| stack.pid == program.id())
}

#[track_caller]
fn assert_waits(stacks: &Stacks, resource: &str, pool: &Pool, test: impl Fn(&Wait) -> bool) {
    stacks.assert_share(90, resource, |stack| {
        stack.wait.as_ref().is_some_and(|wait| {
            wait.blocker.as_ref().is_some_and(|blocker| blocker.resource == resource)
                && wait.pool.as_ref() == Some(&pool.name)
                && test(wait)
        })
    });
}

fn owner(wait: &Wait) -> Option<u32> {
    wait.blocker.as_ref()?.owners.first()?.tid
}

/// The thread that spends longest on writing a transaction group.
fn syncing(stacks: &Stacks) -> (Stacks, Option<u32>) {
    let syncing = stacks.only(|stack| stack.has_kernel(&["spa_sync"]));
    let tid = syncing.iter().max_by_key(|stack| stack.count).map(|stack| stack.tid);
    (syncing.only(|stack| Some(stack.tid) == tid), tid)
}

#[test]
fn a_stuck_pool_comes_first_with_its_sync_thread_and_its_device() {
    let case = Case::alone();
    let (_healthy, pool) = (Pool::new(&case, "healthy"), Pool::new(&case, "tank"));
    let _shells = [(); 10].map(|()| exec("sh -c 'sleep 600; true'"));
    let snapshot;
    let _slow = pool.disk.delay_writes(20);
    snapshot = exec("zfs snapshot tank@stuck");
    wait_for_function(&case, &snapshot.pid(), "txg_wait_synced");

    let text = case.sample(&["-S", "-n", "100"]).succeeds().stdout;
    let first = sample_vm_tests::text::Report::parse(&text).paragraph("1. ").expect("a finding");
    let first = Vec::from_iter(first.split_whitespace()).join(" ");
    measured(&first);
    let chain = format!("1. zfs (pid {}) waits for the sync thread of pool tank", snapshot.pid());
    assert!(first.starts_with(&chain), "{text}");
    assert!(first.contains(&format!("which waits for I/O on device {}", pool.disk.name)), "{text}");

    let stacks = case.record(&["-n", "100"]).stacks();
    let (syncing, tid) = syncing(&stacks.only(|stack| stack.has_kernel(&["zio_wait"])));
    assert_waits(&of(&stacks, &snapshot), "pool-sync", &pool, |wait| owner(wait) == tid);
    assert_waits(&syncing, "io", &pool, |wait| wait.device.as_ref() == Some(&pool.disk.name));
}

#[test]
fn an_idle_pool_has_no_finding() {
    let case = Case::alone();
    let _pool = Pool::new(&case, "tank");
    sh("zpool sync tank; sleep 2");
    let findings = case.record(&["-n", "100"]).json().findings;
    let is_trouble = |kind: &str| ["chain", "long-wait", "deadlock"].contains(&kind);
    assert!(!findings.iter().any(|finding| is_trouble(&finding.kind)), "{findings:?}");
}

#[test]
fn fsync_waits_for_the_intent_log_on_its_device() {
    let case = Case::alone();
    let pool = Pool::new(&case, "tank");
    let write = format!("dd if=/dev/zero of={}/file count=1 conv=fsync", pool.folder);
    // The first commit makes the log, and for that waits for a transaction group.
    sh(&format!("{write}; zpool sync tank"));
    let writer;
    let _slow = pool.disk.delay_writes(20);
    writer = exec(&write);
    wait_for_function(&case, &writer.pid(), "zil_commit");
    assert_waits(&case.stacks_of(&writer, 100), "intent-log", &pool, |wait| {
        wait.device.as_ref() == Some(&pool.disk.name)
    });
}

#[test]
fn a_throttled_writer_waits_for_the_sync_thread() {
    let case = Case::alone();
    let pool = Pool::new(&case, "tank");
    let _little = Setting::new(&case, "vfs.zfs.dirty_data_max", 4 << 20);
    let writer;
    let _slow = pool.disk.delay_writes(20);
    writer = exec(&format!("dd if=/dev/zero of={}/file bs=128k count=400", pool.folder));
    wait_for_function(&case, &writer.pid(), "dmu_tx_wait");
    let stacks = case.record(&["-n", "200"]).stacks();
    let (_, tid) = syncing(&stacks);
    assert!(tid.is_some());
    assert_waits(&of(&stacks, &writer), "write-throttle", &pool, |wait| owner(wait) == tid);
}

#[test]
fn a_suspended_pool_is_named_as_the_cause() {
    let case = Case::alone();
    let pool = Pool::new(&case, "tank");
    let snapshot;
    let _resume = Undo("zpool clear tank".into());
    let _failing = pool.disk.configure("-w 100");
    snapshot = exec("zfs snapshot tank@stuck");
    wait_until("the pool is suspended", || {
        sh("sysctl -n kstat.zfs.tank.misc.state") == "SUSPENDED"
    });
    let recording = case.record(&["-n", "100"]);
    assert_waits(&of(&recording.stacks(), &snapshot), "suspended-pool", &pool, |_| true);
    let first = &recording.json().findings[0].text;
    assert!(first.contains("pool tank, which is suspended"), "{first}");
}

#[test]
fn a_lock_of_the_pool_names_its_writer() {
    let case = Case::alone();
    let pool = Pool::new(&case, "tank");
    // The sync thread runs such a program under the pool's lock on its datasets.
    std::fs::write(case.path("loop.lua"), "while true do end").unwrap();
    let endless = 1 << 40;
    let _limit = Setting::new(&case, "vfs.zfs.lua.max_instrlimit", endless);
    // The reader cannot be killed until the program has been.
    let (reader, _program);
    _program = exec(&format!("zfs program -t {endless} tank {}", case.path("loop.lua")));
    // On arm64 procstat has no stack for a thread that is on a CPU.
    wait_until("the program runs", || {
        let stacks = case.record(&["-n", "5"]).stacks();
        stacks.count(|stack| stack.has_kernel(&["zcp_eval_impl"])) > 0
    });
    reader = exec("zfs list tank");
    wait_for_function(&case, &reader.pid(), "rrw_enter_read");
    let stacks = case.record(&["-n", "100"]).stacks();
    let (_, tid) = syncing(&stacks);
    assert!(tid.is_some());
    assert_waits(&of(&stacks, &reader), "zfs-lock", &pool, |wait| owner(wait) == tid);
}

#[test]
fn a_recorder_lets_a_pool_be_exported_soon_after_its_last_program() {
    let case = Case::alone();
    let chain = fixture!("chain");
    let _pool = Pool::new(&case, "tank");
    let run = case.start_run(&["record", "-o", &case.path("run")]);
    let program = case.start(&case.install(&chain, "tank/chain"), &["spin"]);
    program.spin_for_ms(2000);
    let pid = program.id();
    drop(program);
    let is_exported = |_: &u32| {
        std::thread::sleep(Duration::from_secs(1));
        case.run("zpool", &["export", "tank"]).status.success()
    };
    let tries = (1..=15).find(is_exported).expect("the pool stays busy");
    measured(&format!("exported at try {tries}, with one each second"));
    assert!(!run.has_exited());
    run.signal(libc::SIGINT);
    let recording = Recording { path: case.path("run"), output: run.finish() };
    let stacks = recording.stacks().only(|stack| stack.pid == pid).running();
    stacks.assert_share(80, "its names", |stack| stack.has(&["middle", "inner"]));
}

#[test]
fn a_stall_is_written_at_once_and_sampling_goes_on_while_names_hang() {
    let case = Case::alone();
    let chain = fixture!("chain");
    let pool = Pool::new(&case, "tank");
    sh("zfs set primarycache=none tank");
    let program = case.start(&case.install(&chain, "tank/chain"), &["sleep"]).asleep();
    sh("zpool sync tank");
    let file = case.path("run");
    let _snapshot;
    let _slow = pool.disk.configure("-d 30000 -q 100 -x 100");
    let run = case.start_run(&["record", "-o", &file, "--last", "5s", "--stall", "2"]);
    _snapshot = exec("zfs snapshot tank@stuck");
    run.wait_for_stderr("wrote");
    std::thread::sleep(Duration::from_secs(5));
    run.signal(libc::SIGINT);
    let recording = Recording { path: file, output: run.finish().succeeds() };

    let report = recording.json();
    let sweep = &report.sweep;
    measured(&format!("{} of {} sweeps were missed", sweep.missed_rounds, sweep.rounds));
    assert!(sweep.missed_rounds < sweep.rounds / 2, "{sweep:?}");
    assert!(of(&report.stacks(), &program).total() > sweep.rounds / 2);
    assert!(!report.findings.iter().any(|it| it.text.contains("sample")), "{:?}", report.findings);
    let notes = [report.notices, report.warnings].concat().join("\n") + &recording.output.stderr;
    assert!(!notes.contains("stripped"), "{notes}");
}
