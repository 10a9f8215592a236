//! Checks that cannot run on this machine.

use std::env;
use std::io::{self, Write};

use anyhow::{Result, ensure};

pub fn is_forbidden() -> bool {
    env::var_os("SAMPLE_NO_SKIP").is_some()
}

pub fn refusal(reason: &str) -> String {
    format!("SAMPLE_NO_SKIP is set, but {reason}")
}

/// Says what is left out and why, or fails if nothing may be.
pub fn announce(what: &str, reason: &str) -> Result<()> {
    ensure!(!is_forbidden(), "{what}: {}", refusal(reason));
    // Written directly, as the test harness hides what the macros print.
    Ok(writeln!(io::stderr(), "SKIPPED {what}: {reason}")?)
}
