//! Any registers, stack, code and unwind tables: the walk ends, and its caches change nothing.
#![no_main]

use sample_arch::CodeAddress;
use sample_fuzz::unwind::*;
use sample_unwind::{
    Code, GoFrame, Image, Instructions, MAX_DEPTH, Mark, Module, Region, Section, Thread, Unwinder,
};
use std::{ops::Range, rc::Rc};

struct Program(Input);

impl Image for Program {
    fn section(&self, name: &'static str) -> Option<Section<'_>> {
        let (&(_, address), bytes) =
            TABLES.iter().zip(&self.0.tables).find(|(table, _)| table.0 == name)?;
        (!bytes.is_empty()).then_some(Section { address, bytes })
    }

    fn code(&self, wanted: Range<u64>) -> Option<Instructions> {
        let is_inside = wanted.start >= CODE && wanted.end <= CODE + self.0.code.len() as u64;
        is_inside.then(|| Instructions { address: CODE, bytes: Box::new(self.0.code.clone()) })
    }

    fn function(&self, address: u64) -> Option<Range<u64>> {
        let start = address - address % FUNCTION_BYTES;
        self.0.has(HAS_SYMBOLS).then(|| start..start.saturating_add(FUNCTION_BYTES))
    }

    fn entry(&self) -> u64 {
        if self.0.has(HAS_ENTRY) { CODE + 2 * FUNCTION_BYTES } else { 0 }
    }

    fn go_frame(&self, address: u64) -> Option<GoFrame> {
        let function = usize::try_from(address.checked_sub(CODE)? / FUNCTION_BYTES).ok()?;
        let sizes = self.0.tables[0].as_chunks().0;
        let size = u32::from_le_bytes(*sizes.get(function).filter(|_| self.0.has(IS_GO))?);
        Some(match size % 4 {
            0 => GoFrame::Called(size),
            1 => GoFrame::Injected(size - 1),
            2 => GoFrame::Root,
            _ => GoFrame::SwitchesStack,
        })
    }
}

struct Process(Rc<Module>);

impl Code for Process {
    type Frame = (u64, bool);

    fn id(&self) -> u32 {
        0
    }

    fn region(&mut self, address: u64) -> Region {
        match address {
            CODE..SIGNAL_TRAMPOLINE => Region::Module { module: self.0.clone(), bias: 0 },
            SIGNAL_TRAMPOLINE..0x2100 => Region::SignalTrampoline { start: SIGNAL_TRAMPOLINE },
            0x2100..0x2200 => Region::Generated,
            0x2200..0x2300 => Region::MissingFile,
            0xffff_ffff_ffff_f000.. => {
                Region::Module { module: self.0.clone(), bias: 0xffff_ffff_ffff_f000 - CODE }
            }
            _ => Region::Unmapped,
        }
    }

    fn mark(&mut self, _: Mark) -> Self::Frame {
        (0, false)
    }

    fn has_bare_generated_frames(&self) -> bool {
        true
    }

    fn frame(&mut self, address: CodeAddress, is_signal_frame: bool) -> Self::Frame {
        (address.value(), is_signal_frame)
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(input) = Input::parse(bytes) else { return };
    let registers = input.registers();
    let thread = Thread::new(input.isa(), &registers, input.has(IN_SYSTEM_CALL));
    let top = u64::MAX - input.stack.len() as u64;
    let stack = (if input.has(STACK_AT_TOP) { top } else { STACK }, &input.stack[..]);
    let mut process = Process(Module::new(Program(input.clone())));
    let mut unwinder = Unwinder::default();

    let (frames, end) = unwinder.unwind(thread, &stack, &mut process);
    let frames = frames.to_vec();
    assert!((1..=MAX_DEPTH).contains(&frames.len()));
    assert_eq!(unwinder.unwind(thread, &stack, &mut process), (&frames[..], end));
});
