//! Splits bytes into lines, and passes on only those near something that a trace must contain.
//!
//! Most of a large log is far from any trace. Here it costs one vector search and a count of
//! its line ends.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use memchr::{memchr, memchr_iter, memrchr, memrchr_iter};

/// How many lines on each side of a trigger are read.
const WINDOW: usize = 160;
/// The rest of a longer line is dropped.
pub(super) const MAX_LINE: usize = 16 << 10;

static TRIGGERS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    // Each starts with its rarest bytes, as the search looks at those first.
    let patterns = [
        "+0x",
        "??+0",
        "() at ",
        ": at 0x",
        ">] 0x",
        ">] from",
        "l Trace:",
        "l trace:",
        "RIP: ",
        "EIP: ",
        "NIP: ",
        "pc : ",
        "PC is at",
        "Krnl PSW",
        "x version ",
        "BSD 1",
        "r-Encoding: ",
        "&#43;",
    ];
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(patterns)
        .expect("a few short patterns fit any automaton")
});

pub(super) enum Passed<'a> {
    Line {
        bytes: &'a [u8],
        number: u64,
        cut: bool,
    },
    /// Lines are skipped here.
    Gap,
}

#[derive(Default)]
pub(super) struct Gate {
    /// The start of a line whose end has not come.
    partial: Vec<u8>,
    /// The last lines that were skipped, each with its line end.
    skipped: Vec<u8>,
    lines_seen: u64,
    /// How many more lines pass without a trigger.
    open_for: usize,
}

impl Gate {
    pub fn feed(&mut self, mut bytes: &[u8], pass: &mut impl FnMut(Passed<'_>)) {
        if !self.partial.is_empty() {
            let Some(end) = memchr(b'\n', bytes) else { return self.keep_partial(bytes) };
            self.keep_partial(&bytes[..end]);
            let mut line = std::mem::take(&mut self.partial);
            line.push(b'\n');
            self.whole_lines(&line, pass);
            bytes = &bytes[end + 1..];
        }
        let (whole, rest) = bytes.split_at(memrchr(b'\n', bytes).map_or(0, |end| end + 1));
        self.whole_lines(whole, pass);
        self.keep_partial(rest);
    }

    /// Whether the input so far ends with a whole line, or with a prompt.
    pub fn is_between_lines(&self) -> bool {
        self.partial.is_empty() || self.partial.ends_with(b"> ")
    }

    pub fn finish(&mut self, pass: &mut impl FnMut(Passed<'_>)) {
        let line = std::mem::take(&mut self.partial);
        if !line.is_empty() {
            self.replay_skipped(pass);
            pass(Passed::Line { bytes: &line, number: self.lines_seen + 1, cut: true });
        }
    }

    fn keep_partial(&mut self, bytes: &[u8]) {
        let room = MAX_LINE.saturating_sub(self.partial.len());
        self.partial.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn whole_lines(&mut self, mut bytes: &[u8], pass: &mut impl FnMut(Passed<'_>)) {
        while !bytes.is_empty() {
            let trigger = TRIGGERS.find(bytes).map(|found| found.start());
            let start = trigger
                .map_or(bytes.len(), |at| memrchr(b'\n', &bytes[..at]).map_or(0, |end| end + 1));
            let (mut plain, rest) = bytes.split_at(start);
            while self.open_for > 0 && !plain.is_empty() {
                plain = self.pass_line(plain, pass);
                self.open_for -= 1;
                if self.open_for == 0 {
                    pass(Passed::Gap);
                }
            }
            self.skip(plain);
            if rest.is_empty() {
                return;
            }
            self.replay_skipped(pass);
            bytes = self.pass_line(rest, pass);
            self.open_for = WINDOW;
        }
    }

    fn pass_line<'a>(&mut self, bytes: &'a [u8], pass: &mut impl FnMut(Passed<'_>)) -> &'a [u8] {
        let end = memchr(b'\n', bytes).unwrap_or(bytes.len());
        self.lines_seen += 1;
        pass(Passed::Line {
            bytes: &bytes[..end.min(MAX_LINE)],
            number: self.lines_seen,
            cut: false,
        });
        bytes.get(end + 1..).unwrap_or_default()
    }

    fn skip(&mut self, lines: &[u8]) {
        if lines.is_empty() {
            return;
        }
        self.lines_seen += memchr_iter(b'\n', lines).count() as u64;
        let window_start = |lines: &[u8]| memrchr_iter(b'\n', lines).nth(WINDOW).map(|end| end + 1);
        if let Some(start) = window_start(lines) {
            self.skipped.clear();
            self.skipped.extend_from_slice(&lines[start..]);
        } else {
            self.skipped.extend_from_slice(lines);
            self.skipped.drain(..window_start(&self.skipped).unwrap_or(0));
        }
    }

    fn replay_skipped(&mut self, pass: &mut impl FnMut(Passed<'_>)) {
        let skipped = std::mem::take(&mut self.skipped);
        self.lines_seen -= memchr_iter(b'\n', &skipped).count() as u64;
        let mut rest = skipped.as_slice();
        while !rest.is_empty() {
            rest = self.pass_line(rest, pass);
        }
    }
}
