//! An ELF file of either width and byte order. Damage to one part leaves the others readable.

mod contents;
mod layout;
mod relocate;

use crate::{Bytes, Error, ranges::RangeMap, warnings::Warnings};
use object::{
    CompressedFileRange, CompressionFormat, Endian, Endianness, Pod, elf,
    read::elf::{CompressionHeader, FileHeader, ProgramHeader, SectionHeader, Sym},
};
use sample_guard::Metadata;
use std::{ops::Range, path::PathBuf};

type Header32 = elf::FileHeader32<Endianness>;
type Header64 = elf::FileHeader64<Endianness>;

/// Longer section names are cut, so that many headers cannot each copy one huge name.
const MAX_NAME_BYTES: usize = 256;

#[derive(Debug)]
pub struct Elf {
    pub path: PathBuf,
    pub bytes: Bytes,
    /// `None` for an image from memory.
    pub metadata: Option<Metadata>,
    pub warnings: Warnings,
    pub endian: Endianness,
    pub is_64: bool,
    pub kind: u16,
    pub machine: u16,
    pub os_abi: u8,
    pub entry: u64,
    pub segments: Vec<Segment>,
    pub sections: Vec<SectionInfo>,
    pub build_id: Option<Vec<u8>>,
    pub has_dwarf: bool,
    /// Whether it has section headers that cannot be read.
    pub has_lost_sections: bool,
    pub(super) names_index: usize,
}

#[derive(Debug)]
pub struct Segment {
    pub kind: u32,
    pub flags: u32,
    pub offset: u64,
    pub address: u64,
    pub file_size: u64,
}

#[derive(Debug)]
pub struct SectionInfo {
    pub name: Vec<u8>,
    pub kind: u32,
    pub flags: u64,
    /// In a relocatable file, its offset from the start of the loaded module.
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    info: u32,
    align: u64,
    /// How it is compressed, if at all. `None` if that cannot be told.
    packed: Option<CompressedFileRange>,
}

