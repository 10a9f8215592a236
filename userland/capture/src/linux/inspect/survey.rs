//! What a process is, where it lives and what it has mapped.

use super::{Inspector, Reach};
use crate::{
    ProcessKey, command_line,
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

impl FileView {
    /// Our way to the root folder of a process with this view, if that is not ours.
    pub fn root(&self, pid: u32) -> Option<PathBuf> {
        (*self != Self::default()).then(|| format!("/proc/{pid}/root").into())
    }
}

pub fn view(task: Task) -> Option<FileView> {
    let [root, mounts] = ["root", "ns/mnt"].map(|name| fs::read_link(task.path(name)).ok());
    Some(FileView {
        has_own_mounts: fs::read_link("/proc/self/ns/mnt").ok() != Some(mounts?),
        chroot: Some(root?).filter(|root| root != Path::new("/")),
    })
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
    pub command: Option<String>,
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
        survey.view = view(task).or_else(|| is_whole.then(FileView::default))?;
        if reach == Reach::Memory {
            let words = task.read("cmdline").unwrap_or_default();
            survey.command = command_line(&words, self.common.keeps_arguments);
        }
        if is_whole && reach == Reach::Memory {
            let executable = fs::read_link(task.path("exe")).ok();
            survey.executable =
                executable.map(|path| procfs::live_path(path.as_os_str().as_bytes()));
            if let Ok(maps) = fs::read(task.path("maps")) {
                let maps = Maps::parse(&maps);
                self.layouts.remember(key, maps.writable);
                survey.code = Some(maps.code);
            }
        }
        Some(survey)
    }
}
