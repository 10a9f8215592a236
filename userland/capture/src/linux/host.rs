//! Facts of this machine and its kernel.

use super::procfs::{self, Maps, Origin};
use crate::{Error, KernelImage, System};
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    time::{ClockId, clock_gettime},
};
use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::fs::MetadataExt,
    sync::{Arc, LazyLock},
    time::SystemTime,
};

/// The kernel's monotonic clock, which perf_event's records use, in nanoseconds.
pub fn now() -> u64 {
    static OFFSET: LazyLock<i64> = LazyLock::new(|| {
        let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        clock_offset(&offsets).unwrap_or(0)
    });
    let offset = *OFFSET;
    let time = clock_gettime(ClockId::Monotonic);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec - offset) as u64
}

/// The CPU time of this thread, in nanoseconds.
pub fn own_cpu_time() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec) as u64
}

/// How far a time namespace has set our monotonic clock ahead of the kernel's.
fn clock_offset(offsets: &str) -> Option<i64> {
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace().map(|number| number.parse::<i64>().ok());
    Some(numbers.next()?? * 1_000_000_000 + numbers.next()??)
}

/// Refuses a `/proc` whose process ids are not ours, as they would name the wrong processes.
pub fn check_proc() -> Result<(), Error> {
    let own = fs::read_link("/proc/self").ok().and_then(|pid| pid.to_str()?.parse().ok());
    if own == Some(std::process::id()) {
        return Ok(());
    }
    Err(Error::Unavailable(
        "/proc is not mounted, or is that of another pid namespace; run `mount -t proc proc /proc`"
            .into(),
    ))
}

/// Whether every process has an id here. In a container, those outside have 0, as idle CPUs do.
pub fn sees_all_processes() -> bool {
    const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
    fs::metadata("/proc/self/ns/pid").map_or(true, |file| file.ino() == FIRST_PID_NAMESPACE)
}

pub fn online_cpus() -> Vec<u32> {
    let listed = fs::read_to_string("/sys/devices/system/cpu/online").ok();
    listed.and_then(|list| cpu_list(&list)).unwrap_or_else(|| {
        let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
        let number = |line: &str| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok();
        stat.lines().filter_map(number).collect()
    })
}

fn cpu_list(text: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for part in text.trim().split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

/// The CPUs that a thread may run on.
pub fn allowed_cpus(task: procfs::Task) -> Option<Vec<u32>> {
    cpu_list(procfs::field(&task.read("status").ok()?, "Cpus_allowed_list")?)
}

/// Raises the limit on open files as far as is allowed, and returns it.
pub fn raise_descriptor_limit() -> usize {
    let limit = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let limit = if raised.is_ok() { limit.maximum } else { limit.current };
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

/// The vdso of programs of our own width.
pub fn own_vdso() -> Option<Arc<[u8]>> {
    let maps = Maps::parse(&fs::read("/proc/self/maps").ok()?);
    let range = maps.code.into_iter().find(|mapping| mapping.origin == Origin::Vdso)?.range;
    let length = (range.end - range.start) as usize;
    // SAFETY: the kernel keeps the vdso mapped, readable and unchanged for the process's life.
    Some(unsafe { std::slice::from_raw_parts(range.start as *const u8, length) }.into())
}

pub fn system(cpus: &[u32], with_kernel: bool) -> System {
    let setting = |name: &str| {
        let value = fs::read_to_string(format!("/proc/sys/kernel/{name}"));
        value.unwrap_or_default().trim().to_owned()
    };
    let kernel = with_kernel.then(kernel_image).flatten();
    System {
        os: "Linux".into(),
        host: setting("hostname"),
        release: setting("osrelease"),
        machine: std::env::consts::ARCH.into(),
        cpus: cpus.to_vec(),
        started: SystemTime::now(),
        kallsyms: kernel.is_some().then(|| "/proc/kallsyms".into()),
        kernel_images: kernel.map_or_else(Vec::new, |kernel| [vec![kernel], modules(&[])].concat()),
    }
}

/// The kernel proper, unless `kptr_restrict` hides its address.
fn kernel_image() -> Option<KernelImage> {
    // Only the kernel's start comes early in this long list. Its end would cost a whole reading,
    // so the image is given more room than any kernel's code takes, but less than lies between
    // it and its modules.
    const ROOM: u64 = 64 << 20;
    let lines = BufReader::new(File::open("/proc/kallsyms").ok()?).lines().map_while(Result::ok);
    let line =
        lines.take(5000).find(|line| line.ends_with(" _text") || line.ends_with(" _stext"))?;
    let start = procfs::hex(line.split(' ').next()?).filter(|&address| address != 0)?;
    Some(KernelImage {
        name: "kernel".into(),
        path: None,
        is_module: false,
        start,
        end: start.saturating_add(ROOM),
        build_id: fs::read("/sys/kernel/notes").ok().and_then(|notes| build_id(&notes)),
    })
}

/// The modules that are loaded now, but for those that are `known`.
pub fn modules(known: &[KernelImage]) -> Vec<KernelImage> {
    let module = |line: &str| {
        let columns: Vec<&str> = line.split(' ').collect();
        let [name, size, _users, _dependants, _state, start, ..] = columns[..] else { return None };
        let start = procfs::hex(start).filter(|&address| address != 0)?;
        Some(KernelImage {
            name: name.into(),
            path: None,
            is_module: true,
            start,
            end: start.saturating_add(size.parse().ok()?),
            build_id: None,
        })
    };
    let list = fs::read_to_string("/proc/modules").unwrap_or_default();
    let mut modules: Vec<KernelImage> = list.lines().filter_map(module).collect();
    // The size includes data, which since Linux 6.4 lies apart from the code.
    modules.sort_by_key(|module| module.start);
    for next in 1..modules.len() {
        modules[next - 1].end = modules[next - 1].end.min(modules[next].start);
    }
    modules.retain(|new| !known.iter().any(|old| old.start == new.start && old.name == new.name));
    for module in &mut modules {
        let notes = fs::read(format!("/sys/module/{}/notes/.note.gnu.build-id", module.name));
        module.build_id = notes.ok().and_then(|notes| build_id(&notes));
    }
    modules
}

/// Finds the GNU build id in a run of ELF notes.
fn build_id(mut notes: &[u8]) -> Option<Vec<u8>> {
    const NT_GNU_BUILD_ID: usize = 3;
    loop {
        let mut word = || Some(u32::from_ne_bytes(notes.split_off(..4)?.try_into().ok()?) as usize);
        let (name_size, value_size, kind) = (word()?, word()?, word()?);
        let name = notes.split_off(..name_size.next_multiple_of(4))?;
        let value = notes.split_off(..value_size.next_multiple_of(4))?;
        if kind == NT_GNU_BUILD_ID && name == b"GNU\0" {
            return Some(value[..value_size].to_vec());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_list_can_have_gaps() {
        assert_eq!(cpu_list("0-2,5,8-9\n"), Some(vec![0, 1, 2, 5, 8, 9]));
        assert_eq!(cpu_list(""), None);
    }

    #[test]
    fn the_build_id_is_found_among_other_notes() {
        let words = |words: [u32; 3]| words.map(u32::to_ne_bytes).concat();
        let other = [&words([6, 1, 3])[..], b"Linux\0\0\0", b"x\0\0\0"].concat();
        let notes = [&other[..], &words([4, 3, 3]), b"GNU\0", b"abc\0"].concat();
        assert_eq!(build_id(&notes), Some(b"abc".to_vec()));
        assert_eq!(build_id(&other), None);
    }
}
