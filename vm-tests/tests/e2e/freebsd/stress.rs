//! Sampling at the top rate while the kernel is abused. The host watches the console for a
//! panic or a WITNESS report, and the clock for a hang.

use super::{
    assert_nothing_left,
    raw::{Device, settings},
};
use sample_abi::Start;
use sample_vm_tests::{Case, Program, fixture, json, measured, wait_until};
use std::{
    ffi::c_char,
    process::Command,
    time::{Duration, Instant},
};

/// The length of a full run, which has 1,000 cycles of loading.
const FULL_SECONDS: u64 = 1800;
/// Filling the memory takes long, so shorter runs leave that out.
const MEMORY_SECONDS: u64 = 300;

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

fn turns(program: &Program) -> u64 {
    program.facts("turns").last().copied().unwrap_or(0)
}

#[test]
fn storms_wild_targets_and_misuse_at_the_top_rate() {
    let case = Case::alone();
    let (storm, misuse, wild) = (fixture!("storm"), fixture!("misuse"), fixture!("wild"));
    // Memory comes first, as it starts by filling most of it.
    let mut kinds = Vec::from_iter((seconds() >= MEMORY_SECONDS).then_some("memory"));
    kinds.extend(["forks", "threads", "libraries", "signals", "jails", "modules"]);
    protect_from_memory_shortage();
    let script = r#"
        profile-23 { @[stack(4), ustack(4)] = count(); fired++; }
        tick-1s /fired/ { printf(" fired=%d", fired); fired = 0; trunc(@); }"#;
    case.run("kldload", &["-n", "profile"]).succeeds();
    // DTrace's timer skips no slot, so on a slow machine it can hold a CPU until its watchdog ends
    // it. Hence the low rate and the loop. With -w there is no watchdog, and the guest would hang.
    let again = r#"while :; do dtrace -x nolibs -n "$0"; sleep 1; done"#;
    let dtrace = Program::spawn(Command::new("sh").args(["-c", again, script]));
    dtrace.wait_for_stderr("matched");
    let storms = Vec::from_iter(kinds.iter().map(|kind| case.start(&storm, &[kind]).ready()));
    let misusers = [(); 2].map(|()| case.start(&misuse, &[]).ready());
    let wild = case.start(&wild, &[]).ready();
    let company = Vec::from_iter(storms.iter().chain(&misusers).chain([&dtrace, &wild]));
    // The runs below, which have work to finish, come before all those.
    // SAFETY: this takes no pointers.
    assert_eq!(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -10) }, 0);

    let deadline = Instant::now() + Duration::from_secs(seconds());
    let (mut runs, mut slots, mut kept) = (0, 0, 0);
    while Instant::now() < deadline || runs == 0 {
        let start = Start { interval_ns: 200_000, stack_bytes: 16384, ..settings(10_000, &[]) };
        let cli = case.spawn_sample(&["-n", "100", "--probe", "profile-5000", "--format", "json"]);
        let (_, timer) = Device::started(start).read_to_end().accounts();
        // Under this load it can outlast the usual patience. The host still watches the clock.
        while !cli.has_exited() {
            std::thread::sleep(Duration::from_millis(100));
        }
        json::Report::parse(&cli.finish().succeeds().stdout);
        (runs, slots, kept) = (runs + 1, slots + timer.attempted, kept + timer.kept);
        assert_eq!(company.iter().position(|program| program.has_exited()), None, "one has ended");
    }
    let done = Vec::from_iter(kinds.iter().zip(storms.iter().map(turns)));
    let misused: u64 = misusers.iter().map(turns).sum();
    let (dtrace_runs, fired) = (dtrace.stderr().matches("matched").count(), dtrace.facts("fired"));
    measured(&format!(
        "DTrace fired {} times in {dtrace_runs} runs; {runs} pairs of runs, {kept} of {slots} slots \
         kept; at least {misused} random runs, and turns {done:?}",
        fired.iter().sum::<u64>()
    ));
    assert!(kept > 0 && misused > 0);
    assert!(done.iter().all(|&(_, turns)| turns > 0));
    drop((storms, misusers, wild));
    // The next two counts may have begun during the storms.
    let counts = dtrace.facts("fired").len();
    wait_until("DTrace fires after the storms", || dtrace.facts("fired").len() > counts + 2);
    drop(dtrace);
    assert_nothing_left(&case);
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
