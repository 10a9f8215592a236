//! Any stream from `/dev/sample`, in reads of any size: the events keep their promises.
#![no_main]

use sample_capture::{Event, Snapshot, Status, User, decode_records};
use std::collections::HashSet;

fn look_up_code(snapshot: &Snapshot<'_>) {
    if let User::State(state) = &snapshot.user {
        let pc = state.registers.pc;
        assert!(state.address_space.find(pc).is_none_or(|it| it.range.contains(&pc)));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, stream)) = bytes.split_first() else { return };
    let (mut known, mut gone, mut waiting) = (HashSet::new(), HashSet::new(), HashSet::new());
    let mut check = |event: Event<'_>| match event {
        Event::Process(process) => {
            assert!(!gone.contains(&process.key), "described after it was gone");
            known.insert(process.key);
        }
        Event::ProcessGone { key, .. } => {
            known.remove(&key);
            gone.insert(key);
        }
        Event::Running(running) => {
            assert!(known.contains(&running.snapshot.process) && running.probe < 2);
            look_up_code(&running.snapshot);
        }
        Event::Waiting(wait) => {
            assert!(known.contains(&wait.snapshot.process));
            assert!(waiting.insert((wait.snapshot.process, wait.snapshot.tid)));
            look_up_code(&wait.snapshot);
        }
        Event::WaitEnded { process, tid, .. } => {
            assert!(known.contains(&process) && waiting.remove(&(process, tid)));
        }
        _ => {}
    };
    let read_bytes = 1 + 13 * usize::from(choice / 2);
    if decode_records(stream, read_bytes, choice % 2 == 0, &mut check) == Ok(Status::Finished) {
        assert!(waiting.is_empty(), "a wait outlasts the run");
    }
});
