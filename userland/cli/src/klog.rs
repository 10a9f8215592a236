//! `sample klog`.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use sample_klog::{
    Decoder, Grouper, LogFile, LogFinder, RunningKernel, StackCollector, Standstill, Trace, Traces,
    Unique, Unplaced, Writer,
};
use sample_report::{Selection, TextOptions};

const EXAMPLES: &str = "\
Examples:
  sample klog                                       this system's log, decoded
  sample klog /var/crash                            the crashes, grouped by their bug
  sample klog /var/log/messages.0.bz2 --unique      each different trace once, with a count
  sample klog console.txt --kernel /boot/kernel.old/kernel
  sample klog oops.txt --kernel vmlinux --modules lib/modules --format json
  procstat -kk -a | sample klog --format svg > threads.svg
  dmesg -w | sample klog                            each trace as it is logged";

const STDIN: &str = "standard input";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Logs, crash files, tar archives or folders, or - for standard input [default: a pipe, or
    /// else this system's log]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The kernel that wrote the log, or its debug file
    #[arg(long, value_name = "PATH")]
    kernel: Option<PathBuf>,
    /// A folder with the kernel's modules, at any depth; may be repeated
    #[arg(long, value_name = "DIR")]
    modules: Vec<PathBuf>,
    /// The form of the output
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Show every frame: do not fold recursion, or the machinery of traps, panics and locks
    #[arg(long)]
    all: bool,
    /// Print equal traces once, with their count, when the log ends
    #[arg(long, conflicts_with = "group")]
    unique: bool,
    /// Group traces by their signature, with counts and dates [default: for several logs]
    #[arg(long, overrides_with = "no_group")]
    group: bool,
    /// Print each trace of several logs
    #[arg(long)]
    no_group: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// One line for each stack, for flame graph tools
    Folded,
    /// A flame graph of the stacks
    Svg,
}

/// What becomes of the traces.
enum Treatment {
    Each,
    Unique(Unique),
    Groups(Box<Grouper>),
    Stacks(Box<StackCollector>),
}

/// The debug files for each trace.
struct Kernels<'a> {
    named: Option<Decoder>,
    running: &'a RunningKernel,
    own: OnceCell<Option<Decoder>>,
    modules: &'a [PathBuf],
    reads_own_log: bool,
    has_undecoded: bool,
}

struct Reading<'a> {
    args: &'a Args,
    kernels: Kernels<'a>,
    writer: Writer<BufWriter<StdoutLock<'static>>>,
    /// The first file decides on it, and with that whether there are several logs.
    treatment: Option<Treatment>,
    has_several: bool,
    found: u64,
    standstills: Vec<Standstill>,
    unplaced: Vec<Unplaced>,
    failures: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let running = RunningKernel::find();
    let stdin = || io::stdin().as_fd().try_clone_to_owned().map(File::from);
    // Nothing was piped in: standard input is a terminal or /dev/null.
    let reads_own_log = args.files.is_empty() && stdin()?.metadata()?.file_type().is_char_device();
    let mut reading = Reading::new(&args, &running, reads_own_log)?;
    let mut visit = |content: LogFile<'_>| reading.take(content);
    let mut names = Vec::new();
    if reads_own_log {
        let text =
            running.log().context("cannot read the kernel's log; run as root, or name a file")?;
        names.push("the kernel's log".to_owned());
        visit(LogFile::Log(&names[0], Traces::new(&text[..]).into()))?;
    } else {
        let (mut finder, dash) = (LogFinder::new(&mut visit), [PathBuf::from("-")]);
        for path in if args.files.is_empty() { &dash[..] } else { &args.files } {
            if path == "-" {
                names.push(STDIN.to_owned());
                finder.search_open(STDIN, stdin()?)?;
            } else {
                names.push(path.display().to_string());
                finder.search(path)?;
            }
        }
        finder.flush()?;
    }
    reading.finish(&names.join(", "))
}

