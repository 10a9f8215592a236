//! The instruction sets of user code on arm64.

mod code;
mod exidx;

use sample_arch::isa::{Isa, Modes, OwnTables, SignalFrame, Stub, StubKind, Width};

/// x0 to x30, sp and pc, as both kernels save them.
const SLOTS_64: &[u16] = &{
    let mut slots = counting::<33>();
    slots[32] = SignalFrame::PC;
    slots
};

/// r0 to r14, pc and the status register, as both kernels save them.
const SLOTS_32: &[u16] = &{
    let mut slots = counting::<17>();
    (slots[15], slots[16]) = (SignalFrame::PC, SignalFrame::STATUS);
    slots
};

/// 64-bit programs.
pub static ARM64: Isa = Isa {
    name: "arm64",
    elf_machine: 183,
    width: Width::Bits64,
    sp: 31,
    fp: 29,
    link_register: Some(30),
    clean_code_address: canonical,
    pc: None,
    callee_saved: 0x7ff << 19,
    modes: None,
    // Past the siginfo and the signal mask.
    signal_trampoline: SignalFrame { offset: 96, slots: SLOTS_64, pushes: &[] },
    // Linux: mov x8, rt_sigreturn; svc 0
    stubs: &[sigreturn(b"\x68\x11\x80\xd2\x01\0\0\xd4", 312, SLOTS_64)],
    system_calls: &[b"\x01\0\0\xd4"],
    // mov x29, 0 and mov x29, xzr
    chain_ends: &[b"\x1d\0\x80\xd2", b"\xfd\x03\x1f\xaa"],
    call_before: code::call_before_a64,
    framing: code::framing_a64,
    frame_size: |_| None,
    bare_frame: |_, _| None,
    go_injected_bytes: 16,
    own_tables: None,
};

/// 32-bit programs, while they run ARM instructions.
pub static ARMV7: Isa = AARCH32;

/// 32-bit programs, while they run Thumb instructions.
pub static THUMB: Isa =
    Isa { fp: 7, call_before: code::call_before_thumb, framing: code::framing_thumb, ..AARCH32 };

const AARCH32: Isa = Isa {
    name: "armv7",
    elf_machine: 40,
    width: Width::Bits32,
    sp: 13,
    fp: 11,
    link_register: Some(14),
    clean_code_address: |address| address & 0xffff_fffe,
    pc: None,
    callee_saved: 0xff << 4,
    modes: Some(Modes {
        of_return_address: |address| if address & 1 == 0 { &ARMV7 } else { &THUMB },
        of_status: |status| if status & 1 << 5 == 0 { &ARMV7 } else { &THUMB },
    }),
    signal_trampoline: SignalFrame { offset: 80, slots: SLOTS_32, pushes: &[] },
    stubs: &[
        // Linux: sigreturn and rt_sigreturn, in ARM, short Thumb and long Thumb instructions.
        sigreturn(b"\x77\x70\xa0\xe3\0\0\0\xef", 32, SLOTS_32),
        sigreturn(b"\xad\x70\xa0\xe3\0\0\0\xef", 160, SLOTS_32),
        sigreturn(b"\x77\x27\0\xdf", 32, SLOTS_32),
        sigreturn(b"\xad\x27\0\xdf", 160, SLOTS_32),
        sigreturn(b"\x4f\xf0\x77\x07\0\xdf", 32, SLOTS_32),
        sigreturn(b"\x4f\xf0\xad\x07\0\xdf", 160, SLOTS_32),
        // FreeBSD, whose system call number displaces Thumb's frame pointer: svc 0; mov r7, ip
        Stub {
            code: b"\0\0\0\xef\x0c\x70\xa0\xe1",
            from: 0,
            kind: StubKind::Borrows { register: 7, kept_in: 12 },
        },
    ],
    system_calls: &[b"\0\0\0\xef", b"\0\xdf"],
    // mov r11, 0 in ARM and in Thumb
    chain_ends: &[b"\0\xb0\xa0\xe3", b"\x4f\xf0\0\x0b"],
    call_before: code::call_before_arm,
    framing: code::framing_arm,
    frame_size: |_| None,
    bare_frame: |_, _| None,
    go_injected_bytes: 4,
    own_tables: Some(OwnTables { sections: [".ARM.exidx", ".ARM.extab"], layout: exidx::layout }),
};

const fn sigreturn(code: &'static [u8], offset: u32, slots: &'static [u16]) -> Stub {
    Stub { code, from: 0, kind: StubKind::Signal(SignalFrame { offset, slots, pushes: &[] }) }
}

const fn counting<const N: usize>() -> [u16; N] {
    let (mut numbers, mut next) = ([0; N], 0);
    while next < N {
        numbers[next] = next as u16;
        next += 1;
    }
    numbers
}

/// Removes a signature and a tag, by filling the top 16 bits from bit 55.
pub(crate) fn canonical(address: u64) -> u64 {
    const TOP: u64 = 0xffff << 48;
    if address >> 55 & 1 == 0 { address & !TOP } else { address | TOP }
}
