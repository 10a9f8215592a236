//! Walking through a store in slices of ten seconds, oldest first, and remembering how far.

use sample_analysis::Filter;
use sample_profile::{Follower, Profile, nanoseconds};
use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

const SLICE_NS: u64 = 10_000_000_000;
/// The server refuses what is an hour old.
const MAX_AGE: Duration = Duration::from_secs(55 * 60);
/// A slice waits this long after it is in the store, for its names.
const NAMING: Duration = Duration::from_secs(1);
/// A segment that has not grown for this long is over if a later one has begun.
const STALE: Duration = Duration::from_secs(60);
const CURSOR_FILE: &str = "pushed";

/// The first thing that has not been pushed.
#[derive(Clone, Copy, Default)]
struct Cursor {
    /// The number of a segment's file.
    file: u64,
    round: u64,
    /// How many of the profiles of the slice that begins there are done with.
    done: u64,
}

/// A segment, and the filter that cuts a slice from it.
pub(crate) struct Slice {
    pub segment: Profile,
    pub filter: Filter,
    /// How many of its profiles an earlier run has pushed.
    pub done: usize,
    end_round: u64,
}

pub(crate) struct Slices<'a> {
    folder: &'a Path,
    /// The files before this one are of earlier runs, and grow no more.
    first_live: u64,
    cursor: Cursor,
    open: Option<Open>,
    /// Whether something was passed over for its age.
    pub has_expired: bool,
}

struct Open {
    follower: Follower,
    /// Its end round, and since when.
    reach: (u64, Instant),
    /// The end of the rounds that have had time for their names.
    named: u64,
}

impl<'a> Slices<'a> {
    /// It goes on where the last run stopped. A store that has never been pushed keeps its past.
    pub fn new(folder: &'a Path, first_live: u64) -> Self {
        let saved = fs::read_to_string(folder.join(CURSOR_FILE)).unwrap_or_default();
        let highest = first_live.max(newest(folder).map_or(0, |number| number + 1));
        let cursor = match Vec::from_iter(saved.split_whitespace().flat_map(str::parse))[..] {
            [file, round, done] if file <= highest => Cursor { file, round, done },
            _ => Cursor { file: first_live, ..Cursor::default() },
        };
        let slices = Self { folder, first_live, cursor, open: None, has_expired: false };
        slices.save();
        slices
    }

    /// Notes that no file will grow any more.
    pub fn recording_ended(&mut self) {
        self.first_live = u64::MAX;
    }

    /// The oldest slice that is not done with, if it is whole.
    pub fn next(&mut self) -> Option<Slice> {
        loop {
            if self.open.is_none() {
                self.open = Some(self.open_file()?);
            }
            let Open { follower, reach, named } = self.open.as_mut()?;
            // Damage ends a segment too.
            let is_complete = follower.catch_up().unwrap_or(true);
            let rounds = follower.reach().map_or(0..0, |(_, rounds)| rounds);
            if reach.1.elapsed() >= NAMING {
                *named = reach.0;
                *reach = if rounds.end > reach.0 { (rounds.end, Instant::now()) } else { *reach };
            }
            let has_successor = || newest(self.folder).is_some_and(|it| it > self.cursor.file);
            let is_over = is_complete
                || self.cursor.file < self.first_live
                || (reach.1.elapsed() >= STALE && has_successor());
            let start = self.cursor.round.max(rounds.start);
            let Some((run, _)) = follower.reach().filter(|_| start < rounds.end) else {
                is_over.then(|| self.leave_file())?;
                continue;
            };
            let time = |round: u64| round.saturating_mul(run.interval_ns);
            let end_round = start.saturating_add((SLICE_NS / run.interval_ns).max(1));
            if is_expired(run.unix_ns(time(start))) {
                self.has_expired = true;
                (self.cursor.round, self.cursor.done) = (end_round.min(rounds.end), 0);
                continue;
            } else if !is_over && end_round >= *named {
                return None;
            }
            // Some samples lie just outside their segment's rounds.
            let from_ns = (self.cursor.round > 0).then(|| time(start));
            let to_ns = (!is_over || end_round < rounds.end).then(|| time(end_round));
            let filter = Filter { from_ns, to_ns, ..Filter::default() };
            let done = self.cursor.done as usize;
            return Some(Slice { segment: follower.segment()?, filter, done, end_round });
        }
    }

    /// Notes that so many of a slice's profiles are done with, or with `None`, all.
    pub fn advance(&mut self, slice: &Slice, done: Option<usize>) {
        self.cursor.done = done.unwrap_or(0) as u64;
        self.cursor.round = done.map_or(slice.end_round, |_| self.cursor.round);
        self.save();
    }

    fn leave_file(&mut self) {
        (self.open, self.cursor) = (None, Cursor { file: self.cursor.file + 1, round: 0, done: 0 });
    }

    fn open_file(&mut self) -> Option<Open> {
        let files = sample_store::list(self.folder).ok()?;
        for (place, file) in files.iter().enumerate() {
            if file.number < self.cursor.file {
                continue;
            } else if file.number > self.cursor.file {
                self.cursor = Cursor { file: file.number, round: 0, done: 0 };
            }
            let next = files.get(place + 1);
            if next.is_some_and(|next| is_expired(next.unix_ns.max(file.unix_ns))) {
                self.has_expired = true;
                continue;
            }
            let file = File::open(self.folder.join(file.name())).ok();
            if let Some(follower) = file.and_then(|file| Follower::new(file).ok()) {
                return Some(Open { follower, reach: (0, Instant::now()), named: 0 });
            }
        }
        None
    }

    /// If this fails, a restart pushes some seconds twice, which is no reason to stop.
    fn save(&self) {
        let Cursor { file, round, done } = self.cursor;
        let open = sample_store::private_file().create(true).open(self.folder.join(CURSOR_FILE));
        // One write of one length replaces the last whole, and needs no room on a full disk.
        let line = format!("{file:020} {round:020} {done}\n");
        let _: io::Result<()> = open.and_then(|mut file| file.write_all(line.as_bytes()));
    }
}

impl Slice {
    pub fn is_expired(&self) -> bool {
        is_expired(
            self.segment.run.unix_ns(self.filter.from_ns.unwrap_or(self.segment.time_ns.start)),
        )
    }
}

fn newest(folder: &Path) -> Option<u64> {
    Some(sample_store::list(folder).ok()?.last()?.number)
}

fn is_expired(unix_ns: u64) -> bool {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    unix_ns < nanoseconds(now.saturating_sub(MAX_AGE))
}
