//! The decoder, on made-up streams.

mod ages;
mod lives;

use super::{
    decoder::{Decoder, take_whole_records},
    lookups::{Definitions, KernelPart, Lookups, OpenFiles, Relatives},
};
use crate::{Backing, Event, ProcessKey, Running, Snapshot, Status, User};
use proptest::{prelude::*, test_runner::RngSeed};
use sample_abi::{self as abi, ProcessEvent, RecordKind, SectionKind};
use std::{collections::HashMap, rc::Rc};
use zerocopy::{FromZeros, Immutable, IntoBytes};

const PID: u32 = 7;
const CODE: u64 = 0x1000;

/// File `n` is `/n`.
#[derive(Default)]
struct Named(OpenFiles, Relatives);

impl Lookups for Named {
    fn name_files(&mut self, numbers: &[u64], _: abi::FileFlags) -> (Vec<abi::NameFile>, u64) {
        let name = |&file: &u64| {
            let mut name =
                abi::NameFile { file, flags: abi::FileFlags::all(), ..FromZeros::new_zeroed() };
            format!("/{file}").as_bytes().write_to_prefix(&mut name.path).unwrap();
            name
        };
        (numbers.iter().map(name).collect(), 0)
    }
    fn open_files(&mut self, _: u64) -> (&OpenFiles, bool) {
        (&self.0, true)
    }
    fn processes(&mut self, _: u64) -> &Relatives {
        &self.1
    }
    fn definitions(&mut self, _: KernelPart) -> Rc<Definitions> {
        Rc::default()
    }
    fn read_kernel(&self, _: u64, _: &mut [u8]) -> Option<()> {
        None
    }
    fn origin_ns(&self) -> u64 {
        0
    }
}

fn record<T: IntoBytes + Immutable>(
    kind: RecordKind,
    fixed: &T,
    section: Option<(SectionKind, &[u8])>,
) -> Vec<u8> {
    let mut body = fixed.as_bytes().to_vec();
    if let Some((kind, contents)) = section {
        body.extend(
            abi::SectionHeader { bytes: contents.len() as u32, kind, reserved: 0 }.as_bytes(),
        );
        body.extend(contents);
    }
    [abi::Header::new(kind, 8 + body.len() as u32, size_of::<T>() as u16).as_bytes(), &body]
        .concat()
}

/// A look at a process that has `file` at `CODE`.
fn look(
    time: u64,
    born: u64,
    program: u32,
    map_version: u32,
    event: ProcessEvent,
    file: u64,
) -> Vec<u8> {
    let flags = abi::ProcessFlags::MAPPED;
    let fixed = abi::Process {
        time,
        born,
        pid: PID,
        program,
        map_version,
        event,
        flags,
        ..FromZeros::new_zeroed()
    };
    let kind = abi::MappingKind::FILE;
    let mapping =
        abi::Mapping { start: CODE, end: 2 * CODE, offset: 0, file, object: file as u32, kind };
    record(RecordKind::PROCESS, &fixed, Some((SectionKind::MAPPINGS, mapping.as_bytes())))
}

fn sample(time: u64, born: u64, map_version: u32, code_object: u32) -> Vec<u8> {
    let thread = abi::Thread {
        time,
        born,
        pid: PID,
        tid: 1,
        map_version,
        code_object,
        ..FromZeros::new_zeroed()
    };
    let registers = abi::UserRegisters { pc: CODE, ..FromZeros::new_zeroed() };
    let section = Some((SectionKind::USER_REGISTERS, registers.as_bytes()));
    record(RecordKind::RUNNING, &abi::Running { thread, ..FromZeros::new_zeroed() }, section)
}

fn sync(kind: RecordKind, time: u64, rounds: u64) -> Vec<u8> {
    record(kind, &abi::Sync { time, rounds }, None)
}

