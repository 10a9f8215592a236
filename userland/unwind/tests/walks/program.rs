//! A made-up program: a few functions, each with real instructions and perhaps an unwind entry.

use sample_arch::{CodeAddress, Isa, Registers};
use sample_unwind::{
    Code, End, GoFrame, Image, Instructions, Mark, Module, Region, Section, Stack, Thread, Unwinder,
};
use std::{ops::Range, rc::Rc};

const TEXT: u64 = 0x1000;
const SLOT: u64 = 0x80;
/// The program runs this far above its link addresses.
const BIAS: u64 = 0x40_0000;
pub const TRAMPOLINE: u64 = 0x7000_0000;
pub const JIT: u64 = 0x7100_0000;
pub const MISSING_FILE: u64 = 0x7200_0000;
/// The stack pointer of every case.
pub const SP: u64 = 0x8000_0000;

#[derive(Clone, Default)]
pub struct Function {
    name: &'static str,
    before: Vec<u8>,
    callee: Option<&'static str>,
    cfi: Option<Vec<u8>>,
    go: Option<GoFrame>,
}

/// A function that begins with `code`.
pub fn function(name: &'static str, code: &[u8]) -> Function {
    Function { name, before: code.to_vec(), ..Function::default() }
}

impl Function {
    /// Goes on with a call: a direct one, or an indirect one for a name that no function has.
    pub fn calls(self, callee: &'static str) -> Self {
        Self { callee: Some(callee), ..self }
    }

    /// Gives it an unwind entry with these instructions.
    pub fn cfi(self, instructions: &[u8]) -> Self {
        Self { cfi: Some(instructions.to_vec()), ..self }
    }

    pub fn go(self, frame: GoFrame) -> Self {
        Self { go: Some(frame), ..self }
    }
}

/// What the made-up program needs to know of an instruction set.
pub struct Machine {
    pub isa: &'static Isa,
    pub return_column: u8,
    /// The unwind instructions that hold as a function begins.
    pub initial_cfi: &'static [u8],
    /// A call, given the distance from its first byte to its target.
    pub direct_call: fn(i32) -> Vec<u8>,
    pub indirect_call: &'static [u8],
}

#[derive(Clone)]
pub struct Program {
    machine: &'static Machine,
    functions: Vec<Function>,
    pub text: Vec<u8>,
    pub table: Vec<u8>,
    pub header: Vec<u8>,
    pub has_symbols: bool,
    returns: Vec<u64>,
}

impl Program {
    pub fn new(machine: &'static Machine, functions: &[Function]) -> Self {
        let (mut text, mut returns) = (Vec::new(), Vec::new());
        let mut table = Vec::new();
        let word = machine.isa.width.bytes() as usize;
        let common = [0, 0, 0, 0, 1, 0, 1, 0x80 - word as u8, machine.return_column];
        push_entry(&mut table, &[&common, machine.initial_cfi]);
        for function in functions {
            let start = TEXT + text.len() as u64;
            text.extend(&function.before);
            match functions.iter().position(|other| Some(other.name) == function.callee) {
                Some(index) => {
                    let distance = index as i32 * SLOT as i32 - text.len() as i32;
                    text.extend((machine.direct_call)(distance));
                }
                None if function.callee.is_some() => text.extend(machine.indirect_call),
                None => {}
            }
            returns.push(BIAS + TEXT + text.len() as u64);
            text.resize((start + SLOT - TEXT) as usize, 0);
            if let Some(cfi) = &function.cfi {
                let back = (table.len() as u32 + 4).to_le_bytes();
                let [start, length] = [start, SLOT].map(u64::to_le_bytes);
                push_entry(&mut table, &[&back, &start[..word], &length[..word], cfi]);
            }
        }
        Self {
            machine,
            functions: functions.to_vec(),
            text,
            table,
            header: Vec::new(),
            has_symbols: true,
            returns,
        }
    }

    fn index(&self, name: &str) -> usize {
        self.functions.iter().position(|function| function.name == name).expect(name)
    }

    /// The run-time address of a function's first byte.
    pub fn start(&self, name: &str) -> u64 {
        BIAS + TEXT + SLOT * self.index(name) as u64
    }

    /// The run-time address past a function's code and its call.
    pub fn after(&self, name: &str) -> u64 {
        self.returns[self.index(name)]
    }

    /// A thread stopped at `pc`, with these words from [`SP`] up.
    pub fn stopped(&self, pc: u64, words: &[u64]) -> Case {
        let isa = self.machine.isa;
        let mut registers = Registers::new(pc);
        registers.set(isa.sp, SP);
        let size = isa.width.bytes() as usize;
        let bytes = words.iter().flat_map(|word| word.to_le_bytes().into_iter().take(size));
        let (stack, program) = (bytes.collect(), self.clone());
        Case {
            program,
            registers,
            stack,
            hole: 0..0,
            in_system_call: false,
            frame_chain: Vec::new(),
            is_jvm: false,
            generated: None,
        }
    }

