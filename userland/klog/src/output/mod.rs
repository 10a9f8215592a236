//! Prints traces one by one, so that a live log shows each as it comes.

mod fold;
mod text;

use std::io::{self, Write};

use serde::Serialize;

use crate::group::Group;
use crate::trace::Trace;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// With machinery and long recursion folded.
    Text,
    /// With every frame.
    FullText,
    /// One document, `{"traces": [...]}`, with each trace on a line of its own.
    Json,
}

/// Prints traces. The output is complete after [`Writer::finish`].
pub struct Writer<W> {
    out: W,
    format: Format,
    written: u64,
    has_text: bool,
    /// JSON's members after `traces`.
    members: String,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, format: Format) -> Self {
        Self { out, format, written: 0, has_text: false, members: String::new() }
    }

    pub fn write(&mut self, trace: &Trace) -> io::Result<()> {
        self.written += 1;
        if self.format != Format::Json {
            return self.paragraph(&text::trace(trace, self.written, self.format == Format::Text));
        }
        self.out.write_all(if self.written == 1 { b"{\"traces\": [\n" } else { b"," })?;
        serde_json::to_writer(&mut self.out, trace)?;
        self.out.write_all(b"\n")
    }

    /// The table of groups, and then the trace of each.
    pub fn write_groups(&mut self, groups: &[Group], notes: &[String]) -> io::Result<()> {
        self.list("groups", groups)?;
        self.list("notes", notes)?;
        if !groups.is_empty() {
            self.paragraph(&text::groups(groups, notes))?;
        }
        groups.iter().try_for_each(|group| self.write(&group.trace))
    }

    /// Adds to text, and does nothing for JSON.
    pub fn paragraph(&mut self, text: &str) -> io::Result<()> {
        if self.format == Format::Json {
            return Ok(());
        }
        self.out.write_all(if std::mem::replace(&mut self.has_text, true) {
            b"\n"
        } else {
            b""
        })?;
        self.out.write_all(text::harmless(text).as_bytes())
    }

    /// Adds a member to JSON, unless it is empty, and does nothing for text.
    pub fn list(&mut self, name: &str, value: &[impl Serialize]) -> io::Result<()> {
        if self.format == Format::Json && !value.is_empty() {
            self.members += &format!(",\n\"{name}\": {}", serde_json::to_string(value)?);
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Ends the output, and says how many traces it has.
    pub fn finish(&mut self) -> io::Result<u64> {
        if self.format == Format::Json {
            let start = if self.written == 0 { "{\"traces\": [" } else { "" };
            writeln!(self.out, "{start}]{}}}", self.members)?;
        }
        self.out.flush()?;
        Ok(self.written)
    }
}
