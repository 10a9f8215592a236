//! What a wait is for and who can end it, worked out from its system call.

use super::{
    call::Call,
    descriptors::Descriptors,
    futex,
    holders::Asker,
    memory::Memory,
    owners::{MOST_OWNERS, outer_id, process},
    sets::{self, Member},
};
use crate::{
    Blocker, Descriptor, DescriptorKind, Owner, Resource, Role, Wait,
    linux::procfs::{self, Task},
};
use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

/// `F_SETLKW64`, which only 32-bit programs use.
const F_SETLKW64: i32 = 14;

/// The calls that wait on the descriptor that is their first argument.
#[rustfmt::skip]
const READING: &[&str] = &[
    "read", "readv", "pread64", "preadv", "preadv2", "recv", "recvfrom", "recvmsg", "recvmmsg",
    "accept", "accept4", "getdents64", "ioctl", "fstat", "lseek", "readahead", "copy_file_range",
];
#[rustfmt::skip]
const WRITING: &[&str] = &[
    "write", "writev", "pwrite64", "pwritev", "pwritev2", "send", "sendto", "sendmsg", "sendmmsg",
    "connect", "fsync", "fdatasync", "sync_file_range", "syncfs", "fallocate", "ftruncate",
];
/// The calls that wait on a path that is their first argument, or follows a folder's descriptor.
const ON_PATH: &[&str] = &["open", "creat", "stat", "lstat", "unlink", "rename", "mkdir", "access"];
const ON_PATH_AT: &[&str] =
    &["openat", "openat2", "newfstatat", "statx", "unlinkat", "renameat", "renameat2", "mkdirat"];

/// A thread in a system call.
#[derive(Clone, Copy)]
pub struct Waiter<'a> {
    pub task: Task,
    pub call: &'a Call,
    /// Its memory, unless that may not be read. Then neither may its descriptors.
    pub memory: Option<&'a Memory>,
    /// Whether it has waited long enough to be worth a costly search.
    pub is_old: bool,
}

impl Descriptors {
    /// Completes a wait. Returns whether a later look can find something else while it lasts.
    pub fn explain(&mut self, waiter: Waiter<'_>, wait: &mut Wait) -> bool {
        let Waiter { task, call, memory, is_old } = waiter;
        let (asker, fd) = (Asker { pid: task.pid, is_old }, call.int(0));
        let blocker = |resource, owners| Some(Blocker { resource, address: 0, owners });
        match (call.name, memory) {
            ("wait4" | "waitpid", _) => wait.blocker = blocker(Resource::Child, children(task, fd)),
            ("waitid", _) => {
                let wanted = if fd == libc::P_PID as i32 { call.int(1) } else { -1 };
                wait.blocker = blocker(Resource::Child, children(task, wanted));
            }
            ("semop" | "semtimedop" | "semtimedop_time64", _) => {
                wait.blocker = blocker(Resource::Semaphore, Vec::new());
                wait.lock_name = Some(format!("semid {fd}"));
                return false;
            }
            (_, None) => return false,
            (_, Some(memory)) if call.is_futex() => {
                wait.blocker = futex::blocker(task, call, memory);
                let resource = wait.blocker.as_ref().map(|it| it.resource);
                return resource.map_or(call.may_be_on_lock(), |it| it != Resource::Semaphore);
            }
            (_, Some(memory)) if takes_file_lock(call) => {
                let member = Member { fd, for_writing: false, inode: None };
                let Some(file) = self.describe(task, member) else { return false };
                let pids = self.lock_holders((task, call, memory), &file.link, asker);
                wait.blocker =
                    blocker(Resource::FileLock, pids.into_iter().filter_map(process).collect());
                (wait.descriptors, wait.mount) = (vec![file.descriptor], self.storage(task, fd).0);
            }
            (name, _) if READING.contains(&name) || WRITING.contains(&name) => {
                return self.explain_one(task, fd, WRITING.contains(&name), asker, wait);
            }
            // The wait for its input, a file, is the one that no signal ends.
            ("sendfile" | "sendfile64", _) if wait.interruptible => {
                return self.explain_one(task, fd, true, asker, wait);
            }
            ("sendfile" | "sendfile64", _) => {
                return self.explain_one(task, call.int(1), false, asker, wait);
            }
            (name, Some(memory)) if ON_PATH.contains(&name) || ON_PATH_AT.contains(&name) => {
                let is_fifo = wait.message.contains("fifo") || wait.message == "wait_for_partner";
                let kind = if is_fifo { DescriptorKind::Pipe } else { DescriptorKind::File };
                let file = |name| Descriptor { kind, name, ..Descriptor::default() };
                wait.descriptors.extend(path(task, call, memory).map(file));
                return false;
            }
            (_, Some(memory)) => {
                let Some(members) = sets::members(task, call, memory) else { return false };
                let found = self.describe_set(task, &members, asker);
                let is_pending =
                    found.as_ref().is_none_or(|all| all.iter().any(|it| it.is_pending));
                wait.descriptors = found.into_iter().flatten().map(|it| it.descriptor).collect();
                wait.more_descriptors = (members.len() - wait.descriptors.len()) as u32;
                return is_pending;
            }
        }
        true
    }

