//! Code: images, places in them, and the stacks that pass through those places.

use crate::{CallId, FrameId, ImageId, LocationId, NameId};
use sample_vocabulary::Truncation;
use serde::{Deserialize, Serialize};

/// The most frames in each half of a stack. A deeper one keeps its innermost frames.
pub const MAX_DEPTH: usize = 16_384;

/// The most inlined functions at one address. A longer chain keeps its outermost ones.
pub const MAX_INLINE_DEPTH: usize = 256;

/// A program, library, kernel or module, or memory that stands for one, such as `[vdso]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Image {
    /// The path, or a name in brackets where there is no file.
    pub path: String,
    /// The GNU build id; empty if it is not known.
    pub build_id: Vec<u8>,
    /// Unless it is 0, what tells the image from the run's others, in every segment. Two builds
    /// at one path need have no build id.
    pub serial: u64,
}

impl Image {
    /// An image with this path and build id.
    pub fn new(path: impl Into<String>, build_id: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), build_id: build_id.into(), serial: 0 }
    }
}

/// A place in an image. Processes share it wherever they load that image.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    /// The image, unless the address lay in none.
    pub image: Option<ImageId>,
    /// The offset that reports show beside the image. With no image, the address.
    pub offset: u64,
    /// Whether a call comes back here, rather than the thread being stopped here.
    pub is_return: bool,
    /// Whether this is kernel code.
    pub is_kernel: bool,
    /// Whether this is the trampoline between a signal handler and what it interrupted.
    pub is_signal_frame: bool,
    /// The function that holds it.
    pub function: Function,
    /// The inline chain, innermost first; its last entry is `function` itself. Empty without lines.
    pub source: Vec<SourceLine>,
}

impl Location {
    /// An exact place in user code, in an unknown function.
    pub fn new(image: Option<ImageId>, offset: u64) -> Self {
        Self { image, offset, ..Self::default() }
    }
}

/// What is known of the function around a location.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Function {
    /// Nothing.
    #[default]
    Unknown,
    /// It has no name, but an unwind entry tells where it begins.
    Unnamed {
        /// Where it begins, on the same scale as [`Location::offset`].
        start: u64,
    },
    /// It has a name.
    Named {
        /// The name, demangled.
        name: NameId,
        /// How far the location lies from its start.
        offset: u64,
    },
}

/// One level of an inline chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine {
    /// The function's name, demangled.
    pub function: Option<NameId>,
    /// The source file.
    pub file: Option<NameId>,
    /// The line, or 0.
    pub line: u32,
}

/// A location at the address where it was loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The address as it was found.
    pub address: u64,
    /// What lay there.
    pub location: LocationId,
}

/// A frame and, through its caller, all the frames from it to the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// The next call towards the root. It is always an earlier row.
    pub caller: Option<CallId>,
    /// The frame.
    pub frame: FrameId,
}

/// A thread's user and kernel frames at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack {
    /// The innermost user frame.
    pub user: Option<CallId>,
    /// The innermost kernel frame.
    pub kernel: Option<CallId>,
    /// Why the user frames end before their root, if they do.
    pub truncation: Option<Truncation>,
    /// Whether the kernel frames end before their root.
    pub kernel_truncated: bool,
}
