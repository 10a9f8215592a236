//! `.symtab` and `.dynsym`: which symbol holds an address, and where a name is.

use crate::{
    Bytes, Function, demangle,
    elf::{Elf, RawSymbol},
    ranges::RangeMap,
};
use gimli::Reader as _;
use object::elf;
use std::{hash::BuildHasher, sync::OnceLock};

/// A defined symbol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// Its name, not demangled.
    pub name: String,
    /// Its first address.
    pub address: u64,
    /// Its size, or 0 if the table gives none.
    pub size: u64,
    /// The distance to the next symbol or to its section's end: the size that Linux logs.
    pub extent: u64,
    /// Whether it is in a section of instructions.
    pub is_code: bool,
}

impl Symbol {
    pub(crate) fn function(&self) -> Function {
        Function { name: Some(demangle(&self.name).into_owned()), start: self.address }
    }
}

#[derive(Debug)]
struct Entry {
    address: u64,
    size: u64,
    extent: u64,
    name: u32,
    is_code: bool,
    is_function: bool,
    binding: u8,
}

#[derive(Debug)]
pub struct SymbolTable {
    names: Bytes,
    /// By address.
    entries: Vec<Entry>,
    /// For each piece of code, the entry that names it.
    code: RangeMap<u32>,
    /// Hashes of names, with their entries, in order.
    by_name: OnceLock<Vec<(u32, u32)>>,
    /// Whether it has local functions too, so that no function can hide between two symbols.
    pub is_complete: bool,
    pub is_dynamic: bool,
}

impl SymbolTable {
    /// Joins the tables of these kinds, `SHT_SYMTAB` or `SHT_DYNSYM`. The first must be there.
    pub fn load(tables: &[(&Elf, u32)]) -> Option<Self> {
        let &(file, kind) = tables.first()?;
        let (mut names, mut entries) = read(file, kind)?;
        for (more_names, more) in tables[1..].iter().filter_map(|&(file, kind)| read(file, kind)) {
            let shift = u32::try_from(names.len()).ok()?;
            let shifted = |it: Entry| Some(Entry { name: it.name.checked_add(shift)?, ..it });
            entries.extend(more.into_iter().filter_map(shifted));
            names = [&*names, &*more_names].concat().into();
        }
        entries.sort_unstable_by_key(|entry| entry.address);
        let (mut next, mut current) = (u64::MAX, u64::MAX);
        for entry in entries.iter_mut().rev() {
            if entry.address != current {
                (next, current) = (current, entry.address);
            }
            entry.extent = entry.extent.min(next - entry.address);
        }
        let is_dynamic = kind == elf::SHT_DYNSYM;
        let has_locals =
            entries.iter().any(|entry| entry.is_code && entry.binding == elf::STB_LOCAL);
        let is_complete = !is_dynamic && (has_locals || file.is_relocatable());
        let code = code_ranges(&entries, &names);
        Some(Self { names, entries, code, by_name: OnceLock::new(), is_complete, is_dynamic })
    }

    /// The same table, with no hold on its file.
    pub fn detached(self) -> Self {
        Self { names: self.names.to_vec().into(), ..self }
    }

    /// The symbol that holds this address of code. One without a size reaches to the next.
    pub fn at(&self, address: u64) -> Option<Symbol> {
        self.code.find(address).map(|(_, &index)| self.symbol(&self.entries[index as usize]))
    }

    /// The variable that holds this address. One without a size holds none.
    pub fn variable_at(&self, address: u64) -> Option<Symbol> {
        let before = &self.entries[..self.entries.partition_point(|it| it.address <= address)];
        // A label of the linker's can lie within a variable, or share its address.
        let nearest = before.iter().rev().find(|it| it.size != 0)?;
        (!nearest.is_code && address - nearest.address < nearest.size).then(|| self.symbol(nearest))
    }

    /// By address.
    pub fn all(&self) -> impl Iterator<Item = Symbol> {
        self.entries.iter().map(|entry| self.symbol(entry))
    }

    /// By address.
    pub fn named(&self, name: &str) -> Vec<Symbol> {
        let hash = |name: &[u8]| rustc_hash::FxBuildHasher.hash_one(name) as u32;
        let by_name = self.by_name.get_or_init(|| {
            let hashes = self.entries.iter().map(|entry| hash(name_of(entry, &self.names)));
            let mut by_name: Vec<_> = hashes.zip(0..).collect();
            by_name.sort_unstable();
            by_name
        });
        let wanted = hash(name.as_bytes());
        by_name[by_name.partition_point(|&(hash, _)| hash < wanted)..]
            .iter()
            .take_while(|&&(hash, _)| hash == wanted)
            .map(|&(_, index)| self.symbol(&self.entries[index as usize]))
            .filter(|symbol| symbol.name == name)
            .collect()
    }

