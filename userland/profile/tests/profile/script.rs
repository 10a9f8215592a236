//! Random runs, as lists of steps that can be played into any builder.

use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use sample_profile::*;

pub const INTERVAL_NS: u64 = 10_000_000;

pub fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "a script is short")]
pub enum Step {
    Process {
        key: u64,
        pid: u32,
        name: String,
        jail: Option<u32>,
    },
    Map {
        key: u64,
        start: u64,
        length: u64,
        image: u8,
    },
    Gone(u64),
    Run {
        who: Who,
        stack: Frames,
        probe: u16,
        mode: CpuMode,
        lateness_ns: Option<u32>,
    },
    Wait {
        who: Who,
        stack: Frames,
        wait: Wait,
        waited_ns: Option<u64>,
    },
    Wake(Who),
    Notice(String),
    /// Time passes, and a streaming writer would take a piece, or end the segment.
    Beat {
        rounds: u64,
        lost: u16,
        cuts: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Who {
    key: u64,
    tid: u32,
    name: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Frames {
    user: Vec<u64>,
    kernel: Vec<u64>,
    truncation: Option<Truncation>,
}

fn wait() -> impl Strategy<Value = Wait> {
    let owner = (any::<u32>(), any::<Option<u32>>(), ".{0,4}");
    let owner = owner.prop_map(|(pid, tid, name)| Owner { pid, tid, name });
    let blocker = (select(Resource::ALL), any::<u64>(), vec(owner, 0..3));
    let blocker =
        blocker.prop_map(|(resource, address, owners)| Blocker { resource, address, owners });
    let texts = ("[a-b]", option::of("[r-s]"), option::of("/[a-b]"));
    (select(WaitState::ALL), texts, any::<(u64, bool)>(), option::of(blocker)).prop_map(
        |(state, (message, syscall, mount), (channel, interruptible), blocker)| {
            let mut wait = Wait::new(state, message);
            (wait.syscall, wait.mount, wait.blocker) = (syscall, mount, blocker);
            (wait.channel, wait.interruptible) = (channel, interruptible);
            wait
        },
    )
}

pub fn steps() -> impl Strategy<Value = Vec<Step>> {
    let who =
        || {
            (0..3u64, 0..3u32, vec(select(&b"a\n\xff"[..]), 0..2))
                .prop_map(|(key, tid, name)| Who { key, tid, name })
        };
    let code = || vec(prop_oneof![4 => 0..12u64, 1 => any::<u64>()], 0..5);
    let frames = move || {
        (code(), code(), option::of(select(Truncation::ALL)))
            .prop_map(|(user, kernel, truncation)| Frames { user, kernel, truncation })
    };
    let step = prop_oneof![
        1 => (0..3u64, any::<u32>(), ".{0,5}", any::<Option<u32>>())
            .prop_map(|(key, pid, name, jail)| Step::Process { key, pid, name, jail }),
        1 => (0..3u64, any::<(u64, u64)>(), 0..3u8)
            .prop_map(|(key, (start, length), image)| Step::Map { key, start, length, image }),
        1 => (0..3u64).prop_map(Step::Gone),
        4 => (who(), frames(), 0..2u16, select(CpuMode::ALL), any::<Option<u32>>())
            .prop_map(|(who, stack, probe, mode, lateness_ns)| Step::Run { who, stack, probe, mode, lateness_ns }),
        4 => (who(), frames(), wait(), any::<Option<u64>>())
            .prop_map(|(who, stack, wait, waited_ns)| Step::Wait { who, stack, wait, waited_ns }),
        2 => who().prop_map(Step::Wake),
        1 => ".{0,5}".prop_map(Step::Notice),
        3 => (0..200u64, any::<(u16, bool)>()).prop_map(|(rounds, (lost, cuts))| Step::Beat { rounds, lost, cuts }),
    ];
    vec(step, 0..50)
}

pub fn builder() -> Builder {
    let mut run = Run::new(INTERVAL_NS);
    (run.os, run.host, run.release) = ("FreeBSD".into(), "h\u{f4}te".into(), "15.1-RELEASE".into());
    (run.machine, run.cpus, run.started_unix_ns) = ("amd64".into(), vec![0, 1], 1 << 60);
    (run.stack_bytes, run.whole_system) = (65_536, true);
    run.probes = vec![
        Probe { name: "profile-997".into(), interval_ns: 1_003_009, every_cpu: true },
        Probe { name: "tick-1".into(), interval_ns: 1_000_000_000, every_cpu: false },
    ];
    Builder::new(run)
}

fn image(builder: &mut Builder, number: u8) -> ImageId {
    let mut image = Image::new(format!("/lib/{number}.so"), vec![number; number.into()]);
    image.serial = u64::from(number) << 40;
    builder.image(image)
}

/// Every property of the frame follows from `code`. The fixtures were made with this, and with
/// [`builder`], so neither may change.
pub fn frame(builder: &mut Builder, code: u64, is_kernel: bool) -> FrameId {
    let image = (!code.is_multiple_of(4)).then(|| image(builder, (code % 4) as u8));
    let mut location = Location::new(image, code);
    (location.is_kernel, location.is_return, location.is_signal_frame) =
        (is_kernel, code & 1 > 0, code == 7);
    let name = builder.name(&format!("f{code}"));
    location.function = match code % 3 {
        0 => Function::Unknown,
        1 => Function::Unnamed { start: code / 2 },
        _ => Function::Named { name, offset: code / 3 },
    };
    let file = (code & 2 > 0).then(|| builder.name("a.c"));
    let source = SourceLine { function: (code & 4 > 0).then_some(name), file, line: code as u32 };
    location.source = vec![source; (code % 5) as usize];
    let location = builder.location(location);
    builder.frame(code.wrapping_mul(0x1001), location)
}

fn stack(builder: &mut Builder, frames: &Frames) -> StackId {
    let user = Vec::from_iter(frames.user.iter().map(|&code| frame(builder, code, false)));
    let kernel = Vec::from_iter(frames.kernel.iter().map(|&code| frame(builder, code, true)));
    builder.stack(&user, frames.truncation, &kernel, frames.kernel.len() == 4)
}

pub fn play(builder: &mut Builder, step: &Step) {
    let (now, round) = (builder.profile().time_ns.end, builder.profile().rounds.end);
    match step {
        Step::Process { key, pid, name, jail } => {
            let mut process = Process::new(*pid, name);
            (process.parent, process.is_kernel) = (pid / 2, pid & 1 > 0);
            process.jail = jail.map(|id| Jail { id, name: name.clone() });
            process.path = (!name.is_empty()).then(|| format!("/bin/{name}"));
            builder.process(*key, process);
        }
        &Step::Map { key, start, length, image: number } => {
            let image = image(builder, number);
            builder.mapping(
                key,
                Mapping { start, end: start.wrapping_add(length), offset: length / 2, image },
            );
        }
        Step::Gone(key) => builder.process_gone(*key, None),
        &Step::Run { ref who, stack: ref frames, probe, mode, lateness_ns } => {
            let (thread, stack) =
                (builder.thread(who.key, who.tid, &who.name), stack(builder, frames));
            builder.sample(Sample {
                time_ns: now,
                thread,
                stack,
                probe,
                cpu: who.tid,
                mode,
                lateness_ns,
                spin: None,
            });
        }
        Step::Wait { who, stack: frames, wait, waited_ns } => {
            let (thread, stack) =
                (builder.thread(who.key, who.tid, &who.name), stack(builder, frames));
            builder.begin_wait(thread, stack, wait, round, now, *waited_ns);
        }
        Step::Wake(who) => {
            let thread = Waker::Thread { pid: who.tid, tid: round as u32 };
            if let Some(&waker) = [thread, Waker::Timer, Waker::Interrupt].get(round as usize % 4) {
                builder.woken(who.key, who.tid, waker);
            }
            builder.end_wait(who.key, who.tid, round);
        }
        Step::Notice(line) => builder.notice(line),
        &Step::Beat { rounds, lost, .. } => {
            builder.rounds(round + rounds);
            let (mut counts, lost) = (builder.totals().clone(), u64::from(lost));
            let timer = &mut counts.timers[0];
            (timer.attempted, timer.other) = (timer.attempted + 6 * lost, timer.other + 3 * lost);
            (timer.dropped, timer.missed) = (timer.dropped + 2 * lost, timer.missed + lost);
            counts.sweep = SweepCounts {
                rounds: round + rounds,
                missed_rounds: 1,
                attempted: 9,
                kept: 7,
                dropped: 2,
            };
            counts.dropped_events += lost;
            builder.counts(counts);
        }
    }
}

pub fn profile(steps: &[Step]) -> Profile {
    let mut builder = builder();
    steps.iter().for_each(|step| play(&mut builder, step));
    builder.finish()
}

/// A builder whose pieces go to a file in memory.
pub struct Stream {
    pub builder: Builder,
    pub writer: Writer<Vec<u8>>,
}

impl Stream {
    pub fn new() -> Self {
        Self { builder: builder(), writer: Writer::new(Vec::new()) }
    }

    /// Gives the file's length after the piece of samples.
    pub fn beat(&mut self, cuts: bool) -> usize {
        let piece = if cuts { self.builder.next_segment() } else { self.builder.piece() };
        self.writer.append(&piece).unwrap();
        let length = self.writer.get_mut().len();
        if cuts {
            self.writer.append(&Namings::new(piece.segment()).finish()).unwrap();
        }
        length
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.beat(true);
        self.writer.finish().unwrap();
        std::mem::take(self.writer.get_mut())
    }
}

/// The file of a streamed run, with its length and the number of steps done after each beat.
pub fn stream(steps: &[Step]) -> (Vec<u8>, Vec<(usize, usize)>) {
    let (mut stream, mut beats) = (Stream::new(), Vec::new());
    for (index, step) in steps.iter().enumerate() {
        play(&mut stream.builder, step);
        if let Step::Beat { cuts, .. } = step {
            beats.push((stream.beat(*cuts), index + 1));
        }
    }
    beats.push((stream.beat(false), steps.len()));
    (stream.finish(), beats)
}

/// All that a profile says, whatever the order of its rows.
pub fn gist(profile: &Profile) -> (Profile, bool, Vec<String>) {
    (profile.totals(), profile.cut_short, meaning(profile))
}

/// Every sample and span with all that it refers to, and no ids.
pub fn meaning(profile: &Profile) -> Vec<String> {
    let name = |id: NameId| &profile.names[id];
    let frame = |id: FrameId| {
        let location = profile.location_of(id);
        let function = match location.function {
            Function::Named { name: id, offset } => format!("{}+{offset}", name(id)),
            other => format!("{other:?}"),
        };
        let source = Vec::from_iter(
            location.source.iter().map(|s| (s.function.map(name), s.file.map(name), s.line)),
        );
        let flags = (location.is_kernel, location.is_return, location.is_signal_frame);
        let image = location.image.map(|image| &profile.images[image]);
        format!(
            "{} {image:?}+{} {flags:?} {function} {source:?}",
            profile.frames[id].address, location.offset
        )
    };
    let place = |thread: ThreadId, stack: StackId| {
        let (p, t, s) =
            (profile.process_of(thread), &profile.threads[thread], profile.stacks[stack]);
        let files = Vec::from_iter(
            p.mappings.iter().map(|m| (m.start, m.end, m.offset, &profile.images[m.image].path)),
        );
        let process =
            (p.pid, p.parent, &p.name, &p.path, &p.jail, p.is_kernel, p.start_ns, p.end_ns, files);
        let frames = Vec::from_iter(profile.frames_of(stack).map(frame));
        format!(
            "{process:?} {} {:?} {:?} {} {frames:?}",
            t.tid, t.name, s.truncation, s.kernel_truncated
        )
    };
    let samples = profile.samples.iter().map(|s| {
        format!(
            "{:?} {}",
            (s.time_ns, s.probe, s.cpu, s.mode, s.lateness_ns),
            place(s.thread, s.stack)
        )
    });
    let spans = profile.spans.iter().map(|s| {
        let when = (s.first_round, s.end_round, s.since_ns, s.since_is_known);
        format!("{when:?} {:?} {}", profile.waits[s.wait], place(s.thread, s.stack))
    });
    let mut lines = Vec::from_iter(samples.chain(spans));
    lines.sort();
    lines
}
