use crate::script::{self, INTERVAL_NS, Step, Stream, config, steps};
use proptest::prelude::*;
use sample_profile::*;
use std::{fs, ops::Range};

const SECOND: u64 = 1_000_000_000;

/// The samples and the waits of these rounds, in terms that do not depend on the rest.
fn within(mut profile: Profile, rounds: &Range<u64>) -> Vec<String> {
    profile.samples.retain(|sample| rounds.contains(&(sample.time_ns / INTERVAL_NS)));
    profile.spans.retain_mut(|span| {
        span.first_round = span.first_round.max(rounds.start);
        span.end_round = span.end_round.min(rounds.end);
        span.first_round < span.end_round
    });
    // A process and a thread are as they were last seen.
    for id in (0..profile.processes.len()).map(ProcessId::from_index) {
        profile.processes[id] = Process::new(profile.processes[id].serial as u32, "");
    }
    for id in (0..profile.threads.len()).map(ThreadId::from_index) {
        profile.threads[id].name.clear();
    }
    script::meaning(&profile)
}

proptest! {
    #![proptest_config(config(100))]

    #[test]
    fn the_end_of_a_profile_is_what_it_has_from_that_round(steps in steps(), round in 0..600u64) {
        let (whole, rounds) = (script::profile(&steps), round..u64::MAX);
        let end = whole.since(round, &Counts::default());
        prop_assert_eq!(end.counts.timers.iter().map(|it| it.kept).sum::<u64>(), end.samples.len() as u64);
        prop_assert_eq!(within(end, &(0..u64::MAX)), within(whole, &rounds));
    }

    #[test]
    fn a_part_of_a_file_has_all_of_its_time_with_or_without_the_index(
        steps in steps(),
        from in 0..600u64,
        length in 1..300u64,
        has_index: bool,
    ) {
        let (folder, file) = (tempfile::tempdir().unwrap(), script::stream(&steps).0);
        let (path, rounds) = (folder.path().join("run"), from..from + length);
        fs::write(&path, &file[..file.len() - usize::from(!has_index)]).unwrap();
        let part = open(&path, from * INTERVAL_NS..rounds.end * INTERVAL_NS).unwrap();
        let whole = script::profile(&steps);
        prop_assert_eq!((&part.time_ns, &part.counts), (&whole.time_ns, &whole.counts));
        prop_assert_eq!(part.cut_short, !has_index);
        prop_assert_eq!(within(part, &rounds), within(whole, &rounds));
    }
}

/// One thread sleeps throughout, and each second has a process of its own.
fn churn(seconds: u64, mut after_each: impl FnMut(&mut Stream)) -> Vec<u8> {
    let mut stream = Stream::new();
    let builder = &mut stream.builder;
    let (sleeper, nowhere) =
        (builder.thread(0, 1, b"sleeper"), builder.stack(&[], None, &[], false));
    builder.begin_wait(sleeper, nowhere, &Wait::new(WaitState::Sleeping, "nfs"), 0, 0, None);
    for second in 1..=seconds {
        let builder = &mut stream.builder;
        let location = builder.location(Location::new(None, 0));
        let frames =
            Vec::from_iter((0..20).map(|depth| builder.frame(second * 20 + depth, location)));
        let (thread, stack) =
            (builder.thread(second, 2, b"brief"), builder.stack(&frames, None, &[], false));
        let (time_ns, mode, lateness_ns) = (second * SECOND - 1, CpuMode::User, None);
        builder.sample(Sample {
            time_ns,
            thread,
            stack,
            probe: 0,
            cpu: 0,
            mode,
            lateness_ns,
            spin: None,
        });
        builder.process_gone(second, None);
        script::play(builder, &Step::Beat { rounds: 100, lost: 1, cuts: false });
        after_each(&mut stream);
    }
    stream.finish()
}

#[test]
fn tables_stay_bounded_while_new_processes_and_stacks_keep_coming() {
    let mut most = 0;
    let file = churn(3_000, |stream| {
        most = most.max(stream.builder.profile().processes.len());
        stream.beat(stream.builder.is_ripe());
    });
    assert!(most < 1_000, "{most} processes were kept at once");
    let whole = read(&file[..]).unwrap();
    assert_eq!((whole.samples.len(), whole.processes.len()), (3_000, 3_001));
    assert_eq!(whole.counts.timers[0].missed, 3_000);
    let [sleep] = whole.spans[..] else { panic!("{:?}", whole.spans) };
    assert_eq!((sleep.first_round..sleep.end_round, sleep.since_ns), (0..300_000, 0));
}

#[test]
fn the_index_keeps_a_reader_away_from_other_times() {
    let mut ends = Vec::new();
    let mut file = churn(9, |stream| ends.push(stream.beat(true)));
    file[ends[0]..ends[3]].fill(0xff);
    file[ends[6]..ends[8]].fill(0xff);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    fs::write(&path, file).unwrap();
    let part = open(&path, 4 * SECOND..6 * SECOND).unwrap();
    assert_eq!((part.samples.len(), part.spans.len(), part.time_ns), (2, 1, 0..9 * SECOND));
    assert!(matches!(open(&path, 0..u64::MAX), Err(Error::Damaged { .. })));
}

#[test]
fn waits_that_are_told_of_late_count_the_same_across_a_cut() {
    let play = |cuts| {
        let (mut stream, nap) = (Stream::new(), Wait::new(WaitState::Sleeping, "nap"));
        let wait = |builder: &mut Builder, tid, first_round| {
            let (thread, stack) =
                (builder.thread(1, tid, b""), builder.stack(&[], None, &[], false));
            builder.begin_wait(thread, stack, &nap, first_round, 0, None);
        };
        wait(&mut stream.builder, 1, 0);
        wait(&mut stream.builder, 2, 0);
        stream.builder.rounds(100);
        stream.builder.end_wait(1, 1, 105);
        stream.beat(cuts);
        stream.builder.end_wait(1, 2, 102);
        wait(&mut stream.builder, 3, 90);
        stream.builder.rounds(200);
        let spans = read(&stream.finish()[..]).unwrap().spans;
        Vec::from_iter(spans.iter().map(|span| span.first_round..span.end_round))
    };
    assert_eq!([play(false), play(true)], [[0..105, 0..102, 90..200], [0..105, 0..102, 90..200]]);
}

#[test]
fn a_build_id_that_is_learnt_late_reaches_the_earlier_samples() {
    for cuts in [false, true] {
        let mut stream = Stream::new();
        for build_id in [&[][..], &[7]] {
            let image = stream.builder.image(Image { serial: 1, ..Image::new("a", build_id) });
            stream.builder.mapping(1, Mapping { start: 0, end: 1, offset: 0, image });
            stream.beat(cuts);
        }
        let profile = read(&stream.finish()[..]).unwrap();
        assert_eq!(profile.images.rows(), [Image { serial: 1, ..Image::new("a", [7]) }]);
        assert_eq!(profile.processes.rows()[0].mappings.len(), 1);
    }
}
