//! Events in, segments out.

use crate::{
    catalog::Catalog,
    kernel::KernelFrames,
    lessons::{Lessons, stand},
    locks::{LIBRARY_DEPTH, Locks},
    mapped::MappedImages,
    naming::{NamingProgress, NamingThread, Order},
    outlet::{self, Outlet, Pieces},
    rates::{self, Lateness, Rate},
    repeats::{Addresses, Repeats},
    settings::{Cutting, Naming, Settings},
    user::{LiveProcess, StackCopy},
};
use rustc_hash::FxHashMap;
use sample_capture::{
    Config, Event, Process, ProcessKey, Snapshot, Step, System, Target, User, Wait, Waiting,
};
use sample_namer::{Debuginfod, Namers, Options};
use sample_profile::{
    Builder, FrameId, Profile, Run, Sample, StackId, ThreadId, Truncation, nanoseconds,
};
use sample_symbols::Detail;
use sample_unwind::{Thread, Unwinder};
use std::{borrow::Cow, io, sync::mpsc, time::UNIX_EPOCH};

/// The reason of a run's last cut.
pub const RUN_ENDED: &str = "the run ended";

/// The segments of a window are half as long as it is, but for this.
const SHORTEST_SEGMENT_NS: u64 = 5_000_000_000;

/// Builds the segments of one run. Each stack copy is unwound as it comes, and is not kept.
pub struct Recorder {
    catalog: Catalog,
    mapped: MappedImages,
    kernel: KernelFrames,
    unwinder: Unwinder<FrameId>,
    lessons: Lessons,
    repeats: Repeats,
    processes: FxHashMap<ProcessKey, LiveProcess>,
    next_code_id: u32,
    /// The innermost user frames of the last snapshot.
    innermost: Vec<FrameId>,
    /// Room for all of them, while the unwinder does other work.
    copied: Vec<FrameId>,
    /// The image for the generated code of the last process with each pid, until it is named.
    generated: FxHashMap<u32, u64>,
    lateness: Vec<Lateness>,
    cutting: Cutting,
    segment_began_ns: u64,
    outlet: Outlet,
    orders: mpsc::Sender<Order>,
    naming: NamingProgress,
}

impl Recorder {
    /// Begins to record a run on `system` that was started with `config`. It fails only if there
    /// can be no thread for the naming.
    pub fn new(system: &System, config: &Config, settings: Settings) -> io::Result<(Self, Pieces)> {
        let run = Run {
            os: system.os.clone(),
            host: system.host.clone(),
            release: system.release.clone(),
            machine: system.machine.clone(),
            cpus: system.cpus.clone(),
            started_unix_ns: system.started.duration_since(UNIX_EPOCH).map_or(0, nanoseconds),
            clock_shift_ns: 0,
            interval_ns: nanoseconds(config.interval),
            probes: config.probes.clone(),
            stack_bytes: config.stack_bytes,
            whole_system: config.target == Target::System,
            wakers: config.wakers,
            running_only: config.running_only,
            command: settings.command,
            window_ns: settings.cutting.window().map(nanoseconds),
        };
        let lateness = vec![Lateness::default(); run.timers()];
        let (debug_dirs, debuginfod) = (settings.debug_dirs, Debuginfod::from_environment());
        let names_only = settings.naming != Naming::Lines;
        let files =
            Namers::new(Options { debug_dirs, debuginfod, names_only, ..Options::default() });
        if settings.name_early {
            files.start_now();
        }
        let ((outlet, pieces), naming) = (outlet::channel(), NamingProgress::default());
        let thread = NamingThread {
            files: files.clone(),
            detail: if names_only { Detail::Names } else { Detail::Lines },
            name_early: settings.name_early,
            outlet: outlet.clone(),
            progress: naming.clone(),
            notices: Default::default(),
        };
        let mut catalog = Catalog::new(Builder::new(run), files, settings.naming != Naming::None);
        let recorder = Self {
            kernel: KernelFrames::new(system, &mut catalog),
            catalog,
            mapped: MappedImages::default(),
            unwinder: Unwinder::default(),
            lessons: Lessons::default(),
            repeats: Repeats::default(),
            processes: FxHashMap::default(),
            next_code_id: 0,
            innermost: Vec::new(),
            copied: Vec::new(),
            generated: FxHashMap::default(),
            lateness,
            cutting: settings.cutting,
            segment_began_ns: 0,
            outlet,
            orders: thread.spawn()?,
            naming,
        };
        Ok((recorder, pieces))
    }

