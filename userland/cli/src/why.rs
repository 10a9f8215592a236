//! `sample why`: the first form with names, wakers and the summary.

use crate::live;
use std::{process::ExitCode, time::Duration};

const DEFAULT_DURATION: Duration = Duration::from_secs(5);

const EXAMPLES: &str = "\
It samples for 5 s, or until the command ends, and prints at most 60 lines.

Examples:
  sample why                         What holds this machine up?
  sample why -p 812 --children       Why is this server slow?
  sample why --duration 30s postgres -o why.html
  sample why -- make -j8";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    live: live::Args,
}

pub fn run(Args { mut live }: Args) -> anyhow::Result<ExitCode> {
    (live.run.symbols, live.run.wakers) = (true, true);
    if live.run.program.is_empty() && live.run.count.is_none() {
        live.run.duration.get_or_insert(DEFAULT_DURATION);
    }
    live.report.prefer_summary()?;
    live::run(live)
}
