//! Puts the parts of a pstore dump in order. `Part1` has the newest lines.

use std::cmp::Reverse;

use super::Line;
use crate::syntax::cursor::Cursor;

/// Many times what the largest store keeps of one crash.
const MAX_LINES: usize = 20_000;
const REASONS: [&str; 5] = ["Oops#", "Panic#", "Emergency#", "Shutdown#", "Restart#"];

/// In what it takes and gives, `None` stands for skipped lines.
#[derive(Default)]
pub(super) struct Parts {
    held: Vec<Part>,
    lines: usize,
}

struct Part {
    /// The number of its dump, and its own.
    id: (u64, u64),
    lines: Vec<Option<Line>>,
}

impl Parts {
    pub fn push(&mut self, line: Option<Line>, pass: &mut impl FnMut(Option<Line>)) {
        match (line.as_ref().and_then(|line| header(&line.text)), self.held.last_mut()) {
            (None, None) => return pass(line),
            (None, Some(part)) => part.lines.push(line),
            (Some(id), Some(part)) if part.id == id && part.lines.is_empty() => {}
            (Some(id), _) => {
                // The numbers start again with each boot.
                if self.held.iter().any(|part| part.id == id) {
                    self.release(pass);
                    pass(None);
                }
                self.held.push(Part { id, lines: Vec::new() });
            }
        }
        self.lines += 1;
        if self.lines > MAX_LINES {
            self.release(pass);
        }
    }

    pub fn release(&mut self, pass: &mut impl FnMut(Option<Line>)) {
        self.held.sort_by_key(|&Part { id: (dump, part), .. }| (dump, Reverse(part)));
        self.held.drain(..).flat_map(|part| part.lines).for_each(pass);
        self.lines = 0;
    }
}

/// `Oops#1 Part2`, perhaps after the name of its file.
pub(crate) fn header(line: &str) -> Option<(u64, u64)> {
    line.contains(" Part").then_some(())?;
    let mut text = REASONS.iter().find_map(|reason| Cursor::after(line, reason))?;
    let id = (text.decimal()?, text.eat(" Part")?.decimal()?);
    text.is_empty().then_some(id)
}
