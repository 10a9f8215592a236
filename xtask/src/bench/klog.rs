//! Decoding a kernel log beside the kernel's own script, and scanning one beside grep.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::{Row, Unit, cpu_seconds, release_cli};
use crate::debian::{DebianArch, Packages};
use crate::klog::debian_guest;
use crate::klog::decoded::Decoder;
use crate::process::Run;
use crate::workspace;

const RUNS: usize = 5;
const LOG_BYTES: usize = 500_000_000;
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
    let found =
        workspace::read_text(&output)?.lines().filter(|line| line.starts_with("Trace ")).count();
    ensure!(found == TRACES_IN_LOG, "{found} traces are found, of {TRACES_IN_LOG}");
    let mut grep = Command::new("grep");
    let theirs =
        least_seconds(grep.env("LC_ALL", "C").args(["-cE", r"\+0x[0-9a-f]+"]).arg(&log), &output)?;
    let row = Row::new("Scanning a 500 MB log with few traces", Unit::Seconds, ours);
    Ok(vec![row.beside("grep -cE", theirs).target(5.0).goal(1.0)])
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
