//! A made-up run that feeds a store.

use sample_profile::*;
use sample_session::Sink;
use sample_store::{Keep, Store};
use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

pub const SECOND: u64 = 1_000_000_000;
/// 2026-03-21 00:00:00 UTC.
pub const MIDNIGHT: u64 = 1_774_051_200 * SECOND;

/// One thread sleeps throughout, and one runs.
pub struct MadeUp {
    pub builder: Builder,
    noise: u64,
}

impl MadeUp {
    pub fn new(after_midnight_s: u64, interval_ms: u64) -> Self {
        let started_unix_ns = MIDNIGHT + after_midnight_s * SECOND;
        let mut builder =
            Builder::new(Run { started_unix_ns, ..Run::new(interval_ms * 1_000_000) });
        builder.process(1, Process::new(812, "app"));
        let (thread, stack) = (builder.thread(1, 9, b""), builder.stack(&[], None, &[], false));
        builder.begin_wait(thread, stack, &Wait::new(WaitState::Sleeping, "nap"), 0, 0, Some(0));
        Self { builder, noise: 1 }
    }

    pub fn second(&mut self) -> Piece {
        let builder = &mut self.builder;
        let (interval_ns, first) =
            (builder.profile().run.interval_ns, builder.profile().rounds.end);
        for round in first..first + SECOND / interval_ns {
            let (thread, stack) =
                (builder.thread(1, 10, b""), builder.stack(&[], None, &[], false));
            let (time_ns, mode) = (round * interval_ns + 1_234_567, CpuMode::User);
            builder.sample(Sample {
                time_ns,
                thread,
                stack,
                probe: 0,
                cpu: 0,
                mode,
                lateness_ns: None,
                spin: None,
            });
            builder.rounds(round + 1);
        }
        builder.piece()
    }

    /// Makes the next piece larger by half as many bytes, whatever its compression.
    pub fn swell(&mut self, bytes: usize) {
        let mut word = || {
            self.noise = self.noise.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            format!("{:08x}", self.noise >> 32)
        };
        let path = String::from_iter((0..bytes / 8).map(|_| word()));
        self.builder.image(Image::new(path, []));
    }

    pub fn cut(&mut self) -> [Piece; 2] {
        let names = Namings::new(self.builder.segment());
        [self.builder.next_segment(), names.finish()]
    }
}

pub struct Feed {
    pub store: Store,
    pub run: MadeUp,
}

impl Feed {
    pub fn new(folder: &Path, keep: Keep, run: MadeUp) -> Self {
        Self { store: Store::open(folder, keep).unwrap(), run }
    }

    /// Ends the segment whenever the store wants that, as a session does.
    pub fn pass(&mut self, seconds: u64) {
        for _ in 0..seconds {
            if self.store.wants_end_of() == Some(self.run.builder.segment()) {
                self.cut();
            }
            self.store.take(&self.run.second()).unwrap();
            self.store.tick();
        }
    }

    pub fn cut(&mut self) {
        self.run.cut().iter().for_each(|piece| self.store.take(piece).unwrap());
    }

    #[track_caller]
    pub fn tick_until(&mut self, mut condition: impl FnMut(&Store) -> bool) {
        let began = Instant::now();
        while !condition(&self.store) {
            assert!(began.elapsed() < Duration::from_secs(120));
            self.store.tick();
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn finish(mut self) -> anyhow::Result<()> {
        self.cut();
        self.store.finish()
    }
}

pub fn record(folder: &Path, run: MadeUp, seconds: u64) {
    let mut feed = Feed::new(folder, Keep::default(), run);
    feed.pass(seconds);
    feed.finish().unwrap();
}

pub fn all(folder: &Path) -> Profile {
    sample_store::read(folder, 0..u64::MAX).unwrap()
}

/// The seconds that can be read.
pub fn seconds_in(folder: &Path) -> u64 {
    sample_store::read(folder, 0..u64::MAX).map_or(0, |it| it.duration_ns() / SECOND)
}

pub fn files(folder: &Path) -> Vec<PathBuf> {
    sample_store::list(folder).unwrap().iter().map(|file| folder.join(file.name())).collect()
}

pub fn size(path: &PathBuf) -> u64 {
    fs::metadata(path).unwrap().len()
}

/// Each gap: its second in the profile, and the clock's seconds after midnight before and after.
pub fn gaps(profile: &Profile) -> Vec<[u64; 3]> {
    let seconds = |gap: &Gap| [gap.at_ns, gap.from_unix_ns - MIDNIGHT, gap.to_unix_ns - MIDNIGHT];
    profile.gaps.iter().map(|gap| seconds(gap).map(|ns| ns / SECOND)).collect()
}

/// The rounds, and how many of them have the runner's sample and the sleeper's wait.
pub fn counts(profile: &Profile) -> [u64; 3] {
    assert!(profile.samples.iter().all(|sample| profile.time_ns.contains(&sample.time_ns)));
    let waited = profile.spans.iter().map(|span| span.end_round - span.first_round).sum();
    [profile.rounds.end - profile.rounds.start, profile.samples.len() as u64, waited]
}

#[track_caller]
pub fn assert_notes(profile: &Profile, text: &str) {
    assert!(profile.notices.iter().any(|line| line.contains(text)), "{:#?}", profile.notices);
}
