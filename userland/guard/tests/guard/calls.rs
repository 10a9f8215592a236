//! Jobs that answer, hang and die.

use crate::PATIENT;
use sample_guard::{Error, Guard};
use std::{
    io::Read,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

fn pid(guard: &mut Guard) -> i32 {
    let reply = guard.call(|_| std::process::id().to_ne_bytes().into(), b"").unwrap();
    i32::from_ne_bytes(reply.try_into().unwrap())
}

#[test]
fn one_worker_serves_requests_of_any_size() {
    let mut guard = Guard::new(PATIENT);
    let first = pid(&mut guard);
    assert_ne!(first as u32, std::process::id());
    for size in [0, 1, 3 << 20] {
        let request: Vec<u8> = (0..size).map(|index: u32| (index % 251) as u8).collect();
        assert!(guard.call(|request| request.repeat(2), &request).unwrap() == request.repeat(2));
    }
    assert_eq!(pid(&mut guard), first);
}

#[test]
fn a_hung_job_times_out_and_its_worker_is_replaced() {
    let deadline = Duration::from_secs(2);
    let mut guard = Guard::new(deadline);
    let (first, began) = (pid(&mut guard), Instant::now());
    let stuck = guard.call(
        |_| loop {
            thread::sleep(PATIENT)
        },
        b"",
    );
    assert!(matches!(stuck, Err(Error::TimedOut)) && began.elapsed() >= deadline);
    assert_ne!(pid(&mut guard), first);
}

#[test]
fn a_job_that_panics_costs_one_call() {
    let mut guard = Guard::new(PATIENT);
    let died = guard.call(|_| std::panic::resume_unwind(Box::new(())), b"");
    assert!(matches!(died, Err(Error::WorkerDied)));
    assert_eq!(guard.call(<[u8]>::to_vec, b"on").unwrap(), b"on");
}

#[test]
fn a_worker_holds_none_of_our_descriptors() {
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut guard = Guard::new(PATIENT);
    pid(&mut guard);
    drop(writer);
    let (done, end_of_file) = std::sync::mpsc::channel();
    thread::spawn(move || done.send(reader.read(&mut [0]).unwrap()));
    assert_eq!(end_of_file.recv_timeout(PATIENT), Ok(0));

    let standard_streams = |_: &[u8]| {
        use std::os::unix::fs::MetadataExt;
        let device = |path: &str| std::fs::metadata(path).map(|stat| stat.rdev()).ok();
        let is_null = |descriptor| {
            // SAFETY: all-zero bytes are a valid `stat`, and fstat may write to it.
            let mut stat = unsafe { std::mem::zeroed() };
            // SAFETY: as above.
            let found = unsafe { libc::fstat(descriptor, &mut stat) } == 0;
            u8::from(found && Some(stat.st_rdev) == device("/dev/null"))
        };
        [0, 1, 2].map(is_null).into()
    };
    assert_eq!(guard.call(standard_streams, b"").unwrap(), [1, 1, 1]);
}

#[test]
fn a_worker_outlives_an_interrupt_and_is_reaped_after_its_guard() {
    let mut guard = Guard::new(PATIENT);
    let worker = pid(&mut guard);
    // SAFETY: kill takes no pointers.
    let signal = |signal| unsafe { libc::kill(worker, signal) };
    assert_eq!((signal(libc::SIGINT), signal(libc::SIGTERM)), (0, 0));
    assert_eq!(pid(&mut guard), worker);
    drop(guard);
    let began = Instant::now();
    while signal(0) == 0 {
        assert!(began.elapsed() < PATIENT, "the worker is still there");
        // Starting a worker reaps those that have exited.
        pid(&mut Guard::new(PATIENT));
    }
}

#[test]
fn a_worker_can_allocate_whatever_other_threads_were_doing_at_the_fork() {
    let stop = AtomicBool::new(false);
    let sizes = thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                std::hint::black_box(vec![1_u8; 50_000]);
            }
        });
        let call = |_| Guard::new(PATIENT).call(|_| vec![7; 50_000], b"").map(|it| it.len()).ok();
        let sizes: Vec<_> = (0..50).map(call).collect();
        stop.store(true, Ordering::Relaxed);
        sizes
    });
    assert_eq!(sizes, [Some(50_000); 50]);
}
