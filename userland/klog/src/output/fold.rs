//! Picks the runs of frames that a reader need not see one by one.

use crate::trace::{CallCheck, Frame, Verdict};

/// The longest cycle of functions that is looked for.
const MAX_PERIOD: usize = 16;
/// Recursion is folded when that hides at least this many frames.
const MIN_REPEATED: usize = 6;

pub(super) enum Fold {
    Machinery,
    /// The `period` frames before the run, again and again.
    Recursion {
        period: usize,
    },
}

/// The run that starts at `start`, and its length.
pub(super) fn at(frames: &[Frame], start: usize) -> Option<(Fold, usize)> {
    let can_hide =
        |frame: &Frame| frame.registers.is_empty() && frame.call != Some(CallCheck::Impossible);
    let is_machinery = |frame: &&Frame| {
        can_hide(frame) && (frame.machinery || frame.verdict == Some(Verdict::Handler))
    };
    let machinery = frames[start..].iter().take_while(is_machinery).count();
    // A stack of nothing else has only that to show.
    if machinery > 1 && frames.iter().any(|frame| frame.reliable && !frame.machinery) {
        return Some((Fold::Machinery, machinery));
    }
    (1..=MAX_PERIOD.min(start)).find_map(|period| {
        let repeats = |(frame, earlier): &(&Frame, &Frame)| {
            can_hide(frame)
                && frame.boundary.is_none()
                && (&frame.symbol, frame.reliable) == (&earlier.symbol, earlier.reliable)
                && frame.offset.or(frame.address) == earlier.offset.or(earlier.address)
        };
        let length =
            frames[start..].iter().zip(&frames[start - period..]).take_while(repeats).count();
        let length = length - length % period;
        (length >= MIN_REPEATED).then_some((Fold::Recursion { period }, length))
    })
}
