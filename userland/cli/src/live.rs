//! The first form: sample, then report.

use crate::{report, run};
use sample_recorder::{Cutting, Naming};
use sample_session::WholeRun;
use std::process::ExitCode;

const DEFAULT_COUNT: u64 = 100;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    pub run: run::Options,

    #[command(flatten, next_help_heading = "Report")]
    pub report: report::Options,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut plan = args.run.plan(Some(DEFAULT_COUNT))?;
    let report = args.report.prepare(&args.run.inputs())?;
    plan.settings.naming = match (report.needs_lines(), report.needs_symbols() || args.run.symbols)
    {
        (true, _) => Naming::Lines,
        (false, true) => Naming::Functions,
        (false, false) => Naming::None,
    };
    if let Some(folded) = report.folded_sink() {
        plan.settings.cutting = Cutting::Often;
        let conclude = |folded, totals| report.write_folded(&folded, &totals);
        return run::sample(&args.run, plan, || Ok(folded), conclude);
    }
    plan.settings.cutting = Cutting::Never;
    let conclude = |whole: WholeRun, _| report.write(&whole.finish(), args.run.symbols);
    run::sample(&args.run, plan, || Ok(WholeRun::default()), conclude)
}
