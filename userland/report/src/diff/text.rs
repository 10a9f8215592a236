//! A comparison as tables.

use super::{Change, Comparison, Name};
use crate::words;
use std::io::{self, Write};

/// The most rows in a table of changes, and in that of noise.
const ROWS: usize = 40;
const NOISE_ROWS: usize = 10;

/// A function's own time, and that with its callees.
#[derive(Clone, Copy, Default)]
struct Times {
    own: Change,
    total: Change,
}

impl Times {
    /// The change that decides its table: its own, unless only the total's is real.
    fn change(&self) -> Change {
        let goes_by_total = self.own.is_zero() || (self.total.is_real() && !self.own.is_real());
        if goes_by_total { self.total } else { self.own }
    }
}

pub(super) fn write(comparison: &Comparison, out: &mut dyn Write) -> io::Result<()> {
    let (mut all, unit) = (Change::default(), comparison.basis.unit());
    comparison.stacks.iter().for_each(|stack| all += stack.change);
    let [old, new] = &comparison.sides;
    for (label, side, weight) in [("Before:", old, all.before), ("After: ", new, all.after)] {
        let (title, duration) = (&side.title, words::duration(side.duration_ns));
        writeln!(out, "{label} {title}, {duration}, {} samples, {weight:.1} {unit}", side.samples)?;
    }
    writeln!(out, "{}", comparison.basis.explanation())?;
    writeln!(out, "A change with ~ is within sampling noise.")?;
    write_waits(comparison, out)?;
    write_functions(comparison, out)
}

fn write_waits(comparison: &Comparison, out: &mut dyn Write) -> io::Result<()> {
    let waits = comparison.waits.iter().filter(|(_, wait)| wait.matters && !wait.change.is_zero());
    let mut waits = Vec::from_iter(waits.map(|(text, wait)| (text, wait.change)));
    let size = |change: &Change| change.difference().abs();
    waits.sort_by(|(_, a), (_, b)| {
        a.is_noise().cmp(&b.is_noise()).then(size(b).total_cmp(&size(a)))
    });
    let real = waits.partition_point(|(_, change)| change.is_real());
    let rows = waits.iter().map(|(text, change)| figures(*change) + "  " + text);
    let headings = ["change", "before", "after"];
    table("Waits", (&headings, "place and object"), rows, ROWS.min(real + NOISE_ROWS), out)
}

fn write_functions(comparison: &Comparison, out: &mut dyn Write) -> io::Result<()> {
    let mut rows = Vec::from_iter(comparison.names.iter().zip(weigh(comparison)));
    rows.retain(|(_, times)| !times.change().is_zero());
    rows.sort_by(|(a_name, a), (b_name, b)| {
        let size = |t: &Times| t.own.difference().abs().max(t.total.difference().abs() / 2.0);
        size(b).total_cmp(&size(a)).then_with(|| a_name.text.cmp(&b_name.text))
    });
    let (real, noise): (Vec<_>, Vec<_>) = rows.into_iter().partition(|(_, t)| t.change().is_real());
    if real.is_empty() {
        let beyond = if noise.is_empty() { "" } else { " by more than the noise" };
        writeln!(out, "\nNo function changed{beyond}.")?;
    }
    let (grew, shrank) = real.into_iter().partition(|(_, t)| t.change().difference() > 0.0);
    let line = |(name, times): (&Name, Times)| {
        let kernel = if name.is_kernel { "_[k]" } else { "" };
        format!("{}{}  {}{kernel}", figures(times.own), figures(times.total), name.text)
    };
    let headings = ["self", "before", "after", "total", "before", "after"];
    [("Grew", grew, ROWS), ("Shrank", shrank, ROWS), ("Within sampling noise", noise, NOISE_ROWS)]
        .into_iter()
        .try_for_each(|(title, rows, most)| {
            table(title, (&headings, "function"), rows.into_iter().map(line), most, out)
        })
}

fn weigh(comparison: &Comparison) -> Vec<Times> {
    let mut times = vec![Times::default(); comparison.names.len()];
    let mut last_stack = vec![usize::MAX; times.len()];
    for (number, stack) in comparison.stacks.iter().enumerate() {
        for &name in &stack.path[1..] {
            if std::mem::replace(&mut last_stack[name as usize], number) != number {
                times[name as usize].total += stack.change;
            }
        }
        times[stack.path[stack.path.len() - 1] as usize].own += stack.change;
    }
    times
}

fn figures(change: Change) -> String {
    let Change { before, after, .. } = change;
    let mark = if change.is_noise() { "~" } else { "" };
    let difference = if change.is_zero() { 0.0 } else { change.difference() };
    format!(" {:>9} {before:>9.1} {after:>9.1}", format!("{mark}{difference:+.1}"))
}

fn table(
    title: &str,
    (figures, subject): (&[&str], &str),
    rows: impl ExactSizeIterator<Item = String>,
    most: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let count = rows.len();
    if count > 0 {
        let figures = String::from_iter(figures.iter().map(|heading| format!("{heading:>10}")));
        writeln!(out, "\n{title}:\n{figures}  {subject}")?;
    }
    rows.take(most).try_for_each(|row| writeln!(out, "{row}"))?;
    match count.saturating_sub(most) {
        0 => Ok(()),
        more => writeln!(out, "  and {more} more, with smaller changes"),
    }
}
