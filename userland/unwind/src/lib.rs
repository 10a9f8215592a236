//! Turns registers and a copy of a stack into frames. It touches no process and no file.
//!
//! Each step goes by the first of these that covers the address: a known stub, such as a signal
//! trampoline; Go's function table; `.eh_frame`; `.debug_frame`; the instruction set's own tables;
//! the frame pointer. A return address counts only if a call precedes it, and a walk that does
//! not reach the root says why.
//!
//! ```
//! use sample_arch::{CodeAddress, Registers};
//! use sample_arch_amd64::isa::AMD64;
//! use sample_unwind::{Code, End, Mark, Region, Thread, Truncation, Unwinder};
//!
//! struct Jit;
//! impl Code for Jit {
//!     type Frame = u64;
//!     fn id(&self) -> u32 { 0 }
//!     fn region(&mut self, address: u64) -> Region {
//!         if (0x1000..0x2000).contains(&address) { Region::Generated } else { Region::Unmapped }
//!     }
//!     fn frame(&mut self, address: CodeAddress, _: bool) -> u64 { address.value() }
//!     fn mark(&mut self, _: Mark) -> u64 { 0 }
//! }
//!
//! let mut registers = Registers::new(0x1010);
//! registers.set(AMD64.sp, 0x7000);
//! registers.set(AMD64.fp, 0x7000);
//! // One frame record, which leads past the end of the copy.
//! let copy = [0x7040, 0x1234].map(u64::to_le_bytes);
//!
//! let mut unwinder = Unwinder::default();
//! let thread = Thread::new(&AMD64, &registers, false);
//! let (frames, end) = unwinder.unwind(thread, &(0x7000, copy.as_flattened()), &mut Jit);
//! assert_eq!((frames, end), (&[0x1010, 0x1234][..], End::Cut(Truncation::StackLimit)));
//! ```
#![forbid(unsafe_code)]

mod augmentation;
mod code;
mod cursor;
mod dwarf;
mod general;
mod go;
mod module;
mod no_table;
mod plain;
mod recover;
mod rule;
mod shortcut;
mod stack;
mod steps;
mod walk;

pub use code::{Code, GoFrame, Image, Instructions, Mark, Region};
pub use module::Module;
pub use plain::{PlainStep, Stand};
pub use sample_arch::isa::Section;
pub use sample_vocabulary::Truncation;
pub use stack::Stack;
pub use walk::Unwinder;

use sample_arch::{Isa, Registers};

/// A walk ends with [`Truncation::DepthLimit`] once it has this many frames.
pub const MAX_DEPTH: usize = 16_000;

/// Where a thread stands.
#[derive(Clone, Copy, Debug)]
pub struct Thread<'a> {
    isa: &'static Isa,
    registers: &'a Registers,
    in_system_call: bool,
    frame_chain: &'a [u64],
}

impl<'a> Thread<'a> {
    /// In a system call, the program counter follows the instruction that made it.
    pub fn new(isa: &'static Isa, registers: &'a Registers, in_system_call: bool) -> Self {
        Self { isa, registers, in_system_call, frame_chain: &[] }
    }

    /// Adds the return addresses in the chain of frame records, innermost first, where the kernel
    /// has followed it. It goes on past the copy when Go has switched stacks.
    pub fn with_frame_chain(self, frame_chain: &'a [u64]) -> Self {
        Self { frame_chain, ..self }
    }
}

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The last frame is the thread's first function.
    Root,
    /// Outer frames are missing.
    Cut(Truncation),
}

impl End {
    /// Why outer frames are missing, if they are.
    pub fn truncation(self) -> Option<Truncation> {
        match self {
            Self::Root => None,
            Self::Cut(truncation) => Some(truncation),
        }
    }
}
