//! The files of windows. The newest is `FILE`, and earlier ones are `FILE.1`, `FILE.2` and so on.

use crate::output::{Destination, numbered};
use anyhow::{Context, Result, anyhow};
use sample_profile::{Counts, Piece, Profile, Writer};
use std::{
    borrow::Cow,
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
};

const DRAFT: &str = "this window was written before all its names and lines had been found";

pub(super) struct Segment {
    pub profile: Profile,
    /// Its counts at some of its times, oldest first.
    pub history: Vec<(u64, Counts)>,
}

pub(super) struct Window {
    /// The number of its last segment.
    pub last: u32,
    pub reason: String,
    /// They can reach further back than `length_ns`.
    pub segments: Vec<Arc<Segment>>,
    pub length_ns: u64,
    /// Whether it will come again, with more names.
    pub is_draft: bool,
}

impl Window {
    /// Gives its totals.
    fn write(&self, out: impl Write) -> io::Result<Profile> {
        let (mut writer, mut totals) = (Writer::new(out), None::<Profile>);
        let last = &self.segments[self.segments.len() - 1].profile;
        let round = last.time_ns.end.saturating_sub(self.length_ns) / last.run.interval_ns;
        let start_ns = round * last.run.interval_ns;
        let first = self.segments.partition_point(|it| it.profile.time_ns.end <= start_ns);
        for (number, segment) in (0..).zip(&self.segments[first.min(self.segments.len() - 1)..]) {
            let mut profile = Cow::Borrowed(&segment.profile);
            if profile.time_ns.start < start_ns {
                let before = segment.history.iter().rfind(|&&(time_ns, _)| time_ns <= start_ns);
                let before = before.map(|(_, counts)| counts.clone()).unwrap_or_default();
                profile = Cow::Owned(profile.since(round, &before));
            }
            if self.is_draft && number == 0 {
                profile.to_mut().notice(DRAFT);
            }
            writer.append(&Piece::whole(number, &profile))?;
            match &mut totals {
                Some(totals) => totals.add_totals(&profile),
                None => totals = Some(profile.totals()),
            }
        }
        writer.finish().map(|()| totals.unwrap_or_default())
    }
}

pub(super) struct Shelf {
    destination: Destination,
    most: u64,
    /// Where each window that will come again is now.
    drafts: BTreeMap<u32, PathBuf>,
}

impl Shelf {
    pub fn new(destination: Destination, most: u64) -> Self {
        Self { destination, most, drafts: BTreeMap::new() }
    }

    /// Gives the outcome of the last window. One that fails does not stop the next.
    pub fn write_all(mut self, windows: mpsc::Receiver<Window>) -> Result<Profile> {
        let mut outcome = Err(anyhow!("the run ended without a window"));
        for window in windows {
            outcome = self.write(&window);
            if let Err(error) = &outcome {
                log::warn!("{}, but {error:#}", window.reason);
            }
        }
        outcome
            .map_err(|_| anyhow!("the last window is not in {}", self.destination.path().display()))
    }

    fn write(&mut self, window: &Window) -> Result<Profile> {
        let newest = self.destination.path().to_owned();
        let cannot_write = || format!("cannot write {}", newest.display());
        let mut file = self.destination.stage(true).with_context(cannot_write)?;
        let totals = window.write(&mut file).with_context(cannot_write)?;
        if let Some(draft) = self.drafts.remove(&window.last).filter(|draft| draft.is_file()) {
            file.commit_as(&draft).with_context(cannot_write)?;
            log::warn!("{} has all its names now", draft.display());
            return Ok(totals);
        }
        if file.path() != newest && fs::metadata(&newest).is_ok_and(|old| old.len() > 0) {
            self.shift(&newest).with_context(|| {
                format!("cannot keep the earlier window beside {}", newest.display())
            })?;
        }
        file.commit().with_context(cannot_write)?;
        let more = if window.is_draft { "; more names will follow" } else { "" };
        log::warn!("{}: wrote {}{more}", window.reason, newest.display());
        self.drafts.extend(window.is_draft.then(|| (window.last, newest.clone())));
        self.prune(&newest);
        Ok(totals)
    }

    /// Gives the file at `newest` the next number.
    fn shift(&mut self, newest: &Path) -> io::Result<()> {
        let highest = earlier(newest).last().map_or(0, |&(number, _)| number);
        let next = highest.checked_add(1).ok_or(io::ErrorKind::AlreadyExists)?;
        let kept = newest.with_added_extension(next.to_string());
        // With a link, the path names a whole file at every moment.
        fs::hard_link(newest, &kept).or_else(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => Err(error),
            _ => fs::rename(newest, &kept),
        })?;
        log::warn!("the earlier window is now {}", kept.display());
        self.drafts.values_mut().filter(|it| *it == newest).for_each(|it| it.clone_from(&kept));
        Ok(())
    }

    /// Removes the oldest windows, and never a file of another kind.
    fn prune(&self, newest: &Path) {
        let is_window = |path: &PathBuf| {
            let file =
                path.symlink_metadata().is_ok_and(|it| it.is_file()).then(|| File::open(path));
            let run = file.and_then(|file| sample_profile::read_run(file.ok()?).ok()?);
            run.is_some_and(|run| run.window_ns.is_some())
        };
        let windows = earlier(newest).into_iter().rev().map(|(_, path)| path).filter(is_window);
        for path in windows.skip(self.most.saturating_sub(1) as usize) {
            match fs::remove_file(&path) {
                Ok(()) => {
                    log::warn!("removed {}, as {} windows are kept", path.display(), self.most)
                }
                Err(error) => log::warn!("cannot remove {}: {error}", path.display()),
            }
        }
    }
}

/// The numbered files beside `newest`, in order.
fn earlier(newest: &Path) -> Vec<(u64, PathBuf)> {
    let mut prefix = newest.as_os_str().to_owned();
    prefix.push(".");
    let mut files = Vec::from_iter(numbered(prefix.as_ref()).filter(|&(number, _)| number > 0));
    files.sort_unstable();
    files
}
