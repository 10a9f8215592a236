//! A section's contents as its reader expects them: decompressed and relocated.

use super::{Elf, Header32, Header64, MAX_SECTION_BYTES, SectionInfo};
use crate::{Bytes, source::Source};
use object::{
    Endianness, elf,
    read::elf::{CompressionHeader, FileHeader},
};
use std::{io::Read, sync::Arc};

/// A smaller section costs less to read at once than in parts.
const READ_WHOLE_BYTES: u64 = 1 << 20;
const MAX_STRING_BYTES: u64 = 1 << 20;

/// A section from which only small parts may be wanted.
#[derive(Debug)]
pub enum Contents {
    Whole(Bytes),
    InFile { source: Arc<Source>, offset: u64, size: u64 },
}

impl Contents {
    pub fn size(&self) -> u64 {
        match self {
            Self::Whole(bytes) => bytes.len() as u64,
            Self::InFile { size, .. } => *size,
        }
    }

    /// At most `length` bytes from `start`.
    pub fn read(&self, start: u64, length: u64) -> Option<Bytes> {
        let length = length.min(self.size().checked_sub(start)?);
        match self {
            Self::Whole(bytes) => bytes.slice(start, length),
            Self::InFile { source, offset, .. } => source.read(offset.checked_add(start)?, length),
        }
    }

    /// The bytes from `start` up to the next NUL.
    pub fn string(&self, start: u64) -> Option<Bytes> {
        [256, 8192, MAX_STRING_BYTES].into_iter().find_map(|length| {
            let bytes = self.read(start, length)?;
            bytes.slice(0, crate::bytes::c_string(&bytes, 0)?.len() as u64)
        })
    }
}

impl Elf {
    /// The section of this name, or its `.zdebug` form, if it has contents.
    fn find_stored(&self, name: &str) -> Option<(usize, &SectionInfo)> {
        let is_named = |section: &SectionInfo| {
            section.name == name.as_bytes()
                || (section.name.starts_with(b".zdebug")
                    && name.as_bytes().get(1..) == section.name.get(2..))
        };
        let mut sections = self.sections.iter().enumerate();
        sections.find(|(_, it)| is_named(it) && it.kind != elf::SHT_NOBITS && it.size != 0)
    }

    pub fn has_contents(&self, name: &str) -> bool {
        self.find_stored(name).is_some()
    }

    /// The whole section.
    pub fn contents(&self, name: &str) -> Option<Bytes> {
        let (index, section) = self.find_stored(name)?;
        let mut bytes = self.stored(section)?;
        if is_compressed(section) {
            let Some(plain) = self.decompress(section, &bytes) else {
                self.source.warn(format_args!(
                    "its {name} section cannot be decompressed, and is left out"
                ));
                return None;
            };
            bytes = plain.into();
        }
        if self.is_relocatable() && !section.has(elf::SHF_ALLOC) {
            return self.relocate(index, bytes);
        }
        Some(bytes)
    }

    /// The section, left in the file if it is large and can be read in parts. Empty if absent.
    pub fn lazy_contents(&self, name: &str) -> Contents {
        let in_parts = |section: &SectionInfo| {
            self.source.is_guarded()
                && (READ_WHOLE_BYTES..=MAX_SECTION_BYTES).contains(&section.size)
                && !is_compressed(section)
                && !self.is_relocatable()
        };
        match self.find_stored(name) {
            Some((_, section)) if in_parts(section) => Contents::InFile {
                source: self.source.clone(),
                offset: section.offset,
                size: section.size,
            },
            _ => Contents::Whole(self.contents(name).unwrap_or_default()),
        }
    }

    fn decompress(&self, section: &SectionInfo, bytes: &[u8]) -> Option<Vec<u8>> {
        let (method, size, mut packed) = if !section.has(elf::SHF_COMPRESSED) {
            let (size, packed) = bytes.strip_prefix(b"ZLIB")?.split_first_chunk()?;
            (elf::ELFCOMPRESS_ZLIB, u64::from_be_bytes(*size), packed)
        } else if self.is_64 {
            compression_header::<Header64>(bytes, self.endian)?
        } else {
            compression_header::<Header32>(bytes, self.endian)?
        };
        if size > MAX_SECTION_BYTES {
            return None;
        }
        // The buffer grows with what comes out, as the header may claim any size.
        let mut plain = Vec::new();
        match method {
            elf::ELFCOMPRESS_ZLIB => {
                flate2::bufread::ZlibDecoder::new(packed)
                    .take(size + 1)
                    .read_to_end(&mut plain)
                    .ok()?;
            }
            // lld compresses in parallel, into one frame after another.
            elf::ELFCOMPRESS_ZSTD => {
                while (plain.len() as u64) < size {
                    let frame = ruzstd::decoding::StreamingDecoder::new(&mut packed).ok()?;
                    frame.take(size + 1 - plain.len() as u64).read_to_end(&mut plain).ok()?;
                }
            }
            _ => return None,
        }
        (plain.len() as u64 == size).then_some(plain)
    }
}

fn is_compressed(section: &SectionInfo) -> bool {
    section.has(elf::SHF_COMPRESSED) || section.name.starts_with(b".zdebug")
}

/// The method, the size of the result, and the compressed bytes.
fn compression_header<H: FileHeader<Endian = Endianness>>(
    bytes: &[u8],
    endian: Endianness,
) -> Option<(u32, u64, &[u8])> {
    let (header, packed) = object::from_bytes::<H::CompressionHeader>(bytes).ok()?;
    Some((header.ch_type(endian), header.ch_size(endian).into(), packed))
}
