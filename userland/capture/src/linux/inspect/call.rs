//! The system call that a thread waits in.

use sample_arch::Width;

/// The value of a plain glibc mutex that has waiters.
pub const CONTENDED: u32 = 2;

/// A system call in progress.
#[derive(Clone)]
pub struct Call {
    pub name: &'static str,
    pub arguments: [u64; 6],
    pub width: Width,
}

impl Call {
    pub fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    pub fn is_futex(&self) -> bool {
        matches!(self.name, "futex" | "futex_time64")
    }

    /// The address waited on, or 0.
    pub fn channel(&self) -> u64 {
        if self.is_futex() { self.arguments[0] } else { 0 }
    }

    /// Whether this can be a wait for a lock that was between owners when it was read.
    pub fn may_be_on_lock(&self) -> bool {
        self.is_futex() && matches!(self.int(2) as u32, CONTENDED | 3)
    }
}