impl<'a> Reading<'a> {
    fn new(args: &'a Args, running: &'a RunningKernel, reads_own_log: bool) -> Result<Self> {
        let modules = &args.modules;
        let named = args.kernel.as_deref().map(|path| open_kernel(path, modules)).transpose()?;
        let format = match args.format {
            Format::Json => sample_klog::Format::Json,
            _ if args.all => sample_klog::Format::FullText,
            _ => sample_klog::Format::Text,
        };
        let own = OnceCell::new();
        Ok(Self {
            args,
            kernels: Kernels { named, running, own, modules, reads_own_log, has_undecoded: false },
            writer: Writer::new(BufWriter::new(io::stdout().lock()), format),
            treatment: None,
            has_several: args.files.len() > 1,
            found: 0,
            standstills: Vec::new(),
            unplaced: Vec::new(),
            failures: Vec::new(),
        })
    }

    fn take(&mut self, content: LogFile<'_>) -> io::Result<()> {
        // The logs of a folder or an archive have longer names than the one that was given.
        self.has_several |= match (&content, self.args.files.first().filter(|path| *path != "-")) {
            (LogFile::Log(name, _), Some(path)) => **name != path.display().to_string(),
            (LogFile::Log(name, _), None) => *name != STDIN && !self.kernels.reads_own_log,
            (LogFile::Info(..), _) => true,
            (LogFile::Unreadable(..), _) => false,
        };
        let new_treatment = || match self.args {
            Args { format: Format::Folded | Format::Svg, .. } => Treatment::Stacks(Box::default()),
            Args { unique: true, .. } => Treatment::Unique(Unique::default()),
            args if args.group || self.has_several && !args.no_group => {
                Treatment::Groups(Box::default())
            }
            _ => Treatment::Each,
        };
        match content {
            LogFile::Unreadable(name, error) => {
                self.failures.push(format!("cannot read {name}: {error}"));
            }
            LogFile::Info(name, info) => {
                if let Treatment::Groups(grouper) = self.treatment.get_or_insert_with(new_treatment)
                {
                    grouper.add_info(name, info);
                }
            }
            LogFile::Log(name, traces) => {
                let mut treatment = self.treatment.take().unwrap_or_else(new_treatment);
                self.read_log(name, *traces, &mut treatment)?;
                self.treatment = Some(treatment);
            }
        }
        Ok(())
    }

    fn read_log(
        &mut self,
        name: &str,
        mut traces: Traces<'_>,
        treatment: &mut Treatment,
    ) -> io::Result<()> {
        let (is_live, file) = (traces.is_live(), self.has_several.then(|| name.to_owned()));
        for trace in &mut traces {
            let mut trace = match trace {
                Ok(trace) => trace,
                Err(error) => {
                    self.failures.push(format!("cannot read all of {name}: {error}"));
                    continue;
                }
            };
            trace.file = trace.file.or_else(|| file.clone());
            self.found += 1;
            if !matches!(treatment, Treatment::Unique(_)) {
                self.kernels.decode(&mut trace);
            }
            match treatment {
                Treatment::Each => self.writer.write(&trace)?,
                Treatment::Unique(unique) => unique.add(trace),
                Treatment::Groups(grouper) => grouper.add(trace),
                Treatment::Stacks(stacks) => stacks.add(&trace),
            }
            if is_live {
                self.writer.flush()?;
            }
        }
        if let Treatment::Groups(grouper) = treatment {
            grouper.end_log(name);
        }
        let remainder = traces.into_remainder();
        if let Some(mut unplaced) = remainder.unplaced {
            log::warn!("{}: {unplaced}", unplaced.file.as_deref().unwrap_or(name));
            unplaced.file = unplaced.file.or_else(|| file.clone());
            self.unplaced.push(unplaced);
        }
        for standstill in remainder.standstills {
            let file = standstill.file.or_else(|| file.clone());
            self.standstills.push(Standstill { file, ..standstill });
        }
        Ok(())
    }

