//! The JSON report. `docs/formats.md` describes it.
//!
//! The large arrays are written one element at a time, so memory does not grow with the output.

mod findings;
pub(crate) mod hangs;
mod threads;

use crate::{accounting, findings::Teller, words::printable};
use sample_analysis::{CpuUse, Functions, Selection, Shares, States, Truncated};
use sample_profile::Jail;
use serde::Serialize;
use serde_json::{Value, json};
use std::io::{self, Write};
use threads::Frames;

/// Fields are only ever added within a version.
const VERSION: u32 = 1;
/// The most functions in `top_functions` by each of self and total time.
const TOP: usize = 100;

pub(crate) fn write(selection: &Selection<'_>, out: &mut dyn Write) -> io::Result<()> {
    let functions = Functions::new(selection.profile);
    let (teller, frames) = (Teller::new(selection, &functions), Frames::new(selection, &functions));
    write!(out, "{{\"version\":{VERSION}")?;
    let summary = CpuUse::new(selection, &functions);
    let parts = [
        run(selection),
        accounts(selection),
        cpu_use(selection, &summary, &functions),
        hangs::describe(&teller),
    ];
    for (key, value) in parts.iter().filter_map(Value::as_object).flatten() {
        write!(out, ",\n\"{key}\":{value}")?;
    }
    write_array("findings", findings::findings(&teller), out)?;
    write_array("waits", findings::waits(&teller), out)?;
    write_array("frames", frames.describe(), out)?;
    let processes =
        selection.processes().map(|(process, entries)| frames.process(process, entries));
    write_array("processes", processes, out)?;
    writeln!(out, "}}")
}

fn write_array(
    key: &str,
    elements: impl Iterator<Item = impl Serialize>,
    out: &mut dyn Write,
) -> io::Result<()> {
    write!(out, ",\n\"{key}\":[")?;
    for (index, element) in elements.enumerate() {
        out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        serde_json::to_writer(&mut *out, &element)?;
    }
    write!(out, "]")
}

/// A lazy sequence that serializes as an array.
struct Lazy<F>(F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for Lazy<F> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

/// Addresses are strings, because many readers of JSON round integers above 2^53.
fn hex(address: u64) -> String {
    format!("{address:#x}")
}

fn jail(jail: Option<&Jail>) -> Value {
    jail.map(|jail| json!({"id": jail.id, "name": printable(&jail.name)})).into()
}

fn run(selection: &Selection<'_>) -> Value {
    let (profile, run) = (selection.profile, &selection.profile.run);
    let probe = |probe: &sample_profile::Probe| json!({"name": printable(&probe.name), "interval_ns": probe.interval_ns});
    json!({
        "run": {
            "os": printable(&run.os),
            "host": printable(&run.host),
            "release": printable(&run.release),
            "machine": printable(&run.machine),
            "cpus": run.cpus,
            "started_unix_ms": run.started_unix_ns / 1_000_000,
            "stack_bytes": run.stack_bytes,
            "whole_system": run.whole_system,
            "command": run.command.as_deref().map(printable),
            "wakers": run.wakers,
        },
        "duration_ns": selection.duration_ns(),
        "interval_ns": run.interval_ns,
        "rounds": selection.rounds.end.saturating_sub(selection.rounds.start),
        "probes": Vec::from_iter(run.probes.iter().map(probe)),
        "selection": {
            "probe": run.probes.get(usize::from(selection.probe)).map(|probe| printable(&probe.name)),
            "sample_ns": selection.sample_ns,
            "achieved_ns": selection.achieved_ns(),
            "waits_rescaled": selection.sample_ns != run.interval_ns,
            "from_ns": selection.time_ns.start,
            "to_ns": selection.time_ns.end,
            "state": match selection.filter.state {
                States::All => "all",
                States::Running => "running",
                States::Waiting => "waiting",
            },
        },
        "total": selection.total(),
        "gaps": Vec::from_iter(profile.gaps.iter().map(|gap| json!({
            "at_ns": gap.at_ns,
            "from_unix_ms": gap.from_unix_ns / 1_000_000,
            "to_unix_ms": gap.to_unix_ns / 1_000_000,
            "clock_change": gap.is_clock_change,
        }))),
        "cut_short": profile.cut_short,
        "notices": Vec::from_iter(profile.notices.iter().map(|line| printable(line))),
        "warnings": accounting::warnings(profile),
    })
}

fn accounts(selection: &Selection<'_>) -> Value {
    let timer = |timer: accounting::Timer<'_>| {
        json!({
            "probe": timer.probe.map(printable),
            "interval_ns": timer.interval_ns,
            "attempted": timer.counts.attempted,
            "kept": timer.counts.kept,
            "other": timer.counts.other,
            "dropped": timer.counts.dropped,
            "missed": timer.counts.missed,
            "rate_hz": timer.rate_hz,
            "lateness_ns": timer.lateness_ns.map(|(median, max)| json!({"median": median, "max": max})),
        })
    };
    let cut = |truncated: Truncated| {
        let reasons = truncated.reasons.iter().map(|(reason, count)| (reason.name(), *count));
        json!({
            "of": truncated.of,
            "user": truncated.user(),
            "kernel": truncated.kernel,
            "reasons": Value::from_iter(reasons),
        })
    };
    let (counts, mut truncated) = (&selection.profile.counts, cut(Truncated::new(selection)));
    truncated["running"] = cut(Truncated::running(selection));
    truncated["waiting"] = cut(Truncated::waiting(selection));
    json!({
        "timers": Vec::from_iter(accounting::timers(selection.profile).into_iter().map(timer)),
        "sweep": {
            "rounds": counts.sweep.rounds,
            "missed_rounds": counts.sweep.missed_rounds,
            "attempted": counts.sweep.attempted,
            "kept": counts.sweep.kept,
            "dropped": counts.sweep.dropped,
        },
        "dropped_events": counts.dropped_events,
        "truncated": truncated,
    })
}

fn cpu_use(selection: &Selection<'_>, summary: &CpuUse<'_>, functions: &Functions<'_>) -> Value {
    let shares = |key: &str, value: Value, shares: &Shares| {
        let Shares { user, system, interrupt, idle, slots } = *shares;
        json!({
            key: value, "user": user, "system": system, "interrupt": interrupt, "idle": idle,
            "slots": slots,
        })
    };
    let mut totals = Vec::from_iter(summary.functions.iter().map(|row| row.total));
    totals.sort_unstable();
    let least_total = totals.iter().rev().nth(TOP).copied().unwrap_or(0);
    let top = summary.functions.iter().enumerate();
    let top = top.filter(|(rank, row)| *rank < TOP || row.total > least_total).map(|(_, row)| {
        let function = &functions[row.function];
        json!({
            "function": function.name,
            "image": function.image.map(|image| printable(&selection.profile.images[image].path)),
            "kernel": function.is_kernel,
            "self": row.own,
            "total": row.total,
        })
    });
    json!({
        "cpus": Vec::from_iter(summary.cpus.iter().map(|(cpu, s)| shares("cpu", json!(cpu), s))),
        "jails": Vec::from_iter(summary.jails.iter().map(|(j, s)| shares("jail", jail(*j), s))),
        "top_functions": Vec::from_iter(top),
    })
}
