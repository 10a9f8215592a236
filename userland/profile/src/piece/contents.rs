//! What a piece holds. `docs/formats.md` describes each field, and a released name never changes.

use super::columns::{
    Coding::{Delta, Plain, Row},
    Columns, Layout,
};
use crate::{Counts, Image, Run, Wait, profile::Checkpoint};
use serde::{Deserialize, Serialize};

/// What a segment gained since its last piece. It cannot be changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Piece {
    #[serde(skip)]
    pub(crate) segment: u32,
    #[serde(skip)]
    reason: Option<String>,
    /// In a segment's first piece.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) run: Option<Run>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) names: Vec<Box<str>>,
    /// New or changed rows, by their numbers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) images: Vec<(u64, Image)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) waits: Vec<Wait>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) notices: Vec<String>,
    /// The texts and the names of cases that this piece's columns refer to, from 1.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) words: Vec<Box<str>>,
    pub(super) tables: Columns,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) checkpoint: Option<Checkpoint>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_last: bool,
}

impl Piece {
    /// The number of its segment. The names of one can still come after the next has begun.
    pub fn segment(&self) -> u32 {
        self.segment
    }

    /// Whether it completes its segment. Segments are completed in order.
    pub fn is_last(&self) -> bool {
        self.is_last
    }

    /// The end of its segment's time so far, and the counts up to then. Names come without these.
    pub fn reach(&self) -> Option<(u64, &Counts)> {
        self.checkpoint.as_ref().map(|it| (it.time_ns.end, &it.counts))
    }

    /// In a segment's first piece: the run, and when the segment begins in it.
    pub fn beginning(&self) -> Option<(&Run, u64)> {
        Some((self.run.as_ref()?, self.checkpoint.as_ref()?.time_ns.start))
    }

    /// The same piece, with a [`Run::clock_shift_ns`] if it has the run.
    pub fn with_clock_shift(self, clock_shift_ns: i64) -> Self {
        Self { run: self.run.map(|run| Run { clock_shift_ns, ..run }), ..self }
    }

    /// A copy whose moments are multiples of `grain_ns`, and whose lateness has three significant
    /// bits. The digits that go are noise, which no compression can shrink.
    pub fn coarsened(&self, grain_ns: u32) -> Self {
        let grain = i64::from(grain_ns.max(1));
        let floor = |ns: u64| ns.wrapping_sub(ns.cast_signed().rem_euclid(grain).cast_unsigned());
        let rough = |ns: u64| ns & u64::MAX << ns.checked_ilog2().unwrap_or(0).saturating_sub(2);
        let mut piece = self.clone();
        piece.tables.change(&SAMPLES, "time", floor);
        piece.tables.change(&SAMPLES, "lateness", rough);
        piece.tables.change(&SPANS, "since", floor);
        piece.tables.change(&PROCESSES, "start", floor);
        piece
            .tables
            .change(&PROCESSES, "lasted", |it| it.checked_sub(1).map_or(0, |ns| floor(ns) + 1));
        if let Some(checkpoint) = &mut piece.checkpoint {
            checkpoint.time_ns.start = floor(checkpoint.time_ns.start);
        }
        piece
    }

    /// The lines for the reader of the report that its segment has gained.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Why the past up to here is wanted now, if it is. No file holds this.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// The same piece, with a [`Self::reason`].
    pub fn wanted_for(self, reason: Option<String>) -> Self {
        Self { reason, ..self }
    }

    /// About how much memory it takes, in bytes.
    pub fn size(&self) -> usize {
        let texts = self.names.len() + self.words.len() + self.images.len();
        1024 + 8 * self.tables.size() + 64 * texts + 256 * self.waits.len()
    }
}

pub(super) const LOCATIONS: Layout<5> = Layout(
    "locations",
    [("offset", Delta), ("image", Plain), ("return", Plain), ("kernel", Plain), ("signal", Plain)],
);
/// `kind` is 0 for an unknown function, 1 for an unnamed one and 2 for a named one. The next
/// `lines` rows of [`LINES`] are the inline chain, outermost first.
pub(super) const NAMINGS: Layout<5> = Layout(
    "namings",
    [("location", Delta), ("kind", Plain), ("name", Row), ("start", Delta), ("lines", Plain)],
);
pub(super) const LINES: Layout<3> =
    Layout("lines", [("line", Plain), ("function", Row), ("file", Row)]);
/// `bias` is the address less the location's offset.
pub(super) const FRAMES: Layout<2> = Layout("frames", [("location", Delta), ("bias", Plain)]);
/// `back` is the call's own number less its caller's.
pub(super) const CALLS: Layout<2> = Layout("calls", [("frame", Delta), ("back", Plain)]);
pub(super) const STACKS: Layout<4> = Layout(
    "stacks",
    [("user", Delta), ("kernel", Plain), ("truncation", Row), ("kernel_truncated", Plain)],
);
/// New or changed rows. `lasted` is one more than the process's time, or 0 if it has not ended.
pub(super) const PROCESSES: Layout<13> = Layout(
    "processes",
    [
        ("row", Delta),
        ("serial", Delta),
        ("pid", Delta),
        ("parent", Delta),
        ("name", Row),
        ("path", Row),
        ("jail", Plain),
        ("jail_name", Row),
        ("kernel", Plain),
        ("start", Delta),
        ("lasted", Plain),
        ("command", Row),
        ("followed", Plain),
    ],
);
pub(super) const MAPPINGS: Layout<5> = Layout(
    "mappings",
    [("process", Delta), ("start", Delta), ("length", Plain), ("offset", Plain), ("image", Plain)],
);
/// New or changed rows.
pub(super) const THREADS: Layout<4> =
    Layout("threads", [("row", Delta), ("process", Delta), ("tid", Delta), ("name", Row)]);
/// `lateness` is one more than it was, or 0 if it is not known.
pub(super) const SAMPLES: Layout<8> = Layout(
    "samples",
    [
        ("time", Delta),
        ("thread", Delta),
        ("stack", Row),
        ("probe", Plain),
        ("cpu", Plain),
        ("mode", Plain),
        ("lateness", Plain),
        ("spin", Row),
    ],
);
/// `rounds` is one more than the wait's, or 0 if it is open. It replaces the thread's open wait,
/// and with no `stack` takes from that all but `rounds` and the waker.
/// `waker` is 0 if it is not known, 1 for a timer, 2 for an interrupt and 3 for a thread.
pub(super) const SPANS: Layout<10> = Layout(
    "spans",
    [
        ("thread", Delta),
        ("stack", Row),
        ("wait", Row),
        ("first_round", Delta),
        ("rounds", Plain),
        ("since", Delta),
        ("since_is_known", Plain),
        ("waker", Plain),
        ("waker_pid", Plain),
        ("waker_tid", Plain),
    ],
);
