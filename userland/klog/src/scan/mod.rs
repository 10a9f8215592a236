//! From the bytes of a log to its traces, in one pass and bounded memory.
//!
//! The stages, in order: `gate` skips what lies far from any trace, `mail` and `clean` undo
//! encodings, `prefix` strips what tools put before a line, `order` turns a newest-first log
//! around, and `streams` hands each caller's lines to its own `assemble`.

mod assemble;
mod clean;
mod clock;
mod draft;
mod gate;
mod mail;
mod order;
mod prefix;
mod report;
mod shape;
mod streams;

use gate::{Gate, Passed};
use mail::Mail;
use order::Order;
use prefix::Prefixes;
use streams::Streams;

use crate::trace::Trace;

/// A line without its wrapping.
#[derive(Debug, Default)]
struct Line {
    text: String,
    number: u64,
    /// Who printed it, where a log mixes several callers, programs or hosts.
    speaker: String,
    stamp: Option<clock::Stamp>,
    /// The log ends in the middle of this line.
    cut: bool,
}

/// Finds traces in text that arrives in pieces of any size.
#[derive(Default)]
pub(crate) struct Scanner {
    gate: Gate,
    stages: Stages,
}

#[derive(Default)]
struct Stages {
    mail: Mail,
    prefixes: Prefixes,
    order: Order,
    streams: Streams,
}

impl Scanner {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.gate.feed(bytes, &mut |passed| self.stages.accept(passed));
    }

    /// The input is live and has paused: stops waiting to learn which way the log runs.
    pub fn settle(&mut self) {
        let Stages { order, streams, .. } = &mut self.stages;
        order.settle(&mut |line| streams.accept(line));
    }

    /// The input has been quiet for long: ends the traces that have no end marker.
    pub fn flush(&mut self) {
        if self.gate.is_between_lines() {
            self.stages.streams.accept(None);
        }
    }

    pub fn finish(&mut self) {
        self.gate.finish(&mut |passed| self.stages.accept(passed));
        if let Some((bytes, number)) = self.stages.mail.unfinished() {
            self.stages.unwrap_line(&bytes, number, true);
        }
        let Stages { order, streams, .. } = &mut self.stages;
        order.finish(&mut |line| streams.accept(line));
        streams.accept(None);
    }

    /// The next complete trace, in the order in which they began.
    pub fn next_trace(&mut self) -> Option<Trace> {
        self.stages.streams.next_trace()
    }
}

impl Stages {
    fn accept(&mut self, passed: Passed<'_>) {
        match passed {
            Passed::Gap => self.order.push(None, &mut |line| self.streams.accept(line)),
            Passed::Line { bytes, number, cut } => {
                if let Some((bytes, number)) = self.mail.decode(bytes, number) {
                    self.unwrap_line(&bytes, number, cut);
                }
            }
        }
    }

    fn unwrap_line(&mut self, bytes: &[u8], number: u64, cut: bool) {
        let text = clean::clean(bytes);
        let cut = cut && !text.ends_with(|last: char| last.is_ascii_whitespace());
        let mut pieces = text.trim_matches(['\r', '\n']).split(['\r', '\n']).peekable();
        while let Some(piece) = pieces.next() {
            let line =
                Line { number, cut: cut && pieces.peek().is_none(), ..self.prefixes.strip(piece) };
            self.order.push(Some(line), &mut |line| self.streams.accept(line));
        }
    }
}