/// Decodes `stream` as reads of `step` bytes would.
fn decode(
    stream: &[u8],
    step: usize,
    mut sink: impl FnMut(Event<'_>),
) -> Result<Status, abi::Malformed> {
    let (mut decoder, mut buffer, mut status) =
        (Decoder::new(Named::default(), 1, 0, true), Vec::new(), Status::Running);
    for read in stream.chunks(step) {
        buffer.extend(read);
        let (chunk, _) = take_whole_records(&buffer)?;
        buffer.drain(..chunk.len());
        decoder.feed(chunk)?;
        status = decoder.deliver(&mut sink)?;
    }
    Ok(status)
}

fn file_at_pc(snapshot: &Snapshot<'_>) -> String {
    let User::State(state) = &snapshot.user else { panic!("no user state") };
    match state.address_space.find(CODE).map(|mapping| &mapping.backing) {
        Some(Backing::File(file)) => file.path.display().to_string(),
        _ => "?".into(),
    }
}

/// Each sample's process and file.
fn resolve(records: &[Vec<u8>]) -> Vec<(ProcessKey, String)> {
    let stream = [records.concat(), sync(RecordKind::END, 1000, 1)].concat();
    let mut samples = Vec::new();
    let status = decode(&stream, 100, |event| {
        if let Event::Running(running) = event {
            samples.push((running.snapshot.process, file_at_pc(&running.snapshot)));
        }
    });
    assert_eq!(status, Ok(Status::Finished));
    samples
}

#[test]
fn between_two_libraries_at_one_address_a_sample_gets_the_right_one_or_none() {
    let samples = resolve(&[
        look(10, 0, 1, 1, ProcessEvent::SEEN, 1),
        sample(11, 0, 1, 0),
        sample(12, 0, 2, 1),
        sample(13, 0, 3, 0),
        sample(14, 0, 4, 9),
        sample(15, 0, 5, 2),
        sample(16, 0, 6, 0),
        look(20, 0, 1, 6, ProcessEvent::SEEN, 2),
    ]);
    assert_eq!(Vec::from_iter(samples.iter().map(|it| &it.1)), ["/1", "/1", "?", "?", "/2", "/2"]);
}

#[test]
fn a_library_that_came_and_went_between_equal_looks_is_not_given_the_others_name() {
    let looks =
        [look(10, 0, 1, 1, ProcessEvent::SEEN, 1), look(20, 0, 1, 9, ProcessEvent::SEEN, 1)];
    let samples = resolve(&[looks.concat(), sample(12, 0, 2, 0), sample(15, 0, 5, 2)]);
    assert_eq!([&samples[0].1, &samples[1].1], ["/1", "?"]);
}

/// A sample whose pc is in no file, and whose stack points into `object` at `CODE`.
fn sample_called_from(time: u64, map_version: u32, object: u32) -> Vec<u8> {
    let mut bytes = sample(time, 0, map_version, 0);
    bytes.extend(
        abi::SectionHeader { bytes: 16, kind: SectionKind::FILE_PAGES, reserved: 0 }.as_bytes(),
    );
    bytes.extend(abi::FilePage { address: CODE + 5, object, reserved: 0 }.as_bytes());
    (bytes.len() as u32).write_to_prefix(&mut bytes).unwrap();
    bytes
}

#[test]
fn a_caller_in_a_library_that_took_anothers_place_is_not_given_the_others_name() {
    let looks =
        [look(10, 0, 1, 1, ProcessEvent::SEEN, 1), look(20, 0, 1, 9, ProcessEvent::SEEN, 1)];
    let samples =
        resolve(&[looks.concat(), sample_called_from(12, 3, 2), sample_called_from(15, 7, 1)]);
    assert_eq!([&samples[0].1, &samples[1].1], ["?", "/1"]);
}

#[test]
fn a_backlog_that_is_delivered_before_its_sync_gets_no_stale_names() {
    let mut stream = look(10, 0, 1, 1, ProcessEvent::SEEN, 1);
    let (before, after) = (sample(11, 0, 1, 1), sample_called_from(12, 3, 2));
    let count = (13 << 20) / before.len();
    stream.extend([before.repeat(count), after.repeat(count)].concat());
    let mut files = HashMap::<_, usize>::new();
    let status = decode(&stream, stream.len(), |event| {
        if let Event::Running(Running { snapshot, .. }) = event {
            *files.entry((snapshot.time, file_at_pc(snapshot))).or_default() += 1;
        }
    });
    let expected = [((11, "/1".into()), count), ((12, "?".into()), count)];
    assert_eq!((status, files), (Ok(Status::Running), expected.into()));
}

#[test]
fn exec_and_a_reused_pid_begin_new_processes_with_their_own_files() {
    let samples = resolve(&[
        sample(5, 0, 1, 0),
        sample(15, 0, 1, 0),
        sample(35, 30, 1, 0),
        look(10, 0, 1, 1, ProcessEvent::EXEC, 1),
        look(20, 0, 2, 1, ProcessEvent::EXIT, 2),
        look(40, 30, 3, 1, ProcessEvent::EXIT, 3),
    ]);
    let [(a, _), (b, _), (c, _)] = &samples[..] else { panic!("{samples:?}") };
    assert!(a != b && b != c && a != c);
    assert_eq!(Vec::from_iter(samples.iter().map(|it| &it.1)), ["/1", "/2", "/3"]);
}

#[test]
fn after_a_lost_exec_record_no_sample_gets_either_programs_files() {
    let looks =
        [look(10, 0, 1, 1, ProcessEvent::SEEN, 1), look(20, 0, 2, 1, ProcessEvent::SEEN, 2)];
    assert_eq!(resolve(&[looks.concat(), sample(15, 0, 1, 0)])[0].1, "?");
}

/// What the sweep writes of a process whose map is locked.
fn look_at_locked_map(time: u64) -> Vec<u8> {
    let event = ProcessEvent::SEEN;
    let fixed = abi::Process { time, pid: PID, program: 1, event, ..FromZeros::new_zeroed() };
    record(RecordKind::PROCESS, &fixed, None)
}

/// The files of the samples that are delivered before the run ends, reading a record at a time.
fn delivered_so_far(records: &[Vec<u8>]) -> Vec<String> {
    let mut files = Vec::new();
    let status = decode(&records.concat(), 8, |event| {
        if let Event::Running(running) = event {
            files.push(file_at_pc(&running.snapshot));
        }
    });
    assert_eq!(status, Ok(Status::Running));
    files
}

#[test]
fn a_sample_waits_for_mappings_that_were_locked_in_the_first_sweep() {
    // Nothing at all is written of a process whose own lock is busy.
    for first_sweep in [look_at_locked_map(10), Vec::new()] {
        let files = delivered_so_far(&[
            sample(5, 0, 1, 0),
            first_sweep,
            sync(RecordKind::SYNC, 10, 1),
            look(20, 0, 1, 2, ProcessEvent::SEEN, 1),
            sync(RecordKind::SYNC, 20, 2),
        ]);
        assert_eq!(files, ["/1"]);
    }
}

#[test]
fn a_map_that_stays_locked_delays_samples_for_a_second_at_most() {
    let synced_at = |time| {
        let sync = sync(RecordKind::SYNC, time, 1);
        delivered_so_far(&[sample(5, 0, 1, 0), look_at_locked_map(10), sync])
    };
    assert_eq!(synced_at(900_000_000), [""; 0]);
    assert_eq!(synced_at(1_100_000_000), ["?"]);
    assert_eq!(resolve(&[sample(5, 0, 1, 0), look_at_locked_map(10)])[0].1, "?");
}

/// Rounds of 100 ns, each with samples at these times in it and a change of wait for these threads.
fn run_of(rounds: &[(Vec<u64>, Vec<u32>)]) -> Vec<u8> {
    let mut stream = Vec::new();
    for (round, (samples, changed)) in (0..).zip(rounds) {
        let time = 100 * round + 99;
        stream.extend(samples.iter().flat_map(|offset| sample(100 * round + offset, 0, 1, 0)));
        stream.extend(look(time, 0, 1, 1, ProcessEvent::SEEN, 1));
        stream.extend(record(RecordKind(999), &[0u64; 3], None));
        for &tid in changed {
            let thread = abi::Thread { time, pid: PID, tid, ..FromZeros::new_zeroed() };
            let ended = abi::WaitEnded { time, end_round: round, tid, reserved: 0 };
            stream.extend(record(RecordKind::WAIT_ENDED, &ended, None));
            let waiting =
                abi::Waiting { thread, first_round: round, wait: FromZeros::new_zeroed() };
            stream.extend(record(RecordKind::WAITING, &waiting, None));
        }
        stream.extend(sync(RecordKind::SYNC, time, round + 1));
    }
    [stream, sync(RecordKind::END, 100 * rounds.len() as u64, rounds.len() as u64)].concat()
}

fn rounds() -> impl Strategy<Value = Vec<(Vec<u64>, Vec<u32>)>> {
    let round = (prop::collection::vec(0..99u64, 0..4), prop::collection::vec(0..4u32, 0..3));
    prop::collection::vec(round, 1..12)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_split_into_reads_loses_and_invents_nothing(rounds in rounds(), step in 1..2000usize) {
        let (mut times, mut open, mut waited, mut announced) = (Vec::new(), HashMap::new(), 0, false);
        let status = decode(&run_of(&rounds), step, |event| match event {
            Event::Process(_) => announced = true,
            Event::Running(running) => {
                assert!(announced && file_at_pc(&running.snapshot) == "/1");
                times.push(running.snapshot.time);
            }
            Event::Waiting(wait) => assert_eq!(open.insert(wait.snapshot.tid, wait.first_round), None),
            Event::WaitEnded { tid, end_round, .. } => waited += end_round - open.remove(&tid).unwrap(),
            _ => {}
        });
        let written = (0..).zip(&rounds).flat_map(|(round, it)| it.0.iter().map(move |at| 100 * round + at));
        let mut written = Vec::from_iter(written);
        written.sort_unstable();
        let first_round = |tid| rounds.iter().position(|round| round.1.contains(&tid));
        let expected: usize = (0..4).filter_map(first_round).map(|first| rounds.len() - first).sum();
        prop_assert_eq!((status, times, waited, open.len()), (Ok(Status::Finished), written, expected as u64, 0));
    }

    #[test]
    fn a_damaged_stream_gives_an_error_or_no_more_samples_than_it_has_room_for(
        rounds in rounds(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..8),
    ) {
        let mut stream = run_of(&rounds);
        damage.iter().for_each(|(place, byte)| *place.get_mut(&mut stream) = *byte);
        let mut samples = 0;
        let status = decode(&stream, 512, |event| samples += usize::from(matches!(event, Event::Running(_))));
        prop_assert!(status.is_err() || samples <= stream.len() / size_of::<abi::Running>());
    }
}
