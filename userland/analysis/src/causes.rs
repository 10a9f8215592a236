//! What the holder or the peer did while a thread waited for it, summed over the whole run, and
//! followed on to whatever that one waited for.

use crate::{
    history::History,
    kinds::{owned_blocker, resource_of},
    needs::{Need, Needs},
    parts::Part,
    select::Activity,
    sites::Site,
};
use rustc_hash::FxHashMap;
use sample_profile::{Blocker, Owner, Resource, StackId, ThreadId, WaitId};
use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

/// The most owners followed, one behind the other.
const MAX_DEPTH: usize = 8;
/// A cause is followed further if it has one part in this many of the time that is explained.
const FOLLOWED: u64 = 20;
/// The most samples and waits looked at in all. Past it, causes stay unknown.
const MAX_WORK: usize = 20_000_000;

/// How a cause stands to the thread that waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Relation {
    /// It holds the lock.
    Holder,
    /// It is the other end of the pipe, the child, the joined thread, or the pool's sync thread.
    Peer,
}

/// One thing that the threads of one program did while they were waited for.
#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    pub relation: Relation,
    /// The waiters' time that passed so.
    pub ns: u64,
    pub conduct: Conduct,
    /// What it waited for in turn, heaviest first.
    pub causes: Vec<Cause>,
}

/// What is known of a cause.
#[derive(Clone, Debug, PartialEq)]
pub enum Conduct {
    /// The owner was not sampled.
    Unsampled(Owner),
    /// It was seen in this function, doing the same in each part. The parts are heaviest first.
    Seen { site: Site, parts: Vec<Part> },
}

/// Rounds in which `weight` threads were in a wait.
#[derive(Clone, Debug)]
pub(crate) struct Demand {
    pub wait: WaitId,
    pub rounds: Range<u64>,
    pub weight: f64,
}

/// What an owner did during a demand.
struct Sighting {
    part: Part,
    /// For a wait, its rounds within the demand.
    rounds: Range<u64>,
}

/// What the owners did, in the waiters' time.
#[derive(Default)]
struct Tally<'p> {
    seen: FxHashMap<(Relation, ThreadId, StackId, Activity), (f64, Vec<Demand>)>,
    unsampled: FxHashMap<(Relation, &'p Owner), f64>,
}

pub(crate) struct Tracer<'a, 'p> {
    history: &'a History<'a, 'p>,
    needs: &'a Needs<'a>,
    work: usize,
}

impl<'a, 'p> Tracer<'a, 'p> {
    pub fn new(history: &'a History<'a, 'p>, needs: &'a Needs<'a>) -> Self {
        Self { history, needs, work: 0 }
    }

    /// The causes of some waits, heaviest first. Their times add up to no more than the waits'.
    pub fn explain(&mut self, demands: &[Demand]) -> Vec<Cause> {
        self.follow(demands, &mut Vec::new(), 0)
    }

    /// `behind` is the blockers that led here, and `least_ns` the least that is worth following.
    fn follow(
        &mut self,
        demands: &[Demand],
        behind: &mut Vec<Vec<&'p Blocker>>,
        least_ns: u64,
    ) -> Vec<Cause> {
        let profile = self.history.selection.profile;
        let mut by_blocker = FxHashMap::<&Blocker, Vec<&Demand>>::default();
        for demand in demands {
            if let Some(blocker) = owned_blocker(&profile.waits[demand.wait]) {
                by_blocker.entry(blocker).or_default().push(demand);
            }
        }
        by_blocker.retain(|blocker, _| !behind.iter().any(|level| level.contains(blocker)));
        let mut tally = Tally::default();
        for (blocker, demands) in &by_blocker {
            for (rounds, weight) in flatten(demands) {
                self.weigh(blocker, rounds, weight, &mut tally);
            }
        }
        let mut causes = self.merge(tally);
        let explained = causes.iter().fold(0u64, |sum, (cause, _)| sum.saturating_add(cause.ns));
        let least_ns = least_ns.max(explained / FOLLOWED);
        // Only a few blockers make a cycle, and the depth bounds the rest.
        behind.push(by_blocker.into_keys().take(MAX_DEPTH).collect());
        for (cause, demands) in &mut causes {
            if cause.ns >= least_ns && behind.len() < MAX_DEPTH {
                cause.causes = self.follow(demands, behind, least_ns);
            }
        }
        behind.pop();
        causes.into_iter().map(|(cause, _)| cause).collect()
    }

