//! CPU time for which a probe never fires.
//!
//! Each thread has its own timer on each CPU, and a new one begins a whole period. So a probe
//! never fires in a shorter thread. The kernel also swaps the timers of a parent and its child,
//! which then takes the parent's progress with it as it exits. Such time counts without a stack.

use super::{Tracker, Whereabouts};

/// Past this many names, what ended threads have left over is forgotten.
const MOST_LEFTOVERS: usize = 4096;

/// A thread's CPU time, beside what its samples stand for.
#[derive(Default)]
pub struct Balances {
    cpu_time: u64,
    /// By timer.
    covered: Vec<u64>,
    cpus: Vec<u32>,
    settled_at: u64,
}

impl Balances {
    pub fn ran(&mut self, time: u64) {
        self.cpu_time += time;
    }

    pub fn visit(&mut self, cpu: u32) {
        if !self.cpus.contains(&cpu) {
            self.cpus.push(cpu);
        }
    }

    pub fn cover(&mut self, timer: usize, time: u64) {
        self.covered.resize(self.covered.len().max(timer + 1), 0);
        self.covered[timer] += time;
    }

    /// Negative where the thread began with a timer that was under way, as after an exec.
    fn uncovered(&self, timer: usize) -> i64 {
        self.cpu_time as i64 - self.covered.get(timer).copied().unwrap_or(0) as i64
    }
}

impl Tracker {
    /// Counts the time of a thread that has just left `cpu` for which no timer can still fire.
    pub(super) fn settle(&mut self, tid: u32, cpu: u32) {
        for (timer, period) in self.timers_of_threads() {
            let (sees_kernel, lost_until) = (self.settings.sees_kernel, self.ticks_lost_until);
            let balances = &mut self.thread(tid).ticks.balances;
            let under_way = balances.cpus.len().max(1) as u64 * period;
            let samples = (balances.uncovered(timer) - under_way as i64).max(0) as u64 / period;
            balances.cover(timer, samples * period);
            // Ticks that were dropped or withheld are counted as that.
            if sees_kernel && lost_until <= balances.settled_at {
                self.deliver_unsampled(tid, timer, cpu, samples);
            }
        }
        self.thread(tid).ticks.balances.settled_at = self.now;
    }

    /// Adds what an ending thread has left over to its namesakes', which come to whole samples.
    pub(super) fn count_leftover(&mut self, tid: u32) {
        let (now, thread) = (self.now, self.thread(tid));
        let Whereabouts::OnCpu { cpu, since } = thread.whereabouts else { return };
        thread.ticks.balances.ran(now - since);
        self.settle(tid, cpu);
        if self.leftovers.len() >= MOST_LEFTOVERS {
            self.leftovers.clear();
        }
        for (timer, period) in self.timers_of_threads() {
            let (thread, period) = (&self.threads[&tid], period as i64);
            let sum = self.leftovers.entry((timer, thread.name.clone())).or_insert(period / 2);
            *sum += thread.ticks.balances.uncovered(timer);
            let samples = (*sum / period).max(0);
            *sum -= samples * period;
            self.deliver_unsampled(tid, timer, cpu, samples as u64);
        }
    }

    /// The index and period of each probe that fires by a thread's whole CPU time, during the run.
    fn timers_of_threads(&self) -> Vec<(usize, u64)> {
        let settings = &self.settings;
        let counts = settings.has_probes
            && !settings.watches_cpus
            && (self.start..self.end).contains(&self.now);
        let timers = settings.timers.iter().enumerate();
        timers
            .filter(|(_, it)| counts && it.cpu.is_none())
            .map(|(at, it)| (at, it.period))
            .collect()
    }
}
