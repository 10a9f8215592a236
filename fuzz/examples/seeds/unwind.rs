//! Three functions that call each other, for each instruction set and each kind of table.

use sample_arch::Isa;
use sample_fuzz::unwind::*;

/// For each of [`ISAS`]: a prologue that makes a frame record, then an indirect call.
const BEGINNINGS: [&[u8]; 5] = [
    &[0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, 0x10, 0xff, 0xd0],
    &[0x55, 0x89, 0xe5, 0x83, 0xec, 0x08, 0xff, 0xd0],
    &[0xfd, 0x7b, 0xbf, 0xa9, 0xfd, 0x03, 0x00, 0x91, 0x00, 0x00, 0x3f, 0xd6],
    &[0x00, 0x48, 0x2d, 0xe9, 0x0d, 0xb0, 0xa0, 0xe1, 0x30, 0xff, 0x2f, 0xe1],
    &[0x80, 0xb5, 0x00, 0xaf, 0x80, 0x47],
];
/// The DWARF column of the return address.
const RETURN_COLUMNS: [u8; 5] = [16, 8, 30, 14, 14];

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (index, isa) in ISAS.into_iter().enumerate() {
        let plain = thread(index, isa);
        let mut add = |flags, tables: &[(usize, Vec<u8>)]| {
            let mut input = Input { flags, ..plain.clone() };
            tables.iter().for_each(|(table, bytes)| input.tables[*table] = bytes.clone());
            seeds.push(input.to_bytes());
        };
        add(0, &[]);
        add(HAS_SYMBOLS | HAS_ENTRY | IN_SYSTEM_CALL, &[]);
        add(IS_GO, &[(0, words([24, 25, 2]))]);
        for rules in frame_rules(isa, RETURN_COLUMNS[index]) {
            let table = |is_eh| call_frame_table(is_eh, RETURN_COLUMNS[index], &rules);
            let (eh_frame, entry) = table(true);
            let search_table = words([0x0303_0301, 0x3000, 1, CODE as u32, 0x3000 + entry]);
            add(HAS_SYMBOLS, &[(0, eh_frame.clone())]);
            add(HAS_ENTRY, &[(0, eh_frame), (1, search_table)]);
            add(0, &[(2, table(false).0)]);
        }
        if isa.own_tables.is_some() {
            // One entry holds its opcodes, and one points into .ARM.extab.
            let back = |from: u32, to: u32| to.wrapping_sub(from) & 0x7fff_ffff;
            let index =
                [back(0x5000, 0x1000), 0x8005_8480, back(0x5008, 0x1020), back(0x500c, 0x6000)];
            add(HAS_SYMBOLS, &[(3, words(index)), (4, words([0x8101_9b84, 0x80b0_b0b0]))]);
        }
        let mut in_handler = plain.clone();
        in_handler.registers.extend([0xff].into_iter().chain(SIGNAL_TRAMPOLINE.to_le_bytes()));
        in_handler.stack = in_handler.stack.repeat(8);
        seeds.push(in_handler.to_bytes());
        let mut waiter = Input { flags: HAS_SYMBOLS | IN_SYSTEM_CALL, ..plain.clone() };
        waiter.registers.truncate(18);
        seeds.push(waiter.to_bytes());
        for stub in isa.stubs {
            let mut input = plain.clone();
            input.code.splice(BEGINNINGS[index].len().., stub.code.iter().copied());
            input.stack = input.stack.repeat(8);
            seeds.push(input.to_bytes());
        }
    }
    seeds
}

fn words<const N: usize>(words: [u32; N]) -> Vec<u8> {
    words.map(u32::to_le_bytes).concat()
}

/// Frames of four words, of which the last two are the frame record.
fn thread(index: usize, isa: &Isa) -> Input {
    let word = isa.width.bytes();
    let after_call =
        |function: u64| CODE + function * FUNCTION_BYTES + BEGINNINGS[index].len() as u64;
    let thumb_bit = u64::from(index == 4);
    let record = |frame: u64| STACK + (4 * frame + 2) * word;
    let stack = [
        [0, 0, record(1), after_call(1) | thumb_bit],
        [0, 0, record(2), after_call(2) | thumb_bit],
        [0; 4],
    ];
    let registers = [(0xff, after_call(0)), (isa.sp, STACK), (isa.fp, record(0))];
    let link = isa.link_register.map(|register| (register, after_call(1)));
    let register =
        |(number, value): (u16, u64)| [number as u8].into_iter().chain(value.to_le_bytes());
    let mut function = BEGINNINGS[index].to_vec();
    function.resize(FUNCTION_BYTES as usize, 0x90);
    Input {
        isa: index as u8,
        registers: registers.into_iter().chain(link).flat_map(register).collect(),
        stack: (stack.as_flattened().iter())
            .flat_map(|value| value.to_le_bytes().into_iter().take(word as usize))
            .collect(),
        code: function.repeat(3),
        ..Input::default()
    }
}

/// The same frame by the stack pointer, by the frame pointer, and by expressions.
fn frame_rules(isa: &Isa, return_column: u8) -> [Vec<u8>; 3] {
    let (word, sp, fp) = (isa.width.bytes() as u8, isa.sp as u8, isa.fp as u8);
    let saved = [0x80 | return_column, word, 0x80 | fp, 2 * word];
    let by_expression =
        [0x0f, 2, 0x70 + sp, 4 * word, 0x16, return_column, 3, 0x70 + sp, 3 * word, 0x06];
    [
        [&[0x0c, sp, 4 * word][..], &saved].concat(),
        [&[0x0c, sp, 0, 0x41, 0x0a, 0x0c, fp, 2 * word][..], &saved].concat(),
        by_expression.to_vec(),
    ]
}

/// One CIE and one FDE for all the code, and the offset of the FDE.
fn call_frame_table(is_eh: bool, return_column: u8, rules: &[u8]) -> (Vec<u8>, u32) {
    let entry = |body: Vec<u8>| [words([body.len() as u32]), body].concat();
    let cie = entry(match is_eh {
        true => vec![0, 0, 0, 0, 1, b'z', b'R', 0, 1, 0x7f, return_column, 1, 0x03],
        false => vec![0xff, 0xff, 0xff, 0xff, 4, 0, 4, 0, 1, 0x7f, return_column],
    });
    let offset = cie.len() as u32;
    let mut fde =
        words([if is_eh { offset + 4 } else { 0 }, CODE as u32, 3 * FUNCTION_BYTES as u32]);
    fde.extend(is_eh.then_some(0).iter().chain(rules));
    ([cie, entry(fde)].concat(), offset)
}
