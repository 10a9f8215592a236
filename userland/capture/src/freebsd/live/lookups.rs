//! The questions that can hang on a stuck system, asked where they can be abandoned.

use super::{
    super::{
        descriptors::socket_keys,
        lookups::{Definitions, Identity, KernelPart, Lookups, OpenFiles, Opened, Relatives},
        pace::Pace,
        wakeups::Wakeups,
    },
    definitions,
    device::Device,
    system::{self, entries, field, sysctl},
};
use crate::Waker;
use rustc_hash::FxHashMap;
use sample_abi::{
    DEVICE, Descriptor, FileFlags, FileType, IOCTL_FOLLOW, IOCTL_NAME_FILE, IOCTL_READ_KERNEL,
    IOCTL_READ_PROCESS, IOCTL_READ_SOCKET, NameFile, ReadKernel, ReadProcess,
};
use sample_guard::{Guard, Job};
use std::{
    collections::BTreeMap,
    fs::File,
    rc::Rc,
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// How long a file system that hung is left alone.
const HUNG_REST: Duration = Duration::from_secs(600);
/// How long to do without definitions that could not be read in time.
const DEFINITIONS_REST: Duration = Duration::from_secs(30);

/// Offsets and values in the kernel's `struct xfile`.
mod xfile {
    pub const PID: usize = 8;
    pub const FILE: usize = 24;
    pub const TYPE: usize = 32;
    pub const DATA: usize = 56;
    pub const FLAGS: usize = 72;
    pub const READ: u32 = 1;
    pub const WRITE: u32 = 2;
    pub const HAS_LOCK: u32 = 0x4000;
}

#[derive(Default)]
struct Cached<T> {
    table: T,
    /// The time in the run when it was fetched.
    fetched: Option<u64>,
    pace: Pace,
}

impl<T> Cached<T> {
    /// Also gives whether the table is no older than `since`.
    fn get(&mut self, since: u64, now: u64, fetch: impl FnOnce() -> T) -> (&T, bool) {
        if self.fetched < Some(since)
            && let Some(table) = self.pace.ask(fetch)
        {
            (self.table, self.fetched) = (table, Some(now.max(since)));
        }
        (&self.table, self.fetched >= Some(since))
    }
}

pub struct LiveLookups {
    device: Arc<Device>,
    run: u32,
    guard: Guard,
    /// When each question to each mount last hung.
    hung: FxHashMap<(u64, u32), Instant>,
    open_files: Cached<OpenFiles>,
    processes: Cached<Relatives>,
    /// With the time at which to ask again, if the question hung.
    definitions: FxHashMap<KernelPart, (Rc<Definitions>, Option<Instant>)>,
    origin_ns: u64,
    /// Whether to sample the processes that the targets wait for.
    pub follows: bool,
    pub wakeups: Option<Arc<Mutex<Wakeups>>>,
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

/// What one descriptor has open, of the things that a thread can wait for.
fn opened(entry: &[u8], device: &Device) -> impl Iterator<Item = (Opened, u32)> {
    let (kind, data): (FileType, _) = (field(entry, xfile::TYPE), field(entry, xfile::DATA));
    let has = |flag| field::<u32>(entry, xfile::FLAGS) & flag != 0;
    let kinds = [
        (kind == FileType::PIPE).then_some(Opened::PipeEnd(data)),
        (kind == FileType::FIFO && has(xfile::READ)).then_some(Opened::FifoReader(data)),
        (kind == FileType::FIFO && has(xfile::WRITE)).then_some(Opened::FifoWriter(data)),
        has(xfile::HAS_LOCK).then(|| Opened::Flocked(field(entry, xfile::FILE))),
    ];
    let mut socket = Descriptor { object: data, kind, ..Descriptor::new_zeroed() };
    let is_socket =
        kind == FileType::SOCKET && device.ioctl(IOCTL_READ_SOCKET, &mut socket).is_ok();
    let as_socket = is_socket.then(|| socket_keys(&socket)).into_iter().flatten();
    kinds.into_iter().flatten().chain(as_socket).map(|opened| (opened, field(entry, xfile::PID)))
}

fn uptime() -> Duration {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one structure.
    unsafe { libc::clock_gettime(libc::CLOCK_UPTIME, &mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

impl LiveLookups {
    pub fn new(device: Arc<Device>, run: u32, started: SystemTime, guard: Guard) -> Self {
        let origin = uptime().saturating_sub(started.elapsed().unwrap_or_default());
        Self {
            device,
            run,
            guard,
            hung: FxHashMap::default(),
            open_files: Cached::default(),
            processes: Cached::default(),
            definitions: FxHashMap::default(),
            origin_ns: origin.as_nanos() as u64,
            follows: false,
            wakeups: None,
        }
    }

    fn now(&self) -> u64 {
        (uptime().as_nanos() as u64).saturating_sub(self.origin_ns)
    }

    /// Asks one mount for all that it can tell in time: what is wanted, or else the paths.
    fn name_on_mount(
        &mut self,
        mount: u64,
        mut names: Vec<NameFile>,
        wanted: FileFlags,
    ) -> Vec<NameFile> {
        for flags in [wanted, FileFlags::PATH] {
            let question = (mount, flags.bits());
            if self.hung.get(&question).is_some_and(|since| since.elapsed() < HUNG_REST) {
                continue;
            }
            names.iter_mut().for_each(|name| name.flags = flags);
            match self.guard.call(name_in_worker as Job, names.as_bytes()) {
                Ok(answer) => return names_in(&answer).collect(),
                Err(error) => {
                    log::info!("cannot name the files on mount {mount:#x}: {error}")
                }
            }
            self.hung.insert(question, Instant::now());
        }
        Vec::new()
    }
}

impl Lookups for LiveLookups {
    fn name_files(&mut self, numbers: &[u64], wanted: FileFlags) -> (Vec<NameFile>, u64) {
        let mut by_mount = BTreeMap::<u64, Vec<NameFile>>::new();
        for &file in numbers {
            let mut name = NameFile { file, run: self.run, ..NameFile::new_zeroed() };
            // Without flags it asks no file system.
            if self.device.ioctl(IOCTL_NAME_FILE, &mut name).is_ok() {
                by_mount.entry(name.device).or_default().push(name);
            }
        }
        let names = by_mount
            .into_iter()
            .flat_map(|(mount, names)| self.name_on_mount(mount, names, wanted));
        (names.collect(), self.now())
    }

    fn open_files(&mut self, since: u64) -> (&OpenFiles, bool) {
        let now = self.now();
        self.open_files.get(since, now, || {
            let table = self.guard.call(|_| sysctl(c"kern.file", &[]), &[]).unwrap_or_default();
            entries(&table).flat_map(|entry| opened(entry, &self.device)).collect()
        })
    }

    fn processes(&mut self, since: u64) -> &Relatives {
        let now = self.now();
        let fetch = || system::processes(&mut self.guard).into_iter().flatten().collect();
        self.processes.get(since, now, fetch).0
    }

    fn definitions(&mut self, part: KernelPart) -> Rc<Definitions> {
        let now = Instant::now();
        let (known, retry) = self.definitions.entry(part).or_insert((Rc::default(), Some(now)));
        if retry.take_if(|retry| *retry <= now).is_some() {
            match definitions::read(&mut self.guard, part) {
                Ok(read) => *known = Rc::new(read),
                Err(error) => {
                    log::info!("cannot read the definitions of {}: {error}", part.module);
                    *retry = Some(Instant::now() + DEFINITIONS_REST);
                }
            }
        }
        Rc::clone(known)
    }

    fn read_kernel(&self, mut address: u64, out: &mut [u8]) -> Option<()> {
        let mut read = ReadKernel::new_zeroed();
        for piece in out.chunks_mut(read.data.len()) {
            (read.address, read.bytes) = (address, piece.len() as u64);
            self.device.ioctl(IOCTL_READ_KERNEL, &mut read).ok()?;
            piece.copy_from_slice(&read.data[..piece.len()]);
            address = address.wrapping_add(read.bytes);
        }
        Some(())
    }

    fn origin_ns(&self) -> u64 {
        self.origin_ns
    }

    fn read_process(&self, (pid, born): Identity, address: u64, out: &mut [u8]) -> Option<()> {
        let bytes = out.len().try_into().ok()?;
        let mut read = ReadProcess { address, born, pid, bytes, ..ReadProcess::new_zeroed() };
        self.device.ioctl(IOCTL_READ_PROCESS, &mut read).ok()?;
        out.copy_from_slice(&read.data[..out.len()]);
        Some(())
    }

    fn follow(&mut self, mut pid: u32) -> bool {
        // The kernel's first process has hundreds of threads that have nothing to do with a wait.
        let is_program = pid != 0 && pid != std::process::id();
        self.follows && is_program && self.device.ioctl(IOCTL_FOLLOW, &mut pid).is_ok()
    }

    fn waker(&mut self, tid: u32, switches: u32) -> Option<Waker> {
        self.wakeups.as_ref()?.lock().ok()?.take(tid, switches)
    }
}
