//! Disks, pools and file servers that a test can make slow or dead. Each goes when it is dropped.

use super::shell;
use sample_vm_tests::{Case, Program};

/// Runs a script that must succeed, and gives its output.
#[track_caller]
pub fn sh(script: &str) -> String {
    shell(script).finish().succeeds().stdout.trim().to_owned()
}

/// Runs a script when dropped, whatever becomes of it.
pub struct Undo(pub String);

impl Drop for Undo {
    fn drop(&mut self) {
        shell(&format!("set +e; {}", self.0)).finish();
    }
}

/// A disk in memory, behind gnop(8).
pub struct Disk {
    /// Without `/dev/`.
    pub name: String,
    _undo: Undo,
}

impl Disk {
    pub fn new() -> Self {
        let unit = sh("kldload -n geom_nop; mdconfig -a -t swap -s 1g");
        let undo = Undo(format!("geom nop destroy -f {unit}.nop; mdconfig -d -o force -u {unit}"));
        sh(&format!("geom nop create {unit}"));
        Self { name: format!("{unit}.nop"), _undo: undo }
    }

    /// Applies gnop's options until the result is dropped.
    pub fn configure(&self, options: &str) -> Undo {
        sh(&format!("geom nop configure {options} {}", self.name));
        Undo(format!("geom nop configure -q 0 -x 0 -r 0 -w 0 {}", self.name))
    }

    pub fn delay_writes(&self, seconds: u32) -> Undo {
        self.configure(&format!("-d {seconds}000 -x 100"))
    }
}

/// A ZFS pool on a [`Disk`].
pub struct Pool {
    pub name: String,
    pub folder: String,
    _undo: Undo,
    pub disk: Disk,
}

impl Pool {
    pub fn new(case: &Case, name: &str) -> Self {
        let (disk, folder) = (Disk::new(), case.path(name));
        let options = "-o cachefile=none -O compression=off -O atime=off";
        sh(&format!("kldload -n zfs; zpool create {options} -m {folder} {name} {}", disk.name));
        let undo = Undo(format!("zpool clear {name}; zpool destroy -f {name}"));
        Self { name: name.into(), folder, _undo: undo, disk }
    }
}

/// A mounted file system.
pub struct Mount {
    pub folder: String,
    _undo: Undo,
}

impl Mount {
    /// `source` is all that mount(8) takes before the folder.
    pub fn new(case: &Case, name: &str, source: &str) -> Self {
        let folder = case.path(name);
        sh(&format!("mkdir -p {folder}; mount {source} {folder}"));
        Self { _undo: Undo(format!("umount -f {folder}")), folder }
    }

    pub fn ufs(case: &Case, disk: &Disk) -> Self {
        sh(&format!("newfs /dev/{}", disk.name));
        Self::new(case, "ufs", &format!("/dev/{}", disk.name))
    }
}

/// An NFS server on the guest's own loopback address, which is its only one, for a file system in memory.
pub struct FileServer {
    _daemons: Undo,
    pub exported: Mount,
}

impl FileServer {
    const STOP_SERVING: &str = "pkill -USR1 -ox nfsd; while pgrep -qx nfsd; do sleep 0.1; done";

    pub fn new(case: &Case) -> Self {
        let exported = Mount::new(case, "exported", "-t tmpfs none");
        let (exports, stop) = (case.path("exports"), Self::STOP_SERVING);
        std::fs::write(&exports, format!("{} -maproot=0 127.0.0.1\n", exported.folder)).unwrap();
        let daemons = Undo(format!("{stop}; pkill -KILL -x mountd rpcbind"));
        sh(&format!("exec >/dev/null 2>&1; rpcbind; mountd {exports}"));
        let server = Self { _daemons: daemons, exported };
        drop(Self::revival());
        server
    }

    fn revival() -> Undo {
        // It cannot start until the last one has left the kernel, and does not say so.
        Undo("until [ $(pgrep -x nfsd | wc -l) = 2 ]; do nfsd -tu -n 2 >/dev/null 2>&1; sleep 2; done".into())
    }

    /// What mount(8) takes before the folder.
    pub fn source(&self, options: &str) -> String {
        format!("-t nfs -o nfsv3,nolockd,retrycnt=2,{options} 127.0.0.1:{}", self.exported.folder)
    }

    /// Ends the server, until the result is dropped.
    pub fn kill(&self) -> Undo {
        sh(Self::STOP_SERVING);
        Self::revival()
    }
}

/// Starts a command that may get stuck, in place of its shell.
pub fn exec(command: &str) -> Program {
    shell(&format!("exec {command}"))
}
