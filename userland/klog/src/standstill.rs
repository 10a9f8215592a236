//! The threads of a kernel at one moment, as a dump shows them.

use sample_profile::{Wait, WaitState};

use crate::trace::Trace;

/// The first frames of a thread that is off its CPU.
const SWITCHES: [&str; 7] = [
    "sched_switch",
    "sched_ule_sswitch",
    "mi_switch",
    "cpu_switch",
    "__schedule",
    "__switch_to",
    "schedule",
];

/// What a debugger listed at one stop, when some thread waited for another's lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standstill {
    /// The log's name, where there are several.
    pub file: Option<String>,
    pub first_line: u64,
    pub threads: Vec<DumpedThread>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DumpedThread {
    pub pid: u32,
    pub tid: Option<u32>,
    pub process: String,
    pub name: String,
    /// `None` for one that runs.
    pub wait: Option<Wait>,
    /// Function names, innermost first.
    pub stack: Vec<String>,
}

impl DumpedThread {
    /// The thread whose stack a trace is, if it has a reliable frame.
    pub fn of(trace: &Trace) -> Option<Self> {
        let frames = || trace.frames.iter().filter(|frame| frame.reliable);
        let names = frames().map(|frame| frame.symbol.clone().unwrap_or_else(|| frame.to_string()));
        let task = trace.task.clone().unwrap_or_default();
        let id = |id: Option<u64>| id.and_then(|id| id.try_into().ok());
        let is_waiting = frames().next()?.is_named(&SWITCHES);
        Some(Self {
            pid: id(task.pid).unwrap_or(0),
            tid: id(task.tid),
            process: task.name.unwrap_or_default(),
            name: String::new(),
            wait: is_waiting.then(|| Wait::new(WaitState::Sleeping, "")),
            stack: names.collect(),
        })
    }
}
