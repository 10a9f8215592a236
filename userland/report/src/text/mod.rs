//! The text report: a summary, then each thread's call tree.
//!
//! Scripts parse the `Process`, `samples`, `Thread ID`, frame and `Mapped Files` lines. No other
//! line may begin as one of those does.

pub(crate) mod hangs;
mod overview;
mod tree;

use crate::{
    findings::Teller,
    phrases::{self, Descents},
    summary,
    words::{self, printable},
};
use rustc_hash::FxHashMap;
use sample_analysis::{Activity, Age, Entry, Functions, Selection, by_thread, total};
use sample_profile::{Process, Wait, WaitId, WaitState};
use std::{
    cmp::Reverse,
    io::{self, Write},
};
use tree::Trees;

/// The most waits listed for one thread.
const WAITS: usize = 3;

/// How the text report draws its call trees.
#[derive(Clone, Debug, PartialEq)]
pub struct TextOptions {
    /// Add `(FILE:SYMBOL + OFFSET)` to each frame that has a symbol. On by default.
    pub symbols: bool,
    /// Add source files and lines.
    pub lines: bool,
    /// One node for each function, inlined or not, rather than for each address.
    pub by_function: bool,
    /// Innermost frames first, with their callers below them.
    pub inverted: bool,
    /// One tree for the threads of a process that have the same stacks.
    pub merge_threads: bool,
    /// One tree, by function, for all threads of all processes.
    pub merge_processes: bool,
    /// Leave out frames with less than this percentage of their tree's samples.
    pub min_percent: f64,
}

impl Default for TextOptions {
    fn default() -> Self {
        Self {
            symbols: true,
            lines: false,
            by_function: false,
            inverted: false,
            merge_threads: false,
            merge_processes: false,
            min_percent: 0.0,
        }
    }
}

pub(crate) fn write(
    selection: &Selection<'_>,
    options: &TextOptions,
    out: &mut dyn Write,
) -> io::Result<()> {
    let functions = Functions::new(selection.profile);
    let teller = Teller::new(selection, &functions);
    summary::write(&teller, out)?;
    writeln!(out)?;
    overview::write_heading(selection, out)?;
    if !options.symbols && selection.profile.names.is_empty() && !selection.entries.is_empty() {
        writeln!(out, "Note:      -S adds the names of functions")?;
    }
    hangs::write(&teller, out)?;
    overview::write_cpu_use(selection, &functions, out)?;
    if options.merge_processes {
        return write_one_tree(selection, &functions, options, out);
    }
    let mut trees = Trees::new(selection.profile, &functions, options);
    let descents = Descents::new(selection.profile);
    for (process, entries) in selection.processes() {
        write_process_heading(&descents, process, total(entries), out)?;
        for threads in group_threads(entries, options.merge_threads.then_some(&trees)) {
            let entries = threads.concat();
            write_thread_heading(selection, &threads, out)?;
            write_waits(selection, &entries, out)?;
            trees.write(&entries, out)?;
        }
        writeln!(out, "\nMapped Files:\n\tStart\tEnd\tFile")?;
        for mapping in &process.mappings {
            let path = printable(&selection.profile.images[mapping.image].path);
            writeln!(out, "\t{:#x}\t{:#x}\t{path}", mapping.start, mapping.end)?;
        }
    }
    Ok(())
}

/// Addresses differ from one process to the next, so this goes by function.
fn write_one_tree(
    selection: &Selection<'_>,
    functions: &Functions<'_>,
    options: &TextOptions,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (processes, threads) =
        (selection.processes().count(), by_thread(&selection.entries).count());
    let (threads, samples) = (words::plural(threads, "thread"), selection.total());
    let processes = format!("{processes} process{}", if processes == 1 { "" } else { "es" });
    writeln!(out, "\nOne tree of {samples} samples, from {threads} of {processes}:")?;
    let options = TextOptions { by_function: true, ..options.clone() };
    Trees::new(selection.profile, functions, &options).write(&selection.entries, out)
}

fn write_process_heading(
    descents: &Descents<'_>,
    process: &Process,
    count: u64,
    out: &mut dyn Write,
) -> io::Result<()> {
    let no_path = if process.is_kernel { "[kernel]" } else { "[unknown]" };
    let path = printable(process.path.as_deref().unwrap_or(no_path));
    writeln!(
        out,
        "\nProcess {} ({}, pathname {path}):",
        process.pid,
        words::process_name(process)
    )?;
    writeln!(out, "{count} samples")?;
    if let Some(descent) = descents.of(process) {
        writeln!(out, "Command: {descent}")?;
    }
    match &process.jail {
        Some(jail) => writeln!(out, "In jail {} ({})", jail.id, printable(&jail.name)),
        None => Ok(()),
    }
}

