//! FreeBSD's trap frames, kernel frames and page tables on amd64.

use crate::isa::{AMD64, I386, code::call_before};
use sample_arch::{
    Arch, Caller, Isa, KernelMemory, Mode, PageEntry, Registers, Saved, SavedState, UserContext,
    UserFrame, Width, isa::Call,
};

/// The amd64 architecture.
#[derive(Clone, Copy, Debug)]
pub struct Amd64;

/// The words of a trap frame. The module's shim checks them against the kernel's headers.
mod slot {
    pub const RDI: usize = 0;
    pub const RSI: usize = 1;
    pub const RDX: usize = 2;
    pub const RCX: usize = 3;
    pub const R8: usize = 4;
    pub const R9: usize = 5;
    pub const RAX: usize = 6;
    pub const RBX: usize = 7;
    pub const RBP: usize = 8;
    pub const R10: usize = 9;
    pub const R11: usize = 10;
    pub const R12: usize = 11;
    pub const R13: usize = 12;
    pub const R14: usize = 13;
    pub const R15: usize = 14;
    pub const RIP: usize = 19;
    pub const CS: usize = 20;
    pub const RSP: usize = 22;
    pub const COUNT: usize = 24;
}
use slot::*;

/// Each register's slot, by DWARF number.
const AMD64_SLOTS: [usize; 16] =
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15];
const I386_SLOTS: [usize; 8] = [RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI];
/// The registers that the kernel's functions preserve.
const PRESERVED: [usize; 6] = [RBX, RBP, R12, R13, R14, R15];
/// The `syscall` instruction destroys rcx and r11, and the kernel does not save r10.
const LOST_IN_SYSCALL: u32 = 1 << 2 | 1 << 10 | 1 << 11;

const KERNEL_CODE: u16 = 0x20;
const USER_CODE_32: u16 = 0x33;
const USER_CODE_64: u16 = 0x43;
/// A selector of the process's own descriptor table, at user privilege.
const USER_LOCAL: u16 = 0b111;

const PUSH_RBP: u8 = 0x55;
const POP_RBP: u8 = 0x5d;
const RET: u8 = 0xc3;
const JMP: u8 = 0xe9;
/// `push rbp; mov rbp, rsp`
const PROLOGUE: u32 = u32::from_le_bytes([PUSH_RBP, 0x48, 0x89, 0xe5]);
/// How far into a function to look for its prologue.
const PROLOGUE_REACH: u64 = 128;

type TrapFrame = [u64; COUNT];

/// Sets the registers that are in `slots`, by DWARF number, and that `is_wanted` accepts.
#[inline(always)]
fn load<const N: usize>(
    registers: &mut Registers,
    (frame, slots, mask): (&TrapFrame, [usize; N], u64),
    is_wanted: impl Fn(&usize) -> bool,
) {
    for (number, slot) in (0..).zip(slots).filter(|(_, slot)| is_wanted(slot)) {
        registers.set(number, frame.get(slot).map_or(0, |word| word & mask));
    }
}

