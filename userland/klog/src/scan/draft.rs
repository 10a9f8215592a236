//! A trace whose lines are still coming.

use super::report::MAX_REGISTERS;
use crate::arch::{self, Arch, NULL_PAGE_END, System};
use crate::diagnosis;
use crate::syntax::{Entry, Style};
use crate::trace::{Frame, Kind, Register, Trace, Verdict};

/// Far more than fit on any kernel stack.
const MAX_FRAMES: usize = 4096;
/// What arm saves on a trap, in its order.
const ARM_SAVED: [&str; 16] = [
    "r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "fp", "ip", "sp", "lr", "pc",
];

#[derive(Default)]
pub(super) struct Draft {
    pub began: u64,
    pub trace: Trace,
    /// How the list is printed, once it has an entry.
    pub style: Option<Style>,
    pub has_heading: bool,
    pub has_dump: bool,
    /// The dump has no header, so without a list it only repeats an earlier one.
    pub may_be_echo: bool,
    /// A newer report has begun.
    pub superseded: bool,
    /// Unrelated lines since the last one of this trace.
    pub strays: u32,
    pub wide: bool,
    /// The last `#N`.
    pub index: Option<u64>,
    /// FreeBSD's trap header.
    pub trap: Option<Frame>,
    /// What a trap line has said of the frame after it.
    pub crossing: Option<Frame>,
    pub boundary: Option<&'static str>,
    /// The words after arm's `Exception stack`.
    pub saved_words: Option<Vec<u64>>,
    /// Whether registers now belong to the last frame.
    pub in_dump: bool,
    /// How often each frame's line came in a row.
    repeats: Vec<u32>,
    heading_repeats: u32,
    last_was_echo: bool,
}

impl Draft {
    pub fn new(began: u64, trace: Trace) -> Self {
        Self { began, trace, ..Self::default() }
    }

    pub fn has_list(&self) -> bool {
        self.style.is_some() || self.has_heading
    }

    /// Whether something other than the run of its lines holds the list together.
    pub fn is_anchored(&self) -> bool {
        self.has_heading || self.has_dump
    }

    /// Whether registers now are those that DDB restored for a frame, and no trap's.
    pub fn is_unwinding(&self) -> bool {
        !self.superseded && self.strays == 0 && self.trace.arch == Some(Arch::Arm)
    }

    pub fn continues_with(&self, entry: &Entry) -> bool {
        let in_order = self.index.zip(entry.index).is_none_or(|(last, next)| next > last);
        match self.style {
            Some(style) => style == entry.style && in_order,
            None if self.has_dump => {
                entry.style.system() == System::Linux
                    && entry.style != Style::ProcStack
                    && !self.superseded
            }
            // WITNESS and lockdep share a heading, so only the entries show the system.
            None => entry.style != Style::ProcStack,
        }
    }

    pub fn count_heading(&mut self) {
        self.has_heading = true;
        self.heading_repeats += 1;
    }

    /// The last line came again.
    pub fn repeat_entry(&mut self) {
        if let Some(count) =
            self.repeats.last_mut().filter(|count| **count > 0 && !self.last_was_echo)
        {
            *count = (*count + 1).min(2 * MAX_FRAMES as u32);
        }
    }

    /// Whether `pc` is the last interrupted pc again, in the same or another form.
    pub fn is_last_pc(&self, pc: &Frame) -> bool {
        let last = self.trace.frames.iter().rev().find(|frame| frame.reliable);
        last.is_some_and(|last| last.interrupted && is_same_place(last, pc, self.in_dump))
    }

    pub fn add_pc(&mut self, pc: Frame) {
        if self.is_last_pc(&pc) {
            self.merge_into_last_pc(pc);
        } else {
            let boundary = self.has_list().then(|| "interrupt".to_owned());
            let boundary =
                pc.boundary.clone().or(self.boundary.take().map(str::to_owned)).or(boundary);
            self.push(Frame { interrupted: true, boundary, ..pc }, 0);
        }
        (self.has_dump, self.in_dump) = (true, true);
    }

    pub fn add_registers(&mut self, registers: Vec<Register>) {
        let Some(frame) = self.trace.frames.last_mut().filter(|_| self.in_dump) else { return };
        for register in registers {
            match frame.registers.iter().find(|known| known.name == register.name) {
                None if frame.registers.len() < MAX_REGISTERS => frame.registers.push(register),
                Some(known) if known.value == register.value => {}
                // Another CPU's dump is mixed in, and nothing says which values are ours.
                _ => {
                    frame.registers.clear();
                    self.in_dump = false;
                    return;
                }
            }
        }
    }

