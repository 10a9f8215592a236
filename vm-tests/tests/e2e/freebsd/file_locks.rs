//! Who is blamed for a file lock, when the file is reached through several mounts.

use super::{
    storage::{Mount, sh},
    wait_for_message,
};
use sample_vm_tests::{Case, Program, fixture};

/// One file under two nullfs mounts, as two jails would have it.
struct Shared {
    locker: String,
    mounts: [Mount; 2],
    case: Case,
}

impl Shared {
    fn new(locker: String) -> Self {
        let case = Case::alone();
        sh(&format!("touch {}", case.path("lower/file")));
        let source = format!("-t nullfs {}", case.path("lower"));
        Self { locker, mounts: ["one", "two"].map(|name| Mount::new(&case, name, &source)), case }
    }

    fn start(&self, how: &str, mount: usize) -> Program {
        self.case.start(&self.locker, &[how, &format!("{}/file", self.mounts[mount].folder)])
    }

    fn answered(&self, how: &str, mount: usize, answer: &str) -> Program {
        let program = self.start(how, mount);
        program.wait_for_stdout(answer);
        program
    }

    fn waiter(&self, how: &str) -> Program {
        let waiter = self.start(how, 1);
        wait_for_message(&self.case, &waiter, "lockf");
        waiter
    }

    #[track_caller]
    fn assert_held(&self, waiters: &[&Program], holders: &[&Program]) {
        let report = self.case.record(&["-n", "100"]).json();
        assert!(report.deadlocks.is_empty(), "{:?}", report.deadlocks);
        let mut holders = Vec::from_iter(holders.iter().map(|holder| holder.id()));
        holders.sort();
        for waiter in waiters {
            let stacks = report.stacks().only(|stack| stack.pid == waiter.id());
            stacks.assert_all(&format!("held by {holders:?}"), |stack| {
                let blocker = stack.wait.as_ref().and_then(|wait| wait.blocker.as_ref());
                let blocker = blocker.filter(|blocker| blocker.resource == "file-lock");
                blocker.is_some_and(|it| it.owners.iter().map(|it| &it.pid).eq(&holders))
            });
        }
    }
}

#[test]
fn waiters_through_one_mount_name_the_holder_through_another() {
    let file = Shared::new(fixture!("locker"));
    for how in ["flock", "fcntl", "open"] {
        let holder = file.answered(how, 0, "locked");
        file.assert_held(&[&file.waiter(how), &file.waiter(how)], &[&holder]);
    }
}

#[test]
fn a_process_that_was_refused_the_lock_is_not_its_holder() {
    let file = Shared::new(fixture!("locker"));
    let holder = file.answered("flock", 0, "locked");
    let _refused = file.answered("try", 1, "refused");
    file.assert_held(&[&file.waiter("flock")], &[&holder]);
}

#[test]
fn each_holder_of_a_shared_lock_is_named_until_it_lets_go() {
    let file = Shared::new(fixture!("locker"));
    let [first, second] = [0, 1].map(|mount| file.answered("shared", mount, "locked"));
    let waiter = file.waiter("flock");
    file.assert_held(&[&waiter], &[&first, &second]);
    drop(first);
    file.assert_held(&[&waiter], &[&second]);
}
