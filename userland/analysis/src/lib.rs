//! What a profile shows: deadlocks, waits and their causes, and hot code.
//!
//! A [`Selection`] is a profile seen through a [`Filter`], and all else is computed from one.
//! Nothing here is worded: that is for the reports. The API is internal to `sample`.
#![forbid(unsafe_code)]

mod cpu;
mod functions;
mod hangs;
mod kinds;
mod names;
mod select;
mod truncated;

pub use cpu::*;
pub use functions::*;
pub use hangs::*;
pub use kinds::*;
pub use names::*;
pub use select::*;
pub use truncated::*;
