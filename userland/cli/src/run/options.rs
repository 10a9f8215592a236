//! The options that the first form and `record` share.

use crate::exit;
use clap::ValueHint;
use sample_capture::{Config, MAX_INTERVAL, Probe};
use sample_profile::nanoseconds;
use sample_recorder::Settings;
use sample_session::{Plan, Targets};
use std::{env, ffi::OsString, path::PathBuf, time::Duration};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Take this many samples of each thread
    #[arg(short = 'n', long, value_parser = count)]
    pub count: Option<u64>,

    /// Sample for this long, such as 30 or 5m, in place of -n
    #[arg(long, value_name = "TIME", conflicts_with = "count", value_parser = seconds)]
    pub duration: Option<Duration>,

    /// Milliseconds between samples [default: 10]
    #[arg(short = 's', long, value_name = "MS", value_parser = milliseconds)]
    pub interval: Option<Duration>,

    /// Name each frame's function
    #[arg(short = 'S', long)]
    pub symbols: bool,

    /// Sample this process; may be repeated
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',')]
    pub pids: Vec<u32>,

    /// Sample the processes with these names
    #[arg(value_name = "NAME")]
    pub names: Vec<OsString>,

    /// The same as NAME, for a name that is also a subcommand
    #[arg(long = "name", value_name = "NAME")]
    pub more_names: Vec<OsString>,

    /// Wait for a process with this name to appear, and sample it
    #[arg(long, value_name = "NAME")]
    pub wait: Option<OsString>,

    /// Also sample the descendants of the chosen processes, present and future
    #[arg(long)]
    pub children: bool,

    /// Also record who wakes each waiting thread
    #[arg(long)]
    pub wakers: bool,

    /// Also record the arguments of each process, which can hold secrets
    #[arg(long)]
    pub arguments: bool,

    /// Sample running threads with this timer, such as profile-997; may be repeated
    #[arg(long = "probe", value_name = "NAME")]
    pub probes: Vec<Probe>,

    /// Copy at most this much of a user stack for one sample; K and M are understood
    #[arg(long, value_name = "N", default_value = "64K", value_parser = bytes)]
    pub stack_bytes: u32,

    /// Also look for debug files in this folder; may be repeated
    #[arg(long = "debug-dir", value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub debug_dirs: Vec<PathBuf>,

    /// Set by `record --state running`
    #[arg(skip)]
    pub running_only: bool,

    /// Run this command, and sample it and its descendants until it ends
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["pids", "names", "more_names", "wait"])]
    pub program: Vec<OsString>,
}

impl Options {
    /// The run's plan. `default_count` holds without `-n`, `--duration` or a command.
    pub fn plan(&self, default_count: Option<u64>) -> anyhow::Result<Plan> {
        let limits = sample_capture::limits();
        for probe in &self.probes {
            probe.check(limits).map_err(exit::usage)?;
        }
        if self.probes.len() > limits.max_probes as usize {
            let (given, most) = (self.probes.len(), limits.max_probes);
            return Err(exit::usage(format!("{given} probes were given, and the limit is {most}")));
        }
        let shortest = Duration::from_secs(1) / limits.max_hz.max(1);
        let interval = self.interval.unwrap_or(Config::default().interval);
        if interval < shortest {
            return Err(exit::usage(format!(
                "the interval is shorter than the limit of {} Hz allows; give -s {} or more",
                limits.max_hz,
                shortest.as_nanos() as f64 / 1e6,
            )));
        }
        let timed = self.duration.map(|it| nanoseconds(it).div_ceil(nanoseconds(interval)));
        let config = Config {
            interval,
            rounds: self.count.or(timed).or(default_count.filter(|_| self.program.is_empty())),
            probes: self.probes.clone(),
            stack_bytes: self.stack_bytes,
            children: self.children,
            wakers: self.wakers,
            follows: true,
            arguments: self.arguments,
            running_only: self.running_only,
            ..Config::default()
        };
        let names = [&self.names[..], &self.more_names].concat();
        let targets = Targets { pids: self.pids.clone(), names, awaited: self.wait.clone() };
        let settings = Settings { debug_dirs: self.debug_dirs.clone(), ..Settings::default() };
        Ok(Plan { config, targets, settings, stall: None })
    }

