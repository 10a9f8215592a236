//! From each blocked thread, through the owners, to the thread at the root.

use super::{Chain, Deadlock, History, LASTING_NS, Root, Waiter};
use crate::{
    kinds,
    select::{Activity, Age},
};
use rustc_hash::FxHashSet;
use sample_profile::{Profile, Resource, Span, ThreadId, WaitId, WaitState};
use std::{cmp::Reverse, collections::BTreeMap};

/// A thread heads a chain if it spent at least one part in this many of the time on one wait.
const SHARE: u64 = 10;
/// The most owners followed from one thread.
const MAX_LENGTH: usize = 1_000;
/// The most followed in all, beyond a few for each chain, which bounds time and memory.
const MAX_LINKS: usize = 1_000_000;

/// The threads that have one wait in common.
struct Head<'h> {
    waiters: Vec<Waiter>,
    rounds: u64,
    /// The chain is followed in the last round of this, the longest of their spans.
    longest: &'h Span,
}

pub(super) fn find(history: &History<'_, '_>, deadlocks: &[Deadlock]) -> Vec<Chain> {
    let selection = history.selection;
    let members = deadlocks.iter().flat_map(|deadlock| &deadlock.members);
    let deadlocked = FxHashSet::from_iter(members.map(|member| (member.thread, member.wait)));
    let mut inner = deadlocked.clone();
    let (mut chains, mut budget) = (Vec::new(), MAX_LINKS);
    for mut head in heads(history) {
        if head.waiters.iter().all(|waiter| inner.contains(&(waiter.thread, waiter.wait))) {
            continue;
        }
        head.waiters.retain(|waiter| !deadlocked.contains(&(waiter.thread, waiter.wait)));
        head.waiters.sort_by_key(|waiter| Reverse(waiter.age));
        let (through, root) =
            follow(history, head.longest, &deadlocked, budget.clamp(8, MAX_LENGTH));
        budget = budget.saturating_sub(through.len());
        if !matches!(root, Root::Cycle(_)) {
            inner.extend(through.iter().map(|link| (link.thread, link.wait)));
        }
        let blocked_ns = selection.round_ns(head.rounds);
        let links = head.waiters.iter().take(1).chain(&through);
        let is_routine = is_routine(selection.profile, links, root);
        chains.push(Chain { waiters: head.waiters, through, root, blocked_ns, is_routine });
    }
    // A chain whose heads are all links of longer ones says nothing new.
    chains.retain(|chain| chain.waiters.iter().any(|w| !inner.contains(&(w.thread, w.wait))));
    chains.sort_by_key(|chain| (chain.is_routine, Reverse(chain.blocked_ns)));
    chains
}

fn is_routine<'w>(profile: &Profile, links: impl Iterator<Item = &'w Waiter>, root: Root) -> bool {
    let is_stuck = match root {
        Root::Deadlock(_) | Root::Cycle(_) => true,
        Root::Thread { activity: Activity::Waiting(wait), .. } => {
            let wait = &profile.waits[wait];
            wait.state == WaitState::Stopped || kinds::is_uninterruptible(wait)
        }
        _ => false,
    };
    let mut blockers = links.filter_map(|link| profile.waits[link.wait].blocker.as_ref());
    !is_stuck
        && blockers.all(|blocker| {
            matches!(blocker.resource, Resource::Join | Resource::Child | Resource::Pipe)
        })
}

fn heads<'h>(history: &'h History<'_, '_>) -> impl Iterator<Item = Head<'h>> {
    let selection = history.selection;
    let length = |span: &Span| span.end_round - span.first_round;
    let mut by_thread = BTreeMap::<(WaitId, ThreadId), (u64, &Span)>::new();
    for span in history.blocked() {
        let (rounds, longest) = by_thread.entry((span.wait, span.thread)).or_insert((0, span));
        *rounds = rounds.saturating_add(length(span));
        *longest = if length(span) >= length(longest) { span } else { longest };
    }
    let enough = selection.rounds.end.saturating_sub(selection.rounds.start) / SHARE;
    let mut heads = BTreeMap::<WaitId, Head<'h>>::new();
    for (rounds, span) in by_thread.into_values() {
        let has_just_stuck =
            span.end_round == selection.rounds.end && selection.age_of(span).ns >= LASTING_NS;
        if rounds < enough && !has_just_stuck {
            continue;
        }
        let head = heads.entry(span.wait).or_insert(Head {
            waiters: Vec::new(),
            rounds: 0,
            longest: span,
        });
        head.waiters.push(Waiter::new(span, selection.age_of(span)));
        head.rounds = head.rounds.saturating_add(rounds);
        head.longest = if length(span) > length(head.longest) { span } else { head.longest };
    }
    heads.into_values()
}

fn follow(
    history: &History<'_, '_>,
    first: &Span,
    deadlocked: &FxHashSet<(ThreadId, WaitId)>,
    most: usize,
) -> (Vec<Waiter>, Root) {
    let selection = history.selection;
    // The end of a wait is often the end of its cause, so look at its middle.
    let round = match first.end_round == selection.rounds.end {
        true => first.end_round - 1,
        false => first.first_round.midpoint(first.end_round - 1),
    };
    let (mut through, mut span) = (Vec::new(), first);
    let mut seen = FxHashSet::from_iter([first.thread]);
    let root = loop {
        let Some(blocker) = history.blocker(span) else { break Root::Unknown };
        let thread = match &blocker.owners[..] {
            [] => break Root::Unknown,
            [owner] if through.len() < most => {
                let mut threads = history.threads_of(owner, round);
                match (threads.next(), threads.next()) {
                    (Some(thread), None) => thread,
                    // A child ends when its main thread does, which has the lowest id as a rule.
                    (Some(_), _) if blocker.resource == Resource::Child => {
                        let tid = |thread: &ThreadId| selection.profile.threads[*thread].tid;
                        let main = history
                            .threads_of(owner, round)
                            .min_by_key(|t| (tid(t) != owner.pid, tid(t)));
                        let Some(main) = main else { break Root::Owners };
                        main
                    }
                    _ => break Root::Owners,
                }
            }
            _ => break Root::Owners,
        };
        let Some(next) = history.span_at(thread, round) else {
            break unblocked(history, thread, round);
        };
        let age = selection.age_of(next);
        if deadlocked.contains(&(thread, next.wait)) {
            break Root::Deadlock(thread);
        } else if !seen.insert(thread) {
            break Root::Cycle(thread);
        } else if history.blocker(next).is_none() {
            let activity = Activity::Waiting(next.wait);
            break Root::Thread { thread, stack: next.stack, activity, age };
        }
        through.push(Waiter::new(next, age));
        span = next;
    };
    (through, root)
}

/// The root for an owner that no sweep saw waiting in `round`: what it was last seen doing.
fn unblocked(history: &History<'_, '_>, thread: ThreadId, round: u64) -> Root {
    let span = history.last_span(thread, round);
    let woke = span.map_or(0, |span| history.selection.round_ns(span.end_round - 1));
    match (history.last_sample(thread, round).filter(|sample| sample.time_ns >= woke), span) {
        (Some(sample), _) => {
            let activity = Activity::Running(sample.mode);
            Root::Thread { thread, stack: sample.stack, activity, age: Age::default() }
        }
        (None, Some(span)) if history.blocker(span).is_none() => {
            let (activity, age) = (Activity::Waiting(span.wait), history.selection.age_of(span));
            Root::Thread { thread, stack: span.stack, activity, age }
        }
        _ => Root::Owners,
    }
}
