//! The start of a run, and its end at the descriptor's close.

use crate::{
    ffi::{self, errno},
    memory::FreeBsd,
    runs,
    session::{Session, limits},
};
use core::{alloc::Layout, ptr::NonNull};
use sample_abi::Start;
use sample_engine::Heap;

/// The time that the timers get to be armed before the first slot.
const LEAD_NS: u64 = 1_000_000;

/// Starts the descriptor's run. The caller has the descriptor's lock.
pub fn start(host: ffi::Host, start: &mut Start) -> Result<(), i32> {
    if ffi::sk_session(host).is_some() {
        return Err(errno::EINVAL);
    }
    let limits = limits();
    let session = Session::new(host, start, limits)?;
    let place = FreeBsd::allocate(Layout::new::<Session>()).ok_or(errno::ENOMEM)?.cast::<Session>();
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
        unsafe { destroy(place) };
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

/// Ends the run, waits for its timers and its thread, and frees it.
///
/// # Safety
///
/// `place` must come from [`start`], and no call on its descriptor may be running.
pub unsafe fn destroy(place: NonNull<Session>) {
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
        FreeBsd::free(place.cast(), Layout::new::<Session>());
    }
}
