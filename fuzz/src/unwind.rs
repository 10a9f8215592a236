//! The unwinder's input as bytes: a thread, its stack and the one image that it runs.

use sample_arch::{Isa, Registers};
use sample_arch_amd64::isa::{AMD64, I386};
use sample_arch_arm64::isa::{ARM64, ARMV7, THUMB};

/// What the first byte chooses from.
pub static ISAS: [&Isa; 5] = [&AMD64, &I386, &ARM64, &ARMV7, &THUMB];

/// Where the code lies. Its functions are [`FUNCTION_BYTES`] long.
pub const CODE: u64 = 0x1000;
pub const FUNCTION_BYTES: u64 = 0x20;
pub const SIGNAL_TRAMPOLINE: u64 = 0x2000;
pub const STACK: u64 = 0x7000;
/// The sections that an input can have, and their addresses.
pub const TABLES: [(&str, u64); 5] = [
    (".eh_frame", 0x3000),
    (".eh_frame_hdr", 0x4000),
    (".debug_frame", 0),
    (".ARM.exidx", 0x5000),
    (".ARM.extab", 0x6000),
];

pub const IN_SYSTEM_CALL: u8 = 1;
pub const HAS_SYMBOLS: u8 = 2;
pub const HAS_ENTRY: u8 = 4;
/// The first of [`Input::tables`] holds a frame size for each function, as Go's table would.
pub const IS_GO: u8 = 8;
/// The stack lies at the very end of the address space, where sums overflow.
pub const STACK_AT_TOP: u8 = 16;

/// Parts are separated by this, so that a mutation can lengthen one without moving the others.
const SEPARATOR: &[u8] = b"\xfe|\xfe";

#[derive(Clone, Default)]
pub struct Input {
    pub isa: u8,
    pub flags: u8,
    /// For each register, its number and eight bytes. A number past the last is the pc.
    pub registers: Vec<u8>,
    pub stack: Vec<u8>,
    pub code: Vec<u8>,
    pub tables: [Vec<u8>; TABLES.len()],
}

impl Input {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (&[isa, flags], mut rest) = bytes.split_first_chunk()?;
        let mut part = || {
            let end = rest.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
            let (part, after) = rest.split_at(end.unwrap_or(rest.len()));
            rest = after.get(SEPARATOR.len()..).unwrap_or_default();
            part.to_vec()
        };
        let (registers, stack, code) = (part(), part(), part());
        Some(Self { isa, flags, registers, stack, code, tables: TABLES.map(|_| part()) })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let parts = [&self.registers, &self.stack, &self.code].into_iter().chain(&self.tables);
        [vec![self.isa, self.flags], Vec::from_iter(parts.cloned()).join(SEPARATOR)].concat()
    }

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn isa(&self) -> &'static Isa {
        ISAS[usize::from(self.isa) % ISAS.len()]
    }

    pub fn registers(&self) -> Registers {
        let mut registers = Registers::new(CODE);
        for &[number, value @ ..] in self.registers.as_chunks::<9>().0 {
            match usize::from(number) < Registers::COUNT {
                true => registers.set(number.into(), u64::from_le_bytes(value)),
                false => registers.pc = u64::from_le_bytes(value),
            }
        }
        registers
    }
}
