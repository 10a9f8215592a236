//! Finds out whether a log runs oldest or newest line first, and hands its lines on oldest first.
//!
//! Steps of the clock vote, and so does the shape of the lists, which decides when a whole
//! report falls in one second. Lines wait here until the vote is clear.

use std::cmp::Ordering;

use super::Line;
use super::backlog::Backlog;
use crate::syntax::cursor::Cursor;

/// A lead of this many votes decides.
const CLEAR_LEAD: i64 = 24;
/// With this many lines waiting, any lead decides.
const MAX_UNDECIDED: usize = 20_000;
/// The shape of a list says more than a clock, which can be set back.
const SHAPE_WEIGHT: i64 = 2;

#[derive(Clone, Copy, Default, PartialEq)]
enum Direction {
    #[default]
    Undecided,
    Forward,
    Backward,
}

/// In what it takes and gives, `None` stands for skipped lines.
#[derive(Default)]
pub(super) struct LineOrder {
    direction: Direction,
    waiting: Vec<Option<Line>>,
    backlog: Backlog,
    /// Votes for oldest first, less those for newest first.
    lead: i64,
    clock: Option<[u64; 4]>,
    uptime: Option<u64>,
    /// The roles of the last two lines.
    roles: [Role; 2],
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Role {
    #[default]
    Other,
    Heading,
    Frame,
    Numbered(u64),
}

impl LineOrder {
    pub fn push(&mut self, line: Option<Line>, pass: &mut impl FnMut(Option<Line>)) {
        match self.direction {
            Direction::Forward => pass(line),
            Direction::Backward => self.backlog.push(&line),
            Direction::Undecided => {
                if let Some(line) = &line {
                    self.lead += self.time_vote(line) + self.shape_vote(line);
                }
                self.waiting.push(line);
                if self.lead.abs() >= CLEAR_LEAD || self.waiting.len() >= MAX_UNDECIDED {
                    self.decide(pass);
                }
            }
        }
    }

    /// A live log runs forward, unless it has already shown otherwise.
    pub fn settle(&mut self, pass: &mut impl FnMut(Option<Line>)) {
        if self.lead >= 0 {
            self.waiting.drain(..).for_each(pass);
        }
    }

    pub fn finish(&mut self, pass: &mut impl FnMut(Option<Line>)) {
        if self.direction == Direction::Undecided {
            self.decide(pass);
        }
        self.backlog.turn();
    }

    /// The next lines of a newest-first log. They are asked for as their traces are taken, so
    /// that those do not pile up.
    pub fn next_turned(&mut self) -> Option<Vec<Option<Line>>> {
        self.backlog.next_block()
    }

    fn decide(&mut self, pass: &mut impl FnMut(Option<Line>)) {
        self.direction = if self.lead < 0 { Direction::Backward } else { Direction::Forward };
        for line in std::mem::take(&mut self.waiting) {
            self.push(line, pass);
        }
    }

    fn time_vote(&mut self, line: &Line) -> i64 {
        let Some(stamp) = &line.stamp else { return 0 };
        let mut step = Ordering::Equal;
        if let Some(now) = stamp.uptime {
            // A fall to less than half is a boot.
            let before = self.uptime.replace(now).filter(|&before| now >= before / 2);
            step = before.map_or(step, |before| now.cmp(&before));
        }
        if let Some(now) = stamp.clock {
            let before = self.clock.replace(now);
            step = before.map_or(Ordering::Equal, |before| now.cmp(&before)).then(step);
        }
        step as i64
    }

    fn shape_vote(&mut self, line: &Line) -> i64 {
        let role = role(&line.text);
        let [second_last, last] = self.roles;
        if line.text.is_empty() || (role == Role::Heading && last == role) {
            return 0;
        }
        self.roles = [last, role];
        let is_frame = |role| matches!(role, Role::Frame | Role::Numbered(_));
        let vote = match (last, role) {
            (Role::Numbered(before), Role::Numbered(now)) if now.abs_diff(before) == 1 => {
                now.cmp(&before) as i64
            }
            (Role::Heading, _) => i64::from(is_frame(role)) - i64::from(is_frame(second_last)),
            _ => 0,
        };
        vote * SHAPE_WEIGHT
    }
}

fn role(text: &str) -> Role {
    let mut numbered = Cursor(text);
    let index = numbered.eat("#").and_then(Cursor::decimal).filter(|_| text.contains(" at "));
    if let Some(index) = index {
        Role::Numbered(index)
    } else if ["Call Trace:", "Call trace:", "KDB: stack backtrace:"]
        .iter()
        .any(|h| text.ends_with(h))
    {
        Role::Heading
    } else if text.contains("() at ")
        || ["<TASK>", "<IRQ>", "<NMI>"].contains(&text)
        || (text.contains("+0x")
            && (!text.contains(": ") || text.contains(": at "))
            && !text.starts_with("LR "))
    {
        Role::Frame
    } else {
        Role::Other
    }
}
