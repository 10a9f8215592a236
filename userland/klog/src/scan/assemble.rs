//! Joins the lines of one speaker into traces.

use super::Line;
use super::draft::Draft;
use super::report::{Report, Start};
use crate::arch::{Arch, NULL_PAGE_END};
use crate::syntax::{Certainty, Context, Entry, Event, Pc, Style};
use crate::trace::{Kind, System, Task, Trace};

/// A list with a heading or a dump ends after this many unrelated lines in a row.
const MAX_STRAYS: u32 = 40;

#[derive(Default)]
pub(super) struct Assembler {
    report: Report,
    draft: Option<Draft>,
    finished: Vec<(u64, Trace)>,
    last_text: String,
    /// An `end trace` has come, and nothing new since.
    report_ended: bool,
    /// Lines that look like frames are none, for now.
    ignoring_frames: bool,
    /// Blank lines stand between all the lines of this list.
    double_spaced: bool,
    /// A lone `[<address>]`, whose symbol may be on the next line.
    lone_address: Option<Entry>,
}

impl Assembler {
    /// The position at which the unfinished trace began.
    pub fn began(&self) -> Option<u64> {
        self.draft.as_ref().map(|draft| draft.began)
    }

    pub fn take_finished(&mut self) -> Vec<(u64, Trace)> {
        std::mem::take(&mut self.finished)
    }

    pub fn finish(mut self) -> Vec<(u64, Trace)> {
        self.close();
        self.finished
    }

    pub fn accept(&mut self, line: Line, position: u64, event: Event) {
        if matches!(event, Event::Blank) {
            return self.blank();
        }
        if line.text == self.last_text {
            return self.repeat(&event);
        }
        if !matches!(event, Event::Entry(_)) {
            self.ignoring_frames = false;
        }
        let here = Start::of(&line, position);
        let belongs = !matches!(event, Event::Stray | Event::Report(_) | Event::Context(..));
        self.dispatch(event, &line.text, here);
        if let Some(draft) = self.draft.as_mut().filter(|_| belongs) {
            (draft.trace.last_line, draft.strays) = (line.number, 0);
        }
        self.last_text = line.text;
    }

    fn dispatch(&mut self, event: Event, text: &str, here: Start) {
        match event {
            Event::Blank | Event::Banner(..) | Event::Filler => {}
            Event::Stray => self.stray(),
            Event::Report(kind) => {
                self.stray();
                self.with_draft(|draft| draft.superseded = true);
                self.report.add_reason(kind, text, here);
            }
            Event::Context(context, begins_dump) => self.context(context, begins_dump, here),
            Event::Heading(system, titled) => self.heading(system, titled.then_some(text), here),
            Event::Tracing(context) => {
                self.report.add_context(context, here.clone());
                self.heading(System::FreeBsd, None, here);
                self.with_draft(|draft| draft.trace.kind = Kind::Debugger);
            }
            Event::Entry(entry) => self.entry(entry, here),
            Event::Row(task, entry) => self.row(task, entry, here),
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
                self.close();
                (self.report, self.report_ended) = (Report::default(), true);
            }
            Event::NotFrames => self.ignoring_frames = true,
        }
    }

    fn with_draft(&mut self, change: impl FnOnce(&mut Draft)) {
        if let Some(draft) = &mut self.draft {
            change(draft);
        }
    }

    fn open(&mut self, system: System, here: Start, title: Option<&str>) -> &mut Draft {
        self.close();
        let (arch, trap) = self.report.take_trap();
        let (began, trace) = self.report.begin_trace(here, title);
        let mut draft = Draft::new(began, Trace { system, arch, ..trace });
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

    fn context(&mut self, context: Context, begins_dump: bool, here: Start) {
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
                _ => return self.stray(),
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
                    (draft.trace.kind, draft.trace.message) = (Kind::Thread, None);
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

    fn row(&mut self, task: Task, entry: Entry, here: Start) {
        self.report = Report::default();
        let draft = self.open(System::FreeBsd, here, None);
        (draft.trace.kind, draft.trace.task) = (Kind::Thread, Some(task));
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