    pub fn add_words(&mut self, words: Vec<u64>) {
        if let Some(saved) = &mut self.saved_words {
            saved.extend(words.into_iter().take(ARM_SAVED.len().saturating_sub(saved.len())));
        } else if self.trace.arch == Some(Arch::S390) {
            let known = self.trace.frames.last().map_or(0, |frame| frame.registers.len());
            let name = |(number, value)| Register { name: format!("r{number}"), value };
            if known > 0 {
                self.add_registers((known..16).zip(words).map(name).collect());
            }
        }
    }

    pub fn add_entry(&mut self, entry: Entry) {
        self.wide |= entry.wide;
        if entry.style == Style::LinuxArm {
            self.trace.arch = Some(Arch::Arm);
        }
        (self.style, self.index) = (Some(entry.style), entry.index);
        self.trace.system = entry.style.system();
        self.in_dump = false;
        let repeats = u32::from(entry.frames.len() == 1);
        for frame in entry.frames {
            self.add_frame(frame, repeats);
        }
    }

    fn add_frame(&mut self, mut frame: Frame, repeats: u32) {
        if self.has_dump && self.is_last_pc(&frame) {
            return self.add_echo(frame);
        }
        self.last_was_echo = false;
        let previous = self.trace.frames.last();
        let after_entry = previous.is_some_and(|previous| {
            previous.reliable
                && !previous.interrupted
                && previous
                    .symbol
                    .as_deref()
                    .is_some_and(|symbol| arch::precedes_interrupted_pc(self.trace.system, symbol))
        });
        frame.interrupted |= after_entry && frame.reliable;
        if let Some(crossing) = self.crossing.take() {
            frame.interrupted = true;
            frame.address = frame.address.or(crossing.address);
            (frame.boundary, frame.registers) = (crossing.boundary, crossing.registers);
        }
        if let Some(words) = self.saved_words.take().filter(|words| words.len() == ARM_SAVED.len())
            && frame.interrupted
            && frame.address.is_none_or(|address| words.last() == Some(&address))
        {
            let name = |(name, value): (&&str, u64)| Register { name: (*name).to_owned(), value };
            frame.registers = ARM_SAVED.iter().zip(words).map(name).collect();
        }
        frame.boundary = frame.boundary.or(self.boundary.take().map(str::to_owned));
        if frame.interrupted && previous.is_some() {
            frame.boundary.get_or_insert_with(|| "trap or interrupt".to_owned());
        }
        self.push(frame, repeats);
    }

    /// Takes in an entry that only repeats the pc of the dump.
    fn add_echo(&mut self, entry: Frame) {
        self.last_was_echo = true;
        if entry.reliable {
            self.merge_into_last_pc(entry);
        } else {
            let above_pc = self.trace.frames.iter_mut().rev().take_while(|frame| !frame.reliable);
            above_pc.for_each(|frame| frame.verdict = Some(Verdict::Handler));
        }
    }

    fn merge_into_last_pc(&mut self, pc: Frame) {
        let Some(known) = self.trace.frames.iter_mut().rev().find(|frame| frame.reliable) else {
            return;
        };
        known.address = known.address.or(pc.address);
        if known.symbol.is_none() {
            (known.symbol, known.offset, known.size) = (pc.symbol, pc.offset, pc.size);
            (known.offset_unknown, known.source) = (pc.offset_unknown, pc.source);
            (known.module, known.module_build_id) = (pc.module, pc.module_build_id);
        }
    }

    fn push(&mut self, frame: Frame, repeats: u32) {
        if self.trace.frames.len() <= MAX_FRAMES {
            self.trace.frames.push(frame);
            self.repeats.push(repeats);
        }
    }

    /// Whether it is a row of `procstat -k` that has not reached a thread's root.
    pub fn lacks_end_of_row(&self) -> bool {
        let is_open = |last: &Frame| {
            last.offset_unknown && !last.symbol.as_deref().is_some_and(diagnosis::is_outermost)
        };
        self.style == Some(Style::Compact) && self.trace.frames.last().is_some_and(is_open)
    }

    pub fn frame_count(&self) -> usize {
        self.trace.frames.len()
    }

