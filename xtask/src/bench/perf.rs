//! Recording and reporting a parallel build on Linux, beside perf and samply.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::{Row, Unit, cpu_seconds, release_cli};
use crate::process::Run;
use crate::{cargo, workspace};

/// Builds a package from scratch: `$2` times, or with 0 until 30 s have passed. Then notes how
/// often, and the CPU time that all that took.
const BUILDS: &str = r#"
folder=$1 wanted=$2 end=$(($(date +%s) + 30)) count=0
shift 2
while [ $count -lt $wanted ] || { [ $wanted = 0 ] && [ $(date +%s) -lt $end ]; }; do
    "$@" --target-dir "$folder/target" && rm -r "$folder/target" || exit
    count=$((count + 1))
done
echo $count > "$folder/count"
times > "$folder/times"
"#;

const WORK: &str = "Linux: record and report a parallel build at 997 Hz";
const OUR_FILE: &str = "build.sample";

pub fn beside_perf() -> Result<Vec<Row>> {
    check_perf()?;
    let scratch = workspace::scratch()?;
    let folder = scratch.path();
    let (recording, reporting, count) = cost_of_sample(folder)?;
    let perf_file = folder.join("perf.data");

    // Build ids would only add to perf's time.
    let mut record = Command::new("perf");
    record.args(["record", "--quiet", "--no-buildid", "--no-buildid-cache", "-e", "cpu-clock"]);
    record.args(["-F", "997", "--call-graph", "dwarf", "-o"]).arg(&perf_file);
    let (perf_recording, _) = cost_of_recording(&mut record, folder, count)?;
    let script = |options: &[&str]| {
        let mut script = Command::new("perf");
        script.arg("script").args(options).arg("-i").arg(&perf_file);
        cpu_seconds(script.stdout(Stdio::null()))
    };
    let (perf_script, without_inlining) = (script(&[])?, script(&["--no-inline"])?);

    eprintln!(
        "{count} builds: sample took {recording:.2} s and {reporting:.2} s, \
         perf {perf_recording:.2} s and {perf_script:.2} s"
    );

    let size = |file: &Path| fs::metadata(file).map(|file| file.len() as f64);
    Ok(vec![
        Row::new(WORK, Unit::Seconds, recording + reporting)
            .beside("perf record, perf script", perf_recording + perf_script)
            .target(1.0 / 5.0)
            .goal(1.0 / 20.0),
        Row::new(WORK, Unit::Seconds, recording + reporting)
            .beside("perf record, perf script --no-inline", perf_recording + without_inlining)
            .target(0.25),
        Row::new("Linux: the file of that build", Unit::Bytes, size(&folder.join(OUR_FILE))?)
            .beside("perf record", size(&perf_file)?)
            .target(1.0 / 100.0),
    ])
}

pub fn beside_samply() -> Result<Vec<Row>> {
    const NEED: &str = "this needs samply, as from conda-forge, and kernel.perf_event_paranoid=1";
    let scratch = workspace::scratch()?;
    let folder = scratch.path();
    let (recording, reporting, count) = cost_of_sample(folder)?;
    // It names no function until its page is opened, unless it is told to.
    let mut record = Command::new("samply");
    record.args(["record", "--save-only", "--unstable-presymbolicate", "--rate", "997", "-o"]);
    record.arg(folder.join("samply.json.gz"));
    let (samply, _) = cost_of_recording(&mut record, folder, count).context(NEED)?;
    let ours = Row::new(WORK, Unit::Seconds, recording + reporting);
    Ok(vec![ours.beside("samply", samply).target(1.0)])
}

/// Our CPU time to record and to report, and the number of builds.
fn cost_of_sample(folder: &Path) -> Result<(f64, f64, u32)> {
    let (sample, file) = (release_cli()?, folder.join(OUR_FILE));
    let mut record = Command::new(&sample);
    record.args(["record", "--probe", "profile-997", "-o"]).arg(&file);
    let (recording, count) = cost_of_recording(&mut record, folder, 0)?;
    let mut report = Command::new(&sample);
    let reporting = cpu_seconds(report.arg("report").arg(&file).stdout(Stdio::null()))?;
    Ok((recording, reporting, count))
}

/// On Debian 12, the `perf script` of Linux 6.1 stalls when it looks for inlined functions.
fn check_perf() -> Result<()> {
    const NEED: &str = "this needs a perf newer than 6.1, such as conda-forge's linux-perf";
    let banner = Command::new("perf").arg("--version").text().context(NEED)?;
    let mut numbers = banner.split([' ', '.']).filter_map(|word| word.trim().parse::<u32>().ok());
    ensure!((numbers.next(), numbers.next()) > (Some(6), Some(1)), "{NEED}, not {}", banner.trim());
    Ok(())
}

/// The recorder's own CPU time, and the number of builds.
fn cost_of_recording(recorder: &mut Command, folder: &Path, count: u32) -> Result<(f64, u32)> {
    recorder.args(["--", "sh", "-c", BUILDS, "sh"]).arg(folder).arg(count.to_string());
    recorder.arg(cargo::cargo("build").get_program()).current_dir(workspace::root());
    recorder.args(["build", "--quiet", "--offline", "--package=sample-unwind"]);
    let total = cpu_seconds(recorder)?;
    let times = workspace::read_text(&folder.join("times")).context("the build failed")?;
    let builds = shell_times(&times).context("cannot read the output of `times`")?;
    fs::remove_file(folder.join("times"))?;
    Ok((total - builds, workspace::read_text(&folder.join("count"))?.trim().parse()?))
}

/// The sum of what the shell's `times` prints, such as `0m1.500000s`.
fn shell_times(text: &str) -> Option<f64> {
    let seconds = |time: &str| {
        let (minutes, seconds) = time.strip_suffix('s')?.split_once('m')?;
        Some(minutes.parse::<f64>().ok()? * 60.0 + seconds.parse::<f64>().ok()?)
    };
    text.split_whitespace().map(seconds).sum()
}
