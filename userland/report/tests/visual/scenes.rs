//! Made-up profiles.

use sample_profile::{
    Blocker, Builder, Counts, CpuMode, FrameId, Function, Image, Jail, Location, Owner, Probe,
    Process, Profile, Resource, Run, Sample, SourceLine, StackId, SweepCounts, ThreadId,
    TimerCounts, Wait, WaitState, Waker,
};
use sample_report::{Filter, Format, Selection, TextOptions};
use std::ops::Range;

pub const ROUND_NS: u64 = 10_000_000;

/// Names that would run, end an element or break XML if they were not kept as text.
pub const MARKUP: [&str; 6] = [
    "</script><script>window.broken=1</script>",
    "<!--<script>",
    "<img src=x onerror='window.broken=1'>",
    "a&amp;b & \"c\" 'd' \\u003c ]]>",
    "esc\x1b[31m nul\0 line\n\u{2028} \u{ffff}",
    "core::ptr::drop_in_place<[u8; 4]>",
];

/// [`MARKUP`] as reports show it.
pub fn shown_markup() -> [String; 6] {
    MARKUP.map(|name| name.replace(['\x1b', '\0', '\n', '\u{2028}', '\u{ffff}'], "\u{fffd}"))
}

pub struct Scene {
    pub builder: Builder,
    sample_ns: u64,
}

impl Scene {
    pub fn new() -> Self {
        Self::of(Run::new(ROUND_NS))
    }

    pub fn of(mut run: Run) -> Self {
        run.cpus = vec![0, 1];
        Self { sample_ns: run.probe_interval_ns(0), builder: Builder::new(run) }
    }

    pub fn thread(&mut self, pid: u32, process: &str, tid: u32, name: &str) -> ThreadId {
        self.builder.process(pid.into(), Process::new(pid, process));
        self.builder.thread(pid.into(), tid, name.as_bytes())
    }

    pub fn frame(&mut self, name: &str, is_kernel: bool) -> FrameId {
        let path = if is_kernel { "/boot/kernel/kernel" } else { "/bin/app" };
        let mut location = Location::new(Some(self.builder.image(Image::new(path, []))), 0);
        location.function = Function::Named { name: self.builder.name(name), offset: 0 };
        location.is_kernel = is_kernel;
        let location = self.builder.location(location);
        self.builder.frame(0x1000, location)
    }

    /// Both halves are given root first.
    pub fn stack(&mut self, user: &[&str], kernel: &[&str]) -> StackId {
        let user = Vec::from_iter(user.iter().rev().map(|name| self.frame(name, false)));
        let kernel = Vec::from_iter(kernel.iter().rev().map(|name| self.frame(name, true)));
        self.builder.stack(&user, None, &kernel, false)
    }

    /// A sample in each of the probe's slots.
    pub fn run(&mut self, thread: ThreadId, stack: StackId, slots: Range<u64>, mode: CpuMode) {
        let cpu = u32::from(mode == CpuMode::Idle);
        for time_ns in slots.map(|slot| slot * self.sample_ns + self.sample_ns / 3) {
            let sample = Sample {
                time_ns,
                thread,
                stack,
                probe: 0,
                cpu,
                mode,
                lateness_ns: None,
                spin: None,
            };
            self.builder.sample(sample);
        }
    }

    pub fn wait(&mut self, thread: ThreadId, stack: StackId, rounds: Range<u64>, wait: &Wait) {
        self.woken(thread, stack, rounds, wait, None);
    }

    pub fn woken(
        &mut self,
        thread: ThreadId,
        stack: StackId,
        rounds: Range<u64>,
        wait: &Wait,
        waker: Option<Waker>,
    ) {
        self.builder.begin_wait(
            thread,
            stack,
            wait,
            rounds.start,
            rounds.start * ROUND_NS,
            Some(0),
        );
        let profile = self.builder.profile();
        let (pid, tid) = (profile.process_of(thread).pid, profile.threads[thread].tid);
        waker.into_iter().for_each(|waker| self.builder.woken(pid.into(), tid, waker));
        self.builder.end_wait(pid.into(), tid, rounds.end);
    }

    pub fn finish(mut self, rounds: u64) -> Profile {
        self.builder.rounds(rounds);
        self.builder.finish()
    }
}

pub fn sleep() -> Wait {
    Wait::new(WaitState::Sleeping, "nanslp")
}

fn mutex(address: u64, pid: u32, tid: u32) -> Wait {
    let mut wait = Wait::new(WaitState::Sleeping, "umtx");
    let owners = vec![Owner { pid, tid: Some(tid), name: "db".into() }];
    wait.blocker = Some(Blocker { resource: Resource::PthreadMutex, address, owners });
    wait
}

