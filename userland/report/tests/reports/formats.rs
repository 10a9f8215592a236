//! What all formats must agree on.

use crate::{
    scenes::{self, Scene, report},
    support::{assert_has, bytes, filter, folded, items, json, skip},
};
use sample_profile::Profile;
use sample_report::{Filter, Format, Selection, States, TextOptions};
use serde_json::Value;
use std::{collections::BTreeMap, process::Command};

/// Counts by the name of the innermost function.
type Leaves = BTreeMap<String, u64>;

fn leaves(pairs: impl Iterator<Item = (String, u64)>) -> Leaves {
    let mut leaves = Leaves::new();
    pairs.for_each(|(name, count)| *leaves.entry(name.replace(';', ":")).or_default() += count);
    leaves
}

fn folded_leaves(profile: &Profile, filter: &Filter) -> Leaves {
    leaves(folded(profile, filter).lines().map(|line| {
        let (stack, count) = line.rsplit_once(' ').unwrap();
        (stack.rsplit(';').next().unwrap().replace("_[k]", ""), count.parse().unwrap())
    }))
}

fn text_leaves(profile: &Profile, filter: &Filter) -> Leaves {
    let mut options = TextOptions::default();
    (options.by_function, options.inverted) = (true, true);
    let text = String::from_utf8(bytes(profile, filter, Format::Text, &options)).unwrap();
    let trees = text.lines().skip_while(|line| !line.starts_with("Process "));
    leaves(trees.filter_map(|line| {
        let (count, function) = line.strip_prefix("   ")?.split_once(' ')?;
        Some((function.rsplit_once(" (")?.0.to_owned(), count.parse().ok()?))
    }))
}

fn json_leaves(profile: &Profile, filter: &Filter) -> Leaves {
    let report = json(profile, filter);
    let threads = items(&report["processes"]).flat_map(|process| items(&process["threads"]));
    leaves(threads.flat_map(|thread| items(&thread["stacks"])).map(|stack| {
        let leaf = &report["frames"][number(items(&stack["frames"]).last().unwrap())];
        (leaf["function"].as_str().unwrap().to_owned(), stack["count"].as_u64().unwrap())
    }))
}

fn number(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

fn firefox(profile: &Profile, filter: &Filter) -> Value {
    serde_json::from_str(&report(profile, filter, Format::Firefox)).unwrap()
}

fn firefox_leaves(profile: &Profile, filter: &Filter) -> Leaves {
    leaves(items(&firefox(profile, filter)["threads"]).flat_map(|thread| {
        assert_eq!(thread["samples"]["weightType"], "samples");
        let samples = items(&thread["samples"]["stack"]).zip(items(&thread["samples"]["weight"]));
        samples.map(move |(stack, weight)| {
            let frame = number(&thread["stackTable"]["frame"][number(stack)]);
            let function = number(&thread["frameTable"]["func"][frame]);
            let name = &thread["stringArray"][number(&thread["funcTable"]["name"][function])];
            (name.as_str().unwrap().to_owned(), weight.as_u64().unwrap())
        })
    }))
}

fn has_pprof() -> bool {
    let found = Command::new("go").args(["tool", "pprof", "-help"]).output().is_ok();
    if !found {
        skip("Go, for `go tool pprof`");
    }
    found
}

fn pprof(profile: &Profile, filter: &Filter, args: &[&str]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes(profile, filter, Format::Pprof, &TextOptions::default())).unwrap();
    let output =
        Command::new("go").args(["tool", "pprof"]).args(args).arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn pprof_leaves(profile: &Profile, filter: &Filter) -> Leaves {
    let top = pprof(profile, filter, &["-top", "-nodefraction=0"]);
    let rows = top.lines().skip_while(|line| !line.contains("flat%")).skip(1).map(|line| {
        let count = line.split_whitespace().next().unwrap().parse().unwrap();
        (line.splitn(4, '%').last().unwrap().trim_start().to_owned(), count)
    });
    leaves(rows.filter(|&(_, count)| count > 0))
}

fn agrees_with_folded(read: fn(&Profile, &Filter) -> Leaves) {
    for profile in [
        scenes::server(),
        scenes::mixed_intervals(),
        scenes::markup(),
        scenes::ninety_nine_to_one(),
    ] {
        for filter in [
            Filter::default(),
            filter(|filter| filter.state = States::Running),
            filter(|filter| (filter.state, filter.from_ns) = (States::Waiting, Some(333_333_333))),
        ] {
            let found = read(&profile, &filter);
            assert_eq!(found, folded_leaves(&profile, &filter));
            assert_eq!(
                found.values().sum::<u64>(),
                Selection::new(&profile, &filter).unwrap().total()
            );
        }
    }
}

#[test]
fn text_json_and_firefox_count_as_folded_does() {
    [text_leaves, json_leaves, firefox_leaves].into_iter().for_each(agrees_with_folded);
}

#[test]
fn the_real_pprof_counts_as_folded_does_and_sees_the_labels() {
    if !has_pprof() {
        return;
    }
    agrees_with_folded(pprof_leaves);
    let top =
        |args: &[&str]| pprof(&scenes::server(), &Filter::default(), &[&["-top"], args].concat());
    assert_has(&top(&[]), "File: app\n");
    assert_has(&top(&["-tagfocus=process=db"]), "accounting for 500, ");
    assert_has(&top(&["-tagfocus=thread=query"]), "accounting for 100, ");
    assert_has(&top(&["-tagfocus=state=running"]), "accounting for 600, ");
    assert_has(&top(&["-sample_index=cpu"]), "100% of 2s total");
    assert_has(&top(&["-sample_index=wall"]), "100% of 13s total");
}

#[test]
fn a_weight_is_kept_and_a_gap_adds_no_time() {
    let profile = scenes::ninety_nine_to_one();
    assert_eq!(folded(&profile, &Filter::default()), "app;a 99\napp;b 1\n");
    let firefox = firefox(&profile, &Filter::default());
    assert_eq!(firefox["meta"]["sampleUnits"]["threadCPUDelta"], "\u{b5}s");
    assert_eq!(firefox["meta"]["interval"], 10.0);
    let on_cpu = items(&firefox["threads"][0]["samples"]["threadCPUDelta"]).map(number);
    assert_eq!(on_cpu.sum::<usize>(), 10_000);
}

#[test]
fn separators_in_names_change_neither_lines_nor_depth() {
    let folded = folded(&scenes::markup(), &Filter::default());
    assert_eq!((folded.lines().count(), folded.split(';').count()), (1, 1 + scenes::MARKUP.len()));
    assert!(folded.ends_with(";core::ptr::drop_in_place<[u8: 4]> 100\n"), "{folded}");
}

#[test]
fn no_format_passes_on_a_control_byte() {
    for format in [Format::Summary, Format::Text, Format::Folded, Format::Json, Format::Firefox] {
        let report = report(&scenes::markup(), &Filter::default(), format);
        assert!(!report.contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "{format:?}");
        assert!(!report.contains("\\u001b") && !report.contains("line\n"), "{format:?}");
    }
    let report = json(&scenes::markup(), &Filter::default());
    assert_eq!(report["processes"][0]["threads"][0]["name"], "a b\u{fffd}\u{fffd}</script>");
}

#[test]
fn a_run_without_samples_is_valid_in_every_format() {
    let (empty, all) = (Scene::new().finish(0), Filter::default());
    for read in [folded_leaves, text_leaves, json_leaves, firefox_leaves] {
        assert_eq!(read(&empty, &all), Leaves::new());
    }
    if has_pprof() {
        assert_has(&pprof(&empty, &all, &["-raw"]), "samples/count");
    }
}
