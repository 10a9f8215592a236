//! What a run kept and lost, and how punctual its timers were.

use crate::words;
use sample_analysis::{Selection, States, Truncated};
use sample_profile::{Profile, Run, TimerCounts, Truncation};

/// How one timer did over the whole profile.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Timer<'p> {
    /// The probe's name; `None` for the default sampler.
    pub probe: Option<&'p str>,
    pub interval_ns: u64,
    pub counts: TimerCounts,
    /// Firings a second on each CPU.
    pub rate_hz: f64,
    /// The median and the worst, where the system tells.
    pub lateness_ns: Option<(u32, u32)>,
}

pub(crate) fn timers(profile: &Profile) -> Vec<Timer<'_>> {
    let mut lateness = vec![Vec::new(); profile.run.timers()];
    for sample in &profile.samples {
        if let Some(all) = lateness.get_mut(usize::from(sample.probe)) {
            all.extend(sample.lateness_ns);
        }
    }
    let timer = |(index, mut lateness): (usize, Vec<u32>)| {
        let probe = profile.run.probes.get(index);
        let interval_ns = probe.map_or(profile.run.interval_ns, |probe| probe.interval_ns);
        let counts = profile.counts.timers.get(index).copied().unwrap_or_default();
        let fired =
            words::percent(counts.attempted.saturating_sub(counts.missed), counts.attempted);
        let (middle, worst) = (lateness.len() / 2, lateness.iter().copied().max());
        Timer {
            probe: probe.map(|probe| probe.name.as_str()),
            interval_ns,
            counts,
            rate_hz: fired / 100.0 * 1e9 / interval_ns.max(1) as f64,
            lateness_ns: worst.map(|worst| (*lateness.select_nth_unstable(middle).1, worst)),
        }
    };
    lateness.into_iter().enumerate().map(timer).collect()
}

/// A line for each kind of loss that the run had.
pub(crate) fn losses(profile: &Profile) -> Vec<String> {
    let mut lines = Vec::new();
    for (index, counts) in profile.counts.timers.iter().enumerate() {
        let probe = profile.run.probes.get(index);
        let of = probe.map(|probe| format!(" of {}", words::printable(&probe.name)));
        lines.extend(timer_losses(&profile.run, counts, &of.unwrap_or_default()));
    }
    let sweep = profile.counts.sweep;
    if sweep.dropped > 0 {
        lines.push(format!(
            "lost {} of {} samples of waiting threads ({:.1}%): dropped from a full buffer, or \
             the thread was busy",
            sweep.dropped,
            sweep.attempted,
            words::percent(sweep.dropped, sweep.attempted),
        ));
    }
    if sweep.missed_rounds > 0 {
        lines.push(format!(
            "missed {} of {} sweeps: short waits in those rounds are lost, longer ones still count",
            sweep.missed_rounds, sweep.rounds,
        ));
    }
    if profile.counts.dropped_events > 0 {
        lines.push(format!(
            "lost {} records of processes and mappings: some frames may have no file or name",
            profile.counts.dropped_events,
        ));
    }
    lines
}

/// A line for each way in which a timer lost samples, as a share of the target's time on CPU.
fn timer_losses(run: &Run, counts: &TimerCounts, of: &str) -> impl Iterator<Item = String> {
    let TimerCounts { attempted, other, dropped, missed, .. } = *counts;
    let line = |lost: u64, due: u64, what: &str, why: &str| {
        let share = words::percent(lost, due);
        (lost > 0).then(|| {
            format!(
                "lost {lost} of {due} {what}{of}, {share:.1}% of the target's time on CPU: {why}"
            )
        })
    };
    let of_target = attempted.saturating_sub(other);
    let (sampled, missed) = match run.os.as_str() {
        // perf_event's timers run only in the target. Its source adds a notice with the cure.
        "Linux" => (of_target, line(missed, of_target, "samples", "the timer did not fire")),
        // A CPU's timer misses a slot whatever runs there, so the target loses an even share.
        _ => {
            let why = "the timer fired too late; a lower rate loses fewer";
            (of_target.saturating_sub(missed), line(missed, attempted, "slots", why))
        }
    };
    let why = "the buffer was full; a lower rate, or a smaller --stack-bytes, loses fewer";
    line(dropped, sampled, "samples", why).into_iter().chain(missed)
}

