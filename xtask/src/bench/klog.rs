//! Decoding a kernel log beside the kernel's own script, and scanning one beside grep.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::segments::peak_memory;
use super::{Row, Unit, cpu_seconds, release_cli};
use crate::arch::Arch;
use crate::debian::{DebianArch, Packages};
use crate::guest::{self, Guest, Image, Machine};
use crate::klog::debian_guest;
use crate::klog::decoded::Decoder;
use crate::process::Run;
use crate::sets::Sets;
use crate::workspace;

const RUNS: usize = 5;
const LOG_BYTES: usize = 500_000_000;
const BOOTS_BYTES: usize = 100_000_000;
const SMALL_TRACES: usize = 200_000;
const PANIC_LIMIT: Duration = Duration::from_secs(600);
const TRACES_IN_LOG: usize = 20;
const PANIC: &str = "userland/klog/tests/cases/freebsd-amd64-panic.log";

/// `#` stands for a number.
const MESSAGES: [&str; 8] = [
    "sshd[#]: Accepted publickey for operator from 192.0.2.17 port # ssh2: ED25519 SHA256:q1Zk#",
    "kernel: [#.204117] usb 2-1: new high-speed USB device number # using xhci_hcd",
    "cron[#]: (root) CMD (/usr/libexec/atrun)",
    "kernel: pci0: <base peripheral> at device #.2 (no driver attached) mem 0xfeb#-0xfebf1fff",
    "nginx[#]: 198.51.100.4 \"GET /api/v2/items?page=# HTTP/1.1\" 200 # \"-\" \"curl/8.7.1\"",
    "kernel: pid # (worker), jid 0, uid 1001: exited on signal 11 (no core dump - bad address)",
    "postfix/smtp[#]: 4F#: to=<root@example.org>, relay=local, delay=0.12, status=sent (delivered)",
    "kernel: [#.554012] mapper[#]: segfault at 10 ip 000055d0c41a72e3 error 4 in mapper[55d0c41a1000+1c000]",
];

pub fn decode() -> Result<Vec<Row>> {
    let (sample, evidence) = (release_cli()?, debian_guest::collect(DebianArch::Amd64, true)?);
    let decoder =
        Decoder { sample: &sample, kernel: &evidence.vmlinux, modules: &evidence.modules };
    let traces = decoder.decode(&evidence.log)?.len();
    let scratch = workspace::scratch()?;
    let output = scratch.path().join("output");
    let ours = least_seconds(&mut decoder.command(&evidence.log), &output)?;

    let mut script = Command::new("bash");
    script.arg(kernel_script()?).arg(&evidence.vmlinux).arg("auto").arg(&evidence.modules);
    script.stdin(File::open(&evidence.log)?).stdout(File::create(&output)?).stderr(Stdio::null());
    let theirs = cpu_seconds(&mut script)?;
    ensure!(workspace::read_text(&output)?.contains("read_write.c:"), "the script decoded nothing");
    let row = Row::new(format!("Decoding a Linux log of {traces} traces"), Unit::Seconds, ours);
    Ok(vec![row.beside("decode_stacktrace.sh", theirs).target(1.0 / 100.0).goal(1.0 / 500.0)])
}

pub fn scan() -> Result<Vec<Row>> {
    let (sample, scratch) = (release_cli()?, workspace::scratch()?);
    let [log, output] = ["messages", "output"].map(|name| scratch.path().join(name));
    write_large_log(&log)?;
    let ours = least_seconds(Command::new(sample).arg("klog").arg(&log), &output)?;
    expect_traces(&output, TRACES_IN_LOG)?;
    let theirs = grep_seconds(&log, &output)?;
    let row = Row::new("Scanning a 500 MB log with few traces", Unit::Seconds, ours);
    Ok(vec![row.beside("grep -cE", theirs).target(5.0).goal(1.0)])
}

pub fn scan_linux() -> Result<Vec<Row>> {
    let console = workspace::read_text(&debian_guest::collect(DebianArch::Amd64, true)?.log)?;
    let (boot, rest) = console.split_once("Run /init").context("the log has no boot")?;
    let start = rest.find("BUG: kernel NULL").context("the log has no oops")?;
    let oops = rest[start..].split_inclusive("---[ end trace").next().unwrap_or_default();
    scan_boots("Linux", boot, oops)
}

pub fn scan_freebsd() -> Result<Vec<Row>> {
    let sets = Sets::find_or_download(Arch::Amd64)?;
    let image = Image::new(&sets)?;
    let (console, panic) = (guest::new_console_log("klog")?, ["sysctl", "debug.kdb.trap=1"]);
    Guest::with_command(&image, Machine::DEFAULT, PANIC_LIMIT, &panic, &console)?
        .wait(|_, _| Ok(()))?;
    let text = workspace::read_text(&console)?;
    fs::remove_file(console)?;
    let (start, end) = text
        .find("---<<BOOT>>---")
        .zip(text.find("Fatal trap"))
        .context("the guest did not panic")?;
    scan_boots("FreeBSD", &text[start..end], &text[end..])
}

