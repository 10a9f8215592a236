//! `sample record`: a run into a capture file, whole or as its last window.

use crate::{exit::usage, output, report, run};
use clap::ValueHint;
use sample_profile::Profile;
use sample_recorder::{Cutting, Naming};
use sample_session::{CaptureFile, Windows};
use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

const EXAMPLES: &str = "\
Without -n, --duration or a command, it records until SIGINT or SIGTERM.

Examples:
  sample record -o build.sample -- make -j8
  sample record -o hot.sample --probe profile-997 -n 1000 postgres
  sample record -o stall.sample --last 30s --stall 5";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The capture file to write, or - for standard output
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

    /// With --last, keep this many window files, and remove older ones
    #[arg(long, value_name = "N", requires = "last", default_value = "100", value_parser = run::count)]
    windows: u64,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut plan = args.run.plan(None)?;
    (plan.settings.naming, plan.settings.name_early) = (Naming::Lines, true);
    args.check_output()?;
    let destination = output::claim(Some(&args.output), &args.run.inputs())?;
    let Some(length) = args.last else {
        let conclude = |file: CaptureFile, totals| file.finish().map(|()| warn_of_losses(&totals));
        return run::sample(&args.run, plan, || CaptureFile::create(destination), conclude);
    };
    (plan.settings.cutting, plan.stall) = (Cutting::ForWindow(length), args.stall);
    let conclude = |windows: Windows, _| windows.finish().map(|totals| warn_of_losses(&totals));
    run::sample(&args.run, plan, || Windows::new(destination, length, args.windows), conclude)
}

impl Args {
    fn check_output(&self) -> anyhow::Result<()> {
        Err(usage(match output::file(Some(&self.output)) {
            Some(path) if report::is_name_of_report(path) => format!(
                "record writes a capture file, and {0} is the name of a report; name it .sample, \
                 or leave out `record`: sample -o {0}",
                path.display()
            ),
            None if self.last.is_some() => "--last writes several files; name one with -o".into(),
            None if !self.run.program.is_empty() => {
                "the command writes to standard output too; name a file with -o".into()
            }
            None if io::stdout().is_terminal() => {
                "a capture file is binary; name a file with -o, or redirect it".into()
            }
            _ => return Ok(()),
        }))
    }
}

fn warn_of_losses(totals: &Profile) {
    report::warn(totals, "");
    if report::kept_nothing(totals) {
        log::warn!("the run took no samples, so the capture is empty");
    }
}
