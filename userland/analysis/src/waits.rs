//! The waiting time of a run, by the place in the program and the object waited for.

use crate::{
    causes::{Cause, Conduct, Demand, Tracer},
    history::History,
    kinds::{is_io, owned_blocker, resource_of},
    needs::{Need, Needs, Purpose},
    parts::Part,
    select::{Activity, Age, Entry, total},
    sites::Site,
};
use rustc_hash::{FxHashMap, FxHashSet};
use sample_profile::{Resource, ThreadId, Wait, WaitId, WaitState};
use std::{cmp::Reverse, collections::BTreeMap};

/// Locks that each have less than one part in this many of a site's time are counted together.
const OWN_GROUP: u64 = 10;
/// A pipe's reader is idle if its writer is for all but one part in this many of the wait.
const IDLE_PEER: u64 = 10;

/// The time that one program's threads waited at one site, for one object.
#[derive(Clone, Debug, PartialEq)]
pub struct WaitGroup {
    pub site: Site,
    /// The heaviest of its waits. One with a blocker, if any has one.
    pub wait: WaitId,
    /// How many locks it stands for, where none of them matters alone. Else 1.
    pub objects: usize,
    pub need: Need,
    pub ns: u64,
    /// Heaviest first.
    pub parts: Vec<Part>,
    /// Heaviest first.
    pub threads: Vec<ThreadId>,
    /// All the time of those threads, in any state.
    pub threads_ns: u64,
    /// The age of the longest wait.
    pub longest: Age,
    /// Heaviest first. What they leave of `ns` has no known cause.
    pub causes: Vec<Cause>,
}

/// What tells groups apart, but for a lock's address.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Key<'p> {
    program: &'p str,
    site: Site,
    need: Need,
    state: WaitState,
    /// The system call, or else the wait message.
    call: &'p str,
    resource: Option<Resource>,
    storage: [&'p Option<String>; 3],
}

/// Those that matter first, the idle ones last, and each heaviest first. Waiting for a CPU is
/// not among them.
pub(crate) fn find(history: &History<'_, '_>, needs: &Needs<'_>) -> Vec<WaitGroup> {
    let selection = history.selection;
    let mut groups = Vec::from_iter(sort_out(history, needs).map(|all| group(history, needs, all)));
    groups.sort_by_key(|group| (group.need == Need::Idle, Reverse(group.ns)));

    let mut numbers = FxHashMap::default();
    for (number, group) in groups.iter().enumerate() {
        numbers.extend(group.parts.iter().map(|p| ((p.thread, p.stack, p.activity), number)));
    }
    let mut demands = vec![Vec::new(); groups.len()];
    for span in history.blocked() {
        if let Some(&number) = numbers.get(&(span.thread, span.stack, Activity::Waiting(span.wait)))
        {
            let rounds = span.first_round..span.end_round;
            // Waits are counted in samples of the probe, so their causes are too.
            let counted = selection.count_of(span).saturating_mul(selection.sample_ns);
            let weight = counted as f64 / selection.round_ns(rounds.end - rounds.start) as f64;
            demands[number].push(Demand { wait: span.wait, rounds, weight });
        }
    }
    let mut tracer = Tracer::new(history, needs);
    for (group, demands) in groups.iter_mut().zip(demands) {
        group.causes = tracer.explain(&demands);
        let Part { thread, stack, .. } = group.parts[0];
        if !group.causes.is_empty() && needs.purpose(thread, stack, group.wait) == Purpose::Input {
            group.need = need_of_input(group, needs);
        }
    }
    groups.sort_by_key(|group| (group.need == Need::Idle, Reverse(group.ns)));
    groups
}

