//! A comparison as two tables.

use super::{Comparison, Name};
use crate::words;
use std::io::{self, Write};

/// The most rows in each table.
const ROWS: usize = 40;
/// A change that would print as zero, in seconds a second.
const NEGLIGIBLE: f64 = 0.000_05;

#[derive(Clone, Copy, Default)]
struct Weights {
    own: [f64; 2],
    total: [f64; 2],
}

impl Weights {
    fn own_change(&self) -> f64 {
        self.own[1] - self.own[0]
    }

    fn total_change(&self) -> f64 {
        self.total[1] - self.total[0]
    }

    /// The change that decides its table: its own, unless that is nothing.
    fn change(&self) -> f64 {
        if self.own_change().abs() >= NEGLIGIBLE { self.own_change() } else { self.total_change() }
    }
}

pub(super) fn write(comparison: &Comparison, out: &mut dyn Write) -> io::Result<()> {
    for (label, side) in ["Before:", "After: "].iter().zip(&comparison.sides) {
        let (duration, weight) = (words::duration(side.duration_ns), side.weight * 1e3);
        writeln!(
            out,
            "{label} {}, {duration}, {} samples, {weight:.1} ms/s",
            side.title, side.samples
        )?;
    }
    writeln!(out, "Figures are milliseconds of thread time in each second of the run (ms/s).")?;
    let mut rows = Vec::from_iter(comparison.names.iter().zip(weigh(comparison)));
    rows.retain(|(_, weights)| weights.change().abs() >= NEGLIGIBLE);
    if rows.is_empty() {
        return writeln!(out, "\nNo function changed.");
    }
    rows.sort_by(|(a_name, a), (b_name, b)| {
        let size = |w: &Weights| w.own_change().abs().max(w.total_change().abs() / 2.0);
        size(b).total_cmp(&size(a)).then_with(|| a_name.text.cmp(&b_name.text))
    });
    let (grew, shrank): (Vec<_>, Vec<_>) = rows.into_iter().partition(|(_, w)| w.change() > 0.0);
    table("Grew", &grew, out)?;
    table("Shrank", &shrank, out)
}

fn weigh(comparison: &Comparison) -> Vec<Weights> {
    let mut weights = vec![Weights::default(); comparison.names.len()];
    let mut last_stack = vec![usize::MAX; weights.len()];
    for (number, stack) in comparison.stacks.iter().enumerate() {
        let add = |sums: &mut [f64; 2]| *sums = [0, 1].map(|side| sums[side] + stack.weights[side]);
        for &name in &stack.path[1..] {
            if std::mem::replace(&mut last_stack[name as usize], number) != number {
                add(&mut weights[name as usize].total);
            }
        }
        add(&mut weights[stack.path[stack.path.len() - 1] as usize].own);
    }
    weights
}

fn table(title: &str, rows: &[(&Name, Weights)], out: &mut dyn Write) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(out, "\n{title}:")?;
    for heading in ["self", "before", "after", "total", "before", "after"] {
        write!(out, "{heading:>10}")?;
    }
    writeln!(out, "  function")?;
    for (name, weights) in rows.iter().take(ROWS) {
        for [before, after] in [weights.own, weights.total].map(|pair| pair.map(|w| w * 1e3)) {
            write!(out, " {:>+9.1} {before:>9.1} {after:>9.1}", after - before)?;
        }
        writeln!(out, "  {}{}", name.text, if name.is_kernel { "_[k]" } else { "" })?;
    }
    match rows.len().saturating_sub(ROWS) {
        0 => Ok(()),
        more => writeln!(out, "  and {more} more, with smaller changes"),
    }
}
