//! A capture of format version 1 gives the reports that release 0.1.0 gave. The files in
//! `released` are that release's output, less the sentences for people. Never write them again.

use serde_json::Value;
use std::process::Command;

fn report(format: &str) -> String {
    let capture =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../profile/tests/fixtures/version-1.sample");
    let mut command = Command::new(env!("CARGO_BIN_EXE_sample"));
    String::from_utf8(
        command.args(["report", capture, "--format", format]).output().unwrap().stdout,
    )
    .unwrap()
}

#[test]
fn the_folded_stacks_are_the_same() {
    assert_eq!(report("folded"), include_str!("released/version-1.folded"));
}

#[test]
fn the_trees_are_the_same() {
    let is_frame = |line: &&str| {
        let (count, rest) = line.trim_start().split_once(' ').unwrap_or_default();
        line.starts_with(' ')
            && count.parse::<u64>().is_ok()
            && (rest.starts_with("0x") || rest.starts_with('['))
    };
    let text = report("text");
    let released = Vec::from_iter(include_str!("released/version-1.trees").lines());
    assert_eq!(Vec::from_iter(text.lines().filter(is_frame)), released);
}

/// Fields may be added.
fn assert_holds(now: &Value, released: &Value, path: &str) {
    match (now, released) {
        (Value::Object(_), Value::Object(fields)) => {
            fields
                .iter()
                .for_each(|(name, old)| assert_holds(&now[name], old, &format!("{path}.{name}")));
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            new.iter().zip(old).for_each(|(new, old)| assert_holds(new, old, &format!("{path}[]")));
        }
        _ => assert_eq!(now, released, "{path}"),
    }
}

#[test]
fn the_json_has_every_value_that_it_had() {
    let [now, released] = [&*report("json"), include_str!("released/version-1.json")].map(|text| {
        let mut report: Value = serde_json::from_str(text).unwrap();
        // Their ranking is free to improve.
        report["chains"].as_array_mut().unwrap().sort_by_key(|chain| chain["blocked_ns"].as_u64());
        report
    });
    assert_holds(&now, &released, "");
}
