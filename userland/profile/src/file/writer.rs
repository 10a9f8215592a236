//! Writing a capture file, a piece at a time or all at once.

use super::{
    block::{Block, MAX_BLOCK, MAX_RATIO, file_header},
    time_index::{END_MARK, Extent, INDEX_BLOCK, TimeIndex},
};
use crate::{Piece, Profile, profile::Checkpoint};
use flate2::{Compression, write::DeflateEncoder};
use serde::Serialize;
use std::{
    collections::BTreeMap,
    io::{self, Write},
    mem,
};

/// Higher levels cost the recorder several times as much for each sample.
const LEVEL: u32 = 1;
/// A deflate block that holds nothing.
const PADDING: [u8; 5] = [0, 0, 0, 0xff, 0xff];

/// Writes a whole profile as a capture file.
pub fn write(profile: &Profile, out: impl Write) -> io::Result<()> {
    let mut writer = Writer::new(out);
    writer.append(&Piece::whole(0, profile))?;
    if profile.cut_short { Ok(()) } else { writer.finish() }
}

/// Writes the pieces of one run as a capture file.
#[derive(Debug)]
pub struct Writer<W> {
    out: W,
    written: u64,
    /// Blocks of one segment that follow each other are one stream, which this is the end of.
    stream: DeflateEncoder<Vec<u8>>,
    last_segment: Option<u32>,
    /// Where each segment that is not complete begins, and how far it reaches.
    open: BTreeMap<u32, (u64, Checkpoint)>,
    index: TimeIndex,
    has_failed: bool,
}

impl<W: Write> Writer<W> {
    /// Writes nothing until the first [`Self::append`].
    pub fn new(out: W) -> Self {
        Self::with(out, Compression::new(LEVEL))
    }

    /// As [`Self::new`], but it spends more time for fewer bytes.
    pub fn thorough(out: W) -> Self {
        Self::with(out, Compression::new(LEVEL + 1))
    }

    fn with(out: W, compression: Compression) -> Self {
        Self {
            out,
            written: 0,
            stream: DeflateEncoder::new(Vec::new(), compression),
            last_segment: None,
            open: BTreeMap::new(),
            index: TimeIndex::default(),
            has_failed: false,
        }
    }

    /// What it writes to.
    pub fn get_mut(&mut self) -> &mut W {
        &mut self.out
    }

    /// Writes a piece. If the writing stops for good, the file opens up to here.
    pub fn append(&mut self, piece: &Piece) -> io::Result<()> {
        let (segment, offset) = (piece.segment, self.block(piece.segment, piece)?);
        let (_, reach) = self.open.entry(segment).or_insert((offset, Checkpoint::default()));
        if let Some(checkpoint) = &piece.checkpoint {
            reach.clone_from(checkpoint);
        }
        if piece.is_last
            && let Some((start, reach)) = self.open.remove(&segment)
        {
            let TimeIndex { segments, totals } = &mut self.index;
            let time_ns = reach.time_ns.clone();
            if segments.is_empty() {
                *totals = reach
            } else {
                totals.extend(&reach)
            }
            segments.push(Extent { segment, time_ns, bytes: start..self.written });
        }
        Ok(())
    }

    /// Marks the file as complete, unless a segment is not.
    pub fn finish(&mut self) -> io::Result<()> {
        if !self.open.is_empty() {
            return Err(io::Error::other("a segment was never completed"));
        }
        let index = mem::take(&mut self.index);
        self.block(INDEX_BLOCK, &index).map(drop)
    }

    /// Gives the block's offset.
    fn block(&mut self, segment: u32, contents: &impl Serialize) -> io::Result<u64> {
        // Anything after half a block would turn a file that is cut short into a damaged one.
        if mem::replace(&mut self.has_failed, true) {
            return Err(io::Error::other("an earlier write failed"));
        }
        let mut raw = Vec::new();
        rmp_serde::encode::write_named(&mut raw, contents).map_err(io::Error::other)?;
        if raw.len() > MAX_BLOCK {
            return Err(io::Error::other("a piece is too large for a capture file"));
        }
        if self.last_segment.replace(segment).is_some_and(|last| last != segment) {
            self.stream.reset(Vec::new())?;
        }
        self.stream.get_mut().extend(segment.to_le_bytes());
        self.stream.write_all(&raw)?;
        // If output is still pending, a flush only gives that out, and leaves the block unended.
        self.stream.flush()?;
        self.stream.flush()?;
        let mut stored = mem::take(self.stream.get_mut());
        while stored.len() * MAX_RATIO < raw.len() {
            stored.extend(PADDING);
        }

        let mut bytes = if self.written == 0 { file_header() } else { Vec::new() };
        let offset = self.written + bytes.len() as u64;
        if segment == INDEX_BLOCK {
            stored.extend(offset.to_le_bytes().iter().chain(END_MARK));
        }
        bytes.extend(Block { stored, raw_len: raw.len() }.framed(offset));
        self.out.write_all(&bytes)?;
        self.out.flush()?;
        (self.written, self.has_failed) = (self.written + bytes.len() as u64, false);
        Ok(offset)
    }
}
