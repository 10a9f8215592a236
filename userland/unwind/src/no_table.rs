//! Steps through code that no table covers: by frame record, or as a function that has none.
//!
//! A frame pointer that belongs to an outer function still leads to the root, and leaves frames
//! out on the way. So a record is followed only when nothing says that it is another's.

use crate::{
    Code, End, Region, Truncation,
    cursor::{Cursor, bit},
    rule::Offsets,
    walk::{Spot, Walk},
};
use sample_arch::isa::Framing;
use std::rc::Rc;

/// Without symbols, a call to at most this far below an address may be a call to its function.
const LARGEST_FUNCTION: u64 = 32 * 1024;

impl<C: Code> Walk<'_, C> {
    pub(crate) fn step_without_table(
        &mut self,
        cursor: &mut Cursor,
        spot: &Spot<C::Frame>,
        framing: Framing,
    ) -> Result<u64, End> {
        let isa = cursor.isa;
        if spot.site.ends_chain && cursor.get(isa.fp, &mut self.memory) == Ok(0) {
            return Err(End::Root);
        }
        self.unverified |= matches!(spot.region, Region::MissingFile);
        match framing {
            Framing::Bare(pushed) if cursor.interrupted || isa.link_register.is_none() => {
                Offsets::bare(isa, pushed.into()).step(cursor, &mut self.memory)
            }
            Framing::Bare(_) => Err(End::Cut(Truncation::NoUnwindInfo)),
            Framing::Irregular => match self.leaf_caller(cursor, spot) {
                Some(_) => self.step_from_leaf(cursor),
                None => Err(End::Cut(Truncation::NoUnwindInfo)),
            },
            Framing::Record | Framing::Unknown => {
                let record = self.record_caller(cursor);
                if let Some(leaf) = self.leaf_caller(cursor, spot)
                    && is_leaf(cursor, spot, &leaf, record.as_deref())?
                {
                    return self.step_from_leaf(cursor);
                }
                // No image calls generated code by its address, so such a record is another's.
                let is_direct = record.is_some_and(|record| record.callee().is_some());
                if is_direct && matches!(spot.region, Region::Generated) {
                    return Err(End::Cut(Truncation::NoUnwindInfo));
                }
                self.step_by_record(cursor)
            }
        }
    }

    /// Where the function would return to if it had no frame.
    fn leaf_caller(&mut self, cursor: &Cursor, at: &Spot<C::Frame>) -> Option<Rc<Spot<C::Frame>>> {
        if !cursor.interrupted {
            return None;
        }
        let word = match cursor.isa.link_register {
            Some(link) => cursor.get(link, &mut self.memory),
            None => cursor.get(cursor.isa.sp, &mut self.memory).and_then(|sp| self.memory.word(sp)),
        };
        let caller = self.return_spot(cursor.isa, word.ok()?)?;
        // A call that this function made, and that has returned, leaves such an address behind.
        let is_own = at.function().is_some_and(|it| it.contains(&caller.address.lookup()));
        (!is_own).then_some(caller)
    }

    /// Where the frame record at the frame pointer returns to.
    fn record_caller(&mut self, cursor: &Cursor) -> Option<Rc<Spot<C::Frame>>> {
        let record = self.record(cursor).ok()?;
        let word = self.memory.word(record.checked_add(cursor.isa.width.bytes())?).ok()?;
        self.return_spot(cursor.isa, word)
    }

    fn record(&mut self, cursor: &Cursor) -> Result<u64, End> {
        let fp = cursor.get(cursor.isa.fp, &mut self.memory)?;
        let is_aligned = fp % cursor.isa.width.bytes() == 0;
        // A tag in its top bits comes off as it does from a code address.
        let fp = (cursor.isa.clean_code_address)(fp);
        if is_aligned && fp >= cursor.floor {
            Ok(fp)
        } else {
            Err(End::Cut(Truncation::NoUnwindInfo))
        }
    }

    fn step_from_leaf(&mut self, cursor: &mut Cursor) -> Result<u64, End> {
        let isa = cursor.isa;
        let address = Offsets::bare(isa, 0).step(cursor, &mut self.memory)?;
        if isa.link_register.is_some() {
            // Nothing shows how far this leaf has moved the stack pointer, or what it has saved.
            cursor.retain(bit(isa.fp));
        }
        Ok(address)
    }

    fn step_by_record(&mut self, cursor: &mut Cursor) -> Result<u64, End> {
        let (isa, record) = (cursor.isa, self.record(cursor)?);
        let top =
            record.checked_add(2 * isa.width.bytes()).ok_or(End::Cut(Truncation::NoUnwindInfo))?;
        let address = match self.memory.word(top - isa.width.bytes()) {
            // Far past the copy, a frame pointer is more likely some other value.
            Err(End::Cut(Truncation::Unreadable)) if record >= self.memory.limit() => {
                return Err(End::Cut(Truncation::NoUnwindInfo));
            }
            read => read?,
        };
        cursor.set_sp(top);
        // Where a call pushes its return address, the record is the top of the frame.
        cursor.retain(if isa.link_register.is_none() { bit(isa.sp) } else { 0 });
        cursor.set_slot(isa.fp, record);
        cursor.interrupted = false;
        Ok(address)
    }
}

/// Whether the code at `spot` returns to `leaf`, rather than to where its frame record does.
fn is_leaf<F>(
    cursor: &Cursor,
    spot: &Spot<F>,
    leaf: &Spot<F>,
    record: Option<&Spot<F>>,
) -> Result<bool, End> {
    let has_link_register = cursor.isa.link_register.is_some();
    if record.is_some_and(|record| record.address == leaf.address) {
        return Ok(false);
    }
    if spot.module().is_none() {
        // Code that cannot be read may have been called from code that can, but not directly.
        return Ok(leaf.module().is_some() && (leaf.callee().is_none() || has_link_register));
    }
    if let Some(function) = spot.function() {
        let calls_it = |caller: &Spot<F>| caller.callee() == Some(function.start);
        return Ok(has_link_register || (calls_it(leaf) && !record.is_some_and(calls_it)));
    }
    // The function begins at the nearest target of a call, and does not hold that call.
    let distance = |caller: &Spot<F>| {
        let callee =
            caller.callee().filter(|&at| !(at..=cursor.pc).contains(&caller.address.value()));
        cursor.pc.checked_sub(callee?).filter(|&distance| distance < LARGEST_FUNCTION)
    };
    match (distance(leaf), record.and_then(distance)) {
        (Some(leaf), Some(record)) => Ok(leaf < record),
        (Some(_), None) => Ok(true),
        (None, Some(record)) if leaf.callee().is_some() || has_link_register => {
            let function = cursor.pc - record..cursor.pc.saturating_add(LARGEST_FUNCTION);
            if function.contains(&leaf.address.value()) || !has_link_register {
                Ok(false)
            } else {
                Err(End::Cut(Truncation::NoUnwindInfo))
            }
        }
        (None, _) => Err(End::Cut(Truncation::NoUnwindInfo)),
    }
}
