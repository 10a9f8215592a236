//! The `sample` command: arguments, progress and exit codes.
//!
//! A program that is `sample` in all but name:
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     sample_cli::main()
//! }
//! ```

mod args;
mod diff;
mod exit;
mod input;
mod klog;
mod live;
mod logging;
mod output;
mod probes;
mod record;
mod report;
mod run;
mod store;
mod top;
mod when;
mod why;

use args::{Cli, Command};
use clap::CommandFactory;
use std::{
    io::{self, Write},
    process::ExitCode,
};

/// Runs `sample` with this process's arguments. The code is 0 when done, 1 on failure and 2 for
/// wrong arguments, or else that of the command that was sampled.
pub fn main() -> ExitCode {
    let cli = Cli::from_command_line();
    logging::start(cli.debug, cli.verbose);
    let outcome = dispatch(cli);
    logging::end_progress();
    let code = exit::code(outcome);
    // FreeBSD drops a terminal's unread output when its session's leader exits, as under `ssh -t`.
    // SAFETY: neither call takes a pointer. Not rustix's, as in a container the session can be 0.
    if unsafe { libc::getsid(0) == libc::getpid() } {
        _ = rustix::termios::tcdrain(io::stderr());
    }
    code
}

fn dispatch(cli: Cli) -> anyhow::Result<ExitCode> {
    if let Some(shell) = cli.completions {
        // The generator panics if it cannot write, so it gets memory rather than a pipe.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "sample", &mut script);
        io::stdout().write_all(&script)?;
        return Ok(ExitCode::SUCCESS);
    }
    match cli.command {
        None => return live::run(cli.live),
        Some(Command::Why(args)) => return why::run(args),
        Some(Command::Record(args)) => return record::run(args),
        Some(Command::Top(args)) => top::run(args),
        Some(Command::Report(args)) => report::run(args),
        Some(Command::Diff(args)) => diff::run(args),
        Some(Command::Klog(args)) => klog::run(args),
        Some(Command::Probes) => probes::run(),
    }
    .map(|()| ExitCode::SUCCESS)
}
