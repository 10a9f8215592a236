//! What all runs together may take of the machine: a sixth of each CPU for timers, and a fifth
//! of the machine, but at most half of one CPU, for sweeps. With their readers that is under half.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The account of one CPU's timers.
#[derive(Debug, Default)]
#[repr(align(64))]
pub struct TimerBudget {
    /// Each firing moves this on by a multiple of its cost. Timers skip the slots before it.
    busy_until: AtomicU64,
}

impl TimerBudget {
    const ONE_PART_IN: u64 = 6;
    /// How much work can be saved up, so that timers which coincide all fire.
    const BURST_NS: u64 = 10_000_000;
    /// A firing that seems to take longer was interrupted by a hypervisor or by firmware.
    const MAX_COST_NS: u64 = 1_000_000;
    /// What the interrupt and the callout cost before and after the handler, in a virtual machine.
    const OVERHEAD_NS: u64 = 4_000;

    /// A CPU that has done no work.
    pub const fn new() -> Self {
        Self { busy_until: AtomicU64::new(0) }
    }

    pub(crate) fn busy_until(&self) -> u64 {
        self.busy_until.load(Relaxed)
    }

    /// Accounts for a firing, by the kernel's clock.
    pub(crate) fn charge(&self, began: u64, ended: u64) {
        let cost = ended.saturating_sub(began).min(Self::MAX_COST_NS) + Self::OVERHEAD_NS;
        let from = self.busy_until().max(began.saturating_sub(Self::ONE_PART_IN * Self::BURST_NS));
        self.busy_until.store(from.saturating_add(Self::ONE_PART_IN * cost), Relaxed);
    }
}

/// The account of every run's sweeping thread. These outrank all programs.
#[derive(Debug, Default)]
pub struct SweepBudget {
    busy_until: AtomicU64,
}

impl SweepBudget {
    /// How much work can be saved up, which is also how long a sweep keeps its CPU at a stretch.
    const BURST_NS: u64 = 20_000_000;
    /// Work that seems to take longer was stopped by a hypervisor, or its clock jumped. To pay for
    /// that would put every run to sleep for several times as long again.
    const MAX_COST_NS: u64 = 250_000_000;

    /// An account with no work in it.
    pub const fn new() -> Self {
        Self { busy_until: AtomicU64::new(0) }
    }

    /// Accounts for `cost` of CPU time, and gives when the caller may work again. Later charges do
    /// not put that off, so sweeps take turns and none starves.
    pub(crate) fn charge(&self, now: u64, cost: u64, cpus: usize) -> u64 {
        let one_part_in = 5u64.div_ceil(cpus.max(1) as u64).max(2);
        let owed = cost.min(Self::MAX_COST_NS) * one_part_in;
        self.busy_until.fetch_max(now.saturating_sub(one_part_in * Self::BURST_NS), Relaxed);
        self.busy_until.fetch_add(owed, Relaxed).saturating_add(owed)
    }
}
