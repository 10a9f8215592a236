//! Building a profile as a run goes on, and cutting it into segments.

use crate::{
    Counts, Frame, FrameId, Image, ImageId, Location, LocationId, MAX_DEPTH, MAX_MAPPINGS, Mapping,
    NameId, Piece, Process, ProcessId, Profile, Run, Sample, Span, Stack, StackId, Thread,
    ThreadId, TimerCounts, Truncation, Wait, WaitId, Waker, chains::RecentChains, import::Importer,
    piece::Progress, tables::Tables,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::mem;

/// A segment is ripe once it has this many rows of its own for each that the next would repeat.
/// That bounds what the repeats add to a file.
const OWN_PER_REPEATED: usize = 24;
/// A segment with fewer rows of its own is never ripe, and one with more tables always is.
const FEWEST_ROWS: usize = 1 << 15;
const MOST_TABLE_ROWS: usize = 1 << 21;
/// A process with its mappings takes as much room as about this many other rows.
const PROCESS_ROWS: usize = 16;

/// Collects a run into a [`Profile`]. Equal names, images, locations, frames, stacks and waits
/// are stored once.
///
/// The caller tells processes apart by a key of its own choosing, which it never reuses.
#[derive(Debug)]
pub struct Builder {
    tables: Tables,
    live: FxHashMap<u64, LiveProcess>,
    open: FxHashMap<ThreadId, Span>,
    recent_chains: RecentChains,
    /// The last answer of [`Self::thread`], after its key and tid.
    last_thread: Option<(u64, u32, ThreadId)>,
    segment: u32,
    progress: Progress,
    /// The threads whose waits began since the last piece.
    begun: FxHashSet<ThreadId>,
    /// How many samples and spans the segment's pieces have taken.
    handed_out: usize,
    processes_so_far: u64,
    /// The rounds in which every open wait is known to count.
    complete_rounds: u64,
    /// The run's totals now, and when the segment began.
    totals: Counts,
    totals_before: Counts,
}

#[derive(Debug)]
struct LiveProcess {
    id: ProcessId,
    threads: FxHashMap<u32, ThreadId>,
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
            tables: Tables::new(Profile { run, counts: counts.clone(), ..Profile::default() }),
            live: FxHashMap::default(),
            open: FxHashMap::default(),
            recent_chains: RecentChains::default(),
            last_thread: None,
            segment: 0,
            progress: Progress::default(),
            begun: FxHashSet::default(),
            handed_out: 0,
            processes_so_far: 0,
            complete_rounds: 0,
            totals: counts.clone(),
            totals_before: counts,
        }
    }

    /// The segment so far. Its samples and spans are those that no piece has taken.
    pub fn profile(&self) -> &Profile {
        &self.tables.profile
    }

    /// The id of the name of a function or source file.
    pub fn name(&mut self, name: &str) -> NameId {
        self.tables.name(name)
    }

    /// The id of an image. It replaces an earlier one with its serial number.
    pub fn image(&mut self, image: Image) -> ImageId {
        let (id, has_changed) = self.tables.image(&image);
        self.progress.images.extend(has_changed.then_some(id));
        id
    }

    /// The id of a place in an image.
    pub fn location(&mut self, location: Location) -> LocationId {
        self.tables.location(location)
    }

    /// The id of a location at an address.
    pub fn frame(&mut self, address: u64, location: LocationId) -> FrameId {
        self.tables.frame(Frame { address, location })
    }

    /// The id of a wait.
    pub fn wait(&mut self, wait: &Wait) -> WaitId {
        self.tables.wait(wait)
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
        let (index, calls) = (&mut self.tables.calls, &mut self.tables.profile.calls);
        let stack = Stack {
            user: recent.intern(index, calls, user),
            kernel: recent.intern(index, calls, kernel),
            truncation: (user.len() > MAX_DEPTH).then_some(Truncation::DepthLimit).or(truncation),
            kernel_truncated: kernel_truncated || kernel.len() > MAX_DEPTH,
        };
        self.tables.stack(stack)
    }

    /// Describes the process `key`, or corrects its description.
    pub fn process(&mut self, key: u64, mut process: Process) {
        let id = self.live_process(key).id;
        let known = &mut self.tables.profile.processes[id];
        (process.serial, process.start_ns, process.end_ns) = (known.serial, known.start_ns, None);
        process.mappings = mem::take(&mut known.mappings);
        *known = process;
        self.progress.processes.push(id);
    }

    /// Adds to the mapped files of the process `key`, unless the mapping is already there.
    pub fn mapping(&mut self, key: u64, mapping: Mapping) {
        let id = self.live_process(key).id;
        let mappings = &mut self.tables.profile.processes[id].mappings;
        if let Err(place) = mappings.binary_search(&mapping)
            && mappings.len() < MAX_MAPPINGS
        {
            mappings.insert(place, mapping);
            self.progress.mappings.push((id, mapping));
        }
    }

    /// Notes that the process `key` has exited or run another program, at `ended_ns` or else just now.
    /// Its waits end.
    pub fn process_gone(&mut self, key: u64, ended_ns: Option<u64>) {
        self.last_thread = None;
        let Some(gone) = self.live.remove(&key) else { return };
        for thread in gone.threads.into_values() {
            self.close_wait(thread, self.tables.profile.rounds.end);
        }
        let Profile { processes, time_ns, .. } = &mut self.tables.profile;
        let end_ns = ended_ns.map_or(time_ns.end, |ns| ns.min(time_ns.end));
        processes[gone.id].end_ns = Some(end_ns.max(processes[gone.id].start_ns));
        self.progress.processes.push(gone.id);
    }

    /// The id of a thread of the process `key`. The thread takes `name` if that is new.
    pub fn thread(&mut self, key: u64, tid: u32, name: &[u8]) -> ThreadId {
        let Some(id) = self.find_thread(key, tid) else {
            let process = self.live_process(key).id;
            let name = String::from_utf8_lossy(name).into_owned();
            let id = self.tables.profile.threads.push(Thread { process, tid, name });
            self.live_process(key).threads.insert(tid, id);
            return id;
        };
        self.last_thread = Some((key, tid, id));
        let known = &mut self.tables.profile.threads[id].name;
        if known.as_bytes() != name && *known != String::from_utf8_lossy(name) {
            *known = String::from_utf8_lossy(name).into_owned();
            self.progress.threads.push(id);
        }
        id
    }

    /// Adds a thread seen on a CPU.
    #[inline]
    pub fn sample(&mut self, sample: Sample) {
        let time_ns = &mut self.tables.profile.time_ns;
        time_ns.start = time_ns.start.min(sample.time_ns);
        time_ns.end = time_ns.end.max(sample.time_ns.saturating_add(1));
        self.tables.profile.samples.push(sample);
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
        // After missed sweeps a wait is dated back, perhaps to before the segment began.
        let Profile { run, time_ns: covered, rounds, .. } = &mut self.tables.profile;
        rounds.start = rounds.start.min(first_round);
        covered.start = covered.start.min(first_round.saturating_mul(run.interval_ns));
        let signed = |ns: u64| i64::try_from(ns).unwrap_or(i64::MAX);
        let span = Span {
            thread,
            stack,
            wait: self.tables.wait(wait),
            first_round,
            end_round: u64::MAX,
            since_ns: signed(time_ns) - signed(waited_ns.unwrap_or(0)),
            since_is_known: waited_ns.is_some(),
            waker: None,
        };
        self.open.insert(thread, span);
        self.begun.insert(thread);
    }

    /// Says what has woken a thread. This comes before the end of its wait.
    pub fn woken(&mut self, key: u64, tid: u32, waker: Waker) {
        if let Some(span) = self.find_thread(key, tid).and_then(|id| self.open.get_mut(&id)) {
            span.waker = Some(waker);
        }
    }

    /// Ends a thread's wait, if it has one. `end_round` is the first in which it does not count.
    pub fn end_wait(&mut self, key: u64, tid: u32, end_round: u64) {
        if let Some(thread) = self.find_thread(key, tid) {
            self.close_wait(thread, end_round);
        }
        self.reach_round(end_round);
    }

    /// The waits that have not ended, in no order.
    pub fn open_waits(&self) -> impl Iterator<Item = &Span> {
        self.open.values()
    }

    /// Notes that this many rounds are complete.
    pub fn rounds(&mut self, complete: u64) {
        self.complete_rounds = self.complete_rounds.max(complete);
        self.reach_round(complete);
    }

    /// Replaces the totals of the run.
    pub fn counts(&mut self, mut totals: Counts) {
        totals.timers.resize(self.profile().run.timers(), TimerCounts::default());
        self.tables.profile.counts = totals.combine(&self.totals_before, u64::saturating_sub);
        self.totals = totals;
    }

    /// The totals of the run, in all its segments.
    pub fn totals(&self) -> &Counts {
        &self.totals
    }

    /// Adds a line for the reader of the report, unless it is already there. Later segments
    /// repeat it.
    pub fn notice(&mut self, line: &str) {
        self.tables.profile.notice(line);
    }

    /// Notes that the run's command has ended by itself.
    pub fn command_ended(&mut self) {
        self.tables.profile.command_ended = true;
    }

    /// Ends the waits that are still open, and gives the profile, if no piece has been taken.
    pub fn finish(mut self) -> Profile {
        self.tables.profile.close(self.open.into_values());
        self.tables.profile
    }

    /// A copy of [`Self::profile`] in which the open waits have ended.
    pub fn look(&self) -> Profile {
        let mut profile = self.profile().clone();
        profile.close(self.open.values().copied());
        profile
    }

    /// The number of the segment, from 0.
    pub fn segment(&self) -> u32 {
        self.segment
    }

    /// Takes out all that the segment has gained since its last piece.
    pub fn piece(&mut self) -> Piece {
        let mut begun = Vec::from_iter(self.begun.drain().filter_map(|id| self.open.get(&id)));
        // In order of time, a span differs least from the one before.
        begun.sort_unstable_by_key(|span| (span.since_ns, span.thread));
        let profile = &mut self.tables.profile;
        let piece = self.progress.piece(self.segment, profile, &begun);
        self.handed_out += profile.samples.len() + profile.spans.len();
        profile.samples.clear();
        profile.spans.clear();
        piece
    }

    /// Whether the segment is large enough to be worth ending.
    pub fn is_ripe(&self) -> bool {
        let Profile { locations, frames, calls, stacks, processes, threads, waits, .. } =
            self.profile();
        let tables = frames.len() + calls.len() + stacks.len() + threads.len() + waits.len();
        let tables = tables + PROCESS_ROWS * (processes.len() - self.live.len());
        let repeated = locations.len() + self.open.len() + self.live.len();
        tables + self.handed_out >= FEWEST_ROWS.max(OWN_PER_REPEATED * repeated)
            || tables >= MOST_TABLE_ROWS.max(PROCESS_ROWS * self.open.len())
    }

    /// Ends the segment, and gives its last piece but for its [`Namings`](crate::Namings). The
    /// next one begins with the live processes and the open waits. **Every id from before is
    /// void**; process keys stay good.
    pub fn next_segment(&mut self) -> Piece {
        let round = self.complete_rounds;
        let mut open = Vec::from_iter(self.open.values().copied());
        open.sort_unstable_by_key(|span| span.thread);
        open.iter().for_each(|span| self.close_wait(span.thread, round));
        let piece = self.piece();

        let Profile { run, time_ns, rounds, .. } = self.profile();
        let next = Profile {
            time_ns: round.saturating_mul(run.interval_ns)..time_ns.end,
            rounds: round..rounds.end,
            counts: self.totals.combine(&self.totals, u64::saturating_sub),
            ..self.profile().totals()
        };
        let ended = mem::replace(&mut self.tables, Tables::new(next)).profile;
        self.totals_before.clone_from(&self.totals);
        (self.segment, self.handed_out) = (self.segment + 1, 0);
        (self.progress, self.recent_chains, self.last_thread) = Default::default();

        let mut importer = Importer::new(&ended, &mut self.tables);
        let mut live = Vec::from_iter(self.live.values_mut());
        live.sort_unstable_by_key(|process| process.id);
        let mut heirs = FxHashMap::default();
        for process in live {
            let row = importer.process(process.id);
            let id = mem::replace(&mut process.id, importer.to.profile.processes.push(row));
            process.threads.clear();
            heirs.insert(id, process);
        }
        for span in open {
            let row = &ended.threads[span.thread];
            let Some(process) = heirs.get_mut(&row.process) else { continue };
            let thread =
                importer.to.profile.threads.push(Thread { process: process.id, ..row.clone() });
            process.threads.insert(row.tid, thread);
            let (stack, wait) = (importer.stack(span.stack), importer.wait(span.wait));
            let first_round = span.first_round.max(round);
            self.open.insert(thread, Span { thread, stack, wait, first_round, ..span });
            self.begun.insert(thread);
        }
        piece
    }

    fn reach_round(&mut self, round: u64) {
        let Profile { run, time_ns, rounds, .. } = &mut self.tables.profile;
        rounds.end = rounds.end.max(round);
        time_ns.end = time_ns.end.max(round.saturating_mul(run.interval_ns));
    }

    fn live_process(&mut self, key: u64) -> &mut LiveProcess {
        self.live.entry(key).or_insert_with(|| {
            self.processes_so_far += 1;
            let (serial, start_ns) = (self.processes_so_far, self.tables.profile.time_ns.end);
            let process = Process { serial, start_ns, ..Process::default() };
            LiveProcess {
                id: self.tables.profile.processes.push(process),
                threads: FxHashMap::default(),
            }
        })
    }

    #[inline]
    fn find_thread(&self, key: u64, tid: u32) -> Option<ThreadId> {
        let last = self.last_thread.filter(|last| (last.0, last.1) == (key, tid));
        last.map(|(_, _, id)| id).or_else(|| self.live.get(&key)?.threads.get(&tid).copied())
    }

    fn close_wait(&mut self, thread: ThreadId, end_round: u64) {
        if let Some(span) = self.open.remove(&thread) {
            // An empty span is kept too: a piece may have told that it began.
            self.tables
                .profile
                .spans
                .push(Span { end_round: end_round.max(span.first_round), ..span });
        }
    }
}
