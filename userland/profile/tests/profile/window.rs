use crate::script::{self, INTERVAL_NS, Step, config, steps};
use proptest::prelude::*;
use sample_profile::*;

const SECOND: u64 = 1_000_000_000;

/// Adds rows that nothing uses, enough to bring on a compaction.
fn litter(builder: &mut Builder) {
    let location = builder.location(Location::new(None, 0));
    for address in 0..70_000 {
        builder.frame(address, location);
    }
}

proptest! {
    #![proptest_config(config(16))]

    #[test]
    fn a_window_is_the_end_of_the_whole_run(mut steps in steps(), rounds in 1..400u64) {
        // After a compaction a renamed row is found by its new value, and before it is not.
        steps.retain(|step| !matches!(step, Step::Rename(_)));
        let mut builder = script::builder();
        for (index, step) in steps.iter().enumerate() {
            script::play(&mut builder, step);
            let is_littered = index == steps.len() / 2;
            if is_littered {
                litter(&mut builder);
            }
            prop_assert_eq!(builder.keep_last(rounds * INTERVAL_NS), is_littered);
        }
        let (window, mut whole) = (builder.window(rounds * INTERVAL_NS), script::profile(&steps));
        prop_assert_eq!(window.rounds.clone(), whole.rounds.end.saturating_sub(rounds)..whole.rounds.end);
        whole.samples.retain(|sample| sample.time_ns >= window.time_ns.start);
        whole.spans.retain_mut(|span| {
            span.first_round = span.first_round.max(window.rounds.start);
            span.first_round < span.end_round
        });
        prop_assert_eq!(script::meaning(&window), script::meaning(&whole));
    }
}

#[test]
fn tables_stay_bounded_while_new_processes_and_stacks_keep_coming() {
    let mut builder = script::builder();
    let (sleeper, nowhere) =
        (builder.thread(0, 1, b"sleeper"), builder.stack(&[], None, &[], false));
    builder.begin_wait(sleeper, nowhere, &Wait::new(WaitState::Sleeping, "nfs"), 0, 0, None);
    let mut most = 0;
    for second in 1..=3_000 {
        let frames = Vec::from_iter(
            (0..20).map(|depth| script::frame(&mut builder, second * 20 + depth, false)),
        );
        let (thread, stack) =
            (builder.thread(second, 2, b"brief"), builder.stack(&frames, None, &[], false));
        let (time_ns, mode) = (second * SECOND - 1, CpuMode::User);
        builder.sample(Sample {
            time_ns,
            thread,
            stack,
            probe: 0,
            cpu: 0,
            mode,
            lateness_ns: None,
        });
        builder.process_gone(second);
        script::play(&mut builder, &Step::Beat { rounds: 100, lost: 1 });
        let _ = builder.keep_last(30 * SECOND);
        most = most.max(builder.profile().processes.len());
        assert!(builder.profile().samples.len() <= 40);
    }
    assert!(most < 1_000, "{most} processes were kept at once");

    let window = builder.window(30 * SECOND);
    assert_eq!(
        (window.duration_ns(), window.samples.len(), window.processes.len()),
        (30 * SECOND, 30, 31)
    );
    assert_eq!(
        window.counts.timers[0],
        TimerCounts { attempted: 210, kept: 30, other: 90, dropped: 60, missed: 30 }
    );
    let [sleep] = window.spans[..] else { panic!("{:?}", window.spans) };
    assert_eq!((sleep.end_round - sleep.first_round, sleep.since_ns), (3_000, 0));
}
