//! Building a profile as a run goes on.

use crate::{
    CallId, Counts, Frame, FrameId, Function, Image, ImageId, Location, LocationId, MAX_DEPTH,
    MAX_INLINE_DEPTH, Mapping, NameId, Process, ProcessId, Profile, Run, Sample, SourceLine, Span,
    Stack, StackId, Thread, ThreadId, TimerCounts, Truncation, Wait, WaitId, chains::RecentChains,
    index::Index, window::Window,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// The most mappings kept for one process; later ones are left out of its list.
const MAX_MAPPINGS: usize = 16_384;
/// The most notices kept; past it, one more says that some were left out.
const MAX_NOTICES: usize = 1_000;
/// The longest name kept, in bytes.
const MAX_NAME_BYTES: usize = 64 * 1024;

/// Collects a run into a [`Profile`]. Equal names, images, locations, frames, stacks and waits
/// are stored once.
///
/// The caller tells processes apart by a key of its own choosing, which it never reuses.
#[derive(Debug)]
pub struct Builder {
    pub(crate) profile: Profile,
    pub(crate) indexes: Indexes,
    pub(crate) live: FxHashMap<u64, LiveProcess>,
    pub(crate) open: FxHashMap<ThreadId, Span>,
    pub(crate) unwritten: Unwritten,
    pub(crate) window: Option<Window>,
    pub(crate) recent_chains: RecentChains,
}

#[derive(Debug, Default)]
pub(crate) struct Indexes {
    pub names: Index<NameId>,
    pub images: Index<ImageId>,
    pub locations: Index<LocationId>,
    pub frames: Index<FrameId>,
    pub calls: Index<CallId>,
    pub stacks: Index<StackId>,
    pub waits: Index<WaitId>,
}

#[derive(Debug)]
pub(crate) struct LiveProcess {
    pub id: ProcessId,
    pub threads: FxHashMap<u32, ThreadId>,
}

/// Rows that changed, and waits that began, since a writer last took them.
#[derive(Debug, Default)]
pub(crate) struct Unwritten {
    pub images: FxHashSet<ImageId>,
    pub locations: FxHashSet<LocationId>,
    pub processes: FxHashSet<ProcessId>,
    pub threads: FxHashSet<ThreadId>,
    pub waits: FxHashSet<ThreadId>,
}

impl Builder {
    /// Begins an empty profile.
    pub fn new(mut run: Run) -> Self {
        run.interval_ns = run.interval_ns.max(1);
        for probe in &mut run.probes {
            probe.interval_ns = probe.interval_ns.max(1);
        }
        let counts =
            Counts { timers: vec![TimerCounts::default(); run.timers()], ..Counts::default() };
        Self {
            profile: Profile { run, counts, ..Profile::default() },
            indexes: Indexes::default(),
            live: FxHashMap::default(),
            open: FxHashMap::default(),
            unwritten: Unwritten::default(),
            window: None,
            recent_chains: RecentChains::default(),
        }
    }

    /// The tables so far. Its samples and spans are those that no writer has taken.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The id of the name of a function or source file.
    pub fn name(&mut self, name: &str) -> NameId {
        let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        self.indexes.names.intern_with(&mut self.profile.names, name, || name.into())
    }

    /// The id of an image.
    pub fn image(&mut self, image: Image) -> ImageId {
        self.indexes.images.intern(&mut self.profile.images, &image)
    }

    /// Gives an image its build id after the fact, even if it has been written.
    pub fn set_build_id(&mut self, id: ImageId, build_id: &[u8]) {
        self.profile.images[id].build_id = build_id.to_vec();
        self.unwritten.images.insert(id);
    }

    /// The id of a place in an image.
    pub fn location(&mut self, mut location: Location) -> LocationId {
        limit_inline_depth(&mut location.source);
        self.indexes.locations.intern(&mut self.profile.locations, &location)
    }

    /// Names a location after the fact, even if it has been written.
    pub fn rename_location(
        &mut self,
        id: LocationId,
        function: Function,
        mut source: Vec<SourceLine>,
    ) {
        limit_inline_depth(&mut source);
        let location = &mut self.profile.locations[id];
        if location.function != function || location.source != source {
            (location.function, location.source) = (function, source);
            self.unwritten.locations.insert(id);
        }
    }

    /// The id of a location at an address.
    pub fn frame(&mut self, address: u64, location: LocationId) -> FrameId {
        self.indexes.frames.intern(&mut self.profile.frames, &Frame { address, location })
    }

    /// The id of a stack. Both halves run innermost first, and either may be empty.
    pub fn stack(
        &mut self,
        user: &[FrameId],
        truncation: Option<Truncation>,
        kernel: &[FrameId],
        kernel_truncated: bool,
    ) -> StackId {
        let recent = &mut self.recent_chains;
        let (index, calls) = (&mut self.indexes.calls, &mut self.profile.calls);
        let stack = Stack {
            user: recent.intern(index, calls, user),
            kernel: recent.intern(index, calls, kernel),
            truncation: (user.len() > MAX_DEPTH).then_some(Truncation::DepthLimit).or(truncation),
            kernel_truncated: kernel_truncated || kernel.len() > MAX_DEPTH,
        };
        self.indexes.stacks.intern(&mut self.profile.stacks, &stack)
    }

    /// Describes the process `key`, or corrects its description.
    pub fn process(&mut self, key: u64, mut process: Process) {
        let id = self.live_process(key).id;
        let known = &mut self.profile.processes[id];
        (process.start_ns, process.end_ns) = (known.start_ns, None);
        process.mappings = std::mem::take(&mut known.mappings);
        *known = process;
        self.unwritten.processes.insert(id);
    }

    /// Adds to the mapped files of the process `key`, unless the mapping is already there.
    pub fn mapping(&mut self, key: u64, mapping: Mapping) {
        let id = self.live_process(key).id;
        let mappings = &mut self.profile.processes[id].mappings;
        if let Err(place) = mappings.binary_search(&mapping)
            && mappings.len() < MAX_MAPPINGS
        {
            mappings.insert(place, mapping);
            self.unwritten.processes.insert(id);
        }
    }

    /// Notes that the process `key` has exited or run another program. Its waits end.
    pub fn process_gone(&mut self, key: u64) {
        let Some(gone) = self.live.remove(&key) else { return };
        for thread in gone.threads.into_values() {
            self.close_wait(thread, self.profile.rounds.end);
        }
        self.profile.processes[gone.id].end_ns = Some(self.profile.time_ns.end);
        self.unwritten.processes.insert(gone.id);
    }

    /// The id of a thread of the process `key`. The thread takes `name` if that is new.
    pub fn thread(&mut self, key: u64, tid: u32, name: &[u8]) -> ThreadId {
        let Some(id) = self.find_thread(key, tid) else {
            let process = self.live_process(key).id;
            let name = String::from_utf8_lossy(name).into_owned();
            let id = self.profile.threads.push(Thread { process, tid, name });
            self.live_process(key).threads.insert(tid, id);
            return id;
        };
        let known = &mut self.profile.threads[id].name;
        if known.as_bytes() != name && *known != String::from_utf8_lossy(name) {
            *known = String::from_utf8_lossy(name).into_owned();
            self.unwritten.threads.insert(id);
        }
        id
    }

    /// Adds a thread seen on a CPU.
    #[inline]
    pub fn sample(&mut self, sample: Sample) {
        self.advance(sample.time_ns.saturating_add(1));
        self.profile.samples.push(sample);
    }

    /// Begins a wait that counts from `first_round` until it is ended or the profile is.
    /// It was seen at `time_ns`, when it had lasted `waited_ns`.
    pub fn begin_wait(
        &mut self,
        thread: ThreadId,
        stack: StackId,
        wait: &Wait,
        first_round: u64,
        time_ns: u64,
        waited_ns: Option<u64>,
    ) {
        self.close_wait(thread, first_round);
        let signed = |ns: u64| i64::try_from(ns).unwrap_or(i64::MAX);
        let span = Span {
            thread,
            stack,
            wait: self.indexes.waits.intern(&mut self.profile.waits, wait),
            first_round,
            end_round: u64::MAX,
            since_ns: signed(time_ns) - signed(waited_ns.unwrap_or(0)),
            since_is_known: waited_ns.is_some(),
        };
        self.open.insert(thread, span);
        self.unwritten.waits.insert(thread);
    }

    /// Ends a thread's wait, if it has one. `end_round` is the first in which it does not count.
    pub fn end_wait(&mut self, key: u64, tid: u32, end_round: u64) {
        if let Some(thread) = self.find_thread(key, tid) {
            self.close_wait(thread, end_round);
            self.rounds(end_round);
        }
    }

    /// The waits that have not ended, in no order.
    pub fn open_waits(&self) -> impl Iterator<Item = &Span> {
        self.open.values()
    }

    /// Notes that this many rounds are complete.
    pub fn rounds(&mut self, complete: u64) {
        self.profile.rounds.end = self.profile.rounds.end.max(complete);
        self.advance(complete.saturating_mul(self.profile.run.interval_ns));
    }

    /// Extends the profile to `time_ns`. Samples and rounds extend it by themselves.
    #[inline]
    pub fn advance(&mut self, time_ns: u64) {
        self.profile.time_ns.end = self.profile.time_ns.end.max(time_ns);
    }

    /// Replaces the totals.
    pub fn counts(&mut self, mut counts: Counts) {
        counts.timers.resize(self.profile.run.timers(), TimerCounts::default());
        if let Some(window) = &mut self.window {
            window.history.push_back((self.profile.time_ns.end, counts.clone()));
        }
        self.profile.counts = counts;
    }

    /// Adds a line for the reader of the report, unless it is already there.
    pub fn notice(&mut self, line: &str) {
        let notices = &mut self.profile.notices;
        let line = if notices.len() < MAX_NOTICES { line } else { "more notices were left out" };
        if !notices.iter().any(|known| known == line) {
            notices.push(line.to_owned());
        }
    }

    /// Ends the waits that are still open, and gives the profile.
    pub fn finish(mut self) -> Profile {
        self.profile.close(self.open.into_values());
        self.profile
    }

    fn live_process(&mut self, key: u64) -> &mut LiveProcess {
        self.live.entry(key).or_insert_with(|| {
            let process = Process { start_ns: self.profile.time_ns.end, ..Process::default() };
            LiveProcess { id: self.profile.processes.push(process), threads: FxHashMap::default() }
        })
    }

    fn find_thread(&self, key: u64, tid: u32) -> Option<ThreadId> {
        self.live.get(&key)?.threads.get(&tid).copied()
    }

    fn close_wait(&mut self, thread: ThreadId, end_round: u64) {
        if let Some(span) = self.open.remove(&thread) {
            // An empty span is kept too: a file may have been told that it began.
            self.profile.spans.push(Span { end_round: end_round.max(span.first_round), ..span });
        }
    }
}

fn limit_inline_depth(source: &mut Vec<SourceLine>) {
    source.drain(..source.len().saturating_sub(MAX_INLINE_DEPTH));
}
