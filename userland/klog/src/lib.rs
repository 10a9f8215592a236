//! Finds the stack traces in FreeBSD and Linux kernel logs, and decodes them.
//!
//! [`Traces`] reads a log as a stream and needs no other file. A [`Decoder`] adds source lines,
//! variables and checks from the kernel's debug files. A [`Writer`] prints the result.
//!
//! ```
//! let log = "\
//! Mar 11 11:58:32 plover kernel: panic: page fault
//! Mar 11 11:58:32 plover kernel: KDB: stack backtrace:
//! Mar 11 11:58:32 plover kernel: #0 0xffffffff80a0f125 at kdb_backtrace+0x65
//! Mar 11 11:58:32 plover kernel: #1 0xffffffff80e8b951 at vpanic+0x151
//! ";
//! let traces: Vec<_> = sample_klog::Traces::new(log.as_bytes()).collect::<Result<_, _>>()?;
//! assert_eq!(traces[0].message.as_deref(), Some("panic: page fault"));
//! assert_eq!(traces[0].frames[1].symbol.as_deref(), Some("vpanic"));
//! # Ok::<(), std::io::Error>(())
//! ```

mod arch;
mod decode;
mod input;
mod output;
mod running;
mod scan;
mod syntax;
mod trace;
mod unique;

pub use decode::{Decoder, Error};
pub use input::Traces;
pub use output::{Format, Writer};
pub use running::RunningKernel;
pub use trace::{Call, Frame, Kind, Register, Source, System, Task, Trace, Variable, Verdict};
pub use unique::Unique;
