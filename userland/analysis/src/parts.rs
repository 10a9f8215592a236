//! A thread's time on one stack: what waits, causes and hot code are made of.

use crate::{
    needs::{Need, Needs, Purpose},
    select::{Activity, Entry, Selection},
};
use rustc_hash::FxHashMap;
use sample_profile::{StackId, ThreadId};
use std::{cmp::Reverse, hash::Hash};

/// A thread on one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub thread: ThreadId,
    pub stack: StackId,
    pub activity: Activity,
    pub ns: u64,
}

impl Part {
    pub(crate) fn of(selection: &Selection<'_>, entry: &Entry) -> Self {
        let Entry { thread, stack, activity, .. } = *entry;
        Self { thread, stack, activity, ns: selection.time_of(entry) }
    }

    /// The time of all the parts.
    pub fn total<'p>(parts: impl IntoIterator<Item = &'p Self>) -> u64 {
        parts.into_iter().fold(0, |sum, part| sum.saturating_add(part.ns))
    }

    /// The distinct threads, heaviest first.
    pub fn threads(parts: &[Self]) -> Vec<ThreadId> {
        Self::sums(parts, |part| part.thread).into_iter().map(|(part, _)| part.thread).collect()
    }

    /// For each key, the first part that has it and the time of all that do. Heaviest first.
    pub fn sums<Key: Eq + Hash>(
        parts: &[Self],
        mut key: impl FnMut(&Self) -> Key,
    ) -> Vec<(Self, u64)> {
        let (mut sums, mut numbers) = (Vec::<(Self, u64)>::new(), FxHashMap::default());
        for part in parts {
            let number = *numbers.entry(key(part)).or_insert_with(|| {
                sums.push((*part, 0));
                sums.len() - 1
            });
            sums[number].1 = sums[number].1.saturating_add(part.ns);
        }
        sums.sort_by_key(|&(_, ns)| Reverse(ns));
        sums
    }

    /// How far the thread is at work. One that sleeps on a timer, or behind another, may be.
    pub(crate) fn effort(&self, needs: &Needs<'_>) -> Need {
        let Activity::Waiting(wait) = self.activity else { return Need::Needed };
        match needs.purpose(self.thread, self.stack, wait) {
            Purpose::Progress => Need::Needed,
            Purpose::Timer if needs.has_woken(self.thread) => Need::Doubtful,
            _ if needs.sites.profile.waits[wait].blocker.is_some() => Need::Doubtful,
            _ => needs.of(self.thread, self.stack, wait).min(Need::Doubtful),
        }
    }
}
