//! Short runs as the module would write them: a process runs, waits, runs another program and exits.

use sample_abi::*;
use zerocopy::{FromZeros, Immutable, IntoBytes};

pub fn seeds() -> Vec<Vec<u8>> {
    // The first byte sets the size of a read.
    (0..=10).map(|resource| [vec![resource * 23], run(Resource(resource))].concat()).collect()
}

fn record(
    kind: RecordKind,
    fixed: impl IntoBytes + Immutable,
    sections: &[(SectionKind, &[u8])],
) -> Vec<u8> {
    let mut body = fixed.as_bytes().to_vec();
    for &(kind, contents) in sections {
        body.extend(SectionHeader { bytes: contents.len() as u32, kind, reserved: 0 }.as_bytes());
        body.extend(contents);
        body.resize(body.len().next_multiple_of(8), 0);
    }
    let header = Header::new(kind, 8 + body.len() as u32, fixed.as_bytes().len() as u16);
    [header.as_bytes(), &body].concat()
}

fn process(time: u64, pid: u32, event: ProcessEvent, program: u32) -> Vec<u8> {
    let (flags, map_version, parent) = (ProcessFlags::MAPPED, time as u32, pid - 1);
    let fixed = Process {
        time,
        pid,
        parent,
        event,
        program,
        flags,
        map_version,
        executable: 3,
        jail: 1,
        ..Process::new_zeroed()
    };
    let mapping = |start, kind| Mapping {
        start,
        end: start + 0x100,
        offset: 0,
        file: 3,
        object: program,
        kind,
    };
    let mappings = [mapping(0x100, MappingKind::FILE), mapping(0x200, MappingKind(pid % 2 * 2))];
    let sections = [(SectionKind::MAPPINGS, mappings.as_bytes()), (SectionKind::JAIL_NAME, b"www")];
    record(RecordKind::PROCESS, fixed, &sections)
}

fn run(resource: Resource) -> Vec<u8> {
    let thread = |time, pid| Thread { time, pid, tid: pid, map_version: 1, ..Thread::new_zeroed() };
    let registers = UserRegisters { pc: 0x110, known: !0, ..UserRegisters::new_zeroed() };
    let stacks = [
        (SectionKind::KERNEL_FRAMES, [0x10, RETURN_ADDRESS | 0x20].as_bytes()),
        (SectionKind::USER_REGISTERS, registers.as_bytes()),
        (SectionKind::USER_STACK, [0x7000u64, 0x120].as_bytes()),
        (SectionKind::MOUNT, b"/home"),
    ];
    let running = |time, pid, sections| {
        record(
            RecordKind::RUNNING,
            Running { thread: thread(time, pid), ..Running::new_zeroed() },
            sections,
        )
    };
    let wait = Wait {
        resource,
        lock: 0x100,
        detail: [0x100, 0, 5],
        owner_pid: 2,
        owner_tid: 2,
        ..Wait::new_zeroed()
    };
    let sync = |kind, time| record(kind, Sync { time, rounds: time }, &[]);
    let timers = [TimerCounts::new_zeroed(); 2];
    [
        process(1, 1, ProcessEvent::SEEN, 0),
        process(1, 2, ProcessEvent::SEEN, 0),
        running(2, 2, &[]),
        record(
            RecordKind::WAITING,
            Waiting { thread: thread(3, 1), first_round: 1, wait },
            &stacks,
        ),
        sync(RecordKind::SYNC, 4),
        record(
            RecordKind::MODULE,
            Module { time: 5, start: 1, size: 1 },
            &[(SectionKind::PATH, b"a.ko")],
        ),
        process(6, 2, ProcessEvent::EXEC, 0),
        process(7, 2, ProcessEvent::SEEN, 1),
        running(8, 2, &stacks[1..2]),
        record(
            RecordKind::WAIT_ENDED,
            WaitEnded { time: 9, end_round: 9, tid: 1, reserved: 0 },
            &[],
        ),
        process(10, 2, ProcessEvent::EXIT, 1),
        process(11, 2, ProcessEvent::GONE, 1),
        sync(RecordKind::SYNC, 1 << 40),
        record(
            RecordKind::COUNTS,
            Counts::new_zeroed(),
            &[(SectionKind::TIMERS, timers.as_bytes())],
        ),
        sync(RecordKind::END, 1 << 41),
    ]
    .concat()
}
