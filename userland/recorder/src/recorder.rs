//! Events in, a profile out.

use crate::{
    Rate, Settings,
    catalog::Catalog,
    kernel::KernelFrames,
    mapped::MappedImages,
    rates::{self, Lateness},
    user::{LiveProcess, Pieces, UserCode},
};
use rustc_hash::FxHashMap;
use sample_capture::{Config, Event, Process, ProcessKey, Snapshot, System, Target, User};
use sample_namer::{Debuginfod, Namers, Options};
use sample_profile::{
    Builder, FrameId, Profile, Run, Sample, StackId, ThreadId, Truncation, nanoseconds,
};
use sample_unwind::{Thread, Unwinder};
use std::time::UNIX_EPOCH;

/// How far a run goes between moves of its window.
const WINDOW_STEP_NS: u64 = 1_000_000_000;

/// Builds the profile of one run. Each stack copy is unwound as it comes, and is not kept.
pub struct Recorder {
    catalog: Catalog,
    mapped: MappedImages,
    kernel: KernelFrames,
    unwinder: Unwinder<FrameId>,
    processes: FxHashMap<ProcessKey, LiveProcess>,
    next_code_id: u32,
    /// The image for the generated code of the last process with each pid, until it is named.
    generated: FxHashMap<u32, u64>,
    lateness: Vec<Lateness>,
    window_ns: Option<u64>,
    next_window_step_ns: u64,
}

impl Recorder {
    /// Begins the profile of a run on `system` that was started with `config`.
    pub fn new(system: &System, config: &Config, settings: Settings) -> Self {
        let run = Run {
            os: system.os.clone(),
            host: system.host.clone(),
            release: system.release.clone(),
            machine: system.machine.clone(),
            cpus: system.cpus.clone(),
            started_unix_ns: system.started.duration_since(UNIX_EPOCH).map_or(0, nanoseconds),
            interval_ns: nanoseconds(config.interval),
            probes: config.probes.clone(),
            stack_bytes: config.stack_bytes,
            whole_system: config.target == Target::System,
        };
        let lateness = vec![Lateness::default(); run.timers()];
        let (debug_dirs, debuginfod) =
            (settings.debug_dirs.clone(), Debuginfod::from_environment());
        let files = Namers::new(Options { debug_dirs, debuginfod, ..Options::default() });
        let mut catalog = Catalog::new(Builder::new(run), files, &settings);
        Self {
            kernel: KernelFrames::new(system, &mut catalog),
            catalog,
            mapped: MappedImages::default(),
            unwinder: Unwinder::default(),
            processes: FxHashMap::default(),
            next_code_id: 0,
            generated: FxHashMap::default(),
            lateness,
            window_ns: settings.window.map(nanoseconds),
            next_window_step_ns: 0,
        }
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
                self.builder().sample(Sample {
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
                self.catalog.builder.begin_wait(thread, stack, waiting.wait, round, time, waited);
            }
            Event::WaitEnded { process, tid, end_round } => {
                self.builder().end_wait(process.0, tid, end_round);
            }
            Event::Process(process) => self.process(process),
            Event::ProcessGone(key) => self.process_gone(key),
            Event::KernelImage(image) => self.kernel.load(image, &mut self.catalog),
            Event::Rounds(complete) => self.builder().rounds(complete),
            Event::Counts(counts) => self.builder().counts(counts.clone()),
            Event::Notice(line) => self.builder().notice(line),
        }
    }

    /// Moves the window on, takes in names and frees what is no longer needed. Call it a few
    /// times a second.
    pub fn upkeep(&mut self) {
        self.catalog.files.let_go();
        let in_use = self.processes.values().flat_map(|it| it.images.iter().flatten().copied());
        if self.mapped.retire_unused(self.profile().time_ns.end, in_use, &mut self.catalog) {
            self.unwinder.forget();
        }
        self.catalog.upkeep();
        self.generated.retain(|_, serial| self.catalog.has(*serial));

        let now = self.profile().time_ns.end;
        if let Some(window_ns) = self.window_ns.filter(|_| now >= self.next_window_step_ns) {
            self.next_window_step_ns = now.saturating_add(WINDOW_STEP_NS);
            if self.builder().keep_last(window_ns) {
                self.catalog.find_rows_again();
                self.unwinder.forget();
                self.kernel.forget();
            }
        }
    }

