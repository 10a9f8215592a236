use crate::{scenes::Scene, support::assert_has};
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

Grew:
      self    before     after     total    before     after  function
    +400.0     200.0     600.0    +400.0     200.0     600.0  parse
     +10.0       0.0      10.0     +10.0       0.0      10.0  cache
      +0.0       0.0       0.0     +10.0     900.0     910.0  main

Shrank:
      self    before     after     total    before     after  function
    -400.0     400.0       0.0    -400.0     400.0       0.0  copy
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
