use crate::{
    scenes::{self, ROUND_NS, Scene, sleep},
    support::{assert_has, filter, items, json, text},
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use sample_profile::*;
use sample_report::Filter;
use std::ops::Range;

/// A thread's process is its id divided by 10. An owner below 10 is a whole process.
fn blocked(resource: Resource, owners: &[u32]) -> Wait {
    let owner = |&id: &u32| match id {
        ..10 => Owner { pid: id, tid: None, name: "app".into() },
        _ => Owner { pid: id / 10, tid: Some(id), name: "app".into() },
    };
    let mut wait = Wait::new(WaitState::Sleeping, "lock");
    let address = 0x1000 + u64::from(owners.first().copied().unwrap_or(0));
    wait.blocker = Some(Blocker { resource, address, owners: owners.iter().map(owner).collect() });
    wait
}

fn mutex(owner: u32) -> Wait {
    blocked(Resource::PthreadMutex, &[owner])
}

type Waits<'a> = &'a [(u32, Range<u64>, Wait)];

fn scene(waits: Waits<'_>) -> Scene {
    let mut scene = Scene::new();
    for (tid, rounds, wait) in waits {
        let thread = scene.thread(tid / 10, "app", *tid, "");
        let stack = scene.stack(&["main", &format!("work{tid}")], &[]);
        scene.wait(thread, stack, rounds.clone(), wait);
    }
    scene
}

fn spin(scene: &mut Scene, tid: u32, slots: Range<u64>) {
    let (thread, stack) = (scene.thread(tid / 10, "app", tid, ""), scene.stack(&["hog"], &[]));
    scene.run(thread, stack, slots, CpuMode::User);
}

fn tids(threads: &serde_json::Value) -> Vec<u64> {
    items(threads).map(|thread| thread["tid"].as_u64().unwrap()).collect()
}

#[track_caller]
fn check_deadlocks(profile: &Profile, expected: &[&[u64]]) {
    let report = json(profile, &Filter::default());
    let found = Vec::from_iter(items(&report["deadlocks"]).map(|cycle| tids(&cycle["threads"])));
    assert_eq!(found, expected);
    assert_eq!(text(profile).matches("\n\nDeadlock: ").count(), expected.len());
}

#[test]
fn a_deadlock_names_each_thread_lock_and_stack() {
    let expected = "

Deadlock: 2 threads have waited for each other for 2 s
  thread 201 \"commit\" of process 20 (db) in jail store
      waits for pthread mutex 0xa0 held by thread 202 of process 20 (db)
      sleeping on \"umtx\", for 2 s
      | start (app)
      | commit (app)
      | lock (app)
      | do_lock_umutex (kernel)
      | mi_switch (kernel)
  thread 202 \"vacuum\" of process 20 (db) in jail store
      waits for pthread mutex 0xb0 held by thread 201 of process 20 (db)
";
    let report = text(&scenes::server());
    assert_has(&report, expected);
    assert_has(&report, "deadlock\n    thread 203 \"query\" of process 20 (db) in jail store\n");
    assert_has(
        &report,
        "-> root: thread 201 \"commit\" of process 20 (db) in jail store is in a deadlock\n",
    );
    assert_has(&report, "waiting 1 s, waits for pthread mutex 0xc0 held by thread 201 of");
}

#[test]
fn cycles_that_last_are_deadlocks() {
    let check = |waits: Waits<'_>, rounds, expected| {
        check_deadlocks(&scene(waits).finish(rounds), expected)
    };
    check(&[(11, 0..100, mutex(11))], 100, &[&[11]]);
    check(
        &[(11, 0..100, mutex(13)), (12, 0..100, mutex(11)), (13, 40..100, mutex(12))],
        100,
        &[&[11, 13, 12]],
    );
    check(
        &[(11, 0..100, mutex(11)), (12, 0..100, mutex(11)), (21, 9..100, mutex(21))],
        100,
        &[&[11], &[21]],
    );
    // A short run, a sweep cut off by the end of the run, and timed locks with a long timeout.
    check(&[(11, 0..20, mutex(12)), (12, 3..20, mutex(11))], 20, &[&[11, 12]]);
    check(&[(11, 0..100, mutex(12)), (12, 0..99, mutex(11))], 100, &[&[11, 12]]);
    check(&[(11, 0..700, mutex(12)), (12, 0..600, mutex(11))], 900, &[&[11, 12]]);
    // A parent waits for a child that fills a pipe, which only the parent would read.
    let pipeline =
        [(11, 0..100, blocked(Resource::Child, &[2])), (21, 0..100, blocked(Resource::Pipe, &[1]))];
    check(&pipeline, 100, &[&[11, 21]]);
}

