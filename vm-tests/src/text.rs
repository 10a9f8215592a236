//! The text report, read as a script would read it.

use crate::folded::has_run;

/// A text report.
#[derive(Debug)]
pub struct Report {
    /// All of it.
    pub text: String,
    /// Its processes.
    pub processes: Vec<Process>,
}

/// A `Process PID (NAME, pathname PATH):` section.
#[derive(Debug, Default)]
pub struct Process {
    /// The process id.
    pub pid: u32,
    /// What is in the parentheses.
    pub title: String,
    /// The number in `N samples`.
    pub samples: u64,
    /// Its threads.
    pub threads: Vec<Thread>,
    /// The start, end and path of each mapped file.
    pub mapped_files: Vec<(u64, u64, String)>,
}

/// A `Thread ID TID` section.
#[derive(Debug)]
pub struct Thread {
    /// The thread id.
    pub tid: u32,
    /// Its call tree, in the report's order.
    pub frames: Vec<Frame>,
}

/// A line `COUNT 0xADDRESS (FILE + OFFSET) (FILE:SYMBOL + OFFSET)`, or `COUNT [MARK]`.
#[derive(Debug, Default, PartialEq)]
pub struct Frame {
    /// How far the line is indented, less the indent of the thread's roots.
    pub depth: usize,
    /// The count.
    pub count: u64,
    /// The address, or 0 for a mark.
    pub address: u64,
    /// The file and the offset in it.
    pub file: Option<(String, u64)>,
    /// The symbol or the mark, or nothing.
    pub symbol: String,
}

impl Report {
    /// Lines that are not in the documented layout, such as the summary, are passed over.
    pub fn parse(text: &str) -> Self {
        let mut processes: Vec<Process> = Vec::new();
        for line in text.lines() {
            if let Some(process) = process_heading(line) {
                processes.push(process);
            } else if let Some(process) = processes.last_mut() {
                process.read(line);
            }
        }
        for thread in processes.iter_mut().flat_map(|process| &mut process.threads) {
            let indent = thread.frames.first().map_or(0, |root| root.depth);
            thread.frames.iter_mut().for_each(|frame| frame.depth -= indent);
        }
        Self { text: text.into(), processes }
    }

    /// The section of a process, which must be there.
    #[track_caller]
    pub fn process(&self, pid: u32) -> &Process {
        let found = self.processes.iter().find(|process| process.pid == pid);
        found.unwrap_or_else(|| panic!("no process {pid} in:\n{}", self.text))
    }

    /// From the first line that begins with `start`, up to the next empty line.
    pub fn paragraph(&self, start: &str) -> Option<String> {
        let lines = self.text.lines().skip_while(|line| !line.starts_with(start));
        let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }
}

impl Process {
    fn read(&mut self, line: &str) {
        if let Some(count) = line.strip_suffix(" samples").and_then(|count| count.parse().ok()) {
            self.samples = count;
        } else if let Some(tid) = line.strip_prefix("Thread ID ").and_then(|tid| tid.parse().ok()) {
            self.threads.push(Thread { tid, frames: Vec::new() });
        } else if let Some(file) = mapped_file(line) {
            self.mapped_files.push(file);
        } else if let (Some(frame), Some(thread)) = (frame(line), self.threads.last_mut()) {
            thread.frames.push(frame);
        }
    }
}

impl Thread {
    /// The sum of its roots.
    pub fn total(&self) -> u64 {
        self.frames.iter().filter(|frame| frame.depth == 0).map(|frame| frame.count).sum()
    }

    /// Each path from a root to a frame, with the samples that end at that frame.
    pub fn paths(&self) -> Vec<(Vec<&Frame>, u64)> {
        let mut path = Vec::new();
        let mut paths = Vec::new();
        for (at, frame) in self.frames.iter().enumerate() {
            assert!(frame.depth <= path.len(), "{frame:?} skips a level");
            path.truncate(frame.depth);
            path.push(frame);
            let below = self.frames[at + 1..].iter().take_while(|next| next.depth > frame.depth);
            let children = below.filter(|next| next.depth == frame.depth + 1);
            let own = frame.count.checked_sub(children.map(|child| child.count).sum());
            paths.push((path.clone(), own.expect("children weigh no more than their parent")));
        }
        paths.retain(|&(_, count)| count > 0);
        paths
    }

    /// The samples whose path has these symbols in a row.
    pub fn count(&self, chain: &[&str]) -> u64 {
        let matches = |path: &[&Frame]| {
            has_run(&path.iter().map(|frame| &frame.symbol).collect::<Vec<_>>(), chain)
        };
        self.paths().iter().filter(|(path, _)| matches(path)).map(|(_, count)| count).sum()
    }
}

fn process_heading(line: &str) -> Option<Process> {
    let (pid, title) = line.strip_prefix("Process ")?.strip_suffix("):")?.split_once(" (")?;
    Some(Process { pid: pid.parse().ok()?, title: title.into(), ..Process::default() })
}

fn mapped_file(line: &str) -> Option<(u64, u64, String)> {
    let mut fields = line.strip_prefix('\t')?.splitn(3, '\t');
    Some((hex(fields.next()?)?, hex(fields.next()?)?, fields.next()?.into()))
}

fn frame(line: &str) -> Option<Frame> {
    let (count, rest) = line.trim_start().split_once(' ')?;
    let depth = line.len() - line.trim_start().len();
    let mut frame = Frame { depth, count: count.parse().ok()?, ..Frame::default() };
    if rest.starts_with('[') {
        return Some(Frame { symbol: rest.into(), ..frame });
    }
    let (address, rest) = rest.split_once(" (").unwrap_or((rest, ""));
    frame.address = hex(address)?;
    if let Some((file, rest)) = rest.split_once(" + ") {
        let (offset, rest) = rest.split_once(')')?;
        frame.file = Some((file.into(), offset.parse().ok()?));
        if let Some(named) = rest.strip_prefix(&format!(" ({file}:")) {
            frame.symbol = named.rsplit_once(" + ")?.0.into();
        }
    }
    Some(frame)
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_gives_its_paths_and_their_own_counts() {
        let report = Report::parse(
            "Process 8 (a, pathname /a):\n9 samples\n\nThread ID 80\n  running\n\
             \x20  7 0x10 (/a + 16) (/a:main + 1)\n\
             \x20   4 0x20 (/a + 32) (/a:operator + (int) + 2)\n\
             \x20  2 [truncated]\n\
             \x20   2 0x30 (/a + 48)\n\n\
             Mapped Files:\n\tStart\tEnd\tFile\n\t0x0\t0x1000\t/a\n",
        );
        let process = report.process(8);
        let thread = &process.threads[0];
        assert_eq!((process.samples, thread.tid, thread.total()), (9, 80, 9));
        assert_eq!(thread.count(&["main"]), 7);
        assert_eq!(thread.count(&["main", "operator + (int)"]), 4);
        assert_eq!(thread.count(&["[truncated]", ""]), 2);
        assert_eq!(process.mapped_files, [(0, 0x1000, "/a".into())]);
    }
}
