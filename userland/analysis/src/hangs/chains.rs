//! From each blocked thread, through the owners, to the thread at the root.

use super::{Chain, Deadlock, Root, Waiter};
use crate::{
    history::History,
    kinds::{LASTING_NS, is_hand_off, is_io, is_uninterruptible},
    needs,
    select::{Activity, Age, Selection},
    sites::Sites,
    sleeps::KernelSleep,
};
use rustc_hash::FxHashSet;
use sample_profile::{Resource, Span, ThreadId, WaitId, WaitState};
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

pub(super) fn find(
    history: &History<'_, '_>,
    sites: &Sites<'_>,
    deadlocks: &[Deadlock],
) -> Vec<Chain> {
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
        let is_hand_off = |link: &Waiter| is_hand_off(&selection.profile.waits[link.wait]);
        if !matches!(root, Root::Cycle(_)) {
            // A shell's wait must not swallow that of its child, which is the one to tell.
            let is_shell = is_hand_off(&head.waiters[0]);
            let links = through.iter().take_while(|link| !is_shell || is_hand_off(link));
            inner.extend(links.map(|link| (link.thread, link.wait)));
        }
        let blocked_ns = selection.round_ns(head.rounds);
        let (is_stuck, is_routine) = judge(selection, sites, &head.waiters[0], &through, root);
        let waiters = head.waiters;
        chains.push(Chain { waiters, through, root, blocked_ns, is_stuck, is_routine });
    }
    // A chain whose heads are all links of longer ones says nothing new.
    chains.retain(|chain| chain.waiters.iter().any(|w| !inner.contains(&(w.thread, w.wait))));
    chains.sort_by_key(|chain| (!chain.is_stuck, chain.is_routine, Reverse(chain.blocked_ns)));
    chains
}

/// Whether a chain is stuck, and whether it is routine.
fn judge(
    selection: &Selection<'_>,
    sites: &Sites<'_>,
    head: &Waiter,
    through: &[Waiter],
    root: Root,
) -> (bool, bool) {
    let profile = selection.profile;
    // Whether the root is in trouble, and whether a deadlock or a long wait of its own tells so.
    let (is_trouble, is_told) = match root {
        Root::Deadlock(thread) => (true, selection.examines(thread)),
        Root::Thread { thread, stack, activity: Activity::Waiting(wait), age } => {
            let wait = &profile.waits[wait];
            let is_idle = profile.process_of(thread).is_kernel
                && needs::kernel_sleep(sites, stack, wait) != KernelSleep::Working;
            let is_hung = is_io(wait) || (is_uninterruptible(wait) && !is_idle);
            // A child that reads a disk is at work, but under a lock each read holds others up.
            let is_hung =
                is_hung && (age.ns >= LASTING_NS || !is_hand_off(&profile.waits[head.wait]));
            (is_hung || wait.state == WaitState::Stopped, is_hung && selection.examines(thread))
        }
        _ => (false, false),
    };
    let wait = &profile.waits[head.wait];
    let is_routine = is_hand_off(wait)
        && match through.iter().find(|link| !is_hand_off(&profile.waits[link.wait])) {
            _ if matches!(root, Root::Cycle(_)) => false,
            Some(link) => selection.examines(link.thread),
            None => !is_trouble || is_told,
        };
    let is_hung = is_uninterruptible(wait) && !is_hand_off(wait);
    (!is_routine && head.age.ns >= LASTING_NS && (is_trouble || is_hung), is_routine)
}

fn heads<'h>(history: &'h History<'_, '_>) -> impl Iterator<Item = Head<'h>> {
    let selection = history.selection;
    let length = |span: &Span| span.end_round - span.first_round;
    let mut by_thread = BTreeMap::<(WaitId, ThreadId), (u64, &Span, Waiter)>::new();
    for span in history.blocked() {
        let new = Waiter::new(selection, span);
        let (rounds, longest, oldest) =
            by_thread.entry((span.wait, span.thread)).or_insert((0, span, new));
        *rounds = rounds.saturating_add(length(span));
        *longest = if length(span) >= length(longest) { span } else { longest };
        *oldest = if new.age >= oldest.age { new } else { *oldest };
    }
    let enough = selection.rounds.end.saturating_sub(selection.rounds.start) / SHARE;
    let mut heads = BTreeMap::<WaitId, Head<'h>>::new();
    for (rounds, span, oldest) in by_thread.into_values() {
        let has_just_stuck = oldest.is_current && oldest.age.ns >= LASTING_NS;
        if rounds < enough && !has_just_stuck {
            continue;
        }
        let head = heads.entry(span.wait).or_insert(Head {
            waiters: Vec::new(),
            rounds: 0,
            longest: span,
        });
        head.waiters.push(oldest);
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
        through.push(Waiter::new(selection, next));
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
