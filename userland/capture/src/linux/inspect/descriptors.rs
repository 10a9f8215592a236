//! What a descriptor stands for, and who holds its other end.

use super::{
    budget::Budget,
    holders::{Asker, Holders, Open},
    owners,
    sets::Member,
    sockets::Sockets,
};
use crate::{
    Descriptor, DescriptorKind, MAX_DESCRIPTORS,
    linux::procfs::{self, Task},
};
use rustc_hash::FxHashMap;
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};
use std::{ffi::OsString, fs, os::unix::fs::MetadataExt};

/// A larger set is looked into only as far as the budget allows.
const CHEAP_MEMBERS: usize = 64;
const MOST_MOUNTS: usize = 4096;

/// A descriptor, before the search for its peers.
pub struct LoneDescriptor {
    pub descriptor: Descriptor,
    pub link: OsString,
    /// The link that the other end has.
    other_end: Option<OsString>,
    /// Whether another look can tell more.
    pub is_pending: bool,
}

#[derive(Default)]
pub struct Descriptors {
    pub holders: Holders,
    pub budget: Budget,
    sockets: Sockets,
    /// Each mount's folder and device, by its id and the process that sees it.
    mounts: FxHashMap<(u32, u32), (Option<String>, Option<String>)>,
}

impl Descriptors {
    pub fn describe(&mut self, task: Task, member: Member) -> Option<LoneDescriptor> {
        let path = task.path(&format!("fd/{}", member.fd));
        let link = fs::read_link(&path).ok()?.into_os_string();
        let (text, for_writing) = (link.to_string_lossy(), member.for_writing);
        let numbered = |prefix| text.strip_prefix(prefix)?.strip_suffix(']')?.parse::<u32>().ok();
        let plain = |kind, name: &str| Descriptor { kind, name: name.into(), ..Default::default() };
        let (socket, pipe) = (numbered("socket:["), numbered("pipe:["));
        // An epoll set keeps a file whose descriptor has since gone to another.
        if member.inode.zip(socket.or(pipe)).is_some_and(|(then, now)| then != u64::from(now)) {
            return None;
        }
        let (descriptor, other_end, is_pending) = if let Some(inode) = socket {
            let socket = self.sockets.find(task, &path, inode, &mut self.budget);
            let other_end = socket.peer.map(|peer| format!("socket:[{peer}]").into());
            (socket.descriptor, other_end, socket.is_pending)
        } else if pipe.is_some() {
            (plain(DescriptorKind::Pipe, ""), Some(link.clone()), false)
        } else if let Some(name) = text.strip_prefix("anon_inode:") {
            (plain(DescriptorKind::Other, name.trim_matches(['[', ']'])), None, false)
        } else {
            // This flag keeps a file server out of it.
            let stat = statx(CWD, &path, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE);
            let kind = stat.map(|stat| FileType::from_raw_mode(stat.stx_mode.into()));
            let is_fifo = kind == Ok(FileType::Fifo);
            let kind = if is_fifo { DescriptorKind::Pipe } else { DescriptorKind::File };
            (plain(kind, &text), is_fifo.then(|| link.clone()), false)
        };
        let descriptor = Descriptor { for_writing, ..descriptor };
        Some(LoneDescriptor { descriptor, link, other_end, is_pending })
    }

    pub fn add_peers(&mut self, found: &mut LoneDescriptor, asker: Asker) {
        let Some(link) = &found.other_end else { return };
        let Descriptor { kind, for_writing, .. } = found.descriptor;
        // The permissions of a descriptor's link are the mode in which it is open.
        let mode = if for_writing { libc::S_IRUSR } else { libc::S_IWUSR };
        let is_other_end = |open: Open| {
            kind != DescriptorKind::Pipe
                || fs::symlink_metadata(open.link()).is_ok_and(|link| link.mode() & mode != 0)
        };
        let pids = self.holders.find(link, asker, &mut self.budget, is_other_end);
        found.descriptor.peers = pids.into_iter().filter_map(owners::process).collect();
        found.is_pending |= found.descriptor.peers.is_empty();
    }

    /// The first members of a set by their rank, unless that costs too much now.
    pub fn describe_set(
        &mut self,
        task: Task,
        members: &[Member],
        asker: Asker,
    ) -> Option<Vec<LoneDescriptor>> {
        let mut budget = self.budget.clone();
        let mut all = || Vec::from_iter(members.iter().filter_map(|&it| self.describe(task, it)));
        let mut found = if members.len() <= CHEAP_MEMBERS {
            all()
        } else {
            let found = budget.spend(all)?;
            self.budget = budget;
            found
        };
        found.sort_by_key(|it| it.descriptor.rank());
        found.truncate(MAX_DESCRIPTORS);
        found.iter_mut().for_each(|it| self.add_peers(it, asker));
        Some(found)
    }

    /// Where a file's file system is mounted, and the device under that.
    pub fn storage(&mut self, task: Task, fd: i32) -> (Option<String>, Option<String>) {
        let info = task.read(&format!("fdinfo/{fd}")).unwrap_or_default();
        let Some(id) = procfs::number(&info, "mnt_id") else { return (None, None) };
        if self.mounts.len() >= MOST_MOUNTS {
            self.mounts.clear();
        }
        let read = || {
            let list = fs::read(task.path("mountinfo")).unwrap_or_default();
            mount(&String::from_utf8_lossy(&list), id).unwrap_or_default()
        };
        self.mounts.entry((id, task.pid)).or_insert_with(read).clone()
    }
}

/// Finds a mount in `mountinfo`. Those of terminals and other devices store nothing.
fn mount(list: &str, id: u32) -> Option<(Option<String>, Option<String>)> {
    let line = list.lines().find(|line| line.split(' ').next() == Some(&id.to_string()))?;
    let (place, source) = line.split_once(" - ")?;
    let (folder, mut source) = (place.split(' ').nth(4)?, source.split(' '));
    source.next().filter(|_| !matches!(folder, "/dev" | "/dev/pts"))?;
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    let folder = escapes.iter().fold(folder.to_owned(), |text, (from, to)| text.replace(from, to));
    Some((Some(folder), source.next()?.strip_prefix("/dev/").map(Into::into)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_has_its_folder_and_its_device() {
        let list = "2 1 254:0 / /my\\040disk rw shared:1 - ext4 /dev/vda rw\n\
                    21 2 0:9 / /dev/pts rw - devpts devpts rw\n\
                    22 2 0:40 / /home rw - nfs4 server:/home rw\n";
        assert_eq!(mount(list, 2), Some((Some("/my disk".into()), Some("vda".into()))));
        assert_eq!(mount(list, 21), None);
        assert_eq!(mount(list, 22), Some((Some("/home".into()), None)));
    }
}
