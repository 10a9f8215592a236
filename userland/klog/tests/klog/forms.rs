//! The forms in which logs are stored and sent, and the rarer forms of traces.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use sample_klog::Traces;

use crate::{all_cases, case, parse, summary};

#[track_caller]
fn check(log: &str, expected: &str) {
    assert_eq!(summary(&parse(log)), expected);
}

/// Checks every case that `skipped` does not name, after `change`.
#[track_caller]
fn check_all(skipped: &[&str], change: impl Fn(&str) -> Vec<u8>) {
    for case in
        all_cases().iter().filter(|case| !skipped.iter().any(|name| case.name.contains(name)))
    {
        assert_eq!(summary(&parse(change(&case.log))), case.expected, "{}", case.name);
    }
}

fn each_line(change: impl Fn(usize, &str) -> String) -> impl Fn(&str) -> Vec<u8> {
    move |log| log.lines().enumerate().map(|(n, line)| change(n, line)).collect::<String>().into()
}

/// Cases whose meaning depends on where their lines end.
const FRAGILE: [&str; 2] = ["truncated", "quoted-printable"];

fn compress(tool: &str, log: &str) -> Vec<u8> {
    let mut child = (Command::new(tool).arg("-c").stdin(Stdio::piped()).stdout(Stdio::piped()))
        .spawn()
        .unwrap_or_else(|error| panic!("this test needs {tool}: {error}"));
    child.stdin.take().unwrap().write_all(log.as_bytes()).unwrap();
    child.wait_with_output().unwrap().stdout
}

#[test]
fn rotated_logs_are_read_even_when_joined() {
    let (first, second) = (case("freebsd-amd64-panic"), case("linux-lockdep"));
    for tool in ["gzip", "bzip2", "xz"].into_iter().filter(|it| crate::toy::tool(it).is_some()) {
        let joined = [compress(tool, &first.log), compress(tool, &second.log)].concat();
        assert_eq!(summary(&parse(joined)), first.expected.clone() + &second.expected, "{tool}");
    }
}

#[test]
fn zstd_is_read() {
    let case = case("freebsd-amd64-panic");
    let level = ruzstd::encoding::CompressionLevel::Fastest;
    assert_eq!(
        summary(&parse(ruzstd::encoding::compress_to_vec(case.log.as_bytes(), level))),
        case.expected
    );
}

#[test]
fn a_damaged_archive_gives_its_traces_and_then_an_error() {
    let case = case("linux-lockdep");
    let packed = compress("gzip", &case.log);
    let results: Vec<_> = Traces::new(&packed[..packed.len() - 4]).collect();
    assert_eq!(results.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, true, true, false]);
}

#[test]
fn a_byte_order_mark_decides_the_encoding() {
    check_all(&[], |log| format!("\u{feff}{log}").into());
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        check_all(&[], |log| format!("\u{feff}{log}").encode_utf16().flat_map(to_bytes).collect());
    }
}

#[test]
fn bytes_that_are_not_utf8_cost_nothing() {
    let noisy = |line: &str| [b"\xff\xc3\0", line.as_bytes(), b"\xe9\n"].concat();
    check_all(&FRAGILE, |log| log.lines().flat_map(noisy).collect());
}

#[test]
fn two_consoles_double_every_line() {
    check_all(
        &["truncated", "quoted-printable", "doubled", "run-together"],
        each_line(|_, line| format!("{line}\n{line}\n")),
    );
}

#[test]
fn a_paste_may_be_double_spaced() {
    check_all(&FRAGILE, each_line(|_, line| format!("{line}\n\n")));
}

#[test]
fn any_log_may_run_newest_first() {
    let skipped = ["truncated", "quoted-printable", "newest-first"];
    check_all(&skipped, |log| {
        let stamp = |(n, line)| format!("2025-02-11T04:{:02}:{:02} {line}\n", n / 60, n % 60);
        let lines: Vec<String> = log.lines().enumerate().map(stamp).collect();
        lines.into_iter().rev().collect::<String>().into()
    });
}

#[test]
fn a_report_within_one_second_is_turned_by_its_shape() {
    let case = case("freebsd-amd64-panic");
    let line = |line| format!("Mar 11 11:58:32 plover kernel: {line}\n");
    check(&case.log.lines().rev().map(line).collect::<String>(), &case.expected);
}

#[test]
fn a_clock_that_is_set_back_once_turns_nothing() {
    let case = case("freebsd-messages-unresolved");
    let log =
        case.log.replace("11:51:40", "11:58:32").replace("Mar 11 11:58:34", "Jan  1 00:00:04");
    check(&log, &case.expected);
}

#[test]
fn the_journal_may_be_json() {
    let record =
        |_, line: &str| format!("{}\n", serde_json::json!({"PRIORITY": "4", "MESSAGE": line}));
    check_all(&FRAGILE, each_line(record));
}

