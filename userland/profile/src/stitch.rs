//! Making one profile of segments from several runs, or with time missing between them.
//!
//! The time that is missing is left out, so that shares and rates are of the time recorded.

use crate::{Gap, Id, ImageId, Jail, Joiner, Process, ProcessId, Profile, Run, TimerCounts};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// Joins segments end to end, in the order given, with a [`Gap`] wherever the clock leaps. If
/// their rates differ, all are thinned to the lowest, with the samples of their first probes.
pub fn stitch(mut segments: Vec<Profile>) -> Option<Profile> {
    segments.retain(|segment| !segment.rounds.is_empty());
    let mut run = segments.last()?.run.clone();
    let is_like =
        |other: &Run| (other.interval_ns, &other.probes) == (run.interval_ns, &run.probes);
    let is_mixed = !segments.iter().all(|segment| is_like(&segment.run));
    if is_mixed {
        let longest = |it: &Profile| it.run.interval_ns.max(it.run.probe_interval_ns(0));
        (run.interval_ns, run.probes) = (segments.iter().map(longest).max()?, Vec::new());
        segments.iter_mut().for_each(|segment| thin(segment, run.interval_ns));
    }
    let first = segments.first()?;
    run.started_unix_ns = first.run.unix_ns(first.rounds.start.saturating_mul(run.interval_ns));
    run.clock_shift_ns = 0;
    run.whole_system = segments.iter().all(|segment| segment.run.whole_system);
    let cpus = BTreeSet::from_iter(segments.iter().flat_map(|it| it.run.cpus.iter().copied()));
    run.cpus = cpus.into_iter().collect();

    let mut start = Profile { run, ..Profile::default() };
    start.counts.timers = vec![TimerCounts::default(); start.run.timers()];
    if is_mixed {
        start.notice("the recordings differ in their rates, so all are thinned to the lowest");
    }
    let (mut joiner, mut seam, mut processes) =
        (Joiner::default(), Seam::default(), Processes::default());
    joiner.add(start);
    for mut segment in segments {
        seam.place(&mut segment);
        processes.identify(&mut segment);
        // A serial number means nothing outside its run.
        for id in (0..segment.images.len()).map(ImageId::from_index) {
            segment.images[id].serial = 0;
        }
        joiner.add(segment);
    }
    joiner.finish().map(|whole| Profile { gaps: seam.gaps, command_ended: false, ..whole })
}

/// Keeps what a run with rounds of `interval_ns`, and no probes, would have seen.
fn thin(segment: &mut Profile, interval_ns: u64) {
    let (round_ns, slot_ns) = (segment.run.interval_ns, segment.run.probe_interval_ns(0));
    let next_round = |number: u64, of_ns: u64| number.saturating_mul(of_ns).div_ceil(interval_ns);
    segment.samples.retain_mut(|sample| {
        let slot = sample.time_ns / slot_ns;
        let round = next_round(slot, slot_ns);
        sample.time_ns = sample.time_ns.max(round.saturating_mul(interval_ns));
        sample.probe == 0 && round < next_round(slot.saturating_add(1), slot_ns)
    });
    for span in &mut segment.spans {
        [span.first_round, span.end_round] =
            [span.first_round, span.end_round].map(|round| next_round(round, round_ns));
    }
    let [start, end] =
        [segment.rounds.start, segment.rounds.end].map(|it| next_round(it, round_ns));
    (segment.run.interval_ns, segment.run.probes) = (interval_ns, Vec::new());
    segment.counts.timers.truncate(1);
    segment.time_ns = start.saturating_mul(interval_ns)..end.saturating_mul(interval_ns);
    segment.rounds = start..end;
}

/// Where the segments so far end.
#[derive(Default)]
struct Seam {
    /// The run of the last, and its end in the rounds of that run.
    last: Option<(Run, u64)>,
    /// The first round since the last break, in its run and in the whole.
    stretch: (u64, u64),
    end_ns: u64,
    gaps: Vec<Gap>,
}

