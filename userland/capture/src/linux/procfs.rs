//! The formats of files in `/proc`.

use crate::FileIdentity;
use rustix::fs::makedev;
use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    str::FromStr,
};

/// A thread, and its folder in `/proc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

impl Task {
    pub fn main(pid: u32) -> Self {
        Self { pid, tid: pid }
    }

    pub fn path(self, file: &str) -> PathBuf {
        format!("/proc/{}/task/{}/{file}", self.pid, self.tid).into()
    }

    /// Reads a file of one record, which the kernel hands over in one read if it fits.
    pub fn read(self, file: &str) -> io::Result<Vec<u8>> {
        let mut file = File::open(self.path(file))?;
        let mut start = [0; 4096];
        let length = file.read(&mut start)?;
        let mut bytes = start[..length].to_vec();
        if length == start.len() {
            file.read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    }

    pub fn read_text(self, file: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.read(file)?).into_owned())
    }

    pub fn name(self) -> Option<Vec<u8>> {
        let mut name = self.read("comm").ok()?;
        name.pop();
        Some(name)
    }
}

/// The entries of a folder whose names are numbers.
pub fn numbered(folder: impl AsRef<Path>) -> io::Result<Vec<u32>> {
    let entries = fs::read_dir(folder)?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

/// The threads of a process: none if it is gone.
pub fn threads(pid: u32) -> Vec<u32> {
    numbered(format!("/proc/{pid}/task")).unwrap_or_default()
}

/// The children of all of a process's threads.
pub fn children(pid: u32) -> Vec<u32> {
    let list = |tid| fs::read_to_string(Task { pid, tid }.path("children")).unwrap_or_default();
    let lists: String = threads(pid).into_iter().map(list).collect();
    lists.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

pub fn sysctl(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/{name}")).ok()?.trim().parse().ok()
}

/// The value on a `name: value` line, as in `status`, `sched` and `fdinfo`.
pub fn field<'a>(file: &'a [u8], name: &str) -> Option<&'a str> {
    file.split(|&byte| byte == b'\n').find_map(|line| {
        let value = line.strip_prefix(name.as_bytes())?.trim_ascii_start().strip_prefix(b":")?;
        str::from_utf8(value.trim_ascii()).ok()
    })
}

pub fn number<T: FromStr>(file: &[u8], name: &str) -> Option<T> {
    field(file, name)?.parse().ok()
}

/// The letter for a thread's state, from its `status`.
pub fn state(status: &[u8]) -> Option<u8> {
    field(status, "State")?.bytes().next()
}

/// A thread's id in the innermost pid namespace that holds it, from its `status`.
pub fn inner_id(status: &[u8]) -> Option<u32> {
    field(status, "NSpid")?.split_whitespace().last()?.parse().ok()
}

/// A number in `stat`, counted from 1 as in proc(5). The name before it can hold any byte.
pub fn stat_field(stat: &str, field: usize) -> Option<u64> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(field - 3)?.parse().ok()
}

pub fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).ok()
}

/// Where a thread that is off CPU entered the kernel: its `syscall` file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelEntry {
    /// The number and arguments, unless a fault or an interrupt led there.
    pub call: Option<(usize, [u64; 6])>,
    pub sp: u64,
    pub pc: u64,
}

impl KernelEntry {
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let number: i64 = words.next()?.parse().ok()?;
        let values: Vec<u64> = words.map(hex).collect::<Option<_>>()?;
        let (arguments, &[sp, pc]) = values.split_last_chunk()?;
        Some(Self { call: usize::try_from(number).ok().zip(arguments.try_into().ok()), sp, pc })
    }
}

/// One range of executable memory, as the kernel describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodeMapping {
    pub range: Range<u64>,
    pub offset: u64,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File { path: PathBuf, identity: FileIdentity },
    Vdso,
    Anonymous,
}

