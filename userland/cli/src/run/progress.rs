//! Telling the user what a run is at.

use crate::logging;
use sample_session::Stage;
use std::time::{Duration, Instant};

/// Without a terminal, a wait after the sampling is told of each time that it has lasted this long.
const SILENCE: Duration = Duration::from_secs(5);

pub struct Progress {
    /// A command has the terminal to itself.
    has_command: bool,
    began: Instant,
    quiet_since: Instant,
}

impl Progress {
    pub fn new(has_command: bool) -> Self {
        Self { has_command, began: Instant::now(), quiet_since: Instant::now() }
    }

    pub fn show(&mut self, stage: Stage) {
        let is_sampling = matches!(stage, Stage::Sampling(..));
        let line = match stage {
            Stage::Sampling(done, Some(all)) => {
                format!("Sampling: {done} of {all}; Ctrl-C ends early")
            }
            Stage::Sampling(_, None) => {
                format!("Sampling for {} s; Ctrl-C ends the run", self.began.elapsed().as_secs())
            }
            Stage::Naming(image, waiting) => {
                let name = image.rsplit('/').next().unwrap_or_default();
                format!("Naming the frames in {name}, with {waiting} files to go")
            }
            Stage::Writing => "Writing the result".into(),
        };
        let is_shown = !(is_sampling && self.has_command) && logging::progress(&line);
        if !is_sampling && !is_shown {
            if self.quiet_since.elapsed() < SILENCE {
                return;
            }
            log::warn!("{line}");
        }
        self.quiet_since = Instant::now();
    }
}
