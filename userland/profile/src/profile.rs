//! A run, or a part of one.

use crate::{
    Call, CallId, Counts, Frame, FrameId, Image, ImageId, Location, LocationId, NameId, Process,
    ProcessId, Run, Sample, Span, Stack, StackId, Table, Thread, ThreadId, Wait, WaitId,
    table::Result,
};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The most notices kept; past it, one more says that some were left out.
const MAX_NOTICES: usize = 1_000;

/// Everything that a run saw, in all of its time or in one segment. It needs nothing else to be
/// reported.
///
/// Every id in it is a row of its tables, every span is non-empty and lies within `rounds`,
/// and no interval is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    /// The machine and the settings.
    pub run: Run,
    /// The time covered, in nanoseconds since the run began.
    pub time_ns: Range<u64>,
    /// The complete rounds that are covered.
    pub rounds: Range<u64>,
    /// Names of functions and source files.
    pub names: Table<NameId, Box<str>>,
    /// Programs, libraries, the kernel and its modules.
    pub images: Table<ImageId, Image>,
    /// Places in the images.
    pub locations: Table<LocationId, Location>,
    /// Those places at their addresses.
    pub frames: Table<FrameId, Frame>,
    /// Chains of frames, which share their outer parts.
    pub calls: Table<CallId, Call>,
    /// Pairs of a user chain and a kernel chain.
    pub stacks: Table<StackId, Stack>,
    /// Processes, including some that have no sample.
    pub processes: Table<ProcessId, Process>,
    /// Threads.
    pub threads: Table<ThreadId, Thread>,
    /// The distinct things waited for.
    pub waits: Table<WaitId, Wait>,
    /// Threads seen on a CPU, in the order of their arrival.
    pub samples: Vec<Sample>,
    /// Threads seen off CPU. Those of one thread are in order of time.
    pub spans: Vec<Span>,
    /// What was kept and lost.
    pub counts: Counts,
    /// Lines that the reader of a report should see.
    pub notices: Vec<String>,
    /// Where time is left out, in a profile that is [stitched](crate::stitch). No file holds these.
    pub gaps: Vec<Gap>,
    /// Whether the run went on until its command had ended by itself.
    pub command_ended: bool,
    /// Whether the file ended before the recording did.
    pub cut_short: bool,
}

/// A moment of a profile at which the machine's clock leaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    /// The profile's time.
    pub at_ns: u64,
    /// The clock just before, in nanoseconds since the Unix epoch.
    pub from_unix_ns: u64,
    /// The clock just after.
    pub to_unix_ns: u64,
    /// Whether the clock was set, or the machine slept, rather than the recording having stopped.
    pub is_clock_change: bool,
}

/// How far a profile reaches.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Checkpoint {
    pub time_ns: Range<u64>,
    pub rounds: Range<u64>,
    pub counts: Counts,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub command_ended: bool,
}

impl Checkpoint {
    /// Takes in another part of the run.
    pub fn extend(&mut self, other: &Self) {
        let hull = |a: &Range<u64>, b: &Range<u64>| a.start.min(b.start)..a.end.max(b.end);
        self.time_ns = hull(&self.time_ns, &other.time_ns);
        self.rounds = hull(&self.rounds, &other.rounds);
        self.counts = self.counts.combine(&other.counts, u64::saturating_add);
        self.command_ended |= other.command_ended;
    }
}

impl Profile {
    /// The length of the time covered.
    pub fn duration_ns(&self) -> u64 {
        self.time_ns.end.saturating_sub(self.time_ns.start)
    }

    /// The frames of one half of a stack, innermost first.
    pub fn walk(&self, innermost: Option<CallId>) -> impl Iterator<Item = FrameId> {
        std::iter::successors(innermost, |&call| self.calls[call].caller)
            .map(|call| self.calls[call].frame)
    }

    /// The frames of a stack, innermost first: the kernel's, then the user's.
    pub fn frames_of(&self, stack: StackId) -> impl Iterator<Item = FrameId> {
        let Stack { user, kernel, .. } = self.stacks[stack];
        self.walk(kernel).chain(self.walk(user))
    }

    /// The location of a frame.
    pub fn location_of(&self, frame: FrameId) -> &Location {
        &self.locations[self.frames[frame].location]
    }

    /// The process of a thread.
    pub fn process_of(&self, thread: ThreadId) -> &Process {
        &self.processes[self.threads[thread].process]
    }

    /// A copy of its run, time, counts and notices, with no rows.
    pub fn totals(&self) -> Self {
        let (run, notices) = (self.run.clone(), self.notices.clone());
        let mut totals = Self { run, notices, ..Self::default() };
        totals.set(self.checkpoint());
        totals
    }

    /// Takes in the time, the counts and the notices of another part of the run, and none of
    /// its rows.
    pub fn add_totals(&mut self, other: &Self) {
        let mut totals = self.checkpoint();
        totals.extend(&other.checkpoint());
        self.set(totals);
        other.notices.iter().for_each(|line| self.notice(line));
    }

    /// Adds a line for the reader of the report, unless it is already there.
    pub fn notice(&mut self, line: &str) {
        let is_full = self.notices.len() >= MAX_NOTICES;
        let line = if is_full { "more notices were left out" } else { line };
        if !self.notices.iter().any(|known| known == line) {
            self.notices.push(line.to_owned());
        }
    }

    /// Leaves out the samples and the waits outside `rounds`. The counts stay as they are.
    pub fn clip(&mut self, rounds: Range<u64>) {
        let within = |own: &Range<u64>, limit: Range<u64>| {
            let start = own.start.max(limit.start).min(own.end);
            start..own.end.min(limit.end).max(start)
        };
        let time = |round: u64| round.saturating_mul(self.run.interval_ns);
        self.time_ns = within(&self.time_ns, time(rounds.start)..time(rounds.end));
        self.rounds = within(&self.rounds, rounds);
        self.samples.retain(|sample| self.time_ns.contains(&sample.time_ns));
        self.close(std::iter::empty());
    }

    pub(crate) fn checkpoint(&self) -> Checkpoint {
        let (time_ns, rounds) = (self.time_ns.clone(), self.rounds.clone());
        Checkpoint {
            time_ns,
            rounds,
            counts: self.counts.clone(),
            command_ended: self.command_ended,
        }
    }

    fn set(&mut self, Checkpoint { time_ns, rounds, counts, command_ended }: Checkpoint) {
        (self.time_ns, self.rounds) = (time_ns, rounds);
        (self.counts, self.command_ended) = (counts, command_ended);
    }

    /// Takes on a checkpoint from a file.
    pub(crate) fn reach(&mut self, checkpoint: Checkpoint) -> Result<()> {
        let Checkpoint { time_ns, rounds, counts, .. } = &checkpoint;
        if time_ns.start > time_ns.end || rounds.start > rounds.end {
            return Err("a checkpoint ends before it starts");
        }
        if counts.timers.len() != self.run.timers() {
            return Err("the counts do not match the probes");
        }
        self.set(checkpoint);
        Ok(())
    }

    /// Adds the waits that never ended, and cuts every span to the rounds that are covered.
    pub(crate) fn close(&mut self, open: impl Iterator<Item = Span>) {
        let ended = self.spans.len();
        self.spans.extend(open);
        self.spans[ended..].sort_by_key(|span| span.thread);
        let rounds = self.rounds.clone();
        self.spans.retain_mut(|span| {
            span.first_round = span.first_round.max(rounds.start);
            span.end_round = span.end_round.min(rounds.end);
            span.first_round < span.end_round
        });
    }
}
