//! The samples whose stacks end early.

use crate::select::{Activity, Entry, Selection, total};
use sample_profile::Truncation;
use std::{cmp::Reverse, collections::BTreeMap};

/// How many of some samples have a stack that ends early.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Truncated {
    /// The samples that were looked at.
    pub of: u64,
    /// Those whose user frames end early, commonest reason first.
    pub reasons: Vec<(Truncation, u64)>,
    /// Those whose kernel frames do.
    pub kernel: u64,
}

impl Truncated {
    /// Of all samples.
    pub fn new(selection: &Selection<'_>) -> Self {
        Self::among(selection, |_| true)
    }

    /// Of the samples on a CPU that was not idle.
    pub fn running(selection: &Selection<'_>) -> Self {
        Self::among(selection, Activity::is_busy)
    }

    /// Of the samples off CPU.
    pub fn waiting(selection: &Selection<'_>) -> Self {
        Self::among(selection, |activity| matches!(activity, Activity::Waiting(_)))
    }

    /// The samples whose user frames end early.
    pub fn user(&self) -> u64 {
        self.reasons.iter().fold(0, |sum, &(_, count)| sum.saturating_add(count))
    }

    fn among(selection: &Selection<'_>, counts: fn(Activity) -> bool) -> Self {
        let entries = || selection.entries.iter().filter(|entry| counts(entry.activity));
        let stack = |entry: &Entry| selection.profile.stacks[entry.stack];
        let mut reasons = BTreeMap::<Truncation, u64>::new();
        for entry in entries() {
            if let Some(reason) = stack(entry).truncation {
                let sum = reasons.entry(reason).or_default();
                *sum = sum.saturating_add(entry.count);
            }
        }
        let mut reasons = Vec::from_iter(reasons);
        reasons.sort_by_key(|&(_, count)| Reverse(count));
        let kernel = total(entries().filter(|entry| stack(entry).kernel_truncated));
        Self { of: total(entries()), reasons, kernel }
    }
}
