//! The sink of `sample record --dir`. It never waits for the disk: what cannot be written yet is
//! held in memory, and past a limit the oldest of that is dropped and counted.

use crate::{
    clock::{ClockWatch, date},
    folder::SegmentFile,
    keeper::{Keep, Keeper, Reply, Write},
};
use anyhow::{Context, Result, ensure};
use sample_profile::{Namings, Piece, Run, Writer, nanoseconds};
use sample_session::{RUN_ENDED, Sink};
use std::{
    collections::BTreeMap,
    mem,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

/// The seconds from one write to the next.
const PACE: u32 = 4;
/// A segment repeats every waiting thread, so a shorter one wastes room. A longer one loses more
/// to damage.
pub(crate) const SEGMENT: Duration = Duration::from_secs(300);
const SHORTEST_SEGMENT: Duration = Duration::from_secs(2);
/// A segment is at most about this part of what is kept, so that little goes at a time.
const FEWEST_SEGMENTS: u32 = 8;
/// Moments are kept to this, where the rates allow.
const GRAIN_NS: u32 = 1_000_000;
/// A write waits this long for the names of its samples, to share their trip to the disk.
const GATHERING: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(1);
/// A write that takes longer than this is taken to hang.
const PATIENCE: Duration = Duration::from_secs(5);
/// The most bytes held for a disk that fails, and for one that is only slow.
const MAX_UNWRITTEN: [usize; 2] = [8 << 20, 64 << 20];

/// A store that is being written.
pub struct Store {
    folder: PathBuf,
    keep: Keep,
    keeper: Option<Keeper>,
    next_number: u64,
    clock: Option<ClockWatch>,
    /// The segments that are not complete, or not yet all on the disk.
    segments: BTreeMap<u32, Segment>,
    sent: Option<Sent>,
    /// When to write next, if there is something to write.
    due: Option<Instant>,
    /// Why nothing is written just now.
    trouble: Option<String>,
    /// The time that was dropped and is not yet told of, and why.
    dropped: (u64, String),
}

struct Segment {
    name: String,
    run: Run,
    /// There is none once the segment is complete, or has been given up.
    writer: Option<Writer<Vec<u8>>>,
    is_complete: bool,
    written: u64,
    unwritten: Vec<u8>,
    start_ns: u64,
    /// The end of its time, and of the part that is on the disk or has been counted as dropped.
    end_ns: u64,
    settled_ns: u64,
}

/// A write that has no reply yet.
struct Sent {
    segment: u32,
    length: usize,
    end_ns: u64,
    at: Instant,
}

impl Store {
    /// Claims the folder, and makes it if need be.
    pub fn open(folder: &Path, keep: Keep) -> Result<Self> {
        let cannot = || format!("cannot record in {}", folder.display());
        let keeper = Keeper::start(folder, keep).with_context(cannot)?;
        Ok(Self {
            folder: folder.into(),
            keep,
            next_number: keeper.ready().with_context(cannot)? + 1,
            keeper: Some(keeper),
            clock: None,
            segments: BTreeMap::new(),
            sent: None,
            due: None,
            trouble: None,
            dropped: Default::default(),
        })
    }

    /// The [`SegmentFile::number`] that the next segment will have.
    pub fn next_number(&self) -> u64 {
        self.next_number
    }

    /// Writes the rest, unless the disk fails or hangs. The error counts what is lost then.
    pub fn finish(mut self) -> Result<()> {
        // A disk that was full a moment ago gets one more try.
        self.trouble = None;
        while self.trouble.is_none() && self.unwritten() > 0 {
            self.due = Some(Instant::now());
            self.write();
            thread::sleep(Duration::from_millis(2));
        }
        let why = self.trouble.take().unwrap_or_else(|| self.dropped.1.clone());
        Vec::from_iter(self.segments.keys().copied())
            .into_iter()
            .for_each(|it| self.give_up(it, &why));
        ensure!(self.dropped.0 == 0, "{}: {}", self.folder.display(), self.loss());
        Ok(())
    }

    fn unwritten(&self) -> usize {
        self.segments.values().map(|segment| segment.unwritten.len()).sum()
    }

    fn begin(&mut self, number: u32, run: &Run, start_ns: u64) {
        let clock = self.clock.get_or_insert_with(ClockWatch::new);
        clock.look();
        let run = Run { clock_shift_ns: clock.shift_ns, ..run.clone() };
        let name = SegmentFile { number: self.next_number, unix_ns: run.unix_ns(start_ns) }.name();
        self.next_number += 1;
        let segment = Segment {
            name,
            run,
            writer: Some(Writer::thorough(Vec::new())),
            is_complete: false,
            written: 0,
            unwritten: Vec::new(),
            start_ns,
            end_ns: start_ns,
            settled_ns: start_ns,
        };
        self.segments.insert(number, segment);
    }

    /// Takes the keeper's reply if it has come, and sends the next write if that is due.
    fn write(&mut self) {
        if let Err(error) = self.take_reply().and_then(|()| self.send()) {
            (self.keeper, self.sent) = (None, None);
            self.fail(format!("{error:#}"));
        }
        while self.unwritten() > MAX_UNWRITTEN[usize::from(self.trouble.is_none())]
            && let Some((&oldest, _)) =
                self.segments.iter().find(|(_, it)| !it.unwritten.is_empty())
        {
            let why = self.trouble.clone().unwrap_or_else(|| "the disk is too slow".into());
            self.give_up(oldest, &why);
        }
        self.segments.retain(|_, segment| !(segment.is_complete && segment.unwritten.is_empty()));
    }

    fn take_reply(&mut self) -> Result<()> {
        let (Some(keeper), Some(sent)) = (&self.keeper, &self.sent) else { return Ok(()) };
        let &Sent { segment: number, length, end_ns, at } = sent;
        match keeper.reply(Duration::ZERO)? {
            None if at.elapsed() < PATIENCE => return Ok(()),
            None => {
                self.fail("its file system does not answer".into());
                return Ok(());
            }
            Some(Reply::Ready(_)) => {}
            Some(Reply::Failed(why)) => {
                // One that has no claim on the folder has gone.
                self.keeper.take_if(|_| length == 0);
                self.fail(why);
            }
            Some(Reply::Gone) => self.give_up(number, "a file was removed while it was written"),
            Some(Reply::Written) => {
                if let Some(segment) =
                    self.segments.get_mut(&number).filter(|it| it.unwritten.len() >= length)
                {
                    segment.unwritten = segment.unwritten.split_off(length);
                    (segment.written, segment.settled_ns) =
                        (segment.written + length as u64, end_ns);
                }
                if self.trouble.take().is_some() {
                    log::warn!("{} can be written again", self.folder.display());
                }
            }
        }
        self.sent = None;
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        let at = Instant::now();
        let Some((&number, segment)) =
            self.segments.iter().find(|(_, it)| !it.unwritten.is_empty())
        else {
            self.due = None;
            return Ok(());
        };
        if *self.due.get_or_insert(at + GATHERING) > at || self.sent.is_some() {
            return Ok(());
        }
        let Segment { name, written, unwritten, end_ns, .. } = segment;
        let length = match &self.keeper {
            Some(keeper) => {
                keeper.send(&Write { name, offset: *written, bytes: unwritten })?;
                unwritten.len()
            }
            None => {
                self.keeper = Some(Keeper::start(&self.folder, self.keep)?);
                0
            }
        };
        self.sent = Some(Sent { segment: number, length, end_ns: *end_ns, at });
        Ok(())
    }

    fn fail(&mut self, why: String) {
        self.due = Some(Instant::now() + RETRY);
        if self.trouble.as_ref() != Some(&why) {
            log::warn!("cannot write to {}: {why}; the sampling goes on", self.folder.display());
        }
        self.trouble = Some(why);
    }

    /// Drops the rest of a segment, as each of its pieces needs those before.
    fn give_up(&mut self, number: u32, why: &str) {
        let Some(segment) = self.segments.get_mut(&number) else { return };
        (segment.writer, segment.unwritten) = (None, Vec::new());
        let lost_ns = segment.end_ns - mem::replace(&mut segment.settled_ns, segment.end_ns);
        self.dropped = (self.dropped.0 + lost_ns, why.into());
    }

    fn loss(&self) -> String {
        format!("{:.1} s of samples were dropped: {}", self.dropped.0 as f64 / 1e9, self.dropped.1)
    }
}

impl Sink for Store {
    fn take(&mut self, piece: &Piece) -> Result<()> {
        let number = piece.segment();
        if let Some((run, start_ns)) = piece.beginning() {
            self.begin(number, run, start_ns);
        }
        let loss = (self.dropped.0 > 0 && self.trouble.is_none()).then(|| self.loss());
        let segment = self.segments.get_mut(&number).context("the pieces are out of order")?;
        segment.end_ns = piece.reach().map_or(0, |(end_ns, _)| end_ns).max(segment.end_ns);
        segment.is_complete = piece.is_last();
        let now = || date(segment.run.unix_ns(segment.end_ns));
        let mark =
            piece.reason().filter(|&it| it != RUN_ENDED).map(|it| format!("at {}, {it}", now()));
        if let Some(mark) = &mark {
            log::warn!("{mark}; see {}", self.folder.join(&segment.name).display());
        }
        let Some(writer) = &mut segment.writer else {
            let why = self.dropped.1.clone();
            self.give_up(number, &why);
            return Ok(());
        };
        let mut notes = Namings::new(number);
        mark.iter().for_each(|line| notes.notice(line));
        if let Some(loss) = loss {
            log::warn!("{}: {loss}", self.folder.display());
            notes.notice(&format!("before {}, {loss}", now()));
            self.dropped.0 = 0;
        }

        let run = &segment.run;
        let mut intervals = run.probes.iter().map(|it| it.interval_ns).chain([run.interval_ns]);
        let grain_ns = if intervals.all(|ns| ns % u64::from(GRAIN_NS) == 0) { GRAIN_NS } else { 1 };
        let mut pieces = vec![piece.coarsened(grain_ns).with_clock_shift(run.clock_shift_ns)];
        pieces.extend(notes.piece());
        // Nothing comes before a segment's first piece, or after its last.
        if piece.is_last() {
            pieces.reverse();
        }
        pieces.iter().try_for_each(|piece| writer.append(piece))?;
        if piece.is_last() {
            writer.finish()?;
        }
        segment.unwritten.append(writer.get_mut());
        segment.writer.take_if(|_| piece.is_last());
        Ok(())
    }

    fn tick(&mut self) {
        self.clock.iter_mut().for_each(ClockWatch::look);
        self.write();
    }

    fn pace(&self) -> u32 {
        // A segment's size is known only from its pieces.
        let is_small = self.keep.bytes.is_some_and(|bytes| bytes < 16 << 20)
            || self.keep.age.is_some_and(|age| age < SEGMENT);
        if is_small { 1 } else { PACE }
    }

    fn wants_end_of(&self) -> Option<u32> {
        let (&number, segment) = self.segments.last_key_value()?;
        let length_ns = segment.end_ns - segment.start_ns;
        let size = segment.written + segment.unwritten.len() as u64;
        let is_full = length_ns >= nanoseconds(SEGMENT)
            || self.keep.age.is_some_and(|age| length_ns >= nanoseconds(age / FEWEST_SEGMENTS))
            || self.keep.bytes.is_some_and(|bytes| size >= bytes / u64::from(FEWEST_SEGMENTS));
        let is_wanted = (is_full && length_ns >= nanoseconds(SHORTEST_SEGMENT))
            || segment.writer.is_none()
            || self.clock.as_ref().is_some_and(|it| it.shift_ns != segment.run.clock_shift_ns);
        is_wanted.then_some(number)
    }
}
