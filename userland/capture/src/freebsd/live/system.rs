//! What sysctl(3) and kldstat(2) say of the machine.

use super::super::{decoder::kernel_image, files::path_of, lookups::Relative};
use crate::{Error, KernelImage, Limits, ListedProcess, System};
use libc::{c_char, c_int};
use sample_abi::until_nul;
use sample_guard::{DEFAULT_DEADLINE, Guard};
use std::{
    ffi::{CStr, CString},
    mem::offset_of,
    path::PathBuf,
    ptr,
    time::SystemTime,
};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// The kernel's `struct kld_file_stat`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct LoadedFile {
    version: u32,
    name: [u8; 1024],
    references_and_id: [u32; 3],
    address: u64,
    size: u64,
    path: [u8; 1024],
}

/// The kernel's `struct kld_sym_lookup`.
#[repr(C)]
struct SymbolLookup {
    version: u32,
    name: *const c_char,
    address: u64,
    size: usize,
}

unsafe extern "C" {
    fn kldsym(id: c_int, command: c_int, lookup: *mut SymbolLookup) -> c_int;
    pub fn kldload(file: *const c_char) -> c_int;
    pub fn modfind(name: *const c_char) -> c_int;
    safe fn kldnext(id: c_int) -> c_int;
    fn kldstat(id: c_int, status: *mut LoadedFile) -> c_int;
}

/// The longest command name that the kernel keeps.
const MAXCOMLEN: usize = 19;

/// The value of a sysctl, with `suffix` added to its name's numbers. Empty on any error.
pub fn sysctl(name: &CStr, suffix: &[c_int]) -> Vec<u8> {
    let (mut numbers, mut depth) =
        (vec![0; libc::CTL_MAXNAME as usize], libc::CTL_MAXNAME as usize);
    // SAFETY: `numbers` has room for `depth` integers.
    if unsafe { libc::sysctlnametomib(name.as_ptr(), numbers.as_mut_ptr(), &mut depth) } != 0 {
        return Vec::new();
    }
    numbers.truncate(depth);
    numbers.extend(suffix);
    let read = |into: *mut u8, len: &mut usize| {
        // SAFETY: each caller passes null, or room for `len` bytes.
        unsafe {
            libc::sysctl(numbers.as_ptr(), numbers.len() as u32, into.cast(), len, ptr::null(), 0)
                == 0
        }
    };
    // A table can grow between the two calls.
    for slack in [1, 2, 8] {
        let mut len = 0;
        read(ptr::null_mut(), &mut len);
        len = (len + len / 8) * slack + 4096;
        let mut value = vec![0; len];
        if read(value.as_mut_ptr(), &mut len) {
            value.truncate(len);
            return value;
        }
    }
    Vec::new()
}

pub fn sysctl_number(name: &CStr) -> Option<u32> {
    u32::read_from_bytes(&sysctl(name, &[])).ok()
}

pub fn sysctl_text(name: &CStr) -> String {
    String::from_utf8_lossy(until_nul(&sysctl(name, &[]))).into_owned()
}

/// The number at `offset` in one of the kernel's structures, or 0 if that is too short.
pub fn field<T: FromBytes>(entry: &[u8], offset: usize) -> T {
    T::read_from_prefix(entry.get(offset..).unwrap_or_default())
        .map_or_else(|_| T::new_zeroed(), |it| it.0)
}

/// The entries of a table in which each begins with its size.
pub fn entries(mut table: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let size = field::<u32>(table, 0) as usize;
        table.split_off(..size).filter(|_| size != 0)
    })
}

pub fn limits() -> Limits {
    let usual = Limits::default();
    Limits {
        max_hz: sysctl_number(c"kern.sample.max_hz").unwrap_or(usual.max_hz),
        max_probes: sysctl_number(c"kern.sample.max_probes").unwrap_or(usual.max_probes),
    }
}

/// This waits for each process's lock, so it runs in the guard's worker.
pub fn processes(guard: &mut Guard) -> Result<Vec<Relative>, sample_guard::Error> {
    use libc::kinfo_proc;
    let table = guard.call(|_| sysctl(c"kern.proc.proc", &[]), &[])?;
    let living =
        |entry: &&[u8]| field::<c_char>(entry, offset_of!(kinfo_proc, ki_stat)) != libc::SZOMB;
    let process = |entry: &[u8]| Relative {
        pid: field(entry, offset_of!(kinfo_proc, ki_pid)),
        parent: field(entry, offset_of!(kinfo_proc, ki_ppid)),
        name: until_nul(&field::<[u8; MAXCOMLEN]>(entry, offset_of!(kinfo_proc, ki_comm))).to_vec(),
    };
    Ok(entries(&table).filter(living).map(process).collect())
}

