//! The list of runs, through which the kernel's handlers and other descriptors find them.

use crate::{
    ffi::{self, errno},
    session::Session,
};
use core::{
    mem::MaybeUninit,
    ptr::{self, NonNull},
    sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed},
};

/// The most runs at once.
const MAX_RUNS: usize = 16;

/// These change only under the shim's exclusive lock.
static RUNS: [AtomicPtr<Session>; MAX_RUNS] = [const { AtomicPtr::new(ptr::null_mut()) }; MAX_RUNS];
static PROBES: AtomicU32 = AtomicU32::new(0);

/// `work` must not sleep.
fn locked<R>(exclusive: bool, work: impl FnOnce() -> R) -> R {
    let mut room = MaybeUninit::<ffi::ReadLock>::uninit();
    let reader = if exclusive { ptr::null_mut() } else { room.as_mut_ptr() };
    // SAFETY: no caller holds this lock or a tracker's, and it is unlocked before `room` goes.
    unsafe { ffi::sk_lock_runs(reader) };
    let result = work();
    // SAFETY: it was locked above.
    unsafe { ffi::sk_unlock_runs(reader) };
    result
}

/// Calls `visit`, which must not sleep, for each run.
pub fn each(mut visit: impl FnMut(&Session)) {
    // Every fork, exec and exit comes here, so it is best that the lock is left alone.
    if RUNS.iter().all(|slot| slot.load(Relaxed).is_null()) {
        return;
    }
    locked(false, || {
        for session in RUNS.iter().filter_map(|slot| NonNull::new(slot.load(Relaxed))) {
            // SAFETY: a session is removed, under the lock, before it is freed.
            visit(unsafe { session.as_ref() });
        }
    });
}

/// Adds a run, unless that makes too many runs or probes.
///
/// # Safety
///
/// The session must stay where it is until it is removed.
pub unsafe fn add(session: &Session, max_probes: u32) -> Result<(), i32> {
    locked(true, || {
        let probes = PROBES.load(Relaxed).saturating_add(session.probes);
        if session.probes != 0 && probes > max_probes {
            return Err(errno::ENOSPC);
        }
        let slot = RUNS.iter().find(|slot| slot.load(Relaxed).is_null()).ok_or(errno::EBUSY)?;
        slot.store(ptr::from_ref(session).cast_mut(), Relaxed);
        PROBES.store(probes, Relaxed);
        Ok(())
    })
}

/// Removes a run, once no handler is using it.
pub fn remove(session: &Session) {
    locked(true, || {
        if let Some(slot) = RUNS.iter().find(|slot| ptr::eq(slot.load(Relaxed), session)) {
            slot.store(ptr::null_mut(), Relaxed);
            PROBES.fetch_sub(session.probes, Relaxed);
        }
    });
}
