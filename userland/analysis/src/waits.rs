//! The waiting time of a run, by the place in the program and the object waited for.

use crate::{
    causes::{Cause, Conduct, Demand, Tracer},
    descriptors::{awaited, is_poll},
    history::History,
    kinds::{is_hand_off, is_io, owned_blocker, resource_of},
    leads::Outside,
    needs::{Need, Needs, Purpose},
    parts::{Effort, Part},
    select::{Activity, Age, Entry, Selection, total},
    sites::Site,
};
use rustc_hash::{FxHashMap, FxHashSet};
use sample_profile::{Resource, ThreadId, Wait, WaitId, WaitState, Waker};
use std::{cmp::Reverse, collections::BTreeMap};

/// Objects that each have less than one part in this many of a site's time are counted together.
const OWN_GROUP: u64 = 10;
/// A reader is idle if its writer is for all but one part in this many of the wait.
const IDLE_PEER: u64 = 10;

/// The time that one program's threads waited at one site, for one object.
#[derive(Clone, Debug, PartialEq)]
pub struct WaitGroup {
    pub site: Site,
    /// The heaviest of those of its waits that say most.
    pub wait: WaitId,
    /// How many locks, files or servers it stands for, where none of them matters alone. Else 1.
    pub objects: usize,
    pub need: Need,
    /// Whether the threads spun for a kernel lock. That time also counts as on a CPU.
    pub is_spin: bool,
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
    pub(crate) purpose: Purpose,
}

/// What tells groups apart, but for the object.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Key<'p> {
    program: &'p str,
    site: Site,
    need: Need,
    purpose: Purpose,
    is_spin: bool,
    state: WaitState,
    /// The system call, or else the wait message.
    call: &'p str,
    resource: Option<Resource>,
    storage: [&'p Option<String>; 3],
}

/// Those that matter first, the idle ones last, and each heaviest first. Waiting for a CPU is
/// not among them.
pub(crate) fn find(
    history: &History<'_, '_>,
    needs: &Needs<'_>,
    tracer: &mut Tracer<'_, '_>,
) -> Vec<WaitGroup> {
    let selection = history.selection;
    let spins = spins(selection);
    let entries = selection.entries.iter().map(|entry| (entry, false));
    let entries = entries.chain(spins.iter().map(|entry| (entry, true)));
    let mut groups =
        Vec::from_iter(sort_out(selection, entries, needs).map(|all| group(history, needs, all)));
    groups.sort_by_key(|group| (group.need == Need::Idle, Reverse(group.ns)));

    let mut numbers = FxHashMap::default();
    for (number, group) in groups.iter().enumerate() {
        let key = |part: &Part| (part.thread, part.stack, part.activity, group.is_spin);
        numbers.extend(group.parts.iter().map(|part| (key(part), number)));
    }
    let mut demands = vec![Vec::new(); groups.len()];
    let mut add = |thread, is_spin, count: u64, mut demand: Demand| {
        if let Some(&number) =
            numbers.get(&(thread, demand.stack, Activity::Waiting(demand.wait), is_spin))
        {
            // Waits are counted in samples of the probe, so their causes are too.
            let length = selection.round_ns(demand.rounds.end - demand.rounds.start);
            demand.weight = count.saturating_mul(selection.sample_ns) as f64 / length as f64;
            demands[number].push(demand);
        }
    };
    for span in history.spans() {
        add(span.thread, false, selection.count_of(span), Demand::of(span, 1.0));
    }
    for sample in selection.samples() {
        let (Some(wait), stack) = (sample.spin, sample.stack) else { continue };
        let round = sample.time_ns / selection.round_ns(1);
        add(
            sample.thread,
            true,
            1,
            Demand { stack, wait, waker: None, rounds: round..round + 1, weight: 1.0 },
        );
    }
    for (group, demands) in groups.iter_mut().zip(demands) {
        group.causes = tracer.explain(&demands);
        if !group.causes.is_empty() {
            group.need = need_by_causes(group, &demands, history, needs);
        }
    }
    groups.sort_by_key(|group| (group.need == Need::Idle, Reverse(group.ns)));
    groups
}

