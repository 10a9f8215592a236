//! FreeBSD's trap frames, kernel frames and page tables on arm64.

use crate::isa::{ARM64, ARMV7, THUMB, canonical};
use sample_arch::{
    Arch, Caller, Isa, KernelMemory, Mode, PageEntry, Registers, SavedState, UserContext,
    UserFrame, Width,
};

/// The arm64 architecture.
#[derive(Clone, Copy, Debug)]
pub struct Arm64;

/// The words of a trap frame. The module's shim checks them against the kernel's headers.
mod slot {
    pub const SP: u64 = 0;
    pub const LR: u64 = 1;
    pub const ELR: u64 = 2;
    pub const SPSR: u64 = 3;
    pub const ESR: u64 = 4;
    pub const X0: u64 = 6;
    pub const FP: u64 = X0 + 29;
    pub const COUNT: u64 = X0 + 30;
}
use slot::*;

/// The mode bits of the saved status register, and their values.
const MODE: u64 = 0x1f;
const USER_64: u64 = 0x00;
const KERNEL: u64 = 0x05;
const USER_32: u64 = 0x10;
const THUMB_STATE: u64 = 0x20;
/// The exception classes of `svc`.
const SVC_32: u64 = 0x11;
const SVC_64: u64 = 0x15;

/// The top six bits of `bl`, and `blr` without its register.
const BL: u32 = 0b10_0101;
const BLR: u32 = 0xd63f_0000;
const RET: u32 = 0xd65f_03c0;
const PACIASP: u32 = 0xd503_233f;
const AUTIASP: u32 = 0xd503_23bf;
const BTI_C: u32 = 0xd503_245f;
/// How many instructions to look through for the start of a function.
const SEARCH_REACH: u64 = 1024;
/// More than the size of any function of the kernel.
const LARGEST_FUNCTION: u64 = 256 << 10;

fn word(memory: &impl KernelMemory, frame: u64, slot: u64) -> Option<u64> {
    memory.stack_word(frame.wrapping_add(slot * 8))
}

impl Arch for Arm64 {
    const ISAS: &'static [&'static Isa] = &[&ARM64, &ARMV7, &THUMB];
    const TRAP_FRAME_BYTES: u64 = COUNT * 8;
    const RED_ZONE_BYTES: u64 = 0;
    // Another CPU invalidates translations without asking this one.
    const PAGES_CAN_VANISH: bool = true;
    const FRAME_REGISTERS: (u16, Option<u16>) = (29, Some(30));

    #[inline]
    fn saved_state(memory: &impl KernelMemory, address: u64) -> Option<SavedState> {
        let (mode, width) = match word(memory, address, SPSR)? & MODE {
            KERNEL => (Mode::Kernel, Width::Bits64),
            USER_64 => (Mode::User, Width::Bits64),
            USER_32 => (Mode::User, Width::Bits32),
            _ => return None,
        };
        let [pc, sp, fp] = [ELR, SP, FP].map(|slot| word(memory, address, slot));
        Some(SavedState { address, width, mode, pc: pc?, sp: sp?, fp: fp? })
    }

    // The stubs save everything before they take interrupts, so `frame.saved` does not matter.
    #[inline]
    fn user_registers(
        memory: &impl KernelMemory,
        frame: UserFrame,
        registers: &mut Registers,
    ) -> Option<UserContext> {
        let read = |slot| word(memory, frame.address, slot);
        let state = Self::saved_state(memory, frame.address).filter(|s| s.mode == Mode::User)?;
        let (isa, general, mask) = match state.width {
            Width::Bits64 => (0, 30, u64::MAX),
            Width::Bits32 if read(SPSR)? & THUMB_STATE == 0 => (1, 15, u64::from(u32::MAX)),
            Width::Bits32 => (2, 15, u64::from(u32::MAX)),
        };
        registers.pc = state.pc & mask;
        for number in 0..general {
            registers.set(number, read(X0 + u64::from(number))? & mask);
        }
        if state.width == Width::Bits64 {
            registers.set(30, read(LR)?);
            registers.set(31, state.sp);
        }
        let sp = if isa == 0 { canonical(state.sp) } else { read(X0 + 13)? & mask };
        let class = read(ESR)? >> 26 & 0x3f;
        let in_syscall = frame.from_syscall_stub && matches!(class, SVC_32 | SVC_64);
        Some(UserContext { isa, sp, in_syscall })
    }

    #[inline]
    fn trap_frame_address(_record: u64, saved_fp: u64) -> u64 {
        saved_fp.wrapping_sub(Self::TRAP_FRAME_BYTES)
    }

    fn caller(memory: &impl KernelMemory, state: &SavedState) -> Caller {
        let Some(link) = word(memory, state.address, LR).map(canonical) else {
            return Caller::InDoubt;
        };
        match is_frameless(memory, state, link) {
            Some(true) => {
                Caller::Unrecorded { pc: link, trap_frame: Self::trap_frame_address(0, state.fp) }
            }
            Some(false) => Caller::Recorded,
            None => Caller::InDoubt,
        }
    }

    #[inline]
    fn clean_address(address: u64) -> u64 {
        canonical(address)
    }

    // The access flag is not looked at: a child's pages lack it until the child touches them.
    #[inline]
    fn page_entry(entry: u64, level: u32) -> PageEntry {
        const BLOCK: u64 = 0b01;
        const TABLE_OR_PAGE: u64 = 0b11;
        const USER: u64 = 1 << 6;
        let address = entry & 0x0000_ffff_ffff_f000;
        match (level, entry & 0b11) {
            (0, TABLE_OR_PAGE) | (1 | 2, BLOCK) if entry & USER != 0 => PageEntry::Memory(address),
            (1.., TABLE_OR_PAGE) => PageEntry::Table(address),
            _ => PageEntry::Absent,
        }
    }
}

