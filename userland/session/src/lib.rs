//! A sampling run from its start to its end, and the sinks for its segments.
//!
//! ```no_run
//! use sample_session::{Plan, Requests, Session, WholeRun};
//!
//! let (requests, mut sink) = (Requests::default(), WholeRun::default());
//! Session::start(Plan::default(), None, &requests)?.run(&mut sink, &mut |_| {})?;
//! println!("{} samples", sink.finish().samples.len());
//! # Ok::<(), anyhow::Error>(())
//! ```

mod command;
mod output;
mod requests;
mod session;
mod sinks;
mod stalls;
mod targets;

pub use command::Command;
pub use output::{Destination, StagedFile, holds_kernel_addresses, unfinished_beside};
pub use requests::Requests;
pub use sample_recorder::RUN_ENDED;
pub use session::{Outcome, Plan, Session, Stage};
pub use sinks::{CaptureFile, FoldedStacks, Sink, WholeRun, Windows};
pub use stalls::Stalls;
pub use targets::Targets;
