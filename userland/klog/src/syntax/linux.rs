//! Linux's lists and interrupted pcs, on every architecture.

use super::cursor::Cursor;
use super::{Certainty, Entry, Event, Pc, Style, fault, registers};
use crate::arch::{Arch, NULL_PAGE_END, System, is_kernel_address};
use crate::trace::{Frame, SourceLine};

const STACK_MARKERS: [(&str, &str); 12] = [
    ("</IRQ>", "end of the interrupt stack"),
    ("<EOI>", "end of the interrupt stack"),
    ("</SOFTIRQ>", "end of the softirq stack"),
    ("</NMI>", "end of the NMI stack"),
    ("<<EOE>>", "end of the exception stack"),
    ("<EOE>", "end of the exception stack"),
    ("</#DF>", "end of the double fault stack"),
    ("</#DB>", "end of the debug stack"),
    ("</#MC>", "end of the machine check stack"),
    ("</#VC>", "end of the #VC stack"),
    ("</ENTRY_TRAMPOLINE>", "end of the entry stack"),
    ("</SYSENTER>", "end of the entry stack"),
];

pub(super) fn classify(text: &str) -> Option<Event> {
    let line = Cursor(text);
    arm_entry(line)
        .or_else(|| entry(line))
        .map(Event::Entry)
        .or_else(|| x86_pc(line))
        .or_else(|| other_pc(line).map(Event::Pc))
        .or_else(|| marker(line))
        .or_else(|| heading(text))
}

fn place(text: &mut Cursor<'_>) -> Option<Frame> {
    logged_place(text).or_else(|| text.attempt(decoded_place))
}

/// `f (a.h:1 (discriminator 2) a.c:3) module`, as decode_stacktrace.sh leaves a place.
fn decoded_place(text: &mut Cursor<'_>) -> Option<Frame> {
    let symbol = text.symbol()?;
    let mut frame = Frame::without_offset(symbol);
    text.eat(" (")?;
    loop {
        let file = text.take(|byte| !b" :()".contains(&byte))?;
        (file.contains('.') || file == "??").then_some(())?;
        let line = if text.eat(":")?.skip("?") { 0 } else { text.decimal()? };
        let line = u32::try_from(line).ok().filter(|&line| line > 0);
        if file != "??" {
            frame.source.push(SourceLine { function: None, file: Some(file.to_owned()), line });
        }
        text.attempt(|text| text.eat(" (discriminator ")?.until(")"));
        if text.skip(")") {
            break;
        }
        text.eat(" ")?;
    }
    if let Some(outermost) = frame.source.last_mut() {
        outermost.function = Some(symbol.to_owned());
    }
    if text.attempt(|text| module(text, &mut frame)).is_none() {
        let name = text.attempt(|text| {
            let name = text.eat(" ")?.take(is_in_module_name)?;
            (text.is_empty() || text.0.starts_with([')']) || text.0.starts_with(" ("))
                .then_some(name)
        });
        frame.module = name.map(str::to_owned);
    }
    Some(frame)
}

/// `f` or `f [module]`, where the name is no plain word.
pub(crate) fn name_alone(line: &str) -> Option<Frame> {
    let mut text = Cursor(line);
    let mut frame = Frame::without_offset(text.symbol().filter(|name| name.contains('_'))?);
    text.attempt(|text| module(text, &mut frame));
    text.is_empty().then_some(frame)
}

/// The length of the frame that starts the line, if a person's words follow it.
pub(crate) fn frame_before_prose(line: &str) -> Option<usize> {
    let mut text = Cursor(line);
    logged_place(&mut text)?.size?;
    (!text.ends_line()).then_some(line.len() - text.0.len())
}

/// syzbot's `f dir/a.c:1`, which has no offset when it follows an address.
fn syzbot_place(text: &mut Cursor<'_>) -> Option<Frame> {
    let symbol = text.symbol()?;
    let file =
        text.eat(" ")?.take(|byte| !b" :".contains(&byte)).filter(|file| file.contains('/'))?;
    let line = text.eat(":")?.decimal()?.try_into().ok().filter(|_| text.is_empty())?;
    let place = SourceLine {
        function: Some(symbol.to_owned()),
        file: Some(file.to_owned()),
        line: Some(line),
    };
    Some(Frame { source: vec![place], ..Frame::without_offset(symbol) })
}

