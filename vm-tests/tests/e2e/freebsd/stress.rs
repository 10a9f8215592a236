//! Sampling at the top rate while the kernel is abused. The host watches the console for a
//! panic or a WITNESS report, and the clock for a hang.

use super::{
    assert_nothing_left,
    raw::{Device, Stream, settings},
    shell,
    storage::{FileServer, Pool},
};
use sample_abi::Start;
use sample_vm_tests::{Case, Program, fixture, json, measured, wait_until};
use std::{
    ffi::c_char,
    process::Command,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

/// The length of a full run, which has 1,000 cycles of loading.
const FULL_SECONDS: u64 = 1800;
/// Filling the memory takes long, so shorter runs leave that out.
const MEMORY_SECONDS: u64 = 300;
/// How much longer a slow machine may take to reach the floors.
const GRACE: Duration = Duration::from_secs(240);
/// The least work for each ten minutes that are asked for.
const FLOORS: [(&str, u64); 13] = [
    ("ms at 5000 Hz", 500_000),
    ("samples", 300_000),
    ("reports", 4),
    ("random runs", 100),
    ("forks", 300),
    ("execs", 150),
    ("threads", 3000),
    ("maps", 1000),
    ("jails", 300),
    ("loads", 1000),
    ("nullfs unmounts", 20),
    ("ZFS unmounts", 20),
    ("NFS unmounts", 20),
];

unsafe extern "C" {
    fn kldload(file: *const c_char) -> i32;
    fn kldfind(file: *const c_char) -> i32;
    safe fn kldunload(id: i32) -> i32;
}

fn seconds() -> u64 {
    std::env::var("SAMPLE_STRESS_SECONDS").map_or(10, |text| text.parse().expect("seconds"))
}

/// The kernel then kills only the storm's own child, which gives this up. It would go on to
/// others while that child exits, and without init it panics.
fn protect_from_memory_shortage() {
    /// `PPROT_SET | PPROT_DESCEND | PPROT_INHERIT`.
    const FOR_ALL_DESCENDANTS: i32 = 0x31;
    let (init, mut how) = (1, FOR_ALL_DESCENDANTS);
    // SAFETY: this request reads an int.
    let result =
        unsafe { libc::procctl(libc::P_PID, init, libc::PROC_SPROTECT, (&raw mut how).cast()) };
    assert_eq!(result, 0);
}

fn latest(program: &Program, count: &str) -> u64 {
    program.facts(count).last().copied().unwrap_or(0)
}

/// Mounts a file system, and takes it by force from programs that run from it and wait in it.
fn forced_unmounts(case: &Case, name: &str, source: &str, [chain, locker]: [&str; 2]) -> Program {
    let folder = case.path(name);
    shell(&format!(
        "mkdir -p {folder}; set +e; turns=0
        while mount {source} {folder}; do
            cp {chain} {folder}/chain.$turns
            {folder}/chain.$turns spin & users=$!
            for how in flock flock fcntl fcntl; do
                sleep 9 | {locker} $how {folder}/lock & users=\"$users $!\"
            done
            dd if=/dev/zero of={folder}/data count=99 conv=fsync & users=\"$users $!\"
            sleep 1; rm {folder}/chain.$turns
            until umount -f {folder}; do sleep 1; done
            kill -9 $users; turns=$((turns + 1)); echo turns=$turns >&3
        done 3>&1 >/dev/null 2>&1"
    ))
}

/// Reads one run at the top rate. Gives its length in ms too.
fn sample_at_the_top_rate(buffer: Vec<u8>) -> (u64, Stream) {
    let ms = 1000 * (seconds() / 2).clamp(1, 10);
    let start = Start { interval_ns: 200_000, stack_bytes: 16384, ..settings(5 * ms, &[]) };
    (ms, Device::started(start).read_over(buffer))
}

fn report_until(case: &Case, stop: &AtomicBool, reports: &AtomicU64) {
    while !stop.load(Relaxed) {
        let cli = case.spawn_sample(&["-n", "100", "--probe", "profile-5000", "--format", "json"]);
        // Under this load it can outlast the usual patience. The host still watches the clock.
        while !cli.has_exited() {
            std::thread::sleep(Duration::from_millis(100));
        }
        json::Report::parse(&cli.finish().succeeds().stdout);
        reports.fetch_add(1, Relaxed);
    }
}

#[test]
fn storms_wild_targets_and_misuse_at_the_top_rate() {
    let case = Case::alone();
    let (storm, misuse, wild) = (fixture!("storm"), fixture!("misuse"), fixture!("wild"));
    let users = [&*fixture!("chain"), &*fixture!("locker")];
    let (_pool, server) = (Pool::new(&case, "tank"), FileServer::new(&case));
    case.run("zfs", &["create", "-o", "mountpoint=legacy", "tank/stress"]).succeeds();
    protect_from_memory_shortage();
    // Every storm stands still from when memory runs out until the kill, which is slow by default.
    case.run("sysctl", &["vm.pageout_oom_seq=2", "vm.pfault_oom_wait=1"]).succeeds();
    let script = r#"
        profile-3 { @[stack(4), ustack(4)] = count(); fired++; }
        tick-1s /fired/ { printf(" fired=%d", fired); fired = 0; trunc(@); }"#;
    case.run("kldload", &["-n", "profile"]).succeeds();
    // DTrace's timer skips no slot, and under emulation a firing can take 40 ms. A higher rate would
    // then hold every CPU for good. Its watchdog can also end it, hence the loop.
    let again = r#"while :; do dtrace -x nolibs -n "$0"; sleep 1; done"#;
    let dtrace = Program::spawn(Command::new("sh").args(["-c", again, script]));
    dtrace.wait_for_stderr("matched");
    let shortage = (seconds() >= MEMORY_SECONDS).then(|| case.start(&storm, &["memory"]));
    let storms = ["forks", "threads", "libraries", "jails", "modules", "signals"]
        .map(|kind| case.start(&storm, &[kind]));
    let unmounts = [
        ("nullfs", format!("-t nullfs {}", server.exported.folder)),
        ("zfs", "-t zfs tank/stress".into()),
        // Over TCP, a call that begins as a forced unmount does can hold that up for 300 s, with
        // no module loaded too: `clnt_vc_call` queues it after `clnt_vc_close` has ended the others.
        ("nfs", server.source("udp,hard")),
    ]
    .map(|(name, source)| forced_unmounts(&case, name, &source, users));
    let misusers = [(); 2].map(|()| case.start(&misuse, &[]));
    let wild = case.start(&wild, &[]);
    let company = storms.iter().chain(&unmounts).chain(&misusers).chain(&shortage);
    let company = Vec::from_iter(company.chain([&dtrace, &wild]));
    // The runs below have work to finish. A turn of these storms takes far longer than one of the others.
    let slow = [&storms[0], &storms[3]].into_iter().chain(&unmounts);
    for pid in slow.map(|it| it.pid().parse().unwrap()).chain([0]) {
        // SAFETY: this takes no pointers.
        assert_eq!(unsafe { libc::setpriority(libc::PRIO_PROCESS, pid, -10) }, 0);
    }

    let (began, asked) = (Instant::now(), Duration::from_secs(seconds()));
    let (stop, reports) = (AtomicBool::new(false), AtomicU64::new(0));
    let [forks, threads, libraries, jails, modules, _] = &storms;
    let work = |[ms, _, kept]: [u64; 3]| {
        let random_runs = misusers.iter().map(|it| it.facts("started").len() as u64).sum();
        let first = [ms, kept, reports.load(Relaxed), random_runs];
        let counts = [(forks, "turns"), (forks, "execs")].into_iter();
        let others = [threads, libraries, jails, modules].into_iter().chain(&unmounts);
        let counts = counts.chain(others.map(|program| (program, "turns")));
        let done = first.into_iter().chain(counts.map(|(program, count)| latest(program, count)));
        let floor = |rate: u64| (rate * seconds()).div_ceil(600);
        Vec::from_iter(
            FLOORS.iter().zip(done).map(|(&(what, rate), done)| (what, done, floor(rate))),
        )
    };
    let account = |sampled| {
        let done = work(sampled).into_iter();
        let done =
            Vec::from_iter(done.map(|(what, done, floor)| format!("{done} {what} ({floor})")));
        format!("in {} s, with each floor: {}", began.elapsed().as_secs(), done.join(", "))
    };
    let mut sampled = [0; 3];
    let is_enough = |sampled| work(sampled).iter().all(|&(_, done, floor)| done >= floor);
    std::thread::scope(|scope| {
        scope.spawn(|| report_until(&case, &stop, &reports));
        let sampler = scope.spawn(|| {
            let mut last: Option<(u64, Stream)> = None;
            // Under this load, faulting in a new buffer can take longer than the run that fills it.
            let mut spare = Vec::new();
            while began.elapsed() < asked + if is_enough(sampled) { Duration::ZERO } else { GRACE }
            {
                // The last run is checked during the next, so that the sampling hardly pauses.
                let buffer = std::mem::take(&mut spare);
                let next = scope.spawn(|| sample_at_the_top_rate(buffer));
                if let Some((ms, stream)) = last.take() {
                    let (_, timer) = stream.accounts();
                    sampled =
                        [sampled[0] + ms, sampled[1] + timer.attempted, sampled[2] + timer.kept];
                    spare = stream.0;
                }
                // After a panic or a hang, only the console is left to tell how far it came.
                std::fs::write("/dev/console", account(sampled) + "\n").unwrap();
                last = Some(next.join().unwrap());
                assert_eq!(company.iter().position(|it| it.has_exited()), None, "one has ended");
            }
            last.inspect(|(_, stream)| _ = stream.accounts());
        });
        let outcome = sampler.join();
        stop.store(true, Relaxed);
        outcome.unwrap();
    });
    measured(&format!(
        "{}; {} slots came due; DTrace fired {} times",
        account(sampled),
        sampled[1],
        dtrace.facts("fired").iter().sum::<u64>()
    ));
    let did_enough = is_enough(sampled);
    drop((storms, shortage, unmounts, misusers, wild));
    for folder in ["nullfs", "zfs", "nfs"] {
        case.run("umount", &["-f", &case.path(folder)]);
    }
    // The next two counts may have begun during the storms.
    let counts = dtrace.facts("fired").len();
    wait_until("DTrace fires after the storms", || dtrace.facts("fired").len() > counts + 2);
    drop(dtrace);
    assert_nothing_left(&case);
    assert!(did_enough, "too little work was done");
}

#[test]
fn unloading_races_with_opening() {
    let case = Case::alone();
    let (storm, misuse) = (fixture!("storm"), fixture!("misuse"));
    let cycles = (1000 * seconds() / FULL_SECONDS).max(20);
    let others = [case.start(&misuse, &["open"]).ready(), case.start(&storm, &["forks"]).ready()];
    let (mut unloaded, mut busy) = (0, 0);
    while unloaded < cycles {
        // SAFETY: the name is a C string.
        if kldunload(unsafe { kldfind(c"sample_driver.ko".as_ptr()) }) == 0 {
            unloaded += 1;
            // SAFETY: as above.
            assert!(unsafe { kldload(c"sample_driver".as_ptr()) } > 0);
            std::thread::sleep(Duration::from_micros(unloaded * 7919 % 20_000));
        } else {
            assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EBUSY));
            busy += 1;
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    measured(&format!("{unloaded} cycles of unloading and loading; {busy} refusals while open"));
    drop(others);
    assert_nothing_left(&case);
}
