//! Finds the right ELF file and names its addresses.
//!
//! [`Files`] opens an [`Image`], directly or through an [`Opener`] of the caller's own. An
//! image gives its unwind tables, and turns an address into a function, a line and a chain of
//! inlined calls. [`Kernel`] does the same for a running kernel and its modules, and [`PerfMap`]
//! for code from a JIT compiler. No name is ever guessed from a neighbour or from another build.
//!
//! ```
//! use sample_symbols::{Detail, Files};
//!
//! let program = Files::direct().open(&std::env::current_exe()?)?;
//! let main = program.symbols_named("main").remove(0);
//! let function = program.lookup(main.address + 1, Detail::Names).function.unwrap();
//! assert_eq!((function.name.as_deref(), function.start), (Some("main"), main.address));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bytes;
mod debug_file;
mod demangle;
mod dwarf;
mod elf;
mod error;
mod files;
mod go;
mod hint;
mod image;
mod jitdump;
mod kernel;
mod location;
mod perf_map;
mod plt;
mod ranges;
mod symtab;
mod unwind_tables;
mod warnings;

pub use bytes::{Bytes, hex};
pub use demangle::demangle;
pub use error::Error;
pub use files::{Files, Identity, Opener, Wanted};
pub use go::GoFrame;
pub use image::{Image, Layout};
pub use kernel::{Kernel, KernelCode, LoadedImage};
pub use location::{Detail, Function, Location, SourceFrame};
pub use perf_map::PerfMap;
pub use symtab::Symbol;
pub use unwind_tables::Section;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// What [`Image::dwarf`] is read through.
pub type Reader<'a> = gimli::EndianSlice<'a, gimli::RunTimeEndian>;

/// Every lock here guards a cache, which stays valid after a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
