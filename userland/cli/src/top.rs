//! `sample top`.

use crate::{exit::usage, report, run};
use std::{
    env,
    io::{self, IsTerminal},
};

const EXAMPLES: &str = "\
Each second it shows the findings, threads or functions of the last five. Press ? for its keys.

Examples:
  sample top
  sample top --children --wakers nginx";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("program", |arg| arg.hide(true)))]
pub struct Args {
    #[command(flatten)]
    run: run::Options,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if !args.run.program.is_empty() {
        return Err(usage(
            "top cannot share the terminal with a command; use `sample why -- COMMAND`",
        ));
    }
    let is_dumb = env::var_os("TERM").is_some_and(|term| term == "dumb");
    if is_dumb || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(usage("top needs a terminal; `sample why` prints the same findings once"));
    }
    let outcome = sample_top::run(args.run.plan(None)?).map_err(run::blame_settings)?;
    report::warn(&outcome.totals, "");
    outcome.failure.map_or(Ok(()), Err)
}
