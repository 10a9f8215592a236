//! The first form: sample, then report.

use crate::{logging, report, run};
use sample_recorder::{Naming, Settings};

const DEFAULT_COUNT: u64 = 100;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    run: run::Options,

    #[command(flatten, next_help_heading = "Report")]
    report: report::Options,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = args.run.config(Some(DEFAULT_COUNT))?;
    let report = args.report.prepare()?;
    let naming = match (report.needs_lines(), report.needs_symbols() || args.run.symbols) {
        (true, _) => Naming::Lines,
        (false, true) => Naming::Functions,
        (false, false) => Naming::None,
    };
    let settings = Settings { naming, ..Settings::default() };
    let (recorder, outcome) = run::Run::start(&args.run, config, settings)?.record(|_| Ok(()))?;
    let profile = recorder.finish();
    logging::end_progress();
    report.write(&profile, args.run.symbols)?;
    outcome
}
