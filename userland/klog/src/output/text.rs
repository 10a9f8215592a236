//! A trace for people to read.

use std::borrow::Cow;

use super::fold::{self, Fold};
use crate::group::Group;
use crate::trace::{CallCheck, Frame, Kind, SourceLine, Task, Trace, Variable, Verdict};

const REGISTERS_IN_A_ROW: usize = 4;
/// How many of a group's files are named.
const MAX_FILES: usize = 4;

/// Names come from logs and binaries, and must not drive the terminal.
pub(super) fn harmless(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n')) {
        return Cow::Borrowed(text);
    }
    let replace = |character: char| match character {
        '\t' => ' ',
        _ if character.is_control() && character != '\n' => char::REPLACEMENT_CHARACTER,
        _ => character,
    };
    text.chars().map(replace).collect()
}

fn join(lines: &[String]) -> String {
    let mut text = String::new();
    for line in lines {
        text += &if line.contains('\n') {
            line.replace('\n', "\u{fffd}").into()
        } else {
            Cow::from(line)
        };
        text.push('\n');
    }
    text
}

pub(super) fn groups(groups: &[Group], notes: &[String]) -> String {
    let total = groups.iter().map(|group| group.count).fold(0, u64::saturating_add);
    let plural = |count: u64| if count == 1 { "" } else { "s" };
    let different = groups.len() as u64;
    let mut lines = vec![format!(
        "{total} report{}, {different} signature{}",
        plural(total),
        plural(different)
    )];
    lines.extend(notes.iter().cloned());
    for (number, group) in (1..).zip(groups) {
        lines.push(String::new());
        lines.push(format!("{:>5}  {}  (trace {number})", group.count, group.signature));
        lines.push(format!("       {}", group.summary));
        lines.extend(group.first.iter().zip(&group.last).map(|(first, last)| {
            match first == last {
                true => format!("       {first}"),
                false => format!("       {first} to {last}"),
            }
        }));
        let mut files: Vec<&str> =
            group.occurrences.iter().filter_map(|it| it.file.as_deref()).collect();
        files.dedup();
        if files.len() > MAX_FILES {
            files.splice(MAX_FILES - 1..files.len() - 1, ["..."]);
        }
        lines.extend((!files.is_empty()).then(|| format!("       {}", files.join(", "))));
    }
    join(&lines)
}

pub(super) fn trace(trace: &Trace, number: u64, folds: bool) -> String {
    let diagnosis = &trace.diagnosis;
    let mut lines = vec![title(trace, number), format!("Diagnosis: {}", diagnosis.summary)];
    lines.extend(diagnosis.instruction.iter().map(|it| format!("Instruction: {}", it.text)));
    lines.push(format!("Signature: {}", diagnosis.signature));
    lines.extend(trace.message.iter().chain(&trace.heading).cloned());
    lines.extend(trace.warnings.iter().map(|warning| format!("warning: {warning}")));
    let (mut index, mut reliable) = (0, 0);
    while let Some(frame) = trace.frames.get(index) {
        let (fold, length) = folds.then(|| fold::at(&trace.frames, index)).flatten().unzip();
        let run = &trace.frames[index..index + length.unwrap_or(1)];
        match fold {
            Some(fold) => lines.push(format!("  ... {}", describe_fold(&fold, run))),
            None if frame.reliable => add_frame(&mut lines, frame, &format!("#{reliable}")),
            None => add_frame(&mut lines, frame, "?"),
        }
        index += run.len();
        reliable += run.iter().filter(|frame| frame.reliable).count();
    }
    if let Some(trap) = &trace.unlisted_trap {
        lines.push("  the list leaves out the pc of the trap:".to_owned());
        add_frame(&mut lines, &Frame { boundary: None, ..trap.clone() }, "");
    }
    join(&lines)
}

fn describe_fold(fold: &Fold, run: &[Frame]) -> String {
    match *fold {
        Fold::Machinery => {
            let outermost = run.iter().rev().find_map(|frame| frame.symbol.as_deref());
            let outermost = outermost.map(|name| format!(", up to {name}")).unwrap_or_default();
            format!("{} frames of traps, panics or locks{outermost}", run.len())
        }
        Fold::Recursion { period: 1 } => format!("the frame above, {} more times", run.len()),
        Fold::Recursion { period } => {
            format!("the {period} frames above, {} more times", run.len() / period)
        }
    }
}

