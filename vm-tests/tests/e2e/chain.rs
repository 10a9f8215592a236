//! What the tests know about the `chain` fixtures.

use sample_vm_tests::{Case, Program, Stack, Stacks};

pub const SOURCE: &str = include_str!("../../fixtures/programs/chain.c");

/// The calls from `main` to the function that spins or sleeps.
pub const CALLS: [&str; 4] = ["main", "outer", "middle", "inner"];

/// The line of a source file that has the comment `/* @MARK */`.
pub fn line_of(source: &str, mark: &str) -> Option<u32> {
    let comment = format!("/* @{mark} */");
    let index = source.lines().position(|line| line.contains(&comment)).expect("a marked line");
    Some(index as u32 + 1)
}

/// Starts a `chain` with `spin` or `sleep` and its other arguments, and waits until it does that.
pub fn start(case: &Case, program: &str, arguments: &[&str]) -> Program {
    let program = case.start(program, arguments);
    if arguments[0] == "sleep" { program.asleep() } else { program.spinning() }
}

/// Half a second of a `chain`.
pub fn stacks(case: &Case, program: &str, arguments: &[&str]) -> Stacks {
    case.stacks_of(&start(case, program, arguments), 50)
}

/// Whether a stack is all of the true one: from `_start`, through the C library or Rust's, to
/// `calls`, and from there only into those libraries again.
pub fn is_true(stack: &Stack, calls: &[&str]) -> bool {
    let names = stack.names();
    let Some(at) = names.windows(calls.len()).position(|run| run == calls) else { return false };
    let (above, below) = (&stack.user[..at], &stack.user[at + calls.len()..]);
    let is_runtime = |frame: &sample_vm_tests::json::Frame| {
        let library = frame.image.as_deref().and_then(|path| path.rsplit('/').next());
        ["libc.so", "libsys.so", "libthr.so", "libpthread"]
            .iter()
            .any(|name| library.is_some_and(|library| library.starts_with(name)))
            || ["std::", "core::", "__libc_start"].iter().any(|name| frame.function.contains(name))
    };
    stack.is_whole()
        && names[0] == "_start"
        && above[1..].iter().all(|frame| is_runtime(frame) || frame.function == "main")
        && below.iter().all(is_runtime)
}

/// Whether a stack is the true one of `chain spin`.
pub fn is_spinning(stack: &Stack) -> bool {
    is_true(stack, &[&CALLS[..], &["spin"]].concat()) && stack.ends_with(&["spin"])
}

/// Whether the frames of `chain spin` have the lines of its calls.
pub fn has_lines(stack: &Stack) -> bool {
    let right = |function: &&str| stack.line(function) == line_of(SOURCE, function);
    CALLS.iter().chain(&["spin"]).all(right)
}
