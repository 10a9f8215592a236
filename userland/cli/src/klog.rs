//! `sample klog`.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sample_klog::{Decoder, RunningKernel, Trace, Traces, Unique, Writer};

const EXAMPLES: &str = "\
Examples:
  sample klog                                       this system's log, decoded
  sample klog /var/log/messages.0.bz2 --unique      each different trace once, with a count
  sample klog console.txt --kernel /boot/kernel.old/kernel
  sample klog oops.txt --kernel vmlinux --modules lib/modules --format json
  dmesg -w | sample klog                            each trace as it is logged";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The log, or - for standard input [default: a pipe, or else this system's log]
    file: Option<PathBuf>,
    /// The kernel that wrote the log, or its debug file
    #[arg(long, value_name = "PATH")]
    kernel: Option<PathBuf>,
    /// A folder with the kernel's modules, at any depth; may be repeated
    #[arg(long, value_name = "DIR")]
    modules: Vec<PathBuf>,
    /// The form of the output
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Print equal traces once, with their count, when the log ends
    #[arg(long)]
    unique: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

struct Log {
    name: String,
    traces: Traces<'static>,
    is_live: bool,
    is_running_kernel: bool,
}

pub fn run(args: Args) -> Result<()> {
    let running = RunningKernel::find();
    let named =
        args.kernel.as_deref().map(|kernel| open_kernel(kernel, &args.modules)).transpose()?;
    let log = open_log(args.file.as_deref(), &running)?;
    let own = std::cell::LazyCell::new(|| open_running_kernel(&running, &args.modules));
    let format = match args.format {
        Format::Text => sample_klog::Format::Text,
        Format::Json => sample_klog::Format::Json,
    };
    let mut writer = Writer::new(BufWriter::new(io::stdout().lock()), format);
    let mut undecoded = false;
    let mut print = |mut trace: Trace| {
        let is_ours = log.is_running_kernel || running.printed(&trace);
        match named.as_ref().or_else(|| if is_ours { own.as_ref() } else { None }) {
            Some(decoder) => {
                decoder.decode(&mut trace);
                decoder.take_warnings().iter().for_each(|warning| log::warn!("{warning}"));
            }
            None => undecoded |= !is_ours,
        }
        writer.write(&trace)?;
        if log.is_live { writer.flush() } else { Ok(()) }
    };

    let (mut unique, mut failure) = (Unique::default(), None);
    for trace in log.traces {
        match trace {
            Ok(trace) if args.unique => unique.add(trace),
            Ok(trace) => print(trace)?,
            Err(error) => failure = Some(error),
        }
    }
    unique.into_traces().into_iter().try_for_each(print)?;
    let printed = writer.finish()?;
    if let Some(error) = failure {
        return Err(error).with_context(|| format!("cannot read all of {}", log.name));
    }
    if printed == 0 {
        log::warn!("no stack trace found in {}", log.name);
    } else if undecoded && (!args.modules.is_empty() || io::stdout().is_terminal()) {
        log::warn!("for files and lines, name the kernel that wrote this log with --kernel");
    }
    Ok(())
}

fn open_log(file: Option<&Path>, running: &RunningKernel) -> Result<Log> {
    let (name, input) = match file {
        Some(path) if path != "-" => {
            let name = path.display().to_string();
            let input = File::open(path).with_context(|| format!("cannot open {name}"))?;
            (name, input)
        }
        _ => ("standard input".to_owned(), io::stdin().as_fd().try_clone_to_owned()?.into()),
    };
    let kind = input.metadata()?.file_type();
    ensure!(!kind.is_dir(), "{name} is a folder; name a log in it");
    // Nothing was piped in: standard input is a terminal or /dev/null.
    if file.is_none() && kind.is_char_device() {
        let text =
            running.log().context("cannot read the kernel's log; run as root, or name a file")?;
        let traces = Traces::new(io::Cursor::new(text));
        return Ok(Log {
            name: "the kernel's log".to_owned(),
            traces,
            is_live: false,
            is_running_kernel: true,
        });
    }
    let is_live = !kind.is_file();
    let traces = if is_live { Traces::live(input) } else { Traces::new(input) };
    Ok(Log { name, traces, is_live, is_running_kernel: false })
}

fn open_kernel(path: &Path, modules: &[PathBuf]) -> Result<Decoder> {
    let decoder = Decoder::open(path, modules)?;
    if !decoder.has_debug_info() {
        log::warn!(
            "{} has no debug information, so its frames get no lines; install FreeBSD's \
             kernel-dbg set, or name the vmlinux of your Linux kernel's debug package",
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
