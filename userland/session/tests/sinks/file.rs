use crate::run::{Feed, load, names};
use sample_session::{CaptureFile, Destination};
use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

fn create(path: &Path) -> Feed<CaptureFile> {
    Feed::new(CaptureFile::create(Destination::claim(path).unwrap()).unwrap(), None)
}

/// A recording of one second that has not been finished.
fn begin(path: &Path) -> Feed<CaptureFile> {
    let mut feed = create(path);
    feed.second().unwrap();
    feed
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn a_new_recording_is_private_and_opens_while_it_grows() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    let _recording = begin(&path);
    assert_eq!((load(&path).rounds, mode(&path)), (0..100, 0o600));
}

#[test]
fn a_good_file_stays_until_its_private_successor_is_finished() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    fs::write(&path, "good").unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
    drop(begin(&path));
    assert_eq!(fs::read(&path).unwrap(), b"good");
    assert!(load(&folder.path().join("run.partial")).cut_short);

    begin(&path).end().finish().unwrap();
    assert_eq!((load(&path).cut_short, mode(&path)), (false, 0o600));
    assert_eq!(names(folder.path()), ["run", "run.partial"]);
}

#[test]
fn a_run_that_never_began_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("old"), "good").unwrap();
    for name in ["old", "new"] {
        create(&folder.path().join(name)).cut(None);
    }
    assert_eq!(names(folder.path()), ["old"]);
}

#[test]
fn a_file_has_one_writer_at_a_time_by_any_name() {
    let folder = tempfile::tempdir().unwrap();
    let (path, link) = (folder.path().join("run"), folder.path().join("link"));
    symlink(&path, &link).unwrap();
    for _ in ["new", "old"] {
        let first = create(&path);
        for name in [&path, &link] {
            assert!(Destination::claim(name).unwrap_err().to_string().contains("another run"));
        }
        first.end().finish().unwrap();
    }
}

#[test]
fn a_recording_outlives_the_removal_of_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    let mut feed = begin(&path);
    fs::remove_file(&path).unwrap();
    feed.second().unwrap();
    assert_eq!((load(&path).rounds, mode(&path)), (0..200, 0o600));

    let file = feed.end();
    fs::rename(&path, folder.path().join("moved")).unwrap();
    file.finish().unwrap();
    assert_eq!((load(&path).rounds, load(&path).cut_short), (0..200, false));
}

#[test]
fn a_recording_whose_folder_is_removed_says_where_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let feed = begin(&folder.path().join(folder.path().file_name().unwrap()).with_extension("run"));
    drop(folder);
    let message = feed.end().finish().unwrap_err().to_string();
    let refuge = Path::new(message.split_once("reported from ").unwrap().1);
    assert_eq!((load(refuge).rounds, mode(refuge)), (0..100, 0o600));
    fs::remove_file(refuge).unwrap();
}

#[test]
fn a_first_write_that_fails_promises_nothing() {
    let error = create(Path::new("/dev/full")).second().unwrap_err();
    assert_eq!(error.to_string(), "cannot write /dev/full");
}

#[test]
fn a_link_is_followed() {
    let folder = tempfile::tempdir().unwrap();
    let (target, link) = (folder.path().join("target"), folder.path().join("link"));
    fs::write(&target, "old").unwrap();
    symlink(&target, &link).unwrap();
    begin(&link).end().finish().unwrap();
    assert!(link.is_symlink());
    assert_eq!(load(&target).rounds, 0..100);
}

#[test]
fn a_folder_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["", "missing/", "missing/run"] {
        assert!(Destination::claim(&folder.path().join(name)).is_err(), "{name}");
    }
    assert!(names(folder.path()).is_empty());
}
