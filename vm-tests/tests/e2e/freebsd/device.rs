//! The ioctls and records of `/dev/sample`.

use super::{
    Setting,
    raw::{Device, Stream, settings},
    sysctl,
};
use libc::{EFAULT, EINVAL, ENOENT, ENOMEM, ENOSPC, ENOTTY, EPROTONOSUPPORT};
use sample_abi::{
    IOCTL_INFO, IOCTL_NAME_FILE, IOCTL_START, IOCTL_STOP, Info, MAX_INTERVAL_NS, MAX_PIDS,
    MAX_STACK_BYTES, NameFile, Probe, ProbeKind, RecordKind, Running, SectionKind, Start,
    StartFlags, Thread, VERSION, Waiting,
};
use sample_vm_tests::{Case, fixture, require};
use std::{
    collections::HashSet,
    io::{ErrorKind, Read},
    os::fd::AsRawFd,
    time::Duration,
};
use zerocopy::FromZeros;

fn with_probes(start: Start, probes: &[Probe]) -> Start {
    Start { probes: probes.as_ptr() as u64, probe_count: probes.len() as u32, ..start }
}

const TICK: Probe = Probe { interval_ns: 1_000_000_000, kind: ProbeKind::TICK, reserved: 0 };

#[test]
fn settings_out_of_range_are_refused_and_leave_the_descriptor_usable() {
    let _case = Case::new();
    let good = settings(1, &[]);
    let (too_fast, no_kind) =
        ([Probe { interval_ns: 199_999, ..TICK }], [Probe { kind: ProbeKind(9), ..TICK }]);
    let too_many = [TICK; 1001];
    let mut device = Device::open();
    for (mut start, errno) in [
        (Start { version: VERSION + 1, ..good }, EPROTONOSUPPORT),
        (Start { interval_ns: 0, ..good }, EINVAL),
        (Start { interval_ns: 199_999, ..good }, EINVAL),
        (Start { interval_ns: MAX_INTERVAL_NS + 1, ..good }, EINVAL),
        (Start { rounds: u64::MAX, ..good }, EINVAL),
        (Start { stack_bytes: MAX_STACK_BYTES + 1, ..good }, EINVAL),
        (Start { flags: StartFlags::from_bits_retain(16), ..settings(1, &[1]) }, EINVAL),
        (Start { pid_count: u32::MAX, ..good }, EINVAL),
        (Start { reserved: [0, 0, 1], ..good }, EINVAL),
        (settings(1, &[MAX_PIDS]), EINVAL),
        (with_probes(good, &too_fast), EINVAL),
        (with_probes(good, &no_kind), EINVAL),
        (with_probes(good, &too_many), EINVAL),
        (Start { pids: u64::MAX - 4095, pid_count: 1, ..good }, EFAULT),
    ] {
        assert_eq!(device.ioctl(IOCTL_START, &mut start), Err(errno), "{start:?}");
    }
    assert_eq!(device.ioctl(IOCTL_STOP, &mut ()), Err(EINVAL));
    assert_eq!(device.ioctl(IOCTL_STOP + 50, &mut ()), Err(ENOTTY));
    assert_eq!(device.ioctl(IOCTL_NAME_FILE, &mut NameFile::new_zeroed()), Err(ENOENT));
    let mut info = Info::new_zeroed();
    assert_eq!(device.ioctl(IOCTL_INFO, &mut info), Ok(()));
    assert_eq!((info.version, info.max_hz, info.max_probes), (VERSION, 5000, 1000));

    assert_eq!(device.ioctl(IOCTL_START, &mut { good }), Ok(()));
    assert_eq!(device.ioctl(IOCTL_START, &mut { good }), Err(EINVAL));
    assert_eq!(device.read_to_end().accounts().0.rounds, 1);
}

#[test]
fn the_limits_on_rate_probes_and_memory_are_tunable_and_shared_by_all_runs() {
    let case = Case::alone();
    let refusal = |mut start: Start| Device::open().ioctl(IOCTL_START, &mut start).err();
    let first = Device::started(with_probes(settings(0, &[1]), &[TICK; 999]));
    assert_eq!(refusal(with_probes(settings(0, &[1]), &[TICK; 2])), Some(ENOSPC));
    assert_eq!(refusal(with_probes(settings(0, &[1]), &[TICK])), None);
    drop(first);

    let slower = Setting::new(&case, "kern.sample.max_hz", 50);
    assert_eq!(refusal(settings(1, &[])), Some(EINVAL));
    case.sample(&["record", "-o", &case.path("x"), "-s", "50", "--probe", "tick-51"])
        .exits_with(2)
        .assert_says("tick-51");
    drop(slower);

    let _smaller = Setting::new(&case, "kern.sample.max_memory_mb", 1);
    assert_eq!(refusal(settings(1, &[])), Some(ENOMEM));
    case.sample(&["-n", "1"]).exits_with(1).assert_says("kern.sample.max_memory_mb");
}

