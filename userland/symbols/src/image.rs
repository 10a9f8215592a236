//! One ELF image and everything that can name its addresses, each part loaded on first use.

use crate::{
    Bytes, Detail, Files, Function, GoFrame, Location, Reader, Section, Symbol,
    debug_file::{self, Lack, Origin, SplitSearch},
    demangle,
    demangle::is_mangled,
    dwarf::{Attribution, DebugInfo},
    elf::{Elf, Segment},
    go::{self, GoTable},
    hint, lock, plt,
    ranges::RangeMap,
    symtab::SymbolTable,
    unwind_tables,
};
use object::elf;
use std::{
    convert::Infallible,
    ops::Range,
    path::Path,
    sync::{Mutex, OnceLock},
};

/// The offsets in its file, and the first address, of each segment of an image.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Layout(Vec<(Range<u64>, u64)>);

impl Layout {
    /// The address of the byte at `offset` in the file.
    pub fn address_of_offset(&self, offset: u64) -> Option<u64> {
        let (offsets, address) = self.0.iter().find(|(offsets, _)| offsets.contains(&offset))?;
        address.checked_add(offset - offsets.start)
    }

    /// An offset among `offsets` that a segment holds, best one of code, and its address.
    pub fn code_within(&self, offsets: Range<u64>) -> Option<(u64, u64)> {
        let mut firsts = self.0.iter().map(|(own, _)| (own, own.start.max(offsets.start)));
        let (_, first) =
            firsts.find(|(own, first)| own.contains(first) && offsets.contains(first))?;
        Some((first, self.address_of_offset(first)?))
    }

    /// The address that the file's first byte has, going by the lowest segment.
    pub fn base(&self) -> u64 {
        let lowest = self.0.iter().min_by_key(|(_, address)| address);
        lowest.map_or(0, |(offsets, address)| address.wrapping_sub(offsets.start))
    }
}

/// A program, a library, a kernel or a module.
///
/// Addresses are link addresses. In a relocatable module they are offsets from where FreeBSD
/// would load it. Damage costs the names that it touches, and is never an error here.
#[derive(Debug)]
pub struct Image {
    files: Files,
    pub(crate) elf: Elf,
    origin: Option<Origin>,
    debug_file: OnceLock<Result<Elf, Lack>>,
    symbols: OnceLock<Option<SymbolTable>>,
    go: OnceLock<Option<GoTable>>,
    eh_frame: OnceLock<Option<Section>>,
    stubs: OnceLock<RangeMap<String>>,
    unwind_entries: OnceLock<RangeMap<()>>,
    debug_info: Mutex<Option<DebugInfo>>,
    whole_dwarf: OnceLock<gimli::DwarfSections<Bytes>>,
}

impl Image {
    pub(crate) fn new(files: Files, elf: Elf, origin: Option<Origin>) -> Self {
        let image = Self {
            files,
            elf,
            origin,
            debug_file: OnceLock::new(),
            symbols: OnceLock::new(),
            go: OnceLock::new(),
            eh_frame: OnceLock::new(),
            stubs: OnceLock::new(),
            unwind_entries: OnceLock::new(),
            debug_info: Mutex::new(None),
            whole_dwarf: OnceLock::new(),
        };
        // A container's files can be reached through /proc only while its process lives.
        let root = image.origin.as_ref().and_then(|origin| origin.root.as_ref());
        if root.is_some_and(|root| root.starts_with("/proc")) {
            image.dwarf_file();
        }
        image
    }

    /// The path or name by which it was asked for.
    pub fn path(&self) -> &Path {
        &self.elf.path
    }

    /// Its `e_machine`.
    pub fn machine(&self) -> u16 {
        self.elf.machine
    }

    /// Whether its addresses have 64 bits.
    pub fn is_64(&self) -> bool {
        self.elf.is_64
    }

    /// Its byte order.
    pub fn endian(&self) -> gimli::RunTimeEndian {
        self.elf.dwarf_endian()
    }

    /// Its GNU build id.
    pub fn build_id(&self) -> Option<&[u8]> {
        self.elf.build_id.as_deref()
    }