/// `add x29, sp, #N`
fn sets_frame_pointer(instruction: u32) -> bool {
    instruction & 0xffc0_03ff == 0x9100_03fd
}

/// `stp x29, x30, [sp, #N]`, with or without write-back
fn saves_frame_record(instruction: u32) -> bool {
    instruction & 0xff40_7fff == 0xa900_7bfd
}

/// A function that has a frame keeps its link register either equal to the address in its
/// record, or pointing into itself. So any other call that `link` follows is its caller's.
fn is_frameless(memory: &impl KernelMemory, state: &SavedState, link: u64) -> Option<bool> {
    let next = memory.code(state.pc)?;
    if matches!(next, RET | PACIASP | AUTIASP | BTI_C)
        || sets_frame_pointer(next)
        || saves_frame_record(next)
    {
        return Some(true);
    }
    let site = link.wrapping_sub(4);
    let call = memory.code(site).filter(|call| call >> 26 == BL || call & 0xffff_fc1f == BLR);
    let is_recorded = memory.stack_word(state.fp.wrapping_add(8)).map(canonical) == Some(link);
    let Some(call) = call.filter(|_| !is_recorded) else { return Some(false) };
    let target = site.wrapping_add_signed(i64::from((call << 6) as i32 >> 4));
    let callee_lies_between = call >> 26 == BL && site < target && target <= state.pc;
    if callee_lies_between || link.abs_diff(state.pc) > LARGEST_FUNCTION {
        return Some(true);
    }
    function_starts_between(memory, site.min(state.pc), site.max(state.pc))
}

/// `None` if they are too far apart to tell.
fn function_starts_between(memory: &impl KernelMemory, low: u64, high: u64) -> Option<bool> {
    let words = high.wrapping_sub(low) / 4;
    for back in 0..words.min(SEARCH_REACH) {
        let instruction = memory.code(high.wrapping_sub(back * 4))?;
        if instruction == BTI_C || sets_frame_pointer(instruction) {
            return Some(true);
        }
    }
    (words <= SEARCH_REACH).then_some(false)
}
