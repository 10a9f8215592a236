//! Threads as a profile, so that they get the analysis and the formats of a live run.

use std::collections::{HashMap, HashSet};

use sample_profile::{
    Builder, CpuMode, Function, Location, Process, Profile, Run, Sample, Wait, WaitState,
};

use crate::standstill::{DumpedThread, Standstill};
use crate::trace::{Kind, Trace};

/// More threads than a machine has CPUs did not run at once.
const MAX_RUNNING: u64 = 1024;

/// Collects stacks. Each thread is one sample.
pub struct StackCollector {
    builder: Builder,
    processes: HashMap<(u32, String), u64>,
    /// A debugger shows one thread for `bt`, and again for `alltrace`.
    shown: HashSet<(Option<String>, u32, Vec<String>)>,
    rounds: u64,
}

impl Default for StackCollector {
    fn default() -> Self {
        let builder = Builder::new(Run::new(1));
        Self { builder, processes: HashMap::new(), shown: HashSet::new(), rounds: 0 }
    }
}

impl StackCollector {
    pub fn add(&mut self, trace: &Trace) {
        let Some(thread) = DumpedThread::of(trace).filter(|_| !trace.is_echo) else { return };
        if let Some(tid) = thread.tid.filter(|_| trace.kind == Kind::Debugger)
            && !self.shown.insert((trace.file.clone(), tid, thread.stack.clone()))
        {
            return;
        }
        // A log can show a thread many times, so each stack has rounds of its own.
        let end = self.rounds.saturating_add(trace.count);
        self.add_thread(&thread, self.rounds..end);
        self.rounds = end;
    }

    pub fn finish(mut self) -> Profile {
        self.builder.rounds(self.rounds);
        self.builder.finish()
    }

    fn add_thread(&mut self, thread: &DumpedThread, rounds: std::ops::Range<u64>) {
        let Self { builder, processes, .. } = self;
        let next = processes.len() as u64;
        let key = *processes.entry((thread.pid, thread.process.clone())).or_insert_with(|| {
            let name = if thread.process.is_empty() { "kernel" } else { &thread.process };
            builder.process(next, Process::new(thread.pid, name));
            next
        });
        let frames = Vec::from_iter(thread.stack.iter().map(|name| {
            let function = Function::Named { name: builder.name(name), offset: 0 };
            let location =
                builder.location(Location { function, is_kernel: true, ..Location::default() });
            builder.frame(0, location)
        }));
        let stack = builder.stack(&[], None, &frames, false);
        let tid = thread.tid.unwrap_or(0);
        let id = builder.thread(key, tid, thread.name.as_bytes());
        if thread.wait.is_none() && rounds.end - rounds.start <= MAX_RUNNING {
            let mode = CpuMode::System;
            for time_ns in rounds {
                let lateness_ns = None;
                builder.sample(Sample {
                    time_ns,
                    thread: id,
                    stack,
                    probe: 0,
                    cpu: 0,
                    mode,
                    lateness_ns,
                    spin: None,
                });
            }
        } else {
            let unknown = Wait::new(WaitState::Sleeping, "");
            let wait = thread.wait.as_ref().unwrap_or(&unknown);
            builder.begin_wait(id, stack, wait, rounds.start, rounds.start, None);
            builder.end_wait(key, tid, rounds.end);
        }
    }
}

impl Standstill {
    /// A profile of one round.
    pub fn profile(&self) -> Profile {
        let mut stacks = StackCollector { rounds: 1, ..StackCollector::default() };
        self.threads.iter().for_each(|thread| stacks.add_thread(thread, 0..1));
        stacks.finish()
    }
}