    fn finish(mut self, names: &str) -> Result<()> {
        let has_stacks = self.found > 0;
        let mut has_output = has_stacks || !self.standstills.is_empty();
        match self.treatment.take() {
            None if !self.failures.is_empty() => {}
            Some(Treatment::Stacks(stacks)) if has_stacks => {
                write_stacks(*stacks, self.args.format)?
            }
            Some(Treatment::Stacks(_)) => has_output = false,
            treatment => has_output |= self.write_rest(treatment)?,
        }
        if let Some(last) = self.failures.pop() {
            self.failures.iter().for_each(|failure| log::error!("{failure}"));
            bail!(last);
        }
        let wants_lines = !self.args.modules.is_empty() || io::stdout().is_terminal();
        if !has_output {
            log::warn!("no stack trace found in {names}");
        } else if self.kernels.has_undecoded && wants_lines {
            log::warn!("for files and lines, name the kernel that wrote this log with --kernel");
        }
        Ok(())
    }

    /// Writes what had to wait for the end, and says whether the output has a trace.
    fn write_rest(&mut self, treatment: Option<Treatment>) -> io::Result<bool> {
        match treatment {
            Some(Treatment::Unique(unique)) => {
                for mut trace in unique.into_traces() {
                    self.kernels.decode(&mut trace);
                    self.writer.write(&trace)?;
                }
            }
            Some(Treatment::Groups(grouper)) => {
                let (groups, notes) = grouper.finish();
                self.writer.write_groups(&groups, &notes)?;
            }
            _ => {}
        }
        let mut described = Vec::new();
        for standstill in &self.standstills {
            let (profile, Standstill { file, first_line, .. }) = (standstill.profile(), standstill);
            let file_name = file.as_ref().map(|file| format!("{file}, ")).unwrap_or_default();
            let mut text =
                format!("Who blocks whom, from {file_name}line {first_line}:\n").into_bytes();
            sample_report::write_still(&profile, &mut text)?;
            self.writer.paragraph(&String::from_utf8_lossy(&text))?;
            let mut hangs = sample_report::describe_still(&profile);
            (hangs["file"], hangs["first_line"]) = (file.clone().into(), (*first_line).into());
            described.push(hangs);
        }
        self.writer.list("hangs", &described)?;
        self.writer.list("unplaced", &self.unplaced)?;
        Ok(self.writer.finish()? > 0)
    }
}

fn write_stacks(stacks: StackCollector, format: Format) -> io::Result<()> {
    use sample_report::Format::{Folded, Svg};
    let (profile, mut out) = (stacks.finish(), BufWriter::new(io::stdout().lock()));
    let format = if format == Format::Svg { Svg } else { Folded };
    format.write(&Selection::still(&profile), &TextOptions::default(), &mut out)?;
    out.flush()
}

impl Kernels<'_> {
    fn decode(&mut self, trace: &mut Trace) {
        let is_ours = self.reads_own_log || self.running.printed(trace);
        let own = || self.own.get_or_init(|| open_running_kernel(self.running, self.modules));
        match self.named.as_ref().or_else(|| if is_ours { own().as_ref() } else { None }) {
            Some(decoder) => {
                decoder.decode(trace);
                decoder.take_warnings().iter().for_each(|warning| log::warn!("{warning}"));
            }
            None => {
                self.has_undecoded |= !is_ours && trace.frames.iter().all(|f| f.source.is_empty());
            }
        }
    }
}

fn open_kernel(path: &Path, modules: &[PathBuf]) -> Result<Decoder> {
    let decoder = Decoder::open(path, modules)?;
    if !decoder.has_debug_info() {
        log::warn!(
            "{} has no debug information, so its frames get no lines; install FreeBSD's \
             kernel-dbg set (with pkgbase, FreeBSD-kernel-generic-dbg), or name the \
             vmlinux of your Linux kernel's debug package",
            path.display()
        );
    }
    Ok(decoder)
}

/// Traces are worth printing even when this fails.
fn open_running_kernel(running: &RunningKernel, modules: &[PathBuf]) -> Option<Decoder> {
    let Some(path) = running.candidates().iter().find(|path| path.exists()) else {
        log::warn!("this kernel's debug files are not installed; install them, or use --kernel");
        return None;
    };
    open_kernel(path, modules).inspect_err(|error| log::warn!("{error:#}")).ok()
}
