//! The newest segments of the run.

use anyhow::{Context, Result};
use sample_profile::{Joiner, Profile, nanoseconds};
use sample_session::Destination;
use std::{
    io::{BufWriter, Write},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

/// How much is kept, to be saved.
pub const KEPT: Duration = Duration::from_secs(60);

/// Oldest first. The last ones may not be complete.
#[derive(Clone, Default)]
pub struct Recent(pub Vec<Arc<Profile>>);

impl Recent {
    /// The segments that reach into the last `length`.
    pub fn last(&self, length: Duration) -> Self {
        let end_ns = self.0.last().map_or(0, |last| last.time_ns.end);
        let start_ns = end_ns.saturating_sub(nanoseconds(length));
        Self(self.0.iter().filter(|segment| segment.time_ns.end >= start_ns).cloned().collect())
    }

    pub fn join(&self) -> Option<Profile> {
        let mut joiner = Joiner::default();
        self.0.iter().for_each(|segment| joiner.add(Profile::clone(segment)));
        joiner.finish()
    }

    /// Writes a private capture file in the current folder, under a name that is not yet taken.
    pub fn save(&self) -> Result<PathBuf> {
        let mut profile = self.last(KEPT).join().context("there are no samples yet")?;
        profile.run.window_ns = Some(nanoseconds(KEPT));
        let mut paths = (1u32..).map(|number| PathBuf::from(format!("top-{number}.sample")));
        let path =
            paths.find(|path| path.symlink_metadata().is_err()).context("no name is free")?;
        let write = || {
            let mut out = BufWriter::new(Destination::claim(&path)?.stage(true)?);
            sample_profile::write(&profile, &mut out)?;
            out.flush()?;
            out.get_mut().commit()
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}