pub fn list_processes() -> Result<Vec<ListedProcess>, Error> {
    let processes = processes(&mut Guard::new(DEFAULT_DEADLINE)).map_err(|error| {
        Error::Unavailable(format!(
            "cannot list the processes ({error}); sample the whole system instead"
        ))
    })?;
    let own = std::process::id();
    let is_worker = |process: &Relative| process.parent == own && process.name == b"sample";
    let listed = |Relative { pid, name, .. }| ListedProcess {
        pid,
        name_may_be_cut: name.len() == MAXCOMLEN,
        name,
    };
    Ok(processes.into_iter().filter(|process| !is_worker(process)).map(listed).collect())
}

/// The kernel, then its modules. This and the next two wait for the linker's lock, which is held
/// while a module loads, so they run in the guard's worker.
fn loaded_files() -> impl Iterator<Item = LoadedFile> {
    let ids = std::iter::successors(Some(kldnext(0)), |&id| Some(kldnext(id)));
    ids.take_while(|&id| id > 0).filter_map(|id| {
        let mut file =
            LoadedFile { version: size_of::<LoadedFile>() as u32, ..LoadedFile::new_zeroed() };
        // SAFETY: `file` is the structure that its version names.
        (unsafe { kldstat(id, &mut file) } == 0).then_some(file)
    })
}

/// The file of a module, or the kernel's if no such module is loaded.
pub fn file_with(module: &str) -> Option<PathBuf> {
    let path = loaded_files().map(|file| path_of(&file.path)).find(|path| path.ends_with(module));
    path.or_else(|| Some(path_of(&sysctl(c"kern.bootfile", &[]))).filter(|it| it.is_absolute()))
}

pub fn kernel_symbol(name: &str) -> Option<u64> {
    const LOOK_UP: c_int = 1;
    let (name, version) = (CString::new(name).ok()?, size_of::<SymbolLookup>() as u32);
    let mut lookup = SymbolLookup { version, name: name.as_ptr(), address: 0, size: 0 };
    // SAFETY: `lookup` is the structure that its version names, and the name outlives the call.
    (unsafe { kldsym(0, LOOK_UP, &mut lookup) } == 0).then_some(lookup.address)
}

fn kernel_images(guard: &mut Guard) -> Vec<KernelImage> {
    let list = |_: &[u8]| Vec::from_iter(loaded_files()).as_bytes().to_vec();
    let table = guard.call(list, &[]).unwrap_or_else(|error| {
        log::warn!(
            "cannot list the kernel's modules ({error}); kernel frames are shown as addresses"
        );
        Vec::new()
    });
    let files = table
        .chunks(size_of::<LoadedFile>())
        .filter_map(|entry| LoadedFile::read_from_bytes(entry).ok());
    let mut images =
        Vec::from_iter(files.map(|file| kernel_image(&file.path, file.address, file.size)));
    if let Some(kernel) = images.first_mut() {
        let build_id = sysctl_text(c"kern.build_id");
        let byte = |pair| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok();
        kernel.build_id = build_id
            .as_bytes()
            .chunks(2)
            .map(byte)
            .collect::<Option<Vec<_>>>()
            .filter(|id| !id.is_empty());
        kernel.name = sysctl_text(c"kern.bootfile");
        kernel.path = Some(path_of(kernel.name.as_bytes()));
        kernel.is_module = false;
    }
    images
}

fn cpus() -> Vec<u32> {
    let mut mask = [0u64; 16];
    let (level, which) = (libc::CPU_LEVEL_ROOT, libc::CPU_WHICH_PID);
    // SAFETY: the kernel writes at most the size that it is given.
    if unsafe {
        libc::cpuset_getaffinity(level, which, -1, size_of_val(&mask), mask.as_mut_ptr().cast())
    } != 0
    {
        return (0..sysctl_number(c"hw.ncpu").unwrap_or(1)).collect();
    }
    (0..64 * mask.len() as u32)
        .filter(|cpu| mask[*cpu as usize / 64] >> (cpu % 64) & 1 != 0)
        .collect()
}

pub fn describe(guard: &mut Guard) -> System {
    System {
        os: "FreeBSD".into(),
        host: sysctl_text(c"kern.hostname"),
        release: sysctl_text(c"kern.osrelease"),
        machine: sysctl_text(c"hw.machine"),
        cpus: cpus(),
        started: SystemTime::now(),
        kernel_images: kernel_images(guard),
        kallsyms: None,
    }
}
