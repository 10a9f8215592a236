//! From the bytes of a log to its traces, in one pass and bounded memory.
//!
//! The stages, in order: `gate` skips what lies far from any trace, `mail` and `clean` undo
//! encodings, `prefix` strips what tools put before a line, `order` turns a newest-first log
//! around, `pstore` sorts the parts of a dump, and `streams` hands each caller's lines to its own
//! `assemble`.

mod assemble;
mod backlog;
mod backtrace;
mod cause;
mod clean;
pub(crate) mod clock;
mod draft;
mod gate;
mod mail;
mod order;
mod prefix;
pub(crate) mod pstore;
mod report;
mod shape;
mod start;
mod streams;
mod tables;

use gate::{Gate, MAX_LINE, Passed};
use mail::Mail;
use order::LineOrder;
use prefix::Prefixes;
use pstore::Parts;
use serde::{Deserialize, Serialize};
use streams::Streams;
pub use streams::{Remainder, Unplaced};

use crate::syntax;
use crate::trace::Trace;

/// The rest of a longer message is dropped.
const MAX_MESSAGE: usize = 16 << 10;

/// A line without its wrapping.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Line {
    text: String,
    number: u64,
    /// Who printed it, where a log mixes several callers, programs or hosts.
    speaker: String,
    host: String,
    stamp: Option<clock::Stamp>,
    /// The log ends in the middle of this line.
    cut: bool,
}

/// Finds traces in text that arrives in pieces of any size.
#[derive(Default)]
pub(crate) struct Scanner {
    gate: Gate,
    stages: Stages,
    /// The input has ended, and the last traces are still open.
    is_ending: bool,
}

#[derive(Default)]
struct Stages {
    mail: Mail,
    prefixes: Prefixes,
    order: LineOrder,
    ordered: Ordered,
}

/// The stages that get the oldest line first.
#[derive(Default)]
struct Ordered {
    parts: Parts,
    streams: Streams,
}

impl Scanner {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.gate.feed(bytes, &mut |passed| self.stages.accept(passed));
    }

    /// The input is live and has paused: stops waiting to learn which way the log runs.
    pub fn settle(&mut self) {
        let Stages { order, ordered, .. } = &mut self.stages;
        order.settle(&mut |line| ordered.accept(line));
    }

    /// The input has been quiet for long: ends the traces that have no end marker.
    pub fn flush(&mut self) {
        if self.gate.is_between_lines() {
            self.stages.ordered.flush();
        }
    }

    pub fn finish(&mut self) {
        self.gate.finish(&mut |passed| self.stages.accept(passed));
        if let Some((bytes, number)) = self.stages.mail.unfinished() {
            self.stages.unwrap_line(&bytes, number, true);
        }
        let Stages { order, ordered, .. } = &mut self.stages;
        order.finish(&mut |line| ordered.accept(line));
        self.is_ending = true;
    }

    /// The next complete trace, in the order in which they began.
    pub fn next_trace(&mut self) -> Option<Trace> {
        let Stages { order, ordered, .. } = &mut self.stages;
        loop {
            if let Some(trace) = ordered.streams.next_trace() {
                return Some(trace);
            }
            match order.next_turned() {
                Some(lines) => lines.into_iter().for_each(|line| ordered.accept(line)),
                None if std::mem::take(&mut self.is_ending) => ordered.flush(),
                None => return None,
            }
        }
    }

    pub fn into_remainder(self) -> Remainder {
        self.stages.ordered.streams.into_remainder()
    }
}

impl Stages {
    fn accept(&mut self, passed: Passed<'_>) {
        match passed {
            Passed::Gap => self.order.push(None, &mut |line| self.ordered.accept(line)),
            Passed::Line { bytes, number, cut } => {
                let is_clipped = bytes.len() >= MAX_LINE;
                if is_clipped {
                    self.ordered.streams.count_unplaced(number);
                }
                if let Some((bytes, number)) = self.mail.decode(bytes, number) {
                    self.unwrap_line(&bytes, number, cut || is_clipped);
                }
            }
        }
    }

    fn unwrap_line(&mut self, bytes: &[u8], number: u64, cut: bool) {
        let text = clean::clean(bytes);
        let cut = cut && !text.ends_with(|last: char| last.is_ascii_whitespace());
        let mut pieces = text.trim_matches(['\r', '\n']).split(['\r', '\n']).peekable();
        while let Some(piece) = pieces.next() {
            self.unwrap_piece(piece, number, cut && pieces.peek().is_none());
        }
    }

    /// `text` is one line, or several that were run together.
    fn unwrap_piece(&mut self, mut text: &str, number: u64, cut: bool) {
        let mut is_first = true;
        loop {
            let (mut line, rest) = self.prefixes.strip(text);
            (line.number, line.cut) = (number, cut && rest.is_empty());
            if line.text.len() > MAX_MESSAGE {
                if line.text.contains("+0x") {
                    self.ordered.streams.count_unplaced(number);
                }
                line.text.truncate(line.text.floor_char_boundary(MAX_MESSAGE));
                line.cut = true;
            }
            if !is_first && rest.is_empty() {
                line.text.truncate(syntax::frame_before_prose(&line.text).unwrap_or(usize::MAX));
            }
            // Where a paragraph was wrapped after a stamp, the message is on the next line.
            if is_first || !line.text.is_empty() {
                self.order.push(Some(line), &mut |line| self.ordered.accept(line));
            }
            if rest.is_empty() {
                return;
            }
            (text, is_first) = (rest, false);
        }
    }
}

impl Ordered {
    fn accept(&mut self, line: Option<Line>) {
        self.parts.push(line, &mut |line| self.streams.accept(line));
    }

    fn flush(&mut self) {
        self.parts.release(&mut |line| self.streams.accept(line));
        self.streams.accept(None);
    }
}
