//! Finds the stack traces in FreeBSD and Linux kernel logs, and decodes them.
//!
//! [`Traces`] reads a log as a stream and needs no other file. A [`Decoder`] adds source lines,
//! variables, the faulting instruction and checks from the kernel's debug files. A [`Writer`] prints the result.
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
mod diagnosis;
mod group;
mod input;
mod output;
mod running;
mod scan;
mod stacks;
mod standstill;
mod syntax;
mod trace;
mod unique;

pub use arch::System;
pub use decode::{Decoder, Error};
pub use group::{DumpInfo, Group, Grouper, Occurrence};
pub use input::{LogFile, LogFinder, Traces, Visitor};
pub use output::{Format, Writer};
pub use running::RunningKernel;
pub use scan::{Remainder, Unplaced};
pub use stacks::StackCollector;
pub use standstill::{DumpedThread, Standstill};
pub use trace::{
    Access, CallCheck, Diagnosis, Frame, Instruction, Kind, Register, SourceLine, Task, Trace,
    Variable, Verdict,
};
pub use unique::Unique;
