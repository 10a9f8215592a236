//! What the holder, the peer or the waker did while a thread waited for it, summed over the whole
//! run, and followed on to whatever that one waited for.

use crate::{
    descriptors::awaited,
    history::History,
    kinds::{is_timer, resource_of},
    leads::{Lead, Lock, Outside, Relation, lock_of},
    needs::{Needs, Purpose, is_for_lock},
    parts::{Effort, Part},
    select::Activity,
    sites::Site,
    sleeps,
};
use rustc_hash::{FxHashMap, FxHashSet};
use sample_profile::{Owner, Span, StackId, ThreadId, WaitId, WaitState, Waker};
use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

/// The most owners followed, one behind the other.
const MAX_DEPTH: usize = 8;
/// The most fellow waiters that a lock is traced back through, to the thread that held it.
const MAX_HANDOVERS: usize = 32;
/// The causes of more threads than this are not sought, if none of them is at work.
const CROWD: usize = 32;
/// A cause is followed further if it has one part in this many of the time that is explained.
const FOLLOWED: u64 = 20;
/// The most samples and waits looked at in all. Past it, causes stay unknown.
const MAX_WORK: usize = 20_000_000;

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

impl Cause {
    /// The threads' parts in it, if they were seen.
    pub fn parts(&self) -> &[Part] {
        match &self.conduct {
            Conduct::Seen { parts, .. } => parts,
            Conduct::Unsampled(_) | Conduct::Outside(_) => &[],
        }
    }

    /// The time of all the causes.
    pub fn total(causes: &[Self]) -> u64 {
        causes.iter().fold(0, |sum, cause| sum.saturating_add(cause.ns))
    }
}

/// What is known of a cause.
#[derive(Clone, Debug, PartialEq)]
pub enum Conduct {
    /// The owner was not sampled.
    Unsampled(Owner),
    Outside(Outside),
    /// It was seen in this function, doing the same in each part. The parts are heaviest first.
    Seen {
        site: Site,
        parts: Vec<Part>,
    },
}

/// Rounds in which `weight` threads were in a wait.
#[derive(Clone, Debug)]
pub(crate) struct Demand {
    pub stack: StackId,
    pub wait: WaitId,
    pub waker: Option<Waker>,
    pub rounds: Range<u64>,
    pub weight: f64,
}

/// What a suspect did during a demand.
struct Testimony {
    part: Part,
    effort: Effort,
    /// For a wait, its part within the demand.
    span: Option<Span>,
}

type Deed = (Relation, ThreadId, StackId, Activity);

/// What the suspects did, in the waiters' time.
#[derive(Default)]
struct Tally {
    seen: FxHashMap<Deed, (f64, Vec<Demand>)>,
    unsampled: FxHashMap<(Relation, Owner), f64>,
    outside: BTreeMap<Outside, f64>,
    /// Times in which the waker was itself still in the queue for the lock.
    handed_over: Vec<Demand>,
}

/// The waits that led to a cause.
type Trail = Vec<FxHashSet<(StackId, WaitId)>>;

pub(crate) struct Tracer<'a, 'p> {
    history: &'a History<'a, 'p>,
    needs: &'a Needs<'a>,
    work: usize,
}

impl Demand {
    pub fn of(span: &Span, weight: f64) -> Self {
        let Span { stack, wait, waker, first_round, end_round, .. } = *span;
        Self { stack, wait, waker, rounds: first_round..end_round, weight }
    }
}

impl<'a, 'p> Tracer<'a, 'p> {
    pub fn new(history: &'a History<'a, 'p>, needs: &'a Needs<'a>) -> Self {
        Self { history, needs, work: 0 }
    }

    /// The causes of some waits, heaviest first. Their times add up to no more than the waits'.
    pub fn explain(&mut self, demands: &[Demand]) -> Vec<Cause> {
        self.follow(demands, &mut Trail::new(), 0)
    }

    /// What some processes did, each in its rounds.
    pub fn observe(&mut self, stretches: impl Iterator<Item = (u32, Range<u64>)>) -> Vec<Cause> {
        let mut tally = Tally::default();
        for (pid, rounds) in stretches {
            let (relation, suspects) = (Relation::Peer, vec![Owner { pid, ..Owner::default() }]);
            self.weigh(
                &Lead::Suspects { relation, suspects, lock: None },
                None,
                (rounds, 1.0),
                &mut tally,
            );
        }
        self.conclude(tally, &mut Trail::new(), 0)
    }

