//! A step by DWARF rules that are more than offsets.

use crate::{
    End, Truncation,
    cursor::{Cursor, bit},
    stack::Memory,
};
use gimli::{Encoding, EndianSlice, EvaluationResult, LittleEndian, Value};

/// Real expressions take a dozen operations; a damaged one may loop.
const MAX_OPERATIONS: u32 = 256;

/// A row of an unwind table, in full.
pub(crate) struct General {
    pub top: Recovery,
    pub return_address: Recovery,
    pub registers: Box<[(u16, Recovery)]>,
    pub is_signal_frame: bool,
    pub encoding: Encoding,
}

/// How to get one of the caller's values.
pub(crate) enum Recovery {
    Register(u16, i64),
    FromTop(i64),
    Slot(i64),
    SlotAt(Box<[u8]>),
    Value(Box<[u8]>),
}

impl General {
    /// Moves `cursor` to the caller and gives its address. A failure leaves `cursor` as it was.
    pub fn step(&self, cursor: &mut Cursor, memory: &mut Memory) -> Result<u64, End> {
        let top = self.recover(&self.top, None, cursor, memory)?;
        let address = self.recover(&self.return_address, Some(top), cursor, memory)?;
        let (mut caller, mut sp) = (cursor.clone(), top);
        caller.retain(cursor.isa.callee_saved);
        for &(register, ref recovery) in &self.registers {
            match self.recover(recovery, Some(top), cursor, memory) {
                value if register == cursor.isa.sp => sp = value?,
                Ok(value) => caller.set(register, value),
                Err(_) => caller.retain(!bit(register)),
            }
        }
        if self.is_signal_frame {
            caller.resume_interrupted(sp);
        } else {
            cursor.check_progress(sp)?;
            caller.set_sp(sp);
            caller.interrupted = false;
        }
        *cursor = caller;
        Ok(address)
    }

    fn recover(
        &self,
        recovery: &Recovery,
        top: Option<u64>,
        cursor: &Cursor,
        memory: &mut Memory,
    ) -> Result<u64, End> {
        let from_top = |offset| {
            top.map(|top| top.wrapping_add_signed(offset)).ok_or(End::Cut(Truncation::NoUnwindInfo))
        };
        match *recovery {
            Recovery::Register(register, offset) => {
                Ok(cursor.get(register, memory)?.wrapping_add_signed(offset))
            }
            Recovery::FromTop(offset) => from_top(offset),
            Recovery::Slot(offset) => memory.word(from_top(offset)?),
            Recovery::SlotAt(ref code) => {
                let slot = self.evaluate(code, top, cursor, memory)?;
                memory.word(slot)
            }
            Recovery::Value(ref code) => self.evaluate(code, top, cursor, memory),
        }
    }

    fn evaluate(
        &self,
        code: &[u8],
        top: Option<u64>,
        cursor: &Cursor,
        memory: &mut Memory,
    ) -> Result<u64, End> {
        let mut evaluation =
            gimli::Expression(EndianSlice::new(code, LittleEndian)).evaluation(self.encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(top) = top {
            evaluation.set_initial_value(top);
        }
        let mut progress = evaluation.evaluate();
        loop {
            progress = match progress.map_err(|_| End::Cut(Truncation::NoUnwindInfo))? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    let value = memory.word(address)? & u64::MAX >> (64 - 8 * size);
                    evaluation.resume_with_memory(Value::Generic(value))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    let is_pc = Some(register.0) == cursor.isa.pc;
                    let value = if is_pc { cursor.pc } else { cursor.get(register.0, memory)? };
                    evaluation.resume_with_register(Value::Generic(value))
                }
                _ => return Err(End::Cut(Truncation::NoUnwindInfo)),
            };
        }
        let value = evaluation.value_result().ok_or(End::Cut(Truncation::NoUnwindInfo))?;
        value.to_u64(u64::MAX).map_err(|_| End::Cut(Truncation::NoUnwindInfo))
    }
}
