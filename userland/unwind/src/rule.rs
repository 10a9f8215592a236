//! The ways to get from a frame to its caller.

use crate::{
    End, GoFrame,
    cursor::{Cursor, bit},
    general::General,
    stack::Memory,
};
use sample_arch::isa::{FrameLayout, Framing, Isa, SignalFrame, Stub, StubKind};

pub(crate) enum Rule {
    /// Nearly every frame.
    Offsets(Offsets),
    /// DWARF rules that are more than offsets.
    General(Box<General>),
    /// A signal trampoline that has pushed this many bytes.
    Signal(&'static SignalFrame, i8),
    /// No table covers the code.
    NoTable(Framing),
    /// Go's runtime has moved to the system stack.
    SwitchesStack,
    End(End),
}

/// A frame in which everything lies at fixed distances from its top, the caller's stack pointer.
pub(crate) struct Offsets {
    pub base: u16,
    /// The distance from `base` to the top.
    pub top: i64,
    pub return_address: ReturnAddress,
    /// The registers that still hold the caller's values.
    pub unchanged: u32,
    pub saved: Box<[(u16, i32)]>,
    /// A register of the caller's, and the one that holds it.
    pub moved: Option<(u16, u16)>,
    /// Whether the caller was interrupted, and made no call.
    pub interrupts: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReturnAddress {
    At(i32),
    In(u16),
}

impl Rule {
    pub fn signal(frame: &'static SignalFrame, offset: u64) -> Self {
        let passed = frame.pushes.iter().filter(|&&(from, _)| offset >= from.into());
        Self::Signal(frame, passed.map(|&(_, bytes)| bytes).sum())
    }

    pub fn stub(isa: &Isa, stub: &'static Stub, offset: u64) -> Self {
        Self::Offsets(match stub.kind {
            StubKind::Signal(ref frame) => return Self::signal(frame, offset),
            StubKind::ReturnIn(register) => Offsets::new(isa, 0, ReturnAddress::In(register)),
            StubKind::Borrows { register, kept_in } => {
                Offsets { moved: Some((register, kept_in)), ..Offsets::bare(isa, 0) }
            }
        })
    }

    pub fn go(isa: &Isa, frame: GoFrame) -> Option<Self> {
        let (size, interrupts) = match frame {
            GoFrame::Called(size) => (i32::try_from(size).ok()?, false),
            GoFrame::Injected(size) => (i32::try_from(size).ok()?, true),
            GoFrame::Root => return Some(Self::End(End::Root)),
            GoFrame::SwitchesStack => return Some(Self::SwitchesStack),
        };
        let mut offsets = Offsets { unchanged: 0, interrupts, ..Offsets::bare(isa, size.into()) };
        if let Some(link) = isa.link_register {
            // Go saves the link register at the bottom of a frame. To inject a call, it first
            // pushes the interrupted code's own link register.
            let pushed = if interrupts { isa.go_injected_bytes.into() } else { 0 };
            offsets.top += i64::from(pushed);
            if size > 0 {
                offsets.return_address = ReturnAddress::At((-size).checked_sub(pushed)?);
            }
            if interrupts {
                offsets.saved = [(link, -pushed)].into();
            }
        }
        Some(Self::Offsets(offsets))
    }

    /// Whether a step from a calling frame can read more than the stack and frame pointers.
    #[inline(always)]
    pub fn needs_other_registers(&self, isa: &Isa) -> bool {
        match self {
            Self::Offsets(Offsets {
                base,
                return_address: ReturnAddress::At(_),
                moved: None,
                ..
            }) => *base != isa.sp && *base != isa.fp,
            Self::Offsets(_) | Self::General(_) => true,
            Self::Signal(..) | Self::NoTable(_) | Self::SwitchesStack | Self::End(_) => false,
        }
    }

    pub fn is_signal_frame(&self) -> bool {
        match self {
            Self::Signal(..) => true,
            Self::General(general) => general.is_signal_frame,
            _ => false,
        }
    }
}

impl Offsets {
    fn new(isa: &Isa, top: i64, return_address: ReturnAddress) -> Self {
        let (base, unchanged, saved) = (isa.sp, isa.callee_saved, Box::default());
        Self { base, top, return_address, unchanged, saved, moved: None, interrupts: false }
    }

