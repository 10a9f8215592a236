//! Where the names of one image come from, and looking them up.

use sample_arch::CodeAddress;
use sample_symbols::{Detail, Files, Image, KernelCode, Location, PerfMap};
use std::{
    path::PathBuf,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// Where the names of one image come from. Dropping it lets go of the image's files.
pub enum Names {
    File(Arc<Image>),
    Kernel { code: Box<KernelCode>, start: u64 },
    PerfMap { files: Files, path: PathBuf, last_read: Mutex<Option<PerfMap>>, is_stale: AtomicBool },
}

/// What a look-up found.
pub struct Named {
    /// One for each offset, in order.
    pub locations: Vec<Location>,
    /// Lines for the reader of the report.
    pub notices: Vec<String>,
}

impl Names {
    /// Reads a perf map at once, as after an exec its path can be another program's.
    pub fn perf_map(files: &Files, path: PathBuf) -> Self {
        let last_read = PerfMap::load(files, &path).ok().into();
        Self::PerfMap { files: files.clone(), path, last_read, is_stale: false.into() }
    }

    /// What turns an offset in a report into an address for lookup.
    pub fn base(&self) -> u64 {
        match self {
            Self::File(image) => image.base(),
            Self::Kernel { start, .. } => *start,
            Self::PerfMap { .. } => 0,
        }
    }

    /// The build id, where only the opened file tells it.
    pub fn build_id(&self) -> Option<&[u8]> {
        match self {
            Self::File(image) => image.build_id(),
            _ => None,
        }
    }

    /// Whether the names can be gone, or be another program's, by the end of the run.
    pub fn can_change(&self) -> bool {
        matches!(self, Self::PerfMap { .. })
    }

    /// Whether a second look at an address would add neither a line nor a hint for the user.
    pub fn has_only_names(&self) -> bool {
        let Self::File(image) = self else { return false };
        image.dwarf_path().is_none() && !image.is_go() && image.naming_hint().is_none()
    }

    /// Notes that a perf map may by now be another program's.
    pub fn stop_rereading(&self) {
        if let Self::PerfMap { is_stale, .. } = self {
            is_stale.store(true, Relaxed);
        }
    }

    /// Names places by their offsets from [`Self::base`]. This can take seconds.
    pub fn look_up(&self, offsets: &[CodeAddress], detail: Detail, is_final: bool) -> Named {
        let each = |find: &dyn Fn(u64) -> Location| -> Vec<Location> {
            offsets.iter().map(|at| find(at.lookup().wrapping_add(self.base()))).collect()
        };
        let mut notices = Vec::new();
        let locations = match self {
            Self::File(image) => {
                let locations = each(&|address| image.lookup(address, detail));
                let is_named =
                    |it: &Location| it.function.as_ref().is_some_and(|f| f.name.is_some());
                if is_final {
                    if !locations.iter().all(is_named) {
                        notices.extend(image.naming_hint());
                    }
                    image.release();
                }
                locations
            }
            Self::Kernel { code, .. } => {
                let locations = each(&|address| code.lookup(address, detail));
                if is_final {
                    code.release();
                }
                locations
            }
            Self::PerfMap { files, path, last_read, is_stale } => {
                let mut map = last_read.lock().unwrap_or_else(PoisonError::into_inner);
                let knows = |map: &PerfMap, at: &CodeAddress| map.lookup(at.lookup()).is_some();
                let is_enough = |map: &PerfMap| offsets.iter().all(|at| knows(map, at));
                if !is_stale.load(Relaxed) && (is_final || !map.as_ref().is_some_and(is_enough)) {
                    match PerfMap::load(files, path) {
                        Ok(read) => *map = Some(read),
                        Err(error) => log::debug!("{error}"),
                    }
                }
                if let Some(bad @ 1..) = map.as_ref().map(PerfMap::bad_lines)
                    && is_final
                {
                    notices.push(format!("{}: bad lines were skipped: {bad}", path.display()));
                }
                each(&|address| {
                    let mut location = Location::default();
                    location.function = map.as_ref().and_then(|map| map.lookup(address));
                    location
                })
            }
        };
        Named { locations, notices }
    }
}