impl SectionInfo {
    pub fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }

    pub fn is_code(&self) -> bool {
        self.has(elf::SHF_ALLOC) && self.has(elf::SHF_EXECINSTR)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct RawSymbol {
    pub address: u64,
    pub size: u64,
    pub name: u32,
    /// `None` if it is undefined, absolute or common.
    pub section: Option<u16>,
    pub kind: u8,
    pub binding: u8,
}

impl Elf {
    /// `base` is where the file was loaded, if it is relocatable.
    pub fn parse(
        path: PathBuf,
        bytes: Bytes,
        warnings: Warnings,
        base: u64,
    ) -> Result<Self, Error> {
        let parsed = match bytes.get(..5) {
            Some(b"\x7fELF\x01") => Self::parse_as::<Header32>(path.clone(), &bytes, warnings),
            Some(b"\x7fELF\x02") => Self::parse_as::<Header64>(path.clone(), &bytes, warnings),
            _ => return Err(Error::Format { path, reason: "not an ELF file" }),
        };
        let reason = "its ELF headers are damaged or cut short";
        let mut file = parsed.ok_or(Error::Format { path, reason })?;
        file.has_dwarf = file.find_stored(".debug_info").is_some();
        if file.is_relocatable() {
            file.lay_out(base);
        }
        Ok(file)
    }

    fn parse_as<H>(path: PathBuf, bytes: &Bytes, warnings: Warnings) -> Option<Self>
    where
        H: FileHeader<Endian = Endianness>,
    {
        let data: &[u8] = bytes;
        let header = H::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let programs = header.program_headers(endian, data).ok()?;
        // A program runs, and can be unwound, without its section headers.
        let table = header.sections(endian, data);
        let (has_lost_sections, table) = (table.is_err(), table.unwrap_or_default());
        if table.is_empty() && programs.is_empty() {
            return None;
        }
        let segments = programs.iter().map(|program| Segment {
            kind: program.p_type(endian),
            flags: program.p_flags(endian),
            offset: program.p_offset(endian).into(),
            address: program.p_vaddr(endian).into(),
            file_size: program.p_filesz(endian).into(),
        });
        let sections = table.iter().map(|section| {
            let name = table.section_name(endian, section).unwrap_or_default();
            SectionInfo {
                name: name[..name.len().min(MAX_NAME_BYTES)].to_vec(),
                kind: section.sh_type(endian),
                flags: section.sh_flags(endian).into(),
                address: section.sh_addr(endian).into(),
                offset: section.sh_offset(endian).into(),
                size: section.sh_size(endian).into(),
                link: section.sh_link(endian),
                info: section.sh_info(endian),
                align: section.sh_addralign(endian).into(),
                packed: compression(section, name, endian, data),
            }
        });
        let build_id = (table.iter().map(|section| section.notes(endian, data)))
            .chain(programs.iter().map(|program| program.notes(endian, data)))
            .filter_map(|notes| notes.ok()?)
            .flat_map(|notes| notes.map_while(Result::ok))
            .filter(|note| note.name() == elf::ELF_NOTE_GNU && !note.desc().is_empty())
            .find(|note| note.n_type(endian) == elf::NT_GNU_BUILD_ID);
        Some(Self {
            path,
            bytes: bytes.clone(),
            metadata: None,
            warnings,
            endian,
            is_64: header.is_class_64(),
            kind: header.e_type(endian),
            machine: header.e_machine(endian),
            os_abi: header.e_ident().os_abi,
            entry: header.e_entry(endian).into(),
            segments: segments.collect(),
            sections: sections.collect(),
            build_id: build_id.map(|note| note.desc().to_vec()),
            has_dwarf: false,
            has_lost_sections,
            names_index: header.shstrndx(endian, data).unwrap_or(0) as usize,
        })
    }

    pub fn warn(&self, what: impl std::fmt::Display) {
        self.warnings.add(format_args!("{}: {what}", self.path.display()));
    }

    pub fn is_relocatable(&self) -> bool {
        self.kind == elf::ET_REL
    }

    pub fn dwarf_endian(&self) -> gimli::RunTimeEndian {
        if self.endian.is_big_endian() {
            gimli::RunTimeEndian::Big
        } else {
            gimli::RunTimeEndian::Little
        }
    }

    pub fn word_size(&self) -> u8 {
        if self.is_64 { 8 } else { 4 }
    }

    pub fn section_named(&self, name: &str) -> Option<&SectionInfo> {
        self.sections.iter().find(|section| section.name == name.as_bytes())
    }

    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    /// Where the file has instructions.
    pub fn code(&self) -> RangeMap<()> {
        let sections = self.sections.iter().filter(|section| section.is_code());
        RangeMap::new(sections.map(|section| (section.range(), ())))
    }

    /// The addresses of the section that holds `address`, or else the segment, and its offset.
    pub fn stored_around(&self, address: u64) -> Option<(Range<u64>, u64)> {
        let loads = self.loads().filter(|_| self.sections.is_empty());
        let loads =
            loads.map(|it| (it.address..it.address.saturating_add(it.file_size), it.offset));
        let sections =
            self.sections.iter().filter(|it| self.is_loaded(it) && it.kind != elf::SHT_NOBITS);
        sections
            .map(|it| (it.range(), it.offset))
            .chain(loads)
            .find(|(range, _)| range.contains(&address))
    }

    /// The file offset of `address`, and how many bytes from there on belong with it.
    pub fn locate(&self, address: u64) -> Option<(u64, u64)> {
        let (range, offset) = self.stored_around(address)?;
        Some((offset.checked_add(address - range.start)?, range.end - address))
    }

    /// The entries of a symbol table, with addresses in place of section offsets.
    pub fn symbols(&self, table: &SectionInfo) -> Option<Vec<RawSymbol>> {
        let bytes = self.stored(table)?;
        Some(if self.is_64 {
            self.symbols_as::<Header64>(&bytes)
        } else {
            self.symbols_as::<Header32>(&bytes)
        })
    }

    fn symbols_as<H: FileHeader<Endian = Endianness>>(&self, bytes: &[u8]) -> Vec<RawSymbol> {
        let symbols = entries::<H::Sym>(bytes).iter().map(|symbol| {
            let section = Some(symbol.st_shndx(self.endian))
                .filter(|&index| index != elf::SHN_UNDEF && index < elf::SHN_LORESERVE);
            let base = section
                .filter(|_| self.is_relocatable())
                .and_then(|index| self.sections.get(usize::from(index)))
                .map_or(0, |section| section.address);
            RawSymbol {
                address: base.wrapping_add(symbol.st_value(self.endian).into()),
                size: symbol.st_size(self.endian).into(),
                name: symbol.st_name(self.endian),
                section,
                kind: symbol.st_type(),
                binding: symbol.st_bind(),
            }
        });
        symbols.collect()
    }

    /// The section's bytes as they are stored.
    pub fn stored(&self, section: &SectionInfo) -> Option<Bytes> {
        self.bytes.slice(section.offset, section.size).filter(|_| section.kind != elf::SHT_NOBITS)
    }
}

fn compression(
    section: &impl SectionHeader<Endian = Endianness>,
    name: &[u8],
    endian: Endianness,
    data: &[u8],
) -> Option<CompressedFileRange> {
    let (format, offset, compressed_size, uncompressed_size) =
        if let Some((header, offset, size)) = section.compression(endian, data).ok()? {
            let format = match header.ch_type(endian) {
                elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
                elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
                _ => CompressionFormat::Unknown,
            };
            (format, offset, size, header.ch_size(endian).into())
        } else if name.starts_with(b".zdebug") {
            let (offset, size) = section.file_range(endian)?;
            let stored = section.data(endian, data).ok()?.strip_prefix(b"ZLIB")?;
            let plain_size = u64::from_be_bytes(*stored.first_chunk()?);
            (CompressionFormat::Zlib, offset + 12, size - 12, plain_size)
        } else {
            (CompressionFormat::None, 0, 0, 0)
        };
    Some(CompressedFileRange { format, offset, compressed_size, uncompressed_size })
}

/// As many whole entries as `bytes` holds.
fn entries<T: Pod>(bytes: &[u8]) -> &[T] {
    object::slice_from_bytes(bytes, bytes.len() / size_of::<T>())
        .map_or(&[], |(entries, _)| entries)
}
