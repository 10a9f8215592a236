//! Prints traces one by one, so that a live log shows each as it comes.

mod text;

use std::io::{self, Write};

use crate::trace::Trace;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    Text,
    /// One document, `{"traces": [...]}`, with each trace on a line of its own.
    Json,
}

/// Prints traces. The output is complete after [`Writer::finish`].
pub struct Writer<W> {
    out: W,
    format: Format,
    written: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, format: Format) -> Self {
        Self { out, format, written: 0 }
    }

    pub fn write(&mut self, trace: &Trace) -> io::Result<()> {
        let first = self.written == 0;
        self.written += 1;
        match self.format {
            Format::Text => {
                self.out.write_all(if first { b"" } else { b"\n" })?;
                self.out.write_all(text::render(trace, self.written).as_bytes())
            }
            Format::Json => {
                self.out.write_all(if first { b"{\"traces\": [\n" } else { b"," })?;
                serde_json::to_writer(&mut self.out, trace)?;
                self.out.write_all(b"\n")
            }
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Ends the output, and says how many traces it has.
    pub fn finish(mut self) -> io::Result<u64> {
        if self.format == Format::Json {
            self.out.write_all(if self.written == 0 { b"{\"traces\": []}\n" } else { b"]}\n" })?;
        }
        self.out.flush()?;
        Ok(self.written)
    }
}
