//! A time in two runs, and whether sampling alone can explain the difference.

use sample_analysis::{Activity, Entry, Selection};
use std::ops::AddAssign;

/// A difference of up to this many standard deviations is noise. A comparison has hundreds of
/// rows, so two would pass a false change in most.
const DEVIATIONS: f64 = 3.0;
/// A difference that would print as zero.
const NEGLIGIBLE: f64 = 0.05;

/// What the figures of a comparison are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    /// Milliseconds in each second of a run, so that runs of any length compare.
    Rate,
    /// Milliseconds in all. Both runs did one job, so the quicker one has less of them.
    Total,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Change {
    pub before: f64,
    pub after: f64,
    /// Of the difference.
    pub variance: f64,
}

impl Basis {
    pub fn of(selections: [&Selection<'_>; 2]) -> Self {
        if selections.into_iter().all(ran_to_its_end) { Self::Total } else { Self::Rate }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Rate => "ms/s",
            Self::Total => "ms",
        }
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Self::Rate => {
                "Figures are milliseconds of thread time in each second of the run (ms/s)."
            }
            Self::Total => {
                "Both commands ran to their end: figures are milliseconds of thread time in all (ms)."
            }
        }
    }

    /// An entry of the run before (0) or after (1).
    pub fn weigh(self, side: usize, selection: &Selection<'_>, entry: &Entry) -> Change {
        let scale = match self {
            Self::Rate => 1e3 / selection.duration_ns().max(1) as f64,
            Self::Total => 1e-6,
        };
        // A long wait is timed to within one round, however many samples it counts for.
        let step_ns = match entry.activity {
            Activity::Running(_) => selection.achieved_ns(),
            Activity::Waiting(_) => selection.sample_ns.max(selection.round_ns(1)),
        };
        let weight = selection.time_of(entry) as f64 * scale;
        let (before, after) = if side == 0 { (weight, 0.0) } else { (0.0, weight) };
        Change {
            before,
            after,
            variance: entry.sightings as f64 * (step_ns as f64 * scale).powi(2),
        }
    }
}

/// Whether the selection has all the time of a command, from its start to its exit.
fn ran_to_its_end(selection: &Selection<'_>) -> bool {
    selection.profile.command_ended
        && selection.time_ns.start == 0
        && selection.filter.to_ns.is_none()
}

impl Change {
    pub fn difference(self) -> f64 {
        self.after - self.before
    }

    pub fn is_zero(self) -> bool {
        self.difference().abs() < NEGLIGIBLE
    }

    /// Whether there is a difference, and chance can explain it.
    pub fn is_noise(self) -> bool {
        !self.is_zero() && !self.is_real()
    }

    pub fn is_real(self) -> bool {
        !self.is_zero() && self.difference().abs() > DEVIATIONS * self.variance.sqrt()
    }
}

impl AddAssign for Change {
    fn add_assign(&mut self, other: Self) {
        self.before += other.before;
        self.after += other.after;
        self.variance += other.variance;
    }
}
