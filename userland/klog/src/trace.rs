//! What a log says about one stack, and what debug files add to it.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::arch::{Arch, System};

/// Why a trace was printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The log gives no reason.
    #[default]
    Backtrace,
    Panic,
    /// A fault in the Linux kernel.
    Oops,
    /// A `BUG:` report other than a fault or a lockup.
    Bug,
    Warning,
    HungTask,
    SoftLockup,
    HardLockup,
    RcuStall,
    Sysrq,
    Lockdep,
    Witness,
    /// kmemleak's report of memory that nothing points to.
    Leak,
    /// A command of DDB or kgdb.
    Debugger,
    /// A thread's stack from `procstat -k` or `/proc/PID/stack`.
    Thread,
}

/// One printed stack walk.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Trace {
    pub system: System,
    pub kind: Kind,
    pub diagnosis: Diagnosis,
    /// The line that says what went wrong, and after it the one that says why.
    pub message: Option<String>,
    /// What tells this list from the others of the same report.
    pub heading: Option<String>,
    pub cpu: Option<u32>,
    pub task: Option<Task>,
    pub host: Option<String>,
    /// The log's name, where there are several.
    pub file: Option<String>,
    /// The first and last line of the log that belong to the trace, counted from 1.
    pub first_line: u64,
    pub last_line: u64,
    /// The time stamp, as the log has it.
    pub time: Option<String>,
    /// When FreeBSD panicked, by its own clock, in UTC.
    pub date: Option<String>,
    /// The kernel's release and build, as the log has them.
    pub kernel_version: Option<String>,
    /// How many equal traces this one stands for.
    pub count: u64,
    /// Innermost first, without user addresses.
    pub frames: Vec<Frame>,
    /// Reasons to doubt the trace or its decoding.
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub(crate) build_id: Option<String>,
    #[serde(skip)]
    pub(crate) arch: Option<Arch>,
    /// A trap that the header reports and the list leaves out.
    #[serde(skip)]
    pub(crate) unlisted_trap: Option<Frame>,
    /// The part of the message that says why, where the rest is the kernel's usual words.
    #[serde(skip)]
    pub(crate) cause: Option<String>,
    #[serde(skip)]
    pub(crate) fault: Fault,
    #[serde(skip)]
    pub(crate) code: Option<LoggedCode>,
    #[serde(skip)]
    pub(crate) is_from_kgdb: bool,
    /// A debugger shows the stack of a panic that the log has already reported.
    #[serde(skip)]
    pub(crate) is_echo: bool,
}

/// What failed, in whose code, on what.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Diagnosis {
    /// All of it in one line.
    pub summary: String,
    /// What happened, in plain words.
    pub what: String,
    /// The index of the first frame that is not machinery.
    pub frame: Option<usize>,
    pub function: Option<String>,
    pub module: Option<String>,
    /// The same for the same bug, whatever the build and the machine.
    pub signature: String,
    pub access: Option<Access>,
    #[serde(serialize_with = "optional_hex")]
    pub address: Option<u64>,
    pub instruction: Option<Instruction>,
}

/// The instruction that faulted, and what it reached for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Instruction {
    pub text: String,
    /// Its memory operand in C, such as `ifp->if_flags`.
    pub expression: Option<String>,
    /// The pointer that the expression goes through, such as `ifp`.
    pub pointer: Option<String>,
    #[serde(serialize_with = "optional_hex")]
    pub pointer_value: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Read,
    Write,
    Execute,
}

/// What a trap's header says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fault {
    /// FreeBSD's `Fatal …` line.
    pub trap: Option<String>,
    pub address: Option<u64>,
    pub access: Option<Access>,
}

/// Linux's `Code:` line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LoggedCode {
    pub bytes: Vec<u8>,
    /// Where among them the interrupted instruction starts.
    pub pc: usize,
}

/// The thread whose stack a trace shows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Task {
    pub name: Option<String>,
    pub pid: Option<u64>,
    pub tid: Option<u64>,
}

