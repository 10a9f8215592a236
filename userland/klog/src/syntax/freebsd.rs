//! FreeBSD's lists: stack(9) and DDB.

use super::cursor::Cursor;
use super::{Entry, Event, HeaderFacts, Style, registers};
use crate::arch::{Arch, System};
use crate::trace::{Frame, Task};

pub(super) fn classify(text: &str) -> Option<Event> {
    let line = Cursor(text);
    numbered(line)
        .or_else(|| ddb(line))
        .or_else(|| powerpc(line))
        .map(Event::Entry)
        .or_else(|| crossing(line))
        .or_else(|| heading(line))
        .or_else(|| unwound(line))
        .or_else(|| trap_pc(line))
        .or_else(|| end(line))
}

/// `f+0x1`, `f+0`, `f`, `??+0`, `0x…` or `0x… = f+0x1`. An unknown symbol gives an empty frame.
pub(super) fn place(text: &mut Cursor<'_>) -> Option<Frame> {
    let address = text.attempt(|text| text.eat("0x")?.hex().filter(|_| text.skip(" = ")));
    let frame = plain_place(text)?;
    Some(Frame { address: address.or(frame.address), ..frame })
}

fn plain_place(text: &mut Cursor<'_>) -> Option<Frame> {
    if text.eat_any(&["??", "(null)"]).is_some() {
        text.attempt(|text| text.eat("+")?.hex());
        return Some(Frame { reliable: true, ..Frame::default() });
    }
    let Some(symbol) = text.symbol() else { return text.hex().map(Frame::at) };
    let offset = if text.skip("+") { text.hex()? } else { 0 };
    Some(Frame::named(symbol, offset))
}

fn numbered(mut text: Cursor<'_>) -> Option<Entry> {
    let index = text.eat("#")?.decimal()?;
    let address = text.blanks().eat("0x")?.hex()?;
    text.blanks().eat("at ")?;
    // gdb prints `#1 0x… at file.c:2`.
    text.0.contains('+').then_some(())?;
    let frame = Frame { address: Some(address), ..place(text.blanks())? };
    text.ends_line().then(|| Entry {
        index: Some(index),
        wide: address > u64::from(u32::MAX),
        ..Entry::new(Style::Numbered, vec![frame])
    })
}

fn ddb(mut text: Cursor<'_>) -> Option<Entry> {
    let named = text.attempt(callee_and_arguments).is_some();
    let frame = place(&mut text)?;
    let stack = text.eat("/frame").map(|text| text.blanks().hex());
    // A mail program may have broken the line before the second name.
    let whole = if named { text.0.starts_with('/') || text.ends_line() } else { stack.is_some() };
    let wide = stack.flatten().is_some_and(|address| address > u64::from(u32::MAX));
    (whole && (frame.symbol.is_some() || frame.address.is_some()))
        .then(|| Entry { wide, ..Entry::new(Style::Ddb, vec![frame]) })
}

/// `f(1c,0,...) at `
fn callee_and_arguments(text: &mut Cursor<'_>) -> Option<()> {
    if text.eat_any(&["??", "(null)"]).is_none() && text.symbol().is_none() {
        text.hex()?;
    }
    text.eat("(")?.take(|byte| byte.is_ascii_hexdigit() || b",.x".contains(&byte));
    text.eat(")")?.blanks().eat("at ")?.blanks();
    Some(())
}

/// `0x…: at f+0x1` and `0x…: kernel DSI read trap @ 0x48 by f+0x1: srr1=…`
fn powerpc(mut text: Cursor<'_>) -> Option<Entry> {
    let stack = text.eat("0x")?.hex()?;
    text.eat(":")?.blanks();
    let frame = if text.skip("at ") {
        place(&mut text)?
    } else {
        let trap = text.eat("kernel ")?.until(" by ")?;
        trap.contains("trap").then_some(())?;
        Frame { interrupted: true, boundary: Some(trap.to_owned()), ..place(&mut text)? }
    };
    Some(Entry { wide: stack > u64::from(u32::MAX), ..Entry::new(Style::Ddb, vec![frame]) })
}

/// `--- trap 0xc, rip = 0x…, rsp = 0x…, rbp = 0x… ---` and its relatives.
fn crossing(mut text: Cursor<'_>) -> Option<Event> {
    let description = text.eat("--- ")?.0.trim_end_matches([' ', '-']);
    if description.starts_with("syscall") || description.starts_with("trap 0, ") {
        return Some(Event::End);
    }
    text.eat_any(&["trap", "interrupt", "exception", "system error", "unhandled exception"])?;
    // Linux on powerpc has `--- interrupt: 500`.
    (!text.0.starts_with(':')).then_some(())?;
    let pc = description.find(", rip = ").or_else(|| description.find(", eip = "));
    let (name, values) = description.split_at(pc.unwrap_or(description.len()));
    let registers = registers::pairs(values).unwrap_or_default();
    Some(Event::Crossing(Frame {
        address: registers.first().map(|pc| pc.value),
        boundary: Some(name.to_owned()),
        registers,
        ..Frame::default()
    }))
}

fn heading(mut text: Cursor<'_>) -> Option<Event> {
    if text.skip("KDB: stack backtrace") {
        return Some(Event::Heading(System::FreeBsd, false));
    }
    if text.0.starts_with("lock order ") && text.0.ends_with(" at:") {
        return Some(Event::Heading(System::FreeBsd, true));
    }
    let name = text.eat("Tracing ")?.attempt(|text| text.eat("command ")?.until(" pid "));
    text.skip("pid ");
    let pid = text.decimal()?;
    let tid = text.eat(" tid ")?.decimal()?;
    let cpu = Cursor::after(text.0, "(CPU ").and_then(|mut cpu| cpu.digits()?.parse().ok());
    let task = Task { name: name.map(str::to_owned), pid: Some(pid), tid: Some(tid) };
    Some(Event::Tracing(HeaderFacts { cpu, task: Some(task), ..HeaderFacts::default() }))
}

fn unwound(mut text: Cursor<'_>) -> Option<Event> {
    let (_, digits) = text.eat_any(&["pc = 0x", "sp = 0x"])?.sized_hex()?;
    Some(Event::Unwound { wide: digits > 8 })
}

fn trap_pc(mut text: Cursor<'_>) -> Option<Event> {
    if text.skip("instruction pointer") {
        let segment = text.blanks().eat("=")?.blanks().hex()?;
        if segment & 3 == 3 {
            return Some(Event::Aside);
        }
        let pc = text.eat(":")?.hex()?;
        return Some(Event::TrapPc((pc > u64::from(u32::MAX)).then_some(Arch::Amd64), pc));
    }
    // Linux 5.4 also has `sepc`, with other registers beside it.
    let arch =
        if text.skip("elr") { Arch::Arm64 } else { text.eat("sepc").map(|_| Arch::RiscV)? };
    (!text.0.contains(" ra : ")).then_some(())?;
    Some(Event::TrapPc(Some(arch), text.blanks().eat_any(&[":", "=="])?.blanks().hex()?))
}

fn end(mut text: Cursor<'_>) -> Option<Event> {
    if text.eat_any(&["---<<BOOT>>---", "Uptime: ", "Rebooting...", "Automatic reboot"]).is_some() {
        return Some(Event::EndOfReport);
    }
    let user_trap = text.attempt(|text| text.eat("0x")?.hex().and(text.eat(": user ").map(drop)));
    (user_trap.is_some() || text.eat_any(&["KDB: enter: ", "db>", "db:"]).is_some())
        .then_some(Event::End)
}
