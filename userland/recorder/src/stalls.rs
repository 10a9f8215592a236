//! Noticing a thread that has been in an uninterruptible wait, or a wait for storage, for too long.

use rustc_hash::FxHashMap;
use sample_profile::nanoseconds;
use sample_profile::{Builder, Resource, Span, WaitState};
use std::time::Duration;

/// Two sightings of one wait can disagree by this much on when it began.
const SAME_WAIT_NS: u64 = 100_000_000;

/// Watches the open waits of a run, and tells of each stall once.
#[derive(Debug)]
pub struct Stalls {
    limit_ns: u64,
    pause_ns: u64,
    quiet_until_ns: u64,
    /// When the wait began, for each pid and thread id that has been told of and still waits.
    told: FxHashMap<(u32, u32), i64>,
}

impl Stalls {
    /// A stall is a wait longer than `limit`. After one, others must last until `pause` has passed.
    pub fn new(limit: Duration, pause: Duration) -> Self {
        let (limit_ns, pause_ns) = (nanoseconds(limit), nanoseconds(pause));
        Self { limit_ns, pause_ns, quiet_until_ns: 0, told: FxHashMap::default() }
    }

    /// A line about a new stall, if there is one.
    pub fn find(&mut self, builder: &Builder) -> Option<String> {
        let profile = builder.profile();
        let now = profile.time_ns.end;
        if now < self.quiet_until_ns {
            return None;
        }
        let age = |span: &Span| now.saturating_add_signed(span.since_ns.saturating_neg());
        let mut stalled = FxHashMap::default();
        let mut oldest_new: Option<&Span> = None;
        for span in builder.open_waits().filter(|span| age(span) > self.limit_ns) {
            let (wait, thread) = (&profile.waits[span.wait], &profile.threads[span.thread]);
            let process = &profile.processes[thread.process];
            // The kernel's own threads sleep uninterruptibly whenever they have no work.
            let is_stall = match wait.state {
                WaitState::Blocked => true,
                WaitState::Sleeping => !process.is_kernel || wait.blocker.is_some(),
                _ => false,
            };
            // A mount with `intr` lets a signal end a wait for its server.
            let is_for_storage =
                wait.blocker.as_ref().is_some_and(|it| it.resource == Resource::Io);
            if !is_stall || (wait.interruptible && !is_for_storage) {
                continue;
            }
            let key = (process.pid, thread.tid);
            stalled.insert(key, span.since_ns);
            let is_told =
                self.told.get(&key).is_some_and(|told| told.abs_diff(span.since_ns) < SAME_WAIT_NS);
            if !is_told && oldest_new.is_none_or(|oldest| span.since_ns < oldest.since_ns) {
                oldest_new = Some(span);
            }
        }
        self.told = stalled;
        let span = oldest_new?;
        self.quiet_until_ns = now.saturating_add(self.pause_ns);
        let thread = &profile.threads[span.thread];
        let process = &profile.processes[thread.process];
        Some(format!(
            "thread {} of {:?} (pid {}) has stalled for {:.1} s in {:?}",
            thread.tid,
            process.name,
            process.pid,
            age(span) as f64 / 1e9,
            profile.waits[span.wait].message,
        ))
    }
}
