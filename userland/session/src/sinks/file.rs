//! The sink of `sample record`: every piece goes to a capture file.

use super::sink::Sink;
use crate::output::{Destination, StagedFile};
use anyhow::{Context, Result};
use sample_profile::{Piece, Writer};
use std::io;

/// A capture file, which only its owner can read.
///
/// A new file is written in place, so that it opens even if this process is killed. A file that
/// is already there stays as it is until the new one, `FILE.partial`, is finished. If this is
/// dropped before it has written any time at all, it leaves nothing behind.
#[derive(Debug)]
pub struct CaptureFile {
    writer: Writer<StagedFile>,
    destination: Destination,
}

impl CaptureFile {
    /// Creates the file.
    pub fn create(destination: Destination) -> Result<Self> {
        let file = destination.stage(true).and_then(|mut it| it.take_name_if_free().map(|()| it));
        let file =
            file.with_context(|| format!("cannot write {}", destination.path().display()))?;
        Ok(Self { writer: Writer::new(file), destination })
    }

    /// Marks the file as complete, and moves it into place.
    pub fn finish(mut self) -> Result<()> {
        let written = self.writer.finish().and_then(|()| self.writer.get_mut().commit());
        self.explain(written)
    }

    fn explain(&mut self, written: io::Result<()>) -> Result<()> {
        written.with_context(|| {
            let (file, name) = (self.writer.get_mut(), self.destination.path().display());
            match file.is_kept().then(|| file.path().display()) {
                Some(path) => format!(
                    "cannot write {name}; the whole seconds written so far can still be reported \
                     from {path}"
                ),
                None => format!("cannot write {name}"),
            }
        })
    }
}

impl Sink for CaptureFile {
    fn take(&mut self, piece: &Piece) -> Result<()> {
        let written = self.writer.get_mut().restore().and_then(|()| self.writer.append(piece));
        if written.is_ok() && piece.reach().is_some_and(|(end_ns, _)| end_ns > 0) {
            self.writer.get_mut().keep();
        }
        self.explain(written)
    }
}
