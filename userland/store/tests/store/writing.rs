use crate::run::*;
use sample_session::Sink;
use sample_store::{Keep, Store};
use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    time::{Duration, SystemTime},
};

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

fn refusal(folder: &Path) -> String {
    format!("{:#}", Store::open(folder, Keep::default()).err().unwrap())
}

#[test]
fn a_store_is_private_and_has_one_recorder_and_can_be_read_while_it_grows() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("new/store");
    let mut feed = Feed::new(&folder, Keep::default(), MadeUp::new(0, 100));
    feed.pass(3);
    feed.tick_until(|_| seconds_in(&folder) == 3);
    assert_eq!((mode(&folder), mode(&files(&folder)[0])), (0o700, 0o600));
    assert!(refusal(&folder).contains("another run"));
    feed.finish().unwrap();
    let segment = sample_profile::open(&files(&folder)[0], 0..u64::MAX).unwrap();
    assert_eq!((counts(&segment), segment.cut_short), ([30; 3], false));
}

#[test]
fn an_open_folder_is_made_private_only_if_nothing_else_is_in_it() {
    let folder = tempfile::tempdir().unwrap();
    let (path, other) = (folder.path(), folder.path().join("notes"));
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    fs::write(&other, "").unwrap();
    assert!(refusal(path).contains("chmod 700") && refusal(&other).contains("it is a file"));
    assert_eq!((mode(path), fs::read_dir(path).unwrap().count()), (0o755, 1));
    fs::remove_file(other).unwrap();
    record(path, MadeUp::new(0, 100), 1);
    assert_eq!(mode(path), 0o700);
}

#[test]
fn the_size_is_bounded_across_restarts_and_only_the_oldest_segments_go() {
    let folder = tempfile::tempdir().unwrap();
    let (path, keep) = (folder.path(), Keep { bytes: Some(200_000), age: None });
    record(path, MadeUp::new(9000, 100), 1);
    let others =
        ["a.sample", "1-20200101T000000Z.sample", "0000000001-20200101T000000Z.sample.bak"];
    others.iter().for_each(|name| fs::write(path.join(name), [0; 100_000]).unwrap());
    let link = path.join("0000000000-20200101T000000Z.sample");
    symlink(others[0], &link).unwrap();
    // The clock goes back, and the order of writing still decides.
    for start in [5000, 0] {
        let mut feed = Feed::new(path, keep, MadeUp::new(start, 100));
        for _ in 0..100 {
            feed.run.swell(8000);
            feed.pass(1);
        }
        feed.finish().unwrap();
        let total: u64 = files(path).iter().map(size).sum();
        assert!((130_000..=200_000).contains(&total), "{total}");
        let profile = all(path);
        assert_eq!(profile.run.unix_ns(profile.time_ns.end), MIDNIGHT + (start + 100) * SECOND);
        assert!(profile.gaps.is_empty());
    }
    assert!(link.is_symlink() && others.iter().all(|name| size(&path.join(name)) == 100_000));
}

#[test]
fn the_age_is_bounded() {
    let folder = tempfile::tempdir().unwrap();
    record(folder.path(), MadeUp::new(0, 100), 900);
    let (before, hour) = (files(folder.path()), Duration::from_secs(3600));
    for (path, hours) in before.iter().zip([30, 25, 23]) {
        File::open(path).unwrap().set_modified(SystemTime::now() - hours * hour).unwrap();
    }
    let mut feed =
        Feed::new(folder.path(), Keep { bytes: None, age: Some(24 * hour) }, MadeUp::new(900, 100));
    feed.pass(1);
    feed.finish().unwrap();
    assert_eq!(Vec::from_iter(before.iter().map(|path| path.exists())), [false, false, true]);
}

#[test]
fn a_recording_outlives_the_removal_of_its_folder_and_counts_the_loss() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("store");
    let mut feed = Feed::new(&folder, Keep::default(), MadeUp::new(0, 100));
    feed.pass(3);
    feed.tick_until(|_| seconds_in(&folder) == 3);
    fs::rename(&folder, scratch.path().join("moved")).unwrap();
    feed.store.take(&feed.run.second()).unwrap();
    feed.tick_until(|store| store.wants_end_of().is_some());
    feed.pass(5);
    feed.finish().unwrap();
    assert_eq!((seconds_in(&folder), mode(&folder)), (5, 0o700));
    assert_notes(&all(&folder), "1.0 s of samples were dropped: a file was removed");
}

/// A folder in the place of the first segment's file makes its writes fail.
fn obstructed(folder: &Path) -> (Feed, std::path::PathBuf) {
    let feed = Feed::new(folder, Keep::default(), MadeUp::new(0, 100));
    let obstacle = folder.join("0000000001-20260321T000000Z.sample");
    fs::create_dir(&obstacle).unwrap();
    (feed, obstacle)
}

fn tick_for_a_second(feed: &mut Feed) {
    let began = std::time::Instant::now();
    feed.tick_until(|_| began.elapsed() > Duration::from_secs(1));
}

#[test]
fn writes_that_fail_for_a_while_lose_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (mut feed, obstacle) = obstructed(folder.path());
    feed.pass(400);
    tick_for_a_second(&mut feed);
    assert_eq!(seconds_in(folder.path()), 0);
    fs::remove_dir(obstacle).unwrap();
    feed.tick_until(|_| seconds_in(folder.path()) == 400);
    feed.finish().unwrap();
}

#[test]
fn writes_that_fail_to_the_end_are_counted() {
    let folder = tempfile::tempdir().unwrap();
    let (mut feed, _) = obstructed(folder.path());
    feed.pass(7);
    let error = feed.finish().unwrap_err().to_string();
    assert!(error.contains("7.0 s of samples were dropped: Is a directory"), "{error}");
}

#[test]
fn past_the_limit_of_memory_the_oldest_is_dropped_and_counted() {
    let folder = tempfile::tempdir().unwrap();
    let (mut feed, _) = obstructed(folder.path());
    feed.pass(6);
    feed.run.swell(16 << 20);
    feed.pass(1);
    feed.tick_until(|store| store.wants_end_of().is_some());
    feed.pass(2);
    feed.tick_until(|_| seconds_in(folder.path()) == 2);
    tick_for_a_second(&mut feed);
    feed.pass(1);
    feed.finish().unwrap();
    assert_notes(&all(folder.path()), "7.0 s of samples were dropped");
}
