//! Finding a frame pointer that was not captured, as for a waiting thread on Linux.
//!
//! A stack is full of stale frame records. One is believed only if the function's own prologue
//! puts its record there, or if it returns to a direct call of that function; and then only if
//! the walk from it goes all the way.

use crate::{
    Code, End, Truncation,
    cursor::Cursor,
    rule::Rule,
    walk::{Spot, Walk},
};
use sample_arch::isa::Framing;
use std::rc::Rc;

/// How many words above the stack pointer are searched.
const MAX_WORDS: usize = 2048;
/// How many records that pass the first test are followed.
const MAX_TRIES: usize = 4;

impl<C: Code> Walk<'_, C> {
    /// Goes on from the last frame, which is at `spot`, if its frame pointer is all that it lacks.
    #[cold]
    pub(crate) fn recover(&mut self, cursor: &Cursor, spot: &Rc<Spot<C::Frame>>) -> End {
        let isa = cursor.isa;
        let needs_record = match &spot.site.rule {
            Rule::Offsets(offsets) => offsets.base == isa.fp && offsets.record_slot(isa).is_some(),
            Rule::NoTable(framing) => *framing == Framing::Record,
            _ => false,
        };
        let is_possible = needs_record && cursor.knows(isa.sp) && !cursor.knows(isa.fp);
        let (Some((module, _)), Some(function)) = (spot.module(), spot.function()) else {
            return End::Cut(Truncation::MissingRegister);
        };
        if !is_possible || !std::mem::take(&mut self.may_recover) {
            return End::Cut(Truncation::MissingRegister);
        }

        if let Some(size) = module.frame_size(isa, &spot.site) {
            let record = cursor.floor.wrapping_add(size.into());
            let ends =
                [End::Root, End::Cut(Truncation::StackLimit), End::Cut(Truncation::DepthLimit)];
            if let Some(end) = self.try_record(cursor, spot, record, &ends) {
                return end;
            }
        }
        let word = isa.width.bytes();
        let mut tries = 0;
        for record in (cursor.floor..self.memory.limit()).step_by(word as usize).take(MAX_WORDS) {
            let Ok(address) = self.memory.word(record.wrapping_add(word)) else { continue };
            let caller = self.return_spot(isa, address);
            if caller.is_some_and(|caller| caller.callee() == Some(function.start)) {
                if let Some(end) = self.try_record(cursor, spot, record, &[End::Root]) {
                    return end;
                }
                tries += 1;
                if tries == MAX_TRIES {
                    break;
                }
            }
        }
        End::Cut(Truncation::MissingRegister)
    }

    /// Walks on from a guessed record, and takes the frames back unless it ends in one of `ends`.
    fn try_record(
        &mut self,
        cursor: &Cursor,
        spot: &Rc<Spot<C::Frame>>,
        record: u64,
        ends: &[End],
    ) -> Option<End> {
        let (depth, unverified) = (self.frames.len(), self.unverified);
        let mut cursor = cursor.clone();
        cursor.set(cursor.isa.fp, record);
        self.frames.pop();
        let end = self.run(&mut cursor, Rc::clone(spot));
        if ends.contains(&end) && self.frames.len() > depth {
            return Some(end);
        }
        self.frames.truncate(depth);
        self.unverified = unverified;
        None
    }
}
