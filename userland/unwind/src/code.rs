//! What the caller tells the unwinder of the code that a thread runs.

use crate::{Module, Section};
use sample_arch::CodeAddress;
use std::{
    ops::{Deref, Range},
    rc::Rc,
};

/// The code of one process at one moment.
pub trait Code {
    /// What the caller wants for each frame.
    type Frame: Copy;

    /// A number that changes whenever [`Code::region`] would give other answers.
    fn id(&self) -> u32;

    /// What lies at a run-time address.
    fn region(&mut self, address: u64) -> Region;

    /// The frame for an address. The unwinder remembers it, so this is asked rarely.
    fn frame(&mut self, address: CodeAddress, is_signal_frame: bool) -> Self::Frame;

    /// The frame for a mark. This is asked each time.
    fn mark(&mut self, mark: Mark) -> Self::Frame;

    /// The generated code around a run-time address, from the start of a page, if it was copied.
    fn generated_code(&self, _address: u64) -> Option<Instructions> {
        None
    }

    /// Whether generated code may save the frame pointer without setting it, as a JVM's does.
    fn has_bare_generated_frames(&self) -> bool {
        false
    }
}

/// What stands in a stack for frames that cannot be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// Callers were passed over here, in code that keeps no frame pointer.
    MissingFrames,
    /// The root of what Go's runtime does for a goroutine whose own stack cannot be had.
    GoSystemStack,
}

impl Mark {
    /// What reports call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::MissingFrames => "[missing frames]",
            Self::GoSystemStack => "[Go system stack]",
        }
    }
}

/// What lies at an address.
#[derive(Clone)]
pub enum Region {
    /// A program or library.
    Module {
        /// Its rules.
        module: Rc<Module>,
        /// Its run-time addresses minus its link addresses, wrapping.
        bias: u64,
    },
    /// FreeBSD's signal trampoline.
    SignalTrampoline {
        /// Its first address.
        start: u64,
    },
    /// Code with no file, such as a JIT compiler's output.
    Generated,
    /// Code whose file cannot be read.
    MissingFile,
    /// No code.
    Unmapped,
}

/// A program or library, by link address. The unwinder asks for no more than it needs, so the
/// answers may be loaded on first use.
pub trait Image {
    /// A section with unwind tables, such as `.eh_frame`, decompressed.
    fn section(&self, name: &'static str) -> Option<Section<'_>>;

    /// Instructions that include `wanted`. Around a single byte there must be 64 more on each
    /// side, as far as its section has them.
    fn code(&self, wanted: Range<u64>) -> Option<Instructions>;

    /// The function that holds `address`.
    fn function(&self, address: u64) -> Option<Range<u64>>;

    /// Where the program begins, or 0.
    fn entry(&self) -> u64 {
        0
    }

    /// What Go's function table says of `address`.
    fn go_frame(&self, _address: u64) -> Option<GoFrame> {
        None
    }
}

/// A piece of an image's code.
pub struct Instructions {
    /// The link address of its first byte, which is where an instruction may begin.
    pub address: u64,
    /// Its bytes.
    pub bytes: Box<dyn Deref<Target = [u8]>>,
}

impl Instructions {
    /// The offset of `address`, which may be just past the end.
    pub(crate) fn offset(&self, address: u64) -> Option<usize> {
        let offset = usize::try_from(address.checked_sub(self.address)?).ok();
        offset.filter(|&offset| offset <= self.bytes.len())
    }

    pub(crate) fn offsets(&self, range: &Range<u64>) -> Option<Range<usize>> {
        Some(self.offset(range.start)?..self.offset(range.end)?)
    }
}

/// The frame of a Go function at one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GoFrame {
    /// It has moved the stack pointer down by this many bytes.
    Called(u32),
    /// The same, in a function that the runtime pushes onto interrupted code.
    Injected(u32),
    /// It is the first function on its stack.
    Root,
    /// It may have moved to another stack.
    SwitchesStack,
}
