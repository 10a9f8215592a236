//! Cycles of waits that last.
//!
//! Any one owner can end a wait, and any thread of an owning process. So a thread is stuck only
//! if all that could wake it are stuck too.

use super::{Deadlock, Waiter};
use crate::{history::History, kinds::LASTING_NS};
use rustc_hash::{FxHashMap, FxHashSet};
use sample_profile::{Span, ThreadId};
use std::{cmp::Reverse, collections::BTreeMap};

/// A cycle that broke up by itself, as timed locks do, counts only if it lasted this long.
const OVERCOME_NS: u64 = 5_000_000_000;
/// In a short run, a cycle counts if it fills the second half, and this many rounds.
const FEWEST_ROUNDS: u64 = 10;
/// The most owners looked at, which bounds time and memory.
const MAX_WORK: usize = 20_000_000;

struct Node<'h> {
    span: &'h Span,
    /// The nodes that could end this wait.
    wakers: Vec<usize>,
    /// The reverse.
    waiters: Vec<usize>,
    is_stuck: bool,
}

/// The deadlocks, and whether the search gave up.
pub(super) fn find(history: &History<'_, '_>) -> (Vec<Deadlock>, bool) {
    // A cycle is oldest in the last round of the wait that leaves it first.
    let mut starts = BTreeMap::<u64, Vec<&Span>>::new();
    for span in history.blocked().filter(|span| has_lasted(history, span, span.end_round - 1)) {
        starts.entry(span.end_round - 1).or_default().push(span);
    }
    let (mut found, mut work) = (Vec::new(), 0);
    let mut reported = FxHashSet::default();
    for (round, spans) in starts.into_iter().rev() {
        let mut nodes = explore(history, round, spans, &mut work);
        if work > MAX_WORK {
            break;
        }
        keep_cycles(&mut nodes);
        for cycle in split(&mut nodes) {
            let mut key = Vec::from_iter(cycle.iter().map(|span| (span.thread, span.wait)));
            key.sort_unstable();
            found.extend(judge(history, &cycle, round).filter(|_| reported.insert(key)));
        }
    }
    found.sort_by_key(|deadlock| Reverse(deadlock.age));
    (found, work > MAX_WORK)
}

fn has_lasted(history: &History<'_, '_>, span: &Span, round: u64) -> bool {
    let rounds = &history.selection.rounds;
    let seen = round + 1 - span.first_round;
    history.has_been_blocked(span, round + 1, LASTING_NS)
        || (is_at_end(history, round) && seen >= FEWEST_ROUNDS.max((rounds.end - rounds.start) / 2))
}

/// The last round may have been cut off in mid-sweep, so the one before it counts too.
fn is_at_end(history: &History<'_, '_>, round: u64) -> bool {
    history.selection.rounds.end - round <= 2
}

/// The graph of lasting waits that can be reached from `spans` in `round`.
fn explore<'h>(
    history: &'h History<'_, '_>,
    round: u64,
    spans: Vec<&'h Span>,
    work: &mut usize,
) -> Vec<Node<'h>> {
    let node = |span| Node { span, wakers: Vec::new(), waiters: Vec::new(), is_stuck: false };
    let mut places: FxHashMap<_, _> = spans.iter().map(|span| span.thread).zip(0..).collect();
    let mut nodes: Vec<Node<'h>> = spans.into_iter().map(node).collect();
    let mut next = 0;
    while next < nodes.len() && *work <= MAX_WORK {
        for span in stuck_wakers(history, nodes[next].span, round, work).unwrap_or_default() {
            let waker = *places.entry(span.thread).or_insert_with(|| {
                nodes.push(node(span));
                nodes.len() - 1
            });
            nodes[waker].waiters.push(next);
            nodes[next].wakers.push(waker);
            nodes[next].is_stuck = true;
        }
        next += 1;
    }
    nodes
}

