//! What a session needs of a sink.

use sample_profile::Piece;

/// A taker of segments, piece by piece. It has a thread of its own, so it may wait. One that wants
/// whole segments gives the pieces to an [`Assembler`](sample_profile::Assembler).
pub trait Sink: Send {
    /// Takes the next piece. An error ends the run.
    fn take(&mut self, piece: &Piece) -> anyhow::Result<()>;

    /// Is called a few times a second, whether or not pieces come.
    fn tick(&mut self) {}

    /// The seconds from one piece of samples to the next. Fewer pieces take less room.
    fn pace(&self) -> u32 {
        1
    }

    /// The number of a segment that should end now, if it has not.
    fn wants_end_of(&self) -> Option<u32> {
        None
    }
}