    /// Takes in the run's next event.
    pub fn event(&mut self, event: Event<'_>) {
        match event {
            Event::Running(running) => {
                let (thread, stack) = self.snapshot(&running.snapshot);
                let (probe, lateness_ns) = (running.probe, running.lateness_ns);
                if let Some((ns, all)) = lateness_ns.zip(self.lateness.get_mut(usize::from(probe)))
                {
                    all.add(ns);
                }
                let (time_ns, cpu, mode) = (running.snapshot.time, running.cpu, running.mode);
                let spin = running.spin.map(|wait| self.builder().wait(wait));
                self.builder().sample(Sample {
                    spin,
                    time_ns,
                    thread,
                    stack,
                    probe,
                    cpu,
                    mode,
                    lateness_ns,
                });
            }
            Event::Waiting(waiting) => {
                let (thread, stack) = self.snapshot(&waiting.snapshot);
                let (round, time, waited) =
                    (waiting.first_round, waiting.snapshot.time, waiting.waited_ns);
                let wait = self.complete(waiting);
                self.catalog.builder.begin_wait(thread, stack, &wait, round, time, waited);
            }
            Event::WaitEnded { process, tid, end_round, waker } => {
                if let Some(waker) = waker {
                    self.builder().woken(process.0, tid, waker);
                }
                self.builder().end_wait(process.0, tid, end_round);
            }
            Event::Process(process) => self.process(process),
            Event::ProcessGone { key, ended } => self.process_gone(key, ended),
            Event::KernelImage(image) => {
                self.kernel.load(image, &mut self.catalog);
                self.repeats.forget();
            }
            Event::KernelFunction(it) => self.kernel.load_function(it, &mut self.catalog),
            Event::Rounds(complete) => self.builder().rounds(complete),
            Event::Counts(counts) => self.builder().counts(counts.clone()),
            Event::Notice(line) => self.builder().notice(line),
        }
    }

    /// Takes the unwind steps that the source has missed.
    pub fn lessons(&mut self) -> Vec<Step> {
        std::mem::take(&mut self.lessons.due)
    }

    /// Frees what is no longer needed. Call it a few times a second.
    pub fn upkeep(&mut self) {
        self.catalog.files.let_go();
        let in_use = self.processes.values().flat_map(|it| it.images.iter().flatten().copied());
        if self.mapped.retire_unused(self.profile().time_ns.end, in_use, &mut self.catalog) {
            self.unwinder.forget();
            self.repeats.forget();
        }
        self.generated.retain(|_, serial| self.catalog.has(*serial));
    }

    /// Sends out what is new as a piece, and ends the segment if that is due. Call it once a
    /// second.
    pub fn deliver(&mut self) {
        let age_ns = self.profile().time_ns.end - self.segment_began_ns;
        let longest_ns = match self.cutting {
            Cutting::Never | Cutting::BySize => u64::MAX,
            Cutting::Often => SHORTEST_SEGMENT_NS,
            Cutting::ForWindow(window) => (nanoseconds(window) / 2).max(SHORTEST_SEGMENT_NS),
        };
        let is_ripe = self.cutting != Cutting::Never && self.catalog.builder.is_ripe();
        self.send(is_ripe || age_ns >= longest_ns, None);
    }

    /// Ends the segment, so that its final names are sought now. Its last samples carry `reason`.
    pub fn cut(&mut self, reason: Option<String>) {
        self.send(true, reason);
    }

    /// Ends the last segment. The naming goes on until the pieces end.
    pub fn finish(mut self) {
        let Lessons { walked, copied, .. } = self.lessons;
        log::debug!("user stacks: {walked} walked by the kernel, {copied} copied");
        self.cut(Some(RUN_ENDED.into()));
    }

    fn send(&mut self, ends_segment: bool, reason: Option<String>) {
        for warning in self.catalog.files.take_warnings() {
            self.catalog.file_notice(warning);
        }
        self.lessons.forget();
        let (order, builder) = (self.catalog.order(ends_segment), self.builder());
        let piece = if ends_segment { builder.next_segment() } else { builder.piece() };
        // A place must be out before its name. With nobody to take them, neither matters.
        self.outlet.send(piece.wanted_for(reason));
        let _ = self.orders.send(order);
        if ends_segment {
            self.segment_began_ns = self.profile().time_ns.end;
            self.unwinder.forget();
            self.kernel.forget();
            self.repeats.forget();
        }
    }

    /// The segment so far.
    pub fn builder(&mut self) -> &mut Builder {
        &mut self.catalog.builder
    }

    /// The segment so far, without names, and without the samples that have been sent out.
    pub fn profile(&self) -> &Profile {
        self.catalog.builder.profile()
    }

    /// About how many bytes of pieces have been sent out and not yet taken.
    pub fn backlog(&self) -> usize {
        self.outlet.backlog()
    }

    /// A view of the naming, which outlasts the recorder.
    pub fn naming(&self) -> NamingProgress {
        self.naming.clone()
    }

    /// How well each timer has kept its schedule.
    pub fn rates(&self) -> Vec<Rate> {
        rates::rates(&self.profile().run, self.catalog.builder.totals(), &self.lateness)
    }

