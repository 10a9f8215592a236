//! Who holds the other end of a pipe. Only a search of every process's descriptors tells.

use super::owners::{self, MOST_OWNERS};
use crate::{
    Owner,
    linux::{
        host,
        procfs::{self, Task},
    },
};
use rustc_hash::FxHashMap;
use std::{
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

/// Searches take at most one part in this many of a CPU.
const THRIFT: u64 = 200;
/// How much searching may be done at once after a quiet time, in nanoseconds.
const BURST: u64 = 20_000_000;

#[derive(Clone, Copy)]
pub enum End {
    Read,
    Write,
}

#[derive(Default)]
pub struct Pipes {
    /// For each pipe or FIFO, by its link text: the pids and descriptors at the last search.
    holders: FxHashMap<PathBuf, Vec<(u32, u32)>>,
    /// The FIFOs that threads have waited on.
    fifos: Vec<PathBuf>,
    /// When the searches so far will have been paid for.
    paid_until: u64,
}

impl Pipes {
    /// The processes that hold `end` of the pipe at a thread's `fd`, or `None` if it is no pipe.
    pub fn holders(&mut self, task: Task, fd: i32, end: End, search: bool) -> Option<Vec<Owner>> {
        let pipe = fs::read_link(task.path(&format!("fd/{fd}"))).ok()?;
        if !is_anonymous(&pipe) {
            // A `stat` could hang on the FIFO's file system, so go by where the thread sleeps.
            let place = task.read_text("wchan").ok()?;
            if !pipe.is_absolute() || !(place.contains("pipe_") || place.contains("fifo_")) {
                return None;
            }
            if !self.fifos.contains(&pipe) {
                self.fifos.truncate(255);
                self.fifos.insert(0, pipe.clone());
            }
        }
        let mut owners = self.still_holding(&pipe, end);
        if owners.is_empty() && search && self.paid_until <= host::now() + BURST * THRIFT {
            self.search();
            owners = self.still_holding(&pipe, end);
        }
        Some(owners)
    }

    fn still_holding(&self, pipe: &Path, end: End) -> Vec<Owner> {
        // The permissions of a descriptor's link are the mode in which it is open.
        let mode = match end {
            End::Read => libc::S_IRUSR,
            End::Write => libc::S_IWUSR,
        };
        let holds = |&&(pid, fd): &&(u32, u32)| {
            let link = format!("/proc/{pid}/fd/{fd}");
            fs::read_link(&link).is_ok_and(|target| target == pipe)
                && fs::symlink_metadata(&link).is_ok_and(|link| link.mode() & mode != 0)
        };
        let holders = self.holders.get(pipe).into_iter().flatten().filter(holds);
        let mut pids: Vec<u32> = holders.map(|&(pid, _)| pid).take(MOST_OWNERS).collect();
        pids.dedup();
        pids.into_iter().filter_map(owners::process).collect()
    }

    fn search(&mut self) {
        let began = host::now();
        self.holders.clear();
        for pid in procfs::numbered("/proc").unwrap_or_default() {
            for fd in procfs::numbered(format!("/proc/{pid}/fd")).unwrap_or_default() {
                if let Ok(target) = fs::read_link(format!("/proc/{pid}/fd/{fd}"))
                    && (is_anonymous(&target) || self.fifos.contains(&target))
                {
                    self.holders.entry(target).or_default().push((pid, fd));
                }
            }
        }
        self.paid_until = self.paid_until.max(began) + (host::now() - began) * THRIFT;
    }
}

fn is_anonymous(link: &Path) -> bool {
    link.as_os_str().as_bytes().starts_with(b"pipe:[")
}
