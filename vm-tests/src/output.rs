//! What a program printed.

use std::process::ExitStatus;

/// A program's exit status and output.
#[derive(Clone, Debug)]
pub struct Output {
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Panics unless the program exited with `code`.
    #[track_caller]
    pub fn exits_with(self, code: i32) -> Self {
        let Self { status, stdout, stderr } = &self;
        assert_eq!(status.code(), Some(code), "{status}\nstdout: {stdout}\nstderr: {stderr}");
        self
    }

    /// Panics unless the program succeeded.
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits_with(0)
    }

    /// Panics unless standard error has `text`, in any letter case.
    #[track_caller]
    pub fn assert_says(&self, text: &str) {
        let found = self.stderr.to_lowercase().contains(&text.to_lowercase());
        assert!(found, "no {text:?} on standard error: {}", self.stderr);
    }

    /// The number in the first `KEY=NUMBER` on standard output.
    #[track_caller]
    pub fn fact(&self, key: &str) -> u64 {
        fact(&self.stdout, key)
    }

    /// The numbers in every `KEY=NUMBER` on standard output.
    pub fn facts(&self, key: &str) -> Vec<u64> {
        facts(&self.stdout, key)
    }
}

pub(crate) fn facts(text: &str, key: &str) -> Vec<u64> {
    let value = |word: &str| word.strip_prefix(key)?.strip_prefix('=')?.parse().ok();
    text.split_whitespace().filter_map(value).collect()
}

#[track_caller]
pub(crate) fn fact(text: &str, key: &str) -> u64 {
    match facts(text, key).first() {
        Some(&value) => value,
        None => panic!("no {key}=NUMBER in: {text}"),
    }
}