#[test]
fn contention_and_cycles_that_pass_are_not() {
    let check = |waits: Waits<'_>| check_deadlocks(&scene(waits).finish(200), &[]);
    check(&[(11, 0..100, mutex(12)), (12, 100..200, mutex(11))]);
    check(&[(11, 0..200, mutex(12)), (12, 190..200, mutex(11))]);
    check(&[(11, 0..200, mutex(12)), (12, 20..100, mutex(11)), (12, 100..200, sleep())]);
    check(&[(11, 0..200, mutex(12)), (12, 0..200, blocked(Resource::Sx, &[]))]);
    check(&[(11, 0..200, blocked(Resource::Pipe, &[1]))]);
}

#[test]
fn one_free_owner_or_one_free_thread_of_it_breaks_a_cycle() {
    let pipe = (21, 0..100, blocked(Resource::Pipe, &[1]));
    let cycle = |children| [(11, 0..100, blocked(Resource::Child, children)), pipe.clone()];
    check_deadlocks(&scene(&cycle(&[2, 3])).finish(100), &[]);
    check_deadlocks(
        &scene(&[&cycle(&[2])[..], &[(12, 0..100, sleep())]].concat()).finish(100),
        &[],
    );
    for (slots, expected) in [(0..100, &[][..]), (0..10, &[&[11, 21][..]])] {
        let mut scene = scene(&cycle(&[2]));
        spin(&mut scene, 12, slots);
        check_deadlocks(&scene.finish(100), expected);
    }
}

#[test]
fn a_deadlock_counts_if_it_is_killed_or_is_older_than_the_run() {
    let mut killed = scene(&[(11, 0..100, mutex(12)), (12, 0..100, mutex(11))]);
    killed.builder.process_gone(1, None);
    assert_has(&text(&killed.finish(300)), "each other for 1 s, until 1 s into the run\n");

    let mut one_look = Scene::new();
    let (thread, stack) = (one_look.thread(1, "app", 11, ""), one_look.stack(&["f"], &[]));
    one_look.builder.begin_wait(thread, stack, &mutex(11), 0, 0, Some(7_000 * ROUND_NS));
    assert_has(
        &text(&one_look.finish(1)),
        "Deadlock: 1 thread has waited for itself for 1 min 10 s\n",
    );
}

#[test]
fn a_chain_leads_to_its_root_even_outside_the_filter() {
    let mut scene = scene(&[
        (11, 0..100, mutex(13)),
        (12, 0..100, mutex(13)),
        (13, 0..100, blocked(Resource::FileLock, &[2])),
        (14, 50..52, mutex(11)),
    ]);
    spin(&mut scene, 21, 0..100);
    let profile = scene.finish(100);
    let expected = "
Blocked chains:
  2 threads of app (pid 1) wait for pthread mutex 0x100d held by thread 13 of process 1 (app), \
which waits for file lock 0x1002 held by process 2 (app), which is running
    2 threads: thread 11 of process 1 (app), thread 12 of process 1 (app)
      waits for pthread mutex 0x100d held by thread 13 of process 1 (app)
      sleeping on \"lock\", for 1 s
    -> thread 13 of process 1 (app)
      waits for file lock 0x1002 held by process 2 (app)
      sleeping on \"lock\", for 1 s
    -> root: thread 21 of process 2 (app) is running
      | hog (app)

";
    assert_has(&text(&profile), expected);
    let chains = &json(&profile, &filter(|filter| filter.threads = vec!["12".into()]))["chains"];
    assert_eq!((tids(&chains[0]["threads"]), &chains[0]["root"]["tid"]), (vec![12], &21.into()));
}

