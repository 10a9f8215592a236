//! Files, sockets and poll sets, and the processes at their other ends.

use crate::{
    scenes::{ROUND_NS, Scene, behind, call, crowd, frame, report, sleep},
    support::{assert_has, filter, findings, folded, items, json, summary, text},
};
use sample_profile::*;
use sample_report::{Filter, Format};
use serde_json::{Value, json};

fn tcp(role: Role, name: &str, remote: &str, peer: Option<u32>) -> Descriptor {
    let peers = Vec::from_iter(peer.map(|pid| Owner { pid, tid: None, name: "peer".into() }));
    let (kind, role) = (DescriptorKind::Tcp, Some(role));
    Descriptor { kind, name: name.into(), remote: remote.into(), role, for_writing: false, peers }
}

fn poll(descriptors: &[Descriptor]) -> Wait {
    Wait { descriptors: descriptors.into(), ..call("epoll_wait") }
}

fn read(socket: Descriptor) -> Wait {
    let blocker = Blocker { resource: Resource::Socket, address: 0, owners: socket.peers.clone() };
    Wait { blocker: Some(blocker), descriptors: vec![socket], ..call("recvfrom") }
}

fn listener() -> Descriptor {
    tcp(Role::Listening, "0.0.0.0:80", "", None)
}

fn wait_in(profile: &Profile, function: &str) -> Value {
    let report = json(profile, &Filter::default());
    items(&report["waits"]).find(|wait| wait["function"] == function).unwrap().clone()
}

/// `nginx` has a request open with `php`, on a new connection each time. The hog is its client.
fn proxy(waker: Option<Waker>, upstream: &Wait) -> Profile {
    let mut scene = crowd();
    let nginx = scene.thread(2, "nginx", 2, "");
    let [acceptor, handler] = [30, 31].map(|tid| scene.thread(3, "php", tid, ""));
    let events = scene.stack(&["main", "worker_cycle", "process_events", "epoll_wait"], &[]);
    let [accept, query] = ["listen", "query"].map(|name| scene.stack(&["main", name], &[]));
    for at in (0..100).step_by(20) {
        let asked =
            tcp(Role::Outgoing, &format!("127.0.0.1:{}", 40_000 + at), "127.0.0.1:9000", Some(3));
        let client = tcp(Role::Accepted, "127.0.0.1:80", "127.0.0.1:555", Some(7));
        scene.woken(nginx, events, at..at + 20, &poll(&[asked, client, listener()]), waker);
        scene.run(acceptor, accept, at..at + 1, CpuMode::User);
        scene.wait(acceptor, accept, at + 1..at + 20, &call("accept"));
        scene.wait(handler, query, at + 1..at + 20, upstream);
    }
    scene.finish(100)
}

#[test]
fn a_proxy_waits_for_its_upstream_and_not_for_the_client_that_wakes_it() {
    let expected = "
1. nginx (pid 2) spends 100% of its time in process_events, waiting for a reply on tcp
   127.0.0.1:40000 -> 127.0.0.1:9000 or 2 more in epoll_wait
   - called from worker_cycle
   - 95% from thread 31 of process 3 (php), in query, sleeping on a timer
";
    for waker in [None, Some(Waker::Thread { pid: 7, tid: 7 }), Some(Waker::Timer)] {
        assert_has(&summary(&proxy(waker, &sleep())), expected);
    }
    let wait = wait_in(&proxy(None, &sleep()), "process_events");
    assert_eq!(
        (&wait["object"]["kind"], &wait["roots"][0]["kind"]),
        (&json!("poll"), &json!("timer"))
    );
    assert_has(
        wait["object"]["name"].as_str().unwrap(),
        "9000, tcp 127.0.0.1:80 <- 127.0.0.1:555, tcp 0.0.0.0:80",
    );
}

#[test]
fn a_pooled_connection_to_an_idle_server_is_idle_unless_replies_end_the_waits() {
    let idle_loop = poll(&[listener()]);
    assert_eq!(
        wait_in(&proxy(Some(Waker::Thread { pid: 7, tid: 7 }), &idle_loop), "process_events")["idle"],
        true
    );
    assert_eq!(
        wait_in(&proxy(Some(Waker::Thread { pid: 3, tid: 31 }), &idle_loop), "process_events")["idle"],
        false
    );
}