    /// A function that has pushed `pushed` bytes and changed none of its caller's registers.
    pub fn bare(isa: &Isa, pushed: i64) -> Self {
        let word = isa.width.bytes() as i32;
        match isa.link_register {
            Some(link) => Self::new(isa, pushed, ReturnAddress::In(link)),
            None => Self::new(isa, pushed + i64::from(word), ReturnAddress::At(-word)),
        }
    }

    pub fn from_layout(isa: &Isa, layout: FrameLayout) -> Option<Self> {
        let mut offsets = Self { base: layout.base, top: layout.top.into(), ..Self::bare(isa, 0) };
        let mut saved = Vec::new();
        for (register, slot) in (0..).zip(layout.saved) {
            let Some(slot) = slot else { continue };
            let slot = slot.checked_sub(layout.top)?;
            if Some(register) == isa.link_register {
                offsets.return_address = ReturnAddress::At(slot);
            } else {
                saved.push((register, slot));
            }
        }
        offsets.saved = saved.into();
        Some(offsets)
    }

    /// Moves `cursor` to the caller and gives its address. A failure leaves `cursor` as it was.
    #[inline(always)]
    pub fn step(&self, cursor: &mut Cursor, memory: &mut Memory) -> Result<u64, End> {
        let top = match cursor.get(self.base, memory) {
            Ok(base) => base.wrapping_add_signed(self.top),
            Err(end) => self.top_by_frame_pointer(cursor, memory).ok_or(end)?,
        };
        cursor.check_progress(top)?;
        let address = match self.return_address {
            ReturnAddress::At(slot) => memory.word(top.wrapping_add_signed(slot.into()))?,
            ReturnAddress::In(register) => cursor.get(register, memory)?,
        };
        let mut unchanged = self.unchanged;
        if let Some((register, kept_in)) = self.moved {
            match cursor.get(kept_in, memory) {
                Ok(value) => cursor.set(register, value),
                Err(_) => unchanged &= !bit(register),
            }
        }
        let before = cursor.floor;
        let mut saved = 0;
        for &(register, slot) in &self.saved {
            let slot = top.wrapping_add_signed(slot.into());
            // In an epilogue, tables still point at the slots of registers that have been popped.
            if slot >= before || !cursor.interrupted {
                cursor.set_slot(register, slot);
            }
            saved |= 1 << (register % 32);
        }
        cursor.retain(unchanged | saved);
        cursor.set_sp(top);
        cursor.interrupted = self.interrupts;
        Ok(address)
    }

    /// A step by frame record may leave the stack pointer unknown. The next frame's own record
    /// then tells where it is.
    #[cold]
    fn top_by_frame_pointer(&self, cursor: &Cursor, memory: &mut Memory) -> Option<u64> {
        let slot = self.record_slot(cursor.isa).filter(|_| self.base == cursor.isa.sp)?;
        let fp = cursor.get(cursor.isa.fp, memory).ok().filter(|_| !cursor.interrupted)?;
        Some(fp.wrapping_add_signed(-i64::from(slot)))
    }

    /// Where this frame's record is, if it has one.
    pub fn record_slot(&self, isa: &Isa) -> Option<i32> {
        let &(_, slot) = self.saved.iter().find(|&&(register, _)| register == isa.fp)?;
        let above = slot.checked_add(isa.width.bytes() as i32)?;
        (self.return_address == ReturnAddress::At(above)).then_some(slot)
    }
}

/// Moves `cursor` to the code that a signal interrupted, and gives its address.
pub(crate) fn step_over_signal(
    frame: &SignalFrame,
    pushed: i8,
    cursor: &mut Cursor,
    memory: &mut Memory,
) -> Result<u64, End> {
    let isa = cursor.isa;
    let sp = cursor.get(isa.sp, memory)?;
    let mut slot = sp.wrapping_add_signed(i64::from(frame.offset) + i64::from(pushed));
    let (mut interrupted, mut pc) = (cursor.clone(), 0);
    interrupted.retain(0);
    for &content in frame.slots {
        match (content, &isa.modes) {
            (SignalFrame::PC, _) => pc = memory.word(slot)?,
            (SignalFrame::STATUS, Some(modes)) => {
                interrupted.isa = (modes.of_status)(memory.word(slot)?);
            }
            (SignalFrame::STATUS | SignalFrame::OTHER, _) => {}
            (register, _) => interrupted.set_slot(register, slot),
        }
        slot = slot.wrapping_add(isa.width.bytes());
    }
    let interrupted_sp = interrupted.get(isa.sp, memory)?;
    *cursor = interrupted;
    cursor.resume_interrupted(interrupted_sp);
    Ok(pc)
}
