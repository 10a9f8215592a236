//! Joins the lines of one speaker into traces.

mod kgdb;

use super::Line;
use super::backtrace::Backtrace;
use super::cause::{self, Preceding};
use super::draft::Draft;
use super::report::Report;
use super::start::Start;
use crate::arch::{self, Arch, NULL_PAGE_END, System};
use crate::syntax::{self, Certainty, Entry, Event, HeaderFacts, Pc, Row, Style};
use crate::trace::{Frame, Kind, Task, Trace};

/// A list with a heading or a dump ends after this many unrelated lines in a row.
const MAX_STRAYS: u32 = 40;
/// Threads have only a few different roots.
const MAX_ROW_ENDS: usize = 64;

#[derive(Default)]
pub(super) struct TraceBuilder {
    report: Report,
    draft: Option<Draft>,
    finished: Vec<(u64, Trace)>,
    backtrace: Option<Backtrace>,
    preceding: Preceding,
    last_text: String,
    last_start: Option<Start>,
    /// The last line gave a reason.
    follows_reason: bool,
    /// The line being read looks like a frame, and no trace takes it.
    is_unplaced: bool,
    host: String,
    /// The thread of DDB's last `curthread` line.
    current: Option<Task>,
    /// The last frames of earlier rows.
    row_ends: Vec<Frame>,
    /// An `end trace` has come, and nothing new since.
    report_ended: bool,
    /// Lines that look like frames are none, for now.
    ignoring_frames: bool,
    /// Blank lines stand between all the lines of this list.
    double_spaced: bool,
    /// A lone `[<address>]`, whose symbol may be on the next line.
    lone_address: Option<Entry>,
}

impl TraceBuilder {
    /// The position at which the unfinished trace began.
    pub fn began(&self) -> Option<u64> {
        let backtrace = self.backtrace.as_ref().map(|backtrace| backtrace.start.position);
        self.draft.as_ref().map(|draft| draft.began).or(backtrace)
    }

    pub fn take_finished(&mut self) -> Vec<(u64, Trace)> {
        std::mem::take(&mut self.finished)
    }

    pub fn finish(mut self) -> Vec<(u64, Trace)> {
        self.end_backtrace();
        self.end_report();
        self.close();
        self.finished
    }

    /// Says whether the line looks like a frame and is in no trace.
    pub fn accept(&mut self, line: Line, position: u64, event: Event) -> bool {
        if matches!(event, Event::Blank) {
            self.blank();
            return false;
        }
        // Equal rows are the stacks of so many threads, unless they name one.
        let is_anonymous = matches!(&event, Event::Row(row) if row.task.as_ref().is_none_or(|task| task.tid.is_none()));
        if line.text == self.last_text && !is_anonymous {
            self.repeat(&event);
            return false;
        }
        let here = Start::of(&line, position);
        if !line.host.is_empty() {
            self.host = line.host;
        }
        if !self.add_to_backtrace(&event, &line.text, &here) {
            self.add_line(event, &line.text, line.cut, &here);
        }
        (self.last_text, self.last_start) = (line.text, Some(here));
        std::mem::take(&mut self.is_unplaced)
    }

    fn add_line(&mut self, event: Event, text: &str, cut: bool, here: &Start) {
        if self.report.is_over(here.moment) {
            self.end_report();
        }
        if !matches!(event, Event::Entry(_)) && !text.starts_with("[<") {
            self.ignoring_frames = false;
        }
        let is_message = matches!(event, Event::Stray | Event::Report(_));
        let is_reason = matches!(event, Event::Report(_));
        let is_header = matches!(
            event,
            Event::Context(..)
                | Event::Aside
                | Event::CutHere
                | Event::Fault(_)
                | Event::Owner(_)
                | Event::Current(_)
        );
        let is_dump = matches!(event, Event::TrapPc(..) | Event::Registers(_) | Event::Words(_));
        self.dispatch(event, text, cut, here.clone());
        if is_message {
            // What a report has between its first line and its list is seldom its cause.
            if is_reason || !self.report.has_begun() || cause::reports_fault(text) {
                self.preceding.add(text, here);
            }
        } else if !is_header {
            self.preceding.clear();
            if let Some(draft) = self.draft.as_mut().filter(|it| !(is_dump && it.superseded)) {
                (draft.trace.last_line, draft.strays) = (here.line, 0);
                self.report.hear(here.moment);
            }
        }
        self.follows_reason = is_reason;
    }

