//! The names of a process's generated code, from perf maps and jitdump files.
//!
//! Anyone can make a file in `/tmp`, so root must not read one just because of its name: a link
//! to a secret would put that secret's text into the report.

use sample_capture::{AddressSpace, Backing, JitWriter, MappedFile};
use sample_guard::{Claim, Error, File, FileSystem, Volume};
use sample_symbols::{Function, PerfMap};
use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, UNIX_EPOCH},
};

const MAX_FILE_BYTES: u64 = 256 << 20;
/// A file's time is that of the kernel's last tick, and some file systems keep only seconds.
const TIME_SLACK: Duration = Duration::from_secs(1);

/// A file that may name generated code.
#[derive(Clone, PartialEq)]
pub enum Listing {
    Map(JitWriter),
    /// A jitdump file. Its writer maps it, to tell profilers where it is.
    Dump(Arc<MappedFile>),
}

impl Listing {
    /// Those of a process, the likeliest first.
    pub fn all(writers: &[JitWriter], space: &AddressSpace) -> Vec<Self> {
        let dumps = space.mappings().iter().filter_map(|mapping| match &mapping.backing {
            Backing::File(file) if is_dump(&file.path) => Some(Self::Dump(Arc::clone(file))),
            _ => None,
        });
        dumps.chain(writers.iter().cloned().map(Self::Map)).collect()
    }

    fn path(&self) -> PathBuf {
        match self {
            Self::Map(JitWriter { root, pid, .. }) => {
                root.as_deref().unwrap_or(Path::new("/")).join(format!("tmp/perf-{pid}.map"))
            }
            Self::Dump(file) => file.path.clone(),
        }
    }

    fn open(&self, files: &FileSystem) -> Result<File, Error> {
        match self {
            Self::Map(JitWriter { root, uid, born, .. }) => {
                let since = born.duration_since(UNIX_EPOCH + TIME_SLACK).unwrap_or_default();
                let claim = Claim {
                    uid: (*uid).into(),
                    written_since_ns: since.as_nanos() as i64,
                    // The host's `/tmp` may be a link. One in a jail could lead out of it.
                    unlinked_names: if root.is_some() { 2 } else { 1 },
                };
                files.open_claimed(&self.path(), claim)
            }
            Self::Dump(mapped) => {
                let inode = mapped.identity.as_ref().and_then(|identity| identity.inode);
                let is_it = |file: &File| {
                    inode == Some((file.metadata().device, file.metadata().inode))
                        || (inode.is_some() && file.listed_inode().ok().flatten() == inode)
                };
                let opened = mapped.candidates.iter().map(|it| files.open(it, &Volume::Unknown));
                opened.flatten().find(is_it).ok_or(Error::Changed)
            }
        }
    }
}

fn is_dump(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("jit-") && name.ends_with(".dump")
}

/// A listing, and what it said when it was last read.
struct Reading {
    listing: Listing,
    /// It stays readable once its process, and with that the way to its root, has gone.
    file: Option<File>,
    names: PerfMap,
    notice: Option<String>,
}

impl Reading {
    fn read(&mut self, files: &FileSystem) {
        let path = self.listing.path();
        match self.listing.open(files) {
            Ok(file) => self.file = Some(file),
            Err(Error::Unclaimed) if self.file.is_none() => {
                self.notice = Some(format!(
                    "{}: not used, as it is a link, another user's, or older than its process; \
                     remove it, and have the program write it anew",
                    path.display()
                ));
            }
            Err(error) => log::debug!("{}: {error}", path.display()),
        }
        let Some(Ok(bytes)) = self.file.as_ref().map(|file| file.read_growing(MAX_FILE_BYTES))
        else {
            return;
        };
        self.names = PerfMap::default();
        match self.listing {
            Listing::Map(_) => self.names = PerfMap::parse(&bytes),
            Listing::Dump(_) => self.names.add_jitdump(&bytes),
        }
        self.notice = match self.names.bad_lines() {
            _ if bytes.len() as u64 == MAX_FILE_BYTES => {
                Some("only its first 256 MiB are read".into())
            }
            0 => None,
            bad => Some(format!("bad lines were skipped: {bad}")),
        }
        .map(|what| format!("{}: {what}", path.display()));
    }
}

/// The recorder says where the names are, and the naming thread reads them.
pub struct JitNames {
    files: FileSystem,
    /// `None` once the files may be another program's.
    listings: Mutex<Option<Vec<Listing>>>,
    readings: Mutex<Vec<Reading>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl JitNames {
    pub fn new(files: FileSystem) -> Self {
        Self { files, listings: Some(Vec::new()).into(), readings: Mutex::default() }
    }

    /// Takes the listings as they are now. The first are read at once, as after an exec their
    /// paths can be another program's.
    pub fn list(&self, listings: Vec<Listing>) {
        let old = lock(&self.listings).as_mut().map(|old| std::mem::replace(old, listings));
        if old.is_some_and(|old| old.is_empty())
            && let Ok(mut readings) = self.readings.try_lock()
        {
            self.read(&mut readings);
        }
    }

    pub fn stop_rereading(&self) {
        *lock(&self.listings) = None;
    }

    /// The function at each address, and at the end the lines for the user.
    pub fn look_up(
        &self,
        addresses: &[u64],
        is_final: bool,
    ) -> (Vec<Option<Function>>, Vec<String>) {
        let mut readings = lock(&self.readings);
        let find = |readings: &[Reading], at| readings.iter().find_map(|it| it.names.lookup(at));
        if is_final || addresses.iter().any(|&at| find(&readings, at).is_none()) {
            self.read(&mut readings);
        }
        let notices = readings.iter().filter_map(|it| it.notice.clone().filter(|_| is_final));
        (addresses.iter().map(|&at| find(&readings, at)).collect(), notices.collect())
    }

    fn read(&self, readings: &mut Vec<Reading>) {
        let Some(listings) = lock(&self.listings).clone() else { return };
        let mut old = std::mem::take(readings);
        for listing in listings {
            let known = old.iter().position(|it| it.listing == listing).map(|at| old.remove(at));
            let new = || Reading { listing, file: None, names: PerfMap::default(), notice: None };
            readings.push_mut(known.unwrap_or_else(new)).read(&self.files);
        }
        // A compiler unmaps its jitdump file as it exits.
        readings.extend(old.into_iter().filter(|it| it.file.is_some()));
    }
}
