//! Samples a child of its own, then feeds those samples to a recorder COUNT times in all.
//!
//! The difference in instructions between two counts is the cost of a warm sample:
//!
//!     valgrind --tool=callgrind --toggle-collect=replay::feed target/release/examples/replay COUNT

use sample_arch::{Isa, Registers};
use sample_capture::{
    AddressSpace, Config, CpuMode, Event, ProcessKey, Running, Snapshot, StackPiece, Status,
    Target, User, UserState,
};
use sample_recorder::{Recorder, Settings};
use std::{env, error::Error, hint::black_box, process::Command, sync::Arc, time::Duration};

/// With the thread's start and the leaf, this makes about ten frames.
const DEPTH: u32 = 4;

struct Kept {
    isa: &'static Isa,
    registers: Registers,
    address: u64,
    bytes: Vec<u8>,
    space: Arc<AddressSpace>,
}

/// Each bit of `path` chooses a call site, so that one stack is unlike the last.
#[inline(never)]
fn descend(depth: u32, path: u64) -> u64 {
    match (depth, path & 1) {
        (0, _) => (0..1000).map(black_box).sum(),
        (_, 0) => black_box(black_box(descend as fn(u32, u64) -> u64)(depth - 1, path >> 1)) ^ path,
        _ => black_box(descend(depth - 1, path >> 1)) | path,
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let argument = env::args().nth(1).ok_or("usage: replay COUNT")?;
    if argument == "child" {
        let work = || (0..10_000_000).map(|path| descend(DEPTH, path)).fold(0, u64::wrapping_add);
        black_box(std::thread::spawn(work).join().ok());
        return Ok(());
    }
    let count: usize = argument.parse()?;
    let mut child = Command::new(env::current_exe()?).arg("child").spawn()?;
    std::thread::sleep(Duration::from_millis(200));
    let mut config = Config::default();
    (config.target, config.rounds) = (Target::Processes(vec![child.id()]), Some(200));
    let gathered = gather(&config);
    child.kill()?;
    child.wait()?;

    let (mut recorder, kept) = gathered?;
    feed(&mut recorder, &kept, count);
    let profile = recorder.profile();
    let depth = |call| std::iter::successors(call, |&call| profile.calls[call].caller).count();
    let frames: usize = profile.samples.iter().map(|it| depth(profile.stacks[it.stack].user)).sum();
    let cut = profile.stacks.rows().iter().filter(|stack| stack.truncation.is_some()).count();
    let (samples, stacks) = (profile.samples.len(), profile.stacks.len());
    println!("{samples} samples, {frames} frames, {stacks} stacks, {cut} truncated");
    Ok(())
}

fn gather(config: &Config) -> Result<(Recorder, Vec<Kept>), Box<dyn Error>> {
    let (mut source, mut kept) = (sample_capture::start(config)?, Vec::new());
    let mut keep = |event: Event<'_>| {
        if let Event::Running(running) = event
            && let User::State(UserState {
                isa, registers, stack: [piece, ..], address_space, ..
            }) = running.snapshot.user
        {
            let (address, bytes, space) =
                (piece.address, piece.bytes.into(), address_space.clone());
            kept.push(Kept { isa, registers: *registers, address, bytes, space });
        }
    };
    while source.poll(Duration::from_millis(50), &mut keep)? == Status::Running {}
    Ok((Recorder::new(source.system(), config, Settings::default())?.0, kept))
}

#[inline(never)]
fn feed(recorder: &mut Recorder, kept: &[Kept], count: usize) {
    for (time, sample) in (0..).zip(kept.iter().cycle().take(count)) {
        let state = UserState {
            missed_step: None,
            isa: sample.isa,
            registers: &sample.registers,
            in_syscall: false,
            stack: &[StackPiece { address: sample.address, bytes: &sample.bytes }],
            stack_limit: u64::MAX,
            frame_chain: &[],
            address_space: &sample.space,
        };
        let snapshot = Snapshot {
            time,
            process: ProcessKey(0),
            tid: 1,
            thread_name: b"worker",
            kernel: &[],
            kernel_truncated: false,
            user: User::State(state),
        };
        let (mode, lateness_ns) = (CpuMode::User, Some(5000));
        recorder.event(Event::Running(&Running {
            snapshot,
            probe: 0,
            cpu: 0,
            mode,
            lateness_ns,
            spin: None,
        }));
    }
}
