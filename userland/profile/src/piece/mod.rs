//! Pieces: what a segment gains in a second or so. They are what sinks get and what files hold.

mod assemble;
mod columns;
mod contents;
mod make;

pub use assemble::Assembler;
pub use contents::Piece;
pub use make::Namings;
pub(crate) use make::Progress;