/// One code address of a trace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Frame {
    pub symbol: Option<String>,
    pub offset: Option<u64>,
    /// The log has the name alone, so `offset` is 0 and means nothing.
    pub offset_unknown: bool,
    /// The function's size, where the log has it.
    pub size: Option<u64>,
    #[serde(serialize_with = "optional_hex")]
    pub address: Option<u64>,
    pub module: Option<String>,
    /// False for an address that the kernel only found lying on the stack.
    pub reliable: bool,
    /// The thread stopped here, rather than calling from here.
    pub interrupted: bool,
    /// It belongs to the handling of traps, panics or locks, and is seldom at fault.
    pub machinery: bool,
    /// The trap, interrupt or change of stack that lies just inside this frame.
    pub boundary: Option<String>,
    pub registers: Vec<Register>,
    /// The inline chain, innermost first.
    pub source: Vec<SourceLine>,
    pub variables: Vec<Variable>,
    /// Whether this frame can have called the reliable frame before it.
    pub call: Option<CallCheck>,
    /// The functions that lie between the two, for [`CallCheck::TailCalls`].
    pub via: Vec<String>,
    /// What an unreliable frame is worth.
    pub verdict: Option<Verdict>,
    #[serde(skip)]
    pub(crate) module_build_id: Option<String>,
}

impl Frame {
    pub(crate) fn at(address: u64) -> Self {
        Self { address: Some(address), reliable: true, ..Self::default() }
    }

    pub(crate) fn named(symbol: &str, offset: u64) -> Self {
        Self {
            symbol: Some(symbol.to_owned()),
            offset: Some(offset),
            reliable: true,
            ..Self::default()
        }
    }

    pub(crate) fn without_offset(symbol: &str) -> Self {
        Self { offset_unknown: true, ..Self::named(symbol, 0) }
    }

    pub(crate) fn register(&self, name: &str) -> Option<u64> {
        self.registers.iter().find(|register| register.name == name).map(|register| register.value)
    }

    pub(crate) fn is_named(&self, names: &[&str]) -> bool {
        self.symbol.as_deref().is_some_and(|symbol| names.contains(&symbol))
    }
}

/// `symbol+0x1f [module]`, or the address where there is no symbol.
impl fmt::Display for Frame {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.symbol, self.address) {
            (Some(symbol), _) if self.offset_unknown => out.write_str(symbol)?,
            (Some(symbol), _) => write!(out, "{symbol}+{:#x}", self.offset.unwrap_or(0))?,
            (None, Some(address)) => write!(out, "{address:#x}")?,
            (None, None) => out.write_str("??")?,
        }
        self.module.iter().try_for_each(|module| write!(out, " [{module}]"))
    }
}

/// A register's value, under the name that the log gives it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Register {
    pub name: String,
    #[serde(serialize_with = "hex")]
    pub value: u64,
}

/// A place in the source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SourceLine {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// An argument or a local variable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Variable {
    /// The function that declares it, which may be inlined.
    pub function: String,
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    pub argument: bool,
    /// `None` when the log does not hold the value.
    pub value: Option<String>,
    /// How many inlined calls lie between the real function and the declaring one.
    pub inline_depth: usize,
}

/// What the debug files say of a call from one frame to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CallCheck {
    Confirmed,
    /// Through a pointer, so any callee is possible.
    Indirect,
    /// The function called jumps, in one step or more, to the callee.
    TailCalls,
    Impossible,
    Unknown,
}

/// What an unreliable frame is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Left on the stack by earlier work: no part of this call chain.
    Stale,
    /// It calls the frame before it, and nothing rules it out.
    Plausible,
    /// Found above the interrupted frame, where the trap was handled.
    Handler,
}

fn hex<S: Serializer>(value: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{value:#x}"))
}

fn optional_hex<S: Serializer>(value: &Option<u64>, serializer: S) -> Result<S::Ok, S::Error> {
    match value {
        Some(value) => hex(value, serializer),
        None => serializer.serialize_none(),
    }
}