#[test]
fn a_web_page_may_escape_it() {
    let escape = |_, line: &str| {
        line.replace('>', "&gt;").replace('<', "&lt;").replace(' ', "\u{a0}") + "<br>\n"
    };
    check_all(&FRAGILE, each_line(escape));
}

#[test]
fn an_unknown_prefix_is_learned() {
    for name in
        ["freebsd-amd64-panic", "freebsd-arm64-ddb", "linux-x86-64-oops", "linux-proc-stack"]
    {
        let case = case(name);
        for form in ["console.txt:{n}:", "(node-7/tty) {n}ms => ", "  {n}\t"] {
            let change =
                each_line(|n, line| format!("{}{line}\n", form.replace("{n}", &n.to_string())));
            assert_eq!(summary(&parse(change(&case.log))), case.expected, "{name} after {form}");
        }
    }
}

#[test]
fn quoted_printable_is_known_without_its_header() {
    let case = case("linux-riscv64-quoted-printable");
    check(case.log.split_once("\n\n").unwrap().1, &case.expected);
}

#[test]
fn hosts_that_share_a_log_are_kept_apart() {
    let line = |host, text| format!("Mar 11 11:58:32 {host} kernel: {text}\n");
    let log = [
        line("a", "Call Trace:"),
        line("b", "Call Trace:"),
        line("a", " one+0x1/0x9"),
        line("b", " two+0x2/0x9"),
        line("a", " three+0x3/0x9"),
    ];
    check(&log.concat(), "one+0x1 three+0x3\ntwo+0x2\n");
}

