//! Says what failed, in whose code, and on what.

mod address;
mod machinery;

use address::PointerOrigin;
use machinery::{is_allocator, is_root, source_name};
pub(crate) use machinery::{is_machinery, is_outermost};

use crate::trace::{Access, Diagnosis, Frame, Instruction, Kind, Trace};

/// How many functions a signature has, where the first alone does not settle the bug.
const SIGNATURE_DEPTH: usize = 3;
const SIGNATURE_WORDS: usize = 6;

/// What happened: in plain words, and in the few that go into the signature.
struct Happening {
    what: String,
    class: String,
}

/// Marks the machinery, and fills in the diagnosis but for its instruction.
pub(crate) fn diagnose(trace: &mut Trace) {
    read_arm64_registers(trace);
    let is_trap = is_trap(trace);
    let says = |words: &[&str]| {
        trace.message.as_ref().is_some_and(|it| words.iter().any(|w| it.contains(w)))
    };
    let was_interrupted =
        matches!(trace.kind, Kind::SoftLockup | Kind::HardLockup | Kind::RcuStall)
            || says(&["softlockup: ", "Hard LOCKUP", "RCU Stall"]);
    let start = stopped_frame(trace).filter(|_| is_trap || was_interrupted).unwrap_or(0);
    let blames_caller =
        trace.kind == Kind::Leak || says(&["sleeping function called", "allocation failure"]);
    for (index, frame) in trace.frames.iter_mut().enumerate() {
        let is_listed = |symbol| is_machinery(symbol) || blames_caller && is_allocator(symbol);
        frame.machinery = index < start || frame.symbol.as_deref().is_some_and(is_listed);
    }
    let own = || trace.frames.iter().enumerate().filter(|(_, f)| f.reliable && !f.machinery);
    let (index, culprit) = match &trace.unlisted_trap {
        Some(trap) => (None, Some(trap)),
        None => own().next().unzip(),
    };
    let Happening { what, class } = happening(trace, is_trap);
    let is_failure = is_trap || matches!(trace.kind, Kind::Panic | Kind::Oops | Kind::Warning);
    let callers = own().map(|(_, frame)| frame).filter(|_| trace.unlisted_trap.is_none());
    // Some old kernels are sure of no frame. Their guesses still tell one report from another.
    let guesses = trace.frames.iter().filter(|frame| culprit.is_none() && !frame.machinery);
    let frames = culprit.into_iter().chain(callers.skip(1)).chain(guesses);
    let signature = signature(&class, frames, is_failure);

    let instruction = trace.diagnosis.instruction.take();
    let mut summary = what.clone();
    summary.extend(culprit.map(|frame| format!(", in {}", whereabouts(frame))));
    if culprit.is_some_and(|frame| frame.symbol.is_none()) && index.is_some() {
        let caller = own().map(|(_, frame)| frame).find(|frame| frame.symbol.is_some());
        summary.extend(caller.map(|frame| format!(", under {}", whereabouts(frame))));
    }
    summary.extend(instruction.as_ref().and_then(operand).map(|operand| format!(": {operand}")));
    trace.diagnosis = Diagnosis {
        summary,
        what,
        frame: index,
        function: culprit
            .and_then(|frame| frame.symbol.as_deref())
            .map(|name| source_name(name).to_owned()),
        module: culprit.and_then(|frame| frame.module.clone()),
        signature,
        access: trace.fault.access,
        address: trace.fault.address,
        instruction,
    };
}

/// Whether the CPU refused an access to memory.
pub(crate) fn is_trap(trace: &Trace) -> bool {
    let message = trace.message.as_deref().unwrap_or_default();
    trace.fault.trap.is_some()
        || trace.fault.address.is_some() && trace.kind != Kind::Bug
        || ["general protection fault", "stack segment: ", "panic: page fault"]
            .iter()
            .any(|words| message.contains(words))
}

/// The frame where the trap was taken. A debugger is entered through a trap of its own.
pub(crate) fn stopped_frame(trace: &Trace) -> Option<usize> {
    let is_own = |frame: &Frame| frame.is_named(&["kdb_enter", "breakpoint"]);
    trace.frames.iter().position(|frame| frame.interrupted && !is_own(frame))
}

/// FreeBSD on arm64 prints the address and the kind of access as the CPU gives them.
fn read_arm64_registers(trace: &mut Trace) {
    const INSTRUCTION_ABORT: u64 = 0x21;
    const DATA_ABORT: u64 = 0x25;
    const IS_WRITE: u64 = 1 << 6;
    let frame = trace.unlisted_trap.as_ref().or_else(|| trace.frames.get(stopped_frame(trace)?));
    let Some(syndrome) = frame.and_then(|frame| frame.register("esr")) else { return };
    let address = frame.and_then(|frame| frame.register("far"));
    trace.fault.access = Some(match syndrome >> 26 & 0x3f {
        INSTRUCTION_ABORT => Access::Execute,
        DATA_ABORT if syndrome & IS_WRITE != 0 => Access::Write,
        DATA_ABORT => Access::Read,
        _ => return,
    });
    trace.fault.address = address;
}

