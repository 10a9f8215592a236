//! Who has a pipe, a socket or a file open. Only a search of processes' descriptors tells.

use super::{budget::Budget, owners::MOST_OWNERS};
use crate::linux::{host, procfs};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    collections::VecDeque,
    ffi::{OsStr, OsString},
    fs,
    os::unix::ffi::OsStrExt,
};

/// The least time between two searches of all processes, and between two for one link in vain.
const PAUSE: u64 = 200_000_000;
const MOST_LINKS: usize = 1 << 17;
const MOST_PATHS: usize = 256;
const MOST_ACQUAINTANCES: usize = 32;

/// A descriptor of a process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Open {
    pub pid: u32,
    pub fd: u32,
}

impl Open {
    pub fn link(self) -> String {
        format!("/proc/{}/fd/{}", self.pid, self.fd)
    }
}

#[derive(Default)]
struct Sighting {
    opens: Vec<Open>,
    /// Whether all processes were searched.
    is_whole: bool,
}

/// Descriptors go by the text of their links, such as `pipe:[7]`.
#[derive(Default)]
pub struct Holders {
    sightings: FxHashMap<OsString, Sighting>,
    /// The paths that have been asked for. Of all others, only pipes and sockets are kept.
    paths: VecDeque<OsString>,
    /// The processes at the last search of all, and its time.
    searched: FxHashSet<u32>,
    searched_at: u64,
    /// Those that were found lately. A new connection mostly leads to one of these again.
    acquaintances: VecDeque<u32>,
    /// When each link was last sought in vain.
    missed: FxHashMap<OsString, u64>,
}

/// Who asks, and whether it has waited long enough to be worth a search of all processes.
#[derive(Clone, Copy)]
pub struct Asker {
    pub pid: u32,
    pub is_old: bool,
}

impl Holders {
    /// The processes with a descriptor for `link` that `counts`.
    pub fn find(
        &mut self,
        link: &OsStr,
        asker: Asker,
        budget: &mut Budget,
        counts: impl Fn(Open) -> bool,
    ) -> Vec<u32> {
        if !is_anonymous(link) && !self.paths.iter().any(|path| path == link) {
            self.paths.truncate(MOST_PATHS);
            self.paths.push_front(link.into());
        }
        let (now, mut pids) = (host::now(), self.still_holding(link, &counts));
        // A young wait whose known holders all fail it is most likely about to end.
        let is_known = self.sightings.get(link).is_some_and(|it| it.is_whole) && !asker.is_old;
        let is_hopeless = is_known || self.missed.get(link).is_some_and(|&at| now - at < PAUSE);
        if pids.is_empty() && !is_hopeless && !self.searched.is_empty() {
            budget.spend(|| self.search_near(asker.pid));
            pids = self.still_holding(link, &counts);
        }
        let is_whole = self.sightings.get(link).is_some_and(|it| it.is_whole);
        let wants_all = if pids.is_empty() { !is_hopeless } else { asker.is_old && !is_whole };
        if wants_all && now - self.searched_at >= PAUSE {
            budget.spend(|| self.search_all());
            pids = self.still_holding(link, &counts);
        }
        if pids.is_empty() && !is_hopeless {
            self.missed.retain(|_, at| now - *at < PAUSE);
            self.missed.insert(link.into(), now);
        }
        for pid in pids.iter().take(4) {
            if !self.acquaintances.contains(pid) {
                self.acquaintances.truncate(MOST_ACQUAINTANCES);
                self.acquaintances.push_front(*pid);
            }
        }
        pids
    }

    fn still_holding(&self, link: &OsStr, counts: impl Fn(Open) -> bool) -> Vec<u32> {
        let holds = |open: &&Open| {
            fs::read_link(open.link()).is_ok_and(|now| now.as_os_str() == link) && counts(**open)
        };
        let opens = self.sightings.get(link).into_iter().flat_map(|it| &it.opens);
        let mut pids = Vec::from_iter(opens.filter(holds).map(|it| it.pid).take(MOST_OWNERS));
        pids.sort_unstable();
        pids.dedup();
        pids
    }

    /// Searches the likely processes: the asker, its parent, those found before, and new ones.
    fn search_near(&mut self, asker: u32) {
        let status = procfs::Task::main(asker).read("status").unwrap_or_default();
        let parent = procfs::number(&status, "PPid");
        for pid in procfs::numbered("/proc").unwrap_or_default() {
            let is_near = pid == asker || Some(pid) == parent || self.acquaintances.contains(&pid);
            if is_near || !self.searched.contains(&pid) {
                self.search(pid, false);
            }
        }
        if self.sightings.len() > MOST_LINKS {
            (self.sightings, self.searched) = Default::default();
        }
    }

    fn search_all(&mut self) {
        let pids = procfs::numbered("/proc").unwrap_or_default();
        self.sightings.clear();
        pids.iter().for_each(|&pid| self.search(pid, true));
        (self.searched, self.searched_at) = (pids.into_iter().collect(), host::now());
    }

    fn search(&mut self, pid: u32, is_whole: bool) {
        for fd in procfs::numbered(format!("/proc/{pid}/fd")).unwrap_or_default() {
            let open = Open { pid, fd };
            if let Ok(link) = fs::read_link(open.link()).map(OsString::from)
                && (is_anonymous(&link) || self.paths.contains(&link))
            {
                let sighting = self.sightings.entry(link).or_default();
                sighting.is_whole |= is_whole;
                if is_whole || !sighting.opens.contains(&open) {
                    sighting.opens.push(open);
                }
            }
        }
    }
}

fn is_anonymous(link: &OsStr) -> bool {
    link.as_bytes().starts_with(b"pipe:[") || link.as_bytes().starts_with(b"socket:[")
}