/// The line for a capture file that ends before its recording did.
pub(crate) fn cut_short(profile: &Profile) -> Option<String> {
    profile.cut_short.then(|| {
        format!(
            "the recording was cut short (killed, out of space, or still running); this is its \
             first {}",
            words::duration(profile.duration_ns()),
        )
    })
}

/// What the user must be told whatever the format: a file cut short, and every loss.
/// The profile's own notices are not among these.
pub fn warnings(profile: &Profile) -> Vec<String> {
    cut_short(profile).into_iter().chain(losses(profile)).collect()
}

/// Lines that say what a count means, where that is not one round of everything.
pub(crate) fn scope(selection: &Selection<'_>) -> Vec<String> {
    let (run, filter) = (&selection.profile.run, &selection.filter);
    let mut lines = Vec::new();
    if let Some(probe) = run.probes.get(usize::from(selection.probe)) {
        let name = words::printable(&probe.name);
        let cpus = if probe.every_cpu { "" } else { ", which fires on one CPU" };
        let others = if run.probes.len() > 1 { "; --probe selects another" } else { "" };
        lines.push(format!("running samples are those of {name}{cpus}{others}"));
    }
    if selection.sample_ns != run.interval_ns && filter.state != States::Running {
        lines.push(format!(
            "waits were swept every {} and are rescaled to samples of {}",
            words::duration(run.interval_ns),
            words::duration(selection.sample_ns),
        ));
    }
    let mut limits = Vec::new();
    match filter.state {
        States::All if run.running_only => limits.push("running threads were recorded".to_owned()),
        States::All => {}
        States::Running => limits.push("running threads".to_owned()),
        States::Waiting => limits.push("waiting threads".to_owned()),
    }
    for (kind, wanted) in
        [("process", &filter.processes), ("thread", &filter.threads), ("jail", &filter.jails)]
    {
        if !wanted.is_empty() {
            limits.push(format!("{kind} {}", words::printable(&wanted.join(" or "))));
        }
    }
    if selection.time_ns.start > 0 || selection.time_ns != selection.profile.time_ns {
        let seconds = |ns: u64| ns as f64 / 1e9;
        let (from, to) = (seconds(selection.time_ns.start), seconds(selection.time_ns.end));
        limits.push(format!("from {from:.3} s to {to:.3} s of the run"));
    }
    lines.extend((!limits.is_empty()).then(|| format!("only {}", limits.join(", "))));
    lines
}

/// A line for each reason that stacks end early, with its share and its cure. Running and waiting
/// threads are counted apart, or a few idle ones would make any share look small.
pub(crate) fn truncations(selection: &Selection<'_>) -> Vec<String> {
    let mut lines = Vec::new();
    for (side, truncated) in
        [("running", Truncated::running(selection)), ("waiting", Truncated::waiting(selection))]
    {
        let line = |count: u64, what: &str| {
            let (share, of) = (words::percent(count, truncated.of), truncated.of);
            format!("{share:.1}% of {side} samples ({count} of {of}) have {what}")
        };
        lines.extend(truncated.reasons.iter().map(|&(reason, count)| {
            let kind = if reason == Truncation::NoTick { "no" } else { "a truncated" };
            line(count, &format!("{kind} stack: {}", why_truncated(reason, &selection.profile.run)))
        }));
        lines.extend(
            (truncated.kernel > 0).then(|| line(truncated.kernel, "a truncated kernel stack")),
        );
    }
    lines
}

fn why_truncated(reason: Truncation, run: &Run) -> String {
    let why = match reason {
        // perf_event has a limit of its own, which the default already reaches.
        Truncation::StackLimit if run.os == "Linux" => "it is deeper than the part that was copied",
        Truncation::StackLimit => {
            &format!("it is deeper than the {} bytes copied; raise --stack-bytes", run.stack_bytes)
        }
        Truncation::Unreadable => {
            "a part of it was paged out, lies on another stack, or changed before it was read"
        }
        Truncation::NoUnwindInfo => "some code has neither unwind tables nor frame pointers",
        Truncation::MissingRegister => "a register that the unwinder needs is not known",
        Truncation::BadFrame => "a frame is damaged or leads outside all code",
        Truncation::DepthLimit => "it has too many frames",
        Truncation::NoUserState => "the user registers could not be read",
        Truncation::NoTick => {
            "no timer fired in the thread, as when it ends first; --probe profile-4999 sees more"
        }
    };
    why.to_owned()
}
