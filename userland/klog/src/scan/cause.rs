//! The line that says why. Kernels print it just before their usual words, or in place of them.

use super::clock::Moment;
use super::start::Start;

/// A message this much older than a report has nothing to do with it.
const MAX_AGE_SECONDS: u64 = 5;
/// How many lines after `cut here` make the cause.
const MAX_LINES: usize = 3;
/// A line reports a fault if one of its words starts with one of these.
const FAULT_WORDS: [&str; 20] = [
    "assert",
    "bad",
    "bug",
    "cannot",
    "corrupt",
    "err",
    "fail",
    "fatal",
    "fault",
    "illegal",
    "invalid",
    "leak",
    "overflow",
    "timed",
    "timeout",
    "unable",
    "underflow",
    "unexpected",
    "violat",
    "warn",
];

pub(super) struct CauseLine {
    pub text: String,
    pub line: u64,
    /// It is no mere neighbour: it lies inside the report, or it tells of a fault.
    pub is_sure: bool,
}

/// The last message that belongs to no trace.
#[derive(Default)]
pub(super) struct Preceding {
    text: String,
    line: u64,
    moment: Moment,
    /// How many lines have come since `cut here`.
    after_cut: Option<usize>,
}

impl Preceding {
    pub fn add(&mut self, text: &str, here: &Start) {
        self.after_cut = self.after_cut.map(|lines| lines + 1).filter(|&lines| lines <= MAX_LINES);
        if self.after_cut.is_some_and(|lines| lines > 1) {
            self.text.push(' ');
        } else {
            self.text.clear();
            self.line = here.line;
        }
        self.text.push_str(text);
        self.moment = here.moment;
    }

    pub fn cut_here(&mut self) {
        self.after_cut = Some(0);
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.after_cut = None;
    }

    /// The message, if the kernel printed it together with the line at `here`.
    pub fn cause(&self, here: &Start) -> Option<CauseLine> {
        let is_inside = self.after_cut.is_some_and(|lines| lines > 0);
        // People introduce a log with a line that has no stamp, or that ends with a colon.
        let is_near = match here.moment.seconds_since(self.moment) {
            Some(age) => age <= MAX_AGE_SECONDS,
            None => self.moment == here.moment && !self.text.ends_with(':'),
        };
        (self.text.contains(char::is_alphabetic) && (is_inside || is_near)).then(|| CauseLine {
            text: self.text.clone(),
            line: self.line,
            is_sure: is_inside || reports_fault(&self.text),
        })
    }
}

pub(super) fn reports_fault(line: &str) -> bool {
    // Linux says that a check failed whenever it loads an unsigned module.
    if line.ends_with("tainting kernel") {
        return false;
    }
    line.as_bytes().split(|byte| !byte.is_ascii_alphabetic()).any(|word| {
        let starts = |known: &&str| {
            word.get(..known.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(known.as_bytes()))
        };
        FAULT_WORDS.iter().any(starts)
    })
}
