//! A thread's time on one stack: what waits, causes and hot code are made of.

use crate::{
    kinds::resource_of,
    needs::{Need, Needs, Purpose},
    select::{Activity, Entry, Selection},
};
use rustc_hash::FxHashMap;
use sample_profile::{Resource, StackId, ThreadId};
use std::{cmp::Reverse, hash::Hash};

/// How far a thread is at work. Of several that could end a wait, those at work will.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effort {
    Idle,
    /// On one timer throughout.
    Dormant,
    /// On a timer, or behind another thread.
    Possible,
    AtWork,
}

/// A thread on one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub thread: ThreadId,
    pub stack: StackId,
    pub activity: Activity,
    pub ns: u64,
}

impl Part {
    pub fn of(selection: &Selection<'_>, entry: &Entry) -> Self {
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

    pub(crate) fn effort(&self, needs: &Needs<'_>) -> Effort {
        // The pager that waits for our report is not held up.
        if needs.is_ours(self.thread) {
            return Effort::Idle;
        }
        let Activity::Waiting(wait) = self.activity else { return Effort::AtWork };
        let resource = resource_of(&needs.sites.profile.waits[wait]);
        match needs.purpose(self.thread, self.stack, wait) {
            Purpose::Progress => Effort::AtWork,
            Purpose::Timer if needs.has_woken(self.thread) => Effort::Possible,
            Purpose::Timer => Effort::Dormant,
            Purpose::Reply => Effort::Possible,
            _ if matches!(resource, Some(Resource::Child | Resource::Join)) => Effort::Dormant,
            _ if needs.of(self.thread, self.stack, wait) == Need::Idle => Effort::Idle,
            _ => Effort::Possible,
        }
    }
}
