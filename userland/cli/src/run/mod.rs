//! What the first form and `record` share: a session with signals, progress and an exit code.

mod options;
mod progress;
mod signals;

pub use options::{Options, count, seconds};

use crate::{exit, logging};
use progress::Progress;
use sample_profile::Profile;
use sample_session::{Command, Plan, Session, Sink};
use std::process::ExitCode;

/// Runs `plan` into `sink`, and gives that and the run's totals to `conclude`. Then it waits for
/// the command, whose status is the exit code unless something here failed.
pub fn sample<S: Sink>(
    options: &Options,
    plan: Plan,
    sink: impl FnOnce() -> anyhow::Result<S>,
    conclude: impl FnOnce(S, Profile) -> anyhow::Result<()>,
) -> anyhow::Result<ExitCode> {
    let words = Some(&options.program).filter(|words| !words.is_empty());
    let mut command = words.map(|words| Command::hold(words)).transpose()?;
    let requests = signals::catch()?;
    let mut sink = sink()?;
    let mut progress = Progress::new(command.is_some());
    let session = Session::start(plan, command.as_mut(), &requests).map_err(blame_settings)?;
    let outcome = session.run(&mut sink, &mut |stage| progress.show(stage));
    logging::end_progress();
    // A failure is told now, as the command can go on for hours.
    let code = exit::code(outcome.and_then(|outcome| {
        conclude(sink, outcome.totals)?;
        outcome.failure.map_or(Ok(ExitCode::SUCCESS), Err)
    }));
    let status = command.and_then(Command::finish).filter(|_| code == ExitCode::SUCCESS);
    Ok(status.map_or(code, |status| exit::of_command(&options.program[0], status)))
}

/// Settings that the system refuses are wrong arguments.
pub fn blame_settings(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(sample_capture::Error::Settings(message)) => exit::usage(message),
        _ => error,
    }
}
