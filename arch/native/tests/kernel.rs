//! The kernel stack walk and the page table walk, for both architectures, on made-up memory.

use proptest::{prelude::*, test_runner::RngSeed};
use sample_arch::{
    Arch,
    CodeAddress::{self, Exact, Return},
    KernelLayout, KernelMemory, KernelStack, MAX_KERNEL_FRAMES, MISSING_CALLER, PageTables,
    Registers, Saved, Span, Start, UserFrame, WalkEnd,
};
use sample_arch_amd64::Amd64;
use sample_arch_arm64::Arm64;

const STACK: u64 = 0xffff_fe00_0000_0000;
const WORDS: u64 = 256;
const TEXT: u64 = 0xffff_ffff_8000_0000;
const TEXT_BYTES: u64 = 0x2000;
const SYSCALL: u64 = TEXT + 0x810;
const TRAP: u64 = TEXT + 0x910;
const START: u64 = TEXT + 0xa00;

const fn span(start: u64, bytes: u64) -> Span {
    Span { start, end: start + bytes }
}

const LAYOUT: KernelLayout = KernelLayout {
    text: span(TEXT, TEXT_BYTES),
    entry: span(TEXT + 0x800, 0x300),
    syscall: [span(TEXT + 0x800, 0x100), span(0, 0)],
    leaving: [span(TEXT + 0x880, 0x80), span(0, 0)],
    thread_start: span(START, 32),
};

/// It panics on any read outside the stack, or of code outside the kernel.
#[derive(Debug)]
struct Memory {
    stack: Vec<u64>,
    text: Vec<u8>,
}

impl KernelMemory for Memory {
    fn stack_word(&self, address: u64) -> Option<u64> {
        assert!(address.is_multiple_of(8));
        Some(self.stack[((address - STACK) / 8) as usize])
    }

    fn code(&self, address: u64) -> Option<u32> {
        assert_eq!(address >> 63, 1);
        let code = self.text.get(address.checked_sub(TEXT)? as usize..)?;
        Some(u32::from_le_bytes(*code.first_chunk()?))
    }
}

const fn at(word: u64) -> u64 {
    STACK + word * 8
}

impl Memory {
    fn with(words: &[(u64, u64)]) -> Self {
        let mut memory =
            Self { stack: vec![0; WORDS as usize], text: vec![0; TEXT_BYTES as usize] };
        words.iter().for_each(|&(word, value)| memory.stack[word as usize] = value);
        memory
    }

