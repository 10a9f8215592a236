//! Files on a file system that answers.

use crate::PATIENT;
use sample_guard::{Error, FileSystem, Volume};
use std::{fs, io::ErrorKind, os::unix::fs::MetadataExt, path::Path, process::Command};

#[test]
fn a_large_file_is_read_in_any_range_even_once_deleted() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("large");
    let bytes: Vec<u8> = (0..3_000_000_u32).map(|index| (index % 251) as u8).collect();
    fs::write(&path, &bytes).unwrap();
    let file = FileSystem::new(PATIENT).open(&path, &Volume::Unknown).unwrap();
    let stat = path.metadata().unwrap();
    assert_eq!((file.metadata().inode, file.metadata().size), (stat.ino(), stat.size()));
    fs::remove_file(&path).unwrap();
    assert!(file.read(5..2_500_000).unwrap() == bytes[5..2_500_000]);
    assert_eq!(file.read(2_999_998..u64::MAX).unwrap(), bytes[2_999_998..]);
    assert!(file.digest(<[u8]>::to_vec).unwrap().concat() == bytes);
}

#[test]
fn a_write_fails_later_reads_unless_the_file_may_grow() {
    let path = tempfile::NamedTempFile::new().unwrap();
    fs::write(&path, "one").unwrap();
    let file = FileSystem::new(PATIENT).open(path.path(), &Volume::Unknown).unwrap();
    fs::write(&path, "one two").unwrap();
    assert!(matches!(file.read(0..3), Err(Error::Changed)));
    assert_eq!(file.read_growing(100).unwrap(), b"one two");
}

#[test]
fn a_lost_worker_costs_only_the_files_that_were_replaced() {
    let (folder, system) = (tempfile::tempdir().unwrap(), FileSystem::new(PATIENT));
    let [kept, replaced, new] = ["kept", "replaced", "new"].map(|name| {
        let path = folder.path().join(name);
        fs::write(&path, name).unwrap();
        (system.open(&path, &Volume::Unknown).unwrap(), path)
    });
    fs::rename(new.1, replaced.1).unwrap();
    let died = kept.0.digest(|_| std::panic::resume_unwind(Box::new(())));
    assert!(matches!(died, Err(Error::WorkerDied)));
    assert_eq!(kept.0.read(0..100).unwrap(), b"kept");
    assert!(matches!(replaced.0.read(0..100), Err(Error::Changed)));
}

#[test]
fn only_regular_files_are_opened() {
    let (folder, system) = (tempfile::tempdir().unwrap(), FileSystem::new(PATIENT));
    let fifo = folder.path().join("fifo");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let kind = |path: &Path| match system.open(path, &Volume::Unknown) {
        Err(Error::Io(error)) => error.kind(),
        other => panic!("{}: {other:?}", path.display()),
    };
    for path in [&fifo, folder.path(), Path::new("/dev/null")] {
        assert_eq!(kind(path), ErrorKind::InvalidInput);
    }
    assert_eq!(kind(&folder.path().join("missing")), ErrorKind::NotFound);
}

#[test]
#[cfg(target_os = "linux")]
fn the_listed_inode_is_the_one_in_a_running_programs_maps() {
    let program = std::env::current_exe().unwrap();
    let file = FileSystem::new(PATIENT).open(&program, &Volume::Unknown).unwrap();
    let (device, inode) = file.listed_inode().unwrap().unwrap();
    let columns = format!(" {:02x}:{:02x} {inode} ", libc::major(device), libc::minor(device));
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    assert!(
        maps.lines().any(|it| it.contains(&columns) && it.ends_with(program.to_str().unwrap()))
    );
}
