//! Stuck storage, and kernel threads that are idle or only look it.

use crate::{
    scenes::{self, ROUND_NS, Scene, report, sleep},
    support::{assert_has, filter, findings, items, json, summary, text},
};
use sample_profile::*;
use sample_report::{Filter, Format};

const SECOND: u64 = 1_000_000_000;

fn hung(message: &str, resource: Option<Resource>, owners: &[(u32, u32)]) -> Wait {
    let owner = |&(pid, tid): &(u32, u32)| Owner { pid, tid: Some(tid), name: "owner".into() };
    let owners = owners.iter().map(owner).collect();
    Wait {
        interruptible: false,
        blocker: resource.map(|resource| Blocker { resource, address: 0, owners }),
        ..Wait::new(WaitState::Sleeping, message)
    }
}

/// A thread that has waited for `seconds` when the run begins, and all through it.
fn park(scene: &mut Scene, thread: ThreadId, stack: StackId, wait: &Wait, seconds: u64) {
    scene.builder.begin_wait(thread, stack, wait, 0, 0, Some(seconds * SECOND));
}

fn kernel_thread(scene: &mut Scene, tid: u32, calls: &[&str], wait: &Wait, seconds: u64) {
    scene.builder.process(5, Process { is_kernel: true, ..Process::new(5, "zfskern") });
    let thread = scene.builder.thread(5, tid, b"");
    let frames = [&["fork_trampoline", "fork_exit"], calls, &["_cv_wait", "mi_switch"]].concat();
    let stack = scene.stack(&[], &frames);
    park(scene, thread, stack, wait, seconds);
}

fn shell(scene: &mut Scene, pid: u32, child: u32) {
    let (thread, stack) = (scene.thread(pid, "sh", pid, ""), scene.stack(&["main", "dowait"], &[]));
    let owners = vec![Owner { pid: child, tid: None, name: "child".into() }];
    let blocker = Some(Blocker { resource: Resource::Child, address: 0, owners });
    park(scene, thread, stack, &Wait { blocker, ..Wait::new(WaitState::Sleeping, "wait") }, 900);
}

/// `zfs`, under 35 shells, in a wait on pool `tank`, whose sync thread has just begun a write.
fn pool(resource: Resource, sync_thread: &[(u32, u32)]) -> Profile {
    let mut scene = Scene::new();
    (65..100).for_each(|pid| shell(&mut scene, pid, pid + 1));
    let (zfs, stack) = (scene.thread(100, "zfs", 100, ""), scene.stack(&["main", "snap"], &[]));
    let wait = hung("tx->tx_sync_done_cv", Some(resource), sync_thread);
    park(&mut scene, zfs, stack, &Wait { pool: Some("tank".into()), ..wait }, 19);
    let mut io = hung("zio->io_cv", Some(Resource::Io), &[]);
    (io.pool, io.device) = (Some("tank".into()), Some("md0.nop".into()));
    kernel_thread(&mut scene, 50, &["txg_sync_thread", "spa_sync", "zio_wait"], &io, 0);
    kernel_thread(&mut scene, 51, &["taskqueue_thread_loop"], &hung("-", None, &[]), 9000);
    let (hog, spin) = (scene.thread(7, "hog", 7, ""), scene.stack(&["spin"], &[]));
    scene.run(hog, spin, 0..100, CpuMode::User);
    scene.finish(100)
}

#[test]
fn a_stuck_pool_comes_first_in_the_same_words_in_every_format() {
    let profile = pool(Resource::PoolSync, &[(5, 50)]);
    let first = "zfs (pid 100) waits for the sync thread of pool tank, which waits for I/O on \
                 device md0.nop";
    assert_eq!(findings(&profile), [first, "hog (pid 7) uses 100% of a CPU"]);
    assert_has(&summary(&profile), &format!("\n\n1. {first}\n"));
    assert_has(&report(&profile, &Filter::default(), Format::Html), first);
    let text = text(&profile);
    assert!(text.starts_with(&summary(&profile)));
    assert_has(&text, &format!("Blocked chains:\n  {first}\n"));
    assert_has(&text, "\"zio->io_cv\", pool tank, device md0.nop, uninterruptible, for 1 s\n");
    assert!(text.find("Blocked chains:") < text.find("Routine waits for children"));

    let chain = &json(&profile, &Filter::default())["chains"][0];
    assert_eq!((&chain["text"], &chain["routine"]), (&first.into(), &false.into()));
    let wait = &chain["root"]["wait"];
    assert_eq!((&wait["pool"], &wait["device"]), (&"tank".into(), &"md0.nop".into()));
}

