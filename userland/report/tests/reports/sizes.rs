//! Reports stay small where a profile is deep, varied or has many processes.

use crate::{
    scenes::{Scene, report},
    support::{assert_has, text, text_with},
};
use sample_profile::*;
use sample_report::{Comparison, Filter, Format, Selection};

/// 500 samples, each on a stack of its own that `frame` makes of random bits, innermost first.
fn varied(depth: usize, mut frame: impl FnMut(&mut Scene, usize, u64) -> FrameId) -> Profile {
    let mut scene = Scene::new();
    let (thread, mut random) = (scene.thread(1, "app", 1, ""), 1u64);
    for slot in 0..500 {
        let frames = Vec::from_iter((0..depth).map(|level| {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            frame(&mut scene, level, random >> 40)
        }));
        let stack = scene.builder.stack(&frames, None, &[], false);
        scene.run(thread, stack, slot..slot + 1, CpuMode::User);
    }
    scene.finish(500)
}

#[test]
fn deep_recursion_is_folded_and_keeps_its_totals() {
    let mut frames = None;
    let profile = varied(2000, |scene, level, random| {
        let names = ["leaf", "main", "left", "right"];
        let frames = frames.get_or_insert_with(|| names.map(|name| scene.frame(name, false)));
        frames[if level == 0 {
            0
        } else if level == 1999 {
            1
        } else {
            2 + random as usize % 2
        }]
    });
    let (text, svg) = (text(&profile), report(&profile, &Filter::default(), Format::Svg));
    assert!(text.len() < 30_000 && svg.len() < 30_000, "{} and {}", text.len(), svg.len());
    assert_has(&text, "\n   500 0x1000 (/bin/app + 0) (/bin/app:main + 0)\n");
    assert_has(&svg, "main (500 samples, 100.00%)");
    let inverted =
        text_with(&profile, |options| (options.inverted, options.by_function) = (true, true));
    assert_has(&inverted, "\n   500 leaf (/bin/app)\n    500 [recursion]\n");

    let (selection, mut diff) = (Selection::new(&profile, &Filter::default()).unwrap(), Vec::new());
    Comparison::new(("a", &selection), ("b", &selection)).write_svg(&mut diff).unwrap();
    assert!(diff.len() < 30_000, "{}", diff.len());
}

#[test]
fn a_flame_graph_of_varied_stacks_leaves_out_the_narrowest() {
    let profile = varied(100, |scene, level, random| {
        scene.frame(&format!("f{level}_{}", if level > 95 { 0 } else { random % 4 }), false)
    });
    let svg = report(&profile, &Filter::default(), Format::Svg);
    assert!(svg.len() < 3_000_000, "{}", svg.len());
    assert_has(&svg, "f96_0 (500 samples, 100.00%)");
    assert_has(&svg, "Calls too narrow to see are left out");
}

#[test]
fn one_tree_can_span_processes() {
    let mut scene = Scene::new();
    for pid in 0..800 {
        let thread = scene.thread(pid, ["sh", "true"][pid as usize % 2], pid, "");
        let stack = scene
            .stack(&["main"], &["sys_fork", ["pmap_copy", "vm_fault"][usize::from(pid < 200)]]);
        scene.run(thread, stack, 0..1, CpuMode::System);
    }
    let text = text_with(&scene.finish(1), |options| options.merge_processes = true);
    let expected = "
One tree of 800 samples, from 800 threads of 800 processes:
   800 main (/bin/app)
    800 sys_fork (/boot/kernel/kernel)
     600 pmap_copy (/boot/kernel/kernel)
     200 vm_fault (/boot/kernel/kernel)
";
    assert!(text.ends_with(expected) && text.lines().count() < 100, "{text}");
}
