//! How well each timer kept its schedule.

use sample_profile::{Counts, Run};
use std::{fmt, time::Duration};

/// Lateness is kept to this many significant bits, which is within 2%.
const BITS: u32 = 6;

/// The rate that one timer achieved, and how late it fired.
#[derive(Clone, Debug, PartialEq)]
pub struct Rate {
    /// The probe's name, or `timer` in a run without probes.
    pub name: String,
    /// The rate that was asked for, on one CPU.
    pub asked_hz: f64,
    /// That rate, less the share of slots that passed before the timer could fire.
    pub achieved_hz: f64,
    /// The samples kept.
    pub samples: u64,
    /// The median and the worst lateness, where the system tells it.
    pub lateness: Option<(Duration, Duration)>,
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, asked_hz, achieved_hz, samples, .. } = self;
        write!(out, "{name}: rate {achieved_hz:.1} Hz of {asked_hz:.1} Hz, {samples} samples, ")?;
        match self.lateness {
            Some((median, worst)) => write!(out, "lateness median {median:.1?}, worst {worst:.1?}"),
            None => write!(out, "lateness not measured"),
        }
    }
}

/// A histogram, so that a run of days costs no more than a short one.
#[derive(Clone, Default)]
pub(crate) struct Lateness {
    buckets: Vec<u64>,
    worst: u32,
}

impl Lateness {
    #[inline]
    pub fn add(&mut self, ns: u32) {
        let shift = (u32::BITS - ns.leading_zeros()).saturating_sub(BITS + 1);
        let bucket = ((shift << BITS) + (ns >> shift)) as usize;
        if bucket >= self.buckets.len() {
            self.buckets.resize(bucket + 1, 0);
        }
        self.buckets[bucket] += 1;
        self.worst = self.worst.max(ns);
    }

    fn median(&self) -> Option<u32> {
        let (half, mut seen) = (self.buckets.iter().sum::<u64>().div_ceil(2), 0);
        let bucket = self.buckets.iter().position(|count| {
            seen += count;
            seen >= half
        })? as u32;
        let shift = (bucket >> BITS).saturating_sub(1);
        Some((bucket - (shift << BITS)) << shift)
    }
}

pub(crate) fn rates(run: &Run, totals: &Counts, lateness: &[Lateness]) -> Vec<Rate> {
    let timers = (0..).zip(&totals.timers).zip(lateness);
    let rates = timers.map(|((index, counts), lateness)| {
        let probe = run.probes.get(usize::from(index));
        let asked_hz = 1e9 / run.probe_interval_ns(index) as f64;
        let fired = counts.attempted.saturating_sub(counts.missed);
        let ns = |ns: u32| Duration::from_nanos(ns.into());
        Rate {
            name: probe.map_or("timer", |probe| &probe.name).to_owned(),
            asked_hz,
            achieved_hz: asked_hz * fired as f64 / counts.attempted.max(1) as f64,
            samples: counts.kept,
            lateness: lateness.median().map(|median| (ns(median), ns(lateness.worst))),
        }
    });
    rates.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_within_two_percent_at_any_scale() {
        assert_eq!(Lateness::default().median(), None);
        for middle in [0, 1, 127, 128, 129, 5_000, 1_234_567, u32::MAX] {
            let mut lateness = Lateness::default();
            [0, 0, middle, u32::MAX, u32::MAX].into_iter().for_each(|ns| lateness.add(ns));
            let median = lateness.median().unwrap();
            assert!(median <= middle && middle - median <= middle / 50, "{median} for {middle}");
            assert_eq!(lateness.worst, u32::MAX);
        }
    }
}
