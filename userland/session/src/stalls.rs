//! Noticing a deadlock, or a thread that has been in an uninterruptible wait, or a wait for
//! storage, for too long.

use rustc_hash::{FxHashMap, FxHashSet};
use sample_analysis::{Filter, Selection, owned_blocker};
use sample_profile::{
    Builder, Owner, Profile, Resource, Span, ThreadId, WORKER_THREAD, WaitState, nanoseconds,
};
use std::time::Duration;

/// Two sightings of one wait can disagree by this much on when it began.
const SAME_WAIT_NS: u64 = 100_000_000;
/// A cycle of waits that proved to be no deadlock is looked at again after this long.
const SECOND_LOOK_NS: u64 = 5_000_000_000;
/// Waits that lead nowhere are struck off this many deep. The full search judges what is left.
const MAX_PASSES: usize = 16;

/// A pid and a thread id.
type Task = (u32, u32);

/// Watches the open waits of a run, and tells of each stall once.
#[derive(Debug)]
pub struct Stalls {
    limit_ns: u64,
    pause_ns: u64,
    quiet_until_ns: u64,
    /// When the wait began, for each thread that has been told of and still waits.
    told: FxHashMap<Task, i64>,
    /// The threads that the last search for a deadlock cleared, and when it was.
    cleared: (FxHashSet<Task>, u64),
}

impl Stalls {
    /// A stall is a wait longer than `limit`. After one, others must last until `pause` has passed.
    pub fn new(limit: Duration, pause: Duration) -> Self {
        let (limit_ns, pause_ns) = (nanoseconds(limit), nanoseconds(pause));
        let (told, cleared) = Default::default();
        Self { limit_ns, pause_ns, quiet_until_ns: 0, told, cleared }
    }

    /// A line about a new stall, if there is one.
    pub fn find(&mut self, builder: &Builder) -> Option<String> {
        let profile = builder.profile();
        let now = profile.time_ns.end;
        if now < self.quiet_until_ns {
            return None;
        }
        let age = |span: &Span| now.saturating_add_signed(span.since_ns.saturating_neg());
        let is_ours = |span: &Span| profile.threads[span.thread].name == WORKER_THREAD;
        let old = builder.open_waits().filter(|span| age(span) > self.limit_ns && !is_ours(span));
        let (mut stuck, mut blocked, mut told) = (Vec::new(), Vec::new(), FxHashMap::default());
        for span in old {
            if self.is_told(profile, span) {
                told.insert(task(profile, span.thread), span.since_ns);
            }
            stuck.extend(is_stuck(profile, span).then_some(span));
            blocked.extend(owned_blocker(&profile.waits[span.wait]).map(|_| span));
        }
        self.told = told;
        let deadlocked = self.deadlocked(builder, blocked);
        let oldest_new = |spans: &[&Span]| {
            let new = spans.iter().filter(|span| !self.is_told(profile, span));
            new.min_by_key(|span| span.since_ns).map(|&&span| span)
        };
        let (span, what) = (oldest_new(&deadlocked).map(|span| (span, "been in a deadlock")))
            .or_else(|| Some((oldest_new(&stuck)?, "stalled")))?;
        let all = stuck.iter().chain(&deadlocked);
        self.told.extend(all.map(|span| (task(profile, span.thread), span.since_ns)));
        self.quiet_until_ns = now.saturating_add(self.pause_ns);
        let (pid, tid) = task(profile, span.thread);
        Some(format!(
            "thread {tid} of {:?} (pid {pid}) has {what} for {:.1} s in {:?}",
            profile.process_of(span.thread).name,
            age(&span) as f64 / 1e9,
            profile.waits[span.wait].message,
        ))
    }

    fn is_told(&self, profile: &Profile, span: &Span) -> bool {
        let told = self.told.get(&task(profile, span.thread));
        told.is_some_and(|told| told.abs_diff(span.since_ns) < SAME_WAIT_NS)
    }

    /// Those of `blocked` that are in a deadlock, if any may be new. The search is that of the
    /// reports. It needs a copy of the segment, so it is made only if the waits have a cycle.
    fn deadlocked<'b>(&mut self, builder: &Builder, mut blocked: Vec<&'b Span>) -> Vec<&'b Span> {
        let (profile, now) = (builder.profile(), builder.profile().time_ns.end);
        keep_cycles(profile, &mut blocked);
        let (cleared, at_ns) = &self.cleared;
        let is_known = |span: &&Span| {
            self.is_told(profile, span)
                || (now < at_ns + SECOND_LOOK_NS && cleared.contains(&task(profile, span.thread)))
        };
        if blocked.iter().all(is_known) {
            return Vec::new();
        }
        self.cleared = (blocked.iter().map(|span| task(profile, span.thread)).collect(), now);
        let look = builder.look();
        let found =
            Selection::new(&look, &Filter::default()).map(|it| sample_analysis::deadlocks(&it));
        let lasting = found.iter().flatten().filter(|deadlock| deadlock.ended_ns.is_none());
        let members = FxHashSet::from_iter(lasting.flat_map(|it| &it.members).map(|it| it.thread));
        blocked.retain(|span| members.contains(&span.thread));
        blocked
    }
}

fn task(profile: &Profile, thread: ThreadId) -> Task {
    (profile.process_of(thread).pid, profile.threads[thread].tid)
}

fn is_stuck(profile: &Profile, span: &Span) -> bool {
    let wait = &profile.waits[span.wait];
    // A mount with `intr` lets a signal end a wait for its server.
    let is_for_storage = wait.blocker.as_ref().is_some_and(|it| it.resource == Resource::Io);
    // The kernel's own threads sleep uninterruptibly whenever they have no work.
    (!wait.interruptible || is_for_storage)
        && match wait.state {
            WaitState::Blocked => true,
            WaitState::Sleeping => {
                !profile.process_of(span.thread).is_kernel || wait.blocker.is_some()
            }
            _ => false,
        }
}

/// Strikes off each wait that has an owner who is not among the rest.
fn keep_cycles(profile: &Profile, blocked: &mut Vec<&Span>) {
    for _ in 0..MAX_PASSES {
        let tasks = FxHashSet::from_iter(blocked.iter().map(|span| task(profile, span.thread)));
        let pids = FxHashSet::from_iter(tasks.iter().map(|&(pid, _)| pid));
        let is_blocked = |&Owner { pid, tid, .. }: &Owner| {
            tid.map_or(pids.contains(&pid), |tid| tasks.contains(&(pid, tid)))
        };
        blocked.retain(|span| {
            let blocker = profile.waits[span.wait].blocker.as_ref();
            blocker.is_some_and(|it| !it.owners.is_empty() && it.owners.iter().all(is_blocked))
        });
        if blocked.len() == tasks.len() {
            break;
        }
    }
}
