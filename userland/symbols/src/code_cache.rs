//! Pieces of an image's code, so that a look at one instruction does not copy all of it.

use crate::{Section, elf::Elf};
use rustc_hash::FxHashMap;

const PIECE_BYTES: u64 = 4096;
const MARGIN_BYTES: u64 = 256;
/// Room for the busy code of a compiler or a database. A piece that is missing costs two switches.
const MAX_PIECES: usize = 4096;

/// Keyed by where each piece starts, before its margin is added.
#[derive(Debug, Default)]
pub struct CodeCache(FxHashMap<u64, Section>);

impl CodeCache {
    pub fn around(&mut self, file: &Elf, address: u64) -> Option<Section> {
        let (stored, offset) = file.stored_around(address)?;
        let piece = address - (address - stored.start) % PIECE_BYTES;
        if let Some(section) = self.0.get(&piece) {
            return Some(section.clone());
        }
        let start = piece.saturating_sub(MARGIN_BYTES).max(stored.start);
        let end = piece.saturating_add(PIECE_BYTES + MARGIN_BYTES).min(stored.end);
        let bytes = file.source.read(offset.checked_add(start - stored.start)?, end - start)?;
        if self.0.len() == MAX_PIECES {
            self.0.clear();
        }
        Some(self.0.entry(piece).or_insert(Section { address: start, bytes }).clone())
    }
}
