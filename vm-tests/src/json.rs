//! The JSON report. These types are written from its documentation, apart from the product's own.
#![allow(missing_docs)]

use crate::{Stack, Stacks};
use serde::Deserialize;

#[derive(Debug, Deserialize)]
pub struct Report {
    pub duration_ns: u64,
    pub interval_ns: u64,
    pub rounds: u64,
    pub total: u64,
    pub cut_short: bool,
    pub probes: Vec<Probe>,
    pub notices: Vec<String>,
    pub warnings: Vec<String>,
    pub timers: Vec<Timer>,
    pub sweep: Sweep,
    pub deadlocks: Vec<Deadlock>,
    pub findings: Vec<Finding>,
    pub waits: Vec<WaitGroup>,
    pub frames: Vec<Frame>,
    pub processes: Vec<Process>,
    /// The fields that are not named here.
    #[serde(flatten)]
    pub rest: serde_json::Map<String, serde_json::Value>,
}

#[derive(Debug, Deserialize, PartialEq)]
pub struct Probe {
    pub name: String,
    pub interval_ns: u64,
}

#[derive(Debug, Deserialize)]
pub struct Timer {
    pub attempted: u64,
    pub kept: u64,
    pub other: u64,
    pub dropped: u64,
    pub missed: u64,
}

#[derive(Debug, Deserialize)]
pub struct Sweep {
    pub rounds: u64,
    pub missed_rounds: u64,
    pub attempted: u64,
    pub kept: u64,
    pub dropped: u64,
}

#[derive(Debug, Deserialize)]
pub struct Deadlock {
    pub threads: Vec<Party>,
}

#[derive(Debug, Deserialize)]
pub struct Finding {
    pub kind: String,
    pub text: String,
}

#[derive(Debug, Deserialize)]
pub struct WaitGroup {
    pub function: Option<String>,
    pub waiting_ns: u64,
    pub idle: bool,
    pub object: Option<Object>,
    pub causes: Vec<Cause>,
    pub roots: Vec<Root>,
}

#[derive(Debug, Deserialize)]
pub struct Object {
    pub kind: String,
    pub name: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Cause {
    pub relation: String,
    pub pid: u32,
    pub tid: Option<u32>,
    pub ns: u64,
    pub stack: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct Root {
    pub kind: String,
    pub ns: u64,
}

/// A thread, or a whole process.
#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct Party {
    pub pid: u32,
    pub tid: Option<u32>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Frame {
    pub address: String,
    pub image: Option<String>,
    pub kernel: bool,
    pub return_address: bool,
    /// The symbol, or `FILE+0xSTART`, or the address.
    pub function: String,
    pub symbol: Option<String>,
    pub symbol_offset: Option<u64>,
    /// Innermost first.
    pub source: Vec<Source>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Source {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Debug, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub name: String,
    pub path: Option<String>,
    pub command: Option<String>,
    pub parent: u32,
    pub jail: Option<Jail>,
    pub count: u64,
    pub threads: Vec<Thread>,
}

#[derive(Debug, Deserialize)]
pub struct Jail {
    pub id: u32,
    pub name: String,
}

#[derive(Debug, Deserialize)]
pub struct Thread {
    pub tid: u32,
    pub name: String,
    pub count: u64,
    pub running: u64,
    pub runnable: u64,
    pub waiting: u64,
    stacks: Vec<IndexedStack>,
}

#[derive(Debug, Deserialize)]
struct IndexedStack {
    count: u64,
    state: String,
    frames: Vec<usize>,
    truncated: Option<String>,
    kernel_truncated: bool,
    wait: Option<Wait>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Wait {
    pub message: String,
    pub interruptible: bool,
    pub syscall: Option<String>,
    pub mount: Option<String>,
    pub pool: Option<String>,
    pub device: Option<String>,
    pub age_ns: Option<u64>,
    pub blocker: Option<Blocker>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Blocker {
    pub resource: String,
    pub owners: Vec<Party>,
}

impl Report {
    /// Also checks what must hold in every report: that its counts add up.
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let report: Self = match serde_json::from_str(text) {
            Ok(report) => report,
            Err(error) => panic!("not a JSON report: {error}\n{text}"),
        };
        for timer @ Timer { attempted, kept, other, dropped, missed } in &report.timers {
            assert_eq!(*attempted, kept + other + dropped + missed, "{timer:?}");
        }
        let sweep = &report.sweep;
        assert_eq!(sweep.attempted, sweep.kept + sweep.dropped, "{sweep:?}");
        assert_eq!(report.total, report.stacks().total(), "the total is the sum of the stacks");
        report
    }

    /// The stacks of all threads.
    pub fn stacks(&self) -> Stacks {
        let mut stacks = Vec::new();
        for (lifetime, process) in self.processes.iter().enumerate() {
            for thread in &process.threads {
                stacks.extend(thread.stacks.iter().map(|stack| {
                    let frames = stack.frames.iter().map(|&index| self.frames[index].clone());
                    let (kernel, user) = frames.partition(|frame| frame.kernel);
                    Stack {
                        lifetime,
                        process: process.name.clone(),
                        pid: process.pid,
                        tid: thread.tid,
                        count: stack.count,
                        state: stack.state.clone(),
                        user,
                        kernel,
                        truncated: stack.truncated.clone(),
                        kernel_truncated: stack.kernel_truncated,
                        wait: stack.wait.clone(),
                    }
                }));
            }
        }
        let Self { timers, sweep, warnings, notices, .. } = self;
        Stacks::new(stacks, format!("{timers:?} {sweep:?} {warnings:?} {notices:?}"))
    }

    /// Samples that the run says it lost, in any way.
    pub fn lost(&self) -> u64 {
        let timers: u64 = self.timers.iter().map(|timer| timer.dropped + timer.missed).sum();
        timers + self.sweep.dropped + self.sweep.missed_rounds
    }
}
