//! Interning a chain of calls. Most begin as a recent one did, and that part needs no search.

use crate::{Call, CallId, FrameId, Id, MAX_DEPTH, Table, index::Index};

const SLOTS: usize = 256;
/// Threads of one program share their first few frames, so a later one picks a chain's slot.
const TELLING_DEPTH: usize = 8;

/// Each chain is root first. There are many, as the samples of threads come interleaved.
#[derive(Debug)]
pub(crate) struct RecentChains(Vec<Vec<(FrameId, CallId)>>);

impl Default for RecentChains {
    fn default() -> Self {
        Self(vec![Vec::new(); SLOTS])
    }
}

impl RecentChains {
    /// The innermost call of these frames, of which at most [`MAX_DEPTH`] are kept.
    pub fn intern(
        &mut self,
        index: &mut Index<CallId>,
        calls: &mut Table<CallId, Call>,
        innermost_first: &[FrameId],
    ) -> Option<CallId> {
        let frames = &innermost_first[..innermost_first.len().min(MAX_DEPTH)];
        let telling = frames.get(frames.len() - frames.len().div_ceil(2).min(TELLING_DEPTH))?;
        let last = &mut self.0[telling.index() % SLOTS];
        let shared =
            frames.iter().rev().zip(&*last).take_while(|(new, old)| **new == old.0).count();
        let mut caller = shared.checked_sub(1).map(|depth| last[depth].1);
        if shared < frames.len() {
            last.truncate(shared);
        }
        for &frame in frames.iter().rev().skip(shared) {
            let call = index.intern(calls, &Call { caller, frame });
            debug_assert!(caller.is_none_or(|caller| caller.index() < call.index()));
            last.push((frame, call));
            caller = Some(call);
        }
        caller
    }
}