    fn dispatch(&mut self, event: Event, text: &str, cut: bool, here: Start) {
        match event {
            Event::Blank | Event::Banner(..) | Event::Filler | Event::Kgdb(_) => {}
            Event::Stray => self.message(text, cut, here),
            Event::Aside => self.stray(),
            Event::CutHere => {
                self.stray();
                self.preceding.cut_here();
            }
            Event::Report(kind) => self.reason(kind, text, here),
            Event::Fault(fault) => {
                self.stray();
                self.report.add_fault(fault);
            }
            Event::Code(code) => self.with_draft(|draft| {
                // Later ones are of an interrupt that the list crosses, or of user mode.
                if draft.frame_count() > 0
                    && (draft.in_dump && !draft.has_list() || draft.trace.arch == Some(Arch::Arm64))
                {
                    draft.trace.code.get_or_insert(code);
                }
            }),
            Event::Owner(task) => match &mut self.draft {
                Some(draft) if !draft.has_list() && !draft.superseded => {
                    draft.trace.task.get_or_insert(task);
                }
                _ => self.report.owner = Some(task),
            },
            Event::Current(task) => self.current = Some(task),
            Event::Context(context, begins_dump) => {
                if text.starts_with("cpuid =") {
                    self.find_panic_in_last_line();
                }
                self.context(context, begins_dump, here);
            }
            Event::Heading(system, titled) => self.heading(system, titled.then_some(text), here),
            Event::Tracing(mut context) => {
                if let Some((task, current)) = context.task.as_mut().zip(self.current.as_ref())
                    && task.name.is_none()
                    && task.pid == current.pid
                    && current.tid.is_none_or(|tid| task.tid == Some(tid))
                {
                    task.name.clone_from(&current.name);
                }
                self.preceding.clear();
                self.report.add_context(context, here.clone());
                self.heading(System::FreeBsd, None, here);
                self.with_draft(|draft| draft.trace.kind = Kind::Debugger);
            }
            Event::Entry(entry) => self.entry(entry, here),
            Event::Row(row) => self.row(row, cut, here),
            Event::Pc(pc) => self.pc(pc, here),
            Event::UserMode => {
                self.draft.take_if(|draft| !draft.has_list());
                self.with_draft(|draft| draft.in_dump = false);
            }
            Event::TrapPc(arch, pc) => {
                self.report.trap = Some((arch, pc));
                self.report.note(here);
            }
            Event::Registers(registers) => match &mut self.draft {
                Some(draft) if draft.trace.system == System::Linux && !draft.superseded => {
                    draft.add_registers(registers);
                }
                Some(draft) if draft.is_unwinding() => {}
                _ => self.report.add_registers(registers, here),
            },
            Event::Words(words) => self.with_draft(|draft| draft.add_words(words)),
            Event::ExceptionStack => self.with_draft(|draft| draft.saved_words = Some(Vec::new())),
            Event::StackChange(name) => self.with_draft(|draft| draft.boundary = Some(name)),
            Event::Crossing(frame) => {
                if self.draft.is_none() {
                    self.open(System::FreeBsd, here, None);
                }
                self.with_draft(|draft| draft.crossing = Some(frame));
            }
            Event::Unwound { wide } => self.with_draft(|draft| {
                draft.wide |= wide;
                draft.trace.arch = draft.trace.arch.or((!wide).then_some(Arch::Arm));
            }),
            Event::End => self.close(),
            Event::EndOfReport => {
                self.end_report();
                self.close();
                self.report_ended = true;
            }
            Event::NotFrames => self.ignoring_frames = true,
        }
    }

    fn reason(&mut self, kind: Kind, text: &str, here: Start) {
        self.stray();
        self.with_draft(|draft| draft.superseded = true);
        if !self.report.goes_on_with(kind, text) {
            self.end_report();
        }
        self.report.add_reason(kind, text, self.preceding.cause(&here), here);
    }

    /// A panic does not wait for the console's line to end.
    fn find_panic_in_last_line(&mut self) {
        let start = self.last_text.find("panic: ").filter(|_| !self.follows_reason);
        if let Some((start, here)) = start.zip(self.last_start.clone()) {
            let text = self.last_text[start..].to_owned();
            self.reason(Kind::Panic, &text, here);
        }
    }

    /// Forgets the report. A trap that got no list is a trace of one frame.
    fn end_report(&mut self) {
        if let Some(last) = self.last_start.clone().filter(|_| self.report.has_trap()) {
            self.open(System::FreeBsd, last, None);
            self.close();
        }
        self.report = Report::default();
    }

