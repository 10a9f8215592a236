use crate::{
    browser::with_page,
    scenes::{self, Scene, report},
};
use sample_profile::{CpuMode, Profile};
use sample_report::{Comparison, Filter, Format, Selection, States};
use std::collections::BTreeSet;

#[derive(Debug)]
struct Drawn {
    title: String,
    label: String,
    class: String,
    fill: String,
    x: f64,
    y: f64,
    width: f64,
}

fn parse(svg: &str) -> Vec<Drawn> {
    let document = roxmltree::Document::parse(svg).expect("well-formed XML");
    let boxes = document.descendants().find(|node| node.attribute("id") == Some("boxes")).unwrap();
    let drawn = boxes.children().filter(|node| node.is_element()).map(|group| {
        let [title, rect, label] = Vec::from_iter(group.children())[..] else {
            panic!("{group:?}")
        };
        let number = |name| rect.attribute(name).unwrap().parse().unwrap();
        Drawn {
            title: title.text().unwrap().into(),
            label: label.text().unwrap_or_default().into(),
            class: group.attribute("class").unwrap().into(),
            fill: rect.attribute("fill").unwrap().into(),
            x: number("x"),
            y: number("y"),
            width: number("width"),
        }
    });
    drawn.collect()
}

fn svg(profile: &Profile) -> String {
    report(profile, &Filter::default(), Format::Svg)
}

fn find<'a>(boxes: &'a [Drawn], name: &str) -> &'a Drawn {
    let found = boxes.iter().find(|drawn| drawn.title.starts_with(&format!("{name} (")));
    found.unwrap_or_else(|| panic!("no {name} in {boxes:#?}"))
}

#[test]
fn the_total_is_that_of_the_folded_stacks() {
    for profile in [scenes::server(), scenes::mixed_intervals(), scenes::markup()] {
        for state in [States::All, States::Running, States::Waiting] {
            let filter = Filter { state, ..Filter::default() };
            let folded = report(&profile, &filter, Format::Folded);
            let count = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
            let total: u64 = folded.lines().map(count).sum();
            let boxes = parse(&report(&profile, &filter, Format::Svg));
            assert_eq!(boxes[0].title, format!("all ({total} samples, 100.00%)"));
        }
    }
}

#[test]
fn every_box_hangs_from_a_caller_and_overlaps_no_other() {
    let boxes = parse(&svg(&scenes::server()));
    let overlap = |a: &Drawn, b: &Drawn| (a.x + a.width).min(b.x + b.width) - a.x.max(b.x);
    for (index, drawn) in boxes.iter().enumerate().skip(1) {
        let holds = |above: &Drawn| overlap(drawn, above) > drawn.width - 0.01;
        assert!(boxes.iter().any(|above| above.y == drawn.y - 18.0 && holds(above)), "{drawn:?}");
        assert!(
            boxes[..index].iter().all(|other| other.y != drawn.y || overlap(drawn, other) < 0.01)
        );
    }
}

#[test]
fn user_kernel_and_waiting_frames_differ() {
    let boxes = parse(&svg(&scenes::server()));
    let kinds = ["parse", "copyin", "nap", "sys_nanosleep"].map(|name| find(&boxes, name));
    assert_eq!(
        kinds.map(|drawn| &drawn.class),
        ["user", "kernel", "user waiting", "kernel waiting"]
    );
    assert_eq!(BTreeSet::from(kinds.map(|drawn| &drawn.fill)).len(), 4);
}

#[test]
fn widths_follow_counts_and_a_gap_adds_nothing() {
    let boxes = parse(&svg(&scenes::ninety_nine_to_one()));
    let (a, b) = (find(&boxes, "a"), find(&boxes, "b"));
    assert_eq!([&a.title, &b.title], ["a (99 samples, 99.00%)", "b (1 samples, 1.00%)"]);
    assert!((a.width / b.width - 99.0).abs() < 0.01);
}

#[test]
fn markup_in_names_stays_text() {
    let boxes = parse(&svg(&scenes::markup()));
    assert_eq!(boxes.len(), 2 + 2 * scenes::MARKUP.len());
    let waiting = boxes.iter().filter(|drawn| drawn.class == "user waiting");
    assert_eq!(Vec::from_iter(waiting.map(|drawn| drawn.label.clone())), scenes::shown_markup());
}

#[test]
fn a_label_is_shortened_before_it_is_escaped() {
    let name = "Vec<Vec<Vec<&Vec<Vec<Vec<&Vec<Vec<Vec<Vec<T>>>>>>>>>>";
    let mut scene = Scene::new();
    let stack = scene.stack(&[name], &[]);
    for count in 1..=20 {
        let thread = scene.thread(count, &format!("p{count}"), count, "");
        scene.wait(thread, stack, 0..count.into(), &scenes::sleep());
    }
    let boxes = parse(&svg(&scene.finish(20)));
    let mut lengths = BTreeSet::new();
    for drawn in boxes.iter().filter(|drawn| drawn.title.starts_with(name) && drawn.width > 30.0) {
        assert!(name.starts_with(drawn.label.strip_suffix('…').unwrap()), "{drawn:?}");
        assert!(drawn.label.chars().count() as f64 * 6.6 < drawn.width, "{drawn:?}");
        lengths.insert(drawn.label.len());
    }
    assert!(lengths.len() > 10);
}

