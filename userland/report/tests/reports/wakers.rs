//! Waits that only their wakers explain: conditions, channels, semaphores and Rust's mutexes.

use crate::{
    scenes::{Scene, behind, call, crowd, sleep},
    support::{assert_has, findings, items, json, summary},
};
use sample_profile::*;
use sample_report::Filter;

fn by(tid: u32) -> Option<Waker> {
    Some(Waker::Thread { pid: 1, tid })
}

/// Four workers take turns at what thread 10 hands out, after it has spent 5 rounds on each.
fn pool(producing: Option<&Wait>) -> Profile {
    let mut scene = crowd();
    let producer = scene.thread(1, "app", 10, "");
    let [take, make] =
        [&["take", "pthread_cond_wait"][..], &["make"]].map(|it| scene.stack(it, &[]));
    let queue = Wait { lock_name: Some("queue+0x28".into()), ..call("futex") };
    for at in (0..100).step_by(5) {
        match producing {
            None => scene.run(producer, make, at..at + 5, CpuMode::User),
            Some(wait) => scene.wait(producer, make, at..at + 5, wait),
        }
        let worker = scene.thread(1, "app", 11 + at as u32 / 5 % 4, "");
        scene.woken(worker, take, at.saturating_sub(15)..at + 5, &queue, by(10));
    }
    scene.finish(100)
}

#[test]
fn workers_behind_a_slow_producer_come_first() {
    let expected = "
1. 4 threads of app (pid 1) spend 100% of their time in take, waiting for queue+0x28
   - 100% until woken by thread 10 of process 1 (app), in make, ";
    assert_has(&summary(&pool(None)), &format!("{expected}on a CPU\n"));
    assert_has(&summary(&pool(Some(&sleep()))), &format!("{expected}sleeping on a timer\n"));
    let wait = &json(&pool(None), &Filter::default())["waits"][0];
    assert_eq!(
        (&wait["causes"][0]["relation"], &wait["causes"][0]["tid"]),
        (&"waker".into(), &10.into())
    );
    assert_eq!(wait["object"]["name"], "queue+0x28");
}

#[test]
fn workers_behind_an_idle_listener_are_idle() {
    assert_eq!(findings(&pool(Some(&call("accept")))), ["hog (pid 7) uses 100% of a CPU"]);
}

/// Three threads hand a lock round. Each is woken by the last holder, which was itself in the
/// queue for the first half of that wait.
#[test]
fn a_lock_is_traced_through_its_queue_to_the_thread_that_held_it() {
    for has_one_address in [true, false] {
        let mut scene = Scene::new();
        let [lock, hold] =
            [&["post", "lock_contended"][..], &["hold"]].map(|it| scene.stack(it, &[]));
        for turn in 0..20u32 {
            let (at, tid) = (u64::from(turn) * 5, turn % 3);
            let thread = scene.thread(1, "app", tid, "");
            let channel = if has_one_address { 0xa0 } else { 0xb0 + u64::from(tid) };
            let wait = Wait { channel, ..call("futex") };
            scene.woken(thread, lock, at.saturating_sub(10)..at, &wait, by((turn + 2) % 3));
            scene.run(thread, hold, at..at + 5, CpuMode::User);
        }
        assert_has(
            &summary(&scene.finish(100)),
            "waiting for a lock\n   - called from post\n   - 100% until woken by 3 threads of app (pid 1), in hold, on a CPU\n\n",
        );
    }
}

#[test]
fn a_timeout_explains_a_condition_but_not_a_lock() {
    let roots = |function: &str| {
        let mut scene = Scene::new();
        let [waiter, holder] = [1, 2].map(|tid| scene.thread(1, "app", tid, ""));
        let [wait, hold] = [function, "hold"].map(|name| scene.stack(&[name], &[]));
        scene.woken(waiter, wait, 0..60, &call("futex"), Some(Waker::Timer));
        scene.woken(waiter, wait, 60..100, &call("futex"), by(2));
        scene.run(holder, hold, 0..100, CpuMode::User);
        let report = json(&scene.finish(100), &Filter::default());
        Vec::from_iter(
            items(&report["waits"][0]["roots"]).map(|it| format!("{} {}", it["kind"], it["ns"])),
        )
    };
    assert_eq!(roots("await_event"), ["\"timer\" 600000000", "\"cpu\" 400000000"]);
    assert_eq!(roots("LockAcquire"), ["\"cpu\" 1000000000"]);
}

#[test]
fn a_lock_goes_by_its_variable() {
    let mut scene = Scene::new();
    let (thread, stack) = (scene.thread(1, "app", 1, ""), scene.stack(&["post"], &[]));
    let mut wait = behind("futex", Resource::PthreadRwLock, 9, Some(9));
    wait.lock_name = Some("ledger_lock".into());
    scene.wait(thread, stack, 0..100, &wait);
    let profile = scene.finish(100);
    assert_has(&findings(&profile)[0], "in post, waiting for pthread rwlock ledger_lock");
    assert_eq!(json(&profile, &Filter::default())["waits"][0]["object"]["name"], "ledger_lock");
}

#[test]
fn spinning_on_a_kernel_lock_is_told_with_the_function_that_wants_it() {
    let mut scene = Scene::new();
    let stack = scene.stack(&["scan"], &["sys_open", "vn_alloc", "__mtx_lock_sleep", "lock_delay"]);
    let thread = scene.thread(1, "app", 1, "");
    scene.run(thread, stack, 0..100, CpuMode::System);
    assert_has(
        &summary(&scene.finish(100)),
        "- 100% in scan, most of it spinning on a kernel lock in vn_alloc\n",
    );
}

#[test]
fn a_spin_is_explained_by_its_holder_and_still_counts_as_time_on_a_cpu() {
    let mut scene = Scene::new();
    let [spinner, holder] =
        [1, 2].map(|pid| scene.thread(pid, ["a", "b"][pid as usize - 1], pid, ""));
    let spin = scene.stack(&["scan"], &["vn_alloc", "__mtx_lock_sleep"]);
    let (hold, lock) = (scene.stack(&["purge"], &[]), behind("", Resource::Mutex, 2, Some(2)));
    scene.run(holder, hold, 0..100, CpuMode::System);
    scene.run(spinner, spin, 0..100, CpuMode::System);
    let lock = Wait { state: WaitState::Blocked, message: "vnode_list".into(), ..lock };
    scene.wait(spinner, spin, 0..0, &lock);
    let mut profile = scene.finish(100);
    let lock = profile.waits.iter().next().map(|(id, _)| id);
    profile.samples[100..180].iter_mut().for_each(|sample| sample.spin = lock);
    assert_has(
        &summary(&profile),
        "100% on a CPU, 0% waiting, 0% waiting for a CPU.

1. a (pid 1) spends 80% of its time in scan, spinning in vn_alloc for mutex 0xa0, \"vnode_list\"
   - 100% from b (pid 2), in purge, on a CPU
",
    );
    assert_eq!(json(&profile, &Filter::default())["waits"][0]["spinning"], true);
}
