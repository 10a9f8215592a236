//! Where the segments of a run go.

mod file;
mod memory;
mod shelf;
mod sink;
mod window;

pub use file::CaptureFile;
pub use memory::{FoldedStacks, WholeRun};
pub use sink::Sink;
pub use window::Windows;
