//! The folded report.

/// Lines of `PROCESS;frame;...;leaf COUNT`.
#[derive(Debug)]
pub struct Folded {
    /// Each line's process and frames, and its count.
    pub lines: Vec<(Vec<String>, u64)>,
}

impl Folded {
    /// Panics on a line that has another form.
    #[track_caller]
    pub fn parse(report: &str) -> Self {
        let line = |line: &str| {
            let (stack, count) = line.rsplit_once(' ')?;
            Some((stack.split(';').map(String::from).collect(), count.parse().ok()?))
        };
        let lines = report.lines().map(line).collect::<Option<_>>();
        Self { lines: lines.unwrap_or_else(|| panic!("not a folded report:\n{report}")) }
    }

    /// The sum of all counts.
    pub fn total(&self) -> u64 {
        self.lines.iter().map(|(_, count)| count).sum()
    }

    /// The sum over the lines that have these frames in a row.
    pub fn count(&self, chain: &[&str]) -> u64 {
        let matching = self.lines.iter().filter(|(frames, _)| has_run(frames, chain));
        matching.map(|(_, count)| count).sum()
    }
}

pub(crate) fn has_run(names: &[impl AsRef<str>], chain: &[&str]) -> bool {
    names.windows(chain.len()).any(|run| run.iter().map(AsRef::as_ref).eq(chain.iter().copied()))
}
