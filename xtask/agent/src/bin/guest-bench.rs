//! The workloads and meters of the guest benchmarks.
//!
//! ```text
//! guest-bench cost NAME COMMAND...    prints the time that COMMAND takes from a busy thread,
//!                                     and its usage
//! guest-bench deep NAME COMMAND...    the same, from one whose stack has 50 frames and 16 KiB
//! guest-bench usage NAME COMMAND...   prints the CPU time of COMMAND and its workers, and the
//!                                     peak memory of the largest
//! guest-bench ping-pong               prints the seconds that two processes take to pass a byte
//! guest-bench park THREADS [SECONDS]  leaves a process whose threads sleep, or wake every
//!                                     SECONDS, and prints its pid
//! ```

use std::hint::black_box;
use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, io, ptr, thread};

/// A step is timed in this many batches, each short enough to fall between two interrupts.
const BATCHES: usize = 50;
const STEPS_IN_A_BATCH: u64 = 8;
const SHALLOW: fn() = || step::<()>(6);
const DEEP: fn() = || step::<Locals>(50);
const STACK_BYTES: usize = 64 << 10;

/// Its alignment makes a function keep a frame pointer, so that DTrace too sees all the frames.
#[repr(C, align(32))]
struct Locals([u8; 288]);

fn main() -> io::Result<()> {
    let args: Vec<String> = env::args().skip(1).collect();
    let number = |word: &str| word.parse::<u32>().map_err(io::Error::other);
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [mode @ ("cost" | "deep"), name, program, ref args @ ..] => cost(
            name,
            if mode == "deep" { DEEP } else { SHALLOW },
            Command::new(program).args(args),
        ),
        ["usage", name, program, ref args @ ..] => usage(name, Command::new(program).args(args)),
        ["ping-pong"] => ping_pong(),
        ["park", threads] => park(number(threads)?, None),
        ["park", threads, seconds] => {
            park(number(threads)?, Some(Duration::from_secs(number(seconds)?.into())))
        }
        _ => Err(io::Error::other("wrong arguments")),
    }
}

/// Waits for its workers too, whose usage would go to init if they outlived it.
fn finish(command: &mut Command) -> io::Result<()> {
    #[cfg(target_os = "freebsd")]
    // SAFETY: this command takes no data.
    if unsafe { libc::procctl(libc::P_PID, 0, libc::PROC_REAP_ACQUIRE, ptr::null_mut()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let status = command.stdout(Stdio::null()).status()?;
    // SAFETY: the place for the status may be null.
    while unsafe { libc::wait(ptr::null_mut()) } > 0 {}
    if status.success() { Ok(()) } else { Err(io::Error::other(format!("{command:?}: {status}"))) }
}

/// On one CPU, the time that a thread of the lowest priority does not get is what all else took.
fn cost(name: &str, work: fn(), command: &mut Command) -> io::Result<()> {
    let least = |steps| {
        let time = |_| {
            let started = Instant::now();
            spin(work, &AtomicBool::new(false), black_box(steps));
            started.elapsed().as_nanos() as f64
        };
        (0..BATCHES).map(time).fold(f64::INFINITY, f64::min)
    };
    let step = (least(STEPS_IN_A_BATCH) - least(0)) / STEPS_IN_A_BATCH as f64;

    let started = Instant::now();
    let steps = spin_beside(work, || finish(command))?;
    println!("{name}.cost {:.0}", started.elapsed().as_nanos() as f64 - steps * step);
    print_usage(name);
    Ok(())
}

/// How many steps of work fit in the time that `other` leaves free.
fn spin_beside(work: fn(), other: impl FnOnce() -> io::Result<()>) -> io::Result<f64> {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let spinner = scope.spawn(|| {
            take_only_idle_time()?;
            Ok(spin(work, &done, black_box(u64::MAX)) as f64)
        });
        let result = other();
        done.store(true, Ordering::Relaxed);
        result.and(spinner.join().expect("it does not panic"))
    })
}

/// Gives the number of steps.
#[inline(never)]
fn spin(work: fn(), done: &AtomicBool, most: u64) -> u64 {
    let mut steps = 0;
    while steps < most && !done.load(Ordering::Relaxed) {
        work();
        steps += 1;
    }
    steps
}

/// A fixed amount of work, `depth` calls deep, with a `T` in each frame.
#[inline(never)]
fn step<T>(depth: u32) {
    let locals = MaybeUninit::<T>::uninit();
    if depth > 1 {
        step::<T>(black_box(depth - 1));
        black_box(&locals);
    } else {
        let mix = |state: u64, _| state.rotate_left(5).wrapping_mul(0x9e37_79b9) ^ 1;
        black_box((0..black_box(10_000)).fold(black_box(1), mix));
    }
}

#[cfg(target_os = "freebsd")]
fn take_only_idle_time() -> io::Result<()> {
    let mut priority = libc::rtprio { type_: libc::RTP_PRIO_IDLE, prio: 0 };
    // SAFETY: `priority` is valid for the call.
    match unsafe { libc::rtprio_thread(libc::RTP_SET, 0, &mut priority) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(not(target_os = "freebsd"))]
fn take_only_idle_time() -> io::Result<()> {
    Err(io::Error::other("the benchmarks run only in a FreeBSD guest"))
}

fn usage(name: &str, command: &mut Command) -> io::Result<()> {
    finish(command).map(|()| print_usage(name))
}

fn print_usage(name: &str) {
    // SAFETY: all zeros are a valid `rusage`, and the call writes only to it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let microseconds: i64 =
        [usage.ru_utime, usage.ru_stime].iter().map(|t| t.tv_sec * 1_000_000 + t.tv_usec).sum();
    println!("{name}.time {}\n{name}.memory {}", microseconds * 1000, usage.ru_maxrss * 1024);
}

fn ping_pong() -> io::Result<()> {
    const ROUND_TRIPS: u32 = 50_000;
    let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut there, mut back) = cat.stdin.take().zip(cat.stdout.take()).expect("two pipes");
    let started = Instant::now();
    for _ in 0..ROUND_TRIPS {
        there.write_all(b"x")?;
        back.read_exact(&mut [0])?;
    }
    println!("{}", started.elapsed().as_secs_f64());
    drop(there);
    cat.wait().map(drop)
}

fn park(threads: u32, period: Option<Duration>) -> io::Result<()> {
    // SAFETY: this process has one thread.
    match unsafe { libc::fork() } {
        0 => {}
        1.. => return Ok(()),
        _ => return Err(io::Error::last_os_error()),
    }
    for index in 0..threads {
        thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            // Spread out, so that the wake-ups do not come in bursts.
            thread::sleep(period.unwrap_or_default() * index / threads);
            loop {
                period.map_or_else(thread::park, thread::sleep);
            }
        })?;
    }
    thread::sleep(Duration::from_secs(1));
    println!("{}", std::process::id());
    // SAFETY: nothing writes to it again. The caller waits for its end.
    unsafe { libc::close(libc::STDOUT_FILENO) };
    loop {
        thread::park();
    }
}
