//! The lines of a newest-first log, kept packed until its oldest line has come.

use std::collections::VecDeque;
use std::io::Read;

use flate2::Compression;
use flate2::read::{DeflateDecoder, DeflateEncoder};

use super::Line;

const BLOCK_BYTES: usize = 128 << 10;
/// Past this, the log is turned around in pieces, cut between traces if it can be.
const MAX_PACKED: usize = 256 << 20;

/// In what it takes and gives, `None` stands for skipped lines.
#[derive(Default)]
pub(super) struct Backlog {
    open: Vec<u8>,
    blocks: Vec<Box<[u8]>>,
    packed: usize,
    /// Blocks that have been turned around, oldest first.
    due: VecDeque<Box<[u8]>>,
}

impl Backlog {
    pub fn push(&mut self, line: &Option<Line>) {
        if self.open.is_empty() && self.blocks.is_empty() && line.is_some() {
            // It comes out last, and ends the traces of this piece.
            self.push(&None);
        }
        postcard::to_io(line, &mut self.open).expect("a line is plain data");
        if self.open.len() >= BLOCK_BYTES {
            self.pack();
        }
        if self.packed > if line.is_none() { MAX_PACKED } else { 2 * MAX_PACKED } {
            self.turn();
        }
    }

    fn pack(&mut self) {
        let mut block = Vec::new();
        (DeflateEncoder::new(&self.open[..], Compression::new(2)).read_to_end(&mut block))
            .expect("memory can be read");
        self.packed += block.len();
        self.blocks.push(block.into());
        self.open.clear();
    }

    /// Makes all that has been pushed due.
    pub fn turn(&mut self) {
        if !self.open.is_empty() {
            self.pack();
        }
        self.due.extend(self.blocks.drain(..).rev());
        self.packed = 0;
    }

    /// The oldest lines that are due, oldest first.
    pub fn next_block(&mut self) -> Option<Vec<Option<Line>>> {
        let mut bytes = Vec::new();
        DeflateDecoder::new(&*self.due.pop_front()?).read_to_end(&mut bytes).expect("we packed it");
        let (mut rest, mut lines) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            let line;
            (line, rest) = postcard::take_from_bytes(rest).expect("we wrote it");
            lines.push(line);
        }
        lines.reverse();
        Some(lines)
    }
}
