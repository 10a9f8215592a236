//! The questions that can hang on a stuck system, asked where they can be abandoned.

use super::{
    super::lookups::{FileLock, Lookups, OpenFile, Relative},
    device::Device,
    system::{self, entries, field, sysctl},
};
use rustc_hash::FxHashMap;
use sample_abi::{DEVICE, FileFlags, IOCTL_NAME_FILE, NameFile};
use sample_guard::{Guard, Job};
use std::{
    collections::BTreeMap,
    fs::File,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// A table is fetched again only after this many times what it took, which bounds its cost.
const REST_FACTOR: u32 = 20;
/// How long a file system that hung is left alone.
const HUNG_REST: Duration = Duration::from_secs(600);

/// Offsets and values in the kernel's `struct xfile`.
mod xfile {
    pub const PID: usize = 8;
    pub const DESCRIPTOR: usize = 16;
    pub const FILE: usize = 24;
    pub const TYPE: usize = 32;
    pub const DATA: usize = 56;
    pub const VNODE: usize = 64;
    pub const FLAGS: usize = 72;
    pub const TYPE_PIPE: u16 = 3;
    pub const TYPE_FIFO: u16 = 4;
    pub const READ: u32 = 1;
    pub const WRITE: u32 = 2;
    pub const HAS_LOCK: u32 = 0x4000;
}

/// Offsets in `struct kinfo_file`.
mod kinfo_file {
    pub const DESCRIPTOR: usize = 8;
    pub const FSID: usize = 288;
    pub const FILE_ID: usize = 304;
}

/// Offsets and values in `struct kinfo_lockf`.
mod kinfo_lockf {
    pub const ACCESS: usize = 4;
    pub const PID: usize = 12;
    pub const FSID: usize = 24;
    pub const FILE_ID: usize = 40;
    pub const START: usize = 48;
    pub const LENGTH: usize = 56;
    pub const WRITE: u32 = 2;
}

/// Keeps a question from being asked too often.
#[derive(Default)]
struct Pace {
    not_before: Option<Instant>,
}

impl Pace {
    fn ask<T>(&mut self, question: impl FnOnce() -> T) -> Option<T> {
        let began = Instant::now();
        self.not_before.is_none_or(|time| time <= began).then(|| {
            let answer = question();
            self.not_before = Some(began + began.elapsed() * REST_FACTOR);
            answer
        })
    }
}

struct Cached<T> {
    rows: Vec<T>,
    /// The time in the run when they were fetched.
    fetched: Option<u64>,
    pace: Pace,
}

impl<T> Cached<T> {
    fn new() -> Self {
        Self { rows: Vec::new(), fetched: None, pace: Pace::default() }
    }

    fn get(&mut self, since: u64, now: u64, fetch: impl FnOnce() -> Vec<T>) -> &[T] {
        if self.fetched.is_none_or(|fetched| fetched < since)
            && let Some(rows) = self.pace.ask(fetch)
        {
            (self.rows, self.fetched) = (rows, Some(now));
        }
        &self.rows
    }
}

pub struct LiveLookups {
    device: Arc<Device>,
    run: u32,
    started: SystemTime,
    guard: Guard,
    /// When each question to each mount last hung.
    hung: FxHashMap<(u64, u32), Instant>,
    open_files: Cached<OpenFile>,
    processes: Cached<Relative>,
    /// When the table of locks last hung.
    locks_hung: Option<Instant>,
}

fn names_in(bytes: &[u8]) -> impl Iterator<Item = NameFile> {
    bytes.chunks(size_of::<NameFile>()).filter_map(|name| NameFile::read_from_bytes(name).ok())
}

/// Opens a descriptor of its own: a worker that hangs must not keep the run alive.
fn name_in_worker(request: &[u8]) -> Vec<u8> {
    let Ok(device) = File::open(DEVICE).map(Device) else { return Vec::new() };
    let name = |mut name: NameFile| device.ioctl(IOCTL_NAME_FILE, &mut name).ok().map(|()| name);
    Vec::from_iter(names_in(request).filter_map(name)).as_bytes().to_vec()
}

fn open_file(entry: &[u8]) -> OpenFile {
    let flags: u32 = field(entry, xfile::FLAGS);
    let is_pipe = matches!(field(entry, xfile::TYPE), xfile::TYPE_PIPE | xfile::TYPE_FIFO);
    OpenFile {
        pid: field(entry, xfile::PID),
        descriptor: field(entry, xfile::DESCRIPTOR),
        file: field(entry, xfile::FILE),
        pipe: if is_pipe { field(entry, xfile::DATA) } else { 0 },
        vnode: field(entry, xfile::VNODE),
        can_read: flags & xfile::READ != 0,
        can_write: flags & xfile::WRITE != 0,
        asked_flock: flags & xfile::HAS_LOCK != 0,
    }
}

/// The request is a pid and a descriptor. The answer is the kernel's entries for that file's locks.
fn locks_in_worker(request: &[u8]) -> Vec<u8> {
    let [pid, descriptor]: [i32; 2] = field(request, 0);
    let files = sysctl(c"kern.proc.filedesc", &[pid]);
    let file =
        entries(&files).find(|file| field::<i32>(file, kinfo_file::DESCRIPTOR) == descriptor);
    let Some(file) = file else { return Vec::new() };
    let id: [u64; 2] = [kinfo_file::FSID, kinfo_file::FILE_ID].map(|offset| field(file, offset));
    let on_file = |lock: &&[u8]| {
        id == [kinfo_lockf::FSID, kinfo_lockf::FILE_ID].map(|offset| field(lock, offset))
    };
    entries(&sysctl(c"kern.lockf", &[])).filter(on_file).flatten().copied().collect()
}

fn file_lock(entry: &[u8]) -> Option<FileLock> {
    let (start, length): (u64, u64) =
        (field(entry, kinfo_lockf::START), field(entry, kinfo_lockf::LENGTH));
    Some(FileLock {
        // The pid of a flock(2) lock is -1.
        pid: field::<i32>(entry, kinfo_lockf::PID).try_into().ok()?,
        exclusive: field::<u32>(entry, kinfo_lockf::ACCESS) == kinfo_lockf::WRITE,
        bytes: start..=length.checked_sub(1).map_or(u64::MAX, |more| start.saturating_add(more)),
    })
}

impl LiveLookups {
    pub fn new(device: Arc<Device>, run: u32, started: SystemTime, guard: Guard) -> Self {
        let (open_files, processes) = (Cached::new(), Cached::new());
        Self {
            device,
            run,
            started,
            guard,
            hung: FxHashMap::default(),
            open_files,
            processes,
            locks_hung: None,
        }
    }

    fn now(&self) -> u64 {
        self.started.elapsed().unwrap_or_default().as_nanos() as u64
    }

    /// Asks one mount for all that it can tell in time: everything, or else the paths.
    fn name_on_mount(&mut self, mount: u64, mut names: Vec<NameFile>) -> Vec<NameFile> {
        for flags in [FileFlags::all(), FileFlags::PATH] {
            let question = (mount, flags.bits());
            if self.hung.get(&question).is_some_and(|since| since.elapsed() < HUNG_REST) {
                continue;
            }
            names.iter_mut().for_each(|name| name.flags = flags);
            match self.guard.call(name_in_worker as Job, names.as_bytes()) {
                Ok(answer) => return names_in(&answer).collect(),
                Err(error) => {
                    log::info!("cannot name the mapped files on mount {mount:#x}: {error}")
                }
            }
            self.hung.insert(question, Instant::now());
        }
        Vec::new()
    }
}

impl Lookups for LiveLookups {
    fn name_files(&mut self, numbers: &[u64]) -> (Vec<NameFile>, u64) {
        let mut by_mount = BTreeMap::<u64, Vec<NameFile>>::new();
        for &file in numbers {
            let mut name = NameFile { file, run: self.run, ..NameFile::new_zeroed() };
            // Without flags it asks no file system.
            if self.device.ioctl(IOCTL_NAME_FILE, &mut name).is_ok() {
                by_mount.entry(name.device).or_default().push(name);
            }
        }
        let names =
            by_mount.into_iter().flat_map(|(mount, names)| self.name_on_mount(mount, names));
        (names.collect(), self.now())
    }

    fn open_files(&mut self, since: u64) -> &[OpenFile] {
        let now = self.now();
        self.open_files.get(since, now, || {
            let table = self.guard.call(|_| sysctl(c"kern.file", &[]), &[]).unwrap_or_default();
            entries(&table).map(open_file).collect()
        })
    }

    fn processes(&mut self, since: u64) -> &[Relative] {
        let now = self.now();
        self.processes.get(since, now, || system::processes(&mut self.guard).unwrap_or_default())
    }

    fn locks(&mut self, pid: u32, descriptor: u32) -> Vec<FileLock> {
        if self.locks_hung.is_some_and(|since| since.elapsed() < HUNG_REST) {
            return Vec::new();
        }
        let table = self.guard.call(locks_in_worker, [pid, descriptor].as_bytes());
        self.locks_hung = table.is_err().then(Instant::now);
        entries(&table.unwrap_or_default()).filter_map(file_lock).collect()
    }
}
