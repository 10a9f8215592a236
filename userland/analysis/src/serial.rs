//! The time in which a parallel job has only one process at work. No wait shows that: the parent
//! waits for its children either way, and the processes that could run do not exist yet.

use crate::{
    causes::{Cause, Tracer},
    history::History,
    kinds::resource_of,
    needs::{Need, Purpose},
    select::Activity,
    waits::WaitGroup,
};
use rustc_hash::FxHashSet;
use sample_profile::{Resource, ThreadId, WaitState};
use std::{
    collections::{BTreeMap, btree_map::Entry},
    ops::Range,
};

/// A job's width is what it keeps up for one part in this many of the time range.
const WIDE: u64 = 20;

#[derive(Debug, Default)]
pub struct Serial {
    /// The time with one process at work; 0 if the selection is no parallel job.
    pub ns: u64,
    /// How many processes were at work in its parallel part.
    pub width: u64,
    /// What that one did, heaviest first.
    pub causes: Vec<Cause>,
}

impl Serial {
    pub(crate) fn new(
        history: &History<'_, '_>,
        waits: &[WaitGroup],
        tracer: &mut Tracer<'_, '_>,
    ) -> Self {
        let (selection, profile) = (history.selection, history.selection.profile);
        let is_parent =
            |group: &WaitGroup| resource_of(&profile.waits[group.wait]) == Some(Resource::Child);
        let round_ns = selection.round_ns(1);
        let sees_all =
            profile.run.probes.get(usize::from(selection.probe)).is_none_or(|it| it.every_cpu);
        if profile.run.whole_system
            || !waits.iter().any(is_parent)
            || !sees_all
            || selection.sample_ns > round_ns
        {
            return Self::default();
        }
        let (mut lone, mut widths) = (Vec::new(), BTreeMap::<usize, u64>::new());
        let mut at_work = BTreeMap::<u32, i64>::new();
        let edges = edges(history, waits);
        for (number, &(round, pid, step)) in edges.iter().enumerate() {
            *at_work.entry(pid).or_default() += step;
            if let Entry::Occupied(count) = at_work.entry(pid)
                && *count.get() == 0
            {
                count.remove();
            }
            let end = edges.get(number + 1).map_or(round, |next| next.0);
            *widths.entry(at_work.len()).or_default() += end - round;
            let only = at_work.keys().next().filter(|_| at_work.len() == 1 && end > round);
            lone.extend(only.map(|&pid| (pid, round..end)));
        }
        let (mut rounds, enough) = (0, selection.duration_ns() / WIDE / round_ns.max(1));
        let width = widths.into_iter().rev().find(|&(_, length)| {
            rounds += length;
            rounds > enough
        });
        let Some((width @ 2.., _)) = width else { return Self::default() };
        let ns = selection.round_ns(lone.iter().map(|(_, rounds)| rounds.end - rounds.start).sum());
        Self { ns, width: width as u64, causes: tracer.observe(lone.into_iter()) }
    }
}

/// The rounds at which a thread of a process begins (1) or ceases (-1) to be at work, in order.
/// One that is held up counts, since a finding of its own tells of that.
fn edges(history: &History<'_, '_>, waits: &[WaitGroup]) -> Vec<(u64, u32, i64)> {
    let (selection, profile) = (history.selection, history.selection.profile);
    let counts = |group: &&WaitGroup| group.need == Need::Needed || group.purpose == Purpose::Timer;
    let parts = waits.iter().filter(counts).flat_map(|group| &group.parts);
    let counted = FxHashSet::from_iter(parts.map(|part| (part.thread, part.stack, part.activity)));
    let mut edges = Vec::new();
    let mut add = |thread: ThreadId, rounds: Range<u64>| {
        let pid = profile.process_of(thread).pid;
        edges.extend([(rounds.start, pid, 1), (rounds.end, pid, -1)]);
    };
    for span in selection.spans() {
        if profile.waits[span.wait].state == WaitState::Runnable
            || counted.contains(&(span.thread, span.stack, Activity::Waiting(span.wait)))
        {
            add(span.thread, span.first_round..span.end_round);
        }
    }
    for sample in selection.samples() {
        let round = sample.time_ns / profile.run.interval_ns.max(1);
        add(sample.thread, round..round + 1);
    }
    edges.sort_unstable();
    edges
}
