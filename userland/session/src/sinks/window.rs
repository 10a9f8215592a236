//! The sink of `--last`: a queue of the newest segments, which is written when there is a reason.

use super::{
    shelf::{Segment, Shelf, Window},
    sink::Sink,
};
use crate::output::Destination;
use anyhow::{Context, Error, Result, anyhow};
use sample_profile::{Assembler, Counts, Piece, Profile, nanoseconds};
use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// How long a window waits for its names. Then it is written without them, and again with them.
const PATIENCE: Duration = Duration::from_secs(1);
/// The most windows that wait in memory for a disk that is stuck.
const MAX_UNWRITTEN: usize = 8;

/// The last part of a run, in fixed memory.
pub struct Windows {
    length_ns: u64,
    assembler: Assembler,
    /// The counts after each piece of the segments that are not complete.
    histories: BTreeMap<u32, Vec<(u64, Counts)>>,
    complete: VecDeque<Arc<Segment>>,
    wanted: VecDeque<Wanted>,
    /// The disk may be what has stalled, so the writing has a thread of its own.
    to_shelf: mpsc::SyncSender<Window>,
    shelf: JoinHandle<Result<Profile>>,
    /// The newest window, while the shelf has no room for it.
    held_back: Option<Window>,
}

/// A window whose last segment is not complete.
struct Wanted {
    segment: u32,
    reason: String,
    /// When to write it as it is, unless that has been done.
    deadline: Option<Instant>,
}

impl Windows {
    /// Keeps `length` of the past. Of the files written, the newest `most` stay.
    pub fn new(destination: Destination, length: Duration, most: u64) -> Result<Self> {
        let (to_shelf, windows) = mpsc::sync_channel(MAX_UNWRITTEN);
        let shelve = move || Shelf::new(destination, most).write_all(windows);
        let shelf = thread::Builder::new().name("windows".into()).spawn(shelve);
        Ok(Self {
            length_ns: nanoseconds(length),
            assembler: Assembler::default(),
            histories: BTreeMap::new(),
            complete: VecDeque::new(),
            wanted: VecDeque::new(),
            to_shelf,
            shelf: shelf.context("cannot start a thread")?,
            held_back: None,
        })
    }

    /// Waits for the writing, and gives the totals of the last window, or why it was not written.
    pub fn finish(self) -> Result<Profile> {
        if let Some(window) = self.held_back {
            // If the thread has gone, joining it tells.
            let _ = self.to_shelf.send(window);
        }
        drop(self.to_shelf);
        self.shelf.join().map_err(|_| anyhow!("the output's thread failed"))?
    }

    /// Hands over the window that ends with `last`.
    fn write(&mut self, last: u32, reason: String, drafts: Vec<Arc<Segment>>) {
        let is_draft = !drafts.is_empty();
        let segments = self.complete.iter().cloned().chain(drafts).collect();
        let window = Window { last, reason, segments, length_ns: self.length_ns, is_draft };
        self.hand_over();
        if let Some(lost) = self.held_back.replace(window).filter(|lost| lost.last != last) {
            log::warn!("{}, but the disk is still busy with earlier windows", lost.reason);
        }
        self.hand_over();
    }

    fn hand_over(&mut self) {
        let sent = self.held_back.take().map(|window| self.to_shelf.try_send(window));
        if let Some(Err(mpsc::TrySendError::Full(window))) = sent {
            self.held_back = Some(window);
        }
    }
}

impl Sink for Windows {
    fn take(&mut self, piece: &Piece) -> Result<()> {
        let segment = piece.segment();
        let reach = piece.reach().map(|(end_ns, counts)| (end_ns, counts.clone()));
        self.histories.entry(segment).or_default().extend(reach);
        if let Some(reason) = piece.reason() {
            let deadline = Some(Instant::now() + PATIENCE);
            self.wanted.push_back(Wanted { segment, reason: reason.into(), deadline });
        }
        let Some(profile) = self.assembler.add(piece).map_err(Error::msg)? else { return Ok(()) };
        // A window begins with a round.
        let reach_ns = self.length_ns.saturating_add(profile.run.interval_ns);
        let start_ns = profile.time_ns.end.saturating_sub(reach_ns);
        self.complete.retain(|old| old.profile.time_ns.end > start_ns);
        let history = self.histories.remove(&segment).unwrap_or_default();
        self.complete.push_back(Arc::new(Segment { profile, history }));
        if let Some(wanted) = self.wanted.pop_front_if(|wanted| wanted.segment == segment) {
            self.write(segment, wanted.reason, Vec::new());
        }
        Ok(())
    }

    fn tick(&mut self) {
        self.hand_over();
        let is_due = |deadline: &mut Instant| *deadline <= Instant::now();
        let due = self.wanted.iter_mut().find_map(|it| it.deadline.take_if(is_due).map(|_| it));
        let Some((last, reason)) = due.map(|it| (it.segment, it.reason.clone())) else { return };
        let drafts = self.assembler.clone().unfinished().take_while(|&(number, _)| number <= last);
        let drafts = drafts.map(|(number, profile)| {
            let history = self.histories.get(&number).cloned().unwrap_or_default();
            Arc::new(Segment { profile, history })
        });
        self.write(last, reason, drafts.collect());
    }
}
