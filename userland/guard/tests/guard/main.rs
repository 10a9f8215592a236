//! Tests with real worker processes.

mod calls;
#[cfg(target_os = "linux")]
mod dead_mount;
mod files;

use std::time::Duration;

/// A deadline that no load on the machine can reach.
const PATIENT: Duration = Duration::from_secs(300);