/// A real kernel's boot messages, repeated, with its `crash` after a few of the boots.
fn scan_boots(system: &str, boot: &str, crash: &str) -> Result<Vec<Row>> {
    let (sample, scratch) = (release_cli()?, workspace::scratch()?);
    let [log, output] = ["messages", "output"].map(|name| scratch.path().join(name));
    let boots = format!("{boot}\n").repeat(BOOTS_BYTES / TRACES_IN_LOG / boot.len());
    workspace::write(&log, format!("{boots}{crash}\n").repeat(TRACES_IN_LOG))?;
    let ours = least_seconds(Command::new(sample).arg("klog").arg(&log), &output)?;
    expect_traces(&output, TRACES_IN_LOG)?;
    let row = Row::new(format!("Scanning 100 MB of {system}'s boot messages"), Unit::Seconds, ours);
    Ok(vec![row.beside("grep -cE", grep_seconds(&log, &output)?).target(5.0).goal(1.0)])
}

/// The peak memory for a log that must be turned around, beside the same log oldest first.
pub fn order() -> Result<Vec<Row>> {
    let (sample, scratch) = (release_cli()?, workspace::scratch()?);
    let [log, output] = ["messages", "output"].map(|name| scratch.path().join(name));
    let trace = |number: usize| {
        let (day, hour, minute) = (1 + number / 86_400, number / 3600 % 24, number / 60 % 60);
        let start =
            format!("2025-02-{day:02}T{hour:02}:{minute:02}:{:02} plover kernel: ", number % 60);
        let frames = (0..4).map(|depth| {
            let address = (number * 7919 + depth * 104_729) % 0xff_ffff;
            format!("{start}#{depth} 0xffffffff80{address:06x} at f{}+0x{depth}5\n", address % 9973)
        });
        Vec::from_iter([format!("{start}KDB: stack backtrace:\n")].into_iter().chain(frames))
    };
    let mut lines = Vec::from_iter((0..SMALL_TRACES).flat_map(trace));
    let mut measure = || -> Result<f64> {
        workspace::write(&log, lines.concat())?;
        lines.reverse();
        let peak = peak_memory(
            Command::new(&sample).arg("klog").arg(&log).stdout(File::create(&output)?),
        )?;
        expect_traces(&output, SMALL_TRACES).map(|()| peak)
    };
    let (oldest_first, newest_first) = (measure()?, measure()?);
    let row = Row::new("Memory for 200,000 traces, newest first", Unit::Bytes, newest_first);
    Ok(vec![row.beside("oldest first", oldest_first)])
}

fn expect_traces(output: &Path, expected: usize) -> Result<()> {
    let found =
        workspace::read_text(output)?.lines().filter(|line| line.starts_with("Trace ")).count();
    ensure!(found == expected, "{found} traces are found, of {expected}");
    Ok(())
}

fn grep_seconds(log: &Path, output: &Path) -> Result<f64> {
    let mut grep = Command::new("grep");
    least_seconds(grep.env("LC_ALL", "C").args(["-cE", r"\+0x[0-9a-f]+"]).arg(log), output)
}

/// The output goes to a file, as grep stops at its first match when it writes to /dev/null.
fn least_seconds(command: &mut Command, output: &Path) -> Result<f64> {
    (0..RUNS).try_fold(f64::INFINITY, |least, _| {
        Ok(least.min(cpu_seconds(command.stdout(File::create(output)?))?))
    })
}

/// From Debian's source package of the same kernel.
fn kernel_script() -> Result<PathBuf> {
    let packages = Packages::open(DebianArch::Amd64)?;
    let source = packages.dependency("linux-source", "linux-source-")?;
    let member = format!("{source}/scripts/decode_stacktrace.sh");
    let folder = workspace::cached("peers", &source, |folder| {
        let archive = packages.file(&source, &format!("usr/src/{source}.tar.xz"))?;
        // The script runs `decodecode`, beside it, on each `Code:` line.
        let helper = format!("{source}/scripts/decodecode");
        Command::new("tar")
            .arg("-xf")
            .arg(archive)
            .arg("-C")
            .arg(folder)
            .args(["--occurrence", &member, &helper])
            .run()
    });
    Ok(folder.context("cannot get decode_stacktrace.sh")?.join(member))
}

fn write_large_log(path: &Path) -> Result<()> {
    let panic = workspace::read_text(&workspace::root().join(PANIC))?;
    let mut filler = String::new();
    for line in 0.. {
        if filler.len() >= LOG_BYTES / TRACES_IN_LOG {
            break;
        }
        let (minute, second) = (line / 6000, line / 100 % 60);
        let message =
            MESSAGES[line % MESSAGES.len()].replace('#', &(line * 7919 % 99_991).to_string());
        filler += &format!("Mar 11 11:{minute:02}:{second:02} plover {message}\n");
    }
    let mut log = BufWriter::new(File::create(path)?);
    for _ in 0..TRACES_IN_LOG {
        log.write_all(filler.as_bytes())?;
        panic
            .lines()
            .try_for_each(|line| writeln!(log, "Mar 11 11:59:59 plover kernel: {line}"))?;
    }
    Ok(log.flush()?)
}