    /// A line that means nothing by itself.
    fn message(&mut self, text: &str, cut: bool, here: Start) {
        if let Some(draft) = self.draft.as_mut().filter(|draft| !cut && draft.lacks_end_of_row())
            && let Some(frames) = syntax::bare_frames(text)
        {
            draft.trace.last_line = here.line;
            return draft.add_entry(Entry::new(Style::Compact, frames));
        }
        let name = syntax::name_alone(text).filter(|_| !cut);
        let list = self
            .draft
            .as_ref()
            .filter(|draft| draft.has_heading && draft.trace.system == System::Linux);
        let is_in_list = list.is_some_and(|draft| draft.strays == 0 || draft.frame_count() == 0);
        // Only kmemleak prints names alone. In other lists, someone has cut the offsets off.
        if let Some(frame) = name
            .clone()
            .filter(|_| is_in_list && list.is_some_and(|it| it.trace.kind == Kind::Leak))
        {
            return self.with_draft(|draft| {
                draft.trace.last_line = here.line;
                draft.add_entry(Entry::new(Style::Linux, vec![frame]));
            });
        }
        self.is_unplaced = !self.ignoring_frames
            && (syntax::looks_like_frame(text) || is_in_list && name.is_some());
        if self.follows_reason {
            self.report.add_late_cause(text);
        }
        self.stray();
    }

    fn with_draft(&mut self, change: impl FnOnce(&mut Draft)) {
        if let Some(draft) = &mut self.draft {
            change(draft);
        }
    }

    fn open(&mut self, system: System, here: Start, title: Option<&str>) -> &mut Draft {
        self.close();
        let (arch, trap) = self.report.take_trap();
        let before = self.preceding.cause(&here);
        let (began, trace) = self.report.begin_trace(here, title, before);
        let host = (!self.host.is_empty()).then(|| self.host.clone());
        let mut draft = Draft::new(began, Trace { system, arch, host, ..trace });
        draft.trap = Some(trap);
        self.report_ended = false;
        self.draft.insert(draft)
    }

    fn close(&mut self) {
        self.add_lone_address();
        self.finished.extend(self.draft.take().and_then(Draft::finish));
        self.double_spaced = false;
    }

    fn repeat(&mut self, event: &Event) {
        match event {
            Event::Entry(_) if !self.ignoring_frames && self.lone_address.is_none() => {
                self.with_draft(Draft::repeat_entry);
            }
            Event::Heading(..) | Event::Tracing(_) => self.with_draft(Draft::count_heading),
            _ => {}
        }
    }

    /// Only a blank line can part two lists that have neither a heading nor numbers.
    fn blank(&mut self) {
        let Some(draft) = &self.draft else { return };
        self.double_spaced |= draft.frame_count() == 1;
        let is_loose = draft.trace.system == System::Linux && !draft.is_anchored();
        if draft.style == Some(Style::Compact) || is_loose && !self.double_spaced {
            self.close();
            self.last_text.clear();
        }
    }

    fn stray(&mut self) {
        self.report.add_stray();
        let Some(draft) = &mut self.draft else { return };
        draft.strays += 1;
        // A `#N` list shows by its numbers whether it goes on.
        let patient = draft.is_anchored() || draft.style == Some(Style::Numbered);
        if !patient || draft.strays > MAX_STRAYS {
            self.close();
        }
    }

    fn context(&mut self, context: HeaderFacts, begins_dump: bool, here: Start) {
        if begins_dump {
            match &mut self.draft {
                // Some kernels name the task after the registers.
                Some(draft)
                    if !draft.has_list()
                        && draft.trace.task.is_none()
                        && !draft.superseded
                        && !draft.may_be_echo =>
                {
                    (draft.trace.cpu, draft.trace.task) = (context.cpu, context.task);
                    (draft.trace.kernel_version, draft.trace.build_id) =
                        (context.kernel_version, context.build_id);
                    return;
                }
                _ => self.close(),
            }
            self.report.registers.clear();
        }
        self.report.add_context(context, here);
    }

    fn heading(&mut self, system: System, title: Option<&str>, here: Start) {
        let follows_dump = |draft: &Draft| {
            system == System::Linux
                && title.is_none()
                && draft.style.is_none()
                && draft.has_dump
                && !draft.superseded
        };
        let draft = match &mut self.draft {
            Some(draft) if follows_dump(draft) => draft,
            _ => self.open(system, here, title),
        };
        draft.count_heading();
        draft.in_dump = false;
    }

