//! The lines before a list: why it was printed, on which CPU, for which task, by which kernel.

use std::time::{Duration, UNIX_EPOCH};

use super::cursor::Cursor;
use super::{Event, HeaderFacts};
use crate::arch::System;
use crate::trace::{Kind, Task};

/// The first match wins. A pattern that starts with `*` can stand anywhere in the line.
const REPORTS: &[(&str, Kind)] = &[
    ("panic: ", Kind::Panic),
    ("Fatal trap ", Kind::Panic),
    ("Fatal double fault", Kind::Panic),
    ("Fatal data abort", Kind::Panic),
    ("Fatal kernel mode ", Kind::Panic),
    ("fatal kernel trap", Kind::Panic),
    ("Kernel panic - ", Kind::Panic),
    ("PANIC at ", Kind::Panic),
    ("PANIC: ", Kind::Panic),
    ("Sleeping thread (", Kind::Bug),
    ("unreferenced object 0x", Kind::Leak),
    ("lock order reversal", Kind::Witness),
    ("acquiring duplicate lock", Kind::Witness),
    ("*non-sleepable locks held", Kind::Witness),
    ("*with the following locks held", Kind::Witness),
    ("*BUG: soft lockup", Kind::SoftLockup),
    ("*hard LOCKUP", Kind::HardLockup),
    ("*Hard LOCKUP", Kind::HardLockup),
    ("INFO: task ", Kind::HungTask),
    ("*detected stall", Kind::RcuStall),
    ("*detected expedited stall", Kind::RcuStall),
    ("sysrq: Show ", Kind::Sysrq),
    ("sysrq: Trigger ", Kind::Sysrq),
    ("*SysRq : Show ", Kind::Sysrq),
    ("*SysRq : Trigger ", Kind::Sysrq),
    ("*locking dependency detected", Kind::Lockdep),
    ("*recursive locking detected", Kind::Lockdep),
    ("*lock order detected", Kind::Lockdep),
    ("*lock inversion dependency", Kind::Lockdep),
    ("*inconsistent lock state", Kind::Lockdep),
    ("*suspicious RCU usage", Kind::Lockdep),
    ("*bad unlock balance", Kind::Lockdep),
    ("*Invalid wait context", Kind::Lockdep),
    ("BUG: kernel NULL pointer", Kind::Oops),
    ("BUG: Kernel NULL pointer", Kind::Oops),
    ("BUG: unable to handle", Kind::Oops),
    ("*Unable to handle kernel", Kind::Oops),
    ("general protection fault", Kind::Oops),
    ("*BUG at ", Kind::Oops),
    ("Internal error: ", Kind::Oops),
    ("Oops", Kind::Oops),
    ("invalid opcode: ", Kind::Oops),
    ("divide error: ", Kind::Oops),
    ("stack segment: ", Kind::Oops),
    ("BUG: ", Kind::Bug),
    ("UBSAN: ", Kind::Bug),
    ("WARNING: CPU: ", Kind::Warning),
    ("WARNING: at ", Kind::Warning),
    ("*: nobody cared", Kind::Warning),
    ("*page allocation failure", Kind::Warning),
    ("*invoked oom-killer", Kind::Warning),
];

pub(super) fn classify(text: &str) -> Option<Event> {
    linux_cpu(text)
        .or_else(|| linux_task(text))
        .map(|context| Event::Context(context, true))
        .or_else(|| other_context(text).map(|context| Event::Context(context, false)))
        .or_else(|| owner(text).map(Event::Owner))
        .or_else(|| current_thread(text).map(Event::Current))
        .or_else(|| banner(text))
        .or_else(|| report(text).map(Event::Report))
}

fn report(text: &str) -> Option<Kind> {
    // Since 6.18: `WARNING: file.c:1 at f+0x1/0x2, CPU#0: task/1`.
    if text.starts_with("WARNING: ") && text.contains(", CPU#") {
        return Some(Kind::Warning);
    }
    let is_assertion =
        ["VERIFY", "ASSERT", "SPLError: "].iter().any(|start| text.starts_with(start));
    if is_assertion && text.contains(" failed")
        || text.starts_with("spin lock 0x") && text.ends_with(" too long")
    {
        return Some(Kind::Panic);
    }
    let matches = |pattern: &str| match pattern.strip_prefix('*') {
        Some(anywhere) => text.contains(anywhere),
        None => text.starts_with(pattern),
    };
    REPORTS.iter().find(|(pattern, _)| matches(pattern)).map(|&(_, kind)| kind)
}

fn task(name: &str, pid: Option<u64>) -> Option<Task> {
    Some(Task { name: Some(name.trim().to_owned()), pid, tid: None })
}

/// The task that a line of reason names.
pub(crate) fn task_in_reason(line: &str) -> Option<Task> {
    let mut text = Cursor(line);
    if text.skip("Sleeping thread (tid ") {
        let tid = text.decimal();
        return Some(Task { name: None, pid: text.eat(", pid ")?.decimal(), tid });
    }
    let named = match text.eat("INFO: task ") {
        Some(text) => text.until(" blocked for ")?,
        None => Cursor::after(line, "s! [")?.0.strip_suffix(']')?,
    };
    let (name, pid) = named.rsplit_once(':')?;
    task(name, Some(pid.parse().ok()?))
}