/// Each thread's entries, alone or, given `trees`, with those whose trees have the same shape.
fn group_threads<'e>(entries: &'e [Entry], trees: Option<&Trees<'_>>) -> Vec<Vec<&'e [Entry]>> {
    let mut groups = Vec::<Vec<_>>::new();
    let mut shapes = FxHashMap::default();
    for (_, entries) in by_thread(entries) {
        let next = groups.len();
        let group = trees.map_or(next, |trees| *shapes.entry(trees.shape(entries)).or_insert(next));
        groups.resize_with(next.max(group + 1), Vec::new);
        groups[group].push(entries);
    }
    groups
}

fn write_thread_heading(
    selection: &Selection<'_>,
    threads: &[&[Entry]],
    out: &mut dyn Write,
) -> io::Result<()> {
    let profile = selection.profile;
    let thread = |entries: &[Entry]| &profile.threads[entries[0].thread];
    writeln!(out, "\nThread ID {}", thread(threads[0]).tid)?;
    if threads.len() > 1 {
        let others = Vec::from_iter(threads[1..].iter().map(|t| thread(t).tid.to_string()));
        writeln!(
            out,
            "  merged with {}: {}",
            words::plural(others.len(), "equal thread"),
            others.join(" ")
        )?;
    }
    write!(out, "  name \"{}\"", printable(&thread(threads[0]).name))?;
    let mut sums = [0u64; 3];
    for times in threads.iter().map(|entries| selection.times(entries)) {
        let times = [times.running, times.runnable, times.waiting];
        sums = [0, 1, 2].map(|state| sums[state].saturating_add(times[state]));
    }
    for (state, ns) in ["running", "runnable", "waiting"].iter().zip(sums) {
        write!(out, ", {state} {}", words::duration(ns))?;
    }
    let waits = waits(selection, threads.iter().copied().flatten());
    let blocked =
        |&(wait, count, _): &(WaitId, _, _)| Some((phrases::blocker(&profile.waits[wait])?, count));
    if let Some((blocker, count)) = waits.iter().find_map(blocked) {
        write!(out, ", waits for {blocker}")?;
        let share = words::percent(count, total(threads.iter().copied().flatten()));
        if share < 90.0 {
            write!(out, ", {share:.1}% of the time")?;
        }
    }
    writeln!(out)
}

fn write_waits(
    selection: &Selection<'_>,
    entries: &[Entry],
    out: &mut dyn Write,
) -> io::Result<()> {
    for (wait, count, age) in waits(selection, entries.iter()).into_iter().take(WAITS) {
        let (wait, share) = (&selection.profile.waits[wait], words::percent(count, total(entries)));
        writeln!(out, "  wait {share:.1}%: {}; longest {}", phrases::wait(wait), words::age(age))?;
    }
    Ok(())
}

/// The waits for something other than a CPU, heaviest first, with their counts and longest ages.
fn waits<'e>(
    selection: &Selection<'_>,
    entries: impl Iterator<Item = &'e Entry>,
) -> Vec<(WaitId, u64, Age)> {
    // Waits that differ only in their channel read the same, so they add up.
    let mut sums = FxHashMap::<_, (WaitId, u64, Age)>::default();
    for entry in entries {
        let Activity::Waiting(id) = entry.activity else { continue };
        let wait = &selection.profile.waits[id];
        if wait.state != WaitState::Runnable {
            let Wait { state, message, interruptible, syscall, mount, pool, device, .. } = wait;
            let key = (
                state,
                message,
                interruptible,
                syscall,
                mount,
                pool,
                device,
                phrases::blocker(wait),
            );
            let (_, count, age) = sums.entry(key).or_insert((id, 0, entry.age));
            (*count, *age) = (count.saturating_add(entry.count), entry.age.max(*age));
        }
    }
    let mut waits = Vec::from_iter(sums.into_values());
    waits.sort_unstable_by_key(|&(wait, count, _)| (Reverse(count), wait));
    waits
}

/// `name (file)`, or only the name where that already tells the file.
fn function_and_file(
    selection: &Selection<'_>,
    function: &sample_analysis::Function<'_>,
) -> String {
    match function.image {
        Some(image) => {
            let file = printable(words::base_name(&selection.profile.images[image].path));
            match function.name.strip_prefix(&*file).is_some_and(|rest| rest.starts_with("+0x")) {
                true => function.name.to_string(),
                false => format!("{} ({file})", function.name),
            }
        }
        None => function.name.to_string(),
    }
}
