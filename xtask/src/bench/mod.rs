//! `bench`: each cost of ours beside its peer's, measured in the same run.

mod freebsd;
mod guest;
mod klog;
mod perf;
mod row;
mod segments;
mod stacks;
mod store;
mod switches;
mod symbols;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;

use crate::cargo;
pub use row::{Row, Unit};

type Benchmark = (&'static str, fn() -> Result<Vec<Row>>);

const BENCHMARKS: &[Benchmark] = &[
    ("slowdown", freebsd::slowdown),
    ("parked", freebsd::parked),
    ("starvation", freebsd::starvation),
    ("look", freebsd::look),
    ("scaling", freebsd::scaling),
    ("store", store::measure),
    ("memory", segments::memory),
    ("part", segments::part),
    ("stacks", stacks::measure),
    ("perf", perf::beside_perf),
    ("samply", perf::beside_samply),
    ("switches", switches::measure),
    ("klog-decode", klog::decode),
    ("klog-scan", klog::scan),
    ("klog-scan-linux", klog::scan_linux),
    ("klog-scan-freebsd", klog::scan_freebsd),
    ("klog-order", klog::order),
    ("addresses", symbols::measure),
];

#[derive(clap::Args)]
pub struct Args {
    /// Run only these
    #[arg(value_parser = PossibleValuesParser::new(BENCHMARKS.iter().map(|(name, _)| name)))]
    names: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let is_wanted =
        |name: &str| args.names.is_empty() || args.names.iter().any(|wanted| wanted == name);
    let (mut rows, mut unmeasured) = (Vec::new(), Vec::new());
    for (name, measure) in BENCHMARKS.iter().filter(|(name, _)| is_wanted(name)) {
        eprintln!("Measuring {name}");
        match measure() {
            Ok(measured) => rows.extend(measured),
            Err(error) => {
                eprintln!("NOT MEASURED {name}: {error:#}");
                unmeasured.push(*name);
            }
        }
    }
    println!("{}", row::HEADING);
    rows.iter().for_each(|row| println!("{row}"));
    println!("\nTargets missed: {}", rows.iter().filter(|row| row.misses_target()).count());
    ensure!(unmeasured.is_empty(), "not measured: {}", unmeasured.join(", "));
    Ok(())
}

/// Builds `sample` for this machine, as it is shipped.
pub fn release_cli() -> Result<PathBuf> {
    let mut build = cargo::cargo("build");
    cargo::executable(
        &cargo::artifacts(build.args(["--release", "--package=sample-cli"]))?,
        "sample",
    )
}

/// Runs a command to a successful end, and returns the user and system time that it and its
/// descendants took. Its standard streams stay as the caller set them.
pub fn cpu_seconds(command: &mut Command) -> Result<f64> {
    let before = children_seconds();
    let status = with_orphans(|| command.status())?;
    ensure!(status.success(), "{} failed ({status})", command.get_program().display());
    Ok(children_seconds() - before)
}

/// Adopts and waits for the workers that outlive `run`, whose time would otherwise go to init.
fn with_orphans<T>(run: impl FnOnce() -> T) -> T {
    let adopt = |_is_on: bool| {
        #[cfg(target_os = "linux")]
        // SAFETY: this option takes no pointer.
        unsafe {
            libc::prctl(libc::PR_SET_CHILD_SUBREAPER, libc::c_ulong::from(_is_on));
        }
    };
    adopt(true);
    let result = run();
    // SAFETY: the place for the status may be null.
    while unsafe { libc::wait(std::ptr::null_mut()) } > 0 {}
    adopt(false);
    result
}

fn children_seconds() -> f64 {
    // SAFETY: all zeros are a valid `rusage`, and the call writes only to it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    seconds_of(&usage)
}

fn seconds_of(usage: &libc::rusage) -> f64 {
    [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6)
        .sum()
}