#[test]
fn each_wait_on_a_pool_is_named() {
    for (resource, owners, expected) in [
        (
            Resource::WriteThrottle,
            &[(5, 50)][..],
            "waits for the write throttle of pool tank, and so for its sync thread, which waits \
             for I/O on device md0.nop",
        ),
        (Resource::PoolSync, &[], "waits for the sync thread of pool tank"),
        (Resource::IntentLog, &[], "has waited 20 s for the intent log of pool tank"),
        (
            Resource::SuspendedPool,
            &[],
            "has waited 20 s for pool tank, which is suspended after I/O errors",
        ),
        (
            Resource::ZfsLock,
            &[(5, 50)],
            "waits for ZFS lock on pool tank held by thread 50 of process 5 (owner), which waits \
             for I/O on device md0.nop",
        ),
    ] {
        assert_eq!(findings(&pool(resource, owners))[0], format!("zfs (pid 100) {expected}"));
    }
}

#[test]
fn a_shell_tells_of_trouble_only_if_the_filter_hides_it() {
    let profile = pool(Resource::PoolSync, &[(5, 50)]);
    let report = json(&profile, &filter(|filter| filter.processes = vec!["99".into()]));
    assert_has(
        report["findings"][0]["text"].as_str().unwrap(),
        "sh (pid 99) waits for child process 100 (child), which waits for the sync thread",
    );
}

#[test]
fn retries_are_one_wait_with_one_age() {
    for (is_lower_bound, interruptible, age) in
        [(false, false, "35 s"), (true, false, "at least 35 s"), (false, true, "35 s")]
    {
        let mut scene = Scene::new();
        let cat = scene.thread(9, "cat", 9, "");
        for (round, message) in [(0, "rpccon"), (95, "connec"), (100, "rpccon"), (195, "connec")] {
            let mut wait = hung(message, (message == "rpccon").then_some(Resource::Io), &[]);
            (wait.channel, wait.mount) =
                (round + 1, wait.blocker.as_ref().map(|_| "/mnt/x".into()));
            wait.age_is_lower_bound = is_lower_bound;
            wait.interruptible = interruptible && message == "rpccon";
            let (stack, now) = (scene.stack(&["main"], &[message]), round * ROUND_NS);
            scene.builder.begin_wait(cat, stack, &wait, round, now, Some(33 * SECOND + now));
        }
        let profile = scene.finish(200);
        assert_eq!(
            findings(&profile),
            [format!("cat (pid 9) has waited {age} for I/O on mount /mnt/x")]
        );
        assert_eq!(items(&json(&profile, &Filter::default())["long_waits"]).count(), 1);
    }
}

#[test]
fn an_age_from_retries_does_not_make_a_passing_cycle_a_deadlock() {
    let deadlocks = |before: Resource| {
        let mut scene = Scene::new();
        let stack = scene.stack(&["main"], &[]);
        let [a, b] = [11, 12].map(|tid| scene.thread(1, "app", tid, ""));
        park(&mut scene, a, stack, &hung("sx", Some(Resource::Sx), &[(1, 12)]), 30);
        let lock = hung("sx", Some(Resource::Sx), &[(1, 11)]);
        let first =
            if before == Resource::Sx { lock.clone() } else { hung("io", Some(before), &[]) };
        park(&mut scene, b, stack, &first, 30);
        scene.builder.begin_wait(b, stack, &lock, 98, 98 * ROUND_NS, Some(31 * SECOND));
        items(&json(&scene.finish(100), &Filter::default())["deadlocks"]).count()
    };
    assert_eq!([Resource::Io, Resource::Sx].map(deadlocks), [0, 1]);
}

#[test]
fn a_wait_without_an_owner_is_never_in_a_deadlock() {
    for &resource in Resource::ALL {
        for second in [&[][..], &[(1, 11)]] {
            let mut scene = Scene::new();
            let stack = scene.stack(&["main"], &[]);
            for (tid, owners) in [(11, &[][..]), (12, second)] {
                let thread = scene.thread(1, "app", tid, "");
                park(&mut scene, thread, stack, &hung("w", Some(resource), owners), 60);
            }
            let text = text(&scene.finish(100));
            assert!(!text.to_lowercase().contains("deadlock"), "{text}");
        }
    }
}

