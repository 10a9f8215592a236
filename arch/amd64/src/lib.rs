//! amd64 and i386 support for the sample profiler.
#![no_std]
#![forbid(unsafe_code)]

pub mod isa;
mod kernel;
pub mod perf;

pub use kernel::Amd64;
