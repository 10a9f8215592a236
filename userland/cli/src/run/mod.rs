//! A sampling run, from its options to its last event.

mod launch;
mod options;
pub mod signals;
mod targets;

pub use options::{Options, seconds};

use crate::{exit, logging};
use launch::Command;
use sample_capture::{Config, Source, Status, Target};
use sample_recorder::{Recorder, Settings};
use std::time::{Duration, Instant};

/// The longest that a signal or the command's end goes unnoticed.
const POLL: Duration = Duration::from_millis(50);
/// How often the progress line, and the recorder's background work, are brought up to date.
const UPKEEP: Duration = Duration::from_millis(250);

pub struct Run {
    source: Box<dyn Source>,
    recorder: Recorder,
    config: Config,
    command: Option<Command>,
}

impl Run {
    /// Finds the target, starts to sample it, and lets the command go.
    pub fn start(
        options: &Options,
        mut config: Config,
        mut settings: Settings,
    ) -> anyhow::Result<Self> {
        let words = Some(&options.program).filter(|words| !words.is_empty());
        let mut command = words.map(|words| Command::hold(words)).transpose()?;
        signals::catch();
        config.target = match &command {
            Some(command) => Target::Command(command.pid()),
            None => targets::find(options)?,
        };
        log::debug!("starting {config:?}");
        let source = sample_capture::start(&config).map_err(|error| match error {
            sample_capture::Error::Settings(message) => exit::usage(message),
            other => other.into(),
        })?;
        settings.debug_dirs.clone_from(&options.debug_dirs);
        let recorder = Recorder::new(source.system(), &config, settings);
        log::info!("sampling every {:?}", config.interval);
        if let Some(command) = &mut command {
            command.release();
        }
        Ok(Self { source, recorder, config, command })
    }

    /// Records until the run ends, and calls `on_poll` many times a second.
    ///
    /// If the source fails, what was gathered is still given, beside the error.
    pub fn record(
        mut self,
        mut on_poll: impl FnMut(&mut Recorder) -> anyhow::Result<()>,
    ) -> anyhow::Result<(Recorder, anyhow::Result<()>)> {
        let (began, mut upkeep, mut stopped) = (Instant::now(), Instant::now(), false);
        let outcome = loop {
            match self.source.poll(POLL, &mut |event| self.recorder.event(event)) {
                Ok(Status::Running) => {}
                Ok(Status::Finished) => break Ok(()),
                Err(error) => break Err(error),
            }
            if upkeep <= Instant::now() {
                upkeep = Instant::now() + UPKEEP;
                self.recorder.upkeep();
                self.show_progress(began.elapsed());
            }
            on_poll(&mut self.recorder)?;
            if !stopped && (self.command_has_ended()? || signals::stop_is_asked()) {
                stopped = true;
                if let Err(error) = self.source.stop() {
                    break Err(error);
                }
            }
        };
        self.command_has_ended()?;
        if let Err(error) = &outcome {
            self.recorder.builder().notice(&format!("the run ended early: {error}"));
        }
        for rate in self.recorder.rates() {
            log::info!("{rate}");
        }
        logging::progress("Preparing the result");
        Ok((self.recorder, outcome.map_err(Into::into)))
    }

    fn command_has_ended(&mut self) -> anyhow::Result<bool> {
        self.command.as_mut().map_or(Ok(false), Command::has_ended)
    }

    fn show_progress(&self, elapsed: Duration) {
        // A command has the terminal to itself.
        if self.command.is_none() {
            let done = self.recorder.profile().rounds.end;
            logging::progress(&match self.config.rounds {
                Some(all) => format!("Sampling: {done} of {all}; Ctrl-C ends early"),
                None => format!("Sampling for {} s; Ctrl-C ends the run", elapsed.as_secs()),
            });
        }
    }
}
