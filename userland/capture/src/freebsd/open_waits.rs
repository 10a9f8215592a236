//! The waits that have begun and not ended. The kernel writes each once, so those whose cause is
//! found in userland are looked at again, less often as they age.

use super::{ages::Age, lookups::Identity};
use crate::{ProcessKey, Wait};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

const SHORTEST_REST_NS: u64 = 200_000_000;
const LONGEST_REST_NS: u64 = 5_000_000_000;
/// The most waits that are looked at again. Each keeps its record, with its stack.
const MAX_WATCHED: usize = 1024;

pub struct OpenWait {
    pub identity: Identity,
    pub key: ProcessKey,
    pub first_round: u64,
    pub switches: u32,
}

/// All that it takes to deliver a wait again, with another cause.
pub struct Watched {
    pub record: Vec<u8>,
    pub wait: Wait,
    pub age: Option<Age>,
    /// When the kernel saw it.
    pub seen: u64,
}

#[derive(Default)]
pub struct OpenWaits {
    waits: FxHashMap<u32, OpenWait>,
    /// With the time of the next look.
    watched: FxHashMap<u32, (u64, Watched)>,
    looks: BTreeSet<(u64, u32)>,
}

impl OpenWaits {
    pub fn contains(&self, tid: u32) -> bool {
        self.waits.contains_key(&tid)
    }

    pub fn tids(&self) -> BTreeSet<u32> {
        self.waits.keys().copied().collect()
    }

    pub fn begin(&mut self, tid: u32, wait: OpenWait) {
        self.waits.insert(tid, wait);
    }

    pub fn end(&mut self, tid: u32) -> Option<OpenWait> {
        if let Some((due, _)) = self.watched.remove(&tid) {
            self.looks.remove(&(due, tid));
        }
        self.waits.remove(&tid)
    }

    /// Asks for another look at an open wait, some time after `now`.
    pub fn watch(&mut self, tid: u32, now: u64, watched: Watched) {
        if self.watched.len() < MAX_WATCHED {
            let rest = now.saturating_sub(watched.seen).clamp(SHORTEST_REST_NS, LONGEST_REST_NS);
            let Some(due) = now.checked_add(rest) else { return };
            self.looks.insert((due, tid));
            self.watched.insert(tid, (due, watched));
        }
    }

    /// Takes a wait whose look is due.
    pub fn next_due(&mut self, now: u64) -> Option<Watched> {
        self.looks.first().filter(|&&(due, _)| due <= now)?;
        let (_, tid) = self.looks.pop_first()?;
        self.watched.remove(&tid).map(|(_, watched)| watched)
    }
}
