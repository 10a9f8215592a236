use crate::program::{Function, Machine, Program, SP, TRAMPOLINE, function};
use sample_arch_arm64::isa::{ARM64, ARMV7};
use sample_unwind::{End, GoFrame, Truncation};

pub static A64: Machine = Machine {
    isa: &ARM64,
    return_column: 30,
    initial_cfi: &[0x0c, 31, 0],
    direct_call: |distance| (0x9400_0000 | (distance / 4) as u32 & 0x3ff_ffff).to_le_bytes().into(),
    indirect_call: b"\0\x01\x3f\xd6",
};
pub static A32: Machine = Machine {
    isa: &ARMV7,
    return_column: 14,
    initial_cfi: &[0x0c, 13, 0],
    direct_call: |distance| {
        (0xeb00_0000 | (distance / 4 - 2) as u32 & 0xff_ffff).to_le_bytes().into()
    },
    indirect_call: b"\x33\xff\x2f\xe1",
};

const LR: u16 = 30;
const NOP: &[u8] = b"\x1f\x20\x03\xd5";
/// stp x29, x30, [sp, -32]!; mov x29, sp
const PROLOGUE: &[u8] = b"\xfd\x7b\xbe\xa9\xfd\x03\0\x91";
/// The return address is signed, the top is sp + 32, and the record is at the bottom.
const SIGNED_FRAME: &[u8] = &[0x2d, 0x0e, 32, 0x9d, 4, 0x9e, 3];

fn program(first: &'static str, functions: &[Function]) -> Program {
    let start = function("start", NOP).calls("main").cfi(&[0x07, 30]);
    let main = function("main", PROLOGUE).calls(first).cfi(SIGNED_FRAME);
    Program::new(&A64, &[&[start, main], functions].concat())
}

/// `words`, then the frame of `main`, whose return address has a signature and a tag.
fn below_main(program: &Program, words: &[u64]) -> Vec<u64> {
    [words, &[0, program.after("start") | 0x5a7f << 48, 0, 0]].concat()
}

fn leaf(name: &'static str) -> Function {
    function(name, NOP).cfi(&[])
}

#[test]
fn a_leaf_returns_through_the_link_register() {
    let p = program("spin", &[leaf("spin")]);
    let case = p.stopped(p.start("spin"), &below_main(&p, &[]));
    case.gives("spin", End::Cut(Truncation::MissingRegister));
    case.with(LR, p.after("main")).gives("spin main start", End::Root);
}

#[test]
fn the_link_register_is_good_for_one_step() {
    let p = program("a", &[function("a", NOP).calls("spin").cfi(&[0x0e, 16]), leaf("spin")]);
    let case = p.stopped(p.start("spin"), &below_main(&p, &[])).with(LR, p.after("a"));
    case.gives("spin a", End::Cut(Truncation::MissingRegister));
}

#[test]
fn without_tables_the_caller_appears_exactly_once() {
    let a = function("a", PROLOGUE).calls("spin");
    let mut p = program("a", &[a, function("spin", NOP)]);
    let stack = below_main(&p, &[SP + 32, p.after("main"), 0, 0]);
    for has_symbols in [true, false] {
        p.has_symbols = has_symbols;
        let at = |pc, lr| p.stopped(pc, &stack).with_fp(SP).with(LR, lr);
        at(p.start("spin") + 4, p.after("a")).gives("spin a main start", End::Root);
        // Before its call, and after it.
        at(p.after("a") - 4, p.after("main")).gives("a main start", End::Root);
        at(p.after("a") + 4, p.after("a")).gives("a main start", End::Root);
    }
}

#[test]
fn both_signal_trampolines_restore_the_link_register() {
    let restorer = function("restorer", b"\x68\x11\x80\xd2\x01\0\0\xd4");
    let p = program("work", &[leaf("handler"), leaf("work"), restorer]);
    for (trampoline, x0) in [(TRAMPOLINE + 4, 12), (p.start("restorer"), 39)] {
        let mut frame = vec![0; 80];
        frame[x0 + 30..x0 + 33].copy_from_slice(&[p.after("main"), SP + 640, p.start("work")]);
        let case = p.stopped(p.start("handler"), &below_main(&p, &frame)).with(LR, trampoline);
        case.gives("handler [signal] work main start", End::Root);
    }
}

#[test]
fn go_saves_the_link_register_to_inject_a_call() {
    let p = Program::new(
        &A64,
        &[
            function("goexit", NOP).go(GoFrame::Root),
            function("main", NOP).calls("leaf").go(GoFrame::Called(16)),
            function("leaf", NOP).go(GoFrame::Called(0)),
            function("preempt", NOP).go(GoFrame::Injected(16)),
        ],
    );
    let stack = [p.start("leaf"), 0, p.after("main"), 0, p.start("goexit") + 4, 0];
    p.stopped(p.start("preempt"), &stack).gives("preempt leaf main goexit", End::Root);
}

#[test]
fn arm_and_thumb_frames_each_use_their_own_frame_pointer() {
    let start = function("start", b"").calls("main").cfi(&[0x07, 14]);
    // push {r11, lr}; mov r11, sp
    let main = function("main", b"\0\x48\x2d\xe9\x0d\xb0\xa0\xe1").calls("(indirect)");
    // push {r7, lr}; mov r7, sp; blx r3
    let thumb = function("thumb", b"\x80\xb5\x6f\x46\x98\x47").cfi(&[0x0c, 7, 8, 0x87, 2, 0x8e, 1]);
    // mov ip, r7; svc 0; mov r7, ip
    let stub = function("stub", b"\x07\xc0\xa0\xe1\0\0\0\xef\x0c\x70\xa0\xe1");
    let p = Program::new(&A32, &[start, main, thumb, stub]);
    let case = p.stopped(p.start("stub") + 8, &[0, p.after("main"), 0, p.after("start")]);
    let case = case.with(7, 240).with(12, SP).with(11, SP + 8).with(14, p.after("thumb") | 1);
    case.in_system_call().gives("stub thumb main start", End::Root);
}
