//! The sinks of the first form, which reports when the run is over.

use super::sink::Sink;
use crate::output::holds_kernel_addresses;
use anyhow::{Context, Error, Result};
use sample_profile::{Assembler, Joiner, Piece, Profile};
use sample_report::{Filter, Format, Selection, TextOptions};
use std::{
    collections::HashMap,
    io::{self, Write},
};

/// All of a run, as one profile.
#[derive(Debug, Default)]
pub struct WholeRun {
    assembler: Assembler,
    joiner: Joiner,
}

impl WholeRun {
    /// The profile of the segments that were completed.
    pub fn finish(self) -> Profile {
        self.joiner.finish().unwrap_or_default()
    }
}

impl Sink for WholeRun {
    fn take(&mut self, piece: &Piece) -> Result<()> {
        if let Some(segment) = self.assembler.add(piece).map_err(Error::msg)? {
            self.joiner.add(segment);
        }
        Ok(())
    }
}

/// The folded report of a run. It keeps only the distinct lines, however long the run is.
#[derive(Debug, Default)]
pub struct FoldedStacks {
    assembler: Assembler,
    filter: Filter,
    counts: HashMap<Box<str>, u64>,
    holds_kernel_addresses: bool,
}

impl FoldedStacks {
    /// Counts what `filter` keeps.
    pub fn new(filter: Filter) -> Self {
        Self { filter, ..Self::default() }
    }

    /// Whether no sample has counted.
    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// As [`holds_kernel_addresses`] for the whole run.
    pub fn holds_kernel_addresses(&self) -> bool {
        self.holds_kernel_addresses
    }

    /// Writes what [`Format::Folded`] would of the whole run.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut lines = Vec::from_iter(&self.counts);
        lines.sort_unstable_by(|(a, _), (b, _)| a.split(';').cmp(b.split(';')));
        lines.into_iter().try_for_each(|(stack, count)| writeln!(out, "{stack} {count}"))
    }
}

impl Sink for FoldedStacks {
    fn take(&mut self, piece: &Piece) -> Result<()> {
        let Some(segment) = self.assembler.add(piece).map_err(Error::msg)? else { return Ok(()) };
        self.holds_kernel_addresses |= holds_kernel_addresses(&segment);
        let (selection, mut text) = (Selection::new(&segment, &self.filter)?, Vec::new());
        Format::Folded.write(&selection, &TextOptions::default(), &mut text)?;
        for line in str::from_utf8(&text)?.lines() {
            let (stack, count) = line.rsplit_once(' ').context("a folded line has no count")?;
            *self.counts.entry(stack.into()).or_default() += count.parse::<u64>()?;
        }
        Ok(())
    }
}
