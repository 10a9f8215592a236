//! What recording costs a Linux program that does nothing but switch, beside perf.

use std::process::Command;

use anyhow::{Context, Result};

use super::{Row, Unit, release_cli};
use crate::process::Run;
use crate::{cargo, workspace};

const TRIES: usize = 7;

pub fn measure() -> Result<Vec<Row>> {
    let (sample, scratch) = (release_cli()?, workspace::scratch()?);
    let mut build = cargo::cargo("build");
    build.args(["--package=guest-agent", "--bin=guest-bench"]);
    let program = cargo::executable(&cargo::artifacts(&mut build)?, "guest-bench")?;
    let sample = sample.to_str().context("the path of sample is not UTF-8")?;
    let recorders: [&[&str]; 3] = [
        &[],
        &["perf", "record", "--quiet", "--no-buildid", "-F", "100", "-o", "perf.data", "--"],
        &[sample, "record", "-o", "run.sample", "--"],
    ];
    let row = |placing, wrapper: &[&str]| {
        let mut times = [const { Vec::new() }; 3];
        for (recorder, index) in recorders.iter().zip(0..).cycle().take(3 * TRIES) {
            let mut run = Command::new("env");
            run.args(*recorder).args(wrapper).arg(&program).arg("ping-pong");
            times[index].push(run.current_dir(scratch.path()).text()?.trim().parse::<f64>()?);
        }
        let [alone, perf, ours] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            let [least, median, most] = [0, TRIES / 2, TRIES - 1].map(|index| times[index]);
            eprintln!("{placing}: {median:.3} s, from {least:.3} to {most:.3}");
            median
        });
        let work = format!("Linux: a byte to and fro through pipes, {placing}; {alone:.2} s alone");
        Ok(Row::new(work, Unit::Seconds, ours).beside("`perf record -F 100`", perf).target(1.2))
    };
    [row("on any CPUs", &[]), row("on one CPU", &["taskset", "1"])].into_iter().collect()
}