/// kmemleak's `comm "sh", pid 1, …`, and `Process sh (pid: 1, …)`
fn owner(line: &str) -> Option<Task> {
    let mut text = Cursor(line);
    let name = match text.eat("comm \"") {
        Some(text) => text.until("\", pid ")?,
        None => text.eat("Process ")?.until(" (pid: ")?,
    };
    task(name, Some(text.decimal()?))
}

/// `curthread = 0x…: pid 12 tid 100029 critnest 1 "name"`. Older kernels leave out the tid.
fn current_thread(line: &str) -> Option<Task> {
    let mut text = Cursor(line);
    text.eat("curthread")?.until(": pid ")?;
    let pid = text.decimal();
    let tid = text.eat(" tid ").and_then(Cursor::decimal);
    text.until("\"")?;
    Some(Task { tid, ..task(text.0.strip_suffix('"').unwrap_or(text.0), pid)? })
}

fn cpu_number(text: &mut Cursor<'_>) -> Option<u32> {
    text.blanks().digits()?.parse().ok()
}

/// `CPU: 0 UID: 0 PID: 1 Comm: sh Not tainted 6.1.0 #1`, or the older `Pid: 1, comm: sh …`
fn linux_cpu(line: &str) -> Option<HeaderFacts> {
    let mut text = Cursor(line);
    let cpu = if text.skip("CPU:") { Some(cpu_number(&mut text)?) } else { None };
    if cpu.is_some() {
        text.until("PID:")?;
    } else {
        text.eat("Pid:")?;
    }
    let pid = text.blanks().decimal()?;
    text.until("omm: ")?;
    let ends = [" Kdump: ", " Not tainted", " Tainted: "];
    let end = ends.iter().filter_map(|end| text.0.find(end)).min().unwrap_or(text.0.len());
    let (name, rest) = text.0.split_at(end);
    Some(HeaderFacts { cpu, task: task(name, Some(pid)), ..linux_version(rest) })
}

/// The `6.1.0 #1` after the taint flags, and a build id if one follows.
fn linux_version(text: &str) -> HeaderFacts {
    let is_release =
        |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.');
    let mut words = text.split_ascii_whitespace().skip_while(|word| !is_release(word));
    let version = words.next().zip(words.next().filter(|build| build.starts_with('#')));
    let is_build_id = |word: &&str| word.len() == 40 && word.bytes().all(|b| b.is_ascii_hexdigit());
    HeaderFacts {
        kernel_version: version.map(|(release, build)| format!("{release} {build}")),
        build_id: words.find(is_build_id).map(str::to_owned),
        ..HeaderFacts::default()
    }
}

/// `task:sh  state:D stack:0  pid:1 …`, or the older `sh  D  0  1  0 0x00000000`
fn linux_task(line: &str) -> Option<HeaderFacts> {
    let mut text = Cursor(line);
    let found = if text.skip("task:") {
        let name = text.until(" state:")?;
        task(name, Cursor::after(text.0, " pid:")?.blanks().decimal())
    } else {
        let mut columns = line.rsplit(' ').filter(|column| !column.is_empty());
        columns.next().filter(|flags| flags.len() == 10 && flags.starts_with("0x"))?;
        let _parent: u64 = columns.next()?.parse().ok()?;
        let pid = columns.next()?.parse().ok()?;
        // The name can hold blanks, and ends at the letter of the state.
        let is_state = |word: &[u8]| matches!(word, [b' ', b'A'..=b'Z', b' ']);
        task(&line[..line.as_bytes().windows(3).position(is_state)?], Some(pid))
    };
    Some(HeaderFacts { task: found, ..HeaderFacts::default() })
}

fn other_context(line: &str) -> Option<HeaderFacts> {
    let mut text = Cursor(line);
    let mut context = HeaderFacts::default();
    if text.skip("cpuid") {
        context.cpu = Some(cpu_number(text.blanks().eat("=")?)?);
    } else if text.skip("current process") {
        let pid = text.blanks().eat("=")?.blanks().decimal();
        let name = text.blanks().eat("(")?.0;
        context.task = task(name.rsplit_once(')').map_or(name, |(name, _)| name), pid);
    } else if text.skip("time = ") {
        let seconds = text.digits().filter(|digits| digits.len() <= 10)?.parse().ok()?;
        let date = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds));
        context.date = Some(text.is_empty().then(|| date.to_string())?);
    } else if text.skip("pid = ") {
        let pid = text.decimal();
        context.task = task(text.eat(", comm = ")?.0, pid);
    } else {
        context = linux_version(text.eat_any(&["Not tainted ", "Tainted: "])?.0);
    }
    Some(context)
}

fn banner(line: &str) -> Option<Event> {
    let mut text = Cursor(line);
    if text.skip("Linux version ") {
        let release = text.word()?;
        text.until(" #")?;
        return Some(Event::Banner(System::Linux, format!("{release} #{}", text.word()?)));
    }
    text.eat("FreeBSD ")?.digits()?;
    text.eat(".")?.digits()?;
    text.eat("-")?.word()?;
    // A build number or a commit follows, which prose about a release would not have.
    let build = text.blanks().word()?;
    (build.starts_with('#')
        || build.contains("-n")
        || text.0.trim().is_empty() && build.starts_with(char::is_uppercase))
    .then(|| Event::Banner(System::FreeBsd, line["FreeBSD ".len()..].to_owned()))
}
