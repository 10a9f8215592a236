use crate::run::*;
use sample_profile::{Profile, Writer};
use sample_store::SegmentFile;
use std::{fs, ops::Range, path::Path};

fn part(folder: &Path, seconds: Range<u64>) -> anyhow::Result<Profile> {
    sample_store::read(folder, MIDNIGHT + seconds.start * SECOND..MIDNIGHT + seconds.end * SECOND)
}

#[test]
fn a_range_has_exactly_its_time_across_segments_and_opens_no_far_one() {
    let folder = tempfile::tempdir().unwrap();
    record(folder.path(), MadeUp::new(0, 100), 1800);
    let files = files(folder.path());
    assert_eq!(files.len(), 6);
    [&files[0], &files[5]].into_iter().for_each(|far| fs::write(far, [1; 99]).unwrap());

    let profile = part(folder.path(), 590..1210).unwrap();
    assert_eq!((counts(&profile), profile.spans.len()), ([6200; 3], 1));
    assert_eq!(profile.run.started_unix_ns, MIDNIGHT + 590 * SECOND);
    assert_eq!(profile.spans[0].since_ns, -590 * SECOND as i64, "the wait keeps its age");
    assert_eq!((profile.gaps.len(), profile.notices.len(), profile.cut_short), (0, 1, false));
    let error = part(folder.path(), 5000..6000).unwrap_err().to_string();
    assert!(
        error.contains("nothing was recorded") && error.contains("the store covers"),
        "{error}"
    );
}

#[test]
fn a_restart_goes_on_and_its_gap_is_shown_and_not_counted() {
    let folder = tempfile::tempdir().unwrap();
    record(folder.path(), MadeUp::new(0, 100), 10);
    record(folder.path(), MadeUp::new(3600, 100), 20);
    let profile = all(folder.path());
    assert_eq!((counts(&profile), gaps(&profile)), ([300; 3], vec![[10, 10, 3600]]));
    assert_eq!((profile.processes.len(), profile.threads.len()), (1, 2));
    assert_notes(&profile, "a gap after 10.0 s of this report: nothing was recorded");
    assert_eq!(counts(&part(folder.path(), 5..3605).unwrap()), [100; 3]);
    assert_eq!(sample_store::extent(folder.path()).unwrap(), MIDNIGHT..MIDNIGHT + 3620 * SECOND);
}

#[test]
fn a_pid_that_is_another_program_after_a_reboot_is_another_process() {
    let folder = tempfile::tempdir().unwrap();
    record(folder.path(), MadeUp::new(0, 100), 1);
    let mut later = MadeUp::new(60, 100);
    later.builder.process(1, sample_profile::Process::new(812, "other"));
    record(folder.path(), later, 2);
    let profile = all(folder.path());
    let of = |name| {
        profile.samples.iter().filter(|it| profile.process_of(it.thread).name == name).count()
    };
    assert_eq!(["app", "other"].map(of), [10, 20]);
}

#[test]
fn runs_at_other_rates_keep_their_times() {
    let folder = tempfile::tempdir().unwrap();
    for (start, interval_ms) in [(0, 10), (100, 100), (200, 40)] {
        record(folder.path(), MadeUp::new(start, interval_ms), 10);
    }
    let profile = all(folder.path());
    assert_eq!((profile.run.interval_ns, counts(&profile)), (SECOND / 10, [300; 3]));
    assert_notes(&profile, "thinned");
    assert_eq!(counts(&part(folder.path(), 0..50).unwrap()), [1000; 3]);
}

#[test]
fn a_clock_that_was_set_gives_each_time_all_that_was_recorded_under_it() {
    let (folder, mut run) = (tempfile::tempdir().unwrap(), MadeUp::new(1000, 100));
    for (number, shift_s) in [(1, 0), (2, -100), (3, 5000)] {
        let mut writer = Writer::new(Vec::new());
        for piece in Vec::from_iter((0..100).map(|_| run.second())).into_iter().chain(run.cut()) {
            writer.append(&piece.with_clock_shift(shift_s * SECOND as i64)).unwrap();
        }
        let unix_ns = MIDNIGHT + (900 + 100 * number as i64 + shift_s) as u64 * SECOND;
        fs::write(folder.path().join(SegmentFile { number, unix_ns }.name()), writer.get_mut())
            .unwrap();
    }
    let whole = all(folder.path());
    assert_eq!((counts(&whole), whole.spans.len()), ([3000; 3], 1));
    assert_eq!(gaps(&whole), [[100, 1100, 1000], [200, 1100, 6200]]);
    assert!(whole.gaps.iter().all(|gap| gap.is_clock_change));
    let twice = part(folder.path(), 1010..1020).unwrap();
    assert_eq!((counts(&twice), gaps(&twice)), ([200; 3], vec![[10, 1020, 1010]]));
    assert_eq!(counts(&part(folder.path(), 6290..7000).unwrap()), [100; 3]);
}

#[test]
fn damage_costs_only_the_rest_of_its_segment() {
    let folder = tempfile::tempdir().unwrap();
    record(folder.path(), MadeUp::new(0, 100), 900);
    let path = &files(folder.path())[1];
    let good = fs::read(path).unwrap();
    let half = &good[..good.len() / 2];
    for (bytes, left, is_named) in [
        (b"rubbish".repeat(9), 0..1, true),
        ([half, b"rubbish", &good[half.len()..]].concat(), 100..200, true),
        // A power cut leaves a file short, or with zeros at its end.
        (Vec::new(), 0..1, false),
        (half.to_vec(), 100..200, false),
        ([half, &[0; 9000]].concat(), 100..200, false),
    ] {
        fs::write(path, bytes).unwrap();
        let profile = all(folder.path());
        let kept = profile.duration_ns() / SECOND - 600;
        assert!(left.contains(&kept), "{kept}");
        assert_eq!(counts(&profile), [6000 + 10 * kept; 3]);
        assert_eq!(gaps(&profile), [[300 + kept, 300 + kept, 600]]);
        if is_named {
            assert_notes(&profile, "0000000002-20260321T000500Z.sample is damaged");
        }
    }
}

#[test]
fn a_folder_with_no_recording_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    assert!(sample_store::extent(folder.path()).unwrap_err().to_string().contains("record --dir"));
}