impl Arch for Amd64 {
    const ISAS: &'static [&'static Isa] = &[&AMD64, &I386];
    const TRAP_FRAME_BYTES: u64 = COUNT as u64 * 8;
    const RED_ZONE_BYTES: u64 = 128;
    // Freeing waits for a TLB shootdown, which this CPU cannot answer yet.
    const PAGES_CAN_VANISH: bool = false;
    const FRAME_REGISTERS: (u16, Option<u16>) = (6, None);

    #[inline]
    fn saved_state(memory: &impl KernelMemory, address: u64) -> Option<SavedState> {
        let frame: TrapFrame = memory.stack_words(address)?;
        let (mode, width) = match frame[CS] as u16 {
            KERNEL_CODE => (Mode::Kernel, Width::Bits64),
            USER_CODE_64 => (Mode::User, Width::Bits64),
            USER_CODE_32 => (Mode::User, Width::Bits32),
            selector if selector & USER_LOCAL == USER_LOCAL => (Mode::User, Width::Bits32),
            _ => return None,
        };
        Some(SavedState { address, width, mode, pc: frame[RIP], sp: frame[RSP], fp: frame[RBP] })
    }

    #[inline]
    fn user_registers(
        memory: &impl KernelMemory,
        frame: UserFrame,
        registers: &mut Registers,
    ) -> Option<UserContext> {
        let state = Self::saved_state(memory, frame.address).filter(|s| s.mode == Mode::User)?;
        let (is_wide, words) = (state.width == Width::Bits64, memory.stack_words(frame.address)?);
        let (isa, sp, mask) = if is_wide { (0, 7, u64::MAX) } else { (1, 4, u64::from(u32::MAX)) };
        registers.pc = state.pc & mask;
        match is_wide {
            true => load(registers, (&words, AMD64_SLOTS, mask), |_| true),
            false => load(registers, (&words, I386_SLOTS, mask), |_| true),
        }
        if let Saved::PreservedIn(interrupt) = frame.saved {
            let (words, is_kept) =
                (memory.stack_words(interrupt)?, |it: &_| PRESERVED.contains(it));
            registers.retain(1 << sp);
            match is_wide {
                true => load(registers, (&words, AMD64_SLOTS, mask), is_kept),
                false => load(registers, (&words, I386_SLOTS, mask), is_kept),
            }
        } else if frame.from_syscall_stub && is_wide {
            registers.retain(!LOST_IN_SYSCALL);
        }
        Some(UserContext { isa, sp: state.sp & mask, in_syscall: frame.from_syscall_stub })
    }

    #[inline]
    fn trap_frame_address(record: u64, _saved_fp: u64) -> u64 {
        record.wrapping_add(16)
    }

    fn caller(memory: &impl KernelMemory, state: &SavedState) -> Caller {
        find_caller(memory, state).unwrap_or(Caller::InDoubt)
    }

    #[inline]
    fn clean_address(address: u64) -> u64 {
        address
    }

    #[inline]
    fn page_entry(entry: u64, level: u32) -> PageEntry {
        const VALID_AND_USER: u64 = 0b101;
        const LARGE: u64 = 1 << 7;
        let address = entry & 0x000f_ffff_ffff_f000;
        match (level, entry & LARGE != 0) {
            _ if entry & VALID_AND_USER != VALID_AND_USER => PageEntry::Absent,
            (0, _) | (1 | 2, true) => PageEntry::Memory(address),
            (_, true) => PageEntry::Absent,
            (_, false) => PageEntry::Table(address),
        }
    }
}

/// `None` if the code or the stack cannot be read.
fn find_caller(memory: &impl KernelMemory, state: &SavedState) -> Option<Caller> {
    let at = |slot: u64| {
        Some(Caller::Unrecorded { pc: memory.stack_word(slot)?, trap_frame: slot.wrapping_add(8) })
    };
    let around = memory.code(state.pc.wrapping_sub(1))?;
    let [before, next, ..] = around.to_le_bytes();
    if around == PROLOGUE {
        return at(state.sp.wrapping_add(8));
    }
    if next == RET || (before, next) == (POP_RBP, JMP) || memory.code(state.pc)? == PROLOGUE {
        return at(state.sp);
    }
    // A call leaves the stack half way between two multiples of 16, with its return address on top.
    if state.sp % 16 != 8 {
        return Some(Caller::Recorded);
    }
    let top = memory.stack_word(state.sp)?;
    let half = |back| memory.code(top.wrapping_sub(back)).map(u64::from);
    let code = half(8).zip(half(4)).map(|(low, high)| (high << 32 | low).to_le_bytes());
    match code.and_then(|code| call_before(&code, code.len())) {
        None => Some(Caller::Recorded),
        Some(Call::Direct(distance))
            if is_before_prologue(memory, top.wrapping_add_signed(distance.into()), state.pc) =>
        {
            at(state.sp)
        }
        // It can be what an earlier call left in the function's variables.
        Some(_) => Some(Caller::InDoubt),
    }
}

/// Whether the code from `start` reaches `pc` with no prologue on the way.
fn is_before_prologue(memory: &impl KernelMemory, start: u64, pc: u64) -> bool {
    pc.wrapping_sub(start) < PROLOGUE_REACH
        && (start..pc).all(|address| memory.code(address).is_some_and(|code| code != PROLOGUE))
}
