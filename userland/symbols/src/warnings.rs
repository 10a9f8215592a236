//! Lines for the user about names that were lost, each given once.

use rustc_hash::FxHashSet;
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug, Default)]
pub struct Warnings(Arc<Mutex<Lines>>);

#[derive(Debug, Default)]
struct Lines {
    seen: FxHashSet<String>,
    new: Vec<String>,
}

impl Warnings {
    pub fn add(&self, line: impl ToString) {
        let (line, mut lines) = (line.to_string(), crate::lock(&self.0));
        if lines.seen.insert(line.clone()) {
            lines.new.push(line);
        }
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut crate::lock(&self.0).new)
    }
}