    /// Its entry point, or 0.
    pub fn entry(&self) -> u64 {
        self.elf.entry
    }

    /// Whether it is an `ET_REL` file, whose addresses are offsets.
    pub fn is_relocatable(&self) -> bool {
        self.elf.is_relocatable()
    }

    /// Whether it holds Go's runtime.
    pub fn is_go(&self) -> bool {
        go::is_go(&self.elf)
    }

    /// Where the bytes of its file lie in memory.
    pub fn layout(&self) -> Layout {
        let mut loads: Vec<_> = self.elf.loads().collect();
        // Where segments share bytes of the file, the one with code is meant.
        loads.sort_by_key(|load| load.flags & elf::PF_X == 0);
        let offsets = |load: &Segment| load.offset..load.offset.saturating_add(load.file_size);
        Layout(loads.into_iter().map(|load| (offsets(load), load.address)).collect())
    }

    /// The offset in the file of the byte at `address`.
    pub fn offset_of_address(&self, address: u64) -> Option<u64> {
        self.elf.locate(address).map(|(offset, _)| offset)
    }

    /// The bytes at `address`: `length` of them, or fewer where their section ends.
    pub fn read(&self, address: u64, length: u64) -> Option<Bytes> {
        let (offset, left) = self.elf.locate(address)?;
        self.elf.bytes.slice(offset, length.min(left))
    }

    /// The bytes at the addresses `wanted`, as far as the section that holds `address` has them.
    pub fn code(&self, address: u64, wanted: Range<u64>) -> Option<Section> {
        let (stored, _) = self.elf.stored_around(address)?;
        let start = wanted.start.max(stored.start);
        Some(Section { address: start, bytes: self.read(start, wanted.end.checked_sub(start)?)? })
    }

    /// A section of the file itself. It is read anew at each call.
    pub fn section(&self, name: &str) -> Option<Section> {
        unwind_tables::section(&self.elf, name)
    }

    /// Where a section starts.
    pub fn section_address(&self, name: &str) -> Option<u64> {
        self.elf.section_named(name).map(|section| section.address)
    }

    /// `.eh_frame`.
    pub fn eh_frame(&self) -> Option<Section> {
        self.eh_frame.get_or_init(|| unwind_tables::eh_frame(&self.elf)).clone()
    }

    /// `.eh_frame_hdr`. It is read anew at each call.
    pub fn eh_frame_hdr(&self) -> Option<Section> {
        unwind_tables::eh_frame_hdr(&self.elf)
    }

    /// `.debug_frame`, from the debug file if need be. It is read anew at each call.
    pub fn debug_frame(&self) -> Option<Section> {
        self.section(".debug_frame")
            .or_else(|| unwind_tables::section(self.debug_file()?, ".debug_frame"))
    }

    /// What Go's table says of the stack frame at `address`.
    pub fn go_frame(&self, address: u64) -> Option<GoFrame> {
        self.go_table()?.frame(address)
    }

    /// Names an address. A return address must have been stepped back by one byte.
    pub fn lookup(&self, address: u64, detail: Detail) -> Location {
        let symbol = self.symbol_at(address);
        let with_lines = detail == Detail::Lines;
        let wants_dwarf = with_lines || (symbol.is_none() && !self.has_all_symbols());
        let find = || self.with_debug_info(|info, split| info.find(address, split));
        let found = wants_dwarf.then(find).flatten();
        if found.is_none()
            && (with_lines || symbol.is_none())
            && let Some(location) =
                self.go_table().and_then(|table| table.lookup(address, with_lines))
        {
            return location;
        }
        let mut location = combine(found.unwrap_or_default(), symbol);
        if location.function.is_none() {
            let unnamed =
                || self.unwind_entry_start(address).map(|start| Function { name: None, start });
            location.function = self.stub_at(address).or_else(unnamed);
        }
        if !with_lines {
            location.source.clear();
        }
        location
    }

    /// The symbol whose code holds `address`. It is never a mere neighbour.
    pub fn symbol_at(&self, address: u64) -> Option<Symbol> {
        let table = self.symbol_table()?;
        table.at(address).filter(|symbol| {
            if symbol.size != 0 || table.is_complete || symbol.address == address {
                return true;
            }
            // Functions that the table leaves out may follow a symbol that has no size.
            self.unwind_entry_start(address)
                .map_or(!table.is_dynamic, |start| start == symbol.address)
        })
    }

