//! Data under a descriptor's sleepable locks.

use crate::ffi::{self, Host, Lock};
use core::cell::UnsafeCell;

/// Runs `work` under one of a host's locks. A signal can end the wait for it.
pub fn interruptibly<R>(host: Host, lock: Lock, work: impl FnOnce() -> R) -> Result<R, i32> {
    // SAFETY: no caller holds this lock or a later one, and it is unlocked below.
    match unsafe { ffi::sk_lock(host, lock, true) } {
        0 => {}
        error => return Err(error),
    }
    let result = work();
    // SAFETY: it was locked above.
    unsafe { ffi::sk_unlock(host, lock) };
    Ok(result)
}

/// A value that one of a host's locks protects.
pub struct Guarded<T> {
    host: Host,
    lock: Lock,
    value: UnsafeCell<T>,
}

impl<T> Guarded<T> {
    pub fn new(host: Host, lock: Lock, value: T) -> Self {
        Self { host, lock, value: UnsafeCell::new(value) }
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: no caller holds this lock or a later one. Without a signal it cannot fail.
        unsafe { ffi::sk_lock(self.host, self.lock, false) };
        // SAFETY: the lock is held.
        let result = work(unsafe { &mut *self.value.get() });
        // SAFETY: it was locked above.
        unsafe { ffi::sk_unlock(self.host, self.lock) };
        result
    }

    /// As [`Guarded::with`], but a signal can end the wait.
    pub fn with_interruptible<R>(&self, work: impl FnOnce(&mut T) -> R) -> Result<R, i32> {
        // SAFETY: `interruptibly` holds the lock.
        interruptibly(self.host, self.lock, || work(unsafe { &mut *self.value.get() }))
    }
}
