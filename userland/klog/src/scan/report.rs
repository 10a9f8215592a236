//! What the lines before a list have said, kept until the list comes.

use super::Line;
use crate::arch::Arch;
use crate::syntax::Context;
use crate::trace::{Frame, Kind, Register, Trace};

/// A report is forgotten after this many unrelated lines. Linux prints a long module list or a
/// memory summary in fewer.
const MAX_STRAYS: u32 = 60;
/// More registers than any dump has.
pub(super) const MAX_REGISTERS: usize = 96;

/// Where something stands in the log.
#[derive(Clone)]
pub(super) struct Start {
    /// In the order of time.
    pub position: u64,
    pub line: u64,
    pub time: Option<String>,
}

impl Start {
    pub fn of(line: &Line, position: u64) -> Self {
        Self {
            position,
            line: line.number,
            time: line.stamp.as_ref().map(|stamp| stamp.text.clone()),
        }
    }
}

#[derive(Default)]
pub(super) struct Report {
    reason: Option<(Kind, String)>,
    /// The reason has not had a trace yet.
    fresh: bool,
    start: Option<Start>,
    context: Context,
    strays: u32,
    /// The pc in FreeBSD's trap header.
    pub trap: Option<(Option<Arch>, u64)>,
    /// Registers that came before their pc.
    pub registers: Vec<Register>,
}

impl Report {
    pub fn add_reason(&mut self, kind: Kind, message: &str, start: Start) {
        let earlier = self.reason.as_ref().filter(|_| self.fresh).map(|(kind, _)| *kind);
        // `Oops: 0002` only sums up the line before it, and FreeBSD's `panic:` follows its trap.
        let sums_up =
            earlier == Some(Kind::Oops) && kind == Kind::Oops && self.context.task.is_none();
        let follows_trap = message.starts_with("panic: ") && self.start.is_some();
        if !sums_up && !follows_trap {
            *self = Self::default();
        }
        if !sums_up {
            self.reason = Some((kind, message.to_owned()));
        }
        self.fresh = true;
        self.note(start);
    }

    pub fn add_context(&mut self, context: Context, start: Start) {
        let Context { cpu, task, kernel_version, build_id } = context;
        let known = &mut self.context;
        known.cpu = cpu.or(known.cpu);
        known.task = task.or(known.task.take());
        known.kernel_version = kernel_version.or(known.kernel_version.take());
        known.build_id = build_id.or(known.build_id.take());
        self.note(start);
    }

    pub fn add_registers(&mut self, registers: Vec<Register>, start: Start) {
        for register in registers {
            if self.registers.contains(&register) {
                continue;
            }
            // A name that comes again with another value begins a newer dump.
            if self.registers.len() >= MAX_REGISTERS
                || self.registers.iter().any(|known| known.name == register.name)
            {
                self.registers.clear();
            }
            self.registers.push(register);
        }
        self.note(start);
    }

    pub fn note(&mut self, start: Start) {
        self.start.get_or_insert(start);
        self.strays = 0;
    }

    pub fn add_stray(&mut self) {
        self.strays += 1;
        if self.strays > MAX_STRAYS {
            *self = Self::default();
        }
    }

    /// Whether a line since the last trace has named a reason or a task.
    pub fn is_announced(&self) -> bool {
        self.fresh || self.context.task.is_some()
    }

    /// FreeBSD's trap header, as the frame that it describes.
    pub fn take_trap(&mut self) -> (Option<Arch>, Frame) {
        let (arch, pc) = self.trap.take().unzip();
        let registers = std::mem::take(&mut self.registers);
        let pc = pc.or_else(|| {
            registers.iter().find(|r| r.name == "pc" || r.name == "srr0").map(|r| r.value)
        });
        (
            arch.flatten(),
            Frame { address: pc, registers, reliable: true, interrupted: true, ..Frame::default() },
        )
    }

    /// Starts a trace with what is known, and says where it began. A list with a `title` of its
    /// own is one more part of the last report.
    pub fn begin_trace(&mut self, here: Start, title: Option<&str>) -> (u64, Trace) {
        let start = self.start.take().unwrap_or(here.clone());
        let covers_many_tasks =
            |kind| matches!(kind, Kind::Sysrq | Kind::Lockdep | Kind::RcuStall | Kind::HardLockup);
        self.reason
            .take_if(|(kind, _)| !self.fresh && title.is_none() && !covers_many_tasks(*kind));
        let (kind, message) = self.reason.clone().unzip();
        let Context { cpu, task, kernel_version, build_id } = std::mem::take(&mut self.context);
        // lockdep's report ends with the stack of the current task.
        self.reason.take_if(|(kind, _)| *kind == Kind::Lockdep && task.is_some());
        (self.fresh, self.strays) = (false, 0);
        let trace = Trace {
            kind: kind.unwrap_or_default(),
            message,
            heading: title.map(str::to_owned),
            cpu,
            task,
            kernel_version,
            build_id,
            first_line: start.line,
            last_line: here.line,
            time: start.time.or(here.time),
            count: 1,
            ..Trace::default()
        };
        (start.position, trace)
    }
}
