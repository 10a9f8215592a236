use crate::run::SECOND;
use sample_profile::*;
use sample_session::Stalls;
use std::time::Duration;

struct Watched {
    builder: Builder,
    stalls: Stalls,
    told: Vec<String>,
}

impl Watched {
    /// Process 7 is `db`, and process 0 is the kernel.
    fn new() -> Self {
        let mut builder = Builder::new(Run::new(SECOND / 100));
        builder.process(7, Process::new(7, "db"));
        builder.process(0, Process { is_kernel: true, ..Process::new(0, "kernel") });
        let stalls = Stalls::new(Duration::from_secs(2), Duration::from_secs(3));
        Self { builder, stalls, told: Vec::new() }
    }

    fn wait(&mut self, pid: u64, tid: u32, wait: Wait) {
        let builder = &mut self.builder;
        let (round, now) = (builder.profile().rounds.end, builder.profile().time_ns.end);
        let (thread, stack) = (builder.thread(pid, tid, b""), builder.stack(&[], None, &[], false));
        builder.begin_wait(thread, stack, &wait, round, now, Some(0));
    }

    fn pass(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.builder.rounds(self.builder.profile().rounds.end + 100);
            self.told.extend(self.stalls.find(&self.builder));
            self.builder.piece();
        }
    }
}

fn uninterruptible(state: WaitState) -> Wait {
    Wait { interruptible: false, ..Wait::new(state, "disk") }
}

fn lock_of(pid: u32, tid: Option<u32>) -> Wait {
    let owners = vec![Owner { pid, tid, name: "db".into() }];
    let resource = if tid.is_some() { Resource::PthreadMutex } else { Resource::FileLock };
    let blocker = Some(Blocker { resource, address: 0, owners });
    Wait { blocker, ..Wait::new(WaitState::Sleeping, "lock") }
}

#[test]
fn a_stall_is_told_once_and_only_of_a_wait_that_no_signal_ends() {
    let mut run = Watched::new();
    run.wait(7, 70, Wait::new(WaitState::Sleeping, "nap"));
    run.wait(7, 71, uninterruptible(WaitState::Sleeping));
    run.wait(7, 72, uninterruptible(WaitState::Stopped));
    run.wait(0, 1, uninterruptible(WaitState::Sleeping));
    run.pass(2);
    run.wait(0, 2, uninterruptible(WaitState::Blocked));
    run.pass(10);
    let expected = [
        r#"thread 71 of "db" (pid 7) has stalled for 3.0 s in "disk""#,
        r#"thread 2 of "kernel" (pid 0) has stalled for 4.0 s in "disk""#,
    ];
    assert_eq!(run.told, expected);
}

#[test]
fn a_deadlock_is_told_once_and_a_long_wait_for_a_lock_never() {
    let mut run = Watched::new();
    run.wait(7, 70, lock_of(7, Some(71)));
    run.wait(7, 71, Wait::new(WaitState::Sleeping, "nap"));
    run.pass(10);
    assert_eq!(run.told, [""; 0]);
    run.wait(7, 71, lock_of(7, Some(70)));
    run.pass(2);
    assert_eq!(run.told, [""; 0]);
    run.pass(20);
    assert_eq!(
        run.told,
        [r#"thread 70 of "db" (pid 7) has been in a deadlock for 13.0 s in "lock""#]
    );
}

#[test]
fn a_cycle_of_processes_is_no_deadlock_while_one_has_a_free_thread() {
    let mut run = Watched::new();
    run.builder.process(8, Process::new(8, "other"));
    run.wait(7, 70, lock_of(8, None));
    run.wait(8, 80, lock_of(7, None));
    run.wait(8, 81, Wait::new(WaitState::Sleeping, "nap"));
    run.pass(10);
    assert_eq!(run.told, [""; 0]);
    run.builder.end_wait(8, 81, 1000);
    run.pass(10);
    assert!(matches!(&run.told[..], [line] if line.contains("deadlock")), "{:?}", run.told);
}