#[test]
fn a_wait_for_a_child_leads_to_its_main_thread_and_comes_after_locks() {
    let waits = [
        (11, 0..100, blocked(Resource::Child, &[2])),
        (22, 0..100, sleep()),
        (21, 0..100, sleep()),
        (31, 0..20, mutex(22)),
    ];
    let chains = &json(&scene(&waits).finish(100), &Filter::default())["chains"];
    let roots = Vec::from_iter(
        items(chains).map(|chain| (chain["root"]["tid"].as_u64(), chain["routine"].as_bool())),
    );
    assert_eq!(roots, [(Some(22), Some(false)), (Some(21), Some(true))]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// The oracle is plain reachability: a thread is deadlocked if it reaches itself and no free
    /// thread. One that lies between two cycles may be reported with them.
    #[test]
    fn deadlocks_agree_with_reachability(owners in vec(vec(0..6usize, 0..3), 6)) {
        let mut reaches = [[false; 6]; 6];
        for (waiter, owners) in owners.iter().enumerate() {
            owners.iter().for_each(|&owner| reaches[waiter][owner] = true);
        }
        for step in 0..216 {
            let (via, from, to) = (step / 36, step / 6 % 6, step % 6);
            reaches[from][to] |= reaches[from][via] && reaches[via][to];
        }
        let in_cycle = |t: usize| reaches[t][t] && (0..6).all(|to| !reaches[t][to] || !owners[to].is_empty());

        let wait = |owners: &Vec<usize>| blocked(Resource::Sx, &Vec::from_iter(owners.iter().map(|&o| 10 + o as u32)));
        let waits = Vec::from_iter((10..).zip(&owners).map(|(tid, owners)| (tid, 0..100, wait(owners))));
        let report = json(&scene(&waits).finish(100), &Filter::default());
        let mut found = Vec::from_iter(items(&report["deadlocks"]).flat_map(|cycle| tids(&cycle["threads"])));
        found.sort_unstable();
        let expected = (0..6).filter(|&t| (0..6).any(|from| in_cycle(from) && reaches[from][t]));
        prop_assert_eq!(found, Vec::from_iter(expected.map(|t| 10 + t as u64)));
    }
}

#[test]
fn an_unknown_owner_is_shown_as_unknown() {
    let profile = scene(&[(11, 0..100, blocked(Resource::Sx, &[]))]).finish(100);
    assert_has(&text(&profile), "      waits for sx lock 0x1000, owner unknown\n");
    assert_eq!(json(&profile, &Filter::default())["chains"][0]["end"], "unknown");
}

#[test]
fn a_very_long_chain_is_one_chain() {
    let waits = Vec::from_iter((10..900).map(|tid| (tid, 0..100, mutex(tid + 1))));
    let chains = &json(&scene(&waits).finish(100), &Filter::default())["chains"];
    assert_eq!((items(chains).count(), items(&chains[0]["through"]).count()), (1, 889));
}

#[test]
fn uninterruptible_waits_group_by_channel_and_stack_longest_first() {
    const HOUR: u64 = 3_600_000_000_000;
    let mut scene = Scene::new();
    for (pid, message, channel, waited) in [
        (1, "biord", 0xb0, None),
        (2, "nfs", 0xa0, Some(HOUR)),
        (3, "nfs", 0xa0, Some(3 * HOUR)),
        (4, "-", 0xc0, Some(9 * HOUR)),
    ] {
        let thread = scene.thread(pid, "app", pid, "");
        let stack = scene.stack(&[&format!("user{pid}")], &[message]);
        let mut wait = Wait::new(WaitState::Sleeping, message);
        (wait.interruptible, wait.channel, wait.syscall) = (false, channel, Some("read".into()));
        wait.mount = (message == "nfs").then(|| "/home".into());
        scene.builder.begin_wait(thread, stack, &wait, 0, 0, waited);
    }
    let mut taskqueue = Process::new(4, "kernel");
    taskqueue.is_kernel = true;
    scene.builder.process(4, taskqueue);
    let (napper, stack) = (scene.thread(5, "app", 5, ""), scene.stack(&["nap"], &[]));
    scene.wait(napper, stack, 0..100, &sleep());
    let expected = "
Long waits that no signal can end:
  2 app processes have waited up to 3 h 0 min, sleeping on \"nfs\" in read, mount /home, uninterruptible
    2 threads: thread 3 of process 3 (app), thread 2 of process 2 (app)
      sleeping on \"nfs\" in read, mount /home, uninterruptible, channel 0xa0
      | user3 (app)
      | nfs (kernel)
  app (pid 1) has waited at least 1 s in user1, sleeping on \"biord\" in read, uninterruptible
    thread 1 of process 1 (app)
      sleeping on \"biord\" in read, uninterruptible, channel 0xb0
      | user1 (app)
      | biord (kernel)

Idle kernel threads:
  \"-\" x1 9 h 0 min
";
    assert_has(&text(&scene.finish(100)), expected);
}
