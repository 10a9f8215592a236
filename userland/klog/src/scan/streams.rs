//! Keeps apart the lines of callers that print at once, and gives traces out as they began.

use std::collections::{BTreeMap, HashMap};

use super::Line;
use super::assemble::Assembler;
use super::shape::LearnedPrefix;
use crate::syntax::{self, Event};
use crate::trace::{System, Trace};

/// A speaker that is silent for this many lines has finished.
const SILENCE: u64 = 4096;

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
}

#[derive(Default)]
struct Speaker {
    assembler: Assembler,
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
            self.banner = Some((system, version));
            return;
        }
        let speaker = self.speakers.entry(std::mem::take(&mut line.speaker)).or_default();
        speaker.last_heard = self.position;
        speaker.assembler.accept(line, self.position, event);
        let finished = speaker.assembler.take_finished();
        self.keep(finished);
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
            self.finished.insert(began, trace);
        }
    }
}
