//! Keeps apart the lines of callers that print at once, and gives traces out as they began.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde::Serialize;

use super::Line;
use super::assemble::TraceBuilder;
use super::shape::LearnedPrefix;
use super::tables::DdbTables;
use crate::arch::System;
use crate::diagnosis;
use crate::standstill::Standstill;
use crate::syntax::{self, Event};
use crate::trace::{Kind, Trace};

/// A speaker that is silent for this many lines has finished.
const SILENCE: u64 = 4096;
/// How many unplaced lines are named.
const MAX_NAMED: usize = 10;
/// Of a console with more stops in the debugger than this, the last are kept.
const MAX_STANDSTILLS: usize = 100;

/// What a log holds beside its traces.
#[derive(Debug, Default)]
pub struct Remainder {
    pub unplaced: Option<Unplaced>,
    pub standstills: Vec<Standstill>,
}

/// The lines that look like frames and are in no trace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Unplaced {
    /// The log's name, where there are several.
    pub file: Option<String>,
    pub count: u64,
    /// The numbers of the first few.
    pub lines: Vec<u64>,
}

impl fmt::Display for Unplaced {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = Vec::from_iter(self.lines.iter().map(u64::to_string)).join(", ");
        let more = if self.count > self.lines.len() as u64 { " ..." } else { "" };
        match self.count {
            1 => write!(out, "line {lines} looks like a frame, and is in no trace"),
            count => {
                write!(out, "{count} lines look like frames, and are in no trace: {lines}{more}")
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Streams {
    speakers: HashMap<String, Speaker>,
    learned: LearnedPrefix,
    /// The version of the kernel that booted last.
    banner: Option<(System, String)>,
    /// Counts the lines in the order of time.
    position: u64,
    /// By the position of their start.
    finished: BTreeMap<u64, Trace>,
    /// FreeBSD's last panic, without its frames.
    panic: Option<Trace>,
    tables: DdbTables,
    remainder: Remainder,
}

#[derive(Default)]
struct Speaker {
    assembler: TraceBuilder,
    last_heard: u64,
}

impl Streams {
    /// `None` ends every trace.
    pub fn accept(&mut self, line: Option<Line>) {
        let Some(mut line) = line else { return self.retire(u64::MAX) };
        self.position += 1;
        if self.position.is_multiple_of(SILENCE) {
            self.retire(self.position - SILENCE);
        }
        let mut event = syntax::classify(&line.text, line.cut);
        if matches!(
            event,
            Event::Stray | Event::Report(_) | Event::Words(_) | Event::Heading(_, true)
        ) && let Some(rest) = self.learned.strip(&line.text)
        {
            event = syntax::classify(rest, line.cut);
            line.text = rest.to_owned();
        }
        if let Event::Banner(system, version) = event {
            self.retire(u64::MAX);
            self.end_tables();
            (self.banner, self.panic) = (Some((system, version)), None);
            return;
        }
        if self.tables.is_repeated_by(&line.text) {
            self.end_tables();
        }
        self.tables.add_line(&line.text, line.number);
        let (number, ends_boot) = (line.number, line.text.starts_with("---<<BOOT>>"));
        let speaker = self.speakers.entry(std::mem::take(&mut line.speaker)).or_default();
        speaker.last_heard = self.position;
        let is_unplaced = speaker.assembler.accept(line, self.position, event);
        let finished = speaker.assembler.take_finished();
        self.keep(finished);
        if is_unplaced {
            self.count_unplaced(number);
        }
        if ends_boot {
            self.end_tables();
            self.panic = None;
        }
    }

    pub fn count_unplaced(&mut self, line: u64) {
        let Unplaced { count, lines, .. } = self.remainder.unplaced.get_or_insert_default();
        *count += 1;
        if lines.len() < MAX_NAMED && lines.last() != Some(&line) {
            lines.push(line);
        }
    }

    pub fn into_remainder(mut self) -> Remainder {
        self.end_tables();
        self.remainder
    }

    fn end_tables(&mut self) {
        let standstills = &mut self.remainder.standstills;
        standstills.extend(std::mem::take(&mut self.tables).finish());
        if standstills.len() > MAX_STANDSTILLS {
            standstills.remove(0);
        }
    }

    pub fn next_trace(&mut self) -> Option<Trace> {
        let first = self.finished.first_entry()?;
        let open = self.speakers.values().filter_map(|speaker| speaker.assembler.began());
        open.min().is_none_or(|began| began > *first.key()).then(|| first.remove())
    }

    fn retire(&mut self, heard_before: u64) {
        let silent = self.speakers.extract_if(|_, speaker| speaker.last_heard < heard_before);
        let finished = silent.flat_map(|(_, speaker)| speaker.assembler.finish()).collect();
        self.keep(finished);
    }

    fn keep(&mut self, finished: Vec<(u64, Trace)>) {
        for (began, mut trace) in finished {
            if let Some((system, version)) = &self.banner
                && *system == trace.system
            {
                trace.kernel_version.get_or_insert_with(|| version.clone());
            }
            if trace.system == System::FreeBsd {
                self.relate_to_panic(&mut trace);
            }
            if trace.kind == Kind::Debugger {
                self.tables.add_stack(&trace);
            }
            diagnosis::diagnose(&mut trace);
            self.finished.insert(began, trace);
        }
    }

    /// A debugger shows the stack of a panic again, without the header that says what it was.
    fn relate_to_panic(&mut self, trace: &mut Trace) {
        let is_from_debugger = trace.kind == Kind::Debugger || trace.is_from_kgdb;
        if !is_from_debugger {
            if trace.kind == Kind::Panic {
                self.panic = Some(Trace { frames: Vec::new(), ..trace.clone() });
            }
            return;
        }
        let panicked = trace.frames.iter().any(|frame| frame.is_named(&["panic", "vpanic"]));
        if panicked && trace.kind == Kind::Backtrace {
            trace.kind = Kind::Panic;
        } else if trace.kind == Kind::Backtrace {
            trace.kind = Kind::Debugger;
        }
        match &self.panic {
            _ if !panicked => {}
            _ if trace.message.is_some() => {
                self.panic = Some(Trace { frames: Vec::new(), ..trace.clone() });
            }
            Some(panic) => {
                (trace.message, trace.cause) = (panic.message.clone(), panic.cause.clone());
                (trace.fault, trace.date) = (panic.fault.clone(), panic.date.clone());
                trace.cpu = trace.cpu.or(panic.cpu);
                trace.task = trace.task.take().or_else(|| panic.task.clone());
                trace.is_echo = true;
            }
            None => {}
        }
    }
}
