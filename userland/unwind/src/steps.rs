//! The ordinary steps that have been taken lately.

use crate::{
    cursor::bit,
    rule::{ReturnAddress, Rule},
};
use sample_arch::Isa;

const SLOT_BITS: u32 = 12;

/// Steps, by the return address as it lay on the stack. A new one displaces the one in its slot.
pub(crate) struct Steps<F>(Box<[Option<Step<F>>; 1 << SLOT_BITS]>);

#[derive(Clone, Copy)]
pub(crate) struct Step<F> {
    word: u64,
    code_id: u32,
    pub frame: F,
    pub by_fp: bool,
    pub top: i32,
    pub return_slot: i32,
    /// 0 if the frame pointer is unchanged.
    pub fp_slot: i32,
}

#[inline(always)]
fn slot(code_id: u32, word: u64) -> usize {
    ((word as u32 ^ code_id).wrapping_mul(0x9e37_79b9) >> (32 - SLOT_BITS)) as usize
}

impl<F> Default for Steps<F> {
    fn default() -> Self {
        Self(Box::new([const { None }; 1 << SLOT_BITS]))
    }
}

impl<F: Copy> Steps<F> {
    #[inline(always)]
    pub fn get(&self, code_id: u32, word: u64) -> Option<&Step<F>> {
        self.0[slot(code_id, word)].as_ref().filter(|it| (it.word, it.code_id) == (word, code_id))
    }

    /// Notes the step by `rule` from where `word` returns to, if it is an ordinary one.
    pub fn learn(&mut self, isa: &Isa, code_id: u32, word: u64, rule: &Rule, frame: F) {
        let Rule::Offsets(offsets) = rule else { return };
        let fp_slot = offsets.saved.iter().find(|&&(register, _)| register == isa.fp);
        if let (ReturnAddress::At(return_slot), Ok(top)) =
            (offsets.return_address, offsets.top.try_into())
            && !(rule.needs_other_registers(isa) || offsets.interrupts || isa.modes.is_some())
            && fp_slot.map_or(offsets.unchanged & bit(isa.fp) != 0, |&(_, slot)| slot != 0)
        {
            let (by_fp, fp_slot) = (offsets.base == isa.fp, fp_slot.map_or(0, |&(_, slot)| slot));
            let step = Step { word, code_id, frame, by_fp, top, return_slot, fp_slot };
            self.0[slot(code_id, word)] = Some(step);
        }
    }
}