#[test]
fn an_empty_graph_is_valid_and_tells_of_losses() {
    let svg = svg(&scenes::lossy());
    assert!(parse(&svg).is_empty());
    assert!(svg.contains("No samples") && svg.contains("lost 100 of 100"), "{svg}");
    with_page("empty.svg", &svg, |page| assert_eq!(page.text("#search"), ""));
}

#[test]
fn a_click_zooms_and_a_search_counts_recursion_once() {
    with_page("graph.svg", &svg(&scenes::server()), |page| {
        let [.., full, _] = page.bounds("#boxes rect");
        page.eval("boxes.find(box => box.name == 'serve').rect.id = 'serve'");
        page.click("#serve");
        assert!((page.bounds("#serve")[2] - full).abs() < 2.0);
        let shown = page.texts("#boxes g:not([display=none]) text").join(" ");
        assert_eq!(shown, "all web main serve parse value parse write sys_write copyin");

        page.eval("prompt = () => 'PARSE'");
        page.click("#search");
        assert_eq!(page.text("#search"), "PARSE: 7.7% of the width");
        page.press("Escape");
        assert_eq!(page.texts("#boxes [display=none], .faded"), [""; 0]);
    });
}

/// A thread for each function, busy for so many rounds.
fn busy(rounds: u64, functions: &[(&str, u64)]) -> Profile {
    let mut scene = Scene::new();
    for (tid, &(name, count)) in (1..).zip(functions) {
        let (thread, stack) = (scene.thread(1, "app", tid, ""), scene.stack(&["main", name], &[]));
        scene.run(thread, stack, 0..count, CpuMode::User);
    }
    scene.finish(rounds)
}

fn difference(before: &Profile, after: &Profile) -> Vec<Drawn> {
    let [before, after] = [before, after].map(|p| Selection::new(p, &Filter::default()).unwrap());
    let mut out = Vec::new();
    Comparison::new(("<old>", &before), ("new\0", &after)).write_svg(&mut out).unwrap();
    parse(std::str::from_utf8(&out).unwrap())
}

#[test]
fn noise_and_the_unchanged_part_of_a_quicker_job_have_no_colour() {
    let before = scenes::job(&[("same", 100), ("fixed", 300), ("rare", 1)], true);
    let after = scenes::job(&[("same", 100), ("fixed", 20), ("rare", 4)], true);
    let boxes = difference(&before, &after);
    let [same, fixed, rare] = ["same", "fixed", "rare"].map(|name| find(&boxes, name));
    assert_eq!(same.title, "same (1000.0 → 1000.0 ms, +0.0%)");
    assert_eq!(rare.title, "rare (10.0 → 40.0 ms, +300.0%, within sampling noise)");
    assert!(same.fill == "#e6e8ec" && rare.fill == same.fill && fixed.fill != same.fill);
}

#[test]
fn a_difference_is_normalised_and_keeps_what_vanished() {
    let before = busy(1000, &[("same", 200), ("grew", 100), ("shrank", 400), ("gone", 300)]);
    let after = busy(3000, &[("same", 600), ("grew", 600), ("shrank", 600), ("new", 300)]);
    let boxes = difference(&before, &after);
    for (name, figures, redness) in [
        ("same", "200.0 → 200.0 ms/s, +0.0%", 0),
        ("grew", "100.0 → 200.0 ms/s, +100.0%", 1),
        ("new", "0.0 → 100.0 ms/s, new", 1),
        ("shrank", "400.0 → 200.0 ms/s, -50.0%", -1),
        ("gone", "300.0 → 0.0 ms/s, gone", -1),
        ("main", "1000.0 → 700.0 ms/s, -30.0%", -1),
    ] {
        let drawn = find(&boxes, name);
        assert_eq!(drawn.title, format!("{name} ({figures})"));
        let channel = |at: usize| i32::from_str_radix(&drawn.fill[at..at + 2], 16).unwrap();
        assert_eq!(((channel(1) - channel(5)) / 20).signum(), redness, "{drawn:?}");
    }
    assert!((find(&boxes, "gone").width / find(&boxes, "new").width - 3.0).abs() < 0.01);
}

#[test]
fn either_side_of_a_difference_may_be_empty() {
    let (empty, markup) = (Scene::new().finish(0), scenes::markup());
    assert!(difference(&empty, &empty).is_empty());
    assert_eq!(difference(&empty, &markup)[0].title, "all (0.0 → 1000.0 ms/s, new)");
    assert_eq!(difference(&markup, &empty)[0].title, "all (1000.0 → 0.0 ms/s, gone)");
}
