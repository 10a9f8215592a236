//! What llvm-symbolizer says, in the same shape as what we say.

use crate::support::tool;
use sample_symbols::{Location, demangle};
use std::{
    io::{Seek, Write},
    path::Path,
    process::Command,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub function: String,
    /// `FILE:LINE:COLUMN`.
    pub place: String,
}

pub const UNKNOWN: &str = "??";
pub const NOWHERE: &str = "??:0:0";

/// The frames of each address, innermost first. Names go through our demangler, because LLVM's
/// does not know Rust's legacy scheme.
pub fn llvm(file: &Path, addresses: &[u64]) -> Vec<Vec<Frame>> {
    let mut input = tempfile::tempfile().unwrap();
    let text: String = addresses.iter().map(|address| format!("{address:#x}\n")).collect();
    input.write_all(text.as_bytes()).unwrap();
    input.rewind().unwrap();
    let mut command = Command::new(tool("llvm-symbolizer").unwrap());
    let output = command
        .args(["--no-demangle", "--no-debuginfod", "--obj"])
        .arg(file)
        .stdin(input)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8_lossy(&output.stdout);
    let answers = text.split_terminator("\n\n").map(|answer| {
        let lines: Vec<_> = answer.lines().collect();
        lines
            .chunks(2)
            .map(|pair| Frame {
                function: demangle(pair[0]).into_owned(),
                // Line 0 means no place in the source, so its column means nothing.
                place: match pair[1].rsplit_once(':') {
                    Some((line, _)) if line.ends_with(":0") => format!("{line}:0"),
                    _ => pair[1].to_owned(),
                },
            })
            .collect()
    });
    let answers: Vec<_> = answers.collect();
    assert_eq!(answers.len(), addresses.len());
    answers
}

pub fn ours(location: &Location) -> Vec<Frame> {
    let text = |text: &Option<String>| text.clone().unwrap_or(UNKNOWN.to_owned());
    if location.source.is_empty() {
        let name = location.function.as_ref().and_then(|function| function.name.clone());
        return vec![Frame { function: text(&name), place: NOWHERE.to_owned() }];
    }
    let frames = location.source.iter().map(|frame| Frame {
        function: text(&frame.function),
        place: format!(
            "{}:{}:{}",
            text(&frame.file),
            frame.line.unwrap_or(0),
            frame.column.unwrap_or(0)
        ),
    });
    frames.collect()
}
