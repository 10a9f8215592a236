//! The steps that are simple enough for a kernel to take, and the frames of a walk that it made.

use crate::{
    Code, End, Unwinder,
    cursor::bit,
    module::Arrival,
    rule::{ReturnAddress, Rule},
    stack::Memory,
    walk::{Spot, Walk},
};
use sample_arch::{CodeAddress, Isa};
use std::rc::Rc;

const NO_STACK: (u64, &[u8]) = (0, &[]);

/// Where a frame is in its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stand {
    /// It is the innermost, with this pc.
    Running(u64),
    /// It is the innermost, in a system call.
    InSystemCall(u64),
    /// It waits for a call that returns here.
    Calling(u64),
}

/// A step that needs only the stack pointer, the frame pointer and the link register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlainStep {
    /// The frame has no caller.
    Root,
    /// All lies at fixed distances from the frame's top, its caller's stack pointer.
    Caller {
        /// Whether `top` counts from the frame pointer, and not from the stack pointer.
        by_fp: bool,
        /// The distance to the top.
        top: i64,
        /// Where the return address is, from the top, unless it is in the link register.
        return_slot: Option<i32>,
        /// Where the caller's frame pointer is, unless it is unchanged.
        fp_slot: Option<i32>,
    },
}

impl<C: Code> Walk<'_, C> {
    fn spot_at(&mut self, isa: &'static Isa, stand: Stand) -> Rc<Spot<C::Frame>> {
        match stand {
            Stand::Running(pc) => self.innermost(isa, pc, false),
            Stand::InSystemCall(pc) => self.innermost(isa, pc, true),
            Stand::Calling(address) => self.spot(isa, CodeAddress::Return(address)),
        }
    }
}

impl<F: Copy> Unwinder<F> {
    /// The step that [`Self::unwind`] takes from `stand`, whatever led there, if it is plain.
    pub fn plain_step<C: Code<Frame = F>>(
        &mut self,
        isa: &'static Isa,
        stand: Stand,
        code: &mut C,
    ) -> Option<PlainStep> {
        let spot = self.begin(Memory::new(&NO_STACK, 0, isa.width), code).spot_at(isa, stand);
        let is_calling = matches!(stand, Stand::Calling(_));
        let no_call_returns = matches!(spot.site.arrival, Arrival::FunctionStart | Arrival::Never);
        let offsets = match &spot.site.rule {
            _ if isa.modes.is_some() || (is_calling && no_call_returns) => return None,
            Rule::End(End::Root) => return Some(PlainStep::Root),
            Rule::Offsets(offsets) if offsets.moved.is_none() && !offsets.interrupts => offsets,
            _ => return None,
        };
        let return_slot = match offsets.return_address {
            ReturnAddress::At(slot) => Some(slot),
            ReturnAddress::In(link) if isa.link_register == Some(link) && !is_calling => None,
            ReturnAddress::In(_) => return None,
        };
        let fp_slot = offsets.saved.iter().find(|it| it.0 == isa.fp).map(|&(_, slot)| slot);
        let (by_fp, keeps_fp) = (offsets.base == isa.fp, offsets.unchanged & bit(isa.fp) != 0);
        ((by_fp || offsets.base == isa.sp) && (keeps_fp || fp_slot.is_some()))
            .then_some(PlainStep::Caller { by_fp, top: offsets.top, return_slot, fp_slot })
    }

    /// The frames of a walk by plain steps.
    pub fn frames_at<C: Code<Frame = F>>(
        &mut self,
        isa: &'static Isa,
        stands: impl Iterator<Item = Stand>,
        code: &mut C,
    ) -> &[F] {
        let mut walk = self.begin(Memory::new(&NO_STACK, 0, isa.width), code);
        walk.frames.clear();
        for stand in stands {
            let spot = walk.spot_at(isa, stand);
            let frame = walk.frame(&spot);
            walk.frames.push(frame);
        }
        &self.frames
    }
}
