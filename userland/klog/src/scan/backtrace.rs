//! A backtrace of kgdb whose lines are still coming. Its frames span lines, and carry their own
//! arguments and places in the source.

use super::start::Start;
use crate::arch::{FREEBSD_X86_TRAP_ENTRY, NULL_PAGE_END};
use crate::syntax::cursor::Cursor;
use crate::syntax::kgdb::{self, Invocation, Level};
use crate::trace::{Frame, SourceLine, Variable};

/// No user program has these, so they tell kgdb's list from gdb's.
const KERNEL_FUNCTIONS: [&str; 8] = [
    "doadump",
    "kern_reboot",
    "vpanic",
    "sched_switch",
    "mi_switch",
    "cpustop_handler",
    "fork_exit",
    "amd64_syscall",
];
/// Bounds on what a damaged list can make us keep.
const MAX_LEVELS: usize = 8192;
const MAX_TEXT: usize = 4096;
const MAX_LOCALS: usize = 128;

pub(super) struct Backtrace {
    pub start: Start,
    pub last_line: u64,
    last_index: u64,
    levels: Vec<Printed>,
    /// How many braces of a local's value are open.
    depth: usize,
}

#[derive(Default)]
struct Printed {
    text: String,
    /// From `bt -full`.
    locals: Vec<(String, String)>,
}

impl Backtrace {
    pub fn new(start: Start, index: u64, text: &str) -> Self {
        let levels = vec![Printed { text: text.to_owned(), ..Printed::default() }];
        Self { last_line: start.line, start, last_index: index, levels, depth: 0 }
    }

    /// Takes the first line of a frame, if it is of this list.
    pub fn add_level(&mut self, index: u64, text: &str) -> bool {
        let is_next = index > self.last_index && self.levels.len() < MAX_LEVELS;
        if is_next {
            (self.last_index, self.depth) = (index, 0);
            self.levels.push(Printed { text: text.to_owned(), ..Printed::default() });
        }
        is_next
    }

    /// Takes any other line, if it goes on with the last frame.
    pub fn add_line(&mut self, line: &str) -> bool {
        let Some(last) = self.levels.last_mut() else { return false };
        let goes_on = match kgdb::level(&last.text) {
            None => last.text.len() < MAX_TEXT && line.contains(['=', ')', '"', '>']),
            Some(Level::Trap) => false,
            Some(Level::Call(call)) => {
                let lacks_place = call.file_and_line.is_none() && call.object.is_none();
                let is_place = line.starts_with("at ") || line.starts_with("from ");
                lacks_place
                    && last.text.len() < MAX_TEXT
                    && (is_place || last.text.ends_with(" at"))
            }
        };
        if goes_on {
            last.text = format!("{} {line}", last.text);
            return true;
        }
        let mut text = Cursor(line);
        let name = text.symbol().filter(|_| text.skip(" = "));
        let is_inside = self.depth > 0;
        if name.is_none() && !is_inside {
            return line == "No locals." || line.starts_with("No symbol table");
        }
        self.depth =
            (self.depth + line.matches('{').count()).saturating_sub(line.matches('}').count());
        if let Some(name) = name.filter(|_| !is_inside && last.locals.len() < MAX_LOCALS) {
            let value = if text.0.starts_with('{') { "{...}" } else { text.0 };
            last.locals.push((name.to_owned(), value.to_owned()));
        }
        true
    }

    /// The frames, unless the list is a user program's. One line alone is no list: kgdb prints
    /// that when it starts, and for `frame N`.
    pub fn frames(&self) -> Option<Vec<Frame>> {
        let mut frames: Vec<Frame> = Vec::new();
        let (mut is_kernel, mut after_trap) = (self.levels[0].text.starts_with("(kgdb)"), false);
        for printed in &self.levels {
            let call = match kgdb::level(&printed.text) {
                Some(Level::Call(call)) => call,
                Some(Level::Trap) => {
                    after_trap = true;
                    continue;
                }
                None => continue,
            };
            let in_sources = call.file_and_line.is_some_and(|(file, _)| file.contains("/sys/"));
            is_kernel |= call.function.is_some_and(|name| KERNEL_FUNCTIONS.contains(&name))
                || in_sources && call.address.is_some_and(|address| address >> 63 == 1);
            if call.address.is_some() || after_trap || frames.is_empty() {
                frames.push(Frame {
                    address: call.address,
                    reliable: true,
                    interrupted: after_trap,
                    boundary: after_trap.then(|| "trap or interrupt".to_owned()),
                    ..Frame::default()
                });
            }
            // Older releases of kgdb do not mark a trap.
            after_trap = call.function.is_some_and(|name| FREEBSD_X86_TRAP_ENTRY.contains(&name));
            add_function(frames.last_mut()?, &call, &printed.locals);
        }
        // The root of a kernel thread has no user mode to return to.
        let is_null = |frame: &mut Frame| frame.address.is_some_and(|pc| pc < NULL_PAGE_END);
        while frames.pop_if(is_null).is_some() {}
        (is_kernel && self.levels.len() > 1).then_some(frames)
    }
}

/// Adds the next outer function of the frame's inline chain.
fn add_function(frame: &mut Frame, call: &Invocation<'_>, locals: &[(String, String)]) {
    let Some(function) = call.function else { return };
    (frame.symbol, frame.offset, frame.offset_unknown) = (Some(function.to_owned()), Some(0), true);
    let module = call.object.and_then(|path| path.rsplit('/').next()?.strip_suffix(".ko"));
    frame.module = module.map(str::to_owned);
    let Some((file, line)) = call.file_and_line else { return };
    frame.variables.iter_mut().for_each(|variable| variable.inline_depth += 1);
    let (file, line) = (Some(file.to_owned()), (line > 0).then_some(line));
    frame.source.push(SourceLine { function: Some(function.to_owned()), file, line });
    let arguments = call.arguments.iter().map(|&(name, value)| (name, value, true));
    let locals = locals.iter().map(|(name, value)| (name.as_str(), value.as_str(), false));
    frame.variables.extend(arguments.chain(locals).map(|(name, value, argument)| Variable {
        function: function.to_owned(),
        name: name.to_owned(),
        type_name: None,
        argument,
        value: (!value.starts_with('<') && value != "...").then(|| value.to_owned()),
        inline_depth: 0,
    }));
}
