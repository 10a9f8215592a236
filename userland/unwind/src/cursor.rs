//! The registers of the frame that a walk has reached.

use crate::{End, Truncation, stack::Memory};
use sample_arch::{Isa, Registers};

#[derive(Clone)]
pub(crate) struct Cursor {
    pub isa: &'static Isa,
    pub pc: u64,
    /// Whether the frame was stopped where it is, rather than waiting for a call to return.
    pub interrupted: bool,
    /// The stack pointer is at least this, even where it is not known.
    pub floor: u64,
    /// Whether a signal frame led to another stack, which no limit on stack bytes would cover.
    pub left_stack: bool,
    known: u32,
    /// The registers whose entry in `values` is the address of their slot. Most are never needed.
    in_memory: u32,
    values: [u64; Registers::COUNT],
}

/// The mask of one register. Numbers that are not general registers have none.
#[inline(always)]
pub(crate) fn bit(register: u16) -> u32 {
    1_u32.checked_shl(register.into()).unwrap_or(0)
}

#[inline(always)]
fn index(register: u16) -> usize {
    usize::from(register) % Registers::COUNT
}

impl Cursor {
    pub fn new(isa: &'static Isa, registers: &Registers) -> Self {
        let (known, &values) = registers.parts();
        let floor = registers.get(isa.sp).unwrap_or(0);
        Self {
            isa,
            pc: registers.pc,
            interrupted: true,
            floor,
            left_stack: false,
            known,
            in_memory: 0,
            values,
        }
    }

    #[inline(always)]
    pub fn knows(&self, register: u16) -> bool {
        self.known & bit(register) != 0
    }

    #[inline(always)]
    pub fn get(&self, register: u16, memory: &mut Memory) -> Result<u64, End> {
        if !self.knows(register) {
            return Err(End::Cut(Truncation::MissingRegister));
        }
        let value = self.values[index(register)];
        if self.in_memory & bit(register) == 0 { Ok(value) } else { memory.word(value) }
    }

    #[inline(always)]
    pub fn set(&mut self, register: u16, value: u64) {
        debug_assert_ne!(bit(register), 0);
        self.values[index(register)] = value;
        self.known |= bit(register);
        self.in_memory &= !bit(register);
    }

    /// Notes that a general register's value is in the stack slot at `address`.
    #[inline(always)]
    pub fn set_slot(&mut self, register: u16, address: u64) {
        self.values[index(register)] = address;
        self.known |= 1 << index(register);
        self.in_memory |= 1 << index(register);
    }

    /// Forgets every register outside `mask`.
    #[inline(always)]
    pub fn retain(&mut self, mask: u32) {
        self.known &= mask;
    }

    /// Moves to the caller's stack pointer.
    #[inline(always)]
    pub fn set_sp(&mut self, sp: u64) {
        self.set(self.isa.sp, sp);
        self.floor = sp;
    }

    /// Moves to interrupted code, which may be on another stack than the handler.
    pub fn resume_interrupted(&mut self, sp: u64) {
        /// A signal frame, with all vector registers, is smaller than this.
        const LARGEST_SIGNAL_FRAME: u64 = 128 * 1024;
        self.left_stack |= sp.wrapping_sub(self.floor) > LARGEST_SIGNAL_FRAME;
        self.set_sp(sp);
        self.interrupted = true;
    }

    /// Refuses a caller's stack pointer that would make no progress. Only a function that has
    /// called no other can do without a frame.
    #[inline(always)]
    pub fn check_progress(&self, sp: u64) -> Result<(), End> {
        let progress = sp > self.floor || (sp == self.floor && self.interrupted);
        if progress { Ok(()) } else { Err(End::Cut(Truncation::BadFrame)) }
    }
}