#[test]
fn rarer_forms() {
    let table = [
        // A call through a null pointer.
        ("RIP: 0010:0x0\nCall Trace:\n f+0x1/0x2\n", "0x0 f+0x1\n"),
        // A CPU that was in user mode.
        (
            "CPU: 1 PID: 9 Comm: a Not tainted 6.1.0 #1\nRIP: 0033:0x401000\nRSP: 002b:00007ffd51e2c8f0\n",
            "",
        ),
        ("pc : 0000ffff8a001000\nlr : 0000ffff8a001100\n", ""),
        ("PC is at 0xb6f01234\npc : [<b6f01234>]    lr : [<b6f01000>]    psr: 60000010\n", ""),
        // Old x86: a marker and a frame on one line, and i386's two pc lines.
        (
            "Call Trace:\n <IRQ>  [<ffffffff81000001>] f+0x1/0x9\n <EOI>  [<ffffffff81000012>] g+0x2/0x9\n",
            "f+0x1 g+0x2\n",
        ),
        (
            "EIP: 0060:[<c1000001>] EFLAGS: 00010246 CPU: 0\nEIP is at f+0x1/0x9\nCall Trace:\n [<c1000012>] g+0x2/0x9\nEIP: [<c1000001>] f+0x1/0x9 SS:ESP 0068:f5b8b350\n",
            "f+0x1 g+0x2\n",
        ),
        // Old arm64, which prints the pc twice.
        (
            "PC is at f+0x4/0x9\npc : [<ffff000008000004>] lr : [<ffff000008000018>] pstate: 60000145\nCall trace:\n[<ffff000008000004>] f+0x4/0x9\n[<ffff000008000018>] g+0x8/0x9\n",
            "f+0x4 g+0x8\n",
        ),
        // LoongArch.
        (
            "pc 9000000000200004 ra 9000000000200018 tp 9000000100000000 sp 9000000100003d00\n   ra: 9000000000200018 g+0x8/0x10\n  ERA: 9000000000200004 f+0x4/0x10\nCall Trace:\n[<9000000000200004>] f+0x4/0x10\n[<9000000000200018>] g+0x8/0x10\n",
            "f+0x4 g+0x8\n",
        ),
        // No symbols in the kernel.
        (
            "Call Trace:\n[<80010004>] 0x80010004\n[<80020008>]\n[<00400100>]\n",
            "0x80010004 0x80020008\n",
        ),
        ("Backtrace:\nFunction entered at [<c0010000>] from [<c0020004>]\n", "0xc0020004\n"),
        // Lines that a mail program broke.
        ("Call Trace:\n [<ffffffff81000001>]\nf+0x1/0x9\n", "f+0x1\n"),
        (
            "KDB: stack backtrace:\nf() at\nf+0x2b/frame 0xfffffe0081e971c0\ng() at g+0x1/frame\n0xfffffe0081e97200\n",
            "f+0x2b g+0x1\n",
        ),
        // Build ids, and the source places that syzbot adds.
        (
            "Call Trace:\n f+0x1/0x9 [m 0123456789abcdef0123456789abcdef01234567]\n h lib/a.c:3 [inline]\n g+0x2/0x9 lib/a.c:7\n",
            "f+0x1 g+0x2\n",
        ),
        // KASAN's three lists.
        (
            "BUG: KASAN: use-after-free in f+0x1/0x9\nCall Trace:\n f+0x1/0x9\n\nAllocated by task 1:\n g+0x2/0x9\n\nFreed by task 2:\n h+0x3/0x9\n",
            "f+0x1\ng+0x2\nh+0x3\n",
        ),
        // Two lists without headings, and a list that starts in the middle.
        (
            "#0 0xffffffff80000001 at f+0x1\n#1 0xffffffff80000012 at g+0x2\n#0 0xffffffff80000023 at h+0x3\n",
            "f+0x1 g+0x2\nh+0x3\n",
        ),
        (
            "g() at g+0x2/frame 0xfffffe0081e97200\nh() at h+0x3/frame 0xfffffe0081e97210\n",
            "g+0x2 h+0x3\n",
        ),
        // Prose after a list with no end marker.
        ("Call Trace:\n f+0x1/0x9\n\ng+0x2/0x9 is where I would look.\n", "f+0x1\n"),
        ("Preemption disabled at:\n[<ffffffff81000001>] f+0x1/0x9\n", ""),
        // Code without a symbol, among named frames.
        (
            "Call Trace:\n f+0x1/0x9\n 0xffffffffc0a01234\n ? 0xffffffff81000000\n g+0x2/0x9\n",
            "f+0x1 0xffffffffc0a01234 g+0x2\n",
        ),
        ("#0 0xffff000000100001 at f+0x1\n#1 0x4031e7c4 at ??+0\n", "f+0x1\n"),
        // The empty user registers at the root of a kernel thread.
        ("Call Trace:\n ret_from_fork+0x1/0x9\nRIP: 0000:0x0\n", "ret_from_fork+0x1\n"),
        (
            "Call Trace:\n[c000000000100000] [c000000000000001] f+0x1/0x9\n--- interrupt: 0 at 0x0\nNIP:  0000000000000000 LR: 0000000000000000\nNIP [0000000000000000] 0x0\n",
            "f+0x1\n",
        ),
        // A 32-bit program on a 64-bit kernel.
        ("pc : 00000000f7a01234\n", ""),
        (
            "Call Trace:\n[c000000000100000] [c000000000000001] f+0x1/0x9\n--- interrupt: c00 at 0xf7a01234\nNIP:  00000000f7a01234 LR: 0000000000000000\n",
            "f+0x1\n",
        ),
        // Xen, and a second oops whose header was trimmed away.
        (
            "RIP: e033:f+0x1/0x9\n---[ end trace 0 ]---\nRIP: 0010:g+0x2/0x9\nCall Trace:\n h+0x3/0x9\n",
            "f+0x1\ng+0x2 h+0x3\n",
        ),
        (
            "sepc: ffffffe000000004 ra : ffffffe000000018 sp : ffffffe100003d00\n[<ffffffe000000004>] f+0x4/0x10\n",
            "f+0x4\n",
        ),
        // SIGINFO's stack, and a row of procstat that a mail program broke.
        ("load: 0.10  cmd: sleep 7 [nanslp] 1.00r\nf+0x1 g+0x2 h+0x3 \n", "f+0x1 g+0x2 h+0x3\n"),
        (
            "  7 100007 init - f+0x1\ng+0x2 h+0x3\ni+0x4\n  8 100008 sh - j+0x5\n",
            "f+0x1 g+0x2 h+0x3 i+0x4\nj+0x5\n",
        ),
        // Levels that change from line to line are no hosts.
        (
            "Tue Jan  7 18:02:33 2025 kern.err kernel: RIP: 0010:f+0x1/0x9\nTue Jan  7 18:02:33 2025 kern.warn kernel: Call Trace:\nTue Jan  7 18:02:33 2025 kern.warn kernel:  g+0x2/0x9\n",
            "f+0x1 g+0x2\n",
        ),
        // Recursion, which is not two consoles.
        (
            "Call Trace:\n f+0x1/0x9\n f+0x1/0x9\n g+0x2/0x9\n g+0x2/0x9\n",
            "f+0x1 f+0x1 g+0x2 g+0x2\n",
        ),
    ];
    for (log, expected) in table {
        assert_eq!(summary(&parse(log)), expected, "{log}");
    }
}

#[test]
fn a_trace_past_the_limit_says_so() {
    let traces = parse(format!("Call Trace:\n{}", " f+0x1/0x9\n g+0x1/0x9\n".repeat(3000)));
    assert_eq!((traces[0].frames.len(), traces[0].warnings.len()), (4096, 1));
}

#[test]
fn a_live_log_gives_each_trace_before_it_ends() {
    let (reader, mut writer) = io::pipe().unwrap();
    let mut traces = Traces::live(reader);
    // The second has no end marker, so only silence ends it.
    for name in ["linux-x86-64-warn-journal", "linux-arm32-mail-quoted"] {
        let case = case(name);
        writer.write_all(case.log.as_bytes()).unwrap();
        assert_eq!(summary(&[traces.next().unwrap().unwrap()]), case.expected);
    }
    drop(writer);
    assert!(traces.next().is_none());
}
