//! Splits bytes into lines, and passes on only those near something that a trace must contain.
//!
//! Most of a large log is far from any trace. Here it costs one vector search and a count of
//! its line ends.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use memchr::{memchr, memchr_iter, memrchr, memrchr_iter};

/// How many lines on each side of a trigger are read.
const WINDOW: usize = 160;
/// How many are read after the start of a debugger's output, whose rows have no trigger.
const LONG_WINDOW: usize = 100_000;
/// Skipped lines are cut down to the window only from this size on, as that takes time.
const TRIM_FROM: usize = 64 << 10;
/// The rest of a longer line is dropped. A whole log can have been run together into one.
pub(super) const MAX_LINE: usize = 4 << 20;

/// How much of the log a trigger makes worth reading.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TriggerReach {
    /// Every boot has such a line, and no trace need be near.
    Itself,
    Window,
    LongWindow,
}

/// Each starts with its rarest bytes, as the search looks at those first. With more than 32, it
/// spreads them over twice the buckets, and is twice as fast.
const TRIGGERS: [(&str, TriggerReach); 33] = [
    ("+0x", TriggerReach::Window),
    ("??+0", TriggerReach::Window),
    ("() at ", TriggerReach::Window),
    (": at 0x", TriggerReach::Window),
    (">] 0x", TriggerReach::Window),
    (">] from", TriggerReach::Window),
    ("l Trace:", TriggerReach::Window),
    ("l trace:", TriggerReach::Window),
    ("RIP: ", TriggerReach::Window),
    ("EIP: ", TriggerReach::Window),
    ("NIP: ", TriggerReach::Window),
    ("pc : ", TriggerReach::Window),
    ("PC is at", TriggerReach::Window),
    ("Krnl PSW", TriggerReach::Window),
    ("&#43;", TriggerReach::Window),
    ("_switch ", TriggerReach::Window),
    ("ject 0x", TriggerReach::Window),
    ("ktrace:", TriggerReach::Window),
    ("sepc ==", TriggerReach::Window),
    ("KSTACK", TriggerReach::Window),
    ("Fatal ", TriggerReach::Window),
    ("l trap:", TriggerReach::Window),
    ("x20:0x", TriggerReach::Window),
    (".c:", TriggerReach::Window),
    (" Part", TriggerReach::Window),
    ("d @ ", TriggerReach::Window),
    ("ked on l", TriggerReach::Window),
    ("wmesg ", TriggerReach::LongWindow),
    ("(kgdb)", TriggerReach::LongWindow),
    ("doadump ", TriggerReach::LongWindow),
    ("x version ", TriggerReach::Itself),
    ("BSD 1", TriggerReach::Itself),
    ("r-Encoding: ", TriggerReach::Itself),
];

static SEARCH: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(TRIGGERS.map(|(pattern, _)| pattern))
        .expect("a few short patterns fit any automaton")
});

/// Where each trigger is, and its reach.
fn triggers(bytes: &[u8]) -> impl Iterator<Item = (usize, TriggerReach)> {
    SEARCH.find_iter(bytes).filter_map(|found| {
        let (pattern, reach) = TRIGGERS[found.pattern()];
        let is_real = is_real(pattern, &bytes[..found.start()], &bytes[found.end()..]);
        is_real.then_some((found.start(), reach))
    })
}

/// Rules out the ordinary messages of a boot that hold a trigger.
fn is_real(pattern: &str, before: &[u8], after: &[u8]) -> bool {
    let starts = |text: &[u8], words: &[&str]| words.iter().any(|w| text.starts_with(w.as_bytes()));
    match pattern {
        "+0x" => {
            let numbers = after.iter().take_while(|b| b.is_ascii_hexdigit() || b"/x".contains(b));
            !starts(&after[numbers.count()..], &[" took ", " with crng", " returned ", " @ "])
        }
        // `f (dir/a.c:1`
        ".c:" => {
            let is_in_path = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-./".contains(byte);
            let (lead, path) =
                before.split_at(before.len() - before.iter().rev().take_while(is_in_path).count());
            lead.ends_with(b"(") && path.contains(&b'/')
        }
        " Part" => before.last().is_some_and(u8::is_ascii_digit),
        "Fatal " => starts(after, &["trap ", "data abort", "kernel mode"]),
        "d @ " => before.ends_with(b"locke"),
        "_switch " => before.ends_with(b"mi") || before.ends_with(b"sched"),
        _ => true,
    }
}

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
            let trigger = triggers(bytes).next();
            let line_start = |(at, _)| memrchr(b'\n', &bytes[..at]).map_or(0, |end| end + 1);
            let (mut plain, rest) = bytes.split_at(trigger.map_or(bytes.len(), line_start));
            while self.open_for > 0 && !plain.is_empty() {
                plain = self.pass_line(plain, pass);
                self.open_for -= 1;
                if self.open_for == 0 {
                    pass(Passed::Gap);
                }
            }
            self.skip(plain);
            let line;
            (line, bytes) = rest.split_at(memchr(b'\n', rest).map_or(rest.len(), |end| end + 1));
            let reach = match trigger {
                None => return,
                Some((_, TriggerReach::Itself)) => triggers(line).map(|(_, reach)| reach).max(),
                Some((_, reach)) => Some(reach),
            };
            if reach == Some(TriggerReach::Itself) && self.open_for == 0 {
                // It comes again, in its place, if a trace turns out to be near.
                self.pass_line(line, pass);
                self.lines_seen -= 1;
                self.skip(line);
                continue;
            }
            self.replay_skipped(pass);
            self.pass_line(line, pass);
            let window = match reach {
                Some(TriggerReach::LongWindow) => LONG_WINDOW,
                Some(TriggerReach::Window) => WINDOW,
                // Short boots in a row must not hold the gate open.
                _ => 0,
            };
            self.open_for = self.open_for.max(window);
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
        if lines.len() > TRIM_FROM
            && let Some(start) = window_start(lines)
        {
            self.skipped.clear();
            self.skipped.extend_from_slice(&lines[start..]);
        } else {
            self.skipped.extend_from_slice(lines);
        }
        if self.skipped.len() > TRIM_FROM {
            self.trim_skipped();
        }
    }

    fn trim_skipped(&mut self) {
        self.skipped.drain(..window_start(&self.skipped).unwrap_or(0));
        if self.skipped.len() > MAX_LINE {
            self.skipped.clear();
        }
    }

    fn replay_skipped(&mut self, pass: &mut impl FnMut(Passed<'_>)) {
        self.trim_skipped();
        let skipped = std::mem::take(&mut self.skipped);
        self.lines_seen -= memchr_iter(b'\n', &skipped).count() as u64;
        let mut rest = skipped.as_slice();
        while !rest.is_empty() {
            rest = self.pass_line(rest, pass);
        }
    }
}

/// Where the last lines that a trigger would reach begin, if there are more.
fn window_start(lines: &[u8]) -> Option<usize> {
    memrchr_iter(b'\n', lines).nth(WINDOW).map(|end| end + 1)
}