/// The waits of all who could end this one, unless one of them may be free to do so.
fn stuck_wakers<'h>(
    history: &'h History<'_, '_>,
    span: &Span,
    round: u64,
    work: &mut usize,
) -> Option<Vec<&'h Span>> {
    let probes = &history.selection.profile.run.probes;
    let sees_every_thread = probes.is_empty() || probes.iter().any(|probe| probe.every_cpu);
    let mut wakers = Vec::new();
    for owner in &history.blocker(span)?.owners {
        *work += 1 + history.candidates(owner).len();
        if *work > MAX_WORK || (owner.tid.is_none() && !sees_every_thread) {
            return None;
        }
        let mut threads = history.threads_of(owner, round).peekable();
        threads.peek()?;
        // A process that holds both ends of a pipe may be waiting for its own signal handler.
        for thread in threads.filter(|&thread| owner.tid.is_some() || thread != span.thread) {
            let waker = history.span_at(thread, round)?;
            history.blocker(waker).filter(|_| has_lasted(history, waker, round))?;
            wakers.push(waker);
        }
    }
    Some(wakers)
}

/// Leaves `is_stuck` set only on the members of cycles that nothing outside can break.
fn keep_cycles(nodes: &mut [Node<'_>]) {
    let mut free = Vec::from_iter((0..nodes.len()).filter(|&node| !nodes[node].is_stuck));
    while let Some(node) = free.pop() {
        for waiter in std::mem::take(&mut nodes[node].waiters) {
            if std::mem::take(&mut nodes[waiter].is_stuck) {
                free.push(waiter);
            }
        }
    }
    // Threads that merely queue behind a cycle have nobody waiting for them, in the end.
    let stuck_waiters =
        |node: &Node<'_>| node.waiters.iter().filter(|&&w| nodes[w].is_stuck).count();
    let mut awaited = Vec::from_iter(nodes.iter().map(stuck_waiters));
    let mut queued =
        Vec::from_iter((0..nodes.len()).filter(|&n| nodes[n].is_stuck && awaited[n] == 0));
    while let Some(node) = queued.pop() {
        nodes[node].is_stuck = false;
        for &waker in &nodes[node].wakers {
            awaited[waker] -= 1;
            if awaited[waker] == 0 {
                queued.push(waker);
            }
        }
    }
}

/// The connected groups of stuck nodes, each in the order of its waits.
fn split<'h>(nodes: &mut [Node<'h>]) -> Vec<Vec<&'h Span>> {
    let mut cycles = Vec::new();
    for first in 0..nodes.len() {
        let (mut cycle, mut pending) = (Vec::new(), vec![first]);
        while let Some(node) = pending.pop() {
            if std::mem::take(&mut nodes[node].is_stuck) {
                cycle.push(nodes[node].span);
                pending.extend(nodes[node].waiters.iter().chain(&nodes[node].wakers));
            }
        }
        cycles.extend((!cycle.is_empty()).then_some(cycle));
    }
    cycles
}

fn judge(history: &History<'_, '_>, cycle: &[&Span], round: u64) -> Option<Deadlock> {
    let selection = history.selection;
    if cycle.iter().all(|span| span.end_round > round + 1) {
        return None;
    }
    let waiter = |span: &&Span| Waiter {
        age: selection.age_at(span, round + 1),
        ..Waiter::new(selection, span)
    };
    let mut members = Vec::from_iter(cycle.iter().map(waiter));
    let tid = |index: &usize| selection.profile.threads[members[*index].thread].tid;
    let lowest = (0..members.len()).min_by_key(tid)?;
    members.rotate_left(lowest);
    let age = members.iter().map(|member| member.age).min()?;
    let ended_ns = (!is_at_end(history, round)).then(|| selection.round_ns(round + 1));
    let was_killed = |thread: ThreadId, ended: u64| {
        let soon =
            ended.saturating_add(LASTING_NS / 5).max(selection.round_ns(round.saturating_add(3)));
        selection.profile.process_of(thread).end_ns.is_some_and(|end| end <= soon)
    };
    let lasts = ended_ns.is_none_or(|ended| {
        age.ns >= OVERCOME_NS || members.iter().any(|member| was_killed(member.thread, ended))
    });
    lasts.then_some(Deadlock { members, age, ended_ns })
}
