//! The loop of a run. Its thread takes events from the source and unwinds them; the naming and
//! the sink each have another, and it never waits for either.

use crate::{command::Command, requests::Requests, sinks::Sink, stalls::Stalls, targets::Targets};
use anyhow::{Context, Result, anyhow, ensure};
use sample_capture::{Config, Source, Status, Target};
use sample_profile::Profile;
use sample_recorder::{Pieces, Recorder, Settings};
use std::{
    sync::{
        atomic::{AtomicU32, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

/// The longest that the command's end goes unnoticed.
const POLL: Duration = Duration::from_millis(50);
/// How often progress is told, the recorder tidies up, and a sink without pieces gets a turn.
const UPKEEP: Duration = Duration::from_millis(250);
/// How often stalls are sought and, at the usual pace, a piece goes to the sink.
const BEAT: Duration = Duration::from_secs(1);
/// Without a window, the least time from one stall that is told of to the next.
const STALL_PAUSE: Duration = Duration::from_secs(60);
/// The most that may wait in memory for a sink that is stuck.
const MAX_BACKLOG: usize = 256 << 20;

/// What a run is to do.
#[derive(Debug, Default)]
pub struct Plan {
    /// How to sample. Its target is replaced by the command or by `targets`.
    pub config: Config,
    /// Whom to sample, if there is no command.
    pub targets: Targets,
    /// What to keep.
    pub settings: Settings,
    /// End a segment, with the reason, when an uninterruptible wait or a deadlock has lasted this long.
    pub stall: Option<Duration>,
}

/// What a session is at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It has sampled this many rounds, of so many if that is known.
    Sampling(u64, Option<u64>),
    /// The sampling is over. It names this image, and so many more wait.
    Naming(String, usize),
    /// The sampling and the naming are over, and the sink is busy.
    Writing,
}

/// How a run ended.
#[derive(Debug)]
pub struct Outcome {
    /// The counts and notices of the whole run, with no rows.
    pub totals: Profile,
    /// The failure that ended the sampling early. The sink still has all that came before it.
    pub failure: Option<anyhow::Error>,
}

/// A run that has started.
pub struct Session<'a> {
    sampler: Sampler<'a>,
    pieces: Pieces,
}

struct Sampler<'a> {
    source: Box<dyn Source>,
    recorder: Recorder,
    command: Option<&'a mut Command>,
    requests: &'a Requests,
    rounds: Option<u64>,
    keeps_window: bool,
    stalls: Option<Stalls>,
}

impl<'a> Session<'a> {
    /// Finds the target, starts to sample it, and lets the command go.
    pub fn start(
        plan: Plan,
        mut command: Option<&'a mut Command>,
        requests: &'a Requests,
    ) -> Result<Self> {
        let Plan { mut config, targets, mut settings, stall } = plan;
        config.target = match &command {
            Some(command) => Target::Command(command.pid()),
            None => targets.find(requests)?,
        };
        log::debug!("starting {config:?}");
        let source = sample_capture::start(&config)?;
        let window = settings.cutting.window();
        settings.command = command.as_ref().map(|it| it.name().to_string_lossy().into_owned());
        let (recorder, pieces) =
            Recorder::new(source.system(), &config, settings).context("cannot start a thread")?;
        log::info!("sampling every {:?}", config.interval);
        if let Some(command) = &mut command {
            command.release();
        }
        let stalls = stall.map(|limit| Stalls::new(limit, window.unwrap_or(STALL_PAUSE)));
        let (rounds, keeps_window) = (config.rounds, window.is_some());
        let sampler = Sampler { source, recorder, command, requests, rounds, keeps_window, stalls };
        Ok(Self { sampler, pieces })
    }

    /// Samples until the run ends, and returns when `sink` has had every piece. An error is the
    /// sink's, or says that the command could not be run.
    pub fn run(self, sink: &mut dyn Sink, progress: &mut dyn FnMut(Stage)) -> Result<Outcome> {
        let Self { sampler, pieces } = self;
        let naming = sampler.recorder.naming();
        let (pace, end_wanted) = (sink.pace(), &AtomicU32::new(u32::MAX));
        thread::scope(|scope| {
            // Nothing is sent: the end of the sink's thread wakes the receiver.
            let (alive, sink_ends) = mpsc::channel::<()>();
            let feed = move || (feed(pieces, sink, end_wanted), drop(alive)).0;
            let feeder = thread::Builder::new().name("sink".into()).spawn_scoped(scope, feed);
            let feeder = feeder.context("cannot start a thread")?;
            let outcome = sampler.run(
                &SinkState { has_failed: &|| feeder.is_finished(), pace, end_wanted },
                progress,
            );
            while sink_ends.recv_timeout(UPKEEP) == Err(RecvTimeoutError::Timeout) {
                let naming = naming.get().map(|(image, waiting)| Stage::Naming(image, waiting));
                progress(naming.unwrap_or(Stage::Writing));
            }
            let notices =
                feeder.join().map_err(|_| anyhow!("the output's thread failed"))??.notices;
            let mut outcome = outcome?;
            notices.iter().for_each(|line| outcome.totals.notice(line));
            Ok(outcome)
        })
    }
}

