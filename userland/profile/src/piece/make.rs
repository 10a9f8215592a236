//! Rows to pieces. `assemble` is its mirror.

use super::contents::*;
use crate::{
    CpuMode, Function, Id, ImageId, Location, LocationId, Mapping, NameId, ProcessId, Profile,
    SourceLine, Span, Table, ThreadId, Waker,
    index::Index,
    tables::{Tables, limit_inline_depth},
};
use rustc_hash::FxHashSet;
use std::mem;

/// What a segment's pieces have held so far.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    has_begun: bool,
    sent: Sent,
    /// The threads whose waits a piece has left open.
    open: FxHashSet<ThreadId>,
    /// The rows that have changed since the last piece, and the mappings that were added.
    pub images: Vec<ImageId>,
    pub processes: Vec<ProcessId>,
    pub threads: Vec<ThreadId>,
    pub mappings: Vec<(ProcessId, Mapping)>,
}

/// How many rows of each table.
#[derive(Debug, Default)]
struct Sent {
    names: usize,
    images: usize,
    locations: usize,
    frames: usize,
    calls: usize,
    stacks: usize,
    processes: usize,
    threads: usize,
    waits: usize,
    notices: usize,
}

#[derive(Default)]
struct Words(Table<NameId, Box<str>>, Index<NameId>);

impl Words {
    fn number(&mut self, word: Option<&str>) -> u64 {
        number(word.map(|word| self.1.intern_with(&mut self.0, word, || word.into())))
    }
}

#[inline]
fn number(id: Option<impl Id>) -> u64 {
    id.map_or(0, Id::number)
}

fn unsent<'r, T>(rows: &'r [T], sent: &mut usize) -> &'r [T] {
    &rows[mem::replace(sent, rows.len())..]
}

