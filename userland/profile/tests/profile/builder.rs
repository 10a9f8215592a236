use crate::script::{self, config};
use proptest::{collection::vec, prelude::*};
use sample_profile::*;

proptest! {
    #![proptest_config(config(100))]

    #[test]
    fn stacks_keep_their_frames_and_are_stored_once(stacks in vec(vec(0..3u64, 0..5), 1..30)) {
        let mut builder = script::builder();
        let mut seen = std::collections::HashMap::new();
        for codes in &stacks {
            let frames = Vec::from_iter(codes.iter().map(|&code| script::frame(&mut builder, code, false)));
            let id = builder.stack(&frames, None, &[], false);
            prop_assert_eq!(Vec::from_iter(builder.profile().frames_of(id)), frames);
            prop_assert_eq!(*seen.entry(codes).or_insert(id), id);
        }
        prop_assert_eq!(builder.profile().stacks.len(), seen.len());
    }
}

#[test]
fn a_stack_past_the_limit_keeps_its_innermost_frames_and_says_so() {
    let mut builder = script::builder();
    let mut frames = vec![script::frame(&mut builder, 1, false); MAX_DEPTH];
    frames.push(script::frame(&mut builder, 2, false));
    let stack = builder.stack(&frames, None, &[], false);
    let profile = builder.finish();
    assert_eq!(profile.stacks[stack].truncation, Some(Truncation::DepthLimit));
    assert!(profile.frames_of(stack).eq(frames[..MAX_DEPTH].iter().copied()));
}

#[test]
fn waits_end_on_waking_on_exit_and_with_the_run() {
    let mut builder = script::builder();
    let (stack, nap) =
        (builder.stack(&[], None, &[], false), Wait::new(WaitState::Sleeping, "nap"));
    for key in 1..=3 {
        let thread = builder.thread(key, 7, b"same tid");
        builder.begin_wait(thread, stack, &nap, 0, 5, Some(105));
    }
    builder.end_wait(1, 7, 200);
    builder.rounds(300);
    builder.process_gone(2, None);
    builder.rounds(500);
    let spans = builder.finish().spans;
    assert_eq!(Vec::from_iter(spans.iter().map(|span| span.end_round)), [200, 300, 500]);
    assert_eq!((spans[0].since_ns, spans[0].since_is_known), (-100, true));
}

#[test]
fn a_process_ends_when_it_did_however_late_that_is_told() {
    let mut builder = script::builder();
    let round_ns = builder.profile().run.interval_ns;
    builder.rounds(10);
    (0..4).for_each(|key| _ = builder.thread(key, 7, b""));
    builder.rounds(90);
    for (key, round) in (0..).zip([Some(20), Some(5), Some(99), None]) {
        builder.process_gone(key, round.map(|round| round * round_ns));
    }
    let profile = builder.finish();
    let ends = profile.processes.rows().iter().map(|it| it.end_ns.unwrap() / round_ns);
    assert_eq!(Vec::from_iter(ends), [20, 10, 90, 90]);
}
