//! `sample report`, and the report options that the first form and `sample diff` share.

use crate::{
    exit::usage,
    input,
    output::{self, has_extension},
    when::{Period, When},
};
use clap::{ValueEnum, ValueHint};
use sample_profile::Profile;
use sample_report::{Filter, Format, Selection, States, TextOptions};
use sample_session::{Destination, FoldedStacks, holds_kernel_addresses};
use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

const EXAMPLES: &str = "\
Examples:
  sample report build.sample | less
  sample report build.sample -o build.html
  sample report build.sample --state running --by-function --invert --min-percent 2
  sample report hang.sample --process postgres --from 12 --to 15 --merge-threads
  sample report /var/db/sample --from 03:10 --to 03:20 --format summary
  sample report hot.sample --probe profile-997 --format pprof -o hot.pb.gz";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The capture file, a store's folder, or - for standard input
    #[arg(value_hint = ValueHint::AnyPath)]
    file: PathBuf,

    /// Count this probe's samples [default: the first]
    #[arg(long, value_name = "NAME")]
    probe: Option<String>,

    /// Changes nothing: a capture file always has its symbols
    #[arg(short = 'S', hide = true)]
    symbols: bool,

    #[command(flatten)]
    options: Options,
}

/// What to report, in which format, and where.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The kind of report [default: by the extension of -o, else text]
    #[arg(long, value_enum)]
    format: Option<FormatName>,

    /// Write the report to this file: .txt .folded .svg .html .pb.gz .firefox.json or .json
    #[arg(short, long, value_name = "OUT", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,

    #[command(flatten)]
    filters: Filters,

    /// In text, make one node of each function rather than of each address
    #[arg(long)]
    by_function: bool,

    /// In text, put the innermost frames first, with their callers below
    #[arg(long)]
    invert: bool,

    /// In text, show source files, lines and inlined functions
    #[arg(long)]
    lines: bool,

    /// In text, show one tree for the threads of a process that have the same stacks
    #[arg(long)]
    merge_threads: bool,

    /// In text, show one tree, by function, for all processes
    #[arg(long)]
    merge_processes: bool,

    /// In text, leave out frames with less than this share of their thread's samples
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    min_percent: Option<f64>,
}

