//! Steps through code that no table covers: by frame record, or as a function that has none.
//!
//! A frame pointer that belongs to an outer function still leads to the root, and leaves frames
//! out on the way. So a record is followed only when nothing says that it is another's.

use crate::{
    Code, End, Mark, Region, Truncation,
    cursor::{Cursor, bit},
    module::Arrival,
    rule::{Offsets, Rule},
    walk::{Spot, Walk},
};
use sample_arch::isa::Framing;
use std::rc::Rc;

/// Without symbols, a call to at most this far below an address may be a call to its function.
const LARGEST_FUNCTION: u64 = 32 * 1024;
/// The most words that are searched between the stack pointer and a frame record.
const MOST_WORDS: u64 = 1024;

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
                None => self.step_from_stub(cursor, spot),
            },
            Framing::Record | Framing::Unknown => {
                if let Some(address) = self.step_by_likely_frame(cursor, spot) {
                    return Ok(address);
                }
                let record = self.record_caller(cursor);
                if let Some(leaf) = self.leaf_caller(cursor, spot)
                    && is_leaf(cursor, spot, &leaf, record.as_deref())?
                {
                    return self.step_from_leaf(cursor);
                }
                match record.filter(|_| spot.is_generated()) {
                    Some(record) => self.step_from_generated(cursor, &record),
                    None => self.step_by_record(cursor),
                }
            }
        }
    }

    /// Steps from a function with no record of its own, such as a JavaScript engine's built-in
    /// that works in its caller's frame. A caller that is passed over has left its address behind.
    fn step_from_stub(&mut self, cursor: &mut Cursor, at: &Spot<C::Frame>) -> Result<u64, End> {
        const CUT: End = End::Cut(Truncation::NoUnwindInfo);
        let record = self.record_caller(cursor).filter(|it| it.lacks_table()).ok_or(CUT)?;
        let mut callers = self.callers_below_record(cursor).ok_or(CUT)?;
        callers
            .retain(|(_, it)| !at.function().is_some_and(|own| own.contains(&it.address.lookup())));
        if !callers.is_empty() {
            // Among other code, nothing says that the frame pointer is one.
            if !record.is_generated() && !callers.iter().any(|(_, it)| it.is_generated()) {
                return Err(CUT);
            }
            self.mark(Mark::MissingFrames);
        }
        self.step_by_record(cursor)
    }

    /// Steps from generated code by its prologue, if that leads to a call through a pointer.
    fn step_by_likely_frame(&mut self, cursor: &mut Cursor, at: &Spot<C::Frame>) -> Option<u64> {
        let frame = at.site.likely_frame.as_ref()?;
        // A function with no prologue is taken for a part of the one before it.
        if self.leaf_caller(cursor, at).is_some_and(|it| it.site.likely_frame.is_some()) {
            return self.step_from_leaf(cursor).ok();
        }
        let mut caller = cursor.clone();
        let address = frame.step(&mut caller, &mut self.memory).ok()?;
        self.return_spot(cursor.isa, address).filter(|it| it.site.arrival == Arrival::Indirect)?;
        // It may have changed the other registers that it has saved.
        caller.retain(bit(caller.isa.sp) | bit(caller.isa.fp));
        *cursor = caller;
        Some(address)
    }

    /// Steps from generated code, where the frame record returns to `record`.
    fn step_from_generated(
        &mut self,
        cursor: &mut Cursor,
        record: &Spot<C::Frame>,
    ) -> Result<u64, End> {
        if self.code.has_bare_generated_frames() && self.saves_frame_pointer(cursor) {
            self.mark(Mark::MissingFrames);
        } else if !record.lacks_table() {
            if let Some(address) = self.step_to_owner_of_record(cursor, record) {
                return Ok(address);
            }
            // Compiled code does not call generated code by its address, so the record is
            // another's. A stub may be called so, and jump on.
            if record.callee().is_some() {
                return Err(End::Cut(Truncation::NoUnwindInfo));
            }
        }
        self.step_by_record(cursor)
    }

    /// Whether a frame below the record has saved the same frame pointer, and so is passed over.
    fn saves_frame_pointer(&mut self, cursor: &Cursor) -> bool {
        let (fp, word) = (self.record(cursor), cursor.isa.width.bytes());
        let callers = self.callers_below_record(cursor).unwrap_or_default();
        callers
            .iter()
            .any(|(slot, it)| it.is_generated() && self.memory.word(slot.wrapping_sub(word)) == fp)
    }

    /// Generated code that leaves the frame pointer alone has its caller's. If a compiled function
    /// below the record is the one that made it, this steps to that function.
    fn step_to_owner_of_record(
        &mut self,
        cursor: &mut Cursor,
        record: &Spot<C::Frame>,
    ) -> Option<u64> {
        let (isa, fp) = (cursor.isa, self.record(cursor).ok()?);
        let callers = self.callers_below_record(cursor).filter(|_| isa.link_register.is_none())?;
        let owns_record = |(slot, caller): &(u64, Rc<Spot<C::Frame>>)| {
            let Rule::Offsets(offsets) = &caller.site.rule else { return None };
            let size = || caller.module()?.0.frame_size(isa, &caller.site);
            let is_called = record.callee() == Some(caller.function()?.start);
            let fits =
                || size().is_some_and(|size| slot + isa.width.bytes() + u64::from(size) == fp);
            Some(offsets.base == isa.fp && caller.callee().is_none() && (is_called || fits()))
        };
        let index = callers.iter().rposition(|caller| owns_record(caller) == Some(true))?;
        if callers[..index].iter().any(|(_, caller)| caller.is_generated()) {
            self.mark(Mark::MissingFrames);
        }
        let (slot, owner) = &callers[index];
        cursor.retain(bit(isa.fp));
        cursor.set_sp(slot + isa.width.bytes());
        cursor.interrupted = false;
        Some(owner.address.value())
    }

    /// The return addresses between the stack pointer and the frame record, with their slots.
    /// Some may be left from earlier calls.
    #[expect(clippy::type_complexity, reason = "a name would say no more")]
    fn callers_below_record(&mut self, cursor: &Cursor) -> Option<Vec<(u64, Rc<Spot<C::Frame>>)>> {
        let (record, word) = (self.record(cursor).ok()?, cursor.isa.width.bytes());
        if record - cursor.floor > MOST_WORDS * word {
            return None;
        }
        let mut callers = Vec::new();
        for slot in (cursor.floor..record).step_by(word as usize) {
            let value = self.memory.word(slot).ok()?;
            callers.extend(self.return_spot(cursor.isa, value).map(|caller| (slot, caller)));
        }
        Some(callers)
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
        // Built-ins make a frame only on their slow paths, and are called from code without tables.
        let may_call_it = calls_it(leaf) || (spot.site.frames_late && leaf.lacks_table());
        return Ok(has_link_register || (may_call_it && !record.is_some_and(calls_it)));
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
