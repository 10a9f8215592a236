//! Errors, and the status of a command, to exit codes.

use std::{
    ffi::OsStr,
    io,
    os::unix::process::ExitStatusExt,
    process::{ExitCode, ExitStatus},
};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// An error in the arguments that the parser cannot see. It exits with 2.
pub fn usage(message: impl ToString) -> anyhow::Error {
    Usage(message.to_string()).into()
}

/// Reports a failure on standard error, and gives the exit code. A closed pipe is no failure.
pub fn code(outcome: anyhow::Result<ExitCode>) -> ExitCode {
    match outcome {
        Err(error) if !is_closed_pipe(&error) => {
            log::error!("{error:#}");
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
        outcome => outcome.unwrap_or(ExitCode::SUCCESS),
    }
}

/// The command's own code, or as in a shell, 128 more than the signal that ended it.
pub fn of_command(name: &OsStr, status: ExitStatus) -> ExitCode {
    if !status.success() {
        log::warn!("{name:?} ended with {status}");
    }
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
