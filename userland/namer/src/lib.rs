//! Reads other users' binaries in processes that have no privilege.
//!
//! A namer is a forked process that runs `sample_symbols`. It can open nothing: it asks for each
//! file, and the guard's worker lends it the descriptor. So the caller neither parses an ELF file
//! nor holds one open, and a namer that crashes, hangs or runs out of memory costs it one file.
//!
//! There are two namers, so that unwinding never waits behind the reading of DWARF.
//!
//! ```
//! use sample_namer::{Namers, Options};
//! use sample_symbols::{Detail, Identity, Wanted};
//!
//! let path = std::env::current_exe()?;
//! let (candidates, identity) = (vec![path.clone()], Some(Identity::default()));
//! let namers = Namers::new(Options::default());
//! let program = namers.find(Wanted { path, candidates, root: None, identity })?;
//! let named = program.names().look_up(&[program.entry()], Detail::Names);
//! assert_eq!(named.locations[0].function.as_ref().unwrap().name.as_deref(), Some("_start"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod debuginfod;
mod handles;
mod lender;
mod process;
mod protocol;
mod serve;
mod subject;

pub use debuginfod::Debuginfod;
pub use handles::{ImageHandle, Named, Namers, NamesHandle};
pub use lender::Options;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic under one of these locks leaves at worst a namer that is out of step, and is replaced.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