#[test]
fn a_socket_s_role_tells_a_reply_from_the_next_request() {
    let far = |role| tcp(role, "10.0.0.1:5000", "10.0.0.2:5432", None);
    let full = Descriptor { for_writing: true, ..far(Role::Accepted) };
    for (wait, words) in [
        (read(far(Role::Outgoing)), Some("a reply on tcp 10.0.0.1:5000 -> 10.0.0.2:5432")),
        (
            Wait { syscall: Some("write".into()), ..read(full) },
            Some("room to write in tcp 10.0.0.1:5000 <- 10.0.0.2:5432"),
        ),
        (read(far(Role::Accepted)), None),
        (poll(&[far(Role::Accepted), listener()]), None),
    ] {
        let mut scene = crowd();
        let (thread, stack) = (scene.thread(2, "db", 2, ""), scene.stack(&["talk"], &[]));
        scene.wait(thread, stack, 0..100, &wait);
        let profile = scene.finish(100);
        assert_eq!(wait_in(&profile, "talk")["idle"], words.is_none(), "{wait:?}");
        if let Some(words) = words {
            assert_eq!(
                findings(&profile)[0],
                format!("db (pid 2) spends 100% of its time in talk, waiting for {words}")
            );
            assert_has(
                &summary(&profile),
                "- 100% from the other end, 10.0.0.2:5432, which was not found",
            );
            assert_eq!(wait_in(&profile, "talk")["roots"][0]["kind"], "remote");
        }
    }
}

#[test]
fn a_loopback_peer_that_was_not_found_is_unknown_and_not_remote() {
    let mut scene = Scene::new();
    let (thread, stack) = (scene.thread(2, "db", 2, ""), scene.stack(&["talk"], &[]));
    scene.wait(thread, stack, 0..100, &read(tcp(Role::Outgoing, "[::1]:5000", "[::1]:80", None)));
    assert_eq!(wait_in(&scene.finish(100), "talk")["roots"][0]["kind"], "unknown");
}

#[test]
fn a_holder_that_awaits_its_client_leads_to_that_client() {
    let mut scene = Scene::new();
    let [waiter, holder, client] =
        [(1, "db"), (2, "db"), (3, "cron")].map(|(pid, name)| scene.thread(pid, name, pid, ""));
    let [update, next, think] =
        ["update", "next_query", "think"].map(|name| scene.stack(&[name], &[]));
    scene.wait(waiter, update, 0..100, &behind("fcntl", Resource::FileLock, 2, None));
    scene.wait(
        holder,
        next,
        0..100,
        &read(tcp(Role::Accepted, "127.0.0.1:5432", "127.0.0.1:9", Some(3))),
    );
    scene.wait(client, think, 0..100, &sleep());
    assert_has(
        &summary(&scene.finish(100)),
        "
   - 100% from db (pid 2), in next_query, waiting for a request on tcp 127.0.0.1:5432 <- 127.0.0.1:9
     - 100% from cron (pid 3), in think, sleeping on a timer
",
    );
}

#[test]
fn a_file_is_named_with_its_mount_and_many_small_ones_are_one_finding() {
    let sync = |path: String| Wait {
        descriptors: vec![Descriptor {
            kind: DescriptorKind::File,
            name: path,
            ..Descriptor::default()
        }],
        mount: Some("/var".into()),
        interruptible: false,
        ..call("fsync")
    };
    let mut scene = Scene::new();
    let (thread, stack) = (scene.thread(1, "db", 1, ""), scene.stack(&["flush"], &[]));
    for round in 0..100 {
        let path = if round < 70 { "/var/wal".into() } else { format!("/var/{round}") };
        scene.wait(thread, stack, round..round + 1, &sync(path));
    }
    let profile = scene.finish(100);
    let found = findings(&profile);
    assert_has(&found[0], "70% of its time in flush, waiting for fsync on /var/wal (mount /var)");
    assert_has(&found[1], "30% of its time in flush, waiting for fsync on 30 files, most on /var/");
    let wait = wait_in(&profile, "flush");
    assert_eq!(
        wait["object"],
        json!({"kind": "file", "name": "/var/wal", "count": 1, "mount": "/var"})
    );
    assert_eq!(
        (&wait["roots"][0]["kind"], &wait["roots"][0]["ns"]),
        (&json!("device"), &json!(70 * ROUND_NS))
    );
    assert!(!summary(&profile).contains("unknown"));
}

#[test]
fn a_followed_process_is_a_cause_and_no_more_unless_it_is_asked_for() {
    let mut scene = Scene::new();
    let [client, server] =
        [(1, "client"), (2, "server")].map(|(pid, name)| scene.thread(pid, name, pid, ""));
    let [ask, work] = ["ask", "work"].map(|name| scene.stack(&[name], &[]));
    scene.wait(
        client,
        ask,
        0..100,
        &read(tcp(Role::Outgoing, "127.0.0.1:1", "127.0.0.1:2", Some(2))),
    );
    scene.run(server, work, 0..100, CpuMode::User);
    scene.builder.process(2, Process { is_followed: true, ..Process::new(2, "server") });
    let profile = scene.finish(100);
    assert_eq!(folded(&profile, &Filter::default()), "client;ask 100\n");
    assert_eq!(folded(&profile, &filter(|it| it.processes.push("2".into()))), "server;work 100\n");
    assert_has(&summary(&profile), "- 100% from server (pid 2), in work, on a CPU\n");
    assert_eq!(findings(&profile).len(), 1);
}

