//! Signals that end a run, or ask for its window.

use libc::c_int;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

/// Wrappers such as timeout(1) send one signal twice. Only a later one is a second request.
const REPEAT_MS: i64 = 1000;
const NEVER: i64 = i64::MIN;

static STOP_ASKED_AT_MS: AtomicI64 = AtomicI64::new(NEVER);
static WINDOW_ASKED: AtomicBool = AtomicBool::new(false);

/// Makes SIGINT, SIGTERM and SIGHUP end the run in good order, and catches SIGUSR1.
pub fn catch() {
    let (stop, window) = (on_stop as extern "C" fn(c_int), on_window as extern "C" fn(c_int));
    // SAFETY: both handlers use only atomics and async-signal-safe calls.
    unsafe {
        libc::signal(libc::SIGINT, stop as libc::sighandler_t);
        libc::signal(libc::SIGTERM, stop as libc::sighandler_t);
        libc::signal(libc::SIGUSR1, window as libc::sighandler_t);
        // Under nohup(1) the run goes on.
        if libc::signal(libc::SIGHUP, libc::SIG_IGN) != libc::SIG_IGN {
            libc::signal(libc::SIGHUP, stop as libc::sighandler_t);
        }
        // A limit on file size then fails the write, which is reported.
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}

pub fn stop_is_asked() -> bool {
    STOP_ASKED_AT_MS.load(Relaxed) != NEVER
}

/// Whether SIGUSR1 has come since the last call.
pub fn take_window_request() -> bool {
    WINDOW_ASKED.swap(false, Relaxed)
}

extern "C" fn on_stop(signal: c_int) {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is valid for writing.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    let now_ms = now.tv_sec * 1000 + now.tv_nsec / 1_000_000;
    if let Err(first_ms) = STOP_ASKED_AT_MS.compare_exchange(NEVER, now_ms, Relaxed, Relaxed)
        && now_ms - first_ms >= REPEAT_MS
    {
        // SAFETY: neither call touches memory. The signal ends the process as this returns.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

extern "C" fn on_window(_: c_int) {
    WINDOW_ASKED.store(true, Relaxed);
}
