//! The unwind steps that FreeBSD's kernel lacks. With them it sends addresses in place of stacks.

use crate::user::UserCode;
use rustc_hash::FxHashSet;
use sample_arch::Isa;
use sample_capture::{AT_PC, IN_SYSCALL, Step, StepBase, StepKey, StepRule};
use sample_profile::FrameId;
use sample_unwind::{PlainStep, Stand, Unwinder};

#[derive(Default)]
pub struct Lessons {
    pub due: Vec<Step>,
    /// How many user stacks have come in each way.
    pub walked: u64,
    pub copied: u64,
    /// The keys that were seen to lately. Samples that are on their way miss them once more.
    recent: FxHashSet<(u32, u64)>,
}

/// What an address with its marks stands for.
pub fn stand(address: u64) -> Stand {
    match (address & AT_PC != 0, address & IN_SYSCALL != 0) {
        (false, _) => Stand::Calling(address),
        (true, false) => Stand::Running(address & !AT_PC),
        (true, true) => Stand::InSystemCall(address & !(AT_PC | IN_SYSCALL)),
    }
}

/// `None` for a frame that is too large for the kernel's table.
fn rule(step: PlainStep) -> Option<StepRule> {
    let PlainStep::Caller { by_fp, top, return_slot, fp_slot } = step else {
        return Some(StepRule { top: 0, return_slot: 0, fp_slot: 0, base: StepBase::ROOT });
    };
    let below = |slot: Option<i32>| match slot {
        None => Some(0),
        Some(slot) => u16::try_from(-i64::from(slot)).ok().filter(|&bytes| bytes != 0),
    };
    Some(StepRule {
        top: top.try_into().ok()?,
        return_slot: below(return_slot)?,
        fp_slot: below(fp_slot)?,
        base: if by_fp { StepBase::FP } else { StepBase::SP },
    })
}

impl Lessons {
    /// Notes the step that was missed and, if that is plain, those of the stack's `frames`.
    pub fn note(
        &mut self,
        (missed, isa): (StepKey, &'static Isa),
        frames: &[FrameId],
        unwinder: &mut Unwinder<FrameId>,
        code: &mut UserCode<'_>,
    ) {
        let mut note = |address, code: &mut UserCode<'_>| {
            self.recent.insert((missed.layout, address)).then_some(())?;
            let rule = rule(unwinder.plain_step(isa, stand(address), code)?)?;
            self.due.push(Step { key: StepKey { address, ..missed }, rule });
            Some(())
        };
        if note(missed.address, code).is_some() {
            for &frame in frames.iter().skip(1) {
                note(code.catalog.builder.profile().frames[frame].address, code);
            }
        }
    }

    /// Lets the steps that the kernel has dropped since be taught again.
    pub fn forget(&mut self) {
        self.recent.clear();
    }
}