#[test]
fn a_process_shows_its_command_and_its_parent() {
    let mut scene = Scene::of(Run { command: Some("./deploy".into()), ..Run::new(ROUND_NS) });
    for (pid, name, command) in [(5, "sh", "/bin/sh"), (6, "python3", "/opt/bin/python3")] {
        let (thread, stack) = (scene.thread(pid, name, pid, ""), scene.stack(&["main"], &[]));
        scene.run(thread, stack, 0..10, CpuMode::User);
        let process =
            Process { parent: pid - 1, command: Some(command.into()), ..Process::new(pid, name) };
        scene.builder.process(pid.into(), process);
    }
    let profile = scene.finish(10);
    assert_has(&summary(&profile), "\nCommand: /bin/sh, started by pid 4.\n");
    assert_has(&text(&profile), "10 samples\nCommand: /opt/bin/python3, started by sh (pid 5)\n");
    assert_has(&report(&profile, &Filter::default(), Format::Html), "<title>./deploy");
}

/// Four compilers for 30 rounds, with a generator before them for `serial`.
fn build(serial: u64) -> Profile {
    let mut scene = Scene::new();
    let (make, generator) = (scene.thread(1, "make", 1, ""), scene.thread(2, "gen", 2, ""));
    let [reap, generate, compile] =
        ["reap", "generate", "compile"].map(|name| scene.stack(&[name], &[]));
    scene.wait(make, reap, 0..serial + 30, &behind("wait4", Resource::Child, 2, None));
    scene.run(generator, generate, 0..serial, CpuMode::User);
    for pid in 3..7 {
        let thread = scene.thread(pid, "cc", pid, "");
        scene.run(thread, compile, serial..serial + 30, CpuMode::User);
    }
    scene.finish(serial + 30)
}

#[test]
fn a_serial_step_comes_before_the_compilers_that_use_more_cpu() {
    assert_has(
        &summary(&build(70)),
        "
1. A serial step: for 70% of the time only one process is at work, against 4 in the rest
   - 100% from gen (pid 2), in generate, on a CPU

2. 4 cc processes use 1.2 CPUs
",
    );
    assert!(!summary(&build(3)).contains("serial"));
}

#[test]
fn a_wait_that_ended_unread_goes_with_those_at_its_place_if_they_agree() {
    let first = |paths: &[&str]| {
        let mut scene = Scene::new();
        let thread = scene.thread(1, "db", 1, "");
        let stack = scene.stack(&["flush", "fdatasync"], &["io_schedule"]);
        scene.wait(thread, stack, 0..98, &Wait::new(WaitState::Sleeping, ""));
        for (at, &path) in (98..).zip(paths) {
            let file = Descriptor {
                kind: DescriptorKind::File,
                name: path.into(),
                ..Descriptor::default()
            };
            let wait = Wait { descriptors: vec![file], interruptible: false, ..call("fdatasync") };
            scene.wait(thread, stack, at..at + 1, &wait);
        }
        let profile = scene.finish(100);
        assert_eq!(wait_in(&profile, "flush")["roots"][0]["kind"], "device");
        findings(&profile).remove(0)
    };
    assert_has(
        &first(&["/wal", "/wal"]),
        "100% of its time in flush, waiting for fdatasync on /wal",
    );
    assert_has(&first(&["/wal", "/log"]), "98% of its time in flush, waiting in fdatasync");
}

#[test]
fn a_script_s_waits_go_by_its_interpreter() {
    let mut scene = Scene::new();
    let frames = [
        ("/lib/libc.so.6", "nanosleep"),
        ("/lib/libpython3.so", "time_sleep"),
        ("/bin/python3", "_start"),
    ];
    let frames = frames.map(|(path, name)| {
        let function = Function::Named { name: scene.builder.name(name), offset: 0 };
        frame(&mut scene, 0, path, 0, function)
    });
    let (thread, stack) =
        (scene.thread(1, "python3", 1, ""), scene.builder.stack(&frames, None, &[], false));
    [0..50, 50..100].into_iter().for_each(|rounds| scene.wait(thread, stack, rounds, &sleep()));
    assert_has(&findings(&scene.finish(100))[0], "in time_sleep, sleeping on a timer");
}