fn title(trace: &Trace, number: u64) -> String {
    let mut parts = vec![kind_name(trace.kind).to_owned()];
    parts.extend((trace.count > 1).then(|| format!("{} times", trace.count)));
    parts.extend(trace.file.clone());
    parts.push(match (trace.first_line, trace.last_line) {
        (first, last) if first == last => format!("line {first}"),
        (first, last) => format!("lines {first}-{last}"),
    });
    parts.extend(trace.date.as_ref().or(trace.time.as_ref()).map(|time| format!("at {time}")));
    parts.extend(trace.cpu.map(|cpu| format!("CPU {cpu}")));
    if let Some(Task { name, pid, tid }) = &trace.task {
        parts.extend(name.iter().map(|name| format!("task {name}")));
        parts.extend(pid.map(|pid| format!("pid {pid}")));
        parts.extend(tid.map(|tid| format!("tid {tid}")));
    }
    format!("Trace {number}: {}", parts.join(", "))
}

fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Backtrace => "backtrace",
        Kind::Panic => "panic",
        Kind::Oops => "oops",
        Kind::Bug => "bug",
        Kind::Warning => "warning",
        Kind::HungTask => "hung task",
        Kind::SoftLockup => "soft lockup",
        Kind::HardLockup => "hard lockup",
        Kind::RcuStall => "RCU stall",
        Kind::Sysrq => "sysrq",
        Kind::Lockdep => "lockdep",
        Kind::Witness => "WITNESS",
        Kind::Leak => "leak",
        Kind::Debugger => "debugger",
        Kind::Thread => "thread",
    }
}

fn add_frame(lines: &mut Vec<String>, frame: &Frame, label: &str) {
    lines.extend(frame.boundary.iter().map(|boundary| format!("  --- {boundary} ---")));
    let notes = notes(frame);
    let notes = if notes.is_empty() { String::new() } else { format!("  ({})", notes.join("; ")) };
    lines.push(format!("  {label:<3} {frame}{notes}"));
    // The lines of a stale frame would only mislead.
    let source = if frame.verdict == Some(Verdict::Stale) { &[] } else { frame.source.as_slice() };
    for (inline_depth, place) in source.iter().rev().enumerate().rev() {
        let inlined = if inline_depth > 0 { " (inlined)" } else { "" };
        lines.push(format!("        {}{inlined}", describe(place)));
        add_variables(lines, frame.variables.iter().filter(|v| v.inline_depth == inline_depth));
    }
    let digits = if frame.registers.iter().any(|r| r.value > u64::from(u32::MAX)) { 16 } else { 8 };
    for row in frame.registers.chunks(REGISTERS_IN_A_ROW) {
        let cells = row.iter().map(|r| format!(" {:>6} {:0digits$x}", r.name, r.value));
        lines.push(format!("     {}", cells.collect::<String>()));
    }
}

fn notes(frame: &Frame) -> Vec<String> {
    let call = frame.call.and_then(|call| match call {
        CallCheck::Confirmed => Some("call confirmed".to_owned()),
        CallCheck::Indirect => Some("indirect call".to_owned()),
        CallCheck::TailCalls => Some(format!("tail calls through {}", frame.via.join(", "))),
        CallCheck::Impossible => Some("IMPOSSIBLE CALL".to_owned()),
        CallCheck::Unknown => None,
    });
    let verdict = frame.verdict.map(|verdict| match verdict {
        Verdict::Stale => "stale",
        Verdict::Plausible => "plausible",
        Verdict::Handler => "in the trap's handler",
    });
    let words = frame.interrupted.then_some("interrupted").into_iter().chain(verdict);
    words.map(str::to_owned).chain(call).collect()
}

fn describe(place: &SourceLine) -> String {
    let function = place.function.as_deref().unwrap_or("??");
    match (&place.file, place.line) {
        (Some(file), Some(line)) => format!("{function} at {file}:{line}"),
        (Some(file), None) => format!("{function} at {file}"),
        (None, _) => function.to_owned(),
    }
}

fn add_variables<'a>(lines: &mut Vec<String>, variables: impl Iterator<Item = &'a Variable>) {
    for Variable { name, type_name, value, .. } in variables {
        let value = value.as_deref().unwrap_or("unavailable");
        let type_name = type_name.as_ref().map(|name| format!(": {name}")).unwrap_or_default();
        lines.push(format!("            {name}{type_name} = {value}"));
    }
}
