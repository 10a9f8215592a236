//! Names the stubs through which amd64 and arm64 code calls other libraries.
//!
//! A stub has no symbol. It jumps through a slot, and that slot's relocation has one.

use crate::{bytes::c_string, demangle, elf::Elf, ranges::RangeMap};
use object::{Endianness, elf};
use rustc_hash::FxHashMap;
use std::ops::Range;

pub const SECTIONS: [&str; 3] = [".plt", ".plt.sec", ".plt.got"];

struct Stub {
    range: Range<u64>,
    slot: u64,
}

/// The name of each stub, as `function@plt`.
pub fn names(file: &Elf) -> RangeMap<String> {
    let mut stubs = FxHashMap::<u64, Vec<Range<u64>>>::default();
    for section in SECTIONS.iter().filter_map(|name| file.section_named(name)) {
        let code = file.stored(section).unwrap_or_default();
        let found = match file.machine {
            elf::EM_X86_64 => amd64_stubs(&code, section.address, section.name == b".plt.got"),
            elf::EM_AARCH64 => arm64_stubs(&code, section.address),
            _ => Vec::new(),
        };
        found.into_iter().for_each(|stub| stubs.entry(stub.slot).or_default().push(stub.range));
    }
    let mut names = Vec::new();
    for table in [".rela.plt", ".rela.dyn"] {
        // A table that cannot be read costs only its own names.
        let _ = add_names(file, table, &mut stubs, &mut names);
    }
    RangeMap::new(names)
}

fn add_names(
    file: &Elf,
    table: &str,
    stubs: &mut FxHashMap<u64, Vec<Range<u64>>>,
    names: &mut Vec<(Range<u64>, String)>,
) -> Option<()> {
    let table = file.section_named(table).filter(|_| file.is_64 && !stubs.is_empty())?;
    let symbol_table = file.sections.get(table.link as usize)?;
    let (relocations, symbols) = (file.stored(table)?, file.symbols(symbol_table)?);
    let strings = file.stored(file.sections.get(symbol_table.link as usize)?)?;
    for relocation in object::slice_from_all_bytes::<elf::Rela64<Endianness>>(&relocations).ok()? {
        let Some(ranges) = stubs.remove(&relocation.r_offset.get(file.endian)) else { continue };
        let symbol = symbols.get(relocation.r_sym(file.endian, false) as usize)?;
        if let name @ [_, ..] = c_string(&strings, symbol.name as usize)? {
            let name = format!("{}@plt", demangle(&String::from_utf8_lossy(name)));
            names.extend(ranges.into_iter().map(|range| (range, name.clone())));
        }
    }
    Some(())
}

/// A stub starts with `jmp *slot(%rip)`, perhaps after `endbr64` and a `bnd` prefix.
fn amd64_stubs(code: &[u8], address: u64, may_be_short: bool) -> Vec<Stub> {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    let size = if may_be_short && !code.starts_with(ENDBR64) { 8 } else { 16 };
    let stubs = code.chunks_exact(size).zip(0..).filter_map(|(stub, index)| {
        let jump = stub.strip_prefix(ENDBR64).unwrap_or(stub);
        let jump = jump.strip_prefix(&[0xf2]).unwrap_or(jump);
        let (distance, rest) = jump.strip_prefix(&[0xff, 0x25])?.split_first_chunk()?;
        let end = address.checked_add((index + 1) * size as u64)?;
        let slot =
            (end - rest.len() as u64).wrapping_add_signed(i32::from_le_bytes(*distance).into());
        Some(Stub { range: end - size as u64..end, slot })
    });
    stubs.collect()
}

/// A stub is `adrp x16, slot`, `ldr x17, [x16, slot]` and soon `br x17`, perhaps after `bti c`.
fn arm64_stubs(code: &[u8], address: u64) -> Vec<Stub> {
    const BTI_C: u32 = 0xd503_245f;
    const BR_X17: u32 = 0xd61f_0220;
    let words: Vec<u32> = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    let address_of = |index: usize| address.wrapping_add(4 * index as u64);
    let stubs = words.windows(2).enumerate().filter_map(|(index, pair)| {
        let (adrp, ldr) = (pair[0], pair[1]);
        if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 {
            return None;
        }
        let pages = ((adrp >> 5 << 2 | adrp >> 29 & 3) << 11) as i32 >> 11;
        let page = (address_of(index) & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
        let first = index - usize::from(words[..index].last() == Some(&BTI_C));
        let last = index + words[index..].iter().take(5).position(|&word| word == BR_X17)?;
        let slot = page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8);
        Some(Stub { range: address_of(first)..address_of(last + 1), slot })
    });
    stubs.collect()
}
