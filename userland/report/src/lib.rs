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
//! Format::Folded.write(&selection, &TextOptions::default(), &mut folded)?;
//! assert_eq!(folded, b"sleep;[no stack] 100\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod accounting;
mod diff;
mod findings;
mod firefox;
mod folded;
mod html;
mod json;
pub mod phrases;
mod pprof;
mod recursion;
mod still;
mod summary;
mod svg;
mod text;
mod words;

pub use accounting::warnings;
pub use diff::Comparison;
pub use findings::{Account, Teller};
pub use pprof::proto as pprof_schema;
pub use sample_analysis::{Filter, Selection, States};
pub use still::{describe_still, write_still};
pub use text::TextOptions;
pub use words::{share, wrap};

use sample_analysis::Functions;
use std::io::{self, Write};

/// A kind of report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// The findings, in at most 60 lines.
    Summary,
    /// The summary, then a call tree for each thread.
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

impl Format {
    /// Writes the report. `text` matters only to [`Format::Text`]. Give it a buffered writer.
    pub fn write(
        self,
        selection: &Selection<'_>,
        text: &TextOptions,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        match self {
            Self::Summary => {
                let functions = Functions::new(selection.profile);
                summary::write(&Teller::new(selection, &functions), out)
            }
            Self::Text => text::write(selection, text, out),
            Self::Folded => folded::write(selection, out),
            Self::Pprof => pprof::write(selection, out),
            Self::Firefox => firefox::write(selection, out),
            Self::Json => json::write(selection, out),
            Self::Svg => svg::write(selection, out),
            Self::Html => html::write(selection, out),
        }
    }
}
