//! What one line of a kernel's output means, once its wrapping is gone.

pub(crate) mod cursor;
pub(crate) mod fault;
mod freebsd;
mod header;
pub(crate) mod kgdb;
mod linux;
mod registers;
mod resemblance;
mod rows;

pub(crate) use header::task_in_reason;
pub(crate) use linux::{frame_before_prose, name_alone};
pub(crate) use resemblance::looks_like_frame;
pub(crate) use rows::bare_frames;

use crate::arch::{Arch, System};
use crate::trace::{Fault, Frame, Kind, LoggedCode, Register, Task};

/// The ways in which kernels print the entries of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    /// `#3 0x… at f+0x1`
    Numbered,
    /// `f() at f+0x1`, and powerpc's `0x…: at f+0x1`
    Ddb,
    /// `f+0x1 g+0x2` on one line, as procstat and SIGINFO have it
    Compact,
    /// `#3  0x… in f (a=1) at f.c:2`
    Kgdb,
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
            Self::Numbered | Self::Ddb | Self::Compact | Self::Kgdb => System::FreeBsd,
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
    pub fn new(style: Style, frames: Vec<Frame>) -> Self {
        Self { style, frames, index: None, wide: false, certainty: Certainty::Sure }
    }
}

/// A whole stack on one line.
#[derive(Debug)]
pub(crate) struct Row {
    pub task: Option<Task>,
    /// How many threads `uniq -c` has counted in it.
    pub count: u64,
    pub entry: Entry,
    /// Nothing follows its last frame, so a cut line has cut that.
    pub ends_with_frame: bool,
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
pub(crate) struct HeaderFacts {
    pub cpu: Option<u32>,
    pub task: Option<Task>,
    pub kernel_version: Option<String>,
    pub build_id: Option<String>,
    pub date: Option<String>,
}

#[derive(Debug)]
pub(crate) enum Event {
    Blank,
    /// A message that has nothing to do with traces.
    Stray,
    /// A part of a report that says nothing of use.
    Filler,
    /// The same before a list, such as the list of modules.
    Aside,
    /// Linux's `cut here`.
    CutHere,
    /// The line that a kernel prints when it boots.
    Banner(System, String),
    /// The line says why traces follow.
    Report(Kind),
    /// With `true`, the line begins the dump of another stack.
    Context(HeaderFacts, bool),
    /// The line names the task, if no other does.
    Owner(Task),
    /// DDB's `curthread` line.
    Current(Task),
    Fault(Fault),
    Code(LoggedCode),
    /// The first line of a frame, as gdb prints it.
    Kgdb(u64),
    /// A list follows. With `true`, the line tells it from the report's other lists.
    Heading(System, bool),
    /// DDB's `Tracing` line.
    Tracing(HeaderFacts),
    Entry(Entry),
    Row(Row),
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
    match rows::classify(text) {
        Some(Event::Entry(mut entry)) if cut => {
            entry.frames.pop();
            return Event::Entry(entry);
        }
        Some(row) => return row,
        None => {}
    }
    if let Some(index) = kgdb::frame_number(text) {
        return Event::Kgdb(index);
    }
    if cut && !has_whole_offset(text) {
        return Event::Stray;
    }
    // The size may have lost digits.
    let text = match cut.then(|| text.rfind("/0")).flatten() {
        Some(slash) if !text[slash..].contains(' ') => &text[..slash],
        _ => text,
    };
    freebsd::classify(text)
        .or_else(|| linux::classify(text))
        .or_else(|| header::classify(text))
        .or_else(|| fault::detail(text).map(Event::Fault))
        .or_else(|| registers::classify(text))
        .unwrap_or(Event::Stray)
}

fn has_whole_offset(text: &str) -> bool {
    let Some((_, offset)) = text.rsplit_once("+0x") else {
        // After decode_stacktrace.sh, a place ends with its parenthesis.
        return text.ends_with(')') && text.matches('(').count() == text.matches(')').count();
    };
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
