//! Stacks on one line: `procstat -k` and `-kk`, what `uniq -c` makes of them, and SIGINFO.

use super::cursor::Cursor;
use super::freebsd::place;
use super::{Entry, Event, Row, Style};
use crate::trace::{Frame, Task};

/// The width of procstat's `COMM` and `TDNAME` columns, with the blank after each.
const NAME_COLUMN: usize = 20;
/// FreeBSD's thread ids start above its process ids.
const FIRST_TID: u64 = 100_000;
/// Where the stack of a thread that is off its CPU begins.
const SWITCHES: [&str; 3] = ["mi_switch", "sched_switch", "cpu_switch"];

/// `[COUNT] [PID TID] [COMM TDNAME] FRAMES`, where both names can hold blanks.
pub(super) fn classify(line: &str) -> Option<Event> {
    let mut text = Cursor(line);
    let number = |text: &mut Cursor<'_>| text.decimal().filter(|_| text.skip(" "));
    let first = text.attempt(number);
    if first.is_none() && !line.contains("_switch") {
        return compact(line);
    }
    let second = text.blanks().attempt(number);
    let third = text.blanks().attempt(|text| number(text).filter(|&tid| tid >= FIRST_TID));
    let (count, pid, tid) = match (first, second, third) {
        (count, pid, Some(tid)) => (count, pid, Some(tid)),
        (pid, Some(tid), None) => (None, pid, Some(tid)),
        (Some(tid), None, None) if tid >= FIRST_TID => (None, None, Some(tid)),
        (count, None, None) => (count, None, None),
    };
    let rest = text.blanks().0;
    let has_ids = pid.is_some();
    let (names, frames) = with_offsets(rest)
        .or_else(|| without_offsets(rest, has_ids && tid.is_some_and(|tid| tid >= FIRST_TID)))?;
    let starts_at_switch = frames[0].is_named(&SWITCHES);
    if !has_ids && (frames.len() < 2 || !names.is_empty() && !starts_at_switch) {
        return None;
    }
    if first.is_none() && !starts_at_switch {
        return compact(line);
    }
    let column = names.get(..NAME_COLUMN).filter(|column| column.ends_with(' '));
    let name = column.or_else(|| names.split(' ').next()).map(str::trim);
    let name = name.filter(|name| !name.is_empty()).map(str::to_owned);
    let task = (name.is_some() || tid.is_some()).then_some(Task { name, pid, tid });
    let ends_with_frame = line
        .rsplit(' ')
        .next()
        .and_then(bare_or_offset)
        .is_some_and(|last| frames.last() == Some(&last));
    let entry = Entry::new(Style::Compact, frames);
    Some(Event::Row(Row { task, count: count.unwrap_or(1).max(1), entry, ends_with_frame }))
}

/// Frames and nothing else: the rest of a row that a mail program broke.
fn compact(line: &str) -> Option<Event> {
    let frames: Vec<Frame> =
        line.split_ascii_whitespace().map(with_offset).collect::<Option<_>>()?;
    (frames.len() > 1).then(|| Event::Entry(Entry::new(Style::Compact, frames)))
}

fn with_offset(word: &str) -> Option<Frame> {
    word.contains("+0").then_some(())?;
    let mut text = Cursor(word);
    place(&mut text).filter(|_| text.is_empty())
}

fn bare(word: &str) -> Option<Frame> {
    if word == "??" {
        return Some(Frame { reliable: true, ..Frame::default() });
    }
    Cursor(word).symbol().filter(|symbol| *symbol == word).map(Frame::without_offset)
}

fn bare_or_offset(word: &str) -> Option<Frame> {
    with_offset(word).or_else(|| bare(word))
}

/// A line of names alone, which can only be the rest of a broken row of `procstat -k`.
pub(crate) fn bare_frames(line: &str) -> Option<Vec<Frame>> {
    line.contains('_').then_some(())?;
    line.split_ascii_whitespace().map(bare).collect()
}

fn with_offsets(row: &str) -> Option<(&str, Vec<Frame>)> {
    row.contains("+0").then_some(())?;
    let (mut names, mut frames) = (row, Vec::new());
    while !names.is_empty() {
        let (before, last) = names.rsplit_once(' ').unwrap_or(("", names));
        match with_offset(last) {
            Some(frame) => frames.push(frame),
            // Columns that a tool added come after the frames.
            None if frames.is_empty() => {}
            None => break,
        }
        names = before.trim_end();
    }
    frames.reverse();
    // The blanks after the names show the width of their columns.
    let padding = row[names.len()..].bytes().take_while(|&byte| byte == b' ').count();
    (!frames.is_empty()).then(|| (&row[..names.len() + padding], frames))
}

/// Without offsets, only a known first frame or the columns tell frames from a thread's name.
fn without_offsets(row: &str, has_ids: bool) -> Option<(&str, Vec<Frame>)> {
    let is_word_at = |at: usize| at == 0 || row.as_bytes()[at - 1] == b' ';
    let at_switch = || {
        row.contains("_switch ").then_some(())?;
        let starts = SWITCHES.iter().filter_map(|name| row.find(name));
        starts.filter(|&at| is_word_at(at)).min()
    };
    let in_columns = || {
        let start = 2 * NAME_COLUMN;
        (row.len() > start && is_word_at(NAME_COLUMN) && is_word_at(start)).then_some(start)
    };
    let after_no_name = || row.find(" - ").map(|at| at + " - ".len());
    let start = at_switch().or_else(|| has_ids.then(|| in_columns().or_else(after_no_name))?)?;
    let frames = bare_frames(row[start..].trim_end_matches(['+', '?']))?;
    // Prose can name a function too.
    let underscored = frames.iter().filter_map(|f| f.symbol.as_ref()).filter(|s| s.contains('_'));
    (has_ids || underscored.count() * 2 > frames.len()).then_some((&row[..start], frames))
}
