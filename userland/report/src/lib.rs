//! Text, flame graph, HTML, pprof and other reports of a profile.
//!
//! A [`Selection`] is a profile seen through a [`Filter`]. Every [`Format`] is written from one,
//! so all give the same totals. Nothing here opens a binary.
//!
//! ```
//! use sample_profile::{Builder, Process, Run, Wait, WaitState};
//! use sample_report::{Filter, Format, Selection, TextOptions};
//!
//! let mut builder = Builder::new(Run::new(10_000_000));
//! builder.process(1, Process::new(812, "sleep"));
//! let thread = builder.thread(1, 100_131, b"sleep");
//! let stack = builder.stack(&[], None, &[], false);
//! builder.begin_wait(thread, stack, &Wait::new(WaitState::Sleeping, "nanslp"), 0, 0, None);
//! builder.rounds(100);
//! let profile = builder.finish();
//!
//! let mut folded = Vec::new();
//! let selection = Selection::new(&profile, &Filter::default())?;
//! selection.write(Format::Folded, &TextOptions::default(), &mut folded)?;
//! assert_eq!(folded, b"sleep;[no stack] 100\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod accounting;
mod diff;
mod firefox;
mod folded;
mod functions;
mod hangs;
mod html;
mod json;
mod pprof;
mod select;
mod summary;
mod svg;
mod text;
mod words;

pub use accounting::warnings;
pub use diff::Comparison;
pub use select::{Filter, Selection, States};
pub use text::TextOptions;

use std::io::{self, Write};

/// Why a selection cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The filter names a probe that the run did not have.
    #[error("this capture has no probe {name:?}; {}", match known.as_slice() {
        [] => "it was recorded without --probe".to_owned(),
        known => format!("it has {}", known.join(", ")),
    })]
    UnknownProbe {
        /// The name that was asked for.
        name: String,
        /// The run's probes.
        known: Vec<String>,
    },
}

/// A kind of report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A summary, then a call tree for each thread.
    Text,
    /// One line for each stack, for flame graph tools.
    Folded,
    /// pprof's protocol buffer, gzipped.
    Pprof,
    /// The Firefox Profiler's processed format.
    Firefox,
    /// Everything, for scripts.
    Json,
    /// A flame graph.
    Svg,
    /// One page that works offline: summary, flame graph, call trees, timeline and blocked chains.
    Html,
}

impl Selection<'_> {
    /// Writes the report. `text` matters only to [`Format::Text`]. Give it a buffered writer.
    pub fn write(&self, format: Format, text: &TextOptions, out: &mut dyn Write) -> io::Result<()> {
        match format {
            Format::Text => text::write(self, text, out),
            Format::Folded => folded::write(self, out),
            Format::Pprof => pprof::write(self, out),
            Format::Firefox => firefox::write(self, out),
            Format::Json => json::write(self, out),
            Format::Svg => svg::write(self, out),
            Format::Html => html::write(self, out),
        }
    }
}