impl Seam {
    /// Moves a segment from the time of its run to that of the whole.
    fn place(&mut self, segment: &mut Profile) {
        let interval_ns = segment.run.interval_ns;
        let time = |round: u64| round.saturating_mul(interval_ns);
        let (run, rounds) = (&segment.run, &segment.rounds);
        let goes_on = self.last.as_ref().is_some_and(|(last, end)| {
            last.started_unix_ns == run.started_unix_ns && (rounds.start..=rounds.end).contains(end)
        });
        let at = self.end_ns.div_ceil(interval_ns);
        if !goes_on {
            self.stretch = (rounds.start, at);
        }
        if let Some((last, end)) = self.last.replace((run.clone(), rounds.end))
            && (!goes_on || last.clock_shift_ns != run.clock_shift_ns)
        {
            let from_unix_ns = last.unix_ns(time(end));
            let to_unix_ns = run.unix_ns(time(if goes_on { end } else { rounds.start }));
            let is_clock_change = goes_on || to_unix_ns.saturating_add(time(1)) < from_unix_ns;
            self.gaps.push(Gap { at_ns: time(at), from_unix_ns, to_unix_ns, is_clock_change });
        }

        let (own, whole) = self.stretch;
        segment.clip(own..u64::MAX);
        let round = |round: u64| round.saturating_sub(own).saturating_add(whole);
        let moment = |ns: u64| ns.saturating_sub(time(own)).saturating_add(time(whole));
        let shift_ns = time(whole).wrapping_sub(time(own)).cast_signed();
        segment.samples.iter_mut().for_each(|sample| sample.time_ns = moment(sample.time_ns));
        for span in &mut segment.spans {
            (span.first_round, span.end_round) = (round(span.first_round), round(span.end_round));
            span.since_ns = span.since_ns.saturating_add(shift_ns);
        }
        for id in (0..segment.processes.len()).map(ProcessId::from_index) {
            let process = &mut segment.processes[id];
            process.start_ns = moment(process.start_ns.min(segment.time_ns.end));
            process.end_ns = process.end_ns.filter(|&ns| ns <= segment.time_ns.end).map(moment);
        }
        segment.rounds = round(segment.rounds.start)..round(segment.rounds.end);
        segment.time_ns = moment(segment.time_ns.start)..moment(segment.time_ns.end);
        self.end_ns = self.end_ns.max(segment.time_ns.end).max(time(segment.rounds.end));
    }
}

/// What tells that a process of one run is that of the run before.
type Likeness = (u32, u32, String, Option<String>, Option<Jail>);

/// Gives the processes of all runs serial numbers of one series.
#[derive(Default)]
struct Processes {
    run: u64,
    /// By the serial number in that run: the one in the whole, and the start.
    known: FxHashMap<u64, (u64, u64)>,
    /// Those that outlived the last segment.
    alive: FxHashMap<Likeness, (u64, u64)>,
    count: u64,
}

impl Processes {
    fn identify(&mut self, segment: &mut Profile) {
        let likeness =
            |it: &Process| (it.pid, it.parent, it.name.clone(), it.path.clone(), it.jail.clone());
        let mut earlier = std::mem::take(&mut self.alive);
        if std::mem::replace(&mut self.run, segment.run.started_unix_ns) == self.run {
            earlier.clear();
        } else {
            self.known.clear();
        }
        for id in (0..segment.processes.len()).map(ProcessId::from_index) {
            let process = &mut segment.processes[id];
            let identity = *self.known.entry(process.serial).or_insert_with(|| {
                self.count += 1;
                earlier.remove(&likeness(process)).unwrap_or((self.count, process.start_ns))
            });
            (process.serial, process.start_ns) = identity;
            self.alive.extend(process.end_ns.is_none().then(|| (likeness(process), identity)));
        }
    }
}
