//! The inner loop, for ordinary frames at return addresses that have been met lately.
//!
//! It follows only the stack and frame pointers. A walk that then needs another register starts
//! again without it.

use crate::{
    Code, MAX_DEPTH,
    cursor::{Cursor, bit},
    walk::Walk,
};

impl<C: Code> Walk<'_, C> {
    /// Adds the frames from the return address `word` on, as far as their steps are known, and
    /// gives the return address at which it stopped.
    #[inline(never)]
    pub(crate) fn take_shortcut(&mut self, cursor: &mut Cursor, mut word: u64) -> u64 {
        let (isa, code_id, piece) = (cursor.isa, self.code_id, self.memory.piece());
        let (steps, mut frames) = (&*self.steps, std::mem::take(self.frames));
        let (mut sp, depth) = (cursor.floor, frames.len());
        // The slot of the frame pointer, once a frame has saved it.
        let mut fp_at = None;
        while let Some(step) = steps.get(code_id, word)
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
