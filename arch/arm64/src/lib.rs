//! arm64 and armv7 support for the sample profiler.
#![no_std]
#![forbid(unsafe_code)]

pub mod isa;
mod kernel;
pub mod perf;

pub use kernel::Arm64;