    /// The profile so far, for a [`CaptureFile`](sample_profile::CaptureFile) to take from.
    pub fn builder(&mut self) -> &mut Builder {
        &mut self.catalog.builder
    }

    /// The profile so far. Its frames may still lack their names.
    pub fn profile(&self) -> &Profile {
        self.catalog.builder.profile()
    }

    /// How well each timer has kept its schedule.
    pub fn rates(&self) -> Vec<Rate> {
        rates::rates(self.profile(), &self.lateness)
    }

    /// Names every frame so far, in the detail that the settings ask for.
    pub fn name_all(&mut self) {
        self.catalog.name_all();
    }

    /// A named copy of the last [`Settings::window`] of the run, or of all of it.
    pub fn window(&mut self) -> Profile {
        self.name_all();
        self.catalog.builder.window(self.window_ns.unwrap_or(u64::MAX))
    }

    /// The named profile.
    pub fn finish(mut self) -> Profile {
        self.name_all();
        self.catalog.builder.finish()
    }

    fn process(&mut self, process: &Process) {
        let live = self.processes.entry(process.key).or_default();
        live.pid = process.pid;
        live.perf_map.clone_from(&process.perf_map);
        // A perf map goes by pid, so a new program with that pid takes it over.
        if let Some(&earlier) = self.generated.get(&process.pid)
            && live.generated != Some(earlier)
        {
            self.catalog.stop_rereading(earlier);
        }
        let row = sample_profile::Process {
            parent: process.parent,
            path: process.path.as_ref().map(|path| path.to_string_lossy().into_owned()),
            jail: process.jail.clone(),
            is_kernel: process.is_kernel,
            ..sample_profile::Process::new(process.pid, String::from_utf8_lossy(&process.name))
        };
        self.builder().process(process.key.0, row);
    }

    fn process_gone(&mut self, key: ProcessKey) {
        self.mapped.may_be_unused = true;
        if let Some(serial) = self.processes.remove(&key).and_then(|gone| gone.generated) {
            self.catalog.retire(serial);
        }
        self.builder().process_gone(key.0);
    }

    #[inline]
    fn snapshot(&mut self, snapshot: &Snapshot<'_>) -> (ThreadId, StackId) {
        let Self { catalog, mapped, unwinder, .. } = self;
        let (user, truncation) = match &snapshot.user {
            User::None => (&[][..], None),
            User::Unavailable => (&[][..], Some(Truncation::NoUserState)),
            User::Unsampled => (&[][..], Some(Truncation::NoTick)),
            User::State(state) => {
                let (process, space) =
                    (self.processes.entry(snapshot.process).or_default(), state.address_space);
                let id = process.code_id(space).unwrap_or_else(|| {
                    self.next_code_id = self.next_code_id.wrapping_add(1);
                    process.enter(snapshot.process, (space, self.next_code_id), mapped, catalog);
                    self.next_code_id
                });
                let had_generated = process.generated.is_some();
                let thread = Thread::new(state.isa, state.registers, state.in_syscall)
                    .with_frame_chain(state.frame_chain);
                let mut code = UserCode { id, space, process, mapped, catalog };
                let (frames, end) = unwinder.unwind(thread, &Pieces(state), &mut code);
                if let Some(serial) = process.generated.filter(|_| !had_generated) {
                    self.generated.insert(process.pid, serial);
                }
                (frames, end.truncation())
            }
        };
        let kernel = self.kernel.frames(snapshot.kernel, catalog);
        let stack = catalog.builder.stack(user, truncation, kernel, snapshot.kernel_truncated);
        (catalog.builder.thread(snapshot.process.0, snapshot.tid, snapshot.thread_name), stack)
    }
}
