//! Gives a namer the files that it asks for, and no others.

use crate::{
    Debuginfod,
    debuginfod::Servers,
    lock,
    protocol::{Loan, Refusal, Report, encode},
    subject::{Opened, Subject},
};
use sample_guard::{Channel, DEFAULT_DEADLINE, File, FileSystem, Volume};
use serde_bytes::ByteBuf;
use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};
use zerocopy::IntoBytes;

/// Where namers look for files, and what they may use up.
#[derive(Clone, Debug)]
pub struct Options {
    /// More folders to look for debug files in.
    pub debug_dirs: Vec<PathBuf>,
    /// Servers to ask for the debug files that are in none.
    pub debuginfod: Option<Debuginfod>,
    /// Whether no lines will be asked for.
    pub names_only: bool,
    /// How long a file system may take to answer.
    pub deadline: Duration,
    /// How many bytes a namer may allocate. The files that it maps do not count.
    pub memory: u64,
    /// How much CPU time a namer may spend on one answer.
    pub cpu_time: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            debug_dirs: Vec::new(),
            debuginfod: None,
            names_only: false,
            deadline: DEFAULT_DEADLINE,
            memory: 2 << 30,
            cpu_time: Duration::from_secs(60),
        }
    }
}

#[derive(Debug)]
pub struct Lender {
    pub options: Options,
    pub system: FileSystem,
    /// Lines for the user that nobody has taken yet.
    pub warnings: Mutex<BTreeSet<String>>,
    servers: Option<Mutex<Servers>>,
}

impl Lender {
    pub fn new(options: Options) -> Self {
        let system = FileSystem::new(options.deadline);
        let is_missing = |folder: &&PathBuf| {
            // A folder is refused too, but not as missing.
            let opened = system.open(&folder.join("."), &Volume::Folder(folder.into()));
            opened.is_err_and(|it| sample_symbols::Error::from_guard(folder, it).is_missing())
        };
        let warnings = (options.debug_dirs.iter().filter(is_missing))
            .map(|it| format!("{} is not a folder, so it gives no debug files", it.display()));
        let warnings = Mutex::new(warnings.collect());
        let servers = options.debuginfod.clone().map(|it| Servers::new(it).into());
        Self { options, system, warnings, servers }
    }

    /// The reply to a namer that works on `subject`. What is lent is added to `lent`.
    ///
    /// A namer may have been subverted, so it gets ELF files only, and the kernel's two lists.
    pub fn reply(
        &self,
        report: Report,
        (subject, lent): (&Subject, &mut Vec<Arc<Opened>>),
        namer: &Channel,
        may_download: bool,
    ) -> Vec<u8> {
        let metadata = |file: &File| ByteBuf::from(file.metadata().as_bytes());
        match report {
            Report::Open(path, hint) => encode::<Loan>(
                &subject.open(&self.system, path.as_ref(), &hint.into()).and_then(|opened| {
                    if opened.is_elf {
                        opened.file.lend(namer)?;
                        lent.push(opened.clone());
                    }
                    Ok(metadata(&opened.file))
                }),
            ),
            Report::OpenText(path) => encode::<Loan>(
                &self.lend_text(subject, path.as_ref(), namer).map(|it| metadata(&it)),
            ),
            Report::ListedInode(path) => {
                encode(&subject.opened(path.as_ref()).and_then(|it| it.file.listed_inode().ok()?))
            }
            Report::Download(build_id) => {
                let servers = self.servers.as_ref().filter(|_| may_download);
                let warn = |line| _ = lock(&self.warnings).insert(line);
                let path = servers.and_then(|it| lock(it).fetch(&build_id, &self.system, warn));
                encode(&path.map(PathBuf::into_os_string))
            }
            Report::Done(_) => Vec::new(),
        }
    }

    fn lend_text(&self, subject: &Subject, path: &Path, namer: &Channel) -> Result<File, Refusal> {
        if !subject.may_read(path) {
            return Err(Refusal::Errno(nix::errno::Errno::EACCES as i32));
        }
        let file = self.system.open(path, &Volume::Unknown)?;
        file.lend(namer)?;
        Ok(file)
    }
}
