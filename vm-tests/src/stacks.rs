//! Questions about the stacks of a run.

use crate::{
    folded::has_run,
    json::{Frame, Wait},
};
use std::{collections::BTreeMap, fmt};

/// One distinct stack of one thread.
#[derive(Clone, Debug)]
pub struct Stack {
    /// The process's index in the report. Each exec, and each reuse of a pid, has its own.
    pub lifetime: usize,
    /// The process's name.
    pub process: String,
    /// The process id.
    pub pid: u32,
    /// The thread id.
    pub tid: u32,
    /// How many samples have this stack.
    pub count: u64,
    /// `running`, `runnable`, `sleeping` and so on.
    pub state: String,
    /// User frames, root first.
    pub user: Vec<Frame>,
    /// Kernel frames, root first.
    pub kernel: Vec<Frame>,
    /// Why the user frames end early.
    pub truncated: Option<String>,
    /// Whether the kernel frames end early.
    pub kernel_truncated: bool,
    /// What the thread waits for.
    pub wait: Option<Wait>,
}

impl Stack {
    /// The functions of the user frames, root first.
    pub fn names(&self) -> Vec<&str> {
        self.user.iter().map(|frame| frame.function.as_str()).collect()
    }

    /// The functions of the kernel frames, root first.
    pub fn kernel_names(&self) -> Vec<&str> {
        self.kernel.iter().map(|frame| frame.function.as_str()).collect()
    }

    /// Whether these user functions come in a row.
    pub fn has(&self, chain: &[&str]) -> bool {
        has_run(&self.names(), chain)
    }

    /// Whether these kernel functions come in a row.
    pub fn has_kernel(&self, chain: &[&str]) -> bool {
        has_run(&self.kernel_names(), chain)
    }

    /// Whether the user frames end with these functions.
    pub fn ends_with(&self, chain: &[&str]) -> bool {
        self.names().ends_with(chain)
    }

    /// Whether the user frames reach their root.
    pub fn is_whole(&self) -> bool {
        self.truncated.is_none() && !self.user.is_empty()
    }

    /// Whether the thread ended before a tick, or waited for a CPU and ran again before its stack
    /// could be read, or without root left its CPU before the tick. Only Linux has such samples.
    pub fn was_outrun(&self) -> bool {
        // With no stack at all, a return address in a register still gives one caller.
        let most_frames = if self.truncated.as_deref() == Some("unreadable") { 2 } else { 1 };
        let bare = self.truncated.is_some() && self.user.len() <= most_frames;
        let no_tick = self.truncated.as_deref() == Some("no-tick");
        let left_early = self.state == "running"
            && self.truncated.as_deref() == Some("no-user-state")
            && !crate::is_root();
        cfg!(target_os = "linux") && (no_tick || left_early || (self.state == "runnable" && bare))
    }

    /// The outermost user frame of a function.
    pub fn frame(&self, function: &str) -> Option<&Frame> {
        self.user.iter().find(|frame| frame.function == function)
    }

    /// The source line of the outermost user frame of a function.
    pub fn line(&self, function: &str) -> Option<u32> {
        self.frame(function)?.source.last()?.line
    }
}

/// Stacks, with their counts. A failed assertion shows them.
#[derive(Clone)]
pub struct Stacks {
    stacks: Vec<Stack>,
    accounting: String,
}

impl Stacks {
    /// A share of fewer samples than this shows nothing.
    const FEWEST: u64 = 5;

    pub(crate) fn new(stacks: Vec<Stack>, accounting: String) -> Self {
        Self { stacks, accounting }
    }

    /// Each distinct stack.
    pub fn iter(&self) -> impl Iterator<Item = &Stack> {
        self.stacks.iter()
    }

    /// Those that pass a test.
    pub fn only(&self, test: impl Fn(&Stack) -> bool) -> Self {
        let stacks = self.iter().filter(|stack| test(stack)).cloned().collect();
        Self::new(stacks, self.accounting.clone())
    }

    /// Those of one thread.
    pub fn of_thread(&self, tid: u64) -> Self {
        self.only(|stack| u64::from(stack.tid) == tid)
    }

    /// Those taken on a CPU.
    pub fn running(&self) -> Self {
        self.only(|stack| stack.state == "running")
    }

    /// The number of samples.
    pub fn total(&self) -> u64 {
        self.count(|_| true)
    }

    /// The number of samples that pass a test.
    pub fn count(&self, test: impl Fn(&Stack) -> bool) -> u64 {
        self.iter().filter(|stack| test(stack)).map(|stack| stack.count).sum()
    }

    /// Panics unless there are samples, and at least `percent` of them pass the test.
    #[track_caller]
    pub fn assert_share(&self, percent: u64, what: &str, test: impl Fn(&Stack) -> bool) {
        let (passed, total) = (self.count(test), self.total());
        assert!(total >= Self::FEWEST, "{what}: only {total} samples\n{self}");
        assert!(passed * 100 >= total * percent, "{what}: {passed} of {total} samples\n{self}");
    }

    /// Like [`Self::assert_share`], and shows the figure.
    #[track_caller]
    pub fn measure_share(&self, percent: u64, what: &str, test: impl Fn(&Stack) -> bool) {
        crate::measured(&format!("{what}: {} of {} samples", self.count(&test), self.total()));
        self.assert_share(percent, what, test);
    }

    /// Panics unless there are samples, and all of them pass the test.
    #[track_caller]
    pub fn assert_all(&self, what: &str, test: impl Fn(&Stack) -> bool) {
        self.assert_share(100, what, test);
    }

    /// Panics unless there are samples, and none of them has this user function.
    #[track_caller]
    pub fn assert_never(&self, function: &str) {
        self.assert_all(&format!("no {function}"), |stack| !stack.has(&[function]));
    }
}

/// The stacks of several runs together.
impl FromIterator<Self> for Stacks {
    fn from_iter<I: IntoIterator<Item = Self>>(runs: I) -> Self {
        let (stacks, accounts): (Vec<_>, Vec<_>) =
            runs.into_iter().map(|run| (run.stacks, run.accounting)).unzip();
        Self::new(stacks.concat(), accounts.join("\n"))
    }
}

impl fmt::Display for Stacks {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut counts = BTreeMap::<String, u64>::new();
        for stack in self.iter() {
            let mut names: Vec<_> = stack.user.iter().map(with_line).collect();
            if names.len() > 24 {
                names.splice(12..names.len() - 12, [format!("({} more)", names.len() - 24)]);
            }
            let Stack { process, pid, tid, state, .. } = stack;
            let cut = stack.truncated.as_ref().map_or(String::new(), |why| format!("[{why}] "));
            let mut line = format!("{process} {pid}/{tid} {state}: {cut}{}", names.join(";"));
            if !stack.kernel.is_empty() {
                line += &format!(" | {}", stack.kernel_names().join(";"));
            }
            if let Some(blocker) = stack.wait.as_ref().and_then(|wait| wait.blocker.as_ref()) {
                line += &format!(" | {blocker:?}");
            }
            *counts.entry(line).or_default() += stack.count;
        }
        let mut lines: Vec<_> = counts.into_iter().map(|(line, count)| (count, line)).collect();
        lines.sort_by(|left, right| right.cmp(left));
        for (count, line) in lines.iter().take(40) {
            writeln!(out, "{count:6} {line}")?;
        }
        out.write_str(&self.accounting)
    }
}

fn with_line(frame: &Frame) -> String {
    match frame.source.last().and_then(|source| source.line) {
        Some(line) => format!("{}:{line}", frame.function),
        None => frame.function.clone(),
    }
}
