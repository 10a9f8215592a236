//! What is said of a thread: its CPU's mode, the end of its stack, and its jail.

use serde::{Deserialize, Serialize};

/// The name of the one thread of each of `sample`'s worker processes. They take the waits for
/// stuck storage that `sample` itself must not, so their waits are no findings.
pub const WORKER_THREAD: &str = "sample-worker";
/// The name of a thread that every recording `sample` has. It tells that process from those sampled.
pub const NAMING_THREAD: &str = "sample-naming";

named_enum! {
    /// What a CPU was doing.
    CpuMode {
        /// Running user code.
        User = "user",
        /// Running kernel code.
        System = "system",
        /// Handling an interrupt.
        Interrupt = "interrupt",
        /// Nothing.
        Idle = "idle",
    }
}

named_enum! {
    /// Why a user stack ends before its root.
    Truncation {
        /// The stack is larger than the limit on copied bytes.
        StackLimit = "stack-limit",
        /// A part of the stack was not in memory, or lies elsewhere, as below an alternate stack.
        Unreadable = "unreadable",
        /// Neither an unwind table nor a frame pointer leads on.
        NoUnwindInfo = "no-unwind-info",
        /// The next step needs a register that was not captured.
        MissingRegister = "missing-register",
        /// The next frame made no sense: no progress, or an address outside all code.
        BadFrame = "bad-frame",
        /// There are more frames than the unwinder or a profile allows.
        DepthLimit = "depth-limit",
        /// The thread's user registers could not be read, so there are no user frames at all.
        NoUserState = "no-user-state",
        /// The thread ran, but no timer fired in it, so there are no frames at all.
        NoTick = "no-tick",
    }
}

/// A FreeBSD jail.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Jail {
    /// Its number.
    pub id: u32,
    /// Its name.
    pub name: String,
}
