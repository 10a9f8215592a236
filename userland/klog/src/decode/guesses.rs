//! Says which unreliable frames are stale.
//!
//! A true frame is part of a chain of possible calls, from the reliable frame outside it to the
//! one inside it.

use super::Decoder;
use super::locate::Located;
use super::site::CodeSite;
use crate::trace::{CallCheck, Frame, Verdict};

/// In a longer run of guesses, too many pairs would have to be checked.
const MAX_RUN: usize = 64;

impl Decoder {
    pub(super) fn judge_guesses(&self, frames: &mut [Frame], sites: &[Located]) {
        let ends: Vec<usize> =
            (0..=frames.len()).filter(|&i| frames.get(i).is_none_or(|f| f.reliable)).collect();
        let mut inner = None;
        for end in ends {
            let run = inner.map_or(0, |inner| inner + 1)..end;
            let mut guesses: Vec<usize> = run.filter(|&i| frames[i].verdict.is_none()).collect();
            let outer = frames.get(end).filter(|outer| !outer.interrupted);
            let is_joined = outer.and_then(|outer| outer.call).is_some_and(is_sure);
            let outer = outer.map(|_| end);
            // Each is stale unless a chain is found for it.
            guesses.iter().for_each(|&index| frames[index].verdict = Some(Verdict::Stale));
            guesses.retain(|&index| !is_joined && !sites[index].as_ref().is_ok_and(is_pointer));
            if guesses.len() <= MAX_RUN {
                self.judge_run(frames, sites, inner, &guesses, outer);
            } else {
                guesses.iter().for_each(|&index| frames[index].verdict = None);
            }
            inner = Some(end);
        }
    }

    fn judge_run(
        &self,
        frames: &mut [Frame],
        sites: &[Located],
        inner: Option<usize>,
        guesses: &[usize],
        outer: Option<usize>,
    ) {
        // Without a frame at an end, any call is possible there.
        let call = |caller: Option<usize>, callee: Option<usize>| match caller
            .zip(callee)
            .map(|(a, b)| (&sites[a], &sites[b]))
        {
            Some((Ok(caller), Ok(callee))) => self.check_call(caller, callee).0,
            _ => CallCheck::Unknown,
        };
        let mut reach_inner = vec![inner];
        for guess in guesses.iter().copied().map(Some) {
            if reach_inner.iter().any(|&callee| call(guess, callee) != CallCheck::Impossible) {
                reach_inner.push(guess);
            }
        }
        let mut possible = vec![outer];
        for &guess in reach_inner[1..].iter().rev() {
            if possible.iter().any(|&caller| call(caller, guess) != CallCheck::Impossible) {
                possible.push(guess);
            }
        }
        let mut plausible = vec![inner];
        for &guess in possible[1..].iter().rev() {
            let is_plausible = plausible.iter().any(|&callee| is_sure(call(guess, callee)));
            // With no reliable frame inside, any guess can start the chain.
            if is_plausible || inner.is_none() {
                plausible.push(guess);
            }
            if let Some(index) = guess {
                frames[index].verdict = is_plausible.then_some(Verdict::Plausible);
            }
        }
    }
}

fn is_sure(call: CallCheck) -> bool {
    matches!(call, CallCheck::Confirmed | CallCheck::TailCalls)
}

/// Whether an address is that of a function's start, and no call returns to it.
fn is_pointer(site: &CodeSite) -> bool {
    let function = site.binary.image.symbol_at(site.logged);
    function.is_some_and(|function| function.address == site.logged)
        && site.target().or_else(|| site.target_in_code()).is_none()
}
