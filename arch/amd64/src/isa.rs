//! The instruction sets of user code on amd64.

mod bare;
pub(crate) mod code;

use sample_arch::isa::{Isa, SignalFrame, Stub, StubKind, Width};

const PC: u16 = SignalFrame::PC;
const NO: u16 = SignalFrame::OTHER;

/// 64-bit programs.
pub static AMD64: Isa = Isa {
    name: "amd64",
    elf_machine: 62,
    width: Width::Bits64,
    sp: 7,
    fp: 6,
    link_register: None,
    clean_code_address: |address| address,
    pc: Some(16),
    callee_saved: 1 << 3 | 1 << 6 | 0xf << 12,
    modes: None,
    // `sigframe.sf_uc.uc_mcontext.mc_rdi` and on.
    signal_trampoline: SignalFrame {
        offset: 40,
        slots: &[5, 4, 1, 2, 8, 9, 0, 3, 6, 10, 11, 12, 13, 14, 15, NO, NO, NO, NO, PC, NO, NO, 7],
        pushes: &[(10, 8)],
    },
    stubs: &[
        // Linux: mov rax, rt_sigreturn; syscall
        Stub {
            code: b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05",
            from: 0,
            kind: StubKind::Signal(SignalFrame {
                offset: 40,
                slots: &[8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, PC],
                pushes: &[],
            }),
        },
        // FreeBSD: pop rsi; mov eax, vfork; mov r10, rcx; syscall; jb 1f; jmp rsi; 1: push rsi
        Stub {
            code: b"\x5e\xb8\x42\0\0\0\x49\x89\xca\x0f\x05\x72\x02\xff\xe6\x56",
            from: 1,
            kind: StubKind::ReturnIn(4),
        },
        // musl: pop rdx; mov eax, vfork; syscall; push rdx
        Stub { code: b"\x5a\xb8\x3a\0\0\0\x0f\x05\x52", from: 1, kind: StubKind::ReturnIn(1) },
    ],
    system_calls: &[b"\x0f\x05", b"\xcd\x80"],
    chain_ends: &[b"\x31\xed"],
    call_before: code::call_before,
    framing: code::framing64,
    frame_size: code::frame_size64,
    bare_frame: bare::frame64,
    go_injected_bytes: 0,
    own_tables: None,
};

/// Linux's 32-bit `sigcontext`, from `di` on.
const LINUX_I386_SLOTS: &[u16] = &[7, 6, 5, 4, 3, 2, 1, 0, NO, NO, PC];

/// 32-bit programs.
pub static I386: Isa = Isa {
    name: "i386",
    elf_machine: 3,
    width: Width::Bits32,
    sp: 4,
    fp: 5,
    link_register: None,
    clean_code_address: |address| address & 0xffff_ffff,
    pc: Some(8),
    callee_saved: 1 << 3 | 0x7 << 5,
    modes: None,
    // `ia32_sigframe.sf_uc.uc_mcontext.mc_edi` and on.
    signal_trampoline: SignalFrame {
        offset: 68,
        slots: &[7, 6, 5, NO, 3, 2, 1, 0, NO, NO, PC, NO, NO, 4],
        pushes: &[(9, 4), (15, 4)],
    },
    stubs: &[
        // Linux: pop eax; mov eax, sigreturn; int 0x80
        Stub {
            code: b"\x58\xb8\x77\0\0\0\xcd\x80",
            from: 0,
            kind: StubKind::Signal(SignalFrame {
                offset: 20,
                slots: LINUX_I386_SLOTS,
                pushes: &[(1, -4)],
            }),
        },
        // Linux: mov eax, rt_sigreturn; int 0x80
        Stub {
            code: b"\xb8\xad\0\0\0\xcd\x80",
            from: 0,
            kind: StubKind::Signal(SignalFrame {
                offset: 176,
                slots: LINUX_I386_SLOTS,
                pushes: &[],
            }),
        },
        // FreeBSD: pop ecx; mov eax, vfork; int 0x80; jb 1f; jmp ecx; 1: push ecx
        Stub {
            code: b"\x59\xb8\x42\0\0\0\xcd\x80\x72\x02\xff\xe1\x51",
            from: 1,
            kind: StubKind::ReturnIn(1),
        },
    ],
    system_calls: &[b"\xcd\x80"],
    chain_ends: &[b"\x31\xed"],
    call_before: code::call_before,
    framing: code::framing32,
    frame_size: |_| None,
    bare_frame: |_, _| None,
    go_injected_bytes: 0,
    own_tables: None,
};