    pub fn finish(mut self) -> Option<(u64, Trace)> {
        if self.may_be_echo && self.style.is_none() {
            return None;
        }
        self.expand_repeats();
        self.attach_trap();
        let Self { began, mut trace, wide, .. } = self;
        let (system, arch) = (trace.system, trace.arch);
        trace.frames.retain(|frame| match (&frame.symbol, frame.address) {
            (None, Some(address)) if frame.module.is_none() => {
                // On amd64 the segment has said that the kernel jumped there.
                (frame.interrupted && (arch == Some(Arch::Amd64) || address < NULL_PAGE_END))
                    || arch::is_kernel_address(system, arch, wide, address)
            }
            _ => true,
        });
        if trace.kind == Kind::Leak {
            // kmemleak prints hashes in place of addresses.
            let named = trace.frames.iter_mut().filter(|frame| frame.symbol.is_some());
            named.for_each(|frame| frame.address = None);
        }
        if trace.frames.len() > MAX_FRAMES {
            trace.frames.truncate(MAX_FRAMES);
            trace.warnings.push(format!("only the first {MAX_FRAMES} frames are kept"));
        }
        (trace.first_line, trace.last_line) =
            (trace.first_line.min(trace.last_line), trace.first_line.max(trace.last_line));
        (!trace.frames.is_empty()).then_some((began, trace))
    }

    /// A repeated line is recursion, unless two consoles printed every line.
    fn expand_repeats(&mut self) {
        let mut counts: Vec<u32> =
            self.repeats.iter().copied().filter(|&count| count > 0).collect();
        if self.heading_repeats > 0 {
            counts.insert(0, self.heading_repeats);
        }
        // A cut at either end can take one line of a pair.
        let inner = counts.get(usize::from(!self.has_heading)..counts.len().saturating_sub(1));
        let is_even = |count: &u32| count.is_multiple_of(2);
        let pairs = counts.iter().filter(|count| is_even(count)).count();
        let doubled = pairs >= 2 && inner.is_some_and(|inner| inner.iter().all(is_even));
        let frames = std::mem::take(&mut self.trace.frames).into_iter().zip(&self.repeats);
        let copies = frames.flat_map(|(frame, &count)| {
            let count = if doubled { count.div_ceil(2) } else { count };
            let caller = Frame {
                interrupted: false,
                boundary: None,
                registers: Vec::new(),
                ..frame.clone()
            };
            std::iter::once(frame)
                .chain(std::iter::repeat_n(caller, count.saturating_sub(1) as usize))
        });
        self.trace.frames = copies.take(MAX_FRAMES + 1).collect();
    }

    /// Gives FreeBSD's trap header to the frame that it describes.
    fn attach_trap(&mut self) {
        let Some(mut trap) = self.trap.take().filter(|trap| trap.address.is_some()) else { return };
        let frames = &mut self.trace.frames;
        if self.trace.system != System::FreeBsd {
            return;
        }
        let is_trap = |frame: &&mut Frame| {
            frame.interrupted
                && !frame.is_named(&["kdb_enter"])
                && frame.address.is_none_or(|address| trap.address == Some(address))
        };
        if let Some(frame) = frames.iter_mut().find(is_trap) {
            let is_new =
                |new: &Register| frame.registers.iter().all(|known| known.name != new.name);
            trap.registers.retain(is_new);
            frame.registers.append(&mut trap.registers);
            frame.address = trap.address;
            return;
        }
        if frames.is_empty() {
            return frames.push(trap);
        }
        trap.boundary = Some("trap".to_owned());
        let entry = frames.iter().position(|frame| frame.is_named(&arch::FREEBSD_X86_TRAP_ENTRY));
        match entry {
            Some(entry) if self.style == Some(Style::Numbered) => frames.insert(entry + 1, trap),
            Some(_) => {}
            None => self.trace.unlisted_trap = Some(trap),
        }
    }
}

/// Inside one dump, a raw pc and a named one are two forms of the same pc.
fn is_same_place(a: &Frame, b: &Frame, same_dump: bool) -> bool {
    match (a.symbol.is_some() && b.symbol.is_some(), a.address.zip(b.address)) {
        (true, _) => a.symbol == b.symbol && a.offset == b.offset && a.source == b.source,
        (false, Some((a, b))) => a == b,
        (false, None) => same_dump,
    }
}
