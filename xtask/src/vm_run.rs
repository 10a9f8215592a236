//! `vm-run`: one command in a guest, as if it ran here.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use crate::arch::Arch;
use crate::cross::Profile;
use crate::guest::{self, CpuModel, End, Guest, Hypervisor, Image, Machine, Stream};
use crate::sets::Sets;

/// As timeout(1) has them, to stay clear of the command's own statuses.
const OUT_OF_TIME: u8 = 124;
const NO_STATUS: u8 = 125;

#[derive(clap::Args)]
#[command(
    after_help = "Exits as the command does; 124 after a hang; 125 after a panic, or if the guest cannot be had."
)]
pub struct Args {
    #[arg(long, value_enum, default_value_t)]
    arch: Arch,
    #[arg(long, value_enum, default_value_t)]
    vm: Hypervisor,
    /// The emulated CPU
    #[arg(long, value_enum, default_value_t)]
    cpu: CpuModel,
    /// How many CPUs [default: 2, or 1 with --icount]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=256))]
    cpus: Option<u32>,
    #[arg(long, value_name = "MIB", default_value_t = Machine::DEFAULT.memory_mib)]
    memory: u32,
    /// Make a nanosecond of the guest's time one instruction; implies --release
    #[arg(long)]
    icount: bool,
    #[command(flatten)]
    profile: Profile,
    /// Copy this file or folder into the command's working folder
    #[arg(long, value_name = "FILE")]
    copy: Vec<PathBuf>,
    /// Leave out `sample` and its module
    #[arg(long)]
    bare: bool,
    /// Add the test module, the fixtures ($SAMPLE_FIXTURES) and /usr/local/libexec/e2e
    #[arg(long)]
    with_tests: bool,
    /// Give up after this long, by the guest's clock
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    timeout: u32,
    /// Keep the console's log in this file
    #[arg(long, value_name = "FILE")]
    console: Option<PathBuf>,
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> ExitCode {
    ExitCode::from(run_in_guest(args).unwrap_or_else(|error| {
        let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
        if error.downcast_ref().is_some_and(is_closed_pipe) {
            return 128 + libc::SIGPIPE as u8;
        }
        eprintln!("xtask: {error:#}");
        NO_STATUS
    }))
}

fn run_in_guest(args: Args) -> Result<u8> {
    let machine = Machine {
        hypervisor: args.vm,
        model: args.cpu,
        cpus: args.cpus.unwrap_or(if args.icount { 1 } else { Machine::DEFAULT.cpus }),
        memory_mib: args.memory,
        icount: args.icount,
    };
    machine.check(args.arch)?;
    let sets = Sets::find_or_download(args.arch)?;
    let mut image = Image::new(&sets)?;
    args.copy.iter().try_for_each(|path| image.add_file(path))?;
    if !args.bare {
        image.add_sample(if args.icount { Profile::RELEASE } else { args.profile })?;
    }
    if args.with_tests {
        image.add_tests()?;
    }

    let console =
        args.console.clone().map_or_else(|| guest::new_console_log(&args.arch.to_string()), Ok)?;
    let limit = Duration::from_secs(args.timeout.into());
    let mut guest = Guest::with_command(&image, machine, limit, &args.command, &console)?;
    drop(image);
    let end = guest.wait(|stream, bytes| match stream {
        Stream::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        Stream::Stderr => io::stderr().write_all(bytes),
    })?;
    if let End::Exited(status) = end {
        if args.console.is_none() {
            fs::remove_file(console)?;
        }
        return Ok(status);
    }
    eprintln!("xtask: {end}\n{}", guest.evidence());
    Ok(if matches!(end, End::TimedOut | End::Froze) { OUT_OF_TIME } else { NO_STATUS })
}
