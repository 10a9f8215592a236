//! Reports in the forms that tests compare.

use crate::scenes::report;
use sample_profile::Profile;
use sample_report::{Filter, Format, Selection, TextOptions};
use serde_json::Value;
use std::{
    env,
    io::{self, Write},
    thread,
};

/// Says, past libtest's capture, that this test cannot run.
pub fn skip(needs: &str) {
    assert!(env::var_os("SAMPLE_NO_SKIP").is_none(), "this test needs {needs}");
    let line =
        format!("\nSKIPPED {}: needs {needs}\n", thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).unwrap();
}

pub fn filter(change: impl FnOnce(&mut Filter)) -> Filter {
    let mut filter = Filter::default();
    change(&mut filter);
    filter
}

pub fn bytes(profile: &Profile, filter: &Filter, format: Format, text: &TextOptions) -> Vec<u8> {
    let mut out = Vec::new();
    format.write(&Selection::new(profile, filter).unwrap(), text, &mut out).unwrap();
    out
}

pub fn text_with(profile: &Profile, change: impl FnOnce(&mut TextOptions)) -> String {
    let mut options = TextOptions::default();
    change(&mut options);
    String::from_utf8(bytes(profile, &Filter::default(), Format::Text, &options)).unwrap()
}

pub fn text(profile: &Profile) -> String {
    text_with(profile, |_| {})
}

pub fn summary(profile: &Profile) -> String {
    report(profile, &Filter::default(), Format::Summary)
}

/// The headline of each finding, in order.
pub fn findings(profile: &Profile) -> Vec<String> {
    let report = json(profile, &Filter::default());
    items(&report["findings"]).map(|finding| finding["text"].as_str().unwrap().into()).collect()
}

pub fn folded(profile: &Profile, filter: &Filter) -> String {
    report(profile, filter, Format::Folded)
}

pub fn json(profile: &Profile, filter: &Filter) -> Value {
    serde_json::from_str(&report(profile, filter, Format::Json)).unwrap()
}

pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().unwrap().iter()
}

#[track_caller]
pub fn assert_has(report: &str, part: &str) {
    assert!(report.contains(part), "wanted:\n{part}\nin:\n{report}");
}
