//! Runs `sample klog`, and reads its JSON.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::process::Run;

#[derive(Debug, Deserialize)]
pub struct Trace {
    pub kind: String,
    pub first_line: usize,
    pub last_line: usize,
    pub frames: Vec<Frame>,
    pub warnings: Vec<String>,
    pub diagnosis: Diagnosis,
}

#[derive(Debug, Deserialize)]
pub struct Diagnosis {
    pub summary: String,
    pub function: Option<String>,
    pub instruction: Option<Instruction>,
}

#[derive(Debug, Deserialize)]
pub struct Instruction {
    pub expression: Option<String>,
    pub pointer_value: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Frame {
    pub symbol: Option<String>,
    pub offset: Option<u64>,
    pub module: Option<String>,
    pub reliable: bool,
    pub interrupted: bool,
    pub source: Vec<SourceLine>,
    pub variables: Vec<Variable>,
    pub call: Option<String>,
}

#[derive(Debug, Deserialize, PartialEq)]
pub struct SourceLine {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub struct Variable {
    pub name: String,
    pub value: Option<String>,
}

/// The program, and the files of one kernel.
pub struct Decoder<'a> {
    pub sample: &'a Path,
    pub kernel: &'a Path,
    pub modules: &'a Path,
}

impl Decoder<'_> {
    pub fn command(&self, log: &Path) -> Command {
        let mut command = Command::new(self.sample);
        command.arg("klog").arg(log).arg("--kernel").arg(self.kernel);
        command.arg("--modules").arg(self.modules);
        command
    }

    pub fn decode(&self, log: &Path) -> Result<Vec<Trace>> {
        parse(&self.command(log).args(["--format", "json"]).text()?)
    }
}

pub fn parse(json: &str) -> Result<Vec<Trace>> {
    #[derive(Deserialize)]
    struct Document {
        traces: Vec<Trace>,
    }
    Ok(serde_json::from_str::<Document>(json)?.traces)
}

impl Frame {
    /// The start of its text in a log.
    pub fn place(&self) -> String {
        format!("{}+{:#x}", self.symbol.as_deref().unwrap_or("??"), self.offset.unwrap_or(0))
    }

    pub fn has_call(&self, verdict: &str) -> bool {
        self.call.as_deref() == Some(verdict)
    }

    /// Checks its inline chain against the lines of `program` that are marked `/* line: NAME */`.
    pub fn expect_lines(&self, program: &str, marks: &[&str]) -> Result<()> {
        let line_of = |mark: &&str| {
            let comment = format!("/* line: {mark} */");
            (1..)
                .zip(program.lines())
                .find(|(_, text)| text.contains(&comment))
                .map(|(line, _)| line)
        };
        let expected: Vec<Option<u64>> = marks.iter().map(line_of).collect();
        let found: Vec<Option<u64>> = self.source.iter().map(|place| place.line).collect();
        ensure!(found == expected, "{} is at lines {found:?}, not {expected:?}", self.place());
        Ok(())
    }

    /// Checks that a variable has a value, which may be written in decimal and in hexadecimal.
    pub fn expect_value(&self, name: &str, expected: impl ToString) -> Result<()> {
        let variable = self.variables.iter().find(|variable| variable.name == name);
        let value = variable.and_then(|variable| variable.value.as_deref()?.split(' ').next());
        let expected = expected.to_string();
        ensure!(
            value == Some(&expected),
            "in {}, {name} is {value:?}, not {expected}",
            self.place()
        );
        Ok(())
    }
}

/// The first reliable frame of a function.
pub fn frame_of<'a>(traces: &'a [Trace], function: &str) -> Result<&'a Frame> {
    let mut frames = traces.iter().flat_map(|trace| &trace.frames);
    let found = frames.find(|frame| frame.reliable && frame.symbol.as_deref() == Some(function));
    found.with_context(|| format!("no trace has a frame of {function}"))
}
