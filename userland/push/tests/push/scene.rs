//! A made-up store, and a push of it.

use sample_profile::*;
use sample_push::{Labels, Pusher, Server};
use sample_store::SegmentFile;
use std::{
    fs::File,
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};
use tempfile::TempDir;

pub const SECOND: u64 = 1_000_000_000;
pub const ROUND: u64 = SECOND / 10;

pub struct Scene {
    folder: TempDir,
    log: Arc<Mutex<Vec<String>>>,
    pub now_ns: u64,
}

impl Scene {
    pub fn new() -> Self {
        let now_ns = nanoseconds(SystemTime::now().duration_since(UNIX_EPOCH).unwrap());
        Self { folder: tempfile::tempdir().unwrap(), log: Arc::default(), now_ns }
    }

    /// A run that began so long ago, in which `app` sleeps in `nap`.
    pub fn run(&self, ago_s: u64) -> Builder {
        let started_unix_ns = self.now_ns - ago_s * SECOND;
        let mut builder =
            Builder::new(Run { host: "web1".into(), started_unix_ns, ..Run::new(ROUND) });
        let jail = Some(Jail { id: 3, name: "www".into() });
        builder.process(1, Process { jail, ..Process::new(812, "app") });
        let (thread, nap) =
            (builder.thread(1, 9, b"sleeper"), stack(&mut builder, &["main", "nap"]));
        builder.begin_wait(thread, nap, &Wait::new(WaitState::Sleeping, "nanslp"), 0, 0, None);
        builder
    }

    /// Begins the file of a segment.
    pub fn file(&self, number: u64, builder: &Builder) -> Writer<File> {
        let name = SegmentFile { number, unix_ns: builder.profile().run.started_unix_ns }.name();
        Writer::new(File::create(self.folder.path().join(name)).unwrap())
    }

    pub fn store(&self, number: u64, builder: Builder) {
        self.file(number, &builder).append(&Piece::whole(0, &builder.finish())).unwrap();
    }

    /// Stores a segment in which `app` also runs in `spin` throughout.
    pub fn store_busy(&self, number: u64, ago_s: u64, seconds: u64) {
        let mut builder = self.run(ago_s);
        spin(&mut builder, seconds);
        self.store(number, builder);
    }

    pub fn push(&self, url: &str, first_live: u64) -> Pusher {
        self.push_as(Server::new(url, None, None).unwrap(), Labels::default(), first_live)
    }

    pub fn push_as(&self, server: Server, labels: Labels, first_live: u64) -> Pusher {
        let log = Arc::clone(&self.log);
        let tell = move |line: &str| log.lock().unwrap().push(line.into());
        Pusher::start(self.folder.path(), first_live, (server, labels), tell).unwrap()
    }

    pub fn log(&self) -> Vec<String> {
        self.log.lock().unwrap().clone()
    }

    pub fn lines_with(&self, text: &str) -> usize {
        self.log().iter().filter(|line| line.contains(text)).count()
    }
}

/// The names are from the root.
pub fn stack(builder: &mut Builder, names: &[&str]) -> StackId {
    let frames = Vec::from_iter(names.iter().rev().map(|name| {
        let function = Function::Named { name: builder.name(name), offset: 0 };
        let location = builder.location(Location { function, ..Location::new(None, 0x1000) });
        builder.frame(0x1000, location)
    }));
    builder.stack(&frames, None, &[], false)
}

pub fn sample(builder: &mut Builder, process: u64, stack: StackId, round: u64, mode: CpuMode) {
    let (time_ns, thread) =
        (round * ROUND + 5, builder.thread(process, 10 + round as u32 % 7, b""));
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

pub fn spin(builder: &mut Builder, seconds: u64) {
    let (stack, first) = (stack(builder, &["main", "spin"]), builder.profile().rounds.end);
    for round in first..first + 10 * seconds {
        sample(builder, 1, stack, round, CpuMode::User);
        sample(builder, 2, stack, round, CpuMode::Idle);
    }
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(180));
        std::thread::sleep(Duration::from_millis(20));
    }
}
