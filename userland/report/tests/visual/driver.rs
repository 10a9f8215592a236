//! What the tests need of a browser.

use serde_json::Value;
use std::time::Duration;

/// Only a hung browser takes this long to answer.
pub const PATIENCE: Duration = Duration::from_secs(300);
/// The width and height of the page.
pub const SIZE: [u32; 2] = [1280, 900];

pub enum Mouse {
    Hover,
    Press,
    Drag,
    Release,
}

pub trait Driver {
    /// The value of an expression, or of the promise that it gives.
    fn eval(&mut self, script: &str) -> Value;
    /// Returns when the page has loaded.
    fn open(&mut self, url: &str);
    fn mouse(&mut self, action: Mouse, point: [f64; 2]);
    fn press(&mut self, key: &str, with_shift: bool);
    fn enter(&mut self, text: &str);
    /// Exceptions, console errors and requests for anything but the page.
    fn faults(&self) -> &[Value];

    /// Makes the system's theme dark, if this browser can.
    fn prefer_dark(&mut self) -> bool {
        false
    }

    /// The CPU time of the page's main thread, if this browser tells it.
    fn cpu_seconds(&mut self) -> Option<f64> {
        None
    }
}