    /// The name, demangled, and the addresses of the variable at `address`.
    pub fn variable_at(&self, address: u64) -> Option<(String, Range<u64>)> {
        let Symbol { name, address, size, .. } = self.symbol_table()?.variable_at(address)?;
        Some((demangle(&name).into_owned(), address..address + size))
    }

    /// The addresses of its variables.
    pub fn variables(&self) -> Range<u64> {
        let all = || self.elf.sections.iter().filter(|it| it.has(elf::SHF_ALLOC));
        let writable = || all().filter(|it| it.has(elf::SHF_WRITE) && !it.has(elf::SHF_TLS));
        let start = writable().map(|it| it.address).min().unwrap_or(0);
        start..writable().map(|it| it.range().end).max().unwrap_or(0)
    }

    /// The addresses of the function at `address`, from a symbol or from Go's table.
    pub fn function_range(&self, address: u64) -> Option<Range<u64>> {
        let Some(symbol) = self.symbol_at(address) else { return self.go_table()?.range(address) };
        Some(
            symbol.address
                ..symbol.address + if symbol.size != 0 { symbol.size } else { symbol.extent },
        )
    }

    /// Every function or variable of this name, by address.
    pub fn symbols_named(&self, name: &str) -> Vec<Symbol> {
        self.symbol_table().map(|table| table.named(name)).unwrap_or_default()
    }

