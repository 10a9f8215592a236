//! Reading the copy of a stack.

use crate::{End, Truncation};
use sample_arch::Width;

/// An address this far past the limit is taken for garbage rather than for more of the stack.
const LARGEST_STACK: u64 = 1 << 30;

/// The parts of a stack that were copied.
pub trait Stack {
    /// The piece that holds `address`, with the address of its first byte.
    fn piece(&self, address: u64) -> Option<(u64, &[u8])>;

    /// The address at which the limit on stack bytes ends the copy.
    fn limit(&self) -> u64;
}

/// One piece and its address. It is taken to end at the limit.
impl Stack for (u64, &[u8]) {
    fn piece(&self, _: u64) -> Option<(u64, &[u8])> {
        Some(*self)
    }

    fn limit(&self) -> u64 {
        self.0.saturating_add(self.1.len() as u64)
    }
}

/// One piece of a [`Stack`].
#[derive(Clone, Copy)]
pub(crate) struct Piece<'a> {
    start: u64,
    bytes: &'a [u8],
    width: Width,
}

impl Piece<'_> {
    #[inline(always)]
    pub fn word(self, address: u64) -> Option<u64> {
        let bytes = self.bytes.get(usize::try_from(address.wrapping_sub(self.start)).ok()?..)?;
        match self.width {
            Width::Bits64 => bytes.first_chunk().map(|&word| u64::from_le_bytes(word)),
            Width::Bits32 => bytes.first_chunk().map(|&word| u32::from_le_bytes(word).into()),
        }
    }
}

/// Reads words from a [`Stack`], quickly while they lie in one piece.
pub(crate) struct Memory<'a> {
    stack: &'a dyn Stack,
    piece: Piece<'a>,
}

impl<'a> Memory<'a> {
    #[inline(always)]
    pub fn new(stack: &'a dyn Stack, sp: u64, width: Width) -> Self {
        let (start, bytes) = stack.piece(sp).unwrap_or_default();
        Self { stack, piece: Piece { start, bytes, width } }
    }

    /// The piece that was read last.
    pub fn piece(&self) -> Piece<'a> {
        self.piece
    }

    pub fn limit(&self) -> u64 {
        self.stack.limit()
    }

    #[inline(always)]
    pub fn word(&mut self, address: u64) -> Result<u64, End> {
        match self.piece.word(address) {
            Some(word) => Ok(word),
            None => self.in_other_piece(address),
        }
    }

    #[cold]
    fn in_other_piece(&mut self, address: u64) -> Result<u64, End> {
        if let Some(piece) = self.stack.piece(address) {
            (self.piece.start, self.piece.bytes) = piece;
        }
        self.piece.word(address).ok_or_else(|| {
            match address.saturating_add(self.piece.width.bytes()).checked_sub(self.limit()) {
                Some(1..=LARGEST_STACK) => End::Cut(Truncation::StackLimit),
                _ => End::Cut(Truncation::Unreadable),
            }
        })
    }
}