fn happening(trace: &Trace, is_trap: bool) -> Happening {
    let new =
        |what: &str, class: &str| Happening { what: what.to_owned(), class: class.to_owned() };
    let message = trace.message.as_deref().unwrap_or_default();
    let line = message.split("; ").next().unwrap_or_default();
    let because = |what: &str| match &trace.cause {
        Some(cause) => format!("{what}: {cause}"),
        None => what.to_owned(),
    };
    let told = |what: &str, class: &str, text: &str| Happening {
        what: format!("{what}: {text}"),
        class: format!("{class} \"{}\"", constant_words(text)),
    };
    let without = |starts: &[&str]| {
        starts.iter().fold(message, |text, s| text.strip_prefix(s).unwrap_or(text))
    };
    match trace.kind {
        _ if is_trap => trap(trace),
        Kind::Lockdep | Kind::Witness => {
            let text = without(&["WARNING: ", "[ INFO: "]).trim_end_matches([':', ']', ' ']);
            told(
                "a rule of locking was broken",
                "locking",
                text.split(": (").next().unwrap_or(text),
            )
        }
        _ if line.contains("BUG at ") => {
            new(&because("a check that must hold failed (BUG)"), "BUG")
        }
        _ if trace.kind == Kind::Warning
            && trace.cause.is_none()
            && !line.starts_with("WARNING: ") =>
        {
            new(&format!("the kernel warned: {message}"), "warning")
        }
        _ if trace.kind == Kind::Warning || line.starts_with("WARNING: ") => {
            new(&because("the kernel warned"), "warning")
        }
        _ if line.starts_with("divide error") || line.starts_with("Oops: divide error") => {
            new("a division by zero", "division by zero")
        }
        _ if line.starts_with("VERIFY") || line.starts_with("panic: VERIFY") => {
            told("an assertion failed", "assertion", without(&["panic: "]))
        }
        _ if trace.kind == Kind::Bug || line.starts_with("BUG: ") => {
            told("the kernel found a bug", "bug", without(&["BUG: "]))
        }
        Kind::Panic | Kind::Debugger if !message.is_empty() => {
            let text = without(&["panic: ", "PANIC: ", "Kernel panic - not syncing: "]);
            let class =
                format!("panic \"{}\"", constant_words(text.split("; ").next().unwrap_or(text)));
            new(&format!("the kernel panicked: {text}"), &class)
        }
        Kind::Panic => new("the kernel panicked", "panic"),
        Kind::Debugger if trace.frames.iter().any(|frame| frame.is_named(&["panic", "vpanic"])) => {
            new("the kernel panicked", "panic")
        }
        Kind::Oops | Kind::Bug | Kind::Warning => {
            new(&format!("the kernel trapped: {message}"), "trap")
        }
        Kind::HungTask => new(without(&["INFO: "]).trim_end_matches('.'), "hung task"),
        Kind::SoftLockup => {
            new("a CPU stayed in the kernel and let nothing else run", "soft lockup")
        }
        Kind::HardLockup => new("a CPU stayed in the kernel with interrupts off", "hard lockup"),
        Kind::RcuStall => new("a CPU or a task held up RCU", "RCU stall"),
        Kind::Leak => new("memory was allocated and then lost", "leak"),
        Kind::Sysrq | Kind::Debugger | Kind::Thread => new("a thread's stack", "thread"),
        Kind::Backtrace => new("a stack for which the log gives no reason", "backtrace"),
    }
}