#[test]
fn kernel_threads_are_idle_by_their_stacks() {
    for (calls, is_idle) in [
        (&["taskqueue_thread_loop"][..], true),
        (&["txg_sync_thread", "txg_thread_wait"], true),
        (&["ithread_loop"], true),
        (&["zthr_procedure"], true),
        (&["some_driver_thread"], true),
        (&["g_event_procbody", "g_run_events"], true),
        (&["txg_sync_thread", "spa_sync", "zio_wait"], false),
        (&["l2arc_feed_thread", "zio_wait"], false),
        (&["taskqueue_thread_loop", "taskqueue_run_locked", "some_driver_task"], false),
    ] {
        let mut scene = Scene::new();
        kernel_thread(&mut scene, 50, calls, &hung("-", None, &[]), 60);
        let profile = scene.finish(100);
        let report = json(&profile, &Filter::default());
        assert_eq!(report["long_waits"][0]["routine"], is_idle, "{calls:?}");
        assert_eq!(report["waits"][0]["idle"], is_idle, "{calls:?}");
        assert_eq!(report["waits"][0]["function"], *calls.last().unwrap());
        assert_eq!(findings(&profile).is_empty(), is_idle, "{calls:?}");
        assert_eq!(text(&profile).contains("Idle kernel threads:"), is_idle, "{calls:?}");
    }
}

#[test]
fn without_names_a_kernel_thread_is_not_called_idle() {
    let mut scene = Scene::new();
    scene.builder.process(5, Process { is_kernel: true, ..Process::new(5, "zfskern") });
    let location =
        scene.builder.location(Location { is_kernel: true, ..Location::new(None, 0x80) });
    let frame = scene.builder.frame(0x80, location);
    let stack = scene.builder.stack(&[], None, &[frame], false);
    for (tid, message) in [(50, "zio->io_cv"), (51, "-")] {
        let thread = scene.builder.thread(5, tid, b"");
        park(&mut scene, thread, stack, &hung(message, None, &[]), 59);
    }
    let profile = scene.finish(100);
    assert_eq!(findings(&profile).len(), 1);
    assert_has(
        &findings(&profile)[0],
        "zfskern (pid 5) has waited 1 min 0 s in 0x80, sleeping on \"zio",
    );
    assert_has(&text(&profile), "without names may be idle or not:\n  \"-\" x1 1 min 0 s\n");
}

#[test]
fn our_own_stuck_worker_is_no_finding() {
    let mut scene = Scene::new();
    let (worker, stack) = (scene.thread(3, "sample", 3, WORKER_THREAD), scene.stack(&["f"], &[]));
    park(&mut scene, worker, stack, &hung("nfs", Some(Resource::Io), &[]), 60);
    let napper = scene.thread(4, "app", 4, "");
    park(&mut scene, napper, stack, &sleep(), 60);
    let profile = scene.finish(100);
    assert_eq!(findings(&profile), [""; 0]);
    assert_has(&text(&profile), "Thread ID 3\n");
}

#[test]
fn a_jail_is_named() {
    assert_has(
        &summary(&scenes::server()),
        "thread 201 \"commit\" of process 20 (db) in jail store",
    );
    assert_has(&findings(&scenes::server())[1], "db (pid 20, jail store) waits for");
}

#[test]
fn in_a_stopped_kernel_a_cycle_is_a_deadlock_and_has_no_age() {
    let mut scene = Scene::new();
    let stack = scene.stack(&[], &["sx_lock"]);
    for (tid, owner) in [(11, 12), (12, 11), (13, 11)] {
        let (thread, wait) =
            (scene.thread(1, "app", tid, ""), hung("sx", Some(Resource::Sx), &[(1, owner)]));
        scene.builder.begin_wait(thread, stack, &wait, 0, 0, None);
    }
    let (profile, mut text) = (scene.finish(1), Vec::new());
    sample_report::write_still(&profile, &mut text).unwrap();
    let text = String::from_utf8(text).unwrap();
    assert!(text.starts_with("\nDeadlock: 2 threads wait for each other\n"), "{text}");
    assert!(text.contains("which is in a deadlock") && !text.contains(", for "), "{text}");
    let json = sample_report::describe_still(&profile);
    assert_eq!([&json["deadlocks"], &json["chains"]].map(|all| items(all).count()), [1, 1]);
}

#[test]
fn our_own_process_is_one_line_unless_it_is_asked_for() {
    let mut scene = Scene::of(Run { whole_system: true, ..Run::new(10_000_000) });
    let [main, naming] =
        [(3, ""), (4, NAMING_THREAD)].map(|(tid, name)| scene.thread(3, "sample", tid, name));
    let (pager, stack) = (scene.thread(5, "less", 5, ""), scene.stack(&["f"], &[]));
    scene.run(main, stack, 0..80, CpuMode::User);
    scene.wait(naming, stack, 0..100, &crate::scenes::call("connect"));
    scene.wait(pager, stack, 0..100, &crate::scenes::behind("read", Resource::Pipe, 3, None));
    let profile = scene.finish(100);
    assert_eq!(findings(&profile), [""; 0]);
    assert_has(&summary(&profile), "\nsample itself used 80% of a CPU, and is left out.\n");
    let only = Filter { processes: vec!["sample".into()], ..Filter::default() };
    assert_has(&report(&profile, &only, Format::Summary), "uses 80% of a CPU");
}