    fn follow(&mut self, demands: &[Demand], trail: &mut Trail, least_ns: u64) -> Vec<Cause> {
        let is_new = |it: &&Demand| !trail.iter().any(|level| level.contains(&(it.stack, it.wait)));
        let mut tally = Tally {
            handed_over: demands.iter().filter(is_new).cloned().collect(),
            ..Tally::default()
        };
        for _ in 0..MAX_HANDOVERS {
            let demands = std::mem::take(&mut tally.handed_over);
            for ((lead, queue), demands) in self.leads(&demands) {
                for stretch in flatten(&demands) {
                    self.weigh(&lead, queue, stretch, &mut tally);
                }
            }
        }
        trail.push(demands.iter().map(|demand| (demand.stack, demand.wait)).collect());
        let causes = self.conclude(tally, trail, least_ns);
        trail.pop();
        causes
    }

    /// Follows the causes that have at least `least_ns`.
    fn conclude(&mut self, tally: Tally, trail: &mut Trail, least_ns: u64) -> Vec<Cause> {
        let mut causes = self.merge(tally);
        let explained = causes.iter().fold(0u64, |sum, (cause, _)| sum.saturating_add(cause.ns));
        let least_ns = least_ns.max(explained / FOLLOWED);
        for (cause, demands) in &mut causes {
            if cause.ns >= least_ns && trail.len() < MAX_DEPTH {
                cause.causes = self.follow(demands, trail, least_ns);
            }
        }
        causes.into_iter().map(|(cause, _)| cause).collect()
    }

