//! A trace for people to read.

use crate::trace::{Call, Frame, Kind, Source, Task, Trace, Variable, Verdict};

const REGISTERS_IN_A_ROW: usize = 4;

pub(super) fn render(trace: &Trace, number: u64) -> String {
    let mut lines = vec![title(trace, number)];
    lines.extend(trace.message.iter().chain(&trace.heading).cloned());
    lines.extend(trace.warnings.iter().map(|warning| format!("warning: {warning}")));
    let mut reliable = 0..;
    for frame in &trace.frames {
        let label = match frame.reliable.then(|| reliable.next()).flatten() {
            Some(index) => format!("#{index}"),
            None => "?".to_owned(),
        };
        add_frame(&mut lines, frame, &label);
    }
    if let Some(trap) = &trace.unlisted_trap {
        lines.push("  the list leaves out the pc of the trap:".to_owned());
        add_frame(&mut lines, &Frame { boundary: None, ..trap.clone() }, "");
    }
    // Names come from logs and binaries, and must not drive the terminal.
    let harmless = |character: char| match character {
        '\t' => ' ',
        _ if character.is_control() => char::REPLACEMENT_CHARACTER,
        _ => character,
    };
    lines.iter().flat_map(|line| line.chars().map(harmless).chain(['\n'])).collect()
}

fn title(trace: &Trace, number: u64) -> String {
    let mut parts = vec![kind_name(trace.kind).to_owned()];
    parts.extend((trace.count > 1).then(|| format!("{} times", trace.count)));
    parts.push(match (trace.first_line, trace.last_line) {
        (first, last) if first == last => format!("line {first}"),
        (first, last) => format!("lines {first}-{last}"),
    });
    parts.extend(trace.time.iter().map(|time| format!("at {time}")));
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
        Kind::Debugger => "debugger",
        Kind::Thread => "thread",
    }
}

fn add_frame(lines: &mut Vec<String>, frame: &Frame, label: &str) {
    lines.extend(frame.boundary.iter().map(|boundary| format!("  --- {boundary} ---")));
    let notes = notes(frame);
    let notes = if notes.is_empty() { String::new() } else { format!("  ({})", notes.join("; ")) };
    lines.push(format!("  {label:<4}{frame}{notes}"));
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
        Call::Confirmed => Some("call confirmed".to_owned()),
        Call::Indirect => Some("indirect call".to_owned()),
        Call::TailCalls => Some(format!("tail calls through {}", frame.via.join(", "))),
        Call::Impossible => Some("IMPOSSIBLE CALL".to_owned()),
        Call::Unknown => None,
    });
    let verdict = frame.verdict.map(|verdict| match verdict {
        Verdict::Stale => "stale",
        Verdict::Plausible => "plausible",
        Verdict::Handler => "in the trap's handler",
    });
    let words = frame.interrupted.then_some("interrupted").into_iter().chain(verdict);
    words.map(str::to_owned).chain(call).collect()
}

fn describe(place: &Source) -> String {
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
        lines.push(format!("            {name}: {type_name} = {value}"));
    }
}