#[test]
fn two_runs_at_once_keep_their_own_settings() {
    let case = Case::new();
    let chain = fixture!("chain");
    let sleepers = [(); 2].map(|()| case.start(&chain, &["sleep"]).asleep());
    let pids = sleepers.each_ref().map(|sleeper| [sleeper.id()]);
    let mut quick = Device::started(Start { interval_ns: 5_000_000, ..settings(60, &pids[0]) });
    let mut slow = Device::started(Start { stack_bytes: 0, ..settings(25, &pids[1]) });
    for (stream, [pid], rounds, copies) in
        [(slow.read_to_end(), pids[1], 25, false), (quick.read_to_end(), pids[0], 60, true)]
    {
        let (counts, _) = stream.accounts();
        assert_eq!((counts.rounds, counts.waits_kept), (rounds, rounds));
        // A thread that stays parked has one record, whatever the number of rounds.
        let [wait] = stream.of_kind(RecordKind::WAITING).collect::<Vec<_>>()[..] else { panic!() };
        assert_eq!(wait.fixed::<Waiting>().unwrap().thread.pid, pid);
        assert_eq!(wait.section(SectionKind::USER_STACK).is_some(), copies);
    }
}

fn await_poll(device: &Device) {
    let mut wanted = libc::pollfd { fd: device.0.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: there is one entry.
    assert_eq!(unsafe { libc::poll(&mut wanted, 1, 60_000) }, 1);
}

fn await_kevent(device: &Device) {
    // SAFETY: a zeroed event is valid, and the calls get one event each way.
    unsafe {
        let queue = libc::kqueue();
        let mut event: libc::kevent = std::mem::zeroed();
        (event.ident, event.filter) = (device.0.as_raw_fd() as usize, libc::EVFILT_READ);
        event.flags = libc::EV_ADD;
        let (change, minute) = (event, libc::timespec { tv_sec: 60, tv_nsec: 0 });
        assert_eq!(libc::kevent(queue, &change, 1, &mut event, 1, &minute), 1);
        assert_eq!(event.flags & libc::EV_ERROR, 0);
        libc::close(queue);
    }
}

#[test]
fn poll_and_kqueue_wake_a_reader_and_reads_of_any_size_make_one_stream() {
    let _case = Case::new();
    for await_records in [await_poll, await_kevent] {
        let mut device = Device::started(settings(0, &[1]));
        // SAFETY: it takes only numbers.
        let status = unsafe { libc::fcntl(device.0.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) };
        assert_eq!(status, 0);
        let (mut stream, mut waits, mut buffer) = (Vec::new(), 0, [0; 333]);
        loop {
            match device.0.read(&mut buffer[..1 + stream.len() % 333]) {
                Ok(0) => break,
                Ok(bytes) => stream.extend(&buffer[..bytes]),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::WouldBlock);
                    waits += 1;
                    if waits == 3 {
                        device.ioctl(IOCTL_STOP, &mut ()).unwrap();
                    }
                    await_records(&device);
                    assert_eq!(device.0.read(&mut []).unwrap(), 0);
                }
            }
            assert!(waits < 10, "woken with nothing to read");
        }
        assert!(waits >= 3);
        assert!(Stream(stream).accounts().0.waits_kept > 0);
    }
}

