//! A whole run.

use crate::{
    Call, CallId, Counts, Frame, FrameId, Image, ImageId, Location, LocationId, NameId, Process,
    ProcessId, Run, Sample, Span, Stack, StackId, Table, Thread, ThreadId, Wait, WaitId,
};
use std::ops::Range;

/// Everything that a run saw. It needs no other file to be reported.
///
/// Every id in it is a row of its tables, every span is non-empty and lies within `rounds`,
/// and no interval is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    /// The machine and the settings.
    pub run: Run,
    /// The time covered, in nanoseconds since the run began. Only a window starts after 0.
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
    /// Whether the file ended before the recording did.
    pub cut_short: bool,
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
