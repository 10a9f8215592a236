//! What the sample profiler needs to know of a processor architecture.
//!
//! Nothing here touches memory but through a reader that the caller supplies.
#![no_std]
#![forbid(unsafe_code)]

mod address;
pub mod isa;
mod kernel;
mod paging;
mod registers;
mod walk;

pub use address::CodeAddress;
pub use isa::{Isa, Width};
pub use kernel::*;
pub use paging::{PAGE_BYTES, PageTables};
pub use registers::Registers;
pub use walk::{KernelStack, MAX_KERNEL_FRAMES, MISSING_CALLER, Start, WalkEnd};
