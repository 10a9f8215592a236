//! The capture file. `docs/formats.md` describes its bytes.
//!
//! It is a header, a compressed block for each piece, and an index of time. A file that is cut
//! anywhere still opens.

mod block;
mod error;
mod reader;
mod time_index;
mod v1;
mod writer;

pub use error::{Error, FORMAT_VERSION};
pub use reader::{Follower, open, read, read_pieces, read_run};
pub use writer::{Writer, write};