fn is_in_module_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-".contains(&byte)
}

/// `f+0x1/0x2 [module]`, or `0x…` where the kernel knows no name.
fn logged_place(text: &mut Cursor<'_>) -> Option<Frame> {
    text.attempt(|text| {
        let mut frame = match text.symbol() {
            Some(symbol) => Frame::named(symbol, text.eat("+0x")?.hex()?),
            None => Frame::at(text.eat("0x")?.hex()?),
        };
        if frame.symbol.is_some() && text.skip("/") {
            frame.size = text.hex();
        }
        text.attempt(|text| module(text, &mut frame));
        Some(frame)
    })
}

/// `[name]`, `[name build-id]`, or OpenWrt's `[name@address+size]`
fn module(text: &mut Cursor<'_>, frame: &mut Frame) -> Option<()> {
    let name = text.blanks().eat("[")?.take(is_in_module_name)?;
    text.attempt(|text| text.eat("@")?.until("+").and(text.hex()));
    let build_id = text.blanks().take(|byte| byte.is_ascii_hexdigit());
    text.eat("]")?;
    frame.module = Some(name.to_owned());
    frame.module_build_id = build_id.map(str::to_owned);
    Some(())
}

/// `[<address>]` or `[address]`, with the number of its digits.
fn bracketed(text: &mut Cursor<'_>) -> Option<(u64, usize)> {
    text.attempt(|text| {
        let angled = text.eat("[")?.skip("<");
        // Until the kernel can hash pointers, it hides them.
        let hidden = text.blanks().eat_any(&["(ptrval)", "(____ptrval____)"]).map(|_| (0, 8));
        let address = hidden.or_else(|| text.sized_hex())?;
        text.eat(if angled { ">]" } else { "]" })?;
        (angled || address.1 >= 8).then_some(address)
    })
}