    /// The files that the command may be or name.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let search = env::var_os("PATH").unwrap_or_default();
        let found = self.program.first().and_then(|name| {
            env::split_paths(&search).map(|folder| folder.join(name)).find(|path| path.is_file())
        });
        self.program.iter().map(PathBuf::from).chain(found).collect()
    }
}

pub fn count(text: &str) -> Result<u64, &'static str> {
    text.parse().ok().filter(|&count| count > 0).ok_or("write a whole number above zero")
}

fn split_unit(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()))
}

fn milliseconds(text: &str) -> Result<Duration, String> {
    duration(text, "ms")
}

/// A length of time, in seconds unless it has a unit.
pub fn seconds(text: &str) -> Result<Duration, String> {
    duration(text, "s")
}

fn duration(text: &str, default_unit: &str) -> Result<Duration, String> {
    let (number, unit) = split_unit(text);
    let unit_ns = match &*(if unit.is_empty() { default_unit } else { unit }).to_ascii_lowercase() {
        "us" => 1e3,
        "ms" => 1e6,
        "s" | "sec" => 1e9,
        "m" | "min" => 60e9,
        "h" | "hour" => 3600e9,
        "d" | "day" => 86_400e9,
        _ => return Err("write a number, with us, ms, s, m, h or d after it if you like".into()),
    };
    let number: f64 = number.parse().map_err(|_| "write a number, such as 10 or 0.5")?;
    let length = Duration::from_nanos((number * unit_ns).round() as u64);
    if length.is_zero() || length > MAX_INTERVAL {
        return Err("the time must be above zero and at most 366 days".into());
    }
    Ok(length)
}

fn bytes(text: &str) -> Result<u32, String> {
    let (number, unit) = split_unit(text);
    let unit = match &*unit.to_ascii_lowercase() {
        "" => 1,
        "k" | "kb" | "kib" => 1 << 10,
        "m" | "mb" | "mib" => 1 << 20,
        _ => return Err("write a whole number, with K or M after it if you like".into()),
    };
    let size = number.parse::<u32>().ok().and_then(|number| number.checked_mul(unit));
    size.ok_or_else(|| "write a size below 4 GiB, such as 32768 or 256K".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_take_a_default_unit_and_fractions() {
        assert_eq!(milliseconds("0.2"), Ok(Duration::from_micros(200)));
        assert_eq!(milliseconds("2s"), Ok(Duration::from_secs(2)));
        assert_eq!(seconds("30"), Ok(Duration::from_secs(30)));
        assert_eq!(seconds("1.5M"), Ok(Duration::from_secs(90)));
        for bad in ["", "0", "-1", "nan", "inf", "1e3", "s", "5x", "367d", "1 s"] {
            assert!(seconds(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_duration_is_the_rounds_that_cover_it() {
        let rounds = |line: &str| {
            let parser = <Options as clap::Args>::augment_args(clap::Command::new("sample"));
            let matches = parser.no_binary_name(true).try_get_matches_from(line.split(' ')).ok()?;
            let options = <Options as clap::FromArgMatches>::from_arg_matches(&matches).unwrap();
            options.plan(Some(100)).unwrap().config.rounds
        };
        assert_eq!(rounds("--duration 2m"), Some(12_000));
        assert_eq!(rounds("--duration 1 -s 300"), Some(4));
        assert_eq!(rounds("--duration 1ms -- make"), Some(1));
        assert_eq!(rounds("--duration 1 -n 5"), None);
    }

    #[test]
    fn sizes_take_a_unit() {
        assert_eq!(["512", "64K", "1MiB"].map(bytes), [Ok(512), Ok(65_536), Ok(1 << 20)]);
        for bad in ["", "K", "-1", "1.5K", "4096M", "1G"] {
            assert!(bytes(bad).is_err(), "{bad}");
        }
    }
}
