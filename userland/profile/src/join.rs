//! Making one profile of segments, or of the end of one.

use crate::{
    Counts, Id, Process, ProcessId, Profile, Sample, Span, Thread, ThreadId, import::Importer,
    tables::Tables,
};
use rustc_hash::FxHashMap;

/// Joins the segments of one run, in order. A wait that went on from one to the next is one span
/// again.
#[derive(Debug, Default)]
pub struct Joiner {
    /// A lone segment is the result as it is, and needs no index.
    first: Option<Profile>,
    joined: Option<Joined>,
}

#[derive(Debug)]
struct Joined {
    tables: Tables,
    processes: FxHashMap<u64, ProcessId>,
    threads: FxHashMap<(ProcessId, u32), ThreadId>,
    /// The place of each thread's last span.
    last_spans: FxHashMap<ThreadId, usize>,
}

impl Joiner {
    /// Adds the next segment.
    pub fn add(&mut self, segment: Profile) {
        self.joined = self.joined.take().or_else(|| self.first.take().map(Joined::new));
        match &mut self.joined {
            None => self.first = Some(segment),
            Some(joined) => {
                joined.tables.profile.add_totals(&segment);
                joined.import(&segment, 0);
            }
        }
    }

    /// The profile, unless there was no segment.
    pub fn finish(self) -> Option<Profile> {
        self.first.or(self.joined.map(|joined| joined.tables.profile))
    }
}

impl Profile {
    /// A copy of the part from `round` on, with only the stacks that it uses. `before` is the
    /// counts at about that time: what was kept is counted anew, and the losses are the difference.
    pub fn since(&self, round: u64, before: &Counts) -> Self {
        let start_ns = round.saturating_mul(self.run.interval_ns);
        let mut joined = Joined::new(Self {
            time_ns: start_ns.clamp(self.time_ns.start, self.time_ns.end)..self.time_ns.end,
            rounds: round.clamp(self.rounds.start, self.rounds.end)..self.rounds.end,
            counts: self.counts.combine(before, u64::saturating_sub),
            ..self.totals()
        });
        joined.import(self, round);
        let mut part = joined.tables.profile;
        for (probe, timer) in (0..).zip(&mut part.counts.timers) {
            let kept = part.samples.iter().filter(|sample| sample.probe == probe).count() as u64;
            (timer.attempted, timer.kept) =
                (timer.attempted.saturating_sub(timer.kept) + kept, kept);
        }
        let sweep = &mut part.counts.sweep;
        sweep.kept = part.spans.iter().map(|span| span.end_round - span.first_round).sum();
        (sweep.attempted, sweep.rounds) =
            (sweep.kept + sweep.dropped, part.rounds.end - part.rounds.start);
        sweep.missed_rounds = sweep.missed_rounds.min(sweep.rounds);
        part
    }
}

impl Joined {
    fn new(profile: Profile) -> Self {
        Self {
            processes: profile.processes.iter().map(|(id, row)| (row.serial, id)).collect(),
            threads: profile.threads.iter().map(|(id, row)| ((row.process, row.tid), id)).collect(),
            last_spans: profile.spans.iter().map(|span| span.thread).zip(0..).collect(),
            tables: Tables::new(profile),
        }
    }

    fn import(&mut self, from: &Profile, first_round: u64) {
        let start_ns = first_round.saturating_mul(from.run.interval_ns);
        let samples = from.samples.iter().filter(|sample| sample.time_ns >= start_ns);
        let spans = from.spans.iter().filter(|span| span.end_round > first_round);
        let mut importer = Importer::new(from, &mut self.tables);

        // What a later segment says of a process or a thread replaces what an earlier one did.
        let processes = Vec::from_iter(from.processes.iter().map(|(id, _)| {
            let (row, rows) = (importer.process(id), &mut importer.to.profile.processes);
            let new = || rows.push(Process::default());
            let id = *self.processes.entry(row.serial).or_insert_with(new);
            rows[id] = row;
            id
        }));
        let threads = Vec::from_iter(from.threads.rows().iter().map(|row| {
            let (process, rows) =
                (processes[row.process.index()], &mut importer.to.profile.threads);
            let new = || rows.push(Thread { process, tid: row.tid, name: String::new() });
            let id = *self.threads.entry((process, row.tid)).or_insert_with(new);
            rows[id].name.clone_from(&row.name);
            id
        }));

        for sample in samples {
            let thread = threads[sample.thread.index()];
            let stack = importer.stack(sample.stack);
            let spin = sample.spin.map(|wait| importer.wait(wait));
            importer.to.profile.samples.push(Sample { thread, stack, spin, ..*sample });
        }
        let earlier = importer.to.profile.spans.len();
        for span in spans {
            let span = Span {
                thread: threads[span.thread.index()],
                stack: importer.stack(span.stack),
                wait: importer.wait(span.wait),
                first_round: span.first_round.max(first_round),
                ..*span
            };
            let all = &mut importer.to.profile.spans;
            let goes_on = |&place: &usize| {
                let first_round = all[place].first_round;
                place < earlier
                    && all[place]
                        == Span { first_round, end_round: span.first_round, waker: None, ..span }
            };
            let place =
                self.last_spans.get(&span.thread).copied().filter(goes_on).unwrap_or_else(|| {
                    all.push(span);
                    all.len() - 1
                });
            (all[place].end_round, all[place].waker) = (span.end_round, span.waker);
            self.last_spans.insert(span.thread, place);
        }
    }
}