    /// Every function, label and variable, by address.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        self.symbol_table().into_iter().flat_map(SymbolTable::all)
    }

    /// For a stripped image, a line that tells the user what would name its functions.
    /// It is the same line for all files of one debug set.
    pub fn naming_hint(&self) -> Option<String> {
        let origin = self.origin.as_ref().filter(|_| !self.has_all_symbols())?;
        let has_table = self.elf.sections.iter().any(|section| section.kind == elf::SHT_SYMTAB);
        if self.elf.has_lost_sections || (has_table && self.own_symbols().is_none()) {
            let path = self.path().display();
            return Some(format!("{path}: it is damaged or cut short, so some names are missing"));
        }
        if matches!(self.debug_file.get(), Some(Err(Lack::Unreadable))) {
            return None;
        }
        let is_freebsd = self.elf.os_abi == elf::ELFOSABI_FREEBSD || cfg!(target_os = "freebsd");
        Some(hint::for_stripped(&origin.path_inside_root(), is_freebsd))
    }

    /// The file that holds its DWARF: itself or its debug file.
    pub fn dwarf_path(&self) -> Option<&Path> {
        self.dwarf_file().map(|file| &*file.path)
    }

    /// All of its DWARF, decompressed and relocated.
    pub fn dwarf(&self) -> Option<gimli::Dwarf<Reader<'_>>> {
        let file = self.dwarf_file()?;
        let sections = self.whole_dwarf.get_or_init(|| {
            let load = |id: gimli::SectionId| {
                Ok::<_, Infallible>(file.contents(id.name()).unwrap_or_default())
            };
            let Ok(sections) = gimli::DwarfSections::load(load);
            sections
        });
        Some(sections.borrow(|bytes| Reader::new(bytes, file.dwarf_endian())))
    }

    /// The unit in [`Image::dwarf`] that describes `address`.
    pub fn unit_at(&self, address: u64) -> Option<gimli::DebugInfoOffset> {
        self.with_debug_info(|info, _| info.unit_at(address))
    }

    fn debug_file(&self) -> Option<&Elf> {
        self.debug_file
            .get_or_init(|| debug_file::find(&self.files, &self.elf, self.origin.as_ref()))
            .as_ref()
            .ok()
    }

    fn dwarf_file(&self) -> Option<&Elf> {
        let has_dwarf = |file: &&Elf| file.has_dwarf;
        Some(&self.elf).filter(has_dwarf).or_else(|| self.debug_file().filter(has_dwarf))
    }

    fn with_debug_info<T>(
        &self,
        work: impl FnOnce(&mut DebugInfo, &SplitSearch) -> Option<T>,
    ) -> Option<T> {
        let (files, debug, origin) = (&self.files, self.dwarf_file()?, self.origin.as_ref());
        let load =
            || DebugInfo::load(debug, debug_file::find_supplement(files, debug, origin).as_ref());
        work(lock(&self.debug_info).get_or_insert_with(load), &SplitSearch { files, debug, origin })
    }

    fn own_symbols(&self) -> Option<SymbolTable> {
        SymbolTable::load(&[(&self.elf, elf::SHT_SYMTAB)])
    }

    fn debug_symbols(&self) -> Option<SymbolTable> {
        let load = |file: &Elf| SymbolTable::load(&[(file, elf::SHT_SYMTAB)]);
        if self.files.names_only && self.debug_file.get().is_none() {
            match debug_file::find(&self.files, &self.elf, self.origin.as_ref()) {
                Ok(file) => return load(&file).map(SymbolTable::detached),
                lack => _ = self.debug_file.set(lack),
            }
        }
        load(self.debug_file()?)
    }

    /// Its symbols without its file, if no function is missing from them.
    pub(crate) fn into_all_symbols(self) -> Option<SymbolTable> {
        self.has_all_symbols().then(|| self.symbols.into_inner())??.map(SymbolTable::detached)
    }

    fn symbol_table(&self) -> Option<&SymbolTable> {
        let exported = (&self.elf, elf::SHT_DYNSYM);
        let mini =
            || SymbolTable::load(&[(&self.elf.mini_debug_info()?, elf::SHT_SYMTAB), exported]);
        let load = || match self.own_symbols() {
            Some(own) if own.is_complete => Some(own),
            own => self
                .debug_symbols()
                .or_else(mini)
                .or(own)
                .or_else(|| SymbolTable::load(&[exported])),
        };
        self.symbols.get_or_init(load).as_ref()
    }

    fn has_all_symbols(&self) -> bool {
        self.symbol_table().is_some_and(|table| table.is_complete)
    }

    fn go_table(&self) -> Option<&GoTable> {
        self.go.get_or_init(|| GoTable::load(&self.elf)).as_ref()
    }

    fn stub_at(&self, address: u64) -> Option<Function> {
        let mut sections = plt::SECTIONS.iter().filter_map(|name| self.elf.section_named(name));
        sections.find(|section| section.range().contains(&address))?;
        let (range, name) = self.stubs.get_or_init(|| plt::names(&self.elf)).find(address)?;
        Some(Function { name: Some(name.clone()), start: range.start })
    }

    fn unwind_entry_start(&self, address: u64) -> Option<u64> {
        if self.is_relocatable() {
            return None;
        }
        let load = || unwind_tables::entry_ranges(&self.elf, self.eh_frame().as_ref());
        self.unwind_entries.get_or_init(load).find(address).map(|(range, _)| range.start)
    }
}

/// DWARF names the function, unless the symbol's name says more.
fn combine(found: Attribution, symbol: Option<Symbol>) -> Location {
    let Attribution { function: described, mut source } = found;
    let Some((described, outermost)) = described.zip(source.last_mut()) else {
        let function = symbol.as_ref().map(Symbol::function);
        if let Some(outermost) = source.last_mut() {
            outermost.function = function.as_ref().and_then(|function| function.name.clone());
        }
        return Location { function, source };
    };
    if let Some(symbol) = &symbol {
        // A plain name lacks its namespace, and glibc's inner names are not what its users call.
        let lacks_scope = !described.is_mangled && is_mangled(&symbol.name);
        if lacks_scope || outermost.function.as_ref().is_none_or(|name| name.starts_with("__GI_")) {
            outermost.function = symbol.function().name;
        }
    }
    let function = match &symbol {
        // An offset into a part that was moved away, such as `f.cold`, is no offset into `f`.
        Some(symbol) if !described.is_first_part && symbol.address == described.start => {
            symbol.function()
        }
        _ => Function { name: outermost.function.clone(), start: described.start },
    };
    Location { function: Some(function), source }
}
