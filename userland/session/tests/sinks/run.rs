//! A made-up run that feeds a sink.

use sample_profile::*;
use sample_session::Sink;
use std::{fs, path::Path};

pub const SECOND: u64 = 1_000_000_000;

pub struct Feed<S> {
    pub sink: S,
    builder: Builder,
    /// The segments that have ended and lack their names.
    unnamed: Vec<u32>,
}

impl<S: Sink> Feed<S> {
    /// A thread sleeps through all of it.
    pub fn new(sink: S, window_ns: Option<u64>) -> Self {
        let mut builder = Builder::new(Run { window_ns, ..Run::new(SECOND / 100) });
        builder.process(1, Process::new(812, "app"));
        let location = builder.location(Location::new(None, 0x1000));
        let frame = builder.frame(0x1000, location);
        let (thread, stack) =
            (builder.thread(1, 9, b""), builder.stack(&[frame], None, &[], false));
        builder.begin_wait(thread, stack, &Wait::new(WaitState::Sleeping, "nanslp"), 0, 0, None);
        Self { sink, builder, unnamed: Vec::new() }
    }

    /// A second passes, and in it one slot is missed.
    pub fn second(&mut self) -> anyhow::Result<()> {
        let seconds = self.builder.profile().rounds.end / 100 + 1;
        self.builder.rounds(100 * seconds);
        let timer = TimerCounts { attempted: seconds, missed: seconds, ..TimerCounts::default() };
        self.builder.counts(Counts { timers: vec![timer], ..Counts::default() });
        self.sink.take(&self.builder.piece())
    }

    pub fn cut(&mut self, reason: Option<&str>) {
        self.unnamed.push(self.builder.segment());
        self.sink.take(&self.builder.next_segment().wanted_for(reason.map(Into::into))).unwrap();
    }

    /// The sleeper's function gets its name, `nap`, in each segment that has ended.
    pub fn name(&mut self) {
        for segment in self.unnamed.drain(..) {
            let mut namings = Namings::new(segment);
            let function = Function::Named { name: namings.name("nap"), offset: 0 };
            namings.set(LocationId::from_index(0), 0x1000, function, Vec::new());
            self.sink.take(&namings.finish()).unwrap();
        }
    }

    pub fn end(mut self) -> S {
        self.cut(Some("the run ended"));
        self.name();
        self.sink
    }
}

pub fn load(path: &Path) -> Profile {
    open(path, 0..u64::MAX).unwrap()
}

pub fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}
