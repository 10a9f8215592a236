//! A section's contents as its reader expects them: decompressed and relocated.

use super::{Elf, SectionInfo};
use crate::Bytes;
use object::{CompressedData, CompressionFormat, elf};
use ruzstd::decoding::StreamingDecoder;
use std::io::Read;

/// No section may unpack to more than this many times the size of its whole file. Real ones stay
/// under 10.
const MAX_GROWTH: u64 = 64;

impl Elf {
    /// The section of this name, or its `.zdebug` form, if it has contents.
    pub(super) fn find_stored(&self, name: &str) -> Option<(usize, &SectionInfo)> {
        let is_named = |section: &SectionInfo| {
            section.name == name.as_bytes()
                || (section.name.starts_with(b".zdebug")
                    && name.as_bytes().get(1..) == section.name.get(2..))
        };
        let mut sections = self.sections.iter().enumerate();
        sections.find(|(_, it)| is_named(it) && it.kind != elf::SHT_NOBITS && it.size != 0)
    }

    /// The whole section.
    pub fn contents(&self, name: &str) -> Option<Bytes> {
        let (index, section) = self.find_stored(name)?;
        let bytes = match section.packed {
            Some(packed) if packed.format == CompressionFormat::None => self.stored(section)?,
            packed => {
                let packed = packed.filter(|it| it.uncompressed_size <= self.most_unpacked());
                self.unpacked(name, packed.and_then(|it| decompress(it.data(&*self.bytes).ok()?)))?
            }
        };
        if self.is_relocatable() && !section.has(elf::SHF_ALLOC) {
            return self.relocate(index, bytes);
        }
        Some(bytes)
    }

    /// MiniDebugInfo: a small ELF file, with the symbols of the functions that are not exported.
    pub fn mini_debug_info(&self) -> Option<Self> {
        const NAME: &str = ".gnu_debugdata";
        let (packed, mut plain) = (self.contents(NAME)?, Vec::new());
        let read = lzma_rust2::XzReader::new(&*packed, false)
            .take(self.most_unpacked())
            .read_to_end(&mut plain);
        let is_whole = read.is_ok_and(|size| (size as u64) < self.most_unpacked());
        let bytes = self.unpacked(NAME, is_whole.then_some(plain))?;
        Self::parse(self.path.clone(), bytes, self.warnings.clone(), 0).ok()
    }

    fn most_unpacked(&self) -> u64 {
        MAX_GROWTH * self.bytes.len() as u64
    }

    fn unpacked(&self, name: &str, plain: Option<Vec<u8>>) -> Option<Bytes> {
        if plain.is_none() {
            self.warn(format_args!(
                "its {name} section is damaged, or unpacks to over {MAX_GROWTH} times the size \
                 of the file, and is left out"
            ));
        }
        plain.map(Bytes::from)
    }
}

/// Unlike `object`'s own, this stops at the size that the header gives.
fn decompress(packed: CompressedData) -> Option<Vec<u8>> {
    let CompressedData { format, mut data, uncompressed_size: size } = packed;
    // Taken at once, so that a lack of memory is not mistaken for damage.
    let mut plain = Vec::with_capacity(usize::try_from(size).ok()? + 1);
    // lld compresses with zstd in parallel, into one frame after another.
    while (plain.len() as u64) < size {
        let frame: Box<dyn Read> = match format {
            CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(&mut data)),
            CompressionFormat::Zstandard => Box::new(StreamingDecoder::new(&mut data).ok()?),
            _ => return None,
        };
        frame
            .take(size + 1 - plain.len() as u64)
            .read_to_end(&mut plain)
            .ok()
            .filter(|&it| it > 0)?;
    }
    (plain.len() as u64 == size).then_some(plain)
}
