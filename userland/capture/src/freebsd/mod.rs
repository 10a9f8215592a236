//! The FreeBSD source. Only `live` makes system calls, so the rest is tested on any host.
#![cfg_attr(not(target_os = "freebsd"), allow(dead_code))]

mod ages;
mod blockers;
mod ctf;
mod decoder;
mod descriptors;
mod files;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
#[cfg(target_os = "freebsd")]
mod live;
mod lookups;
mod open_waits;
mod pace;
mod peek;
mod processes;
mod snapshot;
mod spaces;
#[cfg(test)]
mod tests;
mod wakeups;
mod zfs;

#[cfg(target_os = "freebsd")]
pub use live::{limits, list_processes, start};
