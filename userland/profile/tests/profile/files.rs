use crate::script;
use sample_profile::*;
use std::{
    fs,
    io::{self, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

fn names(folder: &Path) -> Vec<String> {
    let name = |entry: io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
    let mut names = Vec::from_iter(fs::read_dir(folder).unwrap().map(name));
    names.sort();
    names
}

/// A recording of one second that has not been finished.
fn begin(path: &Path) -> (CaptureFile, Builder) {
    let (mut file, mut builder) = (CaptureFile::create(path).unwrap(), script::builder());
    builder.rounds(100);
    file.append(&mut builder).unwrap();
    (file, builder)
}

#[test]
fn a_new_recording_is_private_and_opens_while_it_grows() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    let _recording = begin(&path);
    assert_eq!(open(&path).unwrap().rounds, 0..100);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_good_file_stays_until_its_successor_is_finished() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    fs::write(&path, "good").unwrap();
    drop(begin(&path));
    assert_eq!(fs::read(&path).unwrap(), b"good");
    assert!(open(&folder.path().join("run.partial")).unwrap().cut_short);

    let (file, mut builder) = begin(&path);
    file.finish(&mut builder).unwrap();
    assert!(!open(&path).unwrap().cut_short);
    assert_eq!(names(folder.path()), ["run", "run.partial"]);
}

#[test]
fn a_run_that_never_began_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("old"), "good").unwrap();
    for name in ["old", "new"] {
        let mut file = CaptureFile::create(&folder.path().join(name)).unwrap();
        file.append(&mut script::builder()).unwrap();
    }
    assert_eq!(names(folder.path()), ["old"]);
}

#[test]
fn a_link_is_followed_and_a_device_is_written_directly() {
    let folder = tempfile::tempdir().unwrap();
    let (target, link) = (folder.path().join("target"), folder.path().join("link"));
    fs::write(&target, "old").unwrap();
    symlink(&target, &link).unwrap();
    let profile = script::builder().finish();
    save(&profile, &link).unwrap();
    assert!(link.is_symlink());
    assert_eq!(open(&target).unwrap(), profile);
    assert_eq!(CaptureFile::create(Path::new("/dev/null")).unwrap().path(), Path::new("/dev/null"));
}

#[test]
fn a_folder_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for path in [
        folder.path().to_owned(),
        folder.path().join("missing/"),
        folder.path().join("missing/run"),
    ] {
        assert!(CaptureFile::create(&path).is_err(), "{path:?}");
    }
    assert!(names(folder.path()).is_empty());
}

/// A disk that fills up once, in the middle of a write, and then has room again.
struct Disk {
    bytes: Vec<u8>,
    full_at: Option<usize>,
}

impl Write for Disk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.full_at.take_if(|limit| *limit == self.bytes.len()) {
            Some(_) => Err(io::ErrorKind::StorageFull.into()),
            None => self.bytes.write(&bytes[..1]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_full_disk_leaves_the_whole_seconds_before_it() {
    let mut disk = Disk { bytes: Vec::new(), full_at: Some(500) };
    let (mut writer, mut builder) = (Writer::new(&mut disk), script::builder());
    let failed = (1..100).find(|second| {
        builder.rounds(second * 100);
        writer.append(&mut builder).is_err()
    });
    assert!(writer.finish(&mut builder).is_err());
    let profile = read(&disk.bytes[..]).unwrap();
    assert_eq!((profile.cut_short, profile.rounds.end), (true, (failed.unwrap() - 1) * 100));
}
