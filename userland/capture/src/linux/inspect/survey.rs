//! What a process is, where it lives and what it has mapped.

use super::{Inspector, Reach};
use crate::{
    ProcessKey,
    linux::{
        host,
        procfs::{self, CodeMapping, Maps, Task},
    },
};
use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// How a process's view of files differs from ours.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileView {
    pub has_own_mounts: bool,
    /// Our path for its root folder, if that is not ours.
    pub chroot: Option<PathBuf>,
}

#[derive(Default)]
pub struct Survey {
    pub pid: u32,
    pub key: Option<ProcessKey>,
    pub is_whole: bool,
    /// When the reading began. Mappings that are reported after that are newer.
    pub began: u64,
    pub name: Vec<u8>,
    pub parent: u32,
    /// The id by which it knows itself.
    pub inner_pid: u32,
    pub is_kernel: bool,
    pub view: FileView,
    pub executable: Option<PathBuf>,
    pub code: Option<Vec<CodeMapping>>,
}

impl Inspector {
    pub(super) fn survey(
        &mut self,
        pid: u32,
        key: ProcessKey,
        is_whole: bool,
        reach: Reach,
    ) -> Option<Survey> {
        let main = Task::main(pid);
        let status = main.read("status").ok()?;
        let has_exited = matches!(procfs::state(&status)?, b'Z' | b'X');
        let mut survey = Survey {
            pid,
            key: Some(key),
            is_whole,
            began: host::now(),
            name: if is_whole { main.name()? } else { Vec::new() },
            parent: procfs::number(&status, "PPid")?,
            inner_pid: procfs::inner_id(&status).unwrap_or(pid),
            is_kernel: !has_exited && procfs::field(&status, "VmSize").is_none(),
            ..Survey::default()
        };
        if survey.is_kernel {
            survey.code = is_whole.then(Vec::new);
            return is_whole.then_some(survey);
        }
        if reach == Reach::Status {
            return is_whole.then_some(survey);
        }

        // Once the main thread has exited, only the others show the process's files.
        let other = || procfs::threads(pid).into_iter().find(|&tid| tid != pid);
        let task = if has_exited { Task { pid, tid: other()? } } else { main };
        let link = |name: &str| fs::read_link(task.path(name)).ok();
        match (link("root"), link("ns/mnt")) {
            (Some(root), Some(mounts)) => {
                survey.view.has_own_mounts =
                    fs::read_link("/proc/self/ns/mnt").ok() != Some(mounts);
                survey.view.chroot = Some(root).filter(|root| root != Path::new("/"));
            }
            _ if is_whole => {}
            _ => return None,
        }
        if is_whole && reach == Reach::Memory {
            survey.executable =
                link("exe").map(|path| procfs::live_path(path.as_os_str().as_bytes()));
            if let Ok(maps) = fs::read(task.path("maps")) {
                let maps = Maps::parse(&maps);
                self.layouts.remember(key, maps.writable);
                survey.code = Some(maps.code);
            }
        }
        Some(survey)
    }
}
