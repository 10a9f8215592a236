//! Data under a descriptor's locks.

use crate::ffi::{self, Host, Lock};
use core::cell::UnsafeCell;

/// Runs `work` under one of a host's locks. A signal can end the wait for the descriptor's.
pub fn locked<R>(host: Host, lock: Lock, work: impl FnOnce() -> R) -> Result<R, i32> {
    // SAFETY: no caller holds this lock or a later one, and it is unlocked below.
    match unsafe { ffi::sk_lock(host, lock) } {
        0 => {}
        error => return Err(error),
    }
    let result = work();
    // SAFETY: it was locked above.
    unsafe { ffi::sk_unlock(host, lock) };
    Ok(result)
}

/// A value under the descriptor's lock.
pub struct UnderDescriptor<T>(Host, UnsafeCell<T>);

impl<T> UnderDescriptor<T> {
    pub fn new(host: Host, value: T) -> Self {
        Self(host, UnsafeCell::new(value))
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Result<R, i32> {
        // SAFETY: `locked` holds the lock.
        locked(self.0, Lock::Descriptor, || work(unsafe { &mut *self.1.get() }))
    }
}

/// A value under the tracker's lock.
pub struct UnderTracker<T>(Host, UnsafeCell<T>);

impl<T> UnderTracker<T> {
    pub fn new(host: Host, value: T) -> Self {
        Self(host, UnsafeCell::new(value))
    }

    /// `work` must not sleep.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: no caller holds this lock, which is the last. Taking it cannot fail.
        unsafe { ffi::sk_lock(self.0, Lock::Tracker) };
        // SAFETY: the lock is held.
        let result = work(unsafe { &mut *self.1.get() });
        // SAFETY: it was locked above.
        unsafe { ffi::sk_unlock(self.0, Lock::Tracker) };
        result
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.1.get_mut()
    }
}
