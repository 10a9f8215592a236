//! Checks what a caller asks for against the system's limits.

use core::num::NonZeroU64;
use sample_abi::{
    MAX_DURATION_NS, MAX_INTERVAL_NS, MAX_PIDS, MAX_STACK_BYTES, Probe, ProbeKind, Start,
    StartFlags, VERSION,
};

/// The values of the module's sysctls, laid out so that C can fill them.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Limits {
    /// The highest rate of a round or a probe.
    pub max_hz: u32,
    /// The most probes in all runs together.
    pub max_probes: u32,
    /// The most threads, and the most processes, that a run keeps track of.
    pub max_threads: u32,
    /// The size of each CPU's ring, in KiB.
    pub ring_kb: u32,
}

/// Why a run cannot start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The caller speaks another version of the interface.
    Version,
    /// A setting is out of range.
    Invalid,
    /// There is not enough memory, or the limit on it is reached.
    Memory,
}

impl Limits {
    /// A probe's index must fit in a record.
    const PROBES_IN_A_RUN: u32 = u16::MAX as u32;

    /// Checks all of `start` but what it points to.
    pub fn check(&self, start: &Start) -> Result<(), Refusal> {
        if start.version != VERSION {
            return Err(Refusal::Version);
        }
        self.interval(start.interval_ns)?;
        let valid = StartFlags::all().contains(start.flags)
            && (start.pid_count != 0 || StartFlags::RUNNING_ONLY.contains(start.flags))
            && start.rounds.saturating_mul(start.interval_ns) <= MAX_DURATION_NS
            && start.pid_count <= MAX_PIDS
            && start.probe_count <= self.max_probes.min(Self::PROBES_IN_A_RUN)
            && start.stack_bytes <= MAX_STACK_BYTES
            && start.reserved == [0; 3];
        valid.then_some(()).ok_or(Refusal::Invalid)
    }

    pub(crate) fn interval(&self, ns: u64) -> Result<NonZeroU64, Refusal> {
        let shortest = 1_000_000_000u64.checked_div(self.max_hz.into()).unwrap_or(u64::MAX);
        let allowed = (shortest..=MAX_INTERVAL_NS).contains(&ns);
        NonZeroU64::new(ns).filter(|_| allowed).ok_or(Refusal::Invalid)
    }

    pub(crate) fn probe_interval(&self, probe: &Probe) -> Result<NonZeroU64, Refusal> {
        match (probe.kind, probe.reserved) {
            (ProbeKind::PROFILE | ProbeKind::TICK, 0) => self.interval(probe.interval_ns),
            _ => Err(Refusal::Invalid),
        }
    }
}
