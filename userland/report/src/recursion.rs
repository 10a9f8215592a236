//! Folding deep recursion, whose trees would otherwise grow with the square of their depth.

use rustc_hash::FxHashSet;
use std::hash::Hash;

/// What stands for the frames that are folded.
pub(crate) const MARK: &str = "[recursion]";
/// A stack of up to this many frames is left whole.
const WHOLE_DEPTH: usize = 256;
/// A shorter run is left too, as a layer that calls back into itself makes those.
const SHORTEST_RUN: usize = 8;

/// In a very deep path, root first, puts `mark` for each run of functions that are all further
/// out as well. The innermost frame stays, so every function keeps its self and total time.
pub(crate) fn fold<Step: Copy, Function: Eq + Hash>(
    path: &mut Vec<Step>,
    function: impl Fn(Step) -> Function,
    mark: Step,
) {
    if path.len() <= WHOLE_DEPTH {
        return;
    }
    let (mut seen, mut kept, mut run) = (FxHashSet::default(), 0, 0);
    for index in 0..path.len() {
        let step = path[index];
        if seen.insert(function(step)) || index + 1 == path.len() {
            if run >= SHORTEST_RUN {
                kept -= run - 1;
                path[kept - 1] = mark;
            }
            run = 0;
        } else {
            run += 1;
        }
        path[kept] = step;
        kept += 1;
    }
    path.truncate(kept);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_runs_of_repeats_in_deep_stacks_are_folded() {
        let folded = |text: String| {
            let mut path = Vec::from_iter(text.chars());
            fold(&mut path, |letter| letter, '*');
            String::from_iter(path)
        };
        assert_eq!(folded("a".repeat(256)), "a".repeat(256));
        assert_eq!(folded("a".repeat(257)), "a*a");
        assert_eq!(folded(format!("mxyx{}z", "ab".repeat(1000))), "mxyxab*z");
        assert_eq!(folded(format!("{}{}", "a".repeat(200), "b".repeat(200))), "a*b*b");
        let distinct = String::from_iter(('\u{100}'..).take(1000));
        assert_eq!(folded(distinct.clone()), distinct);
    }
}
