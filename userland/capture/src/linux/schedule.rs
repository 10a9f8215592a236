//! When things happen in a run: each round's instant, and the periods of the kernel's timers.

use crate::Config;
use std::hash::{BuildHasher, RandomState};

/// A cpu-clock event.
#[derive(Clone, Copy, Debug)]
pub struct Timer {
    pub period: u64,
    /// The one CPU on which it fires, if not all.
    pub cpu: Option<u32>,
}

impl Timer {
    pub fn fires_on(self, cpu: u32) -> bool {
        self.cpu.is_none_or(|only| only == cpu)
    }
}

/// One timer for each probe, or the default sampler's.
pub fn timers(config: &Config, tick_cpu: u32) -> Vec<Timer> {
    if config.probes.is_empty() {
        return vec![Timer {
            period: default_period(config.interval.as_nanos() as u64),
            cpu: None,
        }];
    }
    let timer = |probe: &crate::Probe| Timer {
        period: probe.interval_ns,
        cpu: (!probe.every_cpu).then_some(tick_cpu),
    };
    config.probes.iter().map(timer).collect()
}

/// The kernel's timer cannot fire at a random point, so it fires several times in a round, and
/// the round takes the tick nearest before its instant. The ratios are powers of the golden
/// ratio, which keeps step with no round number.
fn default_period(interval: u64) -> u64 {
    let fastest = (interval / 1000 * 618).clamp(200_000, 901_699);
    (interval / 4236 * 1000).clamp(fastest, 23_606_797)
}

const STRATA: usize = 16;

/// The instants of the rounds: one at a random point in each slot.
///
/// Each 16 rounds use each sixteenth of a slot once, in random order, so that work which
/// repeats with the slot is measured more closely than chance alone would.
pub struct Instants {
    start: u64,
    interval: u64,
    rounds: u64,
    next_round: u64,
    next_time: u64,
    strata: [u64; STRATA],
    random: RandomState,
}

impl Instants {
    pub fn new(start: u64, interval: u64, rounds: Option<u64>) -> Self {
        let mut instants = Self {
            start,
            interval,
            rounds: rounds.unwrap_or(u64::MAX),
            next_round: 0,
            next_time: 0,
            strata: std::array::from_fn(|stratum| stratum as u64),
            random: RandomState::new(),
        };
        instants.choose();
        instants
    }

    /// The time of the next instant, unless all have passed.
    pub fn next(&self) -> Option<u64> {
        (self.next_round < self.rounds).then_some(self.next_time)
    }

    /// Moves on to the following instant.
    pub fn pass(&mut self) {
        self.next_round += 1;
        self.choose();
    }

    /// When the last round ends.
    pub fn end(&self) -> u64 {
        self.slot_start(self.rounds)
    }

    fn slot_start(&self, round: u64) -> u64 {
        self.start.saturating_add(round.saturating_mul(self.interval))
    }

    fn choose(&mut self) {
        let random = self.random.hash_one(self.next_round);
        let used = self.next_round as usize % STRATA;
        self.strata.swap(used, used + (random >> 48) as usize % (STRATA - used));
        let width = (self.interval / STRATA as u64).max(1);
        let offset = (self.strata[used] * width + random % width).min(self.interval - 1);
        self.next_time = self.slot_start(self.next_round).saturating_add(offset);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instants_stay_in_their_slots_and_cover_them_evenly() {
        let mut instants = Instants::new(500, 1600, Some(160));
        let mut hits = [0; STRATA];
        for round in 0..160 {
            let offset = instants.next().unwrap() - 500 - round * 1600;
            hits[offset as usize / 100] += 1;
            instants.pass();
        }
        assert_eq!(hits, [10; STRATA]);
        assert_eq!((instants.next(), instants.end()), (None, 500 + 160 * 1600));
    }

    #[test]
    fn the_default_timer_does_not_divide_the_interval() {
        for milliseconds in [1, 2, 5, 10, 20, 100, 1000] {
            let interval = milliseconds * 1_000_000;
            let period = default_period(interval);
            let drift = (interval % period) as f64 / period as f64;
            assert!(period < interval && (0.1..0.9).contains(&drift), "{milliseconds} ms");
        }
    }
}
