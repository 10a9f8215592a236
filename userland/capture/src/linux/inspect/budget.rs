//! A bound on the time that searches take, as their cost grows with the whole machine's work.

use crate::linux::host;

/// In the long run, searches take at most one part in this many of a CPU.
const THRIFT: u64 = 100;
/// How much searching may be done after a quiet time, in nanoseconds. It serves a short run.
const BURST: u64 = 250_000_000;

#[derive(Clone, Default)]
pub struct Budget {
    /// When the searches so far will have been paid for.
    paid_until: u64,
}

impl Budget {
    /// Does `search`, unless too much has been done lately.
    pub fn spend<T>(&mut self, search: impl FnOnce() -> T) -> Option<T> {
        let (now, before) = (host::now(), host::own_cpu_time());
        let found = (self.paid_until <= now + BURST * THRIFT).then(search)?;
        self.paid_until = self.paid_until.max(now) + (host::own_cpu_time() - before) * THRIFT;
        Some(found)
    }
}