/// What the sampler knows of the sink, which is on another thread.
struct SinkState<'a> {
    has_failed: &'a dyn Fn() -> bool,
    pace: u32,
    /// The number of the segment that it wants ended.
    end_wanted: &'a AtomicU32,
}

/// Gives a profile that holds only the notices of the pieces.
fn feed(mut pieces: Pieces, sink: &mut dyn Sink, end_wanted: &AtomicU32) -> Result<Profile> {
    let mut notices = Profile::default();
    loop {
        match pieces.next_within(UPKEEP) {
            Ok(piece) => {
                piece.notices().iter().for_each(|line| notices.notice(line));
                sink.take(&piece)?;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(notices),
        }
        sink.tick();
        end_wanted.store(sink.wants_end_of().unwrap_or(u32::MAX), Relaxed);
    }
}

impl Sampler<'_> {
    fn run(mut self, sink: &SinkState<'_>, progress: &mut dyn FnMut(Stage)) -> Result<Outcome> {
        let failure = self.sample(sink, progress).err();
        let is_cut_off = failure.is_some()
            || self.requests.wants_stop()
            || self.rounds.is_some_and(|all| self.recorder.profile().rounds.end >= all);
        let Self { source, mut recorder, command, keeps_window, .. } = self;
        drop(source);
        if let Some(command) = &command {
            command.check()?;
            if !is_cut_off && !keeps_window {
                recorder.builder().command_ended();
            }
        }
        if let Some(error) = &failure {
            recorder.builder().notice(&format!("the run ended early: {error}"));
        }
        for rate in recorder.rates() {
            log::info!("{rate}");
        }
        let counts = recorder.builder().totals().clone();
        let mut totals = Profile { counts, ..recorder.profile().totals() };
        (totals.time_ns.start, totals.rounds.start) = (0, 0);
        // Asked before the last piece, after which a sink that is well ends too.
        let has_failed = failure.is_some() || (sink.has_failed)();
        recorder.finish();
        // A failure of ours is no reason to end the command.
        if let Some(command) = command.filter(|_| !has_failed) {
            command.end_with_run();
        }
        Ok(Outcome { totals, failure })
    }

    fn sample(&mut self, sink: &SinkState<'_>, progress: &mut dyn FnMut(Stage)) -> Result<()> {
        let (mut upkeep, mut beat, mut has_stopped) = (Timer::new(UPKEEP), Timer::new(BEAT), false);
        let mut beats_to_piece = 0;
        // Each wake-up is one more wait to record, in a run of the whole system.
        let poll = if self.command.is_some() { POLL } else { UPKEEP };
        while self.source.poll(poll, &mut |event| self.recorder.event(event))? == Status::Running {
            self.source.teach(&self.recorder.lessons());
            if upkeep.is_due() {
                self.recorder.upkeep();
                progress(Stage::Sampling(self.recorder.profile().rounds.end, self.rounds));
            }
            if self.requests.take_window_request() {
                self.recorder.cut(Some("SIGUSR1 came".into()));
            }
            if beat.is_due() {
                let stall = self.stalls.as_mut().and_then(|it| it.find(self.recorder.builder()));
                if stall.is_some()
                    || sink.end_wanted.load(Relaxed) == self.recorder.builder().segment()
                {
                    self.recorder.cut(stall);
                    beats_to_piece = 1;
                } else if beats_to_piece <= 1 {
                    self.recorder.deliver();
                    beats_to_piece = sink.pace;
                } else {
                    beats_to_piece -= 1;
                }
                ensure!(
                    self.recorder.backlog() <= MAX_BACKLOG,
                    "the output has fallen {} MiB behind; write to another disk",
                    MAX_BACKLOG >> 20
                );
            }
            let command_has_ended = self.command.as_mut().is_some_and(|it| it.has_ended());
            if !has_stopped
                && (command_has_ended || self.requests.wants_stop() || (sink.has_failed)())
            {
                has_stopped = true;
                self.source.stop()?;
            }
        }
        Ok(())
    }
}

struct Timer {
    period: Duration,
    next: Instant,
}

impl Timer {
    fn new(period: Duration) -> Self {
        Self { period, next: Instant::now() + period }
    }

    fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= self.next;
        if is_due {
            self.next = (self.next + self.period).max(now);
        }
        is_due
    }
}