    fn process(&mut self, process: &Process) {
        let live = self.processes.entry(process.key).or_default();
        live.pid = process.pid;
        if live.jit_writers != process.jit_writers {
            live.jit_writers.clone_from(&process.jit_writers);
            live.list_jit_names(&mut self.catalog);
        }
        // A perf map goes by pid, so a new program with that pid takes it over.
        if let Some(&earlier) = self.generated.get(&process.pid)
            && live.generated != Some(earlier)
        {
            self.catalog.stop_rereading(earlier);
        }
        let row = sample_profile::Process {
            parent: process.parent,
            path: process.path.as_ref().map(|path| path.to_string_lossy().into_owned()),
            command: process.command.clone(),
            is_followed: process.is_followed,
            jail: process.jail.clone(),
            is_kernel: process.is_kernel,
            ..sample_profile::Process::new(process.pid, String::from_utf8_lossy(&process.name))
        };
        self.builder().process(process.key.0, row);
    }

    fn process_gone(&mut self, key: ProcessKey, ended: Option<u64>) {
        self.mapped.may_be_unused = true;
        if let Some(serial) = self.processes.remove(&key).and_then(|gone| gone.generated) {
            self.catalog.retire(serial);
        }
        self.builder().process_gone(key.0, ended);
    }

    /// A wait with what the last snapshot's frames and its program's symbols add.
    fn complete<'w>(&mut self, waiting: &Waiting<'w>) -> Cow<'w, Wait> {
        let (mapped, catalog) = (&mut self.mapped, &mut self.catalog);
        let mut wait = Cow::Borrowed(waiting.wait);
        if wait.channel != 0 || wait.blocker.as_ref().is_some_and(|it| it.address != 0) {
            let process = self.processes.entry(waiting.snapshot.process).or_default();
            Locks { process, mapped, catalog }.complete(
                wait.to_mut(),
                &self.innermost,
                waiting.memory,
            );
        }
        wait
    }

    #[inline]
    fn snapshot(&mut self, snapshot: &Snapshot<'_>) -> (ThreadId, StackId) {
        let Snapshot { kernel, kernel_truncated, .. } = *snapshot;
        let stack = if let User::Walked(walked) = &snapshot.user {
            self.lessons.walked += 1;
            let (space, user) = (walked.address_space.id(), walked.addresses);
            let key = Addresses { space, user, kernel, kernel_truncated };
            let repeat = self.repeats.slot(key);
            if let Some(stack) = repeat.get(key) {
                self.innermost.clone_from(&repeat.innermost);
                stack
            } else {
                let stack = self.stack(snapshot);
                self.repeats.slot(key).set(key, stack, &self.innermost);
                stack
            }
        } else {
            self.stack(snapshot)
        };
        (self.builder().thread(snapshot.process.0, snapshot.tid, snapshot.thread_name), stack)
    }

    #[inline(never)]
    fn stack(&mut self, snapshot: &Snapshot<'_>) -> StackId {
        let Self { catalog, mapped, unwinder, processes, next_code_id, .. } = self;
        let key = snapshot.process;
        let (user, truncation) = match &snapshot.user {
            User::None => (&[][..], None),
            User::Unavailable => (&[][..], Some(Truncation::NoUserState)),
            User::Unsampled => (&[][..], Some(Truncation::NoTick)),
            User::Walked(walked) => {
                let (process, space) = (processes.entry(key).or_default(), walked.address_space);
                let mut code = process.code(key, (space, next_code_id), mapped, catalog);
                let stands = walked.addresses.iter().map(|&it| stand(u64::from_ne_bytes(it)));
                (unwinder.frames_at(walked.isa, stands, &mut code), None)
            }
            User::State(state) => {
                let (process, space) = (processes.entry(key).or_default(), state.address_space);
                self.lessons.copied += 1;
                let had_generated = process.generated.is_some();
                let mut code = process.code(key, (space, next_code_id), mapped, catalog);
                let thread = Thread::new(state.isa, state.registers, state.in_syscall)
                    .with_frame_chain(state.frame_chain);
                let (mut frames, end) = unwinder.unwind(thread, &StackCopy(state), &mut code);
                if let Some(missed) = state.missed_step {
                    frames.clone_into(&mut self.copied);
                    frames = &self.copied;
                    self.lessons.note((missed, state.isa), frames, unwinder, &mut code);
                }
                code.note_end(state.registers.pc, end.truncation());
                if let Some(serial) = process.generated.filter(|_| !had_generated) {
                    self.generated.insert(process.pid, serial);
                }
                (frames, end.truncation())
            }
        };
        self.innermost.clear();
        self.innermost.extend(user.iter().take(LIBRARY_DEPTH));
        let kernel = self.kernel.frames(snapshot.kernel, catalog);
        catalog.builder.stack(user, truncation, kernel, snapshot.kernel_truncated)
    }
}
