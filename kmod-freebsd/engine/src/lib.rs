//! The decisions of the sample kernel module, apart from any kernel: schedule, rings, sweep and
//! accounting. Nothing here can panic, and nothing that a timer reaches allocates or takes a lock.
//!
//! A [`Run`] is shared by its timers ([`Run::fire`]), its own thread ([`Sweeper::serve`]), the
//! kernel's exit and exec handlers ([`Tracker::leaving`]) and read(2) ([`Reader::read`]).
#![cfg_attr(not(test), no_std)]
#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod arrivals;
mod budget;
mod causes;
mod described;
mod descriptors;
mod file_locks;
mod file_pages;
mod files;
mod filter;
mod heap;
mod kernel;
mod known;
mod pace;
mod peek;
mod reader;
mod ring;
mod run;
mod schedule;
mod settings;
mod sockets;
mod stacks;
mod steps;
mod sweep;
mod sweeper;
mod table;
mod timer;
mod tracker;
mod user_memory;
mod waits;
mod writer;

// The ring takes its atomics from here, so that a test can compile it with loom's.
use core::sync::atomic;

pub use budget::{SweepBudget, TimerBudget};
pub use heap::{Buffer, Heap};
pub use kernel::*;
pub use known::Known;
pub use peek::{Offsets, read_kernel};
pub use reader::Reader;
pub use run::{Request, Run};
pub use settings::{Limits, Refusal};
pub use sockets::read_socket;
pub use sweeper::Sweeper;
pub use timer::Fired;
pub use tracker::Tracker;

#[cfg(test)]
mod tests;
