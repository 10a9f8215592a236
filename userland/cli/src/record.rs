//! `sample record`: a run into a capture file, whole or as its last window.

use crate::{logging, run};
use anyhow::Context;
use clap::ValueHint;
use sample_profile::{CaptureFile, Profile};
use sample_recorder::{Naming, Recorder, Settings, Stalls};
use std::{
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

/// How often the file grows or the window moves on.
const BEAT: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
Without -n or a command, it records until SIGINT or SIGTERM.

Examples:
  sample record -o build.sample -- make -j8
  sample record -o hot.sample --probe profile-997 -n 1000 postgres
  sample record -o stall.sample --last 30s --stall 5";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The capture file to write
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: PathBuf,

    #[command(flatten)]
    run: run::Options,

    /// Keep only this much of the past, such as 30s, and write it on SIGUSR1 and at the end
    #[arg(long, value_name = "TIME", value_parser = run::seconds)]
    last: Option<Duration>,

    /// With --last, also write when a thread has been in an uninterruptible wait this long
    #[arg(long, value_name = "SECONDS", requires = "last", value_parser = run::seconds)]
    stall: Option<Duration>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = args.run.config(None)?;
    // This fails now, rather than after the run, if the file cannot be written.
    let file = CaptureFile::create(&args.output).with_context(|| cannot_write(&args.output))?;
    let file = args.last.is_none().then_some(file);
    let mut settings = Settings::default();
    (settings.naming, settings.name_early) = (Naming::Lines, true);
    settings.window = args.last;
    let run = run::Run::start(&args.run, config, settings)?;
    match file {
        Some(file) => record_all(run, file),
        None => record_window(run, &args),
    }
}

fn record_all(run: run::Run, mut file: CaptureFile) -> anyhow::Result<()> {
    let path = &file.path().to_owned();
    let mut beat = Beat::new();
    let (mut recorder, outcome) = run.record(|recorder| {
        if beat.is_due() {
            file.append(recorder.builder()).with_context(|| cut_short(path))?;
        }
        Ok(())
    })?;
    // Naming can take a while, and the samples should be safe before it.
    file.append(recorder.builder()).with_context(|| cut_short(path))?;
    recorder.name_all();
    file.finish(recorder.builder()).with_context(|| cut_short(path))?;
    warn_of_losses(recorder.profile());
    outcome
}

fn record_window(run: run::Run, args: &Args) -> anyhow::Result<()> {
    let mut windows = Windows { path: &args.output, has_written: false, next_number: 1 };
    let mut stalls = args.stall.zip(args.last).map(|(limit, window)| Stalls::new(limit, window));
    let mut beat = Beat::new();
    let (mut recorder, outcome) = run.record(|recorder| {
        let stall =
            stalls.as_mut().filter(|_| beat.is_due()).and_then(|it| it.find(recorder.builder()));
        let signal = run::signals::take_window_request().then(|| "SIGUSR1 came".to_owned());
        if let Some(reason) = stall.or(signal) {
            // The disk may be what has stalled; the next window can fare better.
            match windows.write(recorder) {
                Ok(_) => log::warn!("{reason}: wrote {}", args.output.display()),
                Err(error) => log::warn!("{reason}, but {error:#}"),
            }
        }
        Ok(())
    })?;
    warn_of_losses(&windows.write(&mut recorder)?);
    outcome
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn cut_short(path: &Path) -> String {
    format!("{}; the whole seconds written so far can still be reported", cannot_write(path))
}

fn warn_of_losses(profile: &Profile) {
    logging::end_progress();
    for line in profile.notices.iter().chain(&sample_report::warnings(profile)) {
        log::warn!("{}", line.replace('\n', " "));
    }
    if profile.counts.sweep.kept == 0 && profile.counts.timers.iter().all(|timer| timer.kept == 0) {
        log::warn!("the run took no samples, so the capture is empty");
    }
}

struct Beat(Instant);

impl Beat {
    fn new() -> Self {
        Self(Instant::now() + BEAT)
    }

    fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= self.0;
        if is_due {
            self.0 = (self.0 + BEAT).max(now);
        }
        is_due
    }
}

/// Writes each window to one path, and keeps this run's earlier ones as PATH.1, PATH.2 and so on.
struct Windows<'a> {
    path: &'a Path,
    has_written: bool,
    next_number: u64,
}

impl Windows<'_> {
    fn write(&mut self, recorder: &mut Recorder) -> anyhow::Result<Profile> {
        let window = recorder.window();
        if self.has_written && self.path.is_file() {
            let kept = self.keep().with_context(|| {
                format!("cannot keep the earlier window beside {}", self.path.display())
            })?;
            log::warn!("the earlier window is now {}", kept.display());
            self.has_written = false;
        }
        sample_profile::save(&window, self.path).with_context(|| cannot_write(self.path))?;
        self.has_written = true;
        Ok(window)
    }

    fn keep(&mut self) -> io::Result<PathBuf> {
        loop {
            let kept = self.path.with_added_extension(self.next_number.to_string());
            self.next_number += 1;
            // With a link, the path names a whole file at every moment.
            match fs::hard_link(self.path, &kept) {
                Ok(()) => return Ok(kept),
                Err(_) if kept.symlink_metadata().is_ok() => {}
                Err(_) => return fs::rename(self.path, &kept).map(|()| kept),
            }
        }
    }
}
