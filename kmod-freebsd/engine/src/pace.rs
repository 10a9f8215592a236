//! Keeps one run's sweeping thread within the budget that all of them share.

use crate::{Host, Kernel, Run};
use core::sync::atomic::Ordering::Relaxed;

/// How many threads or processes are looked at between two payments.
const ITEMS_IN_A_SLICE: u32 = 16;

#[derive(Default)]
pub(crate) struct Pace {
    /// The CPU time that has been paid for.
    paid_ns: u64,
    items: u32,
}

impl Pace {
    /// Pays for the work so far, and sleeps if the budget is spent. The caller holds no lock.
    pub fn pay<K: Kernel>(&mut self, kernel: &K, host: &impl Host<K>, run: &Run<K::Heap>) {
        let (used, now) = (host.cpu_time(), kernel.now());
        let cost = used.saturating_sub(self.paid_ns);
        *self = Self { paid_ns: used, items: 0 };
        let resume = host.budget().charge(now, cost, run.cpus.len());
        if resume > now && !run.abandoned.load(Relaxed) {
            if run.is_filling() {
                host.notify_reader();
            }
            host.pause(resume - now);
        }
    }

    /// Counts one piece of a long job, and pays now and then. Gives whether to go on with the job.
    pub fn step<K: Kernel>(&mut self, kernel: &K, host: &impl Host<K>, run: &Run<K::Heap>) -> bool {
        self.items += 1;
        if self.items >= ITEMS_IN_A_SLICE {
            self.pay(kernel, host, run);
        }
        !run.abandoned.load(Relaxed)
    }
}