/// The entries of each group, and how many locks they wait for.
fn sort_out<'s>(
    history: &History<'s, '_>,
    needs: &Needs<'_>,
) -> impl Iterator<Item = (Key<'s>, usize, Vec<&'s Entry>)> {
    let (selection, profile) = (history.selection, history.selection.profile);
    // On Linux a mutex that is between owners has no blocker, but has its address as its channel.
    let blockers = profile.waits.rows().iter().filter_map(owned_blocker);
    let mutexes = blockers.filter(|blocker| blocker.resource == Resource::PthreadMutex);
    let mutexes = FxHashSet::from_iter(mutexes.map(|blocker| blocker.address));
    let object = |wait: &Wait| match &wait.blocker {
        Some(blocker) => (Some(blocker.resource), if is_lock(wait) { blocker.address } else { 0 }),
        None if wait.channel != 0 && mutexes.contains(&wait.channel) => {
            (Some(Resource::PthreadMutex), wait.channel)
        }
        None => (None, 0),
    };
    let mut sites = FxHashMap::default();
    let mut sorted = BTreeMap::<Key<'s>, BTreeMap<u64, Vec<&Entry>>>::new();
    for entry in selection.entries.iter().filter(|entry| selection.examines(entry.thread)) {
        let Activity::Waiting(id) = entry.activity else { continue };
        let wait = &profile.waits[id];
        if wait.state == WaitState::Runnable {
            continue;
        }
        let (resource, address) = object(wait);
        let key = Key {
            program: &profile.process_of(entry.thread).name,
            site: *sites.entry(entry.stack).or_insert_with(|| needs.sites.of(entry.stack)),
            need: match resource == resource_of(wait) {
                true => needs.of(entry.thread, entry.stack, id),
                false => Need::Needed,
            },
            state: wait.state,
            call: wait.syscall.as_ref().unwrap_or(&wait.message),
            resource,
            storage: [&wait.mount, &wait.pool, &wait.device],
        };
        sorted.entry(key).or_default().entry(address).or_default().push(entry);
    }
    sorted.into_iter().flat_map(|(key, objects)| {
        let count = |entries: &Vec<&Entry>| total(entries.iter().copied());
        let least = objects.values().map(count).fold(0, u64::saturating_add) / OWN_GROUP;
        let (large, small): (Vec<_>, Vec<_>) =
            objects.into_values().partition(|o| count(o) > least);
        let rest = (!small.is_empty()).then(|| (key, small.len(), small.concat()));
        large.into_iter().map(move |entries| (key, 1, entries)).chain(rest)
    })
}

/// Whether its blocker's address tells one object from another in a way that a reader can use.
fn is_lock(wait: &Wait) -> bool {
    use Resource::*;
    !is_io(wait)
        && !matches!(resource_of(wait), Some(Join | Child | Pipe | PoolSync | WriteThrottle))
}

fn group(
    history: &History<'_, '_>,
    needs: &Needs<'_>,
    (key, objects, mut entries): (Key<'_>, usize, Vec<&Entry>),
) -> WaitGroup {
    let selection = history.selection;
    entries.sort_by_key(|entry| Reverse(entry.count));
    let parts = Vec::from_iter(entries.iter().map(|entry| Part::of(selection, entry)));
    let waits = parts.iter().filter_map(|part| part.activity.wait());
    let wait = waits.min_by_key(|&wait| selection.profile.waits[wait].blocker.is_none());
    let threads = Part::threads(&parts);
    WaitGroup {
        site: key.site,
        wait: wait.expect("a group has a wait"),
        objects,
        need: key.need,
        ns: Part::total(&parts),
        threads_ns: threads
            .iter()
            .map(|&thread| needs.seen_ns(thread))
            .fold(0, u64::saturating_add),
        longest: entries.iter().map(|entry| entry.age).max().unwrap_or_default(),
        parts,
        threads,
        causes: Vec::new(),
    }
}

/// A pipe's reader is held up if the writer is at work, and idle if the writer is idle too.
fn need_of_input(group: &WaitGroup, needs: &Needs<'_>) -> Need {
    let time = |need| time_at_roots(&group.causes, needs, need);
    let has_woken = group.threads.iter().any(|&thread| needs.has_woken(thread));
    match group.ns / IDLE_PEER {
        least if time(Need::Needed) > least => Need::Needed,
        // A slow producer feeds its reader now and then. One that only ticks over does not.
        least if time(Need::Doubtful) > least && has_woken => Need::Needed,
        _ if time(Need::Idle) > group.ns / 2 || !has_woken => Need::Idle,
        _ => Need::Doubtful,
    }
}

/// The time whose last cause is at work, may be, or is idle.
fn time_at_roots(causes: &[Cause], needs: &Needs<'_>, wanted: Need) -> u64 {
    let time = |cause: &Cause| {
        let need = match &cause.conduct {
            _ if !cause.causes.is_empty() => return time_at_roots(&cause.causes, needs, wanted),
            Conduct::Unsampled(_) => Need::Doubtful,
            Conduct::Seen { parts, .. } => parts[0].effort(needs),
        };
        if need == wanted { cause.ns } else { 0 }
    };
    causes.iter().map(time).fold(0, u64::saturating_add)
}
