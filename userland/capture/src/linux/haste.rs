//! Getting the collector a CPU as soon as it wakes. The later that it looks at a waiting thread,
//! the likelier it is that the thread has woken.

use super::host;

/// A thread that has worked for this many nanoseconds with hardly a sleep gives way to others.
const LONGEST_SPRINT: u64 = 20_000_000;
const SHORTEST_REST: u64 = 200_000;

/// The first version of the kernel's `struct sched_attr`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Attributes {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    runtime: u64,
    deadline: u64,
    period: u64,
}

impl Attributes {
    const SIZE: u32 = size_of::<Self>() as u32;

    fn of_this_thread() -> Self {
        let mut found = Self::default();
        // SAFETY: the kernel writes at most `SIZE` bytes of `found`.
        unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut found, Self::SIZE, 0) };
        found
    }

    /// A short slice needs no privilege.
    fn fair(nice: i32) -> Self {
        Self { nice, runtime: 100_000, ..Self::default() }
    }

    /// The lowest real-time priority. Niceness counts for nothing against another control group.
    fn real_time() -> Self {
        Self { policy: libc::SCHED_FIFO as u32, priority: 1, ..Self::default() }
    }

    fn apply(self) -> bool {
        let flags = libc::SCHED_FLAG_RESET_ON_FORK as u64;
        let attributes = Self { size: Self::SIZE, flags, ..self };
        // SAFETY: the kernel reads `SIZE` bytes of `attributes`.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) == 0 }
    }
}

/// The scheduling of the thread that made this.
pub struct Haste {
    may_sprint: bool,
    sprints_since: Option<u64>,
}

impl Haste {
    pub fn new() -> Self {
        let given = Attributes::of_this_thread();
        // A user who has made sample nicer, or chosen its policy, means it.
        let is_fair = given.policy == libc::SCHED_OTHER as u32;
        let may_sprint = is_fair && given.nice <= 0 && Attributes::fair(-20).apply();
        if is_fair && !may_sprint {
            Attributes::fair(given.nice).apply();
        }
        Self { may_sprint, sprints_since: None }
    }

    /// Call this between pieces of work, so that a flood of it holds no CPU to itself.
    pub fn pace(&mut self) {
        if self.sprints_since.take_if(|since| host::now() - *since > LONGEST_SPRINT).is_some() {
            Attributes::fair(-20).apply();
        }
    }

    pub fn rest(&mut self, sleep: impl FnOnce()) {
        let before = host::now();
        sleep();
        let now = host::now();
        if self.may_sprint && now - before >= SHORTEST_REST {
            self.may_sprint = self.sprints_since.is_some() || Attributes::real_time().apply();
            self.sprints_since = self.may_sprint.then_some(now);
        }
    }
}
