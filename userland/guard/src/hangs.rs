//! Remembers which file systems have hung, so that each costs one deadline, not one per file.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

/// A file system is tried again after this many deadlines, and twice as many each later time.
const FIRST_PAUSE: u32 = 30;

/// What the caller knows of the file system that holds a path, without having touched it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Volume {
    /// Nothing.
    Unknown,
    /// The `st_dev` that the file should have.
    Device(u64),
    /// A folder above the file, whose contents are likely to hang together.
    Folder(PathBuf),
}

#[derive(Debug)]
struct Hang {
    volume: Volume,
    at: Instant,
    pause: Duration,
}

#[derive(Debug, Default)]
pub struct Hangs(Vec<Hang>);

impl Hangs {
    /// Whether touching `path` is expected to hang.
    pub fn cover(&self, path: &Path, volume: &Volume, now: Instant) -> bool {
        let recent = |hang: &&Hang| now.duration_since(hang.at) < hang.pause;
        self.0.iter().filter(recent).any(|hang| match &hang.volume {
            Volume::Folder(folder) => path.starts_with(folder),
            device => device == volume,
        })
    }

    pub fn record(&mut self, volume: Volume, deadline: Duration, now: Instant) {
        match self.0.iter_mut().find(|hang| hang.volume == volume) {
            Some(hang) => (hang.at, hang.pause) = (now, hang.pause.saturating_mul(2)),
            None => {
                self.0.push(Hang { volume, at: now, pause: deadline.saturating_mul(FIRST_PAUSE) });
            }
        }
    }
}

/// Decides what hung when `path` did.
pub fn blame(path: &Path, volume: &Volume, mounts: &[PathBuf]) -> Volume {
    // Links lead from the root and from /proc to any other file system, so the text of such a
    // path proves nothing, and blaming either would cost every file.
    let mount = mounts
        .iter()
        .filter(|mount| path.starts_with(mount))
        .max_by_key(|mount| mount.as_os_str().len())
        .filter(|mount| mount.parent().is_some() && !mount.starts_with("/proc"));
    match (mount, volume) {
        (Some(mount), _) => Volume::Folder(mount.clone()),
        (None, Volume::Unknown) => {
            let folder = path.parent().filter(|folder| folder.parent().is_some());
            Volume::Folder(folder.unwrap_or(path).to_owned())
        }
        (None, known) => known.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder(path: &str) -> Volume {
        Volume::Folder(path.into())
    }

    #[test]
    fn the_innermost_mount_is_blamed_but_never_the_root_or_proc() {
        let mounts = ["/", "/proc", "/net", "/net/home"].map(PathBuf::from);
        for (path, known, blamed) in [
            ("/net/home/a/prog", Volume::Device(7), folder("/net/home")),
            ("/net/homely/prog", Volume::Unknown, folder("/net")),
            ("/proc/1/root/bin/prog", Volume::Device(7), Volume::Device(7)),
            ("/link/bin/prog", Volume::Unknown, folder("/link/bin")),
            ("/link/bin/prog.debug", folder("/link"), folder("/link")),
            ("/prog", Volume::Unknown, folder("/prog")),
        ] {
            assert_eq!(blame(Path::new(path), &known, &mounts), blamed, "{path}");
        }
    }

    #[test]
    fn a_hang_is_forgotten_after_a_pause_that_doubles() {
        let (second, start) = (Duration::from_secs(1), Instant::now());
        let covered = |hangs: &Hangs, device, seconds| {
            hangs.cover(Path::new("/a"), &Volume::Device(device), start + second * seconds)
        };
        let mut hangs = Hangs::default();
        hangs.record(Volume::Device(7), second, start);
        assert!(covered(&hangs, 7, 29) && !covered(&hangs, 8, 29) && !covered(&hangs, 7, 30));
        hangs.record(Volume::Device(7), second, start + second * 30);
        assert!(covered(&hangs, 7, 89) && !covered(&hangs, 7, 90));
    }
}
