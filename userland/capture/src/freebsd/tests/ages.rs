//! The age of a wait that the kernel keeps trying again.

use super::{
    super::ages::{Age, Ages},
    Named,
};
use sample_abi::{Resource, ThreadFlags, WaitFlags, WaitState, Waiting};
use zerocopy::{FromZeros, IntoBytes};

const MS: u64 = 1_000_000;

/// A sleep of a second that began at `ms`, seen 10 ms later.
fn sleep(ms: u64, message: &str) -> Waiting {
    let mut sleep = Waiting::new_zeroed();
    sleep.thread.time = (ms + 10) * MS;
    let wait = &mut sleep.wait;
    (wait.state, wait.flags, wait.call) = (WaitState::SLEEPING, WaitFlags::HAS_AGE, 7);
    (wait.waited_ns, wait.timeout_ns, wait.switches) = (10 * MS, 990 * MS, ms as u32);
    message.as_bytes().write_to_prefix(&mut wait.message).unwrap();
    if ["rpccon", "connec", "nfsreq"].contains(&message) {
        wait.resource = Resource::NFS;
    }
    sleep
}

fn last_age(waits: &[Waiting]) -> Age {
    let mut ages = Ages::default();
    let all = Vec::from_iter(waits.iter().map(|wait| ages.of(&mut Named::default(), wait)));
    all.last().unwrap().unwrap()
}

fn began_ms(waits: &[Waiting]) -> u64 {
    last_age(waits).since as u64 / MS
}

#[test]
fn sleeps_that_time_out_in_one_call_are_one_wait() {
    assert_eq!(began_ms(&[500, 1500, 2500].map(|ms| sleep(ms, "vlruwk"))), 500);
    let dead_server = [(500, "rpccon"), (1500, "connec"), (1520, "rpccon"), (2520, "rpccon")];
    assert_eq!(began_ms(&dead_server.map(|(ms, message)| sleep(ms, message))), 500);
}

#[test]
fn any_sign_of_progress_begins_a_new_wait() {
    let signs: [fn(&mut Waiting); 5] = [
        |it| it.wait.call += 1,
        |it| it.wait.blocks += 1,
        |it| it.wait.cpu_ns += 400 * MS,
        |it| it.wait.channel += 8,
        |it| it.thread.born += 1,
    ];
    for sign in signs {
        let mut second = sleep(1500, "vlruwk");
        sign(&mut second);
        assert_eq!(began_ms(&[sleep(500, "vlruwk"), second]), 1500, "{second:?}");
    }
    // The server answered before the timeout.
    assert_eq!(began_ms(&[sleep(500, "nfsreq"), sleep(600, "nfsreq")]), 600);
}

#[test]
fn a_kernel_threads_regular_nap_is_no_retry() {
    let mut naps = [500, 1500].map(|ms| sleep(ms, "psleep"));
    naps.iter_mut().for_each(|nap| nap.thread.flags = ThreadFlags::NO_USER);
    assert_eq!(began_ms(&naps), 1500);
}

#[test]
fn an_age_that_can_hide_earlier_retries_or_a_wrap_is_a_lower_bound() {
    let before_the_run = |mut sleep: Waiting| {
        sleep.wait.waited_ns += 300 * MS;
        sleep
    };
    assert!(last_age(&[before_the_run(sleep(0, "rpccon")), sleep(1000, "rpccon")]).is_lower_bound);
    assert!(!last_age(&[sleep(500, "rpccon")]).is_lower_bound);

    let mut untimed = sleep(100, "ttyin");
    untimed.wait.timeout_ns = 0;
    assert!(!last_age(&[before_the_run(untimed)]).is_lower_bound);
    untimed.wait.flags |= WaitFlags::AGE_CAN_WRAP;
    assert!(last_age(&[before_the_run(untimed)]).is_lower_bound);
    assert!(!last_age(&[untimed]).is_lower_bound);
}
