//! `sample diff`.

use crate::{
    exit::usage,
    input, output,
    report::{self, Filters},
};
use clap::{ValueEnum, ValueHint};
use sample_report::Comparison;
use std::path::PathBuf;

const EXAMPLES: &str = "\
Functions are matched by name. Times are divided by the length of each run, unless both hold a
command that ran to its end.

Examples:
  sample diff old.sample new.sample --state running
  sample diff old.sample new.sample --process postgres -o change.svg
  sample diff /var/db/sample@02:10..02:20 /var/db/sample@03:10..03:20";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The capture file or store to compare against; PATH@FROM..TO is a part of it
    #[arg(value_hint = ValueHint::AnyPath)]
    before: PathBuf,

    /// The capture file or store whose changes are shown
    #[arg(value_hint = ValueHint::AnyPath)]
    after: PathBuf,

    /// The kind of report [default: by the extension of -o, else text]
    #[arg(long, value_enum)]
    format: Option<FormatName>,

    /// Write the report to this file
    #[arg(short, long, value_name = "OUT", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,

    /// Count this probe's samples in both files [default: the first of each]
    #[arg(long, value_name = "NAME")]
    probe: Option<String>,

    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum FormatName {
    Text,
    Svg,
}

pub fn run(mut args: Args) -> anyhow::Result<()> {
    let named = |extension| output::has_extension(args.output.as_deref(), extension);
    let format = match args.format {
        Some(format) => format,
        None if named(".svg") => FormatName::Svg,
        None if [".html", ".json", ".sample"].into_iter().any(named) => {
            return Err(usage("a diff is text or svg; name the output .txt or .svg"));
        }
        None => {
            report::check_name_of_text(args.output.as_deref())?;
            FormatName::Text
        }
    };
    let period = args.filters.take_period();
    let mut filter = args.filters.filter()?;
    filter.probe = args.probe;
    let inputs = [args.before.clone(), args.after.clone()];
    let destination = output::claim_for_report(args.output.as_deref(), &inputs)?;
    let load = |path| input::load(path, &period, &filter);
    let sides = [load(&args.before)?, load(&args.after)?];
    let titles = [&args.before, &args.after].map(|path| path.display().to_string());
    let select = |side: usize| {
        report::select(&sides[side].0, &sides[side].1, &format!("{}: ", titles[side]))
    };
    let comparison = Comparison::new((&titles[0], &select(0)?), (&titles[1], &select(1)?));
    let is_private =
        sides.iter().any(|(profile, _)| sample_session::holds_kernel_addresses(profile));
    output::write(&destination, is_private, |out| match format {
        FormatName::Text => comparison.write_text(out),
        FormatName::Svg => comparison.write_svg(out),
    })
}
