//! What one line of a kernel's output means, once its wrapping is gone.

pub(crate) mod cursor;
mod freebsd;
mod header;
mod linux;
mod registers;

use crate::arch::Arch;
use crate::trace::{Frame, Kind, Register, System, Task};

/// The ways in which kernels print the entries of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    /// `#3 0x… at f+0x1`
    Numbered,
    /// `f() at f+0x1`, and powerpc's `0x…: at f+0x1`
    Ddb,
    /// `f+0x1 g+0x2` on one line, as procstat and SIGINFO have it
    Compact,
    /// `f+0x1/0x2`, after any addresses
    Linux,
    /// `g from f+0x1/0x2`
    LinuxArm,
    /// `[<0>] f+0x1/0x2`
    ProcStack,
}

impl Style {
    pub fn system(self) -> System {
        match self {
            Self::Numbered | Self::Ddb | Self::Compact => System::FreeBsd,
            Self::Linux | Self::LinuxArm | Self::ProcStack => System::Linux,
        }
    }
}

/// A line of a list.
#[derive(Debug)]
pub(crate) struct Entry {
    pub style: Style,
    pub frames: Vec<Frame>,
    /// The `N` of `#N`.
    pub index: Option<u64>,
    /// The line holds a 64-bit address.
    pub wide: bool,
    pub certainty: Certainty,
}

/// How surely a line is an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Certainty {
    Sure,
    /// It has no size or no symbol, and means nothing outside a list.
    InListOnly,
    /// The same, and as it is only `[<address>]`, its symbol may be on the next line.
    LoneAddress,
}

impl Entry {
    fn new(style: Style, frames: Vec<Frame>) -> Self {
        Self { style, frames, index: None, wide: false, certainty: Certainty::Sure }
    }
}

/// The pc of a Linux register dump.
#[derive(Debug)]
pub(crate) struct Pc {
    pub arch: Arch,
    /// `None` in user mode.
    pub frame: Option<Frame>,
    pub registers: Vec<Register>,
    /// This form can stand inside a list, for an interrupt that the walk crosses.
    pub in_list: bool,
}

/// Facts from the lines before a list.
#[derive(Clone, Debug, Default)]
pub(crate) struct Context {
    pub cpu: Option<u32>,
    pub task: Option<Task>,
    pub kernel_version: Option<String>,
    pub build_id: Option<String>,
}

#[derive(Debug)]
pub(crate) enum Event {
    Blank,
    /// A message that has nothing to do with traces.
    Stray,
    /// A part of a report that says nothing of use.
    Filler,
    /// The line that a kernel prints when it boots.
    Banner(System, String),
    /// The line says why traces follow.
    Report(Kind),
    /// With `true`, the line begins the dump of another stack.
    Context(Context, bool),
    /// A list follows. With `true`, the line tells it from the report's other lists.
    Heading(System, bool),
    /// DDB's `Tracing` line.
    Tracing(Context),
    Entry(Entry),
    /// A row of `procstat -kk`.
    Row(Task, Entry),
    Pc(Pc),
    /// The dump that is being printed turns out to be of user mode.
    UserMode,
    /// The pc in FreeBSD's trap header.
    TrapPc(Option<Arch>, u64),
    Registers(Vec<Register>),
    /// A line of raw words: s390's registers, or a piece of a stack.
    Words(Vec<u64>),
    /// arm's `Exception stack`: the words that follow are saved registers.
    ExceptionStack,
    /// The walk moves to another stack.
    StackChange(&'static str),
    /// The walk crosses a trap. The next frame is its pc, and starts out as this one.
    Crossing(Frame),
    /// DDB's `pc = … lr = …`, which shows how wide addresses are.
    Unwound {
        wide: bool,
    },
    /// The list is over.
    End,
    /// The report is over.
    EndOfReport,
    /// The lines that follow look like frames, and are not.
    NotFrames,
}

/// `cut` says that the log ends in the middle of this line.
pub(crate) fn classify(text: &str, cut: bool) -> Event {
    if text.is_empty() {
        return Event::Blank;
    }
    if let Some(row) = freebsd::procstat_row(text, cut) {
        return row;
    }
    if cut && !has_whole_offset(text) {
        return Event::Stray;
    }
    // The size may have lost digits.
    let text = match text.rfind("/0") {
        Some(slash) if cut && !text[slash..].contains(' ') => &text[..slash],
        _ => text,
    };
    freebsd::classify(text)
        .or_else(|| linux::classify(text))
        .or_else(|| header::classify(text))
        .or_else(|| registers::classify(text))
        .unwrap_or(Event::Stray)
}

fn has_whole_offset(text: &str) -> bool {
    let Some((_, offset)) = text.rsplit_once("+0x") else { return false };
    !offset.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The version in a kernel's own banner string, in the form that traces have it.
pub(crate) fn version_in_banner(banner: &[u8]) -> Option<(System, String)> {
    let line = banner.split(|&byte| byte == b'\n' || byte == 0).next()?;
    match header::classify(String::from_utf8_lossy(line).trim())? {
        Event::Banner(system, version) => Some((system, version)),
        _ => None,
    }
}
