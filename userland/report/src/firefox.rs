//! The Firefox Profiler's processed format.

use crate::words::{self, printable};
use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameHandle, FrameInfo, Profile,
    ReferenceTimestamp, SamplingInterval, StackHandle, ThreadHandle, Timestamp,
};
use rustc_hash::FxHashMap;
use sample_analysis::{FunctionId, Functions, Selection, by_thread};
use sample_profile::{CpuMode, Span, StackId, ThreadId};
use std::io::{self, Write};

/// A wait becomes weighted samples, each of at most one part in this many of the time range, so
/// that selecting a range in the viewer finds about the right share of it.
const PIECES: u64 = 100;

/// The category of a stack's frames, unless they are the kernel's and on a CPU.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Running,
    Waiting,
    Idle,
}

struct Converter<'a> {
    selection: &'a Selection<'a>,
    functions: Functions<'a>,
    out: Profile,
    /// User, kernel, waiting and idle.
    categories: [CategoryHandle; 4],
    threads: FxHashMap<ThreadId, ThreadHandle>,
    frames: FxHashMap<(ThreadHandle, FunctionId, Kind), FrameHandle>,
    stacks: FxHashMap<(ThreadHandle, StackId, Kind), Option<StackHandle>>,
}

pub(crate) fn write(selection: &Selection<'_>, out: &mut dyn Write) -> io::Result<()> {
    let mut converter = Converter::new(selection);
    converter.add_threads();
    let on_cpu = CpuDelta::from_nanos(selection.achieved_ns());
    for sample in selection.samples() {
        let (kind, cpu) = match sample.mode {
            CpuMode::Idle => (Kind::Idle, CpuDelta::ZERO),
            _ => (Kind::Running, on_cpu),
        };
        let thread = converter.threads[&sample.thread];
        let stack = converter.stack(thread, sample.stack, kind);
        converter.out.add_sample(thread, at(sample.time_ns), stack, cpu, 1);
    }
    selection.spans().try_for_each(|span| converter.add_span(&span))?;
    serde_json::to_writer(&mut *out, &converter.out)?;
    writeln!(out)
}

fn at(ns: u64) -> Timestamp {
    Timestamp::from_nanos_since_reference(ns)
}

impl<'a> Converter<'a> {
    fn new(selection: &'a Selection<'a>) -> Self {
        let run = &selection.profile.run;
        let mut out = Profile::new(
            &printable(&format!("sample on {}", run.host)),
            ReferenceTimestamp::from_millis_since_unix_epoch(run.started_unix_ns as f64 / 1e6),
            SamplingInterval::from_nanos(selection.sample_ns),
        );
        out.set_os_name(&printable(&format!("{} {}", run.os, run.release)));
        out.set_symbolicated(true);
        let categories = [
            ("User", CategoryColor::Yellow),
            ("Kernel", CategoryColor::Orange),
            ("Waiting", CategoryColor::Blue),
            ("Idle", CategoryColor::Transparent),
        ];
        Self {
            selection,
            functions: Functions::new(selection.profile),
            categories: categories.map(|(name, color)| out.add_category(name, color)),
            out,
            threads: FxHashMap::default(),
            frames: FxHashMap::default(),
            stacks: FxHashMap::default(),
        }
    }

    fn add_threads(&mut self) {
        let selection = self.selection;
        for (process, entries) in selection.processes() {
            let (name, start) =
                (words::process_name(process), at(process.start_ns.max(selection.time_ns.start)));
            let handle = self.out.add_process(&name, process.pid, start);
            if let Some(end) = process.end_ns {
                self.out.set_process_end_time(handle, at(end));
            }
            for (number, (id, _)) in by_thread(entries).enumerate() {
                let thread = &selection.profile.threads[id];
                // The viewer calls a main thread by its process's name.
                let is_main =
                    number == 0 && (thread.name.is_empty() || thread.name == process.name);
                let handle = self.out.add_thread(handle, thread.tid, start, is_main);
                if !thread.name.is_empty() {
                    self.out.set_thread_name(handle, &printable(&thread.name));
                }
                self.threads.insert(id, handle);
            }
        }
    }

    fn add_span(&mut self, span: &Span) -> io::Result<()> {
        let selection = self.selection;
        let (count, start) = (selection.count_of(span), selection.round_ns(span.first_round));
        let Some(&thread) = self.threads.get(&span.thread).filter(|_| count > 0) else {
            return Ok(());
        };
        let stack = self.stack(thread, span.stack, Kind::Waiting);
        let piece = (selection.duration_ns() / selection.sample_ns)
            .div_ceil(PIECES)
            .max(count.div_ceil(PIECES));
        let mut done = 0;
        while done < count {
            let weight = piece.min(count - done);
            let time = at(start.saturating_add(done.saturating_mul(selection.sample_ns)));
            done += weight;
            let weight = i32::try_from(weight).map_err(|_| {
                io::Error::other("the run is too long for this format; use --from and --to")
            })?;
            self.out.add_sample(thread, time, stack, CpuDelta::ZERO, weight);
        }
        Ok(())
    }

    fn stack(&mut self, thread: ThreadHandle, stack: StackId, kind: Kind) -> Option<StackHandle> {
        *self.stacks.entry((thread, stack, kind)).or_insert_with(|| {
            let mut path = Vec::new();
            self.functions.of_stack(stack, &mut path);
            path.into_iter().fold(None, |caller, id| {
                let frame = *self.frames.entry((thread, id, kind)).or_insert_with(|| {
                    let (function, [user, kernel, waiting, idle]) =
                        (&self.functions[id], self.categories);
                    let category = match kind {
                        Kind::Running if function.is_kernel => kernel,
                        Kind::Running => user,
                        Kind::Waiting => waiting,
                        Kind::Idle => idle,
                    };
                    let frame = Frame::Label(self.out.intern_string(&function.name));
                    let info = FrameInfo {
                        frame,
                        category_pair: category.into(),
                        flags: FrameFlags::empty(),
                    };
                    self.out.intern_frame(thread, info)
                });
                Some(self.out.intern_stack(thread, caller, frame))
            })
        })
    }
}
