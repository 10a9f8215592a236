//! A file of each format version, which every later release must open. Never write one again.

use crate::script::gist;
use sample_profile::*;

const VERSION_1: &[u8] = include_bytes!("../fixtures/version-1.sample");
const VERSION_2: &[u8] = include_bytes!("../fixtures/version-2.sample");

/// Lists are spelled out, not taken from `ALL`, so that reordering the cases fails the test.
const TRUNCATIONS: [Truncation; 7] = [
    Truncation::StackLimit,
    Truncation::Unreadable,
    Truncation::NoUnwindInfo,
    Truncation::MissingRegister,
    Truncation::BadFrame,
    Truncation::DepthLimit,
    Truncation::NoUserState,
];
const MODES: [CpuMode; 4] = [CpuMode::User, CpuMode::System, CpuMode::Interrupt, CpuMode::Idle];
const STATES: [WaitState; 5] = [
    WaitState::Runnable,
    WaitState::Sleeping,
    WaitState::Blocked,
    WaitState::Stopped,
    WaitState::Idle,
];
const RESOURCES: [Resource; 9] = [
    Resource::Mutex,
    Resource::RwLock,
    Resource::Sx,
    Resource::Lockmgr,
    Resource::PthreadMutex,
    Resource::Join,
    Resource::Child,
    Resource::Pipe,
    Resource::FileLock,
];

/// The run in the fixtures: two seconds that use every table and every case of version 1. They
/// were streamed. In version 2 each second is a segment, and the first one's names come last.
fn run(first_second_ends: impl FnOnce(&mut Builder)) -> Builder {
    let mut b = crate::script::builder();
    let mut process = Process::new(812, "server");
    (process.parent, process.path) = (1, Some("/usr/sbin/server".into()));
    process.jail = Some(Jail { id: 3, name: "www".into() });
    b.process(1, process);
    let image = b.image(Image::new("/usr/sbin/server", [0xab; 20]));
    b.mapping(1, Mapping { start: 0x20_1000, end: 0x20_9000, offset: 0x1000, image });
    let late = [0x1010, 0x1020].map(|offset| b.location(Location::new(Some(image), offset)));
    let mut user = Vec::from_iter((0..80).map(|code| crate::script::frame(&mut b, code, false)));
    user.extend([b.frame(0x20_1010, late[0]), b.frame(0x20_1020, late[1])]);
    let kernel = [crate::script::frame(&mut b, u64::MAX - 1, true)];
    let thread = b.thread(1, 100_131, b"server");
    for (index, reason) in (0..).zip(TRUNCATIONS) {
        let stack = b.stack(&user[usize::from(index)..], Some(reason), &kernel, index == 1);
        b.sample(Sample {
            time_ns: 1_003_009 * u64::from(index),
            thread,
            stack,
            probe: index % 2,
            cpu: u32::from(index / 4),
            mode: MODES[usize::from(index % 4)],
            lateness_ns: u32::from(index).checked_sub(1),
            spin: None,
        });
    }
    let stack = b.stack(&user[78..], None, &[], false);
    for (tid, resource) in (0u32..).zip(RESOURCES) {
        let mut wait = Wait::new(STATES[tid as usize % 5], "lock");
        (wait.channel, wait.interruptible) = (0xffff_f800_0000_0000 + u64::from(tid), tid > 3);
        (wait.syscall, wait.mount) = (Some("read".into()), (tid == 3).then(|| "/home".into()));
        let owners = vec![Owner { pid: 7, tid: tid.checked_sub(1), name: "owner".into() }];
        wait.blocker = Some(Blocker { resource, address: tid.into(), owners });
        let thread = b.thread(2, tid, b"waiter");
        b.begin_wait(thread, stack, &wait, tid.into(), 100_000_000, (tid > 0).then_some(1 << 40));
    }
    b.end_wait(2, 0, 50);
    b.rounds(100);
    first_second_ends(&mut b);

    b.thread(1, 100_131, b"renamed");
    b.process_gone(1, None);
    b.end_wait(2, 1, 150);
    b.notice("a notice");
    b.rounds(200);
    let timer = TimerCounts { attempted: 10, kept: 4, other: 3, dropped: 2, missed: 1 };
    let sweep = SweepCounts { rounds: 200, missed_rounds: 5, attempted: 13, kept: 7, dropped: 6 };
    b.counts(Counts::new(vec![timer], sweep, 8));
    b
}

/// That run, with the names that came late.
fn expected() -> Profile {
    let mut builder = run(|_| {});
    let name = builder.name("main");
    let mut profile = builder.finish();
    for (row, offset) in [(0, 0x10), (1, 0x20)] {
        profile.locations[LocationId::from_index(row)].function = Function::Named { name, offset };
    }
    profile
}

#[test]
fn version_1_opens_with_all_that_it_holds() {
    assert_eq!(read(VERSION_1).unwrap(), expected());
}

#[test]
fn version_1_that_lost_its_power_opens_up_to_its_first_second() {
    let mut file = VERSION_1.to_vec();
    file[VERSION_1.len() - 20..].fill(0);
    assert_eq!(read(&file[..]).unwrap(), read(&VERSION_1[..VERSION_1.len() - 1]).unwrap());
}

#[test]
fn version_2_opens_with_all_that_it_holds() {
    assert_eq!(gist(&read(VERSION_2).unwrap()), gist(&expected()));
}

#[test]
fn version_2_opens_in_part_by_its_index() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/version-2.sample");
    let second = open(path.as_ref(), 1_000_000_000..u64::MAX).unwrap();
    assert_eq!((second.totals(), second.spans.len()), (expected().totals(), 8));
    assert!(second.spans.iter().all(|span| span.first_round == 100));
}

#[test]
fn version_1_cut_short_opens_up_to_its_first_second() {
    let profile = read(&VERSION_1[..VERSION_1.len() - 1]).unwrap();
    assert_eq!((profile.cut_short, profile.samples.len(), profile.spans.len()), (true, 7, 9));
    assert_eq!(profile.time_ns, 0..1_000_000_000);
}
