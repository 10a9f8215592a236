//! Errors to exit codes.

use std::{io, process::ExitCode};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// An error in the arguments that the parser cannot see. It exits with 2.
pub fn usage(message: impl ToString) -> anyhow::Error {
    Usage(message.to_string()).into()
}

/// Reports a failure on standard error, and gives the exit code. A closed pipe is no failure.
pub fn code(outcome: anyhow::Result<()>) -> ExitCode {
    match outcome {
        Err(error) if !is_closed_pipe(&error) => {
            log::error!("{error:#}");
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
        _ => ExitCode::SUCCESS,
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
