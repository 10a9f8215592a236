//! The file's header, and the framing, checksums and compression of its blocks.

use super::error::{Error, FORMAT_VERSION};
use crate::table;
use flate2::{Crc, Decompress, FlushDecompress};
use std::io::{self, Read, Seek, SeekFrom};

const MAGIC: &[u8; 8] = b"\x89SAMPLE\n";
/// The size of the file's header, and of each block's: twelve bytes and their checksum.
const HEADER: usize = 16;
/// The largest block, before compression.
pub(super) const MAX_BLOCK: usize = 1 << 30;
/// The most that a block may shrink. A writer pads it to keep to this, so that a reader's time
/// and memory are bounded by the size of the file.
pub(super) const MAX_RATIO: usize = 32;
/// More zeros than this are not the end of a file that lost its power.
const MAX_ZEROS: usize = 32 << 20;

fn checksum(parts: &[&[u8]]) -> [u8; 4] {
    let mut crc = Crc::new();
    parts.iter().for_each(|part| crc.update(part));
    crc.sum().to_le_bytes()
}

fn word(header: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|byte| header[4 * index + byte]))
}

pub(super) fn file_header() -> Vec<u8> {
    let version = FORMAT_VERSION.to_le_bytes();
    [&MAGIC[..], &version, &checksum(&[MAGIC, &version])].concat()
}

pub(super) struct Block {
    pub stored: Vec<u8>,
    pub raw_len: usize,
}

impl Block {
    /// Its header and its bytes, as they stand at `offset` in the file.
    pub fn framed(&self, offset: u64) -> Vec<u8> {
        let lengths = [self.stored.len(), self.raw_len].map(|it| (it as u32).to_le_bytes());
        let fields = [lengths[0], lengths[1], checksum(&[&self.stored])].concat();
        let check = checksum(&[&fields, &(offset as u32).to_le_bytes()]);
        [&fields[..], &check, &self.stored].concat()
    }
}

pub(super) struct BlockReader<R> {
    input: R,
    pub version: u32,
    blocks: u32,
    /// Where the last block that was asked for begins.
    offset: u64,
    consumed: u64,
}

impl<R: Read> BlockReader<R> {
    /// Checks the file's header.
    pub fn new(input: R) -> Result<Self, Error> {
        let mut reader = Self { input, version: 0, blocks: 0, offset: 0, consumed: 0 };
        let header = reader.take(HEADER)?;
        if !header.iter().zip(MAGIC).all(|(found, wanted)| found == wanted) {
            return Err(
                foreign(&header).unwrap_or_else(|| reader.damaged("its first bytes have changed"))
            );
        }
        if header.len() < HEADER {
            return Err(Error::Empty);
        }
        let is_intact = header[12..] == checksum(&[&header[..12]]);
        match word(&header, 2) {
            // Only the magic and the place of the version bind later releases.
            version if version > FORMAT_VERSION && (is_intact || version < 256) => {
                Err(Error::Newer(version))
            }
            version @ 1.. if is_intact => Ok(Self { version, ..reader }),
            _ => Err(reader.damaged("the header's checksum is wrong")),
        }
    }

    /// The next block, or `None` if the file ends before that block does.
    pub fn next(&mut self) -> Result<Option<Block>, Error> {
        self.offset = self.consumed;
        let header = self.take(HEADER)?;
        if header.len() < HEADER {
            return Ok(None);
        }
        let place = if self.version == 1 { self.blocks } else { self.offset as u32 };
        if header[12..] != checksum(&[&header[..12], &place.to_le_bytes()]) {
            return self.cut_or_damaged(&header, "a block's header has the wrong checksum");
        }
        let (stored_len, raw_len) = (word(&header, 0) as usize, word(&header, 1) as usize);
        if raw_len > MAX_BLOCK || raw_len > stored_len * MAX_RATIO {
            return Err(self.damaged("a block is larger than the format allows"));
        }
        let stored = self.take(stored_len)?;
        if stored.len() < stored_len {
            return Ok(None);
        }
        if header[8..12] != checksum(&[&stored]) {
            return self.cut_or_damaged(&stored, "a block has the wrong checksum");
        }
        self.blocks = self.blocks.wrapping_add(1);
        Ok(Some(Block { stored, raw_len }))
    }

    /// Where the next block begins.
    pub fn position(&self) -> u64 {
        self.consumed
    }

    /// Refuses bytes after the last block.
    pub fn expect_end(&mut self) -> Result<(), Error> {
        self.offset = self.consumed;
        match self.take(1)?.is_empty() {
            true => Ok(()),
            false => Err(self.damaged("there are bytes after the end of the recording")),
        }
    }

    pub fn damaged(&self, reason: &'static str) -> Error {
        Error::Damaged { offset: self.offset, reason }
    }

    /// After a power cut, a file system can show zeros where the last writes should be. They can
    /// begin anywhere in a block.
    fn cut_or_damaged(&mut self, bad: &[u8], reason: &'static str) -> Result<Option<Block>, Error> {
        let only_zeros = |rest: Vec<u8>| rest.len() < MAX_ZEROS && rest.iter().all(|&it| it == 0);
        match bad.last() == Some(&0) && only_zeros(self.take(MAX_ZEROS)?) {
            true => Ok(None),
            false => Err(self.damaged(reason)),
        }
    }

    /// Reads `length` bytes, or all that are left.
    pub fn take(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length.min(1 << 20));
        self.input.by_ref().take(length as u64).read_to_end(&mut bytes)?;
        self.consumed += bytes.len() as u64;
        Ok(bytes)
    }
}

impl<R: Seek> BlockReader<R> {
    pub fn seek(&mut self, to: SeekFrom) -> io::Result<()> {
        self.input.seek(to).map(|position| self.consumed = position)
    }
}

pub(super) struct Inflater(Decompress);

impl Default for Inflater {
    fn default() -> Self {
        Self(Decompress::new(false))
    }
}

impl Inflater {
    /// With `goes_on`, the bytes continue the stream of the last call.
    pub fn inflate(
        &mut self,
        bytes: &[u8],
        length: usize,
        goes_on: bool,
    ) -> table::Result<Vec<u8>> {
        if !goes_on {
            self.0.reset(false);
        }
        let mut raw = Vec::with_capacity(length + 1);
        match self.0.decompress_vec(bytes, &mut raw, FlushDecompress::Sync) {
            Ok(_) if raw.len() == length => Ok(raw),
            _ => Err("a block does not decompress"),
        }
    }
}

/// Names the kinds of file that are given by mistake. `None` if it is ours, but mangled.
fn foreign(header: &[u8]) -> Option<Error> {
    const KINDS: [(&[u8], &str); 6] = [
        (b"\x1f\x8b", " but a gzip file, such as a pprof report or a capture to gunzip first"),
        (b"PERFILE", " but one of perf's"),
        (b"\x7fELF", " but a program"),
        (b"{", " but JSON"),
        (b"<", " but HTML or SVG"),
        (b"Host: ", " but a text report"),
    ];
    let kind = KINDS.iter().find(|(magic, _)| header.starts_with(magic)).map(|(_, kind)| *kind);
    let is_mangled = header.first().is_some_and(|first| !first.is_ascii())
        && header.windows(6).any(|bytes| bytes == b"SAMPLE");
    (!is_mangled).then(|| Error::Foreign(kind.unwrap_or_default()))
}