    fn entry(&mut self, mut entry: Entry, here: Start) {
        if self.ignoring_frames {
            return;
        }
        if entry.certainty != Certainty::Sure {
            match &self.draft {
                Some(draft) if draft.trace.system == System::Linux => {}
                // The last frame of a broken row.
                Some(draft)
                    if draft.style == Some(Style::Compact) && entry.frames[0].symbol.is_some() =>
                {
                    entry.style = Style::Compact
                }
                _ => {
                    self.is_unplaced = entry.frames.iter().any(|frame| {
                        frame.symbol.is_some()
                            || frame.address.is_some_and(|address| {
                                arch::is_kernel_address(System::Linux, None, entry.wide, address)
                            })
                    });
                    return self.stray();
                }
            }
        }
        if let [frame] = entry.frames.as_mut_slice() {
            if frame.address.is_none()
                && let Some(lone) = self.lone_address.take()
            {
                frame.address = lone.frames[0].address;
            } else if entry.certainty == Certainty::LoneAddress {
                self.add_lone_address();
                self.lone_address = Some(entry);
                return;
            }
        }
        self.add_lone_address();
        let draft = match &mut self.draft {
            Some(draft) if draft.continues_with(&entry) => draft,
            _ => {
                let draft = self.open(entry.style.system(), here, None);
                if matches!(entry.style, Style::ProcStack | Style::Compact) {
                    draft.trace.kind = Kind::Thread;
                    (draft.trace.message, draft.trace.cause) = (None, None);
                }
                draft
            }
        };
        let is_end_marker = entry.frames.iter().any(|frame| frame.address == Some(u64::MAX));
        draft.add_entry(entry);
        if is_end_marker {
            self.close();
        }
    }

    fn add_lone_address(&mut self) {
        if let Some(entry) = self.lone_address.take() {
            self.with_draft(|draft| draft.add_entry(entry));
        }
    }

    fn row(
        &mut self,
        Row { task, count, mut entry, ends_with_frame }: Row,
        cut: bool,
        here: Start,
    ) {
        let is_new_end = entry.frames.last().is_some_and(|last| !self.row_ends.contains(last));
        let is_cut = cut && ends_with_frame && is_new_end;
        if is_cut {
            entry.frames.pop();
            self.is_unplaced = true;
        } else if is_new_end && self.row_ends.len() < MAX_ROW_ENDS {
            self.row_ends.extend(entry.frames.last().cloned());
        }
        self.end_report();
        self.preceding.clear();
        let draft = self.open(System::FreeBsd, here, None);
        (draft.trace.kind, draft.trace.task, draft.trace.count) = (Kind::Thread, task, count);
        // It stays open, as a mail program may have broken the row.
        draft.add_entry(entry);
    }

    fn pc(&mut self, pc: Pc, here: Start) {
        self.add_lone_address();
        // At the root of a kernel thread, the saved pc of user mode is 0.
        let in_list =
            self.draft.as_ref().is_some_and(|draft| draft.has_list() && !draft.superseded);
        let is_null = |address| in_list && pc.arch != Arch::Amd64 && address < NULL_PAGE_END;
        let Some(frame) =
            pc.frame.filter(|frame| frame.symbol.is_some() || !frame.address.is_some_and(is_null))
        else {
            // The registers of user mode belong to no frame.
            self.with_draft(|draft| draft.in_dump = false);
            return;
        };
        let continues = |draft: &Draft| {
            let same_dump = draft.in_dump && draft.is_last_pc(&frame);
            let crossed = pc.in_list && draft.has_list();
            draft.trace.system == System::Linux && !draft.superseded && (same_dump || crossed)
        };
        let mut registers = pc.registers;
        let draft = match &mut self.draft {
            Some(draft) if continues(draft) => draft,
            _ => {
                if matches!(pc.arch, Arch::Mips | Arch::Loongson) {
                    registers.append(&mut self.report.registers);
                }
                let may_be_echo = self.report_ended && !self.report.is_announced();
                let draft = self.open(System::Linux, here, None);
                draft.may_be_echo = may_be_echo;
                draft
            }
        };
        // Old arm64 kernels start with arm's `PC is at`, so the later form knows better.
        draft.trace.arch = Some(pc.arch);
        draft.add_pc(frame);
        draft.add_registers(registers);
    }
}
