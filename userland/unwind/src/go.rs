//! From Go's system stack to the goroutine that it works for.
//!
//! The goroutine's stack lies elsewhere, and is not in the copy. But Go keeps its chain of frame
//! records across the switch, and a kernel that follows that chain gives the callers.

use crate::{
    Code, End, MAX_DEPTH, Mark,
    rule::Rule,
    walk::{Spot, Walk},
};
use sample_arch::{CodeAddress, Isa};

impl<C: Code> Walk<'_, C> {
    /// Ends a walk whose last frame, at `switch`, has moved to the system stack.
    #[cold]
    pub(crate) fn leave_system_stack(&mut self, isa: &'static Isa, switch: &Spot<C::Frame>) -> End {
        let depth = self.frames.len();
        if self.add_goroutine(isa, switch).is_none() {
            self.frames.truncate(depth);
            self.mark(Mark::GoSystemStack);
        }
        End::Root
    }

    /// `None` unless the chain leads from `switch` to a root.
    fn add_goroutine(&mut self, isa: &'static Isa, switch: &Spot<C::Frame>) -> Option<()> {
        let CodeAddress::Return(address) = switch.address else { return None };
        let chain = self.frame_chain;
        let after = &chain[chain.iter().position(|&word| word == address)? + 1..];
        if self.frames.len() + after.len() >= MAX_DEPTH {
            return None;
        }
        for (index, &word) in after.iter().enumerate() {
            let caller = self.return_spot(isa, word)?;
            // Before Go 1.21 the function that switches has no record on amd64, so the chain
            // passes over its caller. The call to that one tells which it is.
            if index == 0 {
                match caller.callee().map(|at| self.spot(isa, CodeAddress::Exact(at))) {
                    Some(callee) if matches!(callee.site.rule, Rule::SwitchesStack) => {}
                    Some(callee) => {
                        let frame = self.frame(&callee);
                        self.frames.push(frame);
                    }
                    None => self.mark(Mark::MissingFrames),
                }
            }
            let frame = self.frame(&caller);
            self.frames.push(frame);
            if matches!(caller.site.rule, Rule::End(End::Root)) {
                return Some(());
            }
        }
        None
    }
}
