//! `sample record`: a run into a capture file, whole or as its last window, or into a store.

use crate::{exit::usage, output, report, run, store};
use clap::{ArgGroup, ValueHint};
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
  sample record -o stall.sample --last 30s --stall 5
  sample record --dir /var/db/sample --keep 7d --stall 5
  sample record --dir /var/db/sample --push https://pyroscope.example --label env=prod";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = ArgGroup::new("destination").args(["output", "dir"]).required(true))]
#[command(group = ArgGroup::new("past").args(["last", "dir"]))]
pub struct Args {
    /// The capture file to write, or - for standard output
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,

    #[command(flatten)]
    run: run::Options,

    /// With running, leave waiting threads out, and do not pay for them
    #[arg(long, default_value = "all", value_parser = ["all", "running"])]
    state: String,

    /// Keep only this much of the past, such as 30s, and write it on SIGUSR1 and at the end
    #[arg(long, value_name = "TIME", value_parser = run::seconds)]
    last: Option<Duration>,

    /// Write the window, or mark the store, when a deadlock or an uninterruptible wait is this old
    #[arg(long, value_name = "SECONDS", requires = "past", value_parser = run::seconds)]
    stall: Option<Duration>,

    /// With --last, keep this many window files, and remove older ones
    #[arg(long, value_name = "N", requires = "last", default_value = "100", value_parser = run::count)]
    windows: u64,

    #[command(flatten, next_help_heading = "Store")]
    store: store::Options,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    args.run.running_only = args.state == "running";
    if args.run.running_only && (args.stall.is_some() || args.run.wakers) {
        return Err(usage("--stall and --wakers need waiting threads; leave out --state running"));
    }
    if args.store.dir.is_some() {
        return store::record(args.store, args.run, args.stall);
    }
    let mut plan = args.run.plan(None)?;
    (plan.settings.naming, plan.settings.name_early) = (Naming::Lines, true);
    args.check_output()?;
    let destination = output::claim(args.output.as_deref(), &args.run.inputs())?;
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
        Err(usage(match output::file(self.output.as_deref()) {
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
