//! What segments promise: a long run takes no more memory, nor a part of a long file more work.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Row, Unit, release_cli};
use crate::{cargo, workspace};

/// The seconds of the shorter run.
const SHORT: u32 = 10;
const SINKS: [(&str, &[&str]); 3] = [
    ("`record`", &["record", "-o", "run.sample"]),
    ("`record --last 5s`", &["record", "--last", "5s", "-o", "run.sample"]),
    ("`--format folded`", &["-o", "run.folded"]),
];

/// A process group that ends with this.
struct Load(Child);

impl Drop for Load {
    fn drop(&mut self) {
        // SAFETY: this touches no memory. The child is not reaped, so the group is still its own.
        unsafe { libc::killpg(self.0.id().cast_signed(), libc::SIGKILL) };
        let _ = self.0.wait();
    }
}

/// All six recorders watch one loop of short-lived processes.
pub fn memory() -> Result<Vec<Row>> {
    ensure!(cfg!(target_os = "linux"), "this needs Linux");
    let sample = release_cli()?;
    let mut shell = Command::new("sh");
    let load = Load(shell.args(["-c", "while :; do /bin/true; done"]).process_group(0).spawn()?);
    let peak = |arguments: &[&str], seconds: u32| {
        let (scratch, mut run) = (workspace::scratch()?, Command::new(&sample));
        run.args(arguments).args(["--children", "-p", &load.0.id().to_string()]);
        peak_memory(run.args(["--duration", &seconds.to_string()]).current_dir(scratch.path()))
    };
    thread::scope(|scope| {
        let runs = SINKS.map(|(name, arguments)| {
            (name, [SHORT, 10 * SHORT].map(|seconds| scope.spawn(move || peak(arguments, seconds))))
        });
        let rows = runs.into_iter().map(|(name, runs)| {
            let [short, long] = runs.map(|run| run.join().expect("it does not panic"));
            let work =
                format!("Linux: memory of {name} over short-lived processes, 10 times as long");
            Ok(Row::new(work, Unit::Bytes, long?).beside(format!("{SHORT} s"), short?).target(1.2))
        });
        rows.collect()
    })
}

/// That of the process alone. Its workers' memory is constant, and would flatter the ratio.
pub(super) fn peak_memory(command: &mut Command) -> Result<f64> {
    let (mut child, mut kib) = (command.stderr(Stdio::null()).spawn()?, None);
    loop {
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "{command:?} failed ({status})");
            return Ok(1024.0 * kib.context("/proc does not tell the peak")?);
        }
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        kib = peak.and_then(|it| it.trim().parse::<f64>().ok()).or(kib);
        thread::sleep(Duration::from_millis(10));
    }
}

pub fn part() -> Result<Vec<Row>> {
    let (sample, scratch) = (release_cli()?, workspace::scratch()?);
    let mut build = cargo::cargo("build");
    build.args(["--release", "--package=sample-profile", "--example=busy"]);
    let busy = cargo::executable(&cargo::artifacts(&mut build)?, "busy")?;
    let cost = |seconds: u32, starts: &[u32]| {
        let file = scratch.path().join("busy.sample");
        // Not through our own memory, whose peak a child would inherit as its own.
        let made =
            Command::new(&busy).arg(seconds.to_string()).stdout(File::create(&file)?).status()?;
        ensure!(made.success(), "cannot make the capture");
        let costs = starts.iter().map(|&start| least_usage(&sample, &file, start));
        costs
            .reduce(|a, b| a.and_then(|a| b.map(|b| [a[0].max(b[0]), a[1].max(b[1])])))
            .context("no start")?
    };
    // The cost depends on where the minute lies in its segments, so the worst of five counts.
    let (short, long) =
        (cost(60, &[0])?, cost(6000, &Vec::from_iter((0..5).map(|it| 3000 + 60 * it)))?);
    let row = |index: usize, what, unit| {
        let work = format!("The {what} to report one minute of a capture of 100");
        Row::new(work, unit, long[index])
            .beside("a capture of one minute", short[index])
            .target(2.0)
    };
    Ok(vec![row(0, "time", Unit::Seconds), row(1, "memory", Unit::Bytes)])
}

/// The CPU time and the peak memory of a minute's report: the least of three runs.
fn least_usage(sample: &Path, file: &Path, start: u32) -> Result<[f64; 2]> {
    let mut report = Command::new(sample);
    report
        .arg("report")
        .arg(file)
        .args([format!("--from={start}"), format!("--to={}", start + 60)]);
    report.stdout(Stdio::null());
    (0..3).try_fold([f64::INFINITY; 2], |[time, memory], _| {
        let (pid, mut status) = (report.spawn()?.id().cast_signed(), -1);
        // SAFETY: all zeros are a valid `rusage`, and the call writes only to it and to `status`.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::wait4(pid, &mut status, 0, &mut usage);
            usage
        };
        ensure!(status == 0, "{report:?} failed");
        Ok([time.min(super::seconds_of(&usage)), memory.min(usage.ru_maxrss as f64 * 1024.0)])
    })
}
