//! What the shim calls from timers, from a run's thread, and from the kernel's event handlers.

use crate::{
    ffi::{self, Proc},
    memory::Current,
    runs,
    session::{MAX_CPUS, Session},
};
use sample_abi::ProcessEvent;
use sample_engine::{Host, Kernel, Machine, TimerBudget};

static BUDGETS: [TimerBudget; MAX_CPUS] = [const { TimerBudget::new() }; MAX_CPUS];

/// # Safety
///
/// `seen` must describe the thread on whose stack this runs.
#[unsafe(no_mangle)]
unsafe extern "C" fn sample_fire(
    session: &Session,
    timer: usize,
    seen: &ffi::Interrupted,
    out: *mut ffi::Fired,
) {
    let kernel = &session.kernel;
    // SAFETY: the thread cannot lose the stack that this runs on.
    let thread = Current { kernel, seen, stack: unsafe { kernel.stack_of(&seen.thread) } };
    let fire = |budget| session.run.fire(kernel, timer, &thread, budget);
    let fired = BUDGETS.get(seen.cpu as usize).map(fire).unwrap_or_default();
    let (took_ns, call_sweeper) = (fired.took_ns, fired.call_sweeper);
    // SAFETY: the shim passes room for the result.
    unsafe { out.write(ffi::Fired { next: fired.next.unwrap_or(0), took_ns, call_sweeper }) };
}

/// # Safety
///
/// It must be called only once for a session.
#[unsafe(no_mangle)]
unsafe extern "C" fn sample_serve(session: &Session) {
    // SAFETY: nothing else touches the sweeper.
    unsafe { &mut *session.sweeper.get() }.serve(&session.kernel, session, &session.run);
}

#[unsafe(no_mangle)]
extern "C" fn sample_forked(parent: u32, child: u32) {
    runs::each(|session| session.run.forked(parent, child));
}

#[unsafe(no_mangle)]
extern "C" fn sample_leaving(process: Proc, pid: u32, exec: bool) {
    let event = if exec { ProcessEvent::EXEC } else { ProcessEvent::EXIT };
    runs::each(|session @ Session { kernel, run, tracker, .. }| {
        if run.samples(pid) {
            let mut survey = ffi::MapSurvey::default();
            kernel.survey(process, pid, &mut survey);
            tracker.with(|tracker| tracker.leaving(kernel, run, (process, pid), &survey, event));
            // The sweep, which would do this, may be resting.
            if run.events_are_filling() {
                session.notify_reader();
            }
        }
        if exec {
            run.began_exec(pid);
        }
    });
}

/// # Safety
///
/// `path` must be valid for `len` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn sample_loaded_module(path: *const u8, len: usize, start: u64, size: u64) {
    // SAFETY: the caller vouches for it.
    let path = unsafe { core::slice::from_raw_parts(path, len) };
    runs::each(|Session { kernel, run, tracker, .. }| {
        tracker.with(|_| run.loaded_module(kernel.now(), path, start, size));
    });
}
