//! A FUSE mount whose server never answers, in a mount namespace that only this test's thread has.

use sample_guard::{Error, FileSystem, Volume};
use std::{
    ffi::CString,
    fs::{self, File},
    io::{self, Write},
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    path::Path,
    ptr,
    time::{Duration, Instant},
};

const DEADLINE: Duration = Duration::from_secs(2);
const FILES: u32 = 50;

struct DeadMount {
    point: CString,
    _server: File,
}

impl DeadMount {
    fn at(point: &Path) -> io::Result<Self> {
        let server = File::options().read(true).write(true).open("/dev/fuse")?;
        let point = CString::new(point.as_os_str().as_bytes())?;
        let options =
            CString::new(format!("fd={},rootmode=40000,user_id=0,group_id=0", server.as_raw_fd()))?;
        let (none, fuse, private) =
            (ptr::null(), c"fuse".as_ptr(), libc::MS_REC | libc::MS_PRIVATE);
        // SAFETY: each pointer is null where that is allowed, or is that of a live C string.
        let failed = unsafe {
            libc::unshare(libc::CLONE_NEWNS) != 0
                || libc::mount(none, c"/".as_ptr(), none, private, ptr::null()) != 0
                || libc::mount(fuse, point.as_ptr(), fuse, 0, options.as_ptr().cast()) != 0
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(Self { point, _server: server }) }
    }
}

impl Drop for DeadMount {
    fn drop(&mut self) {
        // SAFETY: the path is a live C string.
        unsafe { libc::umount2(self.point.as_ptr(), libc::MNT_DETACH) };
    }
}

#[test]
fn many_files_on_a_dead_mount_cost_one_deadline_and_no_other_file() {
    let folder = tempfile::tempdir().unwrap();
    let [dead, link, deleted, alive] =
        ["dead mount", "link", "deleted", "alive"].map(|name| folder.path().join(name));
    fs::create_dir(&dead).unwrap();
    std::os::unix::fs::symlink(&dead, &link).unwrap();
    let _mount = match DeadMount::at(&dead) {
        Ok(mount) => mount,
        Err(error) => {
            let needs = format!("needs root and FUSE, to mount a file system ({error})");
            assert!(std::env::var_os("SAMPLE_NO_SKIP").is_none(), "{needs}");
            return writeln!(io::stderr(), "\nSKIPPED dead_mount: {needs}").unwrap();
        }
    };
    let system = FileSystem::new(DEADLINE);
    fs::write(&deleted, "kept").unwrap();
    let kept = system.open(&deleted, &Volume::Unknown).unwrap();
    fs::remove_file(&deleted).unwrap();

    for (root, volume) in [(&dead, Volume::Unknown), (&link, Volume::Device(77))] {
        let waits = (0..FILES).filter(|number| {
            let began = Instant::now();
            let opened = system.open(&root.join(format!("{number}/lib.so")), &volume);
            assert!(matches!(opened, Err(Error::TimedOut)), "{opened:?}");
            began.elapsed() >= DEADLINE
        });
        assert_eq!(waits.count(), 1, "{}", root.display());
    }
    assert_eq!(kept.read(0..4).unwrap(), b"kept");
    fs::write(&alive, "new").unwrap();
    assert_eq!(system.open(&alive, &Volume::Unknown).unwrap().read(0..3).unwrap(), b"new");
}