#[test]
fn a_queue_that_is_copied_at_fork_can_watch_the_device() {
    const KQUEUEX: i32 = 583;
    const COPY_ON_FORK: u32 = 2;
    let _case = Case::new();
    let device = Device::started(settings(0, &[1]));
    // SAFETY: the calls get one valid event each, and the child makes only system calls.
    unsafe {
        let queue = libc::syscall(KQUEUEX, COPY_ON_FORK);
        require!(queue >= 0, "FreeBSD 15.1, for KQUEUE_CPONFORK");
        let mut event: libc::kevent = std::mem::zeroed();
        (event.ident, event.filter) = (device.0.as_raw_fd() as usize, libc::EVFILT_READ);
        event.flags = libc::EV_ADD;
        let (none, minute) = (std::ptr::null_mut(), libc::timespec { tv_sec: 60, tv_nsec: 0 });
        assert_eq!(libc::kevent(queue, &event, 1, none, 0, &minute), 0);
        let child = libc::fork();
        if child == 0 {
            libc::_exit(0);
        }
        assert_eq!(libc::waitpid(child, std::ptr::null_mut(), 0), child);
        assert_eq!(libc::kevent(queue, none, 0, &mut event, 1, &minute), 1);
    }
}

#[test]
fn with_the_smallest_ring_and_no_reader_kept_plus_lost_is_attempted() {
    let case = Case::alone();
    let _spinner = case.start(&fixture!("chain"), &["spin"]).spinning();
    let _smallest = Setting::new(&case, "kern.sample.ring_kb", 1);
    let start = Start { interval_ns: 2_000_000, stack_bytes: 4096, ..settings(1000, &[]) };
    let mut device = Device::started(start);
    std::thread::sleep(Duration::from_secs(3));
    let (counts, timer) = device.read_to_end().accounts();
    assert_eq!(timer.attempted, 1000 * sysctl(&case, "hw.ncpu"));
    assert!(timer.kept > 0 && timer.dropped > 0, "{timer:?} {counts:?}");
}

#[test]
fn threads_past_the_cap_are_counted_as_dropped() {
    let case = Case::alone();
    let _cap = Setting::new(&case, "kern.sample.max_threads", 5);
    let (counts, _) = Device::started(settings(20, &[])).read_to_end().accounts();
    assert!(counts.waits_kept <= 5 * 20 && counts.waits_dropped > 0, "{counts:?}");
}

#[test]
fn a_thread_counts_once_in_a_round() {
    let case = Case::alone();
    // More spinners than CPUs, so that they keep changing sides between the timer and the sweep.
    let chain = fixture!("chain");
    let cpus = sysctl(&case, "hw.ncpu");
    let spinners = Vec::from_iter((0..=cpus).map(|_| case.start(&chain, &["spin"]).spinning()));
    let pids = Vec::from_iter(spinners.iter().map(|spinner| spinner.id()));
    let stream = Device::started(settings(200, &pids)).read_to_end();
    let (counts, timer) = stream.accounts();
    let (counted, threads) = (counts.waits_kept + timer.kept, pids.len() as u64);
    // A CPU whose timer was held up for a whole round can report a thread that was swept meanwhile.
    let late = stream.of_kind(RecordKind::RUNNING).map(|record| record.fixed::<Running>().unwrap());
    let late = late.filter(|sample| sample.lateness_ns > 10_000_000).count() as u64;
    assert!(counted <= 200 * threads + late, "{counts:?} {timer:?}");
    let lost = counts.waits_dropped + timer.missed + counts.missed_rounds * threads;
    assert!(counted + lost >= 200 * threads, "{counts:?} {timer:?}");
    assert!(timer.kept > 0 && counts.waits_kept > 0);
}

#[test]
fn wild_stack_pointers_copy_nothing_from_the_kernel_or_a_device() {
    let case = Case::alone();
    let wild = case.start(&fixture!("wild"), &[]).ready();
    let stream = Device::started(settings(300, &[wild.id()])).read_to_end();
    stream.accounts();
    let [mut seen, mut copied] = [(); 2].map(|()| HashSet::new());
    for record in stream.of_kind(RecordKind::WAITING).chain(stream.of_kind(RecordKind::RUNNING)) {
        let tid = u64::from(record.fixed::<Thread>().unwrap().tid);
        seen.insert(tid);
        copied.extend(record.section(SectionKind::USER_STACK).map(|_| tid));
    }
    assert!(wild.facts("unreadable").iter().all(|tid| seen.contains(tid) && !copied.contains(tid)));
    assert!(wild.facts("garbage").iter().all(|tid| copied.contains(tid)));

    let stacks = case.stacks_of(&wild, 100);
    for tid in ["garbage", "cyclic", "unreadable"].into_iter().flat_map(|role| wild.facts(role)) {
        stacks.of_thread(tid).assert_all("cut short at its true leaf", |stack| {
            stack.truncated.is_some() && stack.ends_with(&["run_wild"]) && !stack.kernel_truncated
        });
    }
}
