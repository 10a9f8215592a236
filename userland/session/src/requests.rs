//! What a session can be asked while it runs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Requests to a session. Any thread, or a signal handler, may make them.
#[derive(Debug, Default)]
pub struct Requests {
    stop: AtomicBool,
    window: AtomicBool,
}

impl Requests {
    /// Asks for the run to end in good order.
    pub fn stop(&self) {
        self.stop.store(true, Relaxed);
    }

    /// Asks for the window to be written, or for the moment to be marked in a store.
    pub fn write_window(&self) {
        self.window.store(true, Relaxed);
    }

    pub(crate) fn wants_stop(&self) -> bool {
        self.stop.load(Relaxed)
    }

    pub(crate) fn take_window_request(&self) -> bool {
        self.window.swap(false, Relaxed)
    }
}