fn trap(trace: &Trace) -> Happening {
    let new = |what: String, origin| {
        let class = match origin {
            PointerOrigin::Null => "null pointer",
            PointerOrigin::Freed => "freed memory",
            PointerOrigin::Unknown => "bad address",
        };
        Happening { what, class: class.to_owned() }
    };
    if let Some(address) = trace.fault.address {
        let access = match trace.fault.access {
            Some(Access::Read) => "a read of",
            Some(Access::Write) => "a write to",
            Some(Access::Execute) => "a jump to",
            None => "an access to",
        };
        return match address::explain(address) {
            Some((origin, words)) => {
                new(format!("{access} address {address:#x}, which is {words}"), origin)
            }
            None => new(format!("{access} the bad address {address:#x}"), PointerOrigin::Unknown),
        };
    }
    // `Fatal trap 9: general protection fault while in kernel mode`
    let line = trace.fault.trap.as_deref().or(trace.message.as_deref()).unwrap_or_default();
    let name = line.split(" while in ").next().unwrap_or(line);
    let name = name.split_once(": ").map_or(name, |(_, name)| name).trim_end_matches(':');
    let name = ["general protection fault", "page fault", "stack segment"]
        .into_iter()
        .find(|known| line.contains(known))
        .unwrap_or(name.trim_start_matches("Fatal "));
    if name == "double fault" {
        let what = "a double fault, which most often means that the stack overflowed".to_owned();
        return Happening { what, class: name.to_owned() };
    }
    if !["protection", "page", "stack", "abort"].iter().any(|word| name.contains(word)) {
        return Happening {
            what: format!("the kernel trapped: {name}"),
            class: constant_words(name),
        };
    }
    // The CPU does not say which address it refused, but a register may show it.
    let registers = stopped_frame(trace).map_or(&[][..], |index| &trace.frames[index].registers);
    let poisoned = registers.iter().find_map(|register| {
        let (_, words) =
            address::explain(register.value).filter(|(o, _)| *o == PointerOrigin::Freed)?;
        Some(format!(" while {} held {words}", register.name))
    });
    let origin = if poisoned.is_some() { PointerOrigin::Freed } else { PointerOrigin::Unknown };
    new(format!("an access to a bad address ({name}){}", poisoned.unwrap_or_default()), origin)
}

/// The first words of a message, without the numbers, devices and paths that vary.
fn constant_words(text: &str) -> String {
    let ends = [" in ", " at ", " @ ", " on "].into_iter().filter_map(|end| text.find(end));
    let text = &text[..ends.min().unwrap_or(text.len())];
    let varies = |word: &str| {
        word.contains(|c: char| c.is_ascii_digit() || c == '/')
            || word.len() >= 6 && word.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let words = text.split(|c: char| !c.is_alphanumeric() && !"_/-".contains(c));
    let words = words.filter(|word| word.contains(char::is_alphabetic) && !varies(word));
    words.take(SIGNATURE_WORDS).collect::<Vec<_>>().join(" ")
}

/// Offsets, modules and inlined functions change with the build, so it has only symbols. A
/// failure is known by its function alone, since one bug has many callers.
fn signature<'a>(class: &str, frames: impl Iterator<Item = &'a Frame>, is_failure: bool) -> String {
    let (mut names, mut frames) = (Vec::<&str>::new(), frames.peekable());
    let Some(&first) = frames.peek() else { return class.to_owned() };
    for frame in frames {
        let name = frame.symbol.as_deref().map_or("?", source_name);
        let is_settled = is_failure && names.first().is_some_and(|first| *first != "?");
        if is_settled || names.len() == SIGNATURE_DEPTH || !names.is_empty() && is_root(name) {
            break;
        }
        if !names.contains(&name) {
            names.push(name);
        }
    }
    // It is better to count one bug twice than to take all that have no names for one.
    match names[..] {
        ["?"] => format!("{class} at {first}"),
        _ => {
            format!("{class} {} {}", if first.reliable { "in" } else { "near" }, names.join(" < "))
        }
    }
}

/// `f [module] (file.c:1)`, with the innermost inlined function that is no machinery.
fn whereabouts(frame: &Frame) -> String {
    let Some(symbol) = frame.symbol.as_deref().map(source_name) else { return frame.to_string() };
    let mut text = symbol.to_owned();
    text.extend(frame.module.iter().map(|module| format!(" [{module}]")));
    let own = frame
        .source
        .iter()
        .find(|place| place.function.as_deref().is_some_and(|f| !is_machinery(f)));
    if let Some(place) = own
        && let Some((file, line)) = place.file.as_ref().zip(place.line)
    {
        let inlined = place.function.as_ref().filter(|function| *function != symbol);
        let inlined = inlined.map(|function| format!("{function}, ")).unwrap_or_default();
        text += &format!(" ({inlined}{}:{line})", file.rsplit('/').next().unwrap_or(file));
    }
    text
}

fn operand(instruction: &Instruction) -> Option<String> {
    let value = instruction.pointer_value.map(|value| match value {
        0 => "NULL".to_owned(),
        _ => format!("{value:#x}"),
    });
    Some(match (&instruction.expression, &instruction.pointer, value) {
        (Some(expression), Some(pointer), Some(value)) => {
            format!("`{expression}`, where `{pointer}` is {value}")
        }
        (Some(expression), ..) => format!("`{expression}`"),
        (None, Some(pointer), Some(value)) => format!("through `{pointer}`, which is {value}"),
        (None, pointer, _) => format!("through `{}`", pointer.as_ref()?),
    })
}
