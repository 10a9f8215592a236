//! What the lines before a list have said, kept until the list comes.

use super::cause::CauseLine;
use super::clock::Moment;
use super::start::Start;
use crate::arch::Arch;
use crate::syntax::{self, HeaderFacts};
use crate::trace::{Fault, Frame, Kind, Register, Task, Trace};

/// A report is forgotten after this many unrelated lines. Linux prints a long module list or a
/// memory summary in fewer.
const MAX_STRAYS: u32 = 60;
/// Or after a pause this long.
const MAX_PAUSE_SECONDS: u64 = 60;
/// More registers than any dump has.
pub(super) const MAX_REGISTERS: usize = 96;

#[derive(Clone)]
struct Reason {
    kind: Kind,
    line: String,
    /// The line that says why, and whether it surely does.
    cause: Option<(String, bool)>,
}

#[derive(Default)]
pub(super) struct Report {
    reason: Option<Reason>,
    fault: Fault,
    /// When its last line was printed.
    last_heard: Moment,
    /// The reason has not had a trace yet.
    fresh: bool,
    start: Option<Start>,
    context: HeaderFacts,
    /// The task, if the context names none.
    pub owner: Option<Task>,
    strays: u32,
    /// The pc in FreeBSD's trap header.
    pub trap: Option<(Option<Arch>, u64)>,
    /// Registers that came before their pc.
    pub registers: Vec<Register>,
}

impl Report {
    /// Whether a line of reason is one more line of this report, and begins no other.
    pub fn goes_on_with(&self, kind: Kind, line: &str) -> bool {
        let earlier = self.reason.as_ref().filter(|_| self.fresh).map(|reason| reason.kind);
        // `Oops: 0002` only sums up the line before it, as OpenZFS's `PANIC at` does.
        let sums_up = (kind == Kind::Oops || line.starts_with("PANIC at "))
            && earlier == Some(kind)
            && self.context.task.is_none();
        // With panic_on_warn, the panic comes between a warning and its list.
        let escalates = line.starts_with("Kernel panic - ") && earlier.is_some();
        // FreeBSD's `panic:` follows its trap.
        sums_up || escalates || line.starts_with("panic: ") && self.start.is_some()
    }

    /// `before` is the message just before this line.
    pub fn add_reason(
        &mut self,
        kind: Kind,
        line: &str,
        before: Option<CauseLine>,
        mut start: Start,
    ) {
        if !self.goes_on_with(kind, line) {
            *self = Self::default();
        }
        let earlier = self.reason.take().filter(|_| self.fresh);
        let mut reason = Reason { kind, line: line.to_owned(), cause: None };
        match earlier {
            Some(earlier) if line.starts_with("panic: ") => {
                let is_cause = earlier.line.starts_with("spin lock ");
                reason.cause = is_cause.then_some((earlier.line, true));
            }
            Some(earlier) if line.starts_with("Kernel panic - ") => {
                reason = Reason { kind, ..earlier }
            }
            Some(earlier) => reason = earlier,
            None => {
                if let Some(before) = before.filter(|_| is_generic(line)) {
                    start.line = before.line;
                    reason.cause = Some((before.text, before.is_sure));
                }
            }
        }
        if line.starts_with("Fatal ") || line.starts_with("fatal kernel trap") {
            self.fault.trap = Some(line.to_owned());
        }
        if matches!(kind, Kind::Oops | Kind::Panic) && !line.starts_with("panic: ")
            || line.starts_with("panic: Fatal page fault")
        {
            self.add_fault(syntax::fault::facts(line));
        }
        if let Some(task) = syntax::task_in_reason(line) {
            self.owner = Some(task);
        }
        (self.reason, self.fresh) = (Some(reason), true);
        self.note(start);
    }

    /// Old kernels print a warning's own text after their usual line.
    pub fn add_late_cause(&mut self, line: &str) {
        if let Some(reason) = &mut self.reason
            && reason.line.starts_with("WARNING: ")
            && reason.kind == Kind::Warning
            && !matches!(reason.cause, Some((_, true)))
        {
            reason.cause = Some((line.to_owned(), true));
        }
    }

    /// The later address is the better one: KASAN gives the real one after that of its shadow.
    pub fn add_fault(&mut self, Fault { address, access, .. }: Fault) {
        self.fault.address = address.or(self.fault.address);
        self.fault.access = self.fault.access.or(access);
    }

