//! The crate's tests, as one program.

mod cases;
mod crashes;
mod decoding;
mod diagnoses;
mod faults;
mod forms;
mod pastes;
mod properties;
mod toy;

use std::fs;
use std::path::Path;

use sample_klog::{Frame, Trace, Traces};

fn parse(log: impl AsRef<[u8]>) -> Vec<Trace> {
    Traces::new(log.as_ref()).map(|trace| trace.expect("the log is readable")).collect()
}

/// One line for each trace, with its reliable frames, as the `.expect` files have it.
fn summary(traces: &[Trace]) -> String {
    let line = |trace: &Trace| {
        let reliable = trace.frames.iter().filter(|frame| frame.reliable);
        let frames: Vec<String> = reliable.map(place).collect();
        if frames.is_empty() { "-\n".to_owned() } else { frames.join(" ") + "\n" }
    };
    traces.iter().map(line).collect()
}

fn place(frame: &Frame) -> String {
    let mut frame = frame.clone();
    frame.offset_unknown = false;
    frame.to_string().split(' ').next().unwrap_or_default().to_owned()
}

struct Case {
    name: String,
    log: String,
    expected: String,
    facts: String,
}

fn case(name: &str) -> Case {
    let read = |ending| {
        let path =
            Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/cases/{name}.{ending}"));
        fs::read_to_string(path)
    };
    let [log, expected] = ["log", "expect"].map(|ending| read(ending).expect("the case exists"));
    Case { name: name.to_owned(), log, expected, facts: read("facts").unwrap_or_default() }
}

fn all_cases() -> Vec<Case> {
    let folder = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases")).unwrap();
    let files = folder.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<String> =
        files.filter_map(|file| Some(file.strip_suffix(".log")?.to_owned())).collect();
    names.sort();
    assert!(names.len() >= 30, "the cases are missing");
    names.iter().map(|name| case(name)).collect()
}