    fn explain_one(
        &mut self,
        task: Task,
        fd: i32,
        for_writing: bool,
        asker: Asker,
        wait: &mut Wait,
    ) -> bool {
        let member = Member { fd, for_writing, inode: None };
        let Some(mut found) = self.describe(task, member) else { return false };
        self.add_peers(&mut found, asker);
        let Descriptor { kind, role, ref peers, .. } = found.descriptor;
        let resource = match kind {
            DescriptorKind::Pipe => Some(Resource::Pipe),
            DescriptorKind::Tcp | DescriptorKind::Udp | DescriptorKind::Unix => {
                (role != Some(Role::Listening)).then_some(Resource::Socket)
            }
            DescriptorKind::File => {
                (wait.mount, wait.device) = self.storage(task, fd);
                None
            }
            DescriptorKind::Socket | DescriptorKind::Other => None,
        };
        wait.blocker =
            resource.map(|resource| Blocker { resource, address: 0, owners: peers.clone() });
        // A process that has just forked is about to close the ends that are its child's.
        let can_change = found.is_pending || kind == DescriptorKind::Pipe || peers.len() > 1;
        wait.descriptors = vec![found.descriptor];
        can_change
    }
}

fn takes_file_lock(call: &Call) -> bool {
    match call.name {
        "fcntl" | "fcntl64" => {
            matches!(call.int(1), libc::F_SETLKW | libc::F_OFD_SETLKW | F_SETLKW64)
        }
        name => name == "flock",
    }
}

/// The path that a call was given, from the root.
fn path(task: Task, call: &Call, memory: &Memory) -> Option<String> {
    let (folder, address) = match ON_PATH_AT.contains(&call.name) {
        true => (call.int(0), call.arguments[1]),
        false => (libc::AT_FDCWD, call.arguments[0]),
    };
    // A page at a time, so as not to touch one that the path does not reach.
    let mut bytes = memory.read(address, 4096 - address % 4096);
    if !bytes.contains(&0) {
        bytes.extend(memory.read(address.checked_add(bytes.len() as u64)?, 4096));
    }
    let given = OsStr::from_bytes(&bytes[..bytes.iter().position(|&byte| byte == 0)?]);
    let folder = if folder == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{folder}") };
    let whole = fs::read_link(task.path(&folder)).unwrap_or_default().join(given);
    Some(whole.components().as_path().to_string_lossy().into_owned())
}

/// The child that `wanted` names, or all children if it names no single one.
fn children(task: Task, wanted: i32) -> Vec<Owner> {
    let all = || procfs::children(task.pid).into_iter().map(Task::main).collect::<Vec<_>>();
    match u32::try_from(wanted) {
        Ok(pid @ 1..) => outer_id(task, pid, all).and_then(process).into_iter().collect(),
        _ => all().into_iter().filter_map(|child| process(child.pid)).take(MOST_OWNERS).collect(),
    }
}