/// `<IRQ>`, `</IRQ>` and the like. The inner value describes the end of a stack.
fn stack_marker(text: &mut Cursor<'_>) -> Option<Option<&'static str>> {
    if let Some((_, description)) = STACK_MARKERS.iter().find(|(marker, _)| text.skip(marker)) {
        return Some(Some(description));
    }
    text.attempt(|text| {
        text.eat("<")?.take(|byte| byte.is_ascii_uppercase() || b"#_".contains(&byte))?;
        text.eat(">").map(|_| None)
    })
}

fn entry(mut text: Cursor<'_>) -> Option<Entry> {
    let boundary = stack_marker(&mut text).flatten().map(str::to_owned);
    let mut doubtful =
        text.blanks().attempt(|text| text.eat("(")?.0.starts_with("[<").then_some(())).is_some();
    let mut addresses = Vec::new();
    while let Some(address) = bracketed(text.blanks()) {
        addresses.push(address);
    }
    let wide = addresses.iter().any(|&(_, digits)| digits > 8);
    if text.is_empty() && !addresses.is_empty() {
        let frames = addresses.iter().map(|&(address, _)| Frame::at(address)).collect();
        let certainty =
            if addresses.len() == 1 { Certainty::LoneAddress } else { Certainty::InListOnly };
        return Some(Entry { wide, certainty, ..Entry::new(Style::Linux, frames) });
    }
    doubtful |= text.skip("?");
    let mut frame =
        place(text.blanks()).or_else(|| addresses.first().and_then(|_| syzbot_place(&mut text)))?;
    // powerpc prints the stack pointer first. `[<0>]` is a hidden address.
    let address = addresses.last().map(|&(address, _)| address).filter(|&address| address != 0);
    frame.address = frame.address.or(address);
    if doubtful {
        text.skip(")");
    }
    while let Some(note) = text.attempt(|text| text.blanks().eat("(")?.until(")")) {
        doubtful |= note == "unreliable";
        frame.interrupted |= note.len() <= 3 && note.contains('P');
    }
    frame.reliable = !doubtful;
    frame.boundary = boundary;
    let certainty = certainty(&frame, !addresses.is_empty());
    let style = if addresses == [(0, 1)] { Style::ProcStack } else { Style::Linux };
    let whole = if frame.symbol.is_some() { text.ends_line() } else { text.is_empty() };
    whole.then(|| Entry { wide, certainty, ..Entry::new(style, vec![frame]) })
}

fn certainty(frame: &Frame, has_brackets: bool) -> Certainty {
    let in_folder = |place: &SourceLine| place.file.as_ref().is_some_and(|file| file.contains('/'));
    let is_sure = has_brackets
        || frame.size.is_some()
        || frame.symbol.is_none() && frame.module.is_some()
        || frame.source.iter().any(in_folder);
    if is_sure { Certainty::Sure } else { Certainty::InListOnly }
}

/// `g from f+0x1/0x2`, `[<…>] (g) from [<…>] (f+0x1/0x2)` or `Function entered at [<…>] from [<…>]`
fn arm_entry(mut text: Cursor<'_>) -> Option<Entry> {
    let mut callee = Cursor(text.until(" from ")?);
    let unnamed = callee.skip("Function entered at ");
    if bracketed(&mut callee).is_none() {
        if place(&mut callee).is_none() {
            callee.symbol()?;
            callee.attempt(|callee| module(callee, &mut Frame::default()));
        }
        callee.is_empty().then_some(())?;
    }
    let address = bracketed(text.blanks()).map(|(address, _)| address);
    let frame = match address {
        Some(address) if unnamed => Frame::at(address),
        Some(_) => Frame { address, ..place(text.blanks().eat("(")?)? },
        None => place(&mut text).filter(|_| text.ends_line())?,
    };
    let certainty = certainty(&frame, address.is_some());
    Some(Entry { certainty, ..Entry::new(Style::LinuxArm, vec![frame]) })
}

/// Any number of `[<address>]`, and then perhaps a place.
fn addressed_place(text: &mut Cursor<'_>) -> Option<Frame> {
    let mut address = None;
    while let Some((value, _)) = bracketed(text.blanks()) {
        address = Some(value);
    }
    match place(text) {
        Some(frame) => Some(Frame { address: frame.address.or(address), ..frame }),
        None => address.map(Frame::at),
    }
}

fn pc(arch: Arch, frame: Frame) -> Pc {
    sized_pc(arch, frame, arch == Arch::Arm64)
}

fn sized_pc(arch: Arch, frame: Frame, wide: bool) -> Pc {
    let in_kernel = frame.symbol.is_some()
        || frame.address.is_some_and(|address| {
            address < NULL_PAGE_END || is_kernel_address(System::Linux, Some(arch), wide, address)
        });
    Pc { arch, frame: in_kernel.then_some(frame), registers: Vec::new(), in_list: false }
}

fn x86_pc(mut text: Cursor<'_>) -> Option<Event> {
    if text.skip("EIP is at ") {
        return Some(Event::Pc(pc(Arch::I386, place(&mut text)?)));
    }
    let arch = if text.skip("RIP") { Arch::Amd64 } else { text.eat("EIP").map(|_| Arch::I386)? };
    // Old kernels close an oops with the pc again, and the stack pointer.
    if text.0.starts_with("  [<")
        || text.0.starts_with(" [<")
        || text.0.contains("SP: ")
        || text.0.contains("SS:ESP")
    {
        return Some(Event::End);
    }
    text.eat(":")?.blanks();
    let segment = text.attempt(|text| text.hex().filter(|_| text.skip(":")));
    let frame = addressed_place(&mut text).or_else(|| text.hex().map(Frame::at))?;
    let mut found = pc(arch, frame.clone());
    if let Some(segment) = segment {
        // A kernel thread has no segment at its root, and a Xen guest's kernel runs in ring 3.
        let is_kernel_segment = segment != 0 && segment & 3 != 3;
        found.frame = (is_kernel_segment || frame.symbol.is_some()).then_some(frame);
    }
    Some(Event::Pc(Pc { in_list: true, ..found }))
}

fn other_pc(line: Cursor<'_>) -> Option<Pc> {
    let mut text = line;
    // A line that starts with the raw pc goes on with other registers.
    let raw = |arch, text: &mut Cursor<'_>| {
        let (address, digits) =
            bracketed(text).or_else(|| text.sized_hex()).filter(|&(_, digits)| digits >= 8)?;
        let named = place(text.blanks());
        let registers = if named.is_none() { registers::pairs(text.0) } else { None };
        let frame = Frame { address: Some(address), ..named.unwrap_or(Frame::at(address)) };
        Some(Pc { registers: registers.unwrap_or_default(), ..sized_pc(arch, frame, digits > 8) })
    };
    if text.skip("PC is at ") {
        Some(pc(Arch::Arm, place(&mut text)?))
    } else if text.skip("pc : ") {
        let arch = if line.0.contains("psr:") { Arch::Arm } else { Arch::Arm64 };
        place(&mut text).map(|frame| pc(arch, frame)).or_else(|| raw(arch, &mut text))
    } else if text.skip("NIP") {
        text.skip(":");
        raw(Arch::PowerPc, text.blanks())
    } else if text.eat_any(&["--- interrupt: ", "--- Exception: "]).is_some() {
        let boundary = Some(format!("interrupt {}", text.until(" at ")?));
        Some(Pc { in_list: true, ..pc(Arch::PowerPc, Frame { boundary, ..place(&mut text)? }) })
    } else if text.skip("Krnl PSW") {
        text.blanks().eat(":")?.blanks().hex()?;
        let address = Some(text.blanks().hex()?);
        let named = text.blanks().eat("(").and_then(place);
        Some(pc(Arch::S390, Frame { address, reliable: true, ..named.unwrap_or_default() }))
    } else if text.eat_any(&["epc", "sepc"]).is_some() {
        let arch = if text.0.starts_with("  ") { Arch::Mips } else { Arch::RiscV };
        text.blanks().eat(":")?.blanks();
        place(&mut text).map(|frame| pc(arch, frame)).or_else(|| raw(arch, &mut text))
    } else {
        raw(Arch::Loongson, text.eat_any(&["ERA:", "era   :"])?.blanks())
    }
}

