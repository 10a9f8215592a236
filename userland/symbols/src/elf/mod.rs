//! An ELF file of either width and byte order. Only its headers are read until more is asked for.

mod contents;
mod layout;
mod relocate;

pub use contents::Contents;

use crate::{Bytes, Error, bytes::c_string, ranges::RangeMap, source::Source};
use object::{
    Endian, Endianness, Pod, elf,
    read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader, Sym},
};
use std::{ops::Range, sync::Arc};

type Header32 = elf::FileHeader32<Endianness>;
type Header64 = elf::FileHeader64<Endianness>;

/// The most that is read, or decompressed, at once.
const MAX_SECTION_BYTES: u64 = 4 << 30;
const MAX_SECTIONS: u64 = 1 << 20;
const MAX_NOTE_BYTES: u64 = 1 << 16;
/// Longer section names are cut, so that many headers cannot each copy one huge name.
const MAX_NAME_BYTES: usize = 256;

#[derive(Debug)]
pub struct Elf {
    pub source: Arc<Source>,
    pub endian: Endianness,
    pub is_64: bool,
    pub kind: u16,
    pub machine: u16,
    pub os_abi: u8,
    pub entry: u64,
    pub segments: Vec<Segment>,
    pub sections: Vec<SectionInfo>,
    pub build_id: Option<Vec<u8>>,
    names_index: usize,
}

#[derive(Debug)]
pub struct Segment {
    pub kind: u32,
    pub flags: u32,
    pub offset: u64,
    pub address: u64,
    pub file_size: u64,

    align: u64,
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
    pub fn parse(source: Source, base: u64) -> Result<Self, Error> {
        let source = Arc::new(source);
        let refuse = |reason| Error::Format { path: source.path.clone(), reason };
        let parsed = match source.read(0, 5).as_deref() {
            Some(b"\x7fELF\x01") => Self::parse_as::<Header32>(&source),
            Some(b"\x7fELF\x02") => Self::parse_as::<Header64>(&source),
            _ => return Err(refuse("not an ELF file")),
        };
        let mut file = parsed.ok_or_else(|| refuse("its ELF headers are damaged or cut short"))?;
        if file.is_relocatable() {
            file.lay_out(base);
        }
        Ok(file)
    }

    fn parse_as<H: FileHeader<Endian = Endianness>>(source: &Arc<Source>) -> Option<Self> {
        let bytes = source.read(0, size_of::<H>() as u64)?;
        let header = H::parse(&*bytes).ok()?;
        let endian = header.endian().ok()?;
        let programs: Vec<H::ProgramHeader> =
            table(source, header.e_phoff(endian).into(), header.e_phnum(endian).into())?;
        let segments = programs.iter().map(|program| Segment {
            kind: program.p_type(endian),
            flags: program.p_flags(endian),
            offset: program.p_offset(endian).into(),
            address: program.p_vaddr(endian).into(),
            file_size: program.p_filesz(endian).into(),

            align: program.p_align(endian).into(),
        });
        // A program runs, and can be unwound, without its section headers.
        let (sections, names_index) = sections(source, header, endian).unwrap_or_default();
        if sections.is_empty() && programs.is_empty() {
            return None;
        }
        let mut file = Self {
            source: source.clone(),
            endian,
            is_64: header.is_class_64(),
            kind: header.e_type(endian),
            machine: header.e_machine(endian),
            os_abi: header.e_ident().os_abi,
            entry: header.e_entry(endian).into(),
            segments: segments.collect(),
            sections,
            build_id: None,
            names_index,
        };
        file.build_id = file.find_build_id();
        Some(file)
    }

    fn find_build_id(&self) -> Option<Vec<u8>> {
        let sections = self.sections.iter().filter(|section| section.kind == elf::SHT_NOTE);
        let segments = self.segments.iter().filter(|segment| segment.kind == elf::PT_NOTE);
        let sections = sections.map(|section| (section.offset, section.size, section.align));
        let segments = segments.map(|segment| (segment.offset, segment.file_size, segment.align));
        sections.chain(segments).find_map(|(offset, size, align)| {
            let bytes = self.source.read(offset, size.min(MAX_NOTE_BYTES))?;
            // Notes are the same in both widths.
            let align = if align == 8 { 8 } else { 4 };
            let mut notes = NoteIterator::<Header64>::new(self.endian, align, &bytes).ok()?;
            std::iter::from_fn(|| notes.next().ok()?)
                .filter(|note| note.name() == elf::ELF_NOTE_GNU && !note.desc().is_empty())
                .find(|note| note.n_type(self.endian) == elf::NT_GNU_BUILD_ID)
                .map(|note| note.desc().to_vec())
        })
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
        let bytes = self.source.read(table.offset, table.size.min(MAX_SECTION_BYTES))?;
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
        let readable = section.kind != elf::SHT_NOBITS && section.size <= MAX_SECTION_BYTES;
        readable.then(|| self.source.read(section.offset, section.size))?
    }
}

/// The sections, and the index of the one that holds their names.
fn sections<H: FileHeader<Endian = Endianness>>(
    source: &Source,
    header: &H,
    endian: Endianness,
) -> Option<(Vec<SectionInfo>, usize)> {
    let offset = Some(header.e_shoff(endian).into()).filter(|&offset| offset != 0)?;
    // Numbers too large for the file header are kept in the first section header.
    let first = || table::<H::SectionHeader>(source, offset, 1)?.pop();
    let count = match header.e_shnum(endian) {
        0 => first()?.sh_size(endian).into(),
        count => count.into(),
    };
    let names_index = match header.e_shstrndx(endian) {
        elf::SHN_XINDEX => first()?.sh_link(endian) as usize,
        index => index.into(),
    };
    let headers: Vec<H::SectionHeader> = table(source, offset, count.min(MAX_SECTIONS))?;
    let names = headers.get(names_index).and_then(|names| names.file_range(endian));
    let names = names
        .and_then(|(offset, size)| source.read(offset, size.min(MAX_SECTION_BYTES)))
        .unwrap_or_default();
    let sections = headers.iter().map(|section| {
        let name = c_string(&names, section.sh_name(endian) as usize).unwrap_or_default();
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
        }
    });
    Some((sections.collect(), names_index))
}

fn table<T: Pod>(source: &Source, offset: u64, count: u64) -> Option<Vec<T>> {
    Some(entries(&source.read(offset, count * size_of::<T>() as u64)?).to_vec())
}

/// As many whole entries as `bytes` holds.
fn entries<T: Pod>(bytes: &[u8]) -> &[T] {
    object::slice_from_bytes(bytes, bytes.len() / size_of::<T>())
        .map_or(&[], |(entries, _)| entries)
}
