//! What a profile shows: deadlocks, waits and their causes, and hot code.
//!
//! A [`Selection`] is a profile seen through a [`Filter`], and all else is computed from one.
//! [`Findings`] ranks what it shows.
//! Nothing here is worded: that is for the reports. The API is internal to `sample`.
#![forbid(unsafe_code)]

mod callers;
mod causes;
mod cpu;
mod descriptors;
mod findings;
mod functions;
mod hangs;
mod history;
mod kinds;
mod leads;
mod names;
mod needs;
mod origins;
mod parts;
mod select;
mod serial;
mod sites;
mod sleeps;
mod truncated;
mod unread;
mod waits;

pub use causes::*;
pub use cpu::*;
pub use descriptors::*;
pub use findings::*;
pub use functions::*;
pub use hangs::*;
pub use kinds::*;
pub use leads::*;
pub use names::*;
pub use needs::*;
pub use origins::*;
pub use parts::*;
pub use select::*;
pub use serial::*;
pub use sites::*;
pub use sleeps::*;
pub use truncated::*;
pub use unread::*;
pub use waits::*;
