//! All that one descriptor's run owns.

use crate::{
    ffi::{self, errno},
    locks::{UnderDescriptor, UnderTracker},
    memory::FreeBsd,
};
use core::{
    cell::UnsafeCell,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};
use sample_abi::{Probe, Start};
use sample_engine::{
    Buffer, Host, Limits, Reader, Refusal, Request, Run, SweepBudget, Sweeper, Tracker,
};
use zerocopy::{FromBytes, IntoBytes};

/// The most CPUs that FreeBSD supports.
pub const MAX_CPUS: usize = 1024;

pub struct Session {
    pub number: u32,
    pub probes: u32,
    pub kernel: FreeBsd,
    pub run: Run<FreeBsd>,
    pub tracker: UnderTracker<Tracker<FreeBsd>>,
    pub reader: UnderDescriptor<Reader<FreeBsd>>,
    /// Only the run's own thread touches this.
    pub sweeper: UnsafeCell<Sweeper<FreeBsd>>,
    pub host: ffi::Host,
}

pub fn limits() -> Limits {
    let mut limits = Limits { max_hz: 0, max_probes: 0, max_threads: 0, ring_kb: 0 };
    ffi::sk_limits(&mut limits);
    limits
}

fn errno_of(refusal: Refusal) -> i32 {
    match refusal {
        Refusal::Version => errno::EPROTONOSUPPORT,
        Refusal::Invalid => errno::EINVAL,
        Refusal::Memory => errno::ENOMEM,
    }
}

pub fn copy_in<T: FromBytes + IntoBytes>(
    address: u64,
    count: u32,
) -> Result<Buffer<T, FreeBsd>, i32> {
    let mut items = Buffer::new(count as usize, |_| Some(T::new_zeroed())).ok_or(errno::ENOMEM)?;
    let bytes = items.as_mut_bytes();
    // SAFETY: the destination is ours, and copyin(9) checks the source.
    match unsafe { ffi::sk_copy_in(address, bytes.as_mut_ptr(), bytes.len()) } {
        0 => Ok(items),
        error => Err(error),
    }
}

impl Session {
    pub fn new(host: ffi::Host, start: &Start, limits: Limits) -> Result<Self, i32> {
        static LAST_NUMBER: AtomicU32 = AtomicU32::new(0);
        limits.check(start).map_err(errno_of)?;
        let pids = copy_in::<u32>(start.pids, start.pid_count)?;
        let probes = copy_in::<Probe>(start.probes, start.probe_count)?;
        let mut ids = (0..MAX_CPUS as u32).filter(|&cpu| ffi::sk_cpu_exists(cpu));
        let cpus = Buffer::<_, FreeBsd>::new(ids.clone().count(), |_| ids.next());
        let cpus = cpus.ok_or(errno::ENOMEM)?;
        let seed = ffi::sk_random();
        let request = Request { start, pids: &pids, probes: &probes, cpus: &cpus, limits, seed };
        let tracker = Tracker::new(&limits).ok_or(errno::ENOMEM)?;
        let sweeper = Sweeper::new(&limits).ok_or(errno::ENOMEM)?;
        // Last, as it makes do with the memory that is left.
        let run = Run::new(&request).map_err(errno_of)?;
        Ok(Self {
            number: LAST_NUMBER.fetch_add(1, Relaxed).wrapping_add(1),
            probes: start.probe_count,
            kernel: FreeBsd::new(),
            tracker: UnderTracker::new(host, tracker),
            reader: UnderDescriptor::new(host, Reader::new(&run).ok_or(errno::ENOMEM)?),
            sweeper: UnsafeCell::new(sweeper),
            run,
            host,
        })
    }

    pub fn stop(&self) {
        self.run.stop();
        ffi::sk_call_sweeper(self.host);
    }
}

impl Host<FreeBsd> for Session {
    fn own_tid(&self) -> u32 {
        ffi::sk_own_tid()
    }

    fn cpu_time(&self) -> u64 {
        ffi::sk_own_cpu_ns()
    }

    fn budget(&self) -> &SweepBudget {
        static ALL_SWEEPS: SweepBudget = SweepBudget::new();
        &ALL_SWEEPS
    }

    fn with_tracker<R>(&self, work: impl FnOnce(&mut Tracker<FreeBsd>) -> R) -> R {
        self.tracker.with(work)
    }

    fn await_call(&self, ns: u64) {
        ffi::sk_await_call(self.host, ns);
    }

    fn pause(&self, ns: u64) {
        ffi::sk_pause(ns);
    }

    fn stop_timers(&self) {
        // SAFETY: the timers are freed only after the run's thread, which calls this, has ended.
        unsafe { ffi::sk_stop_timers(self.host) }
    }

    fn notify_reader(&self) {
        ffi::sk_notify_reader(self.host);
    }
}
