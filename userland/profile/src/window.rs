//! Keeping only the last part of a run, in fixed memory.

use crate::{
    Builder, Counts, Profile, Span, SweepCounts, TimerCounts,
    builder::{Indexes, Unwritten},
    compact::Copier,
    index::Index,
};
use std::collections::VecDeque;

/// Tables are compacted when they have doubled, and grown by this many rows.
const SLACK_ROWS: usize = 1 << 16;
/// A process with its mappings takes as much memory as about this many other rows.
const PROCESS_ROWS: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct Window {
    /// Past totals and their times, oldest first. A window's counts are a difference of two.
    pub history: VecDeque<(u64, Counts)>,
    rows_after_compaction: usize,
}

impl Builder {
    /// Forgets what is older than `window_ns`, so that memory stays fixed however long the run.
    /// Call it about once a second, and take the result with [`Self::window`]; such a builder
    /// cannot be streamed.
    ///
    /// If it returns true, the tables were compacted and **every id from before is void**.
    /// Process keys stay good.
    #[must_use = "ids are void after a compaction"]
    pub fn keep_last(&mut self, window_ns: u64) -> bool {
        let (start_ns, start_round) = self.window_start(window_ns);
        let profile = &mut self.profile;
        let window = self.window.get_or_insert_with(|| {
            let history = [(profile.time_ns.end, profile.counts.clone())].into();
            Window { history, ..Window::default() }
        });
        // Moving the samples down costs time, so let a part of a window pile up first.
        if start_ns - profile.time_ns.start > window_ns / 4 {
            (profile.time_ns.start, profile.rounds.start) = (start_ns, start_round);
            profile.samples.retain(|sample| sample.time_ns >= start_ns);
            profile.spans.retain(|span| span.end_round > start_round);
        }
        while window.history.get(1).is_some_and(|&(time, _)| time <= profile.time_ns.start) {
            window.history.pop_front();
        }
        let is_due = rows(profile) > 2 * window.rows_after_compaction + SLACK_ROWS;
        self.unwritten = Unwritten::default();
        if is_due {
            self.compact();
        }
        is_due
    }

    /// A copy of the last `window_ns` of the run. Its counts of what was kept are exact; its
    /// losses may reach up to a second further back.
    pub fn window(&self, window_ns: u64) -> Profile {
        let (start_ns, start_round) = self.window_start(window_ns);
        let mut copier = Copier::new(&self.profile, start_ns, start_round);
        let mut open = Vec::from_iter(self.open.values());
        open.sort_unstable_by_key(|span| span.thread);
        let open = Vec::from_iter(open.into_iter().map(|span| copier.span(span)));
        let mut profile = copier.finish();
        profile.close(open.into_iter());
        if start_ns > 0 {
            let mut history = self.window.iter().flat_map(|window| &window.history);
            let before = history.rfind(|&&(time, _)| time <= start_ns);
            profile.counts = counts_since(&profile, before.map(|(_, counts)| counts));
        }
        profile
    }

    /// A window begins with a round.
    fn window_start(&self, window_ns: u64) -> (u64, u64) {
        let Profile { run, time_ns, rounds, .. } = &self.profile;
        let round = time_ns.end.saturating_sub(window_ns) / run.interval_ns;
        let round = round.min(rounds.end).max(rounds.start);
        (round.saturating_mul(run.interval_ns), round)
    }

    fn compact(&mut self) {
        let old = &self.profile;
        let mut copier = Copier::new(old, old.time_ns.start, old.rounds.start);
        let open = self.open.values().map(|span| copier.span(span));
        self.open = open.map(|span: Span| (span.thread, span)).collect();
        for live in self.live.values_mut() {
            live.id = copier.process(live.id);
            let threads = live.threads.iter();
            live.threads =
                threads.filter_map(|(&tid, &id)| Some((tid, copier.copied_thread(id)?))).collect();
        }
        self.profile = copier.finish();
        let profile = &self.profile;
        self.indexes = Indexes {
            names: Index::of(&profile.names),
            images: Index::of(&profile.images),
            locations: Index::of(&profile.locations),
            frames: Index::of(&profile.frames),
            calls: Index::of(&profile.calls),
            stacks: Index::of(&profile.stacks),
            waits: Index::of(&profile.waits),
        };
        self.recent_chains = Default::default();
        self.window.get_or_insert_default().rows_after_compaction = rows(profile);
    }
}

fn rows(profile: &Profile) -> usize {
    let Profile { names, images, locations, frames, calls, stacks, threads, waits, .. } = profile;
    let code = names.len() + images.len() + locations.len() + frames.len() + calls.len();
    code + stacks.len() + threads.len() + waits.len() + PROCESS_ROWS * profile.processes.len()
}

/// The counts of a window, whose profile still has those of the whole run.
fn counts_since(window: &Profile, before: Option<&Counts>) -> Counts {
    let (now, before) = (&window.counts, before.cloned().unwrap_or_default());
    let mut timers = Vec::from_iter(now.timers.iter().enumerate().map(|(index, now)| {
        let before = before.timers.get(index).copied().unwrap_or_default();
        let other = now.other.saturating_sub(before.other);
        let dropped = now.dropped.saturating_sub(before.dropped);
        let missed = now.missed.saturating_sub(before.missed);
        TimerCounts { attempted: other + dropped + missed, kept: 0, other, dropped, missed }
    }));
    for sample in &window.samples {
        if let Some(timer) = timers.get_mut(usize::from(sample.probe)) {
            (timer.kept, timer.attempted) = (timer.kept + 1, timer.attempted + 1);
        }
    }
    let kept = window.spans.iter().map(|span| span.end_round - span.first_round).sum();
    let dropped = now.sweep.dropped.saturating_sub(before.sweep.dropped);
    let rounds = window.rounds.end - window.rounds.start;
    let missed_rounds =
        now.sweep.missed_rounds.saturating_sub(before.sweep.missed_rounds).min(rounds);
    let sweep = SweepCounts { rounds, missed_rounds, attempted: kept + dropped, kept, dropped };
    Counts::new(timers, sweep, now.dropped_events.saturating_sub(before.dropped_events))
}