    fn slot(&self, link_address: u64) -> Option<(u64, &Function)> {
        let index = link_address.checked_sub(TEXT)? / SLOT;
        Some((TEXT + index * SLOT, self.functions.get(index as usize)?))
    }
}

fn push_entry(table: &mut Vec<u8>, parts: &[&[u8]]) {
    let body = parts.concat();
    table.extend((body.len() as u32).to_le_bytes());
    table.extend(body);
}

impl Image for Program {
    fn section(&self, name: &'static str) -> Option<Section<'_>> {
        match name {
            ".eh_frame_hdr" => Some(Section { address: 0x8000, bytes: &self.header }),
            ".eh_frame" => Some(Section { address: 0x9000, bytes: &self.table }),
            _ => None,
        }
    }

    fn code(&self, _: Range<u64>) -> Option<Instructions> {
        Some(Instructions { address: TEXT, bytes: Box::new(self.text.clone()) })
    }

    fn function(&self, address: u64) -> Option<Range<u64>> {
        self.slot(address).filter(|_| self.has_symbols).map(|(start, _)| start..start + SLOT)
    }

    fn go_frame(&self, address: u64) -> Option<GoFrame> {
        self.slot(address)?.1.go
    }
}

pub struct Case {
    program: Program,
    pub registers: Registers,
    pub stack: Vec<u8>,
    /// Bytes of `stack` that were not copied.
    pub hole: Range<usize>,
    pub in_system_call: bool,
    pub frame_chain: Vec<u64>,
    pub is_jvm: bool,
    /// The code at [`JIT`], if there is a copy.
    pub generated: Option<Vec<u8>>,
}

impl Case {
    pub fn with(mut self, register: u16, value: u64) -> Self {
        self.registers.set(register, value);
        self
    }

    pub fn with_fp(self, value: u64) -> Self {
        let fp = self.program.machine.isa.fp;
        self.with(fp, value)
    }

    pub fn in_system_call(self) -> Self {
        Self { in_system_call: true, ..self }
    }

    /// The frames' names, and the end. A second walk, from the cache, must give the same.
    pub fn walk(&self) -> (Vec<&'static str>, End) {
        let mut code = Mapped(&self.program, Module::new(self.program.clone()), self);
        let thread = Thread::new(self.program.machine.isa, &self.registers, self.in_system_call)
            .with_frame_chain(&self.frame_chain);
        let mut unwinder = Unwinder::default();
        let [cold, warm] = [(); 2].map(|()| {
            let (frames, end) = unwinder.unwind(thread, self, &mut code);
            (frames.to_vec(), end)
        });
        assert_eq!(cold, warm);
        cold
    }

    #[track_caller]
    pub fn gives(&self, names: &str, end: End) {
        let (frames, found_end) = self.walk();
        assert_eq!((frames.join(" ").as_str(), found_end), (names, end));
    }
}

impl Stack for Case {
    fn piece(&self, address: u64) -> Option<(u64, &[u8])> {
        let above = SP + self.hole.end as u64;
        Some(match address < above {
            true => (SP, &self.stack[..self.hole.start]),
            false => (above, &self.stack[self.hole.end..]),
        })
    }

    fn limit(&self) -> u64 {
        SP + self.stack.len() as u64
    }
}

struct Mapped<'a>(&'a Program, Rc<Module>, &'a Case);

impl Code for Mapped<'_> {
    type Frame = &'static str;

    fn id(&self) -> u32 {
        0
    }

    fn region(&mut self, address: u64) -> Region {
        match address & !0xfff {
            TRAMPOLINE => Region::SignalTrampoline { start: TRAMPOLINE },
            JIT => Region::Generated,
            MISSING_FILE => Region::MissingFile,
            _ if self.0.slot(address.wrapping_sub(BIAS)).is_none() => Region::Unmapped,
            _ => Region::Module { module: Rc::clone(&self.1), bias: BIAS },
        }
    }

    fn mark(&mut self, mark: Mark) -> &'static str {
        mark.name()
    }

    fn has_bare_generated_frames(&self) -> bool {
        self.2.is_jvm
    }

    fn generated_code(&self, _: u64) -> Option<Instructions> {
        Some(Instructions { address: JIT, bytes: Box::new(self.2.generated.clone()?) })
    }

    fn frame(&mut self, address: CodeAddress, is_signal_frame: bool) -> &'static str {
        let function = self.0.slot(address.lookup().wrapping_sub(BIAS));
        if is_signal_frame { "[signal]" } else { function.map_or("?", |(_, it)| it.name) }
    }
}