pub fn report(profile: &Profile, filter: &Filter, format: Format) -> String {
    let mut out = Vec::new();
    let selection = Selection::new(profile, filter).unwrap();
    format.write(&selection, &TextOptions::default(), &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

/// Four seconds, 1,300 samples. `web` parses for a second, writes for one and then sleeps;
/// `db`, in a jail, deadlocks in the last two, with a third thread behind it for the last one.
pub fn server() -> Profile {
    let mut scene = Scene::new();
    let web = scene.thread(10, "web", 101, "worker");
    let parse = scene.stack(&["main", "serve", "parse", "value", "parse"], &[]);
    let write = scene.stack(&["main", "serve", "write"], &["sys_write", "copyin"]);
    let nap = scene.stack(&["main", "nap"], &["sys_nanosleep", "mi_switch"]);
    scene.run(web, parse, 0..100, CpuMode::User);
    scene.run(web, write, 100..200, CpuMode::System);
    scene.wait(web, nap, 200..400, &sleep());

    for (tid, name, first, lock, owner) in [
        (201, "commit", 200, 0xa0, 202),
        (202, "vacuum", 200, 0xb0, 201),
        (203, "query", 300, 0xc0, 201),
    ] {
        let thread = scene.thread(20, "db", tid, name);
        let stack = scene.stack(&["start", name, "lock"], &["do_lock_umutex", "mi_switch"]);
        scene.wait(thread, stack, first..400, &mutex(lock, 20, owner));
    }
    let mut db = Process::new(20, "db");
    db.jail = Some(Jail { id: 3, name: "store".into() });
    scene.builder.process(20, db);

    let (idle, stack) = (scene.thread(11, "idle", 111, "cpu1"), scene.stack(&[], &["cpu_idle"]));
    scene.run(idle, stack, 0..400, CpuMode::Idle);
    scene.finish(400)
}

/// Short waits in rounds of 10 ms, beside a probe whose interval does not divide them.
pub fn mixed_intervals() -> Profile {
    let mut run = Run::new(ROUND_NS);
    run.probes =
        vec![Probe { name: "profile-997".into(), interval_ns: 1_003_009, every_cpu: true }];
    let mut scene = Scene::of(run);
    let (busy, napper) = (scene.thread(1, "app", 1, "busy"), scene.thread(1, "app", 2, "napper"));
    let (spin, nap) = (scene.stack(&["spin"], &[]), scene.stack(&["nap"], &[]));
    scene.run(busy, spin, 0..2991, CpuMode::User);
    for first in (0..300).step_by(10) {
        scene.wait(napper, nap, first..first + 7, &sleep());
    }
    scene.finish(300)
}

/// One wait that counts 99 times and, 5 s later, one sample.
pub fn ninety_nine_to_one() -> Profile {
    let mut scene = Scene::new();
    let thread = scene.thread(1, "app", 1, "");
    let (a, b) = (scene.stack(&["a"], &[]), scene.stack(&["b"], &[]));
    scene.wait(thread, a, 0..99, &sleep());
    scene.run(thread, b, 599..600, CpuMode::User);
    scene.finish(600)
}

/// [`MARKUP`] as a stack of 100 samples, and in every other kind of name.
pub fn markup() -> Profile {
    let hostile = MARKUP.concat();
    let mut run = Run::new(ROUND_NS);
    (run.host, run.release) = (format!("</title>{hostile}"), hostile.clone());
    let mut scene = Scene::of(run);
    let thread = scene.thread(1, &hostile, 1, "");
    scene.builder.thread(1, 1, b"a b\n\xff</script>");
    scene.builder.notice(&hostile);
    let stack = scene.stack(&MARKUP, &[]);
    let mut wait = Wait::new(WaitState::Sleeping, &hostile);
    (wait.interruptible, wait.mount) = (false, Some(hostile));
    scene.run(thread, stack, 0..10, CpuMode::User);
    scene.wait(thread, stack, 10..100, &wait);
    scene.finish(100)
}

/// A command that runs each function for so many rounds, one after the other.
pub fn job(work: &[(&str, u64)], exits: bool) -> Profile {
    let mut scene = Scene::of(Run { command: Some("job".into()), ..Run::new(ROUND_NS) });
    let (thread, mut now) = (scene.thread(1, "job", 1, ""), 0);
    for &(function, rounds) in work {
        let stack = scene.stack(&["main", function], &[]);
        scene.run(thread, stack, now..now + rounds, CpuMode::User);
        now += rounds;
    }
    Profile { command_ended: exits, ..scene.finish(now) }
}

pub fn lossy() -> Profile {
    let mut scene = Scene::new();
    let timer = TimerCounts { attempted: 100, dropped: 100, ..TimerCounts::default() };
    scene.builder.counts(Counts::new(vec![timer], SweepCounts::default(), 0));
    scene.finish(50)
}

/// 100,000 distinct stacks of 25 frames from 1,000 threads, and one of 10,000 frames.
pub fn large() -> Profile {
    let mut scene = Scene::new();
    let frames =
        Vec::from_iter((0..5000).map(|n| scene.frame(&format!("module::step_{n}"), false)));
    let threads = Vec::from_iter((0..1000).map(|n| scene.thread(n / 50 + 1, "app", n, "worker")));
    for n in 0..100_000 {
        let branches = [1, 10, 100, 1000, 10_000].map(|place| n / place % 10);
        let frame = |depth: usize| match depth {
            0..15 => frames[depth / 3 * 30 + depth % 3 * 10 + branches[depth / 3]],
            _ => frames[(n * 31 + depth * 977) % frames.len()],
        };
        let stack =
            scene.builder.stack(&Vec::from_iter((0..25).rev().map(frame)), None, &[], false);
        let slot = n as u64 / 1000;
        scene.run(threads[n % 1000], stack, slot..slot + 1, CpuMode::User);
    }
    let (thread, deep) =
        (scene.thread(99, "deep", 9999, ""), scene.stack(&["recurse"; 10_000], &[]));
    scene.wait(thread, deep, 0..100, &sleep());
    scene.finish(100)
}

pub fn call(syscall: &str) -> Wait {
    Wait { syscall: Some(syscall.into()), ..Wait::new(WaitState::Sleeping, "") }
}

pub fn behind(syscall: &str, resource: Resource, pid: u32, tid: Option<u32>) -> Wait {
    let owners = vec![Owner { pid, tid, name: "owner".into() }];
    Wait { blocker: Some(Blocker { resource, address: 0xa0, owners }), ..call(syscall) }
}

/// 200 spare workers, half of which wake now and then, and a bystander that is always on a CPU.
pub fn crowd() -> Scene {
    let mut scene = Scene::new();
    let stack = scene.stack(&["start", "spare", "pthread_cond_wait"], &[]);
    for tid in 1000..1200 {
        let thread = scene.thread(1, "app", tid, "");
        let length = if tid % 2 == 0 { 100 } else { 25 };
        for first in (0..100).step_by(length) {
            scene.wait(thread, stack, first..first + length as u64, &call("futex"));
        }
    }
    let (hog, spin) = (scene.thread(7, "hog", 7, ""), scene.stack(&["main", "spin"], &[]));
    scene.run(hog, spin, 0..100, CpuMode::User);
    scene
}

/// Thread 11 waits 8 rounds in 10 for thread 12, which holds the lock for 2 in `encode` and for
/// 6 in a write to a disk, and spends its other 2 in `innocent`.
pub fn convoy() -> Profile {
    let mut scene = crowd();
    let [waiter, holder] = [11, 12].map(|tid| scene.thread(1, "app", tid, ""));
    let lock =
        scene.stack(&["start", "commit", "pthread_mutex_lock", "__lll_lock_wait"], &["futex"]);
    let [encode, flush, innocent] =
        ["encode", "flush", "innocent"].map(|name| scene.stack(&["start", name], &[]));
    let mut disk = behind("fsync", Resource::Io, 0, None);
    (disk.device, disk.interruptible) = (Some("ada0".into()), false);
    disk.blocker.as_mut().unwrap().owners.clear();
    for at in (0..100).step_by(10) {
        scene.wait(waiter, lock, at..at + 8, &behind("futex", Resource::PthreadMutex, 1, Some(12)));
        scene.run(waiter, innocent, at + 8..at + 10, CpuMode::User);
        scene.run(holder, encode, at..at + 2, CpuMode::User);
        scene.wait(holder, flush, at + 2..at + 8, &disk);
        scene.run(holder, innocent, at + 8..at + 10, CpuMode::User);
    }
    scene.finish(100)
}

/// `main` calls `light` for 10 samples, and `heavy` from two places for 30 and 60.
pub fn two_callees() -> Profile {
    let mut scene = Scene::new();
    let thread = scene.thread(1, "app", 1, "");
    let [main, inlined, file] = ["main", "step", "app.c"].map(|name| scene.builder.name(name));
    for (line, callee, slots) in [(5, "light", 0..10), (6, "heavy", 10..40), (7, "heavy", 40..100)]
    {
        let function = Function::Named { name: main, offset: line };
        let caller = frame(&mut scene, 0x100 + line, "/bin/app", line, function);
        let source = [(inlined, 20), (main, line as u32)].map(|(function, line)| SourceLine {
            function: Some(function),
            file: Some(file),
            line,
        });
        let location = scene.builder.profile().location_of(caller).clone();
        let location = scene.builder.location(Location { source: source.into(), ..location });
        let caller = scene.builder.frame(0x100 + line, location);
        let callee = scene.frame(callee, false);
        let stack = scene.builder.stack(&[callee, caller], None, &[], false);
        scene.run(thread, stack, slots, CpuMode::User);
    }
    scene.finish(100)
}

pub fn frame(
    scene: &mut Scene,
    address: u64,
    path: &str,
    offset: u64,
    function: Function,
) -> FrameId {
    let mut location = Location::new(Some(scene.builder.image(Image::new(path, []))), offset);
    (location.function, location.is_kernel) = (function, path.starts_with("/boot"));
    let location = scene.builder.location(location);
    scene.builder.frame(address, location)
}
