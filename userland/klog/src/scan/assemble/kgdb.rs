//! Makes traces of kgdb's backtraces.

use super::{MAX_STRAYS, TraceBuilder};
use crate::arch::System;
use crate::scan::backtrace::Backtrace;
use crate::scan::start::Start;
use crate::syntax::{Entry, Event, Style};
use crate::trace::Kind;

impl TraceBuilder {
    /// Says whether the line is one of kgdb's backtrace.
    pub(super) fn add_to_backtrace(&mut self, event: &Event, text: &str, here: &Start) -> bool {
        let is_taken = self.backtrace.as_mut().is_some_and(|backtrace| match *event {
            Event::Kgdb(index) => backtrace.add_level(index, text),
            Event::Entry(_) | Event::Heading(..) | Event::Tracing(_) | Event::Report(_) => false,
            _ => backtrace.add_line(text),
        });
        match (&mut self.backtrace, event) {
            (Some(backtrace), _) if is_taken => backtrace.last_line = here.line,
            (_, &Event::Kgdb(index)) => {
                self.end_backtrace();
                self.backtrace = Some(Backtrace::new(here.clone(), index, text));
            }
            // Its numbers show whether it goes on after a line of source or a pager's prompt.
            (Some(backtrace), Event::Stray)
                if !text.starts_with("(kgdb)")
                    && here.line.abs_diff(backtrace.last_line) <= MAX_STRAYS.into() => {}
            _ => {
                self.end_backtrace();
                return false;
            }
        }
        true
    }

    pub(super) fn end_backtrace(&mut self) {
        let Some(backtrace) = self.backtrace.take() else { return };
        let Some(frames) = backtrace.frames() else { return };
        self.preceding.clear();
        let draft = match &mut self.draft {
            Some(draft) if draft.trace.kind == Kind::Debugger && draft.frame_count() == 0 => draft,
            _ => self.open(System::FreeBsd, backtrace.start, None),
        };
        (draft.trace.heading, draft.trace.is_from_kgdb) = (Some("kgdb".to_owned()), true);
        draft.trace.last_line = backtrace.last_line;
        let wide = frames.iter().any(|frame| frame.address > Some(u32::MAX.into()));
        draft.add_entry(Entry { wide, ..Entry::new(Style::Kgdb, frames) });
        self.close();
    }
}