/// Which samples count.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Filters {
    /// Count threads on a CPU, off it, or both
    #[arg(long, value_enum, default_value_t = StateName::All)]
    state: StateName,

    /// Report only this process; repeatable
    #[arg(long, value_name = "PID|NAME")]
    process: Vec<String>,

    /// Report only this thread; repeatable
    #[arg(long, value_name = "TID|NAME")]
    thread: Vec<String>,

    /// Report only this jail, or `host`; repeatable
    #[arg(long, value_name = "ID|NAME")]
    jail: Vec<String>,

    /// Leave out what came before this: an offset such as 1.5, or 03:10, a date and time, "10m ago"
    #[arg(long, value_name = "WHEN")]
    from: Option<When>,

    /// Leave out what came after this
    #[arg(long, value_name = "WHEN")]
    to: Option<When>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum FormatName {
    Text,
    Summary,
    Folded,
    Svg,
    Html,
    Pprof,
    Firefox,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum StateName {
    All,
    Running,
    Waiting,
}

/// Each format's extensions. The first match counts.
const FORMATS: &[(FormatName, Format, &[&str])] = &[
    (FormatName::Text, Format::Text, &[".txt"]),
    (FormatName::Summary, Format::Summary, &[]),
    (FormatName::Folded, Format::Folded, &[".folded", ".collapsed"]),
    (FormatName::Svg, Format::Svg, &[".svg"]),
    (FormatName::Html, Format::Html, &[".html", ".htm"]),
    (FormatName::Pprof, Format::Pprof, &[".pprof", ".pb.gz", ".pprof.gz", ".pb"]),
    (FormatName::Firefox, Format::Firefox, &[".firefox.json", ".firefox"]),
    (FormatName::Json, Format::Json, &[".json"]),
];

pub fn run(mut args: Args) -> anyhow::Result<()> {
    let period = args.options.filters.take_period();
    let mut report = args.options.prepare(std::slice::from_ref(&args.file))?;
    report.filter.probe = args.probe;
    let (profile, filter) = input::load(&args.file, &period, &report.filter)?;
    report.filter = filter;
    report.write(&profile, true)
}

/// A report whose options are sound and whose output can be written.
#[derive(Debug)]
pub struct Prepared {
    format: Format,
    filter: Filter,
    text: TextOptions,
    destination: Destination,
}

impl Options {
    /// Makes the summary the format, unless `--format` or the extension of `-o` names another.
    pub fn prefer_summary(&mut self) -> anyhow::Result<()> {
        if self.format.is_none() && self.format()? == Format::Text {
            self.format = Some(FormatName::Summary);
        }
        Ok(())
    }

    /// Checks the options and opens the output, so that a mistake shows before the run.
    pub fn prepare(&self, inputs: &[PathBuf]) -> anyhow::Result<Prepared> {
        let (format, filter) = (self.format()?, self.filters.filter()?);
        let mut text = TextOptions {
            by_function: self.by_function || self.merge_processes,
            inverted: self.invert,
            merge_threads: self.merge_threads,
            merge_processes: self.merge_processes,
            min_percent: self.min_percent.unwrap_or(0.0),
            ..TextOptions::default()
        };
        if format != Format::Text && text != TextOptions::default() {
            log::warn!(
                "--by-function, --invert, --merge-threads, --merge-processes and --min-percent \
                 only change text"
            );
        }
        text.lines = self.lines;
        let path = self.output.as_deref();
        if format == Format::Pprof && output::file(path).is_none() && io::stdout().is_terminal() {
            return Err(usage("a pprof report is binary; name a file with -o, or redirect it"));
        }
        Ok(Prepared { format, filter, text, destination: output::claim_for_report(path, inputs)? })
    }

    fn format(&self) -> anyhow::Result<Format> {
        let path = self.output.as_deref();
        let found = FORMATS.iter().find(|(name, _, extensions)| match self.format {
            Some(wanted) => *name == wanted,
            None => extensions.iter().any(|extension| has_extension(path, extension)),
        });
        match found {
            Some(&(_, format, _)) => Ok(format),
            None => check_name_of_text(path).map(|()| Format::Text),
        }
    }
}

/// Whether the extension is that of a format.
pub fn is_name_of_report(path: &Path) -> bool {
    FORMATS.iter().flat_map(|(.., extensions)| *extensions).any(|it| has_extension(Some(path), it))
}

/// Refuses to write text, unasked, under a name that promises something else.
pub fn check_name_of_text(path: Option<&Path>) -> anyhow::Result<()> {
    let has_any = |extensions: &[&str]| extensions.iter().any(|it| has_extension(path, it));
    if has_any(&[".sample", ".samples", ".cap", ".capture", ".data", ".perf", ".prof", ".trace"]) {
        return Err(usage(
            "-o names a report here; `sample record -o FILE` writes a capture file, and \
             --format text writes text under any name",
        ));
    }
    if has_any(&[".png", ".jpg", ".pdf", ".csv", ".xml", ".gz", ".zip", ".zst", ".bin"]) {
        return Err(usage("no format has the extension of -o; choose another, or give --format"));
    }
    if let Some(path) = path.filter(|path| path.extension().is_some())
        && !has_any(&[".txt", ".text", ".log", ".out"])
    {
        log::warn!("no format has the extension of {}, so it gets text", path.display());
    }
    Ok(())
}

impl Prepared {
    /// Whether the report is of no use without the names of functions.
    pub fn needs_symbols(&self) -> bool {
        self.text.by_function || self.needs_lines()
    }

    /// Whether it shows lines or inlined functions.
    pub fn needs_lines(&self) -> bool {
        self.format != Format::Text || self.text.lines || self.text.by_function
    }

    /// Writes the report, and tells the user of losses. `symbols` is `-S`.
    pub fn write(mut self, profile: &Profile, symbols: bool) -> anyhow::Result<()> {
        self.text.symbols = symbols || self.text.lines;
        let selection = select(profile, &self.filter, "")?;
        let is_private = holds_kernel_addresses(profile);
        output::write(&self.destination, is_private, |out| {
            self.format.write(&selection, &self.text, out)
        })
    }

    /// A sink that makes this report as the run goes on, if it is folded stacks.
    pub fn folded_sink(&self) -> Option<FoldedStacks> {
        (self.format == Format::Folded).then(|| FoldedStacks::new(self.filter.clone()))
    }

    /// As [`Self::write`], from that sink.
    pub fn write_folded(self, folded: &FoldedStacks, totals: &Profile) -> anyhow::Result<()> {
        warn(totals, "");
        if folded.is_empty() {
            explain_emptiness(totals, kept_nothing(totals), "");
        }
        output::write(&self.destination, folded.holds_kernel_addresses(), |out| folded.write(out))
    }
}

impl Filters {
    /// Takes out `--from` and `--to`, whose meaning depends on the input.
    pub fn take_period(&mut self) -> Period {
        Period { from: self.from.take(), to: self.to.take() }
    }

    pub fn filter(&self) -> anyhow::Result<Filter> {
        let period = Period { from: self.from.clone(), to: self.to.clone() };
        if !period.is_relative() {
            return Err(usage("here --from and --to count from the start of the run, such as 1.5"));
        }
        let [from_ns, to_ns] = period.resolve(0..0).map_err(usage)?;
        let state = match self.state {
            StateName::All => States::All,
            StateName::Running => States::Running,
            StateName::Waiting => States::Waiting,
        };
        Ok(Filter {
            state,
            processes: self.process.clone(),
            threads: self.thread.clone(),
            jails: self.jail.clone(),
            from_ns,
            to_ns,
            ..Filter::default()
        })
    }
}

/// Applies a filter, and logs what the reader must know in any format, after `prefix`.
pub fn select<'p>(
    profile: &'p Profile,
    filter: &Filter,
    prefix: &str,
) -> anyhow::Result<Selection<'p>> {
    let selection =
        Selection::new(profile, filter).map_err(|error| usage(format!("{prefix}{error}")))?;
    warn(profile, prefix);
    if selection.total() == 0 {
        // Only a part of the file has been read if the filter has a time.
        let has_rows = !(profile.samples.is_empty() && profile.spans.is_empty());
        let is_part = filter.from_ns.is_some() || filter.to_ns.is_some();
        explain_emptiness(profile, !has_rows && !is_part, prefix);
    }
    Ok(selection)
}

/// Logs the notices and the losses.
pub fn warn(profile: &Profile, prefix: &str) {
    for line in profile.notices.iter().chain(&sample_report::warnings(profile)) {
        log::warn!("{prefix}{}", line.replace('\n', " "));
    }
}

pub fn kept_nothing(Profile { counts, .. }: &Profile) -> bool {
    counts.sweep.kept == 0 && counts.timers.iter().all(|timer| timer.kept == 0)
}

fn explain_emptiness(profile: &Profile, is_all_empty: bool, prefix: &str) {
    if is_all_empty {
        return log::warn!("{prefix}the run took no samples, so the report is empty");
    }
    let [from, to] = [profile.time_ns.start, profile.time_ns.end].map(|ns| ns as f64 / 1e9);
    log::warn!(
        "{prefix}no samples match the filters, so the report is empty; \
         the run covers {from:.3} s to {to:.3} s"
    );
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let share = text.trim_end_matches('%').parse().ok();
    share.filter(|share| (0.0..=100.0).contains(share)).ok_or("write a number from 0 to 100")
}
