//! Groups equal traces.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use crate::arch::System;
use crate::trace::{Kind, Trace};

/// Module, symbol, and the offset or else the address.
type FrameKey = (Option<String>, Option<String>, Option<u64>);

/// Keeps the first of each set of traces that have the same kind and the same reliable frames.
///
/// Messages, tasks, times and load addresses may differ.
#[derive(Default)]
pub struct Unique {
    positions: HashMap<(System, Kind, Vec<FrameKey>), usize>,
    traces: Vec<Trace>,
}

impl Unique {
    pub fn add(&mut self, trace: Trace) {
        let any_reliable = trace.frames.iter().any(|frame| frame.reliable);
        let frames = trace.frames.iter().filter(|frame| frame.reliable || !any_reliable);
        let places = frames.map(|f| (f.module.clone(), f.symbol.clone(), f.offset.or(f.address)));
        match self.positions.entry((trace.system, trace.kind, places.collect())) {
            Entry::Occupied(position) => self.traces[*position.get()].count += trace.count,
            Entry::Vacant(position) => {
                position.insert(self.traces.len());
                self.traces.push(trace);
            }
        }
    }

    /// In the order in which they first came, each with its [`Trace::count`].
    pub fn into_traces(self) -> Vec<Trace> {
        self.traces
    }
}
