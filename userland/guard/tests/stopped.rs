//! A program of its own, as the test stops the whole process.

use rustix::process::{Signal, getppid, kill_process};
use sample_guard::Guard;
use std::{thread::sleep, time::Duration};

const DEADLINE: Duration = Duration::from_secs(2);

extern "C" fn interrupt(_: i32) {}

#[test]
fn time_in_which_nothing_ran_is_no_hang() {
    // Without a handler, Linux takes the wait up where it stopped, as no hypervisor would.
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(libc::SIGCONT, interrupt as *const () as libc::sighandler_t) };
    let job = |_: &[u8]| {
        let caller = getppid().unwrap();
        for (signal, rest) in [(Signal::STOP, DEADLINE), (Signal::CONT, Duration::ZERO)] {
            sleep(DEADLINE / 20);
            kill_process(caller, signal).unwrap();
            sleep(rest + DEADLINE / 20);
        }
        b"done".to_vec()
    };
    assert_eq!(Guard::new(DEADLINE).call(job, b"").unwrap(), b"done");
}