    fn and_code(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.text[offset..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    fn bounded(&self) -> KernelStack<'_, &Self> {
        KernelStack { bounds: span(STACK, WORDS * 8), layout: &LAYOUT, memory: self }
    }

    fn walk<A: Arch>(&self, start: Start) -> (Vec<CodeAddress>, WalkEnd) {
        let mut frames = Vec::new();
        let end = self.bounded().walk::<A>(start, |frame| frames.push(frame));
        (frames, end)
    }

    fn user<A: Arch>(&self, end: WalkEnd) -> Option<(u8, u64, bool, Registers)> {
        let WalkEnd::User(frame) = end else { return None };
        let mut registers = Registers::new(0);
        let context = A::user_registers(&self.bounded(), frame, &mut registers)?;
        Some((context.isa, context.sp, context.in_syscall, registers))
    }
}

fn amd64_frame(word: u64, selector: u64, pc: u64, sp: u64, fp: u64) -> [(u64, u64); 4] {
    [(word + 20, selector), (word + 19, pc), (word + 22, sp), (word + 8, fp)]
}

fn arm64_frame(word: u64, status: u64, pc: u64, link: u64, fp: u64) -> [(u64, u64); 4] {
    [(word + 3, status), (word + 2, pc), (word + 1, link), (word + 35, fp)]
}

#[test]
fn amd64_crosses_a_trap_and_ends_at_a_system_call() {
    let memory = Memory::with(
        &[
            &[(2, 0xbad), (3, TRAP), (40, 0xbad), (41, SYSCALL)][..],
            &amd64_frame(4, 0x20, TEXT + 0x200, at(38), at(40)),
            &amd64_frame(42, 0x43, 0x40_1000, 0x7000, 0x7100),
        ]
        .concat(),
    );
    let (frames, end) = memory.walk::<Amd64>(Start::Parked { pc: TEXT + 0x100, fp: at(2) });
    assert_eq!(frames, [Return(TEXT + 0x100), Return(TRAP), Exact(TEXT + 0x200), Return(SYSCALL)]);
    let (isa, sp, in_syscall, registers) = memory.user::<Amd64>(end).unwrap();
    assert_eq!((isa, sp, in_syscall, registers.pc), (0, 0x7000, true, 0x40_1000));
    assert_eq!((registers.get(6), registers.get(11)), (Some(0x7100), None));
}

#[test]
fn amd64_finds_the_caller_of_a_function_that_has_no_frame_yet() {
    let call_to_0x200 = [0xe8, 0xfb, 0, 0, 0];
    for (code, pc, slot) in [
        (&[0x55, 0x48, 0x89, 0xe5][..], 0x200, Some(31)),
        (&[0x55, 0x48, 0x89, 0xe5], 0x201, Some(32)),
        (&[0x55, 0x48, 0x89, 0xe5, 0x90, 0x5d, 0xc3], 0x206, Some(31)),
        (&[0x90, 0x90, 0x90], 0x202, Some(31)),
        (&[0x55, 0x48, 0x89, 0xe5, 0x90], 0x204, None),
    ] {
        let frame = amd64_frame(0, 0x20, TEXT + pc, at(31), at(40));
        let words = [(slot.unwrap_or(30), TEXT + 0x105), (41, START + 14)];
        let memory = Memory::with(&[&frame[..], &words].concat());
        let memory = memory.and_code(0x100, &call_to_0x200).and_code(0x200, code);
        let caller = slot.map(|_| Return(TEXT + 0x105));
        let frames = [Some(Exact(TEXT + pc)), caller, Some(Return(START + 14))];
        let expected = (frames.into_iter().flatten().collect(), WalkEnd::ThreadStart);
        assert_eq!(memory.walk::<Amd64>(Start::Interrupted(at(0))), expected, "{code:x?}");
    }
}

#[test]
fn amd64_marks_a_caller_that_the_code_does_not_settle() {
    let (through_rax, through_member) = (&[0xff, 0xd0][..], &[0xff, 0x53, 0x08][..]);
    let far_call = &[0xe8, 0, 0x10, 0, 0][..];
    for (call, top, is_marked) in [
        (through_rax, 31, true),
        (through_member, 31, true),
        (far_call, 31, true),
        // The stack is aligned, so the function has its frame and the address is left over.
        (through_rax, 30, false),
        (&[0x90], 31, false),
    ] {
        let frame = amd64_frame(0, 0x20, TEXT + 0x208, at(top), at(40));
        let memory = Memory::with(&[&frame[..], &[(top, TEXT + 0x105), (41, START + 14)]].concat());
        let memory = memory.and_code(0x105 - call.len(), call);
        let (frames, _) = memory.walk::<Amd64>(Start::Interrupted(at(0)));
        let middle = &frames[1..frames.len() - 1];
        assert_eq!(middle, &[MISSING_CALLER][..usize::from(is_marked)], "{call:x?}");
    }
}

#[test]
fn arm64_tells_a_leaf_from_a_function_that_has_made_a_call() {
    const CALL_THROUGH_X8: u32 = 0xd63f_0100;
    const SET_FRAME_POINTER: u32 = 0x9100_03fd;
    for (link, pc, prologue, caller) in [
        (0x304, 0x208, 0x2f0, Some(Return(TEXT + 0x304))),
        (0x304, 0x208, 0x200, None),
        (0x304, 0x408, 0x3f0, Some(Return(TEXT + 0x304))),
        (0x304, 0x408, 0x2f0, None),
        (0x304, 0x1f00, 0x2f0, Some(MISSING_CALLER)),
    ] {
        let frame = arm64_frame(0, 5, TEXT + pc, TEXT + link, at(40));
        let memory = Memory::with(&[&frame[..], &[(41, START + 14)]].concat())
            .and_code(link as usize - 4, &CALL_THROUGH_X8.to_le_bytes())
            .and_code(prologue, &SET_FRAME_POINTER.to_le_bytes());
        let (frames, _) = memory.walk::<Arm64>(Start::Interrupted(at(0)));
        assert_eq!(&frames[1..frames.len() - 1], caller.as_slice(), "{pc:#x} {prologue:#x}");
    }
}

#[test]
fn amd64_takes_unsaved_registers_from_the_interrupt() {
    let interrupt = amd64_frame(0, 0x20, SYSCALL, at(30), 0x7100);
    let memory =
        Memory::with(&[interrupt, amd64_frame(30, 0x43, 0x40_1000, 0x7000, 0xbad)].concat());
    let (frames, end) = memory.walk::<Amd64>(Start::Interrupted(at(0)));
    let (.., registers) = memory.user::<Amd64>(end).unwrap();
    assert_eq!(
        (frames, registers.get(6), registers.get(4)),
        (vec![Exact(SYSCALL)], Some(0x7100), None)
    );
}

#[test]
fn arm64_strips_signatures_and_finds_a_leafs_caller_across_a_trap() {
    let signed = |address: u64| address & !(0x7f << 48) | 0x2a << 48;
    let memory = Memory::with(
        &[
            &[(0, at(38)), (1, signed(TRAP)), (50, at(96)), (51, signed(SYSCALL))][..],
            &arm64_frame(2, 5, TEXT + 0x208, signed(TEXT + 0x104), at(50)),
            &arm64_frame(60, 0, 0x40_1000, 0x40_2000, 0x7100),
            &[(60, 0x5500_0000_0000_7000), (64, 0x15 << 26)],
        ]
        .concat(),
    )
    .and_code(0x100, &0x9400_0040u32.to_le_bytes());
    let (frames, end) = memory.walk::<Arm64>(Start::Parked { pc: signed(TEXT + 0x300), fp: at(0) });
    let expected = [Return(TRAP), Exact(TEXT + 0x208), Return(TEXT + 0x104), Return(SYSCALL)];
    assert_eq!((frames[0], &frames[1..]), (Return(TEXT + 0x300), &expected[..]));
    let (isa, sp, in_syscall, registers) = memory.user::<Arm64>(end).unwrap();
    assert_eq!((isa, sp, in_syscall, registers.get(30)), (0, 0x7000, true, Some(0x40_2000)));
}

#[test]
fn a_32_bit_state_is_tagged_and_masked() {
    let high = 0xdead << 32;
    let i386 = Memory::with(&amd64_frame(0, 0x33, high | 0x1000, high | 0x7000, high | 0x7100));
    let (isa, sp, _, registers) =
        i386.user::<Amd64>(i386.walk::<Amd64>(Start::Interrupted(at(0))).1).unwrap();
    assert_eq!((isa, sp, registers.pc, registers.get(5)), (1, 0x7000, 0x1000, Some(0x7100)));

    let thumb = Memory::with(&[(3, 0x30), (2, 0x1000), (6 + 13, high | 0x7000), (6 + 7, 0x7100)]);
    let (isa, sp, _, registers) =
        thumb.user::<Arm64>(thumb.walk::<Arm64>(Start::Interrupted(at(0))).1).unwrap();
    assert_eq!((Arm64::ISAS[usize::from(isa)].fp, sp, registers.get(7)), (7, 0x7000, Some(0x7100)));
}

#[test]
fn an_unusable_state_gives_no_pc() {
    let memory = Memory::with(&[(3, 0x1f), (20, 0x99), (2, TEXT), (19, TEXT)]);
    let nothing = (Vec::new(), WalkEnd::Truncated);
    assert_eq!(memory.walk::<Amd64>(Start::Interrupted(at(0))), nothing);
    assert_eq!(memory.walk::<Arm64>(Start::Interrupted(at(0))), nothing);
    let absent =
        WalkEnd::User(UserFrame { address: 0, from_syscall_stub: false, saved: Saved::All });
    assert!(memory.user::<Amd64>(absent).is_none() && memory.user::<Arm64>(absent).is_none());
}

#[test]
fn page_tables_give_only_what_the_program_may_read() {
    fn translate<A: Arch>(entries: [u64; 4]) -> Option<u64> {
        let address = 1 << 39 | 2 << 30 | 3 << 21 | 4 << 12 | 0x567;
        let read = |physical: u64| {
            let level = physical / 0x1000;
            assert_eq!(physical % 0x1000, level * 8);
            Some(entries[level as usize - 1])
        };
        PageTables { root: 0x1000, levels: 4 }.translate::<A>(address, read)
    }
    assert_eq!(translate::<Amd64>([0x2005, 0x3005, 0x4005, 1 << 63 | 0x9005]), Some(0x9567));
    assert_eq!(translate::<Amd64>([0x2005, 0x3005, 0x60_1085, 0]), Some(0x60_4567));
    assert_eq!(translate::<Amd64>([0x2005, 0x3001, 0x4005, 0x9005]), None);
    assert_eq!(translate::<Arm64>([0x2003, 0x3003, 0x4003, 3 << 53 | 0x9043]), Some(0x9567));
    assert_eq!(translate::<Arm64>([0x2003, 0x3003, 0x60_0041, 0]), Some(0x60_4567));
    assert_eq!(translate::<Arm64>([0x2003, 0x3003, 0x4003, 0x9003]), None);
}

/// Mostly words that lead a walk on.
fn word() -> impl Strategy<Value = u64> {
    prop_oneof![
        4 => (0..WORDS + 40).prop_map(at),
        3 => TEXT..TEXT + TEXT_BYTES + 8,
        2 => prop::sample::select(vec![0, 5, 0x10, 0x20, 0x33, 0x43, TRAP, u64::MAX - 7, STACK - 8, STACK + 3]),
        1 => any::<u64>(),
    ]
}

fn check_any<A: Arch>(memory: &Memory, start: Start) {
    let (frames, end) = memory.walk::<A>(start);
    // Each frame uses up stack, but for one from the start and one from each trap frame.
    assert!(frames.len() <= (WORDS as usize / 2 + 1).min(MAX_KERNEL_FRAMES));
    assert!(frames.iter().all(|frame| frame.value() >> 63 == 1));
    assert_eq!(memory.user::<A>(end).is_some(), matches!(end, WalkEnd::User(_)));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_walk_ends_and_reads_only_inside_its_bounds(
        stack in prop::collection::vec(word(), WORDS as usize),
        code in prop::collection::vec(prop::sample::select(vec![0x55, 0x48, 0x89, 0xe5, 0xc3, 0xe8, 0x94, 0, 0xff]), 61),
        pc in word(),
    ) {
        let memory = Memory { stack, text: code.into_iter().cycle().take(TEXT_BYTES as usize).collect() };
        for address in (0..WORDS + 2).map(at).chain([0, u64::MAX, STACK + 1]) {
            for start in [Start::Parked { pc, fp: address }, Start::Interrupted(address)] {
                check_any::<Amd64>(&memory, start);
                check_any::<Arm64>(&memory, start);
            }
        }
    }

    #[test]
    fn skipping_missing_pages_finds_what_translating_each_would(
        entries in prop::collection::vec(
            prop::sample::select(vec![0, 0, 0x1005, 0x2005, 0x3085, 0x1003, 0x2043, 0x3041]),
            1..40,
        ),
        levels in 0..6u32,
        start in (1u64 << 21) - 40_000..1 << 21,
        length in 0..100_000u64,
    ) {
        fn check<A: Arch>(tables: PageTables, range: std::ops::Range<u64>, entries: &[u64]) {
            let read = |physical: u64| Some(entries[physical as usize / 8 % entries.len()]);
            let mut pages = range.clone().filter(|&at| at == range.start || at % 4096 == 0);
            let first = pages.find(|&at| tables.translate::<A>(at, read).is_some());
            assert_eq!(tables.first_readable::<A>(range, read), first);
        }
        let tables = PageTables { root: 0, levels };
        check::<Amd64>(tables, start..start + length, &entries);
        check::<Arm64>(tables, start..start + length, &entries);
    }
}
