//! A Linux initramfs, in cpio's "newc" format.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

const FOLDER: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;

/// What `/init` does before the caller's script.
const PROLOGUE: &str = "#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
";

/// A root with busybox that runs one shell script and powers off.
pub struct Initramfs {
    archive: Vec<u8>,
    folders: BTreeSet<String>,
}

impl Initramfs {
    /// `script` runs as process 1, with /proc, /sys and /dev mounted.
    pub fn new(busybox: &Path, script: &str) -> Result<Self> {
        let mut root = Self { archive: Vec::new(), folders: BTreeSet::new() };
        for folder in ["proc", "sys", "dev", "tmp"] {
            root.add_folder(folder);
        }
        root.copy("bin/busybox", busybox)?;
        root.add("init", format!("{PROLOGUE}{script}\npoweroff -f\n").as_bytes());
        Ok(root)
    }

    /// Copies a file of the host to `path` in the guest, as an executable.
    pub fn copy(&mut self, path: &str, from: &Path) -> Result<()> {
        let content = fs::read(from).with_context(|| format!("cannot read {}", from.display()))?;
        self.add(path, &content);
        Ok(())
    }

    /// Adds an executable file, and the folders that lead to it.
    pub fn add(&mut self, path: &str, content: &[u8]) {
        let path = path.trim_start_matches('/');
        for (slash, _) in path.match_indices('/') {
            self.add_folder(&path[..slash]);
        }
        self.add_entry(path, PROGRAM, content);
    }

    /// Writes the archive, for QEMU's `-initrd`.
    pub fn write(mut self, to: &Path) -> Result<()> {
        self.add_entry("TRAILER!!!", 0, &[]);
        fs::write(to, self.archive).with_context(|| format!("cannot write {}", to.display()))
    }

    fn add_folder(&mut self, path: &str) {
        if self.folders.insert(path.to_owned()) {
            self.add_entry(path, FOLDER, &[]);
        }
    }

    fn add_entry(&mut self, path: &str, mode: u32, content: &[u8]) {
        let (size, name_size) = (content.len() as u32, path.len() as u32 + 1);
        // Inode, mode, owner, group, links, time, size, four device numbers, name size, checksum.
        let fields = [0, mode, 0, 0, 1, 0, size, 0, 0, 0, 0, name_size, 0];
        let header: String = fields.iter().map(|field| format!("{field:08x}")).collect();
        for part in [format!("070701{header}{path}\0").as_bytes(), content] {
            self.archive.extend_from_slice(part);
            self.archive.resize(self.archive.len().next_multiple_of(4), 0);
        }
    }
}