/// The samples that spun for a lock, as if they had waited for it.
fn spins(selection: &Selection<'_>) -> Vec<Entry> {
    let mut counts = BTreeMap::<_, u64>::new();
    for sample in selection.samples() {
        if let Some(wait) = sample.spin {
            *counts.entry((sample.thread, sample.stack, Activity::Waiting(wait))).or_default() += 1;
        }
    }
    let entry = |((thread, stack, activity), count)| Entry {
        thread,
        stack,
        activity,
        count,
        sightings: count,
        age: Age::default(),
    };
    counts.into_iter().map(entry).collect()
}

/// The entries of each group, and how many objects they wait for. Each comes with whether it spun.
fn sort_out<'s>(
    selection: &'s Selection<'_>,
    entries: impl Iterator<Item = (&'s Entry, bool)>,
    needs: &Needs<'_>,
) -> impl Iterator<Item = (Key<'s>, usize, Vec<&'s Entry>)> {
    let profile = selection.profile;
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
    let mut sorted = BTreeMap::<Key<'s>, BTreeMap<(u64, &str), Vec<&Entry>>>::new();
    for (entry, is_spin) in entries.filter(|(entry, _)| selection.examines(entry.thread)) {
        let Activity::Waiting(id) = entry.activity else { continue };
        let wait = &profile.waits[needs.told(entry.stack, id)];
        if wait.state == WaitState::Runnable {
            continue;
        }
        let (resource, address) = object(wait);
        let service = awaited(wait).next().map(|descriptor| descriptor.service());
        let name = service.or(wait.lock_name.as_deref()).unwrap_or_default();
        let is_known_lock = resource != resource_of(wait);
        let key = Key {
            program: &profile.process_of(entry.thread).name,
            site: *sites.entry(entry.stack).or_insert_with(|| needs.sites.of(entry.stack)),
            need: if is_known_lock {
                Need::Needed
            } else {
                needs.of(entry.thread, entry.stack, id)
            },
            purpose: match is_known_lock {
                true => Purpose::Progress,
                false => needs.purpose(entry.thread, entry.stack, id),
            },
            is_spin,
            state: wait.state,
            call: wait.syscall.as_ref().unwrap_or(&wait.message),
            resource,
            storage: [&wait.mount, &wait.pool, &wait.device],
        };
        let object = if address == 0 || service.is_some() { (0, name) } else { (address, "") };
        sorted.entry(key).or_default().entry(object).or_default().push(entry);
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
        && !is_hand_off(wait)
        && !matches!(resource_of(wait), Some(PoolSync | WriteThrottle))
}

fn group(
    history: &History<'_, '_>,
    needs: &Needs<'_>,
    (key, objects, mut entries): (Key<'_>, usize, Vec<&Entry>),
) -> WaitGroup {
    let selection = history.selection;
    entries.sort_by_key(|entry| Reverse(entry.count));
    let parts = Vec::from_iter(entries.iter().map(|entry| Part::of(selection, entry)));
    let waits = parts.iter().filter_map(|part| Some(needs.told(part.stack, part.activity.wait()?)));
    let wait = waits.min_by_key(|&wait| {
        let Wait { blocker, lock_name, descriptors, .. } = &selection.profile.waits[wait];
        (blocker.is_none(), lock_name.is_none(), descriptors.is_empty())
    });
    let threads = Part::threads(&parts);
    WaitGroup {
        site: key.site,
        wait: wait.expect("a group has a wait"),
        objects,
        need: key.need,
        is_spin: key.is_spin,
        ns: Part::total(&parts),
        threads_ns: threads
            .iter()
            .map(|&thread| needs.seen_ns(thread))
            .fold(0, u64::saturating_add),
        longest: entries.iter().map(|entry| entry.age).max().unwrap_or_default(),
        parts,
        threads,
        causes: Vec::new(),
        purpose: key.purpose,
    }
}

/// A thread is held up if the one that it waits for is at work, and idle if that one is idle too.
fn need_by_causes(
    group: &WaitGroup,
    demands: &[Demand],
    history: &History<'_, '_>,
    needs: &Needs<'_>,
) -> Need {
    let (selection, waits) = (history.selection, &history.selection.profile.waits);
    let [idle, dormant, possible, at_work] =
        [Effort::Idle, Effort::Dormant, Effort::Possible, Effort::AtWork]
            .map(|effort| time_at_roots(&group.causes, needs, effort));
    let (least, half) = (group.ns / IDLE_PEER, group.ns / 2);
    let has_woken = group.threads.iter().any(|&thread| needs.has_woken(thread));
    // The time of the waits that ended with the reply.
    let answered = || {
        let is_answered = |demand: &&Demand| {
            let mut peers = awaited(&waits[demand.wait]).flat_map(|member| &member.peers);
            matches!(demand.waker, Some(Waker::Thread { pid, .. }) if peers.any(|peer| peer.pid == pid))
        };
        let ns =
            |it: &Demand| selection.round_ns(it.rounds.end - it.rounds.start) as f64 * it.weight;
        demands.iter().filter(is_answered).map(ns).sum::<f64>() as u64
    };
    let is_remote = matches!(group.causes[0].conduct, Conduct::Outside(Outside::Remote(_)));
    match group.purpose {
        Purpose::Reply | Purpose::Input if is_remote => group.need,
        Purpose::Reply | Purpose::Input if at_work > least => Need::Needed,
        // A slow producer feeds its reader now and then. One that only ticks over does not.
        Purpose::Reply | Purpose::Input if possible > least && has_woken => Need::Needed,
        Purpose::Reply
            if needs.has_targets()
                && (!is_poll(&waits[group.wait]) || possible + dormant > half) =>
        {
            Need::Needed
        }
        Purpose::Reply if answered() > half => {
            if needs.has_targets() {
                Need::Needed
            } else {
                Need::Doubtful
            }
        }
        Purpose::Reply | Purpose::Input if idle + dormant > half || !has_woken => Need::Idle,
        Purpose::Reply | Purpose::Input => Need::Doubtful,
        Purpose::Request if needs.has_targets() && at_work > half => Need::Doubtful,
        Purpose::Event if group.need == Need::Doubtful => {
            // A wait that outlasts the run has no waker, so the known part decides.
            let is_most = |ns: u64| ns > least && ns > Cause::total(&group.causes) / 2;
            let unseen = time_unseen(&group.causes);
            let is_quiet = group.threads.iter().all(|&thread| needs.is_quiet(thread));
            match is_most(at_work)
                || (needs.has_targets() && is_most((at_work + possible).saturating_sub(unseen)))
            {
                true if needs.sites.of_program(group.parts[0].stack).is_some() => Need::Needed,
                false if is_quiet => Need::Idle,
                _ => Need::Doubtful,
            }
        }
        _ => group.need,
    }
}

/// The time of timeouts, interrupts and threads that were not sampled.
fn time_unseen(causes: &[Cause]) -> u64 {
    causes.iter().filter(|it| !matches!(it.conduct, Conduct::Seen { .. })).map(|it| it.ns).sum()
}

/// The time whose last cause makes this effort.
fn time_at_roots(causes: &[Cause], needs: &Needs<'_>, wanted: Effort) -> u64 {
    let time = |cause: &Cause| {
        let is_thread = |it: &Cause| {
            !matches!(it.conduct, Conduct::Outside(Outside::Timeout | Outside::Interrupt))
        };
        let effort = match &cause.conduct {
            Conduct::Seen { parts, .. } => parts[0].effort(needs),
            Conduct::Unsampled(_) | Conduct::Outside(_) => Effort::Possible,
        };
        match effort {
            // An idle server's clients are at work, as a rule, which does not make it so.
            Effort::Possible | Effort::Dormant if cause.causes.iter().any(is_thread) => {
                time_at_roots(&cause.causes, needs, wanted)
            }
            _ if effort == wanted => cause.ns,
            _ => 0,
        }
    };
    causes.iter().map(time).fold(0, u64::saturating_add)
}
