//! A descriptor's run, from its start to the descriptor's close.

use crate::{
    ffi::{self, errno},
    locks::{UnderDescriptor, UnderTracker},
    memory::FreeBsd,
    runs,
};
use core::{
    alloc::Layout,
    cell::UnsafeCell,
    ptr::NonNull,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};
use sample_abi::{Probe, Start};
use sample_engine::{
    Buffer, Heap, Host, Limits, Reader, Refusal, Request, Run, SweepBudget, Sweeper, Tracker,
};
use zerocopy::{FromBytes, IntoBytes};

/// The most CPUs that FreeBSD supports.
pub const MAX_CPUS: usize = 1024;
/// The time that the timers get to be armed before the first slot.
const LEAD_NS: u64 = 1_000_000;

pub struct Session {
    pub number: u32,
    pub probes: u32,
    pub kernel: FreeBsd,
    pub run: Run<FreeBsd>,
    pub tracker: UnderTracker<Tracker<FreeBsd>>,
    pub reader: UnderDescriptor<Reader<FreeBsd>>,
    /// Only the run's own thread touches this.
    pub sweeper: UnsafeCell<Sweeper<FreeBsd>>,
    host: ffi::Host,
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

fn copy_in<T: FromBytes + IntoBytes>(address: u64, count: u32) -> Result<Buffer<T, FreeBsd>, i32> {
    let mut items = Buffer::new(count as usize, |_| Some(T::new_zeroed())).ok_or(errno::ENOMEM)?;
    let bytes = items.as_mut_bytes();
    // SAFETY: the destination is ours, and copyin(9) checks the source.
    match unsafe { ffi::sk_copy_in(address, bytes.as_mut_ptr(), bytes.len()) } {
        0 => Ok(items),
        error => Err(error),
    }
}

impl Session {
    fn new(host: ffi::Host, start: &Start, limits: Limits) -> Result<Self, i32> {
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

    /// Starts the descriptor's run. The caller has the descriptor's lock.
    pub fn start(host: ffi::Host, start: &mut Start) -> Result<(), i32> {
        if ffi::sk_session(host).is_some() {
            return Err(errno::EINVAL);
        }
        let limits = limits();
        let session = Self::new(host, start, limits)?;
        let place = FreeBsd::allocate(Layout::new::<Self>()).ok_or(errno::ENOMEM)?.cast::<Self>();
        // SAFETY: the allocation is new, and fits a session.
        let session = unsafe {
            place.write(session);
            place.as_ref()
        };
        // SAFETY: the host has no run, and the descriptor's lock keeps others from giving it one.
        let ready = match unsafe { ffi::sk_prepare(host, session.run.timer_count()) } {
            // SAFETY: `destroy` removes it before it frees it.
            0 => unsafe { runs::add(session, limits.max_probes) },
            error => Err(error),
        };
        if let Err(error) = ready {
            // SAFETY: nothing has started, and nothing else has the session.
            unsafe { Self::destroy(place) };
            return Err(error);
        }
        start.run = session.number;
        start.started_ns = ffi::sk_wall_clock().wrapping_add(LEAD_NS);
        let timers = session.run.begin(ffi::sk_now().wrapping_add(LEAD_NS));
        // SAFETY: the host is prepared for this many timers, and keeps the session until its close.
        unsafe {
            ffi::sk_set_session(host, place.cast());
            for (index, (cpu, deadline)) in timers.enumerate() {
                ffi::sk_start_timer(host, index, cpu, deadline);
            }
            ffi::sk_start_sweeper(host);
        }
        Ok(())
    }

    pub fn stop(&self) {
        self.run.stop();
        ffi::sk_call_sweeper(self.host);
    }

    /// Ends the run, waits for its timers and its thread, and frees it.
    ///
    /// # Safety
    ///
    /// `place` must come from [`Session::start`], and no call on its descriptor may be running.
    pub unsafe fn destroy(place: NonNull<Self>) {
        // SAFETY: it is freed only below.
        let session = unsafe { place.as_ref() };
        session.run.abandon();
        session.stop();
        // SAFETY: the thread ends once the run is abandoned, and stops the timers first.
        unsafe { ffi::sk_retire(session.host) };
        runs::remove(session);
        // SAFETY: no timer, thread or handler can reach it now.
        unsafe {
            let session = &mut *place.as_ptr();
            session.tracker.get_mut().release_files(&session.kernel);
            place.drop_in_place();
            FreeBsd::free(place.cast(), Layout::new::<Self>());
        }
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
