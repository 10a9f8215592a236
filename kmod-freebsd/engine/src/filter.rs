//! Which processes a run samples. Timers ask this, so it takes no lock.

use crate::{Buffer, Heap, Refusal};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use sample_abi::{MAX_PIDS, StartFlags};

struct PidSet<H: Heap>(Buffer<AtomicU64, H>);

impl<H: Heap> PidSet<H> {
    fn new(pids: u32) -> Result<Self, Refusal> {
        let words = Buffer::new(pids.div_ceil(64) as usize, |_| Some(AtomicU64::new(0)));
        words.map(Self).ok_or(Refusal::Memory)
    }

    #[inline]
    fn contains(&self, pid: u32) -> bool {
        self.0.get(pid as usize / 64).is_some_and(|word| word.load(Relaxed) >> (pid % 64) & 1 != 0)
    }

    fn set(&self, pid: u32, member: bool) {
        let bit = 1 << (pid % 64);
        match self.0.get(pid as usize / 64) {
            Some(word) if member => word.fetch_or(bit, Relaxed),
            Some(word) => word.fetch_and(!bit, Relaxed),
            None => 0,
        };
    }
}

pub(crate) struct Filter<H: Heap> {
    everything: bool,
    follow_children: bool,
    sampled: PidSet<H>,
    awaiting_exec: PidSet<H>,
    /// Those of `sampled` that were added later, and keep no run going.
    followed: PidSet<H>,
    /// Whether the run is over once no target is left.
    pub ends_with_targets: bool,
}

impl<H: Heap> Filter<H> {
    pub fn new(pids: &[u32], flags: StartFlags) -> Result<Self, Refusal> {
        if pids.iter().any(|&pid| pid >= MAX_PIDS) {
            return Err(Refusal::Invalid);
        }
        let size = if pids.is_empty() { 0 } else { MAX_PIDS };
        let (sampled, awaiting_exec) = (PidSet::new(size)?, PidSet::new(size)?);
        let first = if flags.contains(StartFlags::AFTER_EXEC) { &awaiting_exec } else { &sampled };
        pids.iter().for_each(|&pid| first.set(pid, true));
        Ok(Self {
            everything: pids.is_empty(),
            follow_children: flags.contains(StartFlags::FOLLOW_CHILDREN),
            sampled,
            awaiting_exec,
            followed: PidSet::new(size)?,
            ends_with_targets: !pids.is_empty()
                && (!flags.intersects(StartFlags::FOLLOW_CHILDREN | StartFlags::AFTER_EXEC)
                    || flags.contains(StartFlags::END_WITH_TARGETS)),
        })
    }

    #[inline]
    pub fn matches(&self, pid: u32) -> bool {
        self.everything || self.sampled.contains(pid)
    }

    pub fn is_followed(&self, pid: u32) -> bool {
        self.followed.contains(pid)
    }

    /// Gives whether the process was not sampled before.
    pub fn follow(&self, pid: u32) -> bool {
        let is_new = !self.matches(pid);
        if is_new {
            self.followed.set(pid, true);
            self.sampled.set(pid, true);
        }
        is_new
    }

    /// Also forgets an earlier process that had the child's id.
    pub fn forked(&self, parent: u32, child: u32) {
        self.awaiting_exec.set(child, false);
        self.followed.set(child, false);
        let is_target = self.sampled.contains(parent) && !self.is_followed(parent);
        self.sampled.set(child, self.follow_children && is_target);
    }

    pub fn began_exec(&self, pid: u32) {
        if self.awaiting_exec.contains(pid) {
            self.sampled.set(pid, true);
        }
    }
}