impl CodeMapping {
    pub fn new(range: Range<u64>, offset: u64, name: &[u8], identity: FileIdentity) -> Self {
        const NOT_FILES: [&[u8]; 4] = [b"//", b"/dev/zero", b"/anon_hugepage", b"/SYSV"];
        let origin = if name == b"[vdso]" {
            Origin::Vdso
        } else if !name.starts_with(b"/") || NOT_FILES.iter().any(|not| name.starts_with(not)) {
            Origin::Anonymous
        } else {
            Origin::File { path: live_path(name), identity }
        };
        let offset = if matches!(origin, Origin::File { .. }) { offset } else { 0 };
        Self { range, offset, origin }
    }
}

/// A path without the mark that the kernel adds once its file has been unlinked.
pub fn live_path(name: &[u8]) -> PathBuf {
    OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)).into()
}

/// A process's `maps`.
#[derive(Debug, Default)]
pub struct Maps {
    pub code: Vec<CodeMapping>,
    /// Where a stack or a lock can be, by address.
    pub writable: Vec<Range<u64>>,
}

impl Maps {
    pub fn parse(file: &[u8]) -> Self {
        let mut maps = Self::default();
        for line in file.split(|&byte| byte == b'\n') {
            maps.add(line);
        }
        maps
    }

    fn add(&mut self, line: &[u8]) -> Option<()> {
        let mut columns = line.splitn(6, |&byte| byte == b' ');
        let mut column = || str::from_utf8(columns.next()?).ok();
        let ((start, end), access) = (column()?.split_once('-')?, column()?);
        let range = hex(start)?..hex(end)?;
        if access.starts_with("rw") {
            self.writable.push(range.clone());
        }
        if access.contains('x') {
            let (offset, (major, minor)) = (hex(column()?)?, column()?.split_once(':')?);
            let device = makedev(hex(major)? as u32, hex(minor)? as u32);
            let inode = Some((device, column()?.parse().ok()?));
            let name = columns.next().unwrap_or_default().trim_ascii_start();
            let identity = FileIdentity { inode, ..FileIdentity::default() };
            self.code.push(CodeMapping::new(range, offset, name, identity));
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_entry_has_arguments_only_in_a_system_call() {
        let call = KernelEntry::parse("7 0x1 0x2 0x3 0x4 0x5 0x6 0x7ff0 0x4010\n").unwrap();
        assert_eq!(
            call,
            KernelEntry { call: Some((7, [1, 2, 3, 4, 5, 6])), sp: 0x7ff0, pc: 0x4010 }
        );
        let fault = KernelEntry::parse("-1 0x7ff0 0x4010\n").unwrap();
        assert_eq!(fault, KernelEntry { call: None, ..call });
        assert_eq!(KernelEntry::parse("running\n"), None);
    }

    #[test]
    fn maps_keep_odd_paths_and_drop_the_deleted_mark() {
        let maps = Maps::parse(
            b"1000-2000 r-xp 00003000 fe:01 77       /opt/a b\xff (deleted)\n\
              2000-3000 rw-p 00000000 00:00 0 \n\
              3000-4000 rwxp 00000000 00:00 0 \n\
              5000-6000 r-xp 00000000 00:00 0        [vdso]\n",
        );
        assert_eq!(maps.writable, [0x2000..0x3000, 0x3000..0x4000]);
        let origins: Vec<_> = maps.code.iter().map(|mapping| mapping.origin.clone()).collect();
        let identity =
            FileIdentity { inode: Some((makedev(0xfe, 1), 77)), ..FileIdentity::default() };
        let file = Origin::File { path: OsStr::from_bytes(b"/opt/a b\xff").into(), identity };
        assert_eq!(origins, [file, Origin::Anonymous, Origin::Vdso]);
        assert_eq!(maps.code[0].offset, 0x3000);
    }

    #[test]
    fn fields_go_by_their_whole_name() {
        let status = b"Name:\tState: R\xff\nState:\tD (disk sleep)\nPPid:\t4\nNSpid:\t900\t7\n";
        assert_eq!((state(status), inner_id(status)), (Some(b'D'), Some(7)));
        assert_eq!((number(status, "PPid"), number::<u32>(status, "PP")), (Some(4), None));
    }
}
