//! Where the names of one image come from, and looking them up.

use sample_arch::CodeAddress;
use sample_guard::Volume;
use sample_namer::{ImageHandle, Namers, NamesHandle};
use sample_symbols::{Detail, Location, PerfMap};
use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// Where the names of one image come from. Dropping it lets go of the image's files.
pub enum Names {
    File(Arc<ImageHandle>),
    /// A file that could not be opened, for the reason in `loss`. Its offsets are those in the
    /// file, and another process may yet lead to it.
    Missing {
        found: Arc<OnceLock<Arc<ImageHandle>>>,
        loss: String,
    },
    Kernel {
        code: NamesHandle,
        start: u64,
    },
    PerfMap {
        files: Namers,
        path: PathBuf,
        last_read: Mutex<Option<PerfMap>>,
        is_stale: AtomicBool,
    },
}

/// What a look-up found.
pub struct Named {
    /// One for each offset, in order. It ends early if the image's file is lost.
    pub locations: Vec<Location>,
    /// Lines for the reader of the report.
    pub notices: Vec<String>,
}

impl Names {
    /// Reads a perf map at once, as after an exec its path can be another program's.
    pub fn perf_map(files: &Namers, path: PathBuf) -> Self {
        let last_read = read_perf_map(files, &path).ok().into();
        Self::PerfMap { files: files.clone(), path, last_read, is_stale: false.into() }
    }

    /// What turns an offset in a report into an address for lookup.
    pub fn base(&self) -> u64 {
        match self {
            Self::File(image) => image.layout().base(),
            Self::Kernel { start, .. } => *start,
            Self::Missing { .. } | Self::PerfMap { .. } => 0,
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
        matches!(self, Self::File(image) if image.names().has_only_names())
    }

    /// Notes that a perf map may by now be another program's.
    pub fn stop_rereading(&self) {
        if let Self::PerfMap { is_stale, .. } = self {
            is_stale.store(true, Relaxed);
        }
    }

    /// Names places by their offsets from [`Self::base`]. This can take seconds.
    pub fn look_up(&self, offsets: &[CodeAddress], detail: Detail, is_final: bool) -> Named {
        let mut notices = Vec::new();
        let mut ask = |names: &NamesHandle, addresses: &[u64]| {
            let named = names.look_up(addresses, detail);
            notices.extend(named.loss.into_iter().chain(named.hint.filter(|_| is_final)));
            named.locations
        };
        let addresses = offsets.iter().map(|at| at.lookup().wrapping_add(self.base()));
        let addresses = Vec::from_iter(addresses);
        let locations = match self {
            Self::File(image) => ask(image.names(), &addresses),
            Self::Kernel { code, .. } => ask(code, &addresses),
            Self::Missing { found, .. } if let Some(image) = found.get() => {
                let link =
                    |&offset: &u64| image.layout().address_of_offset(offset).unwrap_or(u64::MAX);
                let linked = Vec::from_iter(addresses.iter().map(link));
                let mut locations = ask(image.names(), &linked);
                for ((location, linked), offset) in locations.iter_mut().zip(linked).zip(addresses)
                {
                    if let Some(function) = &mut location.function {
                        function.start = function.start.wrapping_sub(linked).wrapping_add(offset);
                    }
                }
                locations
            }
            Self::Missing { loss, .. } => {
                notices.extend(is_final.then(|| loss.clone()));
                Vec::new()
            }
            Self::PerfMap { files, path, last_read, is_stale } => {
                let mut map = last_read.lock().unwrap_or_else(PoisonError::into_inner);
                let knows = |map: &PerfMap, at: &CodeAddress| map.lookup(at.lookup()).is_some();
                let is_enough = |map: &PerfMap| offsets.iter().all(|at| knows(map, at));
                if !is_stale.load(Relaxed) && (is_final || !map.as_ref().is_some_and(is_enough)) {
                    match read_perf_map(files, path) {
                        Ok(read) => *map = Some(read),
                        Err(error) => log::debug!("{error}"),
                    }
                }
                if let Some(bad @ 1..) = map.as_ref().map(PerfMap::bad_lines)
                    && is_final
                {
                    notices.push(format!("{}: bad lines were skipped: {bad}", path.display()));
                }
                let function = |address| map.as_ref().and_then(|map| map.lookup(address));
                let location = |&at: &u64| Location { function: function(at), source: Vec::new() };
                addresses.iter().map(location).collect()
            }
        };
        Named { locations, notices }
    }
}

fn read_perf_map(files: &Namers, path: &Path) -> Result<PerfMap, sample_guard::Error> {
    let file = files.file_system().open(path, &Volume::Unknown)?;
    Ok(PerfMap::parse(&file.read_growing(256 << 20)?))
}