    pub fn add_context(&mut self, context: HeaderFacts, start: Start) {
        let HeaderFacts { cpu, task, kernel_version, build_id, date } = context;
        let known = &mut self.context;
        known.cpu = cpu.or(known.cpu);
        known.task = task.or(known.task.take());
        known.kernel_version = kernel_version.or(known.kernel_version.take());
        known.build_id = build_id.or(known.build_id.take());
        known.date = date.or(known.date.take());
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
        self.hear(start.moment);
        self.start.get_or_insert(start);
    }

    /// A line of the report, or of one of its lists, has come.
    pub fn hear(&mut self, moment: Moment) {
        (self.last_heard, self.strays) = (moment, 0);
    }

    pub fn add_stray(&mut self) {
        self.strays += 1;
    }

    /// Whether a line that is printed at `now` is too far away to belong to it. Someone can sit
    /// at DDB's prompt for long between a trap and its list.
    pub fn is_over(&self, now: Moment) -> bool {
        let pause = now.seconds_since(self.last_heard).unwrap_or(0);
        self.strays > MAX_STRAYS || pause >= MAX_PAUSE_SECONDS && !self.has_trap()
    }

    pub fn has_begun(&self) -> bool {
        self.start.is_some()
    }

    /// Whether it holds a FreeBSD trap's pc that no list has taken.
    pub fn has_trap(&self) -> bool {
        self.trap.is_some() || self.fault.trap.is_some() && self.pc_among_registers().is_some()
    }

    fn pc_among_registers(&self) -> Option<u64> {
        self.registers.iter().find(|r| r.name == "pc" || r.name == "srr0").map(|r| r.value)
    }

    /// Whether a line since the last trace has named a reason or a task.
    pub fn is_announced(&self) -> bool {
        self.fresh || self.context.task.is_some()
    }

    /// FreeBSD's trap header, as the frame that it describes.
    pub fn take_trap(&mut self) -> (Option<Arch>, Frame) {
        let (arch, pc) = self.trap.take().unzip();
        let pc = pc.or_else(|| self.pc_among_registers());
        let registers = std::mem::take(&mut self.registers);
        (
            arch.flatten(),
            Frame { address: pc, registers, reliable: true, interrupted: true, ..Frame::default() },
        )
    }

    /// Starts a trace with what is known, and says where it began. A list with a `title` of its
    /// own is one more part of the last report. `before` is the message just before the list.
    pub fn begin_trace(
        &mut self,
        here: Start,
        title: Option<&str>,
        before: Option<CauseLine>,
    ) -> (u64, Trace) {
        let start = self.start.take().unwrap_or(here.clone());
        let HeaderFacts { cpu, task, kernel_version, build_id, date } =
            std::mem::take(&mut self.context);
        let is_stale = |reason: &mut Reason| match reason.kind {
            // A dump of tasks names no CPU.
            Kind::Sysrq => cpu.is_some() && reason.line.ends_with(" State"),
            Kind::Lockdep | Kind::RcuStall | Kind::HardLockup => false,
            _ => !self.fresh && title.is_none(),
        };
        self.reason.take_if(is_stale);
        let mut trace = Trace {
            heading: title.map(str::to_owned),
            cpu,
            task: task.or(self.owner.take()),
            kernel_version,
            build_id,
            date,
            first_line: start.line,
            last_line: here.line,
            time: start.time.or(here.time),
            count: 1,
            fault: std::mem::take(&mut self.fault),
            ..Trace::default()
        };
        match (self.reason.clone(), before.filter(|before| before.is_sure)) {
            (Some(Reason { kind, line, cause: None }), _) => {
                (trace.kind, trace.message) = (kind, Some(line))
            }
            (Some(Reason { kind, line, cause: Some((cause, is_sure)) }), _) => {
                (trace.kind, trace.message) = (kind, Some(format!("{line}; {cause}")));
                trace.cause = is_sure.then_some(cause);
            }
            (None, Some(CauseLine { text, line, .. })) => {
                (trace.kind, trace.first_line) = (Kind::Warning, line);
                (trace.message, trace.cause) = (Some(text.clone()), Some(text));
            }
            (None, None) => {}
        }
        // lockdep's report ends with the stack of the current task.
        self.reason.take_if(|reason| reason.kind == Kind::Lockdep && trace.task.is_some());
        (self.fresh, self.owner) = (false, None);
        self.hear(here.moment);
        (start.position, trace)
    }
}

/// Whether a line says only where the kernel gave up, and not why.
fn is_generic(line: &str) -> bool {
    ["WARNING: CPU: ", "WARNING: at ", "kernel BUG at ", "Kernel BUG at ", ", CPU#"]
        .iter()
        .any(|words| line.contains(words))
}
