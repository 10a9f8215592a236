use crate::{
    scenes::{Scene, behind, call, job},
    support::assert_has,
};
use sample_profile::*;
use sample_report::{Comparison, Filter, Selection};

/// A program loaded at `base`, whose `main` calls each function for so many samples.
fn build(path: &str, base: u64, rounds: u64, work: &[(&str, u64)]) -> Profile {
    let mut scene = Scene::new();
    let thread = scene.thread(base as u32, path, 1, "");
    for &(function, samples) in work {
        let frames = [function, "main"].map(|name| {
            let offset = base / 2 + name.len() as u64;
            let mut location =
                Location::new(Some(scene.builder.image(Image::new(path, []))), offset);
            location.function = Function::Named { name: scene.builder.name(name), offset: 0 };
            let location = scene.builder.location(location);
            scene.builder.frame(base + offset, location)
        });
        let stack = scene.builder.stack(&frames, None, &[], false);
        scene.run(thread, stack, 0..samples, CpuMode::User);
    }
    scene.finish(rounds)
}

fn diff(before: &Profile, after: &Profile) -> String {
    let [before, after] =
        [before, after].map(|run| Selection::new(run, &Filter::default()).unwrap());
    let mut out = Vec::new();
    Comparison::new(("old", &before), ("new", &after)).write_text(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn functions_match_by_name_and_count_by_the_second() {
    let before = build("v1", 0x1000, 100, &[("parse", 20), ("steady", 30), ("copy", 40)]);
    let after = build("v2", 0x9000, 300, &[("parse", 180), ("steady", 90), ("cache", 3)]);
    let expected = "\
Before: old, 1 s, 90 samples, 900.0 ms/s
After:  new, 3 s, 273 samples, 910.0 ms/s
Figures are milliseconds of thread time in each second of the run (ms/s).
A change with ~ is within sampling noise.

Grew:
      self    before     after     total    before     after  function
    +400.0     200.0     600.0    +400.0     200.0     600.0  parse

Shrank:
      self    before     after     total    before     after  function
    -400.0     400.0       0.0    -400.0     400.0       0.0  copy

Within sampling noise:
      self    before     after     total    before     after  function
    ~+10.0       0.0      10.0    ~+10.0       0.0      10.0  cache
      +0.0       0.0       0.0    ~+10.0     900.0     910.0  main
";
    assert_eq!(diff(&before, &after), expected);
}

#[test]
fn a_longer_run_of_the_same_work_is_no_change() {
    let short = build("app", 0x1000, 100, &[("parse", 20)]);
    assert_has(
        &diff(&short, &build("app", 0x7000, 700, &[("parse", 140)])),
        "No function changed.",
    );
    assert_has(&diff(&Scene::new().finish(0), &short), "+200.0");
}

#[test]
fn a_job_that_got_quicker_shows_only_what_changed() {
    let (before, after) = ([("same", 100), ("fixed", 300)], [("same", 100), ("fixed", 20)]);
    let text = diff(&job(&before, true), &job(&after, true));
    assert_has(&text, "After:  new, 1.2 s, 120 samples, 1200.0 ms\nBoth commands ran to their end");
    assert_has(&text, "-2800.0    3000.0     200.0  fixed\n");
    assert!(!text.contains("Grew") && !text.contains("same"), "{text}");
    // A command that was still at work did an unknown part of its job.
    assert_has(&diff(&job(&before, true), &job(&after, false)), "250.0     833.3  same\n");
}

/// Both runs draw their samples from one program, so every change is noise.
#[test]
fn chance_alone_is_seldom_called_a_change() {
    let mut random = 1u64;
    let names = Vec::from_iter((0..20).map(|number| format!("f{number}")));
    let mut run = || {
        let mut work = Vec::from_iter(names.iter().map(|name| (name.as_str(), 0)));
        for _ in 0..1000 {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            work[(random >> 40) as usize % 20].1 += 1;
        }
        job(&work, false)
    };
    let quiet = (0..50).filter(|_| diff(&run(), &run()).contains("by more than the noise"));
    let quiet = quiet.count();
    assert!(quiet >= 45, "{quiet}");
}

#[test]
fn waits_match_by_place_and_object_and_idle_ones_are_left_out() {
    let run = |address: u64, locked: u64, queued: u64| {
        let mut scene = Scene::new();
        let [worker, listener] = [1, 2].map(|tid| scene.thread(1, "app", tid, ""));
        let [commit, listen] = ["commit", "listen"].map(|name| scene.stack(&[name], &[]));
        let mut lock = behind("futex", Resource::PthreadMutex, 9, None);
        lock.blocker.as_mut().unwrap().address = address;
        scene.wait(worker, commit, 0..locked, &lock);
        scene.wait(worker, commit, 90..90 + queued, &Wait::new(WaitState::Runnable, ""));
        scene.wait(listener, listen, 0..locked, &call("accept"));
        scene.finish(100)
    };
    let expected = "
Waits:
    change    before     after  place and object
    +100.0     500.0     600.0  app in commit: pthread mutex
    ~-20.0      30.0      10.0  app: a CPU

";
    assert_has(&diff(&run(0xa0, 50, 3), &run(0xb0, 60, 1)), expected);
}