fn marker(mut text: Cursor<'_>) -> Option<Event> {
    if text.skip("</TASK>") {
        return Some(Event::End);
    }
    if let Some(description) = stack_marker(&mut text) {
        return Some(description.map_or(Event::Filler, Event::StackChange));
    }
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| text.0.starts_with(prefix));
    if starts(&["---[ end ", "Kernel Offset: "]) {
        Some(Event::EndOfReport)
    } else if starts(&["Exception stack("]) {
        Some(Event::ExceptionStack)
    } else if starts(&["Last Breaking-Event-Address", "handlers:", "Preemption disabled at"]) {
        Some(Event::NotFrames)
    } else if starts(&["User PSW"]) || (starts(&["Flags: "]) && text.0.contains("Mode USER")) {
        Some(Event::UserMode)
    } else if starts(&["Code: "]) {
        Some(fault::code(text.0).map_or(Event::Filler, Event::Code))
    } else if text.0.contains("[ cut here ]") {
        Some(Event::CutHere)
    } else if starts(&["Modules linked in", "Hardware name", "Workqueue: ", "Showing stack for"]) {
        Some(Event::Aside)
    } else {
        let filler = ["LR ", "lr : ", "ra : ", "REGS: ", "MSR: ", "--- interrupt: ", "Register r"];
        (starts(&filler) || is_added_by_script(text)).then_some(Event::Filler)
    }
}

/// The disassembly of `decodecode`, and syzbot's lines for inlined functions.
fn is_added_by_script(mut text: Cursor<'_>) -> bool {
    let line = text.0;
    let is_instruction = text.sized_hex().is_some_and(|(_, digits)| digits <= 2)
        && text.eat_any(&[":*", ":"]).is_some_and(|text| text.0.starts_with([' ', '\t']))
        && text.blanks().sized_hex().is_some_and(|(_, digits)| matches!(digits, 2 | 4 | 8));
    is_instruction
        || line == "All code"
        || line.starts_with("Code starting with")
        || line.ends_with(" [inline]")
        || line.starts_with("[<     inline     >]")
}

fn heading(text: &str) -> Option<Event> {
    let plain = ["Call Trace:", "Call trace:", "Backtrace:", "backtrace:", "stack backtrace:"];
    if plain.iter().any(|heading| text.starts_with(heading)) {
        return Some(Event::Heading(System::Linux, false));
    }
    let titled = ["-> #", "Allocated by task ", "Freed by task ", "backtrace (crc ", "page last "];
    let lockdep_usage = text.ends_with(" at:") || text.ends_with(" work creation:");
    (lockdep_usage || titled.iter().any(|heading| text.starts_with(heading)))
        .then_some(Event::Heading(System::Linux, true))
}
