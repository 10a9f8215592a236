//! What follows the summary: the run, and where its time on CPU went.

use super::function_and_file;
use crate::{
    accounting, phrases,
    words::{self, duration, percent, printable},
};
use sample_analysis::{CpuUse, FunctionCount, Functions, Selection, Shares, States};
use std::{
    borrow::Cow,
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
};

/// The rows in each list of the busiest.
const TOP: usize = 10;

pub(super) fn write_heading(selection: &Selection<'_>, out: &mut dyn Write) -> io::Result<()> {
    let (profile, run) = (selection.profile, &selection.profile.run);
    let mut field = |label: &str, lines: &[String]| {
        lines.iter().try_for_each(|line| writeln!(out, "{label:<11}{}", printable(line)))
    };
    let cpus = words::plural(run.cpus.len(), "CPU");
    let threads = words::plural(sample_analysis::by_thread(&selection.entries).count(), "thread");
    let rounds = selection.rounds.end.saturating_sub(selection.rounds.start);
    field("Host:", &[format!("{}, {cpus}", run.host)])?;
    field("Release:", &[format!("{} {} {}", run.os, run.release, run.machine)])?;
    field("Started:", &[words::date(run.started_unix_ns)])?;
    field("Duration:", &[format!("{}, {rounds} rounds", duration(selection.duration_ns()))])?;
    let achieved = match selection.achieved_ns() {
        ns if ns == selection.sample_ns => String::new(),
        ns => format!(" ({} achieved for running threads)", duration(ns)),
    };
    field("Interval:", &[duration(selection.sample_ns) + &achieved])?;
    field("Samples:", &[format!("{} of {threads}", selection.total())])?;
    field("Scope:", &accounting::scope(selection))?;
    match accounting::losses(profile) {
        losses if losses.is_empty() => field("Losses:", &["none".to_owned()])?,
        losses => field("Losses:", &losses)?,
    }
    field("Truncated:", &accounting::truncations(selection))?;
    field("Warning:", accounting::cut_short(profile).as_slice())?;
    field("Note:", &profile.notices)
}

pub(super) fn write_cpu_use(
    selection: &Selection<'_>,
    functions: &Functions<'_>,
    out: &mut dyn Write,
) -> io::Result<()> {
    if selection.filter.state == States::Waiting || selection.entries.is_empty() {
        return Ok(());
    }
    let mut summary = CpuUse::new(selection, functions);
    let cpus = summary.cpus.iter().map(|(cpu, shares)| (format!("cpu {cpu}"), *shares));
    write_shares("Time by CPU:", cpus.collect(), true, out)?;
    let jails = summary.jails.iter().map(|(jail, shares)| match jail {
        Some(jail) => (format!("jail {} ({})", jail.id, printable(&jail.name)), *shares),
        None => ("host".to_owned(), *shares),
    });
    write_shares("Time by jail, of all CPUs:", jails.collect(), false, out)?;
    let Some(heaviest) = &summary.heaviest else {
        return writeln!(out, "\nNo thread was seen busy on a CPU.");
    };

    let weight = |count: u64| {
        let time = duration(count.saturating_mul(selection.achieved_ns()));
        format!("{:>7.1}% {time:>11}", percent(count, summary.busy))
    };
    let process = |id| phrases::process(&selection.profile.processes[id]);
    writeln!(out, "\nBusiest processes, by time on CPU:")?;
    for &(id, count) in summary.processes.iter().take(TOP) {
        writeln!(out, "{}  {}", weight(count), process(id))?;
    }
    let programs = programs(selection, &summary);
    if programs.iter().any(|&(_, processes, _)| processes > 1) {
        writeln!(out, "\nBusiest programs, all processes of one name together:")?;
        for (name, processes, count) in programs {
            writeln!(out, "{}  {name} x{processes}", weight(count))?;
        }
    }
    let share = percent(heaviest.count, summary.busy);
    writeln!(
        out,
        "\nHeaviest stack, {share:.1}% of time on CPU, in {}:",
        process(heaviest.process)
    )?;
    super::hangs::write_stack(selection, functions, &heaviest.path, "    ", out)?;

    let mut top = |kind: &str, rows: &[FunctionCount], count: fn(&FunctionCount) -> u64| {
        writeln!(out, "\nTop functions, by {kind} time on CPU:")?;
        rows.iter().take(TOP).filter(|row| count(row) > 0).try_for_each(|row| {
            let function = function_and_file(selection, &functions[row.function]);
            writeln!(out, "{}  {function}", weight(count(row)))
        })
    };
    top("self", &summary.functions, |row| row.own)?;
    summary.functions.sort_by_key(|row| Reverse(row.total));
    top("total", &summary.functions, |row| row.total)
}

/// The busiest names, each with its number of processes and their samples. A build's time goes
/// to many short processes, none of which is among the busiest.
fn programs<'p>(
    selection: &Selection<'p>,
    summary: &CpuUse<'_>,
) -> Vec<(Cow<'p, str>, usize, u64)> {
    let mut sums = BTreeMap::<_, (usize, u64)>::new();
    for &(process, count) in &summary.processes {
        let sum =
            sums.entry(words::process_name(&selection.profile.processes[process])).or_default();
        *sum = (sum.0 + 1, sum.1 + count);
    }
    let mut programs =
        Vec::from_iter(sums.into_iter().map(|(name, (processes, count))| (name, processes, count)));
    programs.sort_by_key(|&(.., count)| Reverse(count));
    programs.truncate(TOP);
    programs
}

fn write_shares(
    title: &str,
    rows: Vec<(String, Shares)>,
    with_rest: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let Some(width) = rows.iter().map(|(name, _)| name.chars().count().min(60)).max() else {
        return Ok(());
    };
    let columns = if with_rest && rows.iter().any(|(_, s)| s.sampled() < s.slots) { 5 } else { 4 };
    write!(out, "\n{title}\n  {:width$}", "")?;
    for heading in &["user", "system", "interrupt", "idle", "unsampled"][..columns] {
        write!(out, "{heading:>11}")?;
    }
    for (name, shares) in rows {
        let Shares { user, system, interrupt, idle, slots } = shares;
        write!(out, "\n  {name:width$}")?;
        for &count in
            &[user, system, interrupt, idle, slots.saturating_sub(shares.sampled())][..columns]
        {
            write!(out, "{:>10.1}%", percent(count, slots))?;
        }
    }
    writeln!(out)
}
