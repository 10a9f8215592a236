//! The file's header, and the framing, checksums and compression of its blocks.

use super::{Error, FORMAT_VERSION};
use flate2::{Compress, Compression, Crc, Decompress, FlushCompress, FlushDecompress, Status};
use std::io::{self, Read, Write};

const MAGIC: &[u8; 8] = b"\x89SAMPLE\n";
/// The size of the file's header, and of each block's: twelve bytes and their checksum.
const HEADER: usize = 16;
/// The largest block, before compression.
const MAX_BLOCK: usize = 16 << 20;
/// The most that a block may shrink. A writer pads it to keep to this, so that a reader's time
/// and memory are bounded by the size of the file.
const MAX_RATIO: usize = 16;
/// Higher levels cost the recorder several times as much for each sample.
const LEVEL: u32 = 1;

fn checksum(parts: &[&[u8]]) -> [u8; 4] {
    let mut crc = Crc::new();
    parts.iter().for_each(|part| crc.update(part));
    crc.sum().to_le_bytes()
}

fn word(header: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|byte| header[4 * index + byte]))
}

#[derive(Debug)]
pub(super) struct BlockWriter<W> {
    pub out: W,
    compressor: Compress,
    blocks: u32,
}

impl<W: Write> BlockWriter<W> {
    pub fn new(out: W) -> Self {
        Self { out, compressor: Compress::new(Compression::new(LEVEL), false), blocks: 0 }
    }

    pub fn write(&mut self, raw: &[u8]) -> io::Result<()> {
        if raw.len() > MAX_BLOCK {
            return Err(io::Error::other("a record is too large for a capture file"));
        }
        let mut stored = Vec::with_capacity(raw.len() + raw.len() / 8 + 256);
        self.compressor.reset();
        if self.compressor.compress_vec(raw, &mut stored, FlushCompress::Finish)?
            != Status::StreamEnd
        {
            return Err(io::Error::other("a block grew when it was compressed"));
        }
        stored.resize(stored.len().max(raw.len().div_ceil(MAX_RATIO)), 0);

        let mut bytes = Vec::with_capacity(2 * HEADER + stored.len());
        if self.blocks == 0 {
            let version = FORMAT_VERSION.to_le_bytes();
            bytes.extend(MAGIC.iter().chain(&version).chain(&checksum(&[MAGIC, &version])));
        }
        let lengths = [stored.len(), raw.len()].map(|length| (length as u32).to_le_bytes());
        let fields = [lengths[0], lengths[1], checksum(&[&stored])].concat();
        bytes.extend(fields.iter().chain(&checksum(&[&fields, &self.blocks.to_le_bytes()])));
        bytes.extend(stored);
        self.blocks = self.blocks.wrapping_add(1);
        self.out.write_all(&bytes)
    }
}

pub(super) struct BlockReader<R> {
    input: R,
    decompressor: Decompress,
    blocks: u32,
    /// Where the last block that was asked for begins.
    offset: u64,
    consumed: u64,
}

impl<R: Read> BlockReader<R> {
    /// Checks the file's header.
    pub fn new(input: R) -> Result<Self, Error> {
        let mut reader =
            Self { input, decompressor: Decompress::new(false), blocks: 0, offset: 0, consumed: 0 };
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
            FORMAT_VERSION if is_intact => Ok(reader),
            _ => Err(reader.damaged("the header's checksum is wrong")),
        }
    }

    /// The next block, or `None` if the file ends before that block does.
    pub fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        self.offset = self.consumed;
        let header = self.take(HEADER)?;
        // After a power cut, a file system can show zeros where the last writes should be.
        if header.len() < HEADER || (header == [0; HEADER] && self.only_zeros_follow()?) {
            return Ok(None);
        }
        if header[12..] != checksum(&[&header[..12], &self.blocks.to_le_bytes()]) {
            return Err(self.damaged("a block's header has the wrong checksum"));
        }
        let (stored_len, raw_len) = (word(&header, 0) as usize, word(&header, 1) as usize);
        if raw_len > MAX_BLOCK || stored_len > 2 * MAX_BLOCK || raw_len > stored_len * MAX_RATIO {
            return Err(self.damaged("a block is larger than the format allows"));
        }
        let stored = self.take(stored_len)?;
        if stored.len() < stored_len {
            return Ok(None);
        }
        if header[8..12] != checksum(&[&stored]) {
            return Err(self.damaged("a block has the wrong checksum"));
        }
        let mut raw = Vec::with_capacity(raw_len + 1);
        self.decompressor.reset(false);
        let status = self.decompressor.decompress_vec(&stored, &mut raw, FlushDecompress::Finish);
        if !matches!(status, Ok(Status::StreamEnd)) || raw.len() != raw_len {
            return Err(self.damaged("a block does not decompress"));
        }
        self.blocks = self.blocks.wrapping_add(1);
        Ok(Some(raw))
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

    fn only_zeros_follow(&mut self) -> io::Result<bool> {
        let rest = self.take(2 * MAX_BLOCK)?;
        Ok(rest.len() < 2 * MAX_BLOCK && rest.iter().all(|&byte| byte == 0))
    }

    /// Reads `length` bytes, or all that are left.
    fn take(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length.min(1 << 20));
        self.input.by_ref().take(length as u64).read_to_end(&mut bytes)?;
        self.consumed += bytes.len() as u64;
        Ok(bytes)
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
