//! The differential flame graph.
//!
//! Each stack is as wide as the larger of its two weights, so that what vanished stays in sight.

use super::{
    NEUTRAL, PathTree,
    draw::{Colour, Frame, Look, draw},
    tree::Visit,
};
use crate::{Comparison, diff::Change, recursion, words};
use std::io::{self, Write};

const GREW: Colour = Colour([0xf2, 0x6d, 0x5f]);
const SHRANK: Colour = Colour([0x5f, 0xa2, 0xf2]);

impl Comparison {
    /// Writes a flame graph in which what grew is red and what shrank is blue.
    pub fn write_svg(&self, out: &mut dyn Write) -> io::Result<()> {
        write(self, out)
    }
}

fn write(comparison: &Comparison, out: &mut dyn Write) -> io::Result<()> {
    let mut tree = PathTree::new(None);
    let mut leaves = Vec::new();
    for stack in &comparison.stacks {
        let mut path = Vec::from_iter(stack.path.iter().copied().map(Some));
        recursion::fold(&mut path, |label| label, None);
        leaves.push((tree.insert(path)?, stack.change));
    }
    let totals = |pick: fn(Change) -> f64| {
        tree.totals(leaves.iter().map(|&(node, change)| (node, pick(change))))
    };
    let (before, after) = (totals(|change| change.before), totals(|change| change.after));
    let variance = totals(|change| change.variance);
    let widths = totals(|change| change.before.max(change.after));
    let name = |label: Option<u32>| label.map(|index| &comparison.names[index as usize]);
    let unit = comparison.basis.unit();
    let look = |Visit { node, label, .. }| {
        let (before, after): (f64, f64) = (before[node], after[node]);
        let is_noise = Change { before, after, variance: variance[node] }.is_noise();
        let noise = if is_noise { ", within sampling noise" } else { "" };
        let change = match (before, after) {
            (0.0, _) => "new".to_owned(),
            (_, 0.0) => "gone".to_owned(),
            _ => format!("{:+.1}%", 100.0 * (after - before) / before),
        };
        let is_kernel = name(label).is_some_and(|name| name.is_kernel);
        let space = if is_kernel { ", kernel" } else { "" };
        Look {
            name: name(label)
                .map_or(if node == 0 { "all" } else { recursion::MARK }, |name| &name.text),
            figures: format!("{before:.1} \u{2192} {after:.1} {unit}, {change}{noise}{space}"),
            class: if is_kernel { "kernel" } else { "user" },
            colour: shade(if is_noise { 0.0 } else { (after - before) / before.max(after) }),
        }
    };

    let [old, new] = &comparison.sides;
    let mut notes = Vec::from_iter([("Before", old), ("After", new)].map(|(when, side)| {
        let duration = words::duration(side.duration_ns);
        format!("{when}: {}, {} samples in {duration}", side.title, side.samples)
    }));
    notes.push(comparison.basis.explanation().into());
    notes.push("A stack is as wide as the larger of its two figures.".into());
    let legend = [
        (shade(-1.0), "gone"),
        (shade(-0.5), "halved"),
        (shade(0.0), "unchanged, or noise"),
        (shade(0.5), "doubled"),
        (shade(1.0), "new"),
    ];
    let frame = Frame { title: "What grew and what shrank", notes: &notes, legend: &legend };
    let visits = tree.preorder(|label| name(label).map(|name| (&name.text, name.is_kernel)));
    draw(&frame, &visits, &widths, look, out)
}

/// The colour for a change between -1, gone, and 1, new.
fn shade(change: f64) -> Colour {
    let Colour(far) = if change > 0.0 { GREW } else { SHRANK };
    Colour(std::array::from_fn(|channel| {
        let near = f64::from(NEUTRAL.0[channel]);
        (near + (f64::from(far[channel]) - near) * change.abs()).round() as u8
    }))
}
