//! Proof of `sample klog` on the logs of real kernels.

mod checks;
pub mod crash;
pub mod debian_guest;
pub mod decoded;
pub mod freebsd;
pub mod linux;
mod planted;

use std::path::PathBuf;

use anyhow::Result;

use crate::cargo;

/// Builds `sample` for this machine, with its overflow checks.
fn host_cli() -> Result<PathBuf> {
    let mut build = cargo::cargo("build");
    cargo::executable(&cargo::artifacts(build.arg("--package=sample-cli"))?, "sample")
}