    fn symbol(&self, entry: &Entry) -> Symbol {
        let &Entry { address, size, extent, is_code, .. } = entry;
        let name = String::from_utf8_lossy(name_of(entry, &self.names)).into_owned();
        Symbol { name, address, size, extent, is_code }
    }
}

fn read(file: &Elf, kind: u32) -> Option<(Bytes, Vec<Entry>)> {
    let table = file.sections.iter().find(|section| section.kind == kind)?;
    let names = file.stored(file.sections.get(table.link as usize)?)?;
    let symbols = file.symbols(table)?.into_iter();
    let entries = symbols.filter_map(|symbol| entry(file, &names, symbol)).collect();
    Some((names, entries))
}

/// Its `extent` reaches to the end of its section.
fn entry(file: &Elf, names: &[u8], symbol: RawSymbol) -> Option<Entry> {
    let is_function = matches!(symbol.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC);
    if !is_function && !matches!(symbol.kind, elf::STT_NOTYPE | elf::STT_OBJECT) {
        return None;
    }
    // Assemblers mark code and data with `$` names, and some keep their own labels.
    match names.get(symbol.name as usize..)? {
        [] | [0, ..] | [b'.', b'L', ..] | [b'L', b'0', 1, ..] => return None,
        [b'$', ..] if !is_function => return None,
        _ => {}
    }
    let mut section =
        file.sections.get(usize::from(symbol.section?)).filter(|it| file.is_loaded(it))?;
    let (mut address, mut size) = (symbol.address, symbol.size);
    match file.machine {
        // The lowest bit chooses the Thumb or microMIPS instruction set.
        elf::EM_ARM | elf::EM_MIPS if is_function => address &= !1,
        // In the first 64-bit PowerPC ABI, a function's symbol leads to a pointer to its code.
        elf::EM_PPC64 if is_function && section.name == b".opd" => {
            address = file.descriptor_target(address)?;
            section =
                file.sections.iter().find(|it| it.is_code() && it.range().contains(&address))?;
            size = 0;
        }
        _ => {}
    }
    let extent = section.range().end.saturating_sub(address);
    let is_code = section.is_code();
    // A size that runs past the section is damage, and must not claim what lies there.
    let size = size.min(extent);
    Some(Entry {
        address,
        size,
        extent,
        name: symbol.name,
        is_code,
        is_function,
        binding: symbol.binding,
    })
}

impl Elf {
    fn descriptor_target(&self, descriptor: u64) -> Option<u64> {
        let (offset, _) = self.locate(descriptor).filter(|_| !self.is_relocatable())?;
        gimli::EndianSlice::new(&self.bytes.slice(offset, 8)?, self.dwarf_endian()).read_u64().ok()
    }
}

/// Without the version that some tables append after `@`.
fn name_of<'a>(entry: &Entry, names: &'a [u8]) -> &'a [u8] {
    let rest = names.get(entry.name as usize..).unwrap_or_default();
    &rest[..memchr::memchr2(0, b'@', rest).unwrap_or(0)]
}

/// Of several names for one function, the lowest is the best.
///
/// Linux gives a system call without arguments one entry for each kind of process, and the name
/// of one kind is wrong for the other. Otherwise, the name with the fewest leading underscores is
/// what a programmer would write.
pub fn alias_rank(name: &[u8]) -> (Option<usize>, usize) {
    const ENTRIES: [&[u8]; 3] = [b"__x64_", b"__x32_", b"__ia32_"];
    let kind = ENTRIES.iter().position(|prefix| name.starts_with(prefix));
    (kind, name.iter().take_while(|&&byte| byte == b'_').count())
}

fn code_ranges(entries: &[Entry], names: &[u8]) -> RangeMap<u32> {
    let rank = |entry: &Entry| {
        let name = name_of(entry, names);
        let (is_local, is_weak) = (entry.binding == elf::STB_LOCAL, entry.binding == elf::STB_WEAK);
        let (kind, underscores) = alias_rank(name);
        (entry.size == 0, !entry.is_function, kind, is_local, underscores, is_weak, name)
    };
    let (mut ranges, mut first, mut sized_until) = (Vec::new(), 0, 0);
    for aliases in entries.chunk_by(|a, b| a.address == b.address) {
        let candidates = aliases.iter().zip(first..).filter(|(it, _)| it.is_code && it.extent != 0);
        first += aliases.len() as u32;
        let Some((best, index)) = candidates.min_by(|a, b| rank(a.0).cmp(&rank(b.0))) else {
            continue;
        };
        if best.size != 0 {
            ranges.push((best.address..best.address + best.size, index));
            sized_until = sized_until.max(best.address + best.size);
        } else if best.address >= sized_until {
            // A label inside a function is no function of its own.
            ranges.push((best.address..best.address + best.extent, index));
        }
    }
    RangeMap::new(ranges)
}
