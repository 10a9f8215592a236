//! One machine instruction, in terms that fit every architecture. Registers go by DWARF's numbers.

pub(super) struct Step {
    pub address: u64,
    pub length: usize,
    pub flow: Flow,
    /// The memory that it reads or writes.
    pub operands: Vec<Operand>,
    /// One bit for each register that it may change.
    pub clobbered: u32,
    /// The new values of those, where they are simple.
    pub assignments: Vec<(u16, Assigned)>,
    /// `None` for the kinds that a kernel rewrites when it boots or loads a module.
    pub fingerprint: Option<Fingerprint>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flow {
    Next,
    /// There, or else on.
    Branch(u64),
    Jump(u64),
    IndirectJump,
    Stop,
}

/// `size` bytes at base + index + displacement.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub base: Option<u16>,
    pub index: Option<Index>,
    pub displacement: i64,
    pub size: u64,
    pub reads: bool,
    pub writes: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Index {
    pub register: u16,
    pub scale: u64,
    /// Where only its low half counts, whether that is signed.
    pub half_is_signed: Option<bool>,
}

#[derive(Clone, Copy)]
pub(super) enum Assigned {
    /// Another register plus a constant.
    Sum(u16, i64),
    Load(Operand),
    Address(u64),
}

/// What is the same in a file and in memory.
#[derive(PartialEq)]
pub(super) struct Fingerprint {
    pub opcode: String,
    pub bytes: Vec<u8>,
    /// The bits of `bytes` that no relocation changes.
    pub mask: Vec<u8>,
}

impl Index {
    /// What it adds to the address, if its register holds `value`.
    pub fn bytes(self, value: u64) -> i64 {
        let value = match self.half_is_signed {
            Some(true) => i64::from(value as i32),
            Some(false) => i64::from(value as u32),
            None => value as i64,
        };
        value.wrapping_mul(self.scale as i64)
    }
}

impl Fingerprint {
    pub fn fits(&self, bytes: &[u8]) -> bool {
        let pairs = self.bytes.iter().zip(bytes).zip(&self.mask);
        pairs.into_iter().all(|((ours, theirs), mask)| (ours ^ theirs) & mask == 0)
    }
}