    /// The demands of each lead. With a lock that only its wakers explain goes its stack: where
    /// each waiter sleeps on a semaphore of its own, nothing else tells a fellow waiter.
    fn leads<'d>(
        &self,
        demands: &'d [Demand],
    ) -> FxHashMap<(Lead, Option<StackId>), Vec<&'d Demand>> {
        let (profile, sites) = (self.history.selection.profile, &self.needs.sites);
        let mut alike = FxHashMap::<_, Vec<&Demand>>::default();
        demands
            .iter()
            .for_each(|it| alike.entry((it.stack, it.wait, it.waker)).or_default().push(it));
        let mut leads = FxHashMap::<_, Vec<&Demand>>::default();
        for ((stack, wait, waker), demands) in alike {
            // A timer needs no cause, and the interrupt that ends a wait for a disk is none.
            let (told, wait) = (&profile.waits[self.needs.told(stack, wait)], &profile.waits[wait]);
            let is_root = is_timer(told)
                || (waker == Some(Waker::Interrupt) && sleeps::is_for_device(profile, stack));
            let Some(lead) = Lead::of(wait, waker).filter(|_| !is_root) else { continue };
            let is_by_waker = matches!(lead, Lead::Suspects { relation: Relation::Waker, .. });
            let queue = (is_by_waker && is_for_lock(sites, stack, wait)).then_some(stack);
            leads.entry((lead, queue)).or_default().extend(demands);
        }
        leads
    }

    /// Shares out some rounds among what the suspects did in them.
    fn weigh(
        &mut self,
        lead: &Lead,
        queue: Option<StackId>,
        (rounds, weight): (Range<u64>, f64),
        to: &mut Tally,
    ) {
        let history = self.history;
        let mut left = history.selection.round_ns(rounds.end - rounds.start) as f64;
        let (relation, suspects, lock) = match lead {
            Lead::Outside(outside) => {
                *to.outside.entry(outside.clone()).or_default() += left * weight;
                return;
            }
            Lead::Suspects { relation, suspects, lock } => (*relation, suspects, *lock),
        };
        let mut sightings = Vec::new();
        for &thread in suspects.iter().flat_map(|suspect| history.candidates(suspect)) {
            if self.work > MAX_WORK {
                return;
            }
            let before = sightings.len();
            self.sight(thread, lock, &rounds, &mut sightings);
            self.work += 1 + sightings.len() - before;
        }
        // A fellow waiter is no cause. It got the lock later, or has lost it since it was read.
        let is_fellow = |seen: &mut Testimony| {
            let Some(span) = seen.span else { return false };
            let wait = &history.selection.profile.waits[span.wait];
            let is_queued =
                || self.needs.purpose(span.thread, span.stack, span.wait) == Purpose::Progress;
            (lock.is_some() && lock_of(wait) == lock) || (queue == Some(span.stack) && is_queued())
        };
        for fellow in sightings.extract_if(.., is_fellow).filter(|_| relation == Relation::Waker) {
            to.handed_over.extend(fellow.span.map(|span| Demand::of(&span, weight)));
            left -= fellow.part.ns as f64;
        }

        // Those at work take the time first, and the others what they leave.
        sightings.sort_by_key(|seen| Reverse(seen.effort));
        let unsampled = suspects.iter().find(|suspect| history.candidates(suspect).is_empty());
        let may_lead_on = |span: &Span| {
            let wait = &history.selection.profile.waits[span.wait];
            span.waker.is_some() || wait.blocker.is_some() || !wait.descriptors.is_empty()
        };
        for tier in sightings.chunk_by(|a, b| a.effort == b.effort) {
            if left <= 0.0 || (unsampled.is_some() && tier[0].effort < Effort::AtWork) {
                break;
            }
            let seen: f64 = tier.iter().map(|seen| seen.part.ns as f64).sum();
            let weight = weight * (left / seen).min(1.0);
            left -= seen;
            // Keeping a crowd's waits for each demand would take their product in memory.
            let threads = tier.chunk_by(|a, b| a.part.thread == b.part.thread).count();
            let is_followed = tier[0].effort == Effort::AtWork || threads <= CROWD;
            for Testimony { part, span, .. } in tier {
                let key = (relation, part.thread, part.stack, part.activity);
                let (ns, demands) = to.seen.entry(key).or_default();
                *ns += part.ns as f64 * weight;
                let span = span.filter(|span| is_followed && may_lead_on(span));
                demands.extend(span.map(|span| Demand::of(&span, weight)));
            }
        }
        if let Some(owner) = unsampled.filter(|_| left > 0.0) {
            *to.unsampled.entry((relation, owner.clone())).or_default() += left * weight;
        }
    }

    /// Adds what a thread did in some rounds, but for spinning on `lock`.
    fn sight(
        &self,
        thread: ThreadId,
        lock: Option<Lock>,
        within: &Range<u64>,
        into: &mut Vec<Testimony>,
    ) {
        let (history, selection) = (self.history, self.history.selection);
        let sighting = |stack, activity, ns, span| {
            let part = Part { thread, stack, activity, ns };
            Testimony { part, effort: part.effort(self.needs), span }
        };
        for span in history.spans_in(thread, within) {
            let (first_round, end_round) =
                (span.first_round.max(within.start), span.end_round.min(within.end));
            let ns = selection.round_ns(end_round.saturating_sub(first_round));
            let span = Span { first_round, end_round, ..*span };
            into.push(sighting(
                span.stack,
                Activity::Waiting(self.needs.told(span.stack, span.wait)),
                ns,
                Some(span),
            ));
        }
        let (samples, ns) = (history.samples_in(thread, within), selection.achieved_ns());
        let samples = samples.iter().filter(|sample| {
            let spun_for = sample.spin.and_then(|wait| lock_of(&selection.profile.waits[wait]));
            sample.probe == selection.probe && (lock.is_none() || spun_for != lock)
        });
        into.extend(samples.map(|one| sighting(one.stack, Activity::Running(one.mode), ns, None)));
    }

    /// Adds up the threads of one program that did the same in one function.
    fn merge(&self, tally: Tally) -> Vec<(Cause, Vec<Demand>)> {
        let (profile, sites) = (self.history.selection.profile, &self.needs.sites);
        let mut groups = BTreeMap::<_, (Vec<Part>, Vec<Demand>)>::new();
        for ((relation, thread, stack, activity), (ns, demands)) in tally.seen {
            let doing = match activity {
                Activity::Running(_) => None,
                Activity::Waiting(wait) => {
                    let wait = &profile.waits[wait];
                    let service = awaited(wait).next().map(|descriptor| descriptor.service());
                    let object =
                        (resource_of(wait), service, &wait.mount, &wait.pool, &wait.device);
                    let call = wait.syscall.as_ref().unwrap_or(&wait.message);
                    Some((
                        wait.state,
                        (wait.state != WaitState::Runnable).then_some((call, object)),
                    ))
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
        let unsampled = tally.unsampled.into_iter().map(|((relation, mut owner), ns)| {
            if owner.name.is_empty() {
                let mut processes = profile.processes.rows().iter().rev();
                owner
                    .name
                    .extend(processes.find(|it| it.pid == owner.pid).map(|it| it.name.as_str()));
            }
            (relation, ns, Conduct::Unsampled(owner))
        });
        let outside = tally.outside.into_iter().map(|(outside, ns)| {
            let is_peer = matches!(outside, Outside::Remote(_));
            (if is_peer { Relation::Peer } else { Relation::Waker }, ns, Conduct::Outside(outside))
        });
        causes.extend(unsampled.chain(outside).map(|(relation, ns, conduct)| {
            (cause(relation, ns.round() as u64, conduct), Vec::new())
        }));
        causes.retain(|(cause, _)| cause.ns > 0);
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