    /// Shares out some rounds among what the owners did in them.
    fn weigh(&mut self, blocker: &'p Blocker, rounds: Range<u64>, weight: f64, to: &mut Tally<'p>) {
        let history = self.history;
        let length = history.selection.round_ns(rounds.end - rounds.start) as f64;
        let relation = match blocker.resource {
            Resource::Pipe | Resource::Child | Resource::Join => Relation::Peer,
            Resource::PoolSync | Resource::WriteThrottle => Relation::Peer,
            _ => Relation::Holder,
        };
        let (mut sightings, mut threads) = (Vec::new(), 0);
        for &thread in blocker.owners.iter().flat_map(|owner| history.candidates(owner)) {
            if self.work > MAX_WORK {
                return;
            }
            let before = sightings.len();
            self.sight(thread, blocker, &rounds, &mut sightings);
            self.work += 1 + sightings.len() - before;
            threads += usize::from(sightings.len() > before);
        }
        // Of several that could end the wait, those at work are the ones that will.
        let effort = sightings.iter().map(|seen| seen.part.effort(self.needs)).max();
        let unsampled = blocker.owners.iter().find(|owner| history.candidates(owner).is_empty());
        if let Some(owner) = unsampled.filter(|_| effort < Some(Need::Needed)) {
            *to.unsampled.entry((relation, owner)).or_default() += length * weight;
            return;
        }
        if threads > 1 {
            sightings.retain(|seen| Some(seen.part.effort(self.needs)) == effort);
        }
        let seen: f64 = sightings.iter().map(|seen| seen.part.ns as f64).sum();
        let weight = weight * (length / seen).min(1.0);
        for Sighting { part, rounds } in sightings {
            let key = (relation, part.thread, part.stack, part.activity);
            let (ns, demands) = to.seen.entry(key).or_default();
            *ns += part.ns as f64 * weight;
            if let Activity::Waiting(wait) = part.activity {
                demands.push(Demand { wait, rounds, weight });
            }
        }
    }

    /// Adds what a thread did in some rounds, but for waiting for `blocker` itself: then it is a
    /// fellow waiter, or the lock has changed hands since its owner was read.
    fn sight(
        &self,
        thread: ThreadId,
        blocker: &Blocker,
        within: &Range<u64>,
        into: &mut Vec<Sighting>,
    ) {
        let (history, selection) = (self.history, self.history.selection);
        let is_same = |other: &Blocker| {
            other == blocker
                || (blocker.address != 0
                    && blocker.resource != Resource::Pipe
                    && (other.resource, other.address) == (blocker.resource, blocker.address))
        };
        let sighting = |stack, activity, ns, rounds| Sighting {
            part: Part { thread, stack, activity, ns },
            rounds,
        };
        for span in history.spans_in(thread, within) {
            if !history.blocker(span).is_some_and(is_same) {
                let rounds = span.first_round.max(within.start)..span.end_round.min(within.end);
                let ns = selection.round_ns(rounds.end.saturating_sub(rounds.start));
                into.push(sighting(span.stack, Activity::Waiting(span.wait), ns, rounds));
            }
        }
        let (samples, ns) = (history.samples_in(thread, within), selection.achieved_ns());
        let samples = samples.iter().filter(|sample| sample.probe == selection.probe);
        into.extend(samples.map(|one| sighting(one.stack, Activity::Running(one.mode), ns, 0..0)));
    }

    /// Adds up the threads of one program that did the same in one function.
    fn merge(&self, tally: Tally<'_>) -> Vec<(Cause, Vec<Demand>)> {
        let (profile, sites) = (self.history.selection.profile, &self.needs.sites);
        let mut groups = BTreeMap::<_, (Vec<Part>, Vec<Demand>)>::new();
        for ((relation, thread, stack, activity), (ns, demands)) in tally.seen {
            let doing = match activity {
                Activity::Running(_) => None,
                Activity::Waiting(wait) => {
                    let wait = &profile.waits[wait];
                    let object = (resource_of(wait), &wait.mount, &wait.pool, &wait.device);
                    Some((wait.state, wait.syscall.as_ref().unwrap_or(&wait.message), object))
                }
            };
            let key = (relation, &profile.process_of(thread).name, sites.of(stack).function, doing);
            let group = groups.entry(key).or_default();
            group.0.push(Part { thread, stack, activity, ns: ns.round() as u64 });
            group.1.extend(demands);
        }
        let cause = |relation, ns, conduct| Cause { relation, ns, conduct, causes: Vec::new() };
        let mut causes = Vec::from_iter(groups.into_iter().map(|(key, (mut parts, demands))| {
            parts.sort_by_key(|part| (Reverse(part.ns), part.thread, part.stack, part.activity));
            let ns = Part::total(&parts);
            (cause(key.0, ns, Conduct::Seen { site: sites.of(parts[0].stack), parts }), demands)
        }));
        causes.extend(tally.unsampled.into_iter().map(|((relation, owner), ns)| {
            (cause(relation, ns.round() as u64, Conduct::Unsampled(owner.clone())), Vec::new())
        }));
        causes.sort_by_key(|(cause, _)| Reverse(cause.ns));
        causes
    }
}

/// Overlapping demands as disjoint ranges, so that a thousand waiters cost what one does.
fn flatten(demands: &[&Demand]) -> Vec<(Range<u64>, f64)> {
    let mut edges = Vec::with_capacity(2 * demands.len());
    for Demand { rounds, weight, .. } in demands {
        edges.extend([(rounds.start, 1, *weight), (rounds.end, -1, -weight)]);
    }
    edges.sort_by_key(|&(round, ..)| round);
    let (mut open, mut weight, mut ranges) = (0, 0.0, Vec::new());
    for pair in edges.windows(2) {
        let ((start, step, change), (end, ..)) = (pair[0], pair[1]);
        (open, weight) = (open + step, weight + change);
        ranges.extend((open > 0 && start < end).then_some((start..end, weight)));
    }
    ranges
}
