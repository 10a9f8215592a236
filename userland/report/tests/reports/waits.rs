//! Where the waiting is, whose fault it is, and the summary that tells it.

use crate::{
    scenes::{self, ROUND_NS, Scene, behind, call, convoy, crowd, sleep},
    support::{assert_has, findings, items, json, summary},
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use sample_profile::*;
use sample_report::Filter;
use serde_json::{Value, json};

fn waits(profile: &Profile) -> Vec<Value> {
    items(&json(profile, &Filter::default())["waits"]).cloned().collect()
}

#[test]
fn short_waits_add_up_to_what_the_holder_did_during_them() {
    let expected = "\
Sampled app (pid 1) and 1 more process for 1 s.
Idle time apart: 53% on a CPU, 47% waiting, 0% waiting for a CPU.

1. thread 11 of process 1 (app) spends 80% of its time in commit, waiting for pthread mutex 0xa0
   - 75% from thread 12 of process 1 (app), in flush, waiting for I/O on device ada0
   - 25% from thread 12 of process 1 (app), in encode, on a CPU

2. thread 12 of process 1 (app) spends 60% of its time in flush, waiting for I/O on device ada0

3. hog (pid 7) uses 100% of a CPU
   - 100% in spin

4. 2 threads of app (pid 1) use 60% of a CPU
   - 67% in innocent
   - 33% in encode

Idle, and left out: 200 threads with no sign of work.
   - 200 threads of app (pid 1) in spare, sleeping in futex; longest 1 s
";
    assert_eq!(summary(&convoy()), expected);
}

#[test]
fn the_json_has_each_wait_with_its_object_and_causes() {
    let waits = waits(&convoy());
    let cause = |function, state, ns: u64| json!({"relation": "holder", "pid": 1, "tid": 12, "ns": ns, "state": state, "stack": ["start", function]});
    let root = |kind, function, object: &Value, ns: u64| json!({"kind": kind, "ns": ns, "pid": 1, "tid": 12, "process": "app", "function": function, "object": object});
    let disk = json!({"kind": "io", "name": "device ada0", "count": 1, "mount": null});
    let expected = json!({
        "function": "commit", "file": null, "line": null, "process": "app", "syscall": "futex",
        "waiting_ns": 800_000_000, "threads": 1, "idle": false, "spinning": false,
        "object": {"kind": "pthread-mutex", "name": "0xa0", "count": 1, "mount": null},
        "causes": [cause("flush", "sleeping", 600_000_000), cause("encode", "running", 200_000_000)],
        "roots": [root("device", "flush", &disk, 600_000_000), root("cpu", "encode", &Value::Null, 200_000_000)],
    });
    assert_eq!(waits[0], expected);
    assert_eq!(waits[1]["object"], disk);
    let idle = &waits[2];
    assert_eq!(
        (&idle["idle"], &idle["threads"], &idle["object"]),
        (&json!(true), &json!(200), &Value::Null)
    );
    assert_eq!(waits.len(), 3);
}

#[test]
fn causes_are_followed_across_processes_to_their_root() {
    let mut scene = crowd();
    let [read, lock, pack] =
        ["consume", "append", "pack"].map(|name| scene.stack(&["main", name], &[]));
    for tid in 21..25 {
        let worker = scene.thread(tid, "worker", tid, "");
        scene.wait(worker, read, 0..100, &behind("read", Resource::Pipe, 3, None));
    }
    let [producer, spare] = [31, 32].map(|tid| scene.thread(3, "producer", tid, ""));
    scene.wait(producer, lock, 0..100, &behind("fcntl", Resource::FileLock, 4, None));
    scene.wait(spare, read, 0..100, &call("poll"));
    let backup = scene.thread(4, "backup", 41, "");
    scene.run(backup, pack, 0..100, CpuMode::User);
    let expected = "
1. 4 worker processes spend 100% of their time in consume, waiting for a pipe
   - 100% from thread 31 of process 3 (producer), in append, waiting for file lock 0xa0
     - 100% from backup (pid 4), in pack, on a CPU

2. backup (pid 4) uses 100% of a CPU
";
    assert_has(&summary(&scene.finish(100)), expected);
}

#[test]
fn a_cause_that_is_unknown_or_unsampled_is_shown_so() {
    let mut scene = Scene::new();
    let [a, b, holder] = [11, 12, 13].map(|tid| scene.thread(1, "app", tid, ""));
    let [one, other] = ["one", "other"].map(|name| scene.stack(&[name], &[]));
    scene.wait(a, one, 0..100, &behind("futex", Resource::PthreadMutex, 1, Some(13)));
    scene.run(holder, other, 0..30, CpuMode::User);
    scene.wait(b, other, 0..90, &behind("fcntl", Resource::FileLock, 99, None));
    let summary = summary(&scene.finish(100));
    assert_has(&summary, "in other, on a CPU\n   - 70% from an unknown cause\n");
    assert_has(&summary, "   - 100% from process 99 (owner), which was not sampled\n");
}

#[test]
fn waiting_for_a_cpu_is_a_finding_of_its_own() {
    let mut scene = crowd();
    let (thread, stack) = (scene.thread(2, "ticker", 2, ""), scene.stack(&["tick", "usleep"], &[]));
    for at in (0..100).step_by(10) {
        scene.wait(thread, stack, at..at + 1, &sleep());
        scene.wait(thread, stack, at + 1..at + 10, &Wait::new(WaitState::Runnable, ""));
    }
    let profile = scene.finish(100);
    assert_has(
        &summary(&profile),
        "ticker (pid 2) spends 90% of its time waiting for a CPU\n   - 50% of the time of 2 CPUs went to hog (pid 7)\n",
    );
    assert_eq!(
        (&waits(&profile)[0]["function"], &waits(&profile)[0]["waiting_ns"]),
        (&json!("tick"), &json!(10 * ROUND_NS))
    );
}

#[test]
fn only_waits_that_mean_no_work_are_idle() {
    let pipe = behind("read", Resource::Pipe, 1, Some(1000));
    let disk = Wait { interruptible: false, ..call("read") };
    for (user, wait, wakes, is_idle) in [
        ("listen", call("accept"), true, true),
        ("reap", behind("wait4", Resource::Child, 7, None), true, true),
        ("serve", call("recvfrom"), false, true),
        ("serve", call("recvfrom"), true, false),
        ("serve", call("epoll_wait"), true, true),
        ("serve", call("connect"), false, false),
        ("serve", disk, false, false),
        ("retry", call("nanosleep"), true, false),
        ("log", pipe, true, true),
        ("log", behind("read", Resource::Pipe, 7, None), false, false),
        ("LockAcquire", call("epoll_wait"), false, false),
    ] {
        let mut scene = crowd();
        let (thread, stack) = (scene.thread(2, "other", 2, ""), scene.stack(&["main", user], &[]));
        let middle = if wakes { 50 } else { 100 };
        scene.wait(thread, stack, 0..middle, &wait);
        scene.wait(thread, stack, middle..100, &wait);
        let waits = waits(&scene.finish(100));
        let found = waits.iter().find(|found| found["function"] == user).unwrap();
        assert_eq!(found["idle"], is_idle, "{user} {wait:?} {wakes}");
        assert!(waits.is_sorted_by_key(|wait| wait["idle"].as_bool()));
    }
}

#[test]
fn a_wait_is_placed_at_the_line_of_the_program_s_own_code() {
    let mut scene = Scene::new();
    let mut frame = |path: &str, chain: &[(&str, &str, u32)]| {
        let builder = &mut scene.builder;
        let mut location = Location::new(Some(builder.image(Image::new(path, []))), 0);
        location.source = Vec::from_iter(chain.iter().map(|&(function, file, line)| SourceLine {
            function: Some(builder.name(function)),
            file: Some(builder.name(file)),
            line,
        }));
        let location = builder.location(location);
        builder.frame(0, location)
    };
    let frames = [
        frame("/lib/libthr.so.3", &[("mutex_lock_common", "thr_mutex.c", 1)]),
        frame("/bin/app", &[("<std::sys::Mutex>::lock_contended", "futex.rs", 2)]),
        frame(
            "/bin/app",
            &[
                ("lock", "/rustc/0/mutex.rs", 3),
                ("post", "src/ledger.rs", 41),
                ("run", "src/main.rs", 5),
            ],
        ),
    ];
    let (thread, stack) =
        (scene.thread(1, "app", 1, ""), scene.builder.stack(&frames, None, &[], false));
    scene.wait(thread, stack, 0..100, &call("futex"));
    let profile = scene.finish(100);
    assert_eq!(
        findings(&profile),
        ["app (pid 1) spends 100% of its time in post (ledger.rs:41), waiting for a lock"]
    );
    assert_eq!(
        (&waits(&profile)[0]["file"], &waits(&profile)[0]["line"]),
        (&json!("src/ledger.rs"), &json!(41))
    );
}

#[test]
fn many_small_locks_at_one_site_are_one_finding() {
    let mut scene = Scene::new();
    let (thread, stack) = (scene.thread(1, "app", 11, ""), scene.stack(&["insert"], &[]));
    for round in 0..100 {
        let mut wait = behind("futex", Resource::PthreadMutex, 1, Some(12));
        wait.blocker.as_mut().unwrap().address = if round < 30 { 0xa0 } else { round };
        scene.wait(thread, stack, round..round + 1, &wait);
    }
    let found = findings(&scene.finish(100));
    assert_has(&found[0], "70% of its time in insert, waiting for any of 70 pthread mutexes");
    assert_has(&found[1], "30% of its time in insert, waiting for pthread mutex 0xa0");
}

#[test]
fn the_summary_fits_a_screen_whatever_the_run() {
    let mut scene = Scene::new();
    for pid in 1..300 {
        let name = format!("{pid}{}", "名前 ".repeat(pid as usize));
        let (thread, stack) = (scene.thread(pid, &name, pid, &name), scene.stack(&[&name], &[]));
        scene.wait(thread, stack, 0..100, &behind("fcntl", Resource::FileLock, pid + 1, None));
    }
    let long = scene.finish(100);
    assert_has(&summary(&long), "lesser findings, which --format json lists.\n");
    for profile in [long, scenes::markup(), scenes::server(), Scene::new().finish(0)] {
        let summary = summary(&profile);
        let columns =
            |line: &str| line.chars().map(|c| 1 + usize::from("名前".contains(c))).sum::<usize>();
        assert!(
            summary.lines().count() <= 60 && summary.lines().all(|line| columns(line) <= 100),
            "{summary}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// In each round each of four threads runs (0), sleeps (1), or waits for thread `n - 2`. The
    /// oracle counts, round by round, what the owner did.
    #[test]
    fn causes_agree_with_a_count_of_rounds(plan in vec(vec(0..6u32, 20), 4)) {
        let mut scene = Scene::new();
        for (tid, rounds) in (0..).zip(&plan) {
            let (thread, stack) = (scene.thread(1, "app", tid, ""), scene.stack(&["work"], &[]));
            for (round, &deed) in (0..).zip(rounds) {
                let mut lock = behind("futex", Resource::PthreadMutex, 1, deed.checked_sub(2));
                lock.blocker.as_mut().unwrap().address = deed.into();
                match deed {
                    0 => scene.run(thread, stack, round..round + 1, CpuMode::User),
                    1 => scene.wait(thread, stack, round..round + 1, &sleep()),
                    _ => scene.wait(thread, stack, round..round + 1, &lock),
                }
            }
        }
        let waits = waits(&scene.finish(20));
        let all = plan.iter().flatten().filter(|&&deed| deed > 0).count() as u64 * ROUND_NS;
        prop_assert_eq!(waits.iter().map(|wait| wait["waiting_ns"].as_u64().unwrap()).sum::<u64>(), all);
        for wait in &waits {
            let roots = items(&wait["roots"]).map(|root| root["ns"].as_u64().unwrap());
            prop_assert_eq!(Some(roots.sum()), wait["waiting_ns"].as_u64());
        }
        for owner in 0..4 {
            let deeds = plan.iter().flat_map(|rounds| rounds.iter().zip(&plan[owner]));
            let expected = deeds.filter(|&(&deed, &its)| deed == owner as u32 + 2 && its == 0).count();
            let causes = waits.iter().flat_map(|wait| items(&wait["causes"]));
            let running = causes.filter(|cause| cause["tid"] == owner && cause["state"] == "running");
            prop_assert_eq!(running.map(|cause| cause["ns"].as_u64().unwrap()).sum::<u64>(), expected as u64 * ROUND_NS);
        }
    }
}

#[test]
fn time_that_is_spread_thin_is_told_by_the_function_above_it() {
    let mut scene = Scene::new();
    let [waiter, holder] = [1, 2].map(|pid| scene.thread(pid, "app", pid, ""));
    let stack = scene.stack(&["ask"], &[]);
    scene.wait(waiter, stack, 0..100, &behind("fcntl", Resource::FileLock, 2, None));
    for step in 0..10 {
        let stack = scene.stack(&["main", "serve", "render", &format!("step{step}")], &[]);
        scene.run(holder, stack, step * 10..step * 10 + 10, CpuMode::User);
    }
    let summary = summary(&scene.finish(100));
    assert_has(&summary, "   - 70% from app (pid 2), elsewhere, most of it under render\n\n");
    assert_has(&summary, "of a CPU\n   - 100% under render\n   - 10% in step0 < render < serve\n");
}