/// The rows that are new or have `changed`, in order.
fn due<'t, I: Id + Ord, T>(
    table: &'t Table<I, T>,
    sent: &mut usize,
    changed: &mut Vec<I>,
) -> impl Iterator<Item = (I, &'t T)> + use<'t, I, T> {
    let mut ids = mem::take(changed);
    ids.extend((mem::replace(sent, table.len())..table.len()).map(I::from_index));
    ids.sort_unstable();
    ids.dedup();
    ids.into_iter().map(|id| (id, &table[id]))
}

impl Progress {
    /// The new rows of `profile`, all its samples and spans, and the waits that have `begun`.
    pub fn piece(&mut self, segment: u32, profile: &Profile, begun: &[&Span]) -> Piece {
        let mut piece = Piece::default();
        piece.segment = segment;
        piece.run = (!mem::replace(&mut self.has_begun, true)).then(|| profile.run.clone());
        piece.checkpoint = Some(profile.checkpoint());
        piece.notices = unsent(&profile.notices, &mut self.sent.notices).to_vec();
        let mut words = Words::default();
        self.code(profile, &mut piece, &mut words);
        self.tasks(profile, &mut piece, &mut words);

        piece.waits = unsent(profile.waits.rows(), &mut self.sent.waits).to_vec();
        let mut modes = [0; CpuMode::ALL.len()];
        let samples = profile.samples.iter().map(|it| {
            let mode = &mut modes[it.mode as usize];
            if *mode == 0 {
                *mode = words.number(Some(it.mode.name()));
            }
            let (thread, stack) = (it.thread.number(), it.stack.number());
            let lateness = it.lateness_ns.map_or(0, |ns| u64::from(ns) + 1);
            [
                it.time_ns,
                thread,
                stack,
                it.probe.into(),
                it.cpu.into(),
                *mode,
                lateness,
                number(it.spin),
            ]
        });
        piece.tables.put(&SAMPLES, samples);
        self.spans(&profile.spans, begun, &mut piece);
        piece.words = words.0.rows().to_vec();
        piece
    }

    fn spans(&mut self, ended: &[Span], begun: &[&Span], piece: &mut Piece) {
        let ended = ended.iter().map(|it| (it, (it.end_round - it.first_round).saturating_add(1)));
        let (mut first_round, mut since) = (0, 0);
        let spans = ended.chain(begun.iter().map(|&it| (it, 0))).map(|(it, rounds)| {
            let [waker, pid, tid] = match it.waker {
                None => [0; 3],
                Some(Waker::Timer) => [1, 0, 0],
                Some(Waker::Interrupt) => [2, 0, 0],
                Some(Waker::Thread { pid, tid }) => [3, pid.into(), tid.into()],
            };
            // What was told at a wait's start is not told again, and so is stored as zeros.
            let [stack, wait, known] = if rounds != 0 && self.open.remove(&it.thread) {
                [0; 3]
            } else {
                (first_round, since) = (it.first_round, it.since_ns.cast_unsigned());
                [it.stack.number(), it.wait.number(), it.since_is_known.into()]
            };
            [it.thread.number(), stack, wait, first_round, rounds, since, known, waker, pid, tid]
        });
        piece.tables.put(&SPANS, spans);
        self.open.extend(begun.iter().map(|it| it.thread));
    }

    fn code(&mut self, profile: &Profile, piece: &mut Piece, words: &mut Words) {
        let sent = &mut self.sent;
        piece.names = unsent(profile.names.rows(), &mut sent.names).to_vec();
        let images = due(&profile.images, &mut sent.images, &mut self.images);
        piece.images = images.map(|(id, image)| (id.number(), image.clone())).collect();

        let ids = (sent.locations..).map(LocationId::from_index);
        let locations = unsent(profile.locations.rows(), &mut sent.locations);
        let places = locations.iter().map(|it| {
            let (image, is_signal_frame) = (number(it.image), it.is_signal_frame.into());
            [it.offset, image, it.is_return.into(), it.is_kernel.into(), is_signal_frame]
        });
        piece.tables.put(&LOCATIONS, places);
        let is_named = |it: &Location| it.function != Function::Unknown || !it.source.is_empty();
        put_namings(piece, ids.zip(locations).filter(|(_, it)| is_named(it)));

        let frames = unsent(profile.frames.rows(), &mut sent.frames).iter().map(|it| {
            [it.location.number(), it.address.wrapping_sub(profile.locations[it.location].offset)]
        });
        piece.tables.put(&FRAMES, frames);
        let calls = (sent.calls as u64 + 1..).zip(unsent(profile.calls.rows(), &mut sent.calls));
        piece
            .tables
            .put(&CALLS, calls.map(|(own, it)| [it.frame.number(), own - number(it.caller)]));
        let stacks = unsent(profile.stacks.rows(), &mut sent.stacks).iter().map(|it| {
            let truncation = words.number(it.truncation.map(|reason| reason.name()));
            [number(it.user), number(it.kernel), truncation, it.kernel_truncated.into()]
        });
        piece.tables.put(&STACKS, stacks);
    }

    fn tasks(&mut self, profile: &Profile, piece: &mut Piece, words: &mut Words) {
        let known = self.sent.processes;
        let of_known = self.mappings.drain(..).filter(|(id, _)| id.index() < known);
        let new = (known..profile.processes.len()).map(ProcessId::from_index);
        let of_new =
            new.flat_map(|id| profile.processes[id].mappings.iter().map(move |&it| (id, it)));
        let mappings = of_known.chain(of_new).map(|(id, it)| {
            [id.number(), it.start, it.end.wrapping_sub(it.start), it.offset, it.image.number()]
        });
        piece.tables.put(&MAPPINGS, mappings);

        let processes = due(&profile.processes, &mut self.sent.processes, &mut self.processes);
        let processes = processes.map(|(id, it)| {
            [
                id.number(),
                it.serial,
                it.pid.into(),
                it.parent.into(),
                words.number(Some(&it.name)),
                words.number(it.path.as_deref()),
                it.jail.as_ref().map_or(0, |jail| jail.id.into()),
                words.number(it.jail.as_ref().map(|jail| &*jail.name)),
                it.is_kernel.into(),
                it.start_ns,
                it.end_ns.map_or(0, |end| end.saturating_sub(it.start_ns).saturating_add(1)),
                words.number(it.command.as_deref()),
                it.is_followed.into(),
            ]
        });
        piece.tables.put(&PROCESSES, processes);
        let threads = due(&profile.threads, &mut self.sent.threads, &mut self.threads);
        let threads = threads.map(|(id, it)| {
            [id.number(), it.process.number(), it.tid.into(), words.number(Some(&it.name))]
        });
        piece.tables.put(&THREADS, threads);
    }
}

fn put_namings<'l>(
    piece: &mut Piece,
    named: impl Iterator<Item = (LocationId, &'l Location)> + Clone,
) {
    let namings = named.clone().map(|(id, it)| {
        let (kind, name, start) = match it.function {
            Function::Unknown => (0, 0, 0),
            Function::Unnamed { start } => (1, 0, start),
            Function::Named { name, offset } => (2, name.number(), it.offset.wrapping_sub(offset)),
        };
        [id.number(), kind, name, start, it.source.len() as u64]
    });
    piece.tables.put(&NAMINGS, namings);
    let lines = named.flat_map(|(_, it)| it.source.iter().rev());
    piece
        .tables
        .put(&LINES, lines.map(|it| [it.line.into(), number(it.function), number(it.file)]));
}

impl Piece {
    /// A whole profile as the one piece of a segment.
    pub fn whole(segment: u32, profile: &Profile) -> Self {
        let mut piece = Progress::default().piece(segment, profile, &[]);
        piece.is_last = true;
        piece
    }
}

/// The names of a segment's locations, which are found apart from its samples, and later. The
/// segment's builder must have been given no name itself.
#[derive(Debug)]
pub struct Namings {
    segment: u32,
    tables: Tables,
    sent: Sent,
    named: Vec<(LocationId, Location)>,
}

impl Namings {
    /// Begins the names of a segment.
    pub fn new(segment: u32) -> Self {
        let tables = Tables::new(Profile::default());
        Self { segment, tables, sent: Sent::default(), named: Vec::new() }
    }

    /// The id of the name of a function or source file.
    pub fn name(&mut self, name: &str) -> NameId {
        self.tables.name(name)
    }

    /// Names the location `id`, whose [`Location::offset`] is `offset`, or names it again.
    pub fn set(
        &mut self,
        id: LocationId,
        offset: u64,
        function: Function,
        mut source: Vec<SourceLine>,
    ) {
        limit_inline_depth(&mut source);
        self.named.push((id, Location { function, source, ..Location::new(None, offset) }));
    }

    /// Adds a line for the reader of the report, unless it is already there.
    pub fn notice(&mut self, line: &str) {
        self.tables.profile.notice(line);
    }

    /// Takes out all that is new, if anything is.
    pub fn piece(&mut self) -> Option<Piece> {
        let has_notices = self.sent.notices < self.tables.profile.notices.len();
        (has_notices || !self.named.is_empty()).then(|| self.take())
    }

    /// The piece that completes the segment.
    pub fn finish(mut self) -> Piece {
        let mut piece = self.take();
        piece.is_last = true;
        piece
    }

    fn take(&mut self) -> Piece {
        let mut piece = Piece::default();
        piece.segment = self.segment;
        piece.names = unsent(self.tables.profile.names.rows(), &mut self.sent.names).to_vec();
        piece.notices = unsent(&self.tables.profile.notices, &mut self.sent.notices).to_vec();
        put_namings(&mut piece, mem::take(&mut self.named).iter().map(|(id, it)| (*id, it)));
        piece
    }
}
