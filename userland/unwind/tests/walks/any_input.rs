//! A walk ends and does not panic, whatever the code, the tables, the registers and the stack.

use crate::{
    arm::{A32, A64},
    program::{JIT, MISSING_FILE, Program, SP, TRAMPOLINE, function},
    x86::{X32, X64},
};
use proptest::{collection::vec, option, prelude::*, sample::Index, test_runner::RngSeed};
use sample_unwind::{End, MAX_DEPTH, Truncation};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

/// Mostly words that keep a walk going.
#[derive(Clone, Debug)]
enum Word {
    After(usize),
    Near(usize, u8),
    Stack(u8),
    Other(u64),
}

impl Word {
    fn any() -> impl Strategy<Value = Self> {
        let special = [0, 1, u64::MAX, u64::MAX - 7, TRAMPOLINE + 4, JIT + 8, MISSING_FILE + 8];
        prop_oneof![
            4 => (0..NAMES.len()).prop_map(Self::After),
            1 => (0..NAMES.len(), any::<u8>()).prop_map(|(name, offset)| Self::Near(name, offset)),
            3 => (0..80_u8).prop_map(Self::Stack),
            1 => proptest::sample::select(special.to_vec()).prop_map(Self::Other),
            1 => any::<u64>().prop_map(Self::Other),
        ]
    }

    fn value(&self, program: &Program) -> u64 {
        match *self {
            Self::After(name) => program.after(NAMES[name]),
            Self::Near(name, offset) => program.start(NAMES[name]) + u64::from(offset),
            Self::Stack(slot) => SP + 8 * u64::from(slot),
            Self::Other(value) => value,
        }
    }
}

fn cfi() -> impl Strategy<Value = Vec<u8>> {
    let instruction = prop_oneof![
        3 => (0..8_u8).prop_map(|words| vec![0x0e, 8 * words]),
        3 => (0..33_u8, 0..6_u8).prop_map(|(register, slot)| vec![0x80 | register, slot]),
        1 => (0..33_u8, 0..64_u8).prop_map(|(register, offset)| vec![0x0c, register, offset]),
        1 => (0..33_u8, 0..40_u8).prop_map(|(register, other)| vec![0x09, register, other]),
        1 => vec(any::<u8>(), 0..8).prop_map(|code| [vec![0x0f, code.len() as u8], code].concat()),
        // An expression that loops.
        1 => Just(vec![0x10, 6, 3, 0x2f, 0xfd, 0xff]),
        1 => vec(any::<u8>(), 0..12),
    ];
    vec(instruction, 0..4).prop_map(|instructions| instructions.concat())
}

fn code() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        vec(any::<[u8; 4]>(), 0..8).prop_map(|words| words.concat()),
        Just(b"\x55\x48\x89\xe5".to_vec()),
        Just(b"\xfd\x7b\xbe\xa9\xfd\x03\0\x91".to_vec()),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_walk_ends(
        machine in 0..4_usize,
        functions in vec((code(), 0..NAMES.len(), option::of(cfi())), NAMES.len()),
        damage in vec((any::<Index>(), any::<u8>()), 0..2),
        pc in Word::any(),
        registers in vec(option::weighted(0.7, Word::any()), 32),
        words in vec(Word::any(), 0..100),
        (has_symbols, keeps_sp, in_system_call) in any::<(bool, bool, bool)>(),
    ) {
        let machine = [&X64, &X32, &A64, &A32][machine];
        let functions = NAMES.iter().zip(functions).map(|(name, (code, callee, cfi))| {
            let function = function(name, &code).calls(NAMES[callee]);
            if let Some(cfi) = cfi { function.cfi(&cfi) } else { function }
        });
        let mut program = Program::new(machine, &functions.collect::<Vec<_>>());
        program.has_symbols = has_symbols;
        for (index, byte) in damage {
            *index.get_mut(&mut program.table) = byte;
        }
        let words: Vec<u64> = words.iter().map(|word| word.value(&program)).collect();
        let mut case = program.stopped(pc.value(&program), &words);
        case.in_system_call = in_system_call;
        for (number, word) in (0..).zip(registers) {
            if let Some(word) = word.filter(|_| !keeps_sp || number != machine.isa.sp) {
                case.registers.set(number, word.value(&program));
            }
        }
        let (frames, end) = case.walk();
        prop_assert!((1..=MAX_DEPTH + 1).contains(&frames.len()));
        prop_assert!(end != End::Cut(Truncation::DepthLimit) || frames.len() == MAX_DEPTH);
    }
}
