use crate::run::{Feed, SECOND, load, names};
use sample_session::{Destination, Sink, Windows};
use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

fn last_3_seconds(path: &Path, most: u64) -> Feed<Windows> {
    let windows = Windows::new(Destination::claim(path).unwrap(), Duration::from_secs(3), most);
    Feed::new(windows.unwrap(), Some(3 * SECOND))
}

fn pass(feed: &mut Feed<Windows>, seconds: u64) {
    (0..seconds).for_each(|_| feed.second().unwrap());
}

#[test]
fn a_window_is_the_end_of_the_run_with_its_own_losses() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    let mut feed = last_3_seconds(&path, 9);
    for _ in 0..10 {
        pass(&mut feed, 4);
        feed.cut(None);
        feed.name();
    }
    pass(&mut feed, 1);
    let totals = feed.end().finish().unwrap();
    let window = load(&path);
    assert_eq!((window.totals(), window.counts.timers[0].missed), (totals, 3));
    let [sleep] = window.spans[..] else { panic!("{:?}", window.spans) };
    assert_eq!((sleep.first_round..sleep.end_round, sleep.since_ns), (3800..4100, 0));
    assert_eq!(window.time_ns, 38 * SECOND..41 * SECOND);
}

#[test]
fn a_window_does_not_wait_for_slow_names_and_gets_them_wherever_it_has_gone() {
    let folder = tempfile::tempdir().unwrap();
    let (path, earlier) = (folder.path().join("run"), folder.path().join("run.1"));
    let (mut feed, began) = (last_3_seconds(&path, 9), Instant::now());
    for _ in 0..2 {
        pass(&mut feed, 5);
        feed.cut(Some("a stall"));
    }
    while !(earlier.exists() && load(&path).rounds.end == 1000) {
        assert!(began.elapsed() < Duration::from_secs(60), "{:?}", names(folder.path()));
        feed.sink.tick();
        std::thread::sleep(Duration::from_millis(10));
    }
    let draft = load(&earlier);
    assert_eq!((draft.rounds, draft.names.len(), draft.notices.len()), (200..500, 0, 1));

    pass(&mut feed, 5);
    feed.end().finish().unwrap();
    for (name, rounds) in [("run.1", 200..500), ("run.2", 700..1000), ("run", 1200..1500)] {
        let window = load(&folder.path().join(name));
        assert_eq!((window.rounds, window.names.len(), window.notices.len()), (rounds, 1, 0));
    }
}

#[test]
fn a_restart_keeps_the_newest_window_and_only_old_windows_are_removed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    fs::write(&path, "not a window").unwrap();
    for seconds in 1..=5 {
        let mut feed = last_3_seconds(&path, 3);
        pass(&mut feed, seconds);
        feed.end().finish().unwrap();
    }
    assert_eq!(names(folder.path()), ["run", "run.1", "run.4", "run.5"]);
    assert_eq!(fs::read(folder.path().join("run.1")).unwrap(), b"not a window");
    let ends = ["run.4", "run.5", "run"].map(|name| load(&folder.path().join(name)).rounds.end);
    assert_eq!(ends, [300, 400, 500]);
}
