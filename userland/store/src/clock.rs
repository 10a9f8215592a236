//! The machine's clock, which can be set while a run's own time goes evenly on.

use jiff::{Timestamp, tz::TimeZone};
use sample_profile::nanoseconds;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

/// A smaller step of the clock is passed over.
const LEAST_STEP_NS: u64 = 500_000_000;
/// Two clocks that are read further apart than this cannot be compared.
const MOST_SKEW_NS: u64 = 50_000_000;

/// A moment in local time, in a form that `--from` takes: `2026-03-21 08:15:00 +01:00`.
pub fn date(unix_ns: u64) -> String {
    timestamp(unix_ns).to_zoned(TimeZone::system()).strftime("%F %T %:z").to_string()
}

pub(crate) fn timestamp(unix_ns: u64) -> Timestamp {
    Timestamp::from_nanosecond(unix_ns.into()).unwrap_or(Timestamp::MAX)
}

pub(crate) fn unix_ns(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, nanoseconds)
}

/// Tells how far the clock has been set since this was made.
pub(crate) struct ClockWatch {
    began: (Instant, u64),
    pub shift_ns: i64,
}

impl ClockWatch {
    pub fn new() -> Self {
        Self { began: (Instant::now(), unix_ns(SystemTime::now())), shift_ns: 0 }
    }

    pub fn look(&mut self) {
        let even = || self.began.1 + nanoseconds(self.began.0.elapsed());
        let (before, shown, after) = (even(), unix_ns(SystemTime::now()), even());
        let shift_ns = shown.wrapping_sub(after).cast_signed();
        if after - before < MOST_SKEW_NS && shift_ns.abs_diff(self.shift_ns) > LEAST_STEP_NS {
            self.shift_ns = shift_ns;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_of_the_clock_is_noticed_and_a_nudge_is_not() {
        for (step_ms, expected_s) in [(0, 0), (100, 0), (3_600_000, 3600), (-86_400_000, -86_400)] {
            let mut watch = ClockWatch::new();
            watch.began.1 = watch.began.1.wrapping_add_signed(-step_ms * 1_000_000);
            (0..10).for_each(|_| watch.look());
            assert_eq!((watch.shift_ns as f64 / 1e9).round() as i64, expected_s);
        }
    }
}
