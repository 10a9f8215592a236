//! Keeps a question from being asked too often.

use sample_guard::DEFAULT_DEADLINE;
use std::time::{Duration, Instant};

/// It is asked again only after this many times what it took, which bounds its cost.
const REST_FACTOR: u32 = 20;

#[derive(Default)]
pub struct Pace {
    not_before: Option<Instant>,
}

impl Pace {
    pub fn ask<T>(&mut self, question: impl FnOnce() -> T) -> Option<T> {
        let began = Instant::now();
        self.not_before.is_none_or(|time| time <= began).then(|| {
            let answer = question();
            self.not_before = Some(began + rest_after(began.elapsed()));
            answer
        })
    }
}

/// A question is given up at its deadline, so for any time past that we were stopped.
fn rest_after(took: Duration) -> Duration {
    took.min(DEFAULT_DEADLINE) * REST_FACTOR
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rest_grows_with_the_cost_but_not_with_a_stop() {
        let rests = [50, 3000, 3_600_000].map(|ms| rest_after(Duration::from_millis(ms)).as_secs());
        assert_eq!(rests, [1, 60, 60]);
    }
}
