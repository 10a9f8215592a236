//! When processes begin and end, though records are delivered long after they are read.

use super::{PID, decode, look, record, sample, sync};
use crate::Event;
use sample_abi::{self as abi, ProcessEvent, RecordKind};
use zerocopy::FromZeros;

const MS: u64 = 1_000_000;

#[test]
fn a_program_ends_at_its_exec_or_exit() {
    let lives = [
        sample(5 * MS, 0, 1, 0),
        look(10 * MS, 0, 1, 1, ProcessEvent::EXEC, 1),
        sample(15 * MS, 0, 1, 0),
        look(20 * MS, 0, 2, 1, ProcessEvent::EXIT, 2),
    ];
    for end in [30 * MS, 5000 * MS] {
        let syncs = [sync(RecordKind::SYNC, end, 1), sync(RecordKind::END, end, 1)];
        let mut ends = Vec::new();
        let note = |event: Event<'_>| {
            if let Event::ProcessGone { ended, .. } = event {
                ends.push(ended);
            }
        };
        decode(&[lives.concat(), syncs.concat()].concat(), 8, note).unwrap();
        assert_eq!(ends, [Some(10 * MS), Some(20 * MS)]);
    }
}

#[test]
fn a_parent_waits_only_for_the_children_that_it_has_then() {
    let child = |pid, born_ms: u64, seen_ms: u64, event| {
        let (time, born) = (seen_ms * MS, born_ms * 1000);
        let fixed = abi::Process { time, born, pid, parent: PID, event, ..FromZeros::new_zeroed() };
        record(RecordKind::PROCESS, &fixed, None)
    };
    let mut waiting = abi::Waiting::new_zeroed();
    (waiting.thread.pid, waiting.thread.tid, waiting.thread.time) = (PID, 1, 50 * MS);
    waiting.wait.resource = abi::Resource::CHILD;
    let stream = [
        child(10, 10, 20, ProcessEvent::EXIT),
        child(11, 30, 40, ProcessEvent::SEEN),
        record(RecordKind::WAITING, &waiting, None),
        child(12, 45, 60, ProcessEvent::EXIT),
        child(13, 70, 80, ProcessEvent::SEEN),
        sync(RecordKind::END, 100 * MS, 1),
    ];
    let mut owners = Vec::new();
    let note = |event: Event<'_>| {
        if let Event::Waiting(waiting) = event {
            owners.extend(waiting.wait.blocker.iter().flat_map(|it| &it.owners).map(|it| it.pid));
        }
    };
    decode(&stream.concat(), usize::MAX, note).unwrap();
    assert_eq!(owners, [11, 12]);
}
