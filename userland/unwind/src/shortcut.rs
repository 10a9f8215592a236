//! The inner loop, for ordinary frames at return addresses that have been met lately.
//!
//! It follows only the stack and frame pointers. A walk that then needs another register starts
//! again without it.

use crate::{
    Code, MAX_DEPTH,
    cursor::{Cursor, bit},
    rule::{ReturnAddress, Rule},
    walk::{Spot, Walk},
};
use sample_arch::Isa;

const SLOT_BITS: u32 = 12;

/// Steps, by the return address as it lay on the stack. A new one displaces the one in its slot.
pub(crate) struct Steps<F>(Box<[Option<Step<F>>; 1 << SLOT_BITS]>);

#[derive(Clone, Copy)]
struct Step<F> {
    word: u64,
    code_id: u32,
    frame: F,
    by_fp: bool,
    top: i32,
    return_slot: i32,
    /// 0 if the frame pointer is unchanged.
    fp_slot: i32,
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
    /// Notes the step from `spot`, which `word` returns to, if it is an ordinary one.
    pub fn learn(&mut self, isa: &Isa, code_id: u32, word: u64, spot: &Spot<F>, frame: F) {
        let Rule::Offsets(offsets) = &spot.site.rule else { return };
        let fp_slot = offsets.saved.iter().find(|&&(register, _)| register == isa.fp);
        if let (ReturnAddress::At(return_slot), Ok(top)) =
            (offsets.return_address, offsets.top.try_into())
            && !(spot.site.rule.needs_other_registers(isa)
                || offsets.interrupts
                || isa.modes.is_some())
            && fp_slot.map_or(offsets.unchanged & bit(isa.fp) != 0, |&(_, slot)| slot != 0)
        {
            let (by_fp, fp_slot) = (offsets.base == isa.fp, fp_slot.map_or(0, |&(_, slot)| slot));
            let step = Step { word, code_id, frame, by_fp, top, return_slot, fp_slot };
            self.0[slot(code_id, word)] = Some(step);
        }
    }
}

impl<C: Code> Walk<'_, C> {
    /// Adds the frames from the return address `word` on, as far as their steps are known, and
    /// gives the return address at which it stopped.
    #[inline(never)]
    pub(crate) fn take_shortcut(&mut self, cursor: &mut Cursor, mut word: u64) -> u64 {
        let (isa, code_id, piece) = (cursor.isa, self.code_id, self.memory.piece());
        let (steps, mut frames) = (&*self.steps.0, std::mem::take(self.frames));
        let (mut sp, depth) = (cursor.floor, frames.len());
        // The slot of the frame pointer, once a frame has saved it.
        let mut fp_at = None;
        while let Some(step) = &steps[slot(code_id, word)]
            && (step.word, step.code_id) == (word, code_id)
            && let Some(base) = match (step.by_fp, fp_at) {
                (false, _) => Some(sp),
                (true, Some(at)) => piece.word(at),
                (true, None) => cursor.get(isa.fp, &mut self.memory).ok(),
            }
            && let top = base.wrapping_add_signed(step.top.into())
            && top > sp
            && let Some(caller) = piece.word(top.wrapping_add_signed(step.return_slot.into()))
            && frames.len() < MAX_DEPTH
        {
            frames.push(step.frame);
            if step.fp_slot != 0 {
                fp_at = Some(top.wrapping_add_signed(step.fp_slot.into()));
            }
            (word, sp) = (caller, top);
        }
        if frames.len() > depth {
            cursor.retain(bit(isa.fp));
            cursor.set_sp(sp);
            if let Some(at) = fp_at {
                cursor.set_slot(isa.fp, at);
            }
            self.has_dropped_registers = true;
        }
        *self.frames = frames;
        word
    }
}
