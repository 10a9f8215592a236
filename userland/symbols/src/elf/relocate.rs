//! Applies the relocations that the debug sections of a kernel module have.

use super::{Elf, Header32, Header64, RawSymbol, SectionInfo, entries};
use crate::Bytes;
use object::{
    Endian, Endianness,
    elf::*,
    read::elf::{FileHeader, Rela},
};

#[derive(Clone, Copy)]
enum Field {
    Bytes(usize),
    LowSixBits,
    /// Rewritten at the length that it already has.
    Uleb128,
}

#[derive(Clone, Copy)]
enum Action {
    Set,
    Add,
    Subtract,
}

/// `None` for kinds that no address or section offset depends on, such as thread-local ones.
fn meaning(machine: u16, kind: u32) -> Option<(Action, Field)> {
    use {Action::*, Field::*};
    Some(match (machine, kind) {
        (EM_X86_64, R_X86_64_64)
        | (EM_AARCH64, R_AARCH64_ABS64)
        | (EM_PPC64, R_PPC64_ADDR64 | R_PPC64_UADDR64)
        | (EM_S390, R_390_64)
        | (EM_MIPS, R_MIPS_64)
        | (EM_RISCV, R_RISCV_64)
        | (EM_LOONGARCH, R_LARCH_64) => (Set, Bytes(8)),
        (EM_X86_64, R_X86_64_32 | R_X86_64_32S)
        | (EM_386, R_386_32)
        | (EM_AARCH64, R_AARCH64_ABS32)
        | (EM_ARM, R_ARM_ABS32)
        | (EM_PPC | EM_PPC64, R_PPC_ADDR32 | R_PPC_UADDR32)
        | (EM_S390, R_390_32)
        | (EM_MIPS, R_MIPS_32)
        | (EM_RISCV, R_RISCV_32 | R_RISCV_SET32)
        | (EM_LOONGARCH, R_LARCH_32) => (Set, Bytes(4)),
        // Where a linker may shorten code, even a distance within a section takes a pair.
        (EM_RISCV, R_RISCV_SET16) => (Set, Bytes(2)),
        (EM_RISCV, R_RISCV_SET8) => (Set, Bytes(1)),
        (EM_RISCV, R_RISCV_SET6) => (Set, LowSixBits),
        (EM_RISCV, R_RISCV_SET_ULEB128) => (Set, Uleb128),
        (EM_RISCV, R_RISCV_ADD8..=R_RISCV_ADD64) => (Add, Bytes(1 << (kind - R_RISCV_ADD8))),
        (EM_RISCV, R_RISCV_SUB8..=R_RISCV_SUB64) => (Subtract, Bytes(1 << (kind - R_RISCV_SUB8))),
        (EM_LOONGARCH, R_LARCH_ADD8..=R_LARCH_ADD32) => {
            (Add, Bytes((kind - R_LARCH_ADD8) as usize + 1))
        }
        (EM_LOONGARCH, R_LARCH_SUB8..=R_LARCH_SUB32) => {
            (Subtract, Bytes((kind - R_LARCH_SUB8) as usize + 1))
        }
        (EM_LOONGARCH, R_LARCH_ADD64) => (Add, Bytes(8)),
        (EM_LOONGARCH, R_LARCH_SUB64) => (Subtract, Bytes(8)),
        (EM_LOONGARCH, R_LARCH_ADD6) => (Add, LowSixBits),
        (EM_LOONGARCH, R_LARCH_ADD_ULEB128) => (Add, Uleb128),
        (EM_RISCV, R_RISCV_SUB6) | (EM_LOONGARCH, R_LARCH_SUB6) => (Subtract, LowSixBits),
        (EM_RISCV, R_RISCV_SUB_ULEB128) | (EM_LOONGARCH, R_LARCH_SUB_ULEB128) => {
            (Subtract, Uleb128)
        }
        _ => return None,
    })
}

impl Elf {
    /// `None` if a relocation cannot be read: unrelocated DWARF would give wrong names.
    pub(super) fn relocate(&self, section: usize, bytes: Bytes) -> Option<Bytes> {
        let applies = |table: &&SectionInfo| {
            matches!(table.kind, SHT_REL | SHT_RELA) && table.info as usize == section
        };
        let Some(table) = self.sections.iter().find(applies) else { return Some(bytes) };
        let symbols = self.symbols(self.sections.get(table.link as usize)?)?;
        let mut bytes = bytes.to_vec();
        if self.is_64 {
            self.apply_table::<Header64>(table, &symbols, &mut bytes)?;
        } else {
            self.apply_table::<Header32>(table, &symbols, &mut bytes)?;
        }
        Some(bytes.into())
    }

    fn apply_table<H>(
        &self,
        table: &SectionInfo,
        symbols: &[RawSymbol],
        bytes: &mut [u8],
    ) -> Option<()>
    where
        H: FileHeader<Endian = Endianness>,
    {
        let (endian, stored) = (self.endian, self.stored(table)?);
        let is_mips64el = self.machine == EM_MIPS && self.is_64 && endian.is_little_endian();
        let mut apply = |entry: H::Rela| {
            let Some((action, field)) = meaning(self.machine, entry.r_type(endian, is_mips64el))
            else {
                return Some(());
            };
            let symbol = symbols.get(entry.r_sym(endian, is_mips64el) as usize)?;
            let value = symbol.address.wrapping_add_signed(entry.r_addend(endian).into());
            let place = bytes.get_mut(usize::try_from(entry.r_offset(endian).into()).ok()?..)?;
            update(place, field, endian, |old| match action {
                // Without an addend of its own, an entry takes the one in the field.
                Action::Set if table.kind == SHT_RELA => value,
                Action::Set | Action::Add => old.wrapping_add(value),
                Action::Subtract => old.wrapping_sub(value),
            })
        };
        if table.kind == SHT_RELA {
            entries::<H::Rela>(&stored).iter().try_for_each(|&entry| apply(entry))
        } else {
            entries::<H::Rel>(&stored).iter().try_for_each(|&entry| apply(entry.into()))
        }
    }
}

fn update(
    place: &mut [u8],
    field: Field,
    endian: Endianness,
    change: impl Fn(u64) -> u64,
) -> Option<()> {
    match field {
        Field::Bytes(size) => {
            let place = place.get_mut(..size)?;
            let low = if endian.is_big_endian() { 8 - size..8 } else { 0..size };
            let mut word = [0; 8];
            word[low.clone()].copy_from_slice(place);
            place
                .copy_from_slice(&endian.write_u64_bytes(change(endian.read_u64_bytes(word)))[low]);
        }
        Field::LowSixBits => {
            let byte = place.first_mut()?;
            *byte = *byte & 0xc0 | change(u64::from(*byte & 0x3f)) as u8 & 0x3f;
        }
        Field::Uleb128 => {
            let last = place.iter().take(10).position(|byte| byte & 0x80 == 0)?;
            let place = &mut place[..=last];
            let mut value =
                change(place.iter().rev().fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f)));
            for byte in place {
                *byte = *byte & 0x80 | value as u8 & 0x7f;
                value >>= 7;
            }
        }
    }
    Some(())
}
