//! What the end-to-end tests share. They run the real `sample` on programs with known stacks, and
//! are the same on a Linux host and in a FreeBSD guest.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `SAMPLE_BIN` | The `sample` to test. By default this package's on Linux, else the `PATH`'s. |
//! | `SAMPLE_FIXTURES` | A folder of fixtures that are built already. |
//! | `SAMPLE_NO_SKIP` | Makes a test fail where it would skip. |

mod case;
pub mod folded;
pub mod json;
mod notes;
mod output;
mod process;
mod program;
mod stacks;
mod stolen;
pub mod text;

pub use case::{Case, Recording, find_fixture, sample_command};
pub use notes::{is_root, measured, skip, wait_until};
pub use output::Output;
pub use program::Program;
pub use stacks::{Stack, Stacks};
pub use stolen::with_stolen_time;

/// The path of a fixture. If it cannot be built here, skips and returns from the caller.
#[macro_export]
macro_rules! fixture {
    ($name:expr) => {
        match $crate::find_fixture($name) {
            Some(path) => path,
            None => return,
        }
    };
}

/// Unless the condition holds, skips with what is needed and returns from the caller.
#[macro_export]
macro_rules! require {
    ($condition:expr, $needs:expr) => {
        if !$condition {
            return $crate::skip($needs);
        }
    };
}
