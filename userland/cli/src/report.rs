//! `sample report`, and the report options that the first form and `sample diff` share.

use crate::exit::usage;
use anyhow::Context;
use clap::{ValueEnum, ValueHint};
use sample_profile::{Profile, StagedFile};
use sample_report::{Filter, Format, Selection, States, TextOptions};
use std::{
    fs,
    io::{self, BufWriter, IsTerminal, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

const EXAMPLES: &str = "\
Examples:
  sample report build.sample | less
  sample report build.sample -o build.html
  sample report build.sample --state running --by-function --invert --min-percent 2
  sample report hang.sample --process postgres --from 12 --to 15 --merge-threads
  sample report hot.sample --probe profile-997 --format pprof -o hot.pb.gz";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The capture file, or - for standard input
    #[arg(value_hint = ValueHint::FilePath)]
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

    /// Leave out what came before this time in the run, such as 1.5 or 200ms
    #[arg(long, value_name = "SECONDS", value_parser = moment)]
    from: Option<u64>,

    /// Leave out what came after this time in the run
    #[arg(long, value_name = "SECONDS", value_parser = moment)]
    to: Option<u64>,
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

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut report = args.options.prepare_for(&[&args.file])?;
    report.filter.probe = args.probe;
    report.write(&load(&args.file)?, true)
}

/// A report whose options are sound and whose output can be written.
#[derive(Debug)]
pub struct Prepared {
    format: Format,
    filter: Filter,
    text: TextOptions,
    output: Output,
}

impl Options {
    /// Checks the options and opens the output, so that a mistake shows before the run.
    pub fn prepare(&self) -> anyhow::Result<Prepared> {
        self.prepare_for(&[])
    }

    fn prepare_for(&self, inputs: &[&Path]) -> anyhow::Result<Prepared> {
        let (format, filter) = (self.format()?, self.filters.filter()?);
        let mut text = TextOptions::default();
        text.merge_processes = self.merge_processes;
        (text.by_function, text.inverted) = (self.by_function || self.merge_processes, self.invert);
        (text.merge_threads, text.min_percent) =
            (self.merge_threads, self.min_percent.unwrap_or(0.0));
        if format != Format::Text && text != TextOptions::default() {
            log::warn!(
                "--by-function, --invert, --merge-threads, --merge-processes and --min-percent \
                 only change text"
            );
        }
        text.lines = self.lines;
        let output = Output::open(self.output.as_deref(), inputs)?;
        if format == Format::Pprof && output.file.is_none() && io::stdout().is_terminal() {
            return Err(usage("a pprof report is binary; name a file with -o, or redirect it"));
        }
        Ok(Prepared { format, filter, text, output })
    }

    fn format(&self) -> anyhow::Result<Format> {
        let path = self.output.as_deref();
        let found = FORMATS.iter().find(|(name, _, extensions)| match self.format {
            Some(wanted) => *name == wanted,
            None => extensions.iter().any(|extension| has_extension(path, extension)),
        });
        match found {
            Some(&(_, format, _)) => Ok(format),
            None if has_extension(path, ".sample") => {
                Err(usage("-o names a report here; `sample record -o FILE` writes a capture file"))
            }
            None => Ok(Format::Text),
        }
    }
}

pub fn has_extension(path: Option<&Path>, extension: &str) -> bool {
    path.is_some_and(|path| path.to_string_lossy().to_ascii_lowercase().ends_with(extension))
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
        self.output.write(|out| self.format.write(&selection, &self.text, out))
    }
}

impl Filters {
    pub fn filter(&self) -> anyhow::Result<Filter> {
        if self.to.is_some_and(|to| to <= self.from.unwrap_or(0)) {
            return Err(usage(
                "--to must be later than --from; both count from the start of the run",
            ));
        }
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
            from_ns: self.from,
            to_ns: self.to,
            ..Filter::default()
        })
    }
}

/// Reads a capture file.
pub fn load(path: &Path) -> anyhow::Result<Profile> {
    let profile = match path.as_os_str() == "-" {
        true => sample_profile::read(io::stdin().lock()),
        false => sample_profile::open(path),
    };
    profile.with_context(|| format!("cannot read {}", path.display()))
}

/// Applies a filter, and logs what the reader must know in any format, after `prefix`.
pub fn select<'p>(
    profile: &'p Profile,
    filter: &Filter,
    prefix: &str,
) -> anyhow::Result<Selection<'p>> {
    let selection =
        Selection::new(profile, filter).map_err(|error| usage(format!("{prefix}{error}")))?;
    for line in profile.notices.iter().chain(&sample_report::warnings(profile)) {
        log::warn!("{prefix}{}", line.replace('\n', " "));
    }
    if profile.samples.is_empty() && profile.spans.is_empty() {
        log::warn!("{prefix}the run took no samples, so the report is empty");
    } else if selection.total() == 0 {
        let [from, to] = [profile.time_ns.start, profile.time_ns.end].map(|ns| ns as f64 / 1e9);
        log::warn!(
            "{prefix}no samples match the filters, so the report is empty; \
             the run covers {from:.3} s to {to:.3} s"
        );
    }
    Ok(selection)
}

/// Standard output, or a file that appears only once it is whole.
#[derive(Debug)]
pub struct Output {
    file: Option<(PathBuf, StagedFile)>,
}

impl Output {
    /// Refuses to replace any of `inputs`.
    pub fn open(path: Option<&Path>, inputs: &[&Path]) -> anyhow::Result<Self> {
        let Some(path) = path.filter(|path| path.as_os_str() != "-") else {
            return Ok(Self { file: None });
        };
        let identity = |path: &Path| {
            fs::metadata(path)
                .ok()
                .filter(fs::Metadata::is_file)
                .map(|file| (file.dev(), file.ino()))
        };
        if identity(path).is_some_and(|out| inputs.iter().any(|input| identity(input) == Some(out)))
        {
            let path = path.display();
            return Err(usage(format!(
                "-o {path} would replace the capture file; choose another name"
            )));
        }
        let file = StagedFile::create(path, 0o666).with_context(|| cannot_write(path))?;
        Ok(Self { file: Some((path.to_owned(), file)) })
    }

    pub fn write(
        self,
        report: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let buffered = |out: &mut dyn Write| {
            let mut out = BufWriter::with_capacity(1 << 16, out);
            report(&mut out).and_then(|()| out.flush())
        };
        match self.file {
            None => buffered(&mut io::stdout().lock()).context("cannot write the report"),
            Some((path, mut file)) => buffered(&mut file)
                .and_then(|()| file.commit())
                .with_context(|| cannot_write(&path)),
        }
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// A time since the run began, in nanoseconds.
fn moment(text: &str) -> Result<u64, String> {
    if text.trim_end_matches(char::is_alphabetic).parse() == Ok(0.0) {
        return Ok(0);
    }
    Ok(u64::try_from(crate::run::seconds(text)?.as_nanos()).unwrap_or(u64::MAX))
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let share = text.trim_end_matches('%').parse().ok();
    share.filter(|share| (0.0..=100.0).contains(share)).ok_or("write a number from 0 to 100")
}
