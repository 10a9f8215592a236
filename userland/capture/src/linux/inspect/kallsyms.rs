//! Turns the names in a thread's `stack` file back into addresses, which that file hides.

use crate::linux::procfs::hex;
use rustc_hash::FxBuildHasher;
use sample_arch::CodeAddress;
use std::{
    fs::File,
    hash::BuildHasher,
    io::{BufRead, BufReader},
    ops::Range,
};

/// The most frames that a `stack` file lists.
const MOST_FRAMES: usize = 64;

/// The kernel's functions, sorted by a hash of their names.
#[derive(Default)]
pub struct Addresses(Vec<Function>);

struct Function {
    name: u64,
    start: u64,
    size: u64,
}

/// A function that tells how an interrupt came to wake a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landmark {
    /// It runs the timers that are due.
    Timer,
    /// It receives the packets that no device brought.
    Backlog,
    /// It sends a packet.
    Send,
}

#[derive(Default)]
pub struct Landmarks(Vec<(Range<u64>, Landmark)>);

impl Landmarks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn at(&self, return_address: u64) -> Option<Landmark> {
        let found = self.0.iter().find(|(range, _)| range.contains(&return_address));
        found.map(|&(_, landmark)| landmark)
    }
}

impl Addresses {
    pub fn landmarks(&self) -> Landmarks {
        let named = [
            ("hrtimer_wakeup", Landmark::Timer),
            ("__hrtimer_run_queues", Landmark::Timer),
            ("call_timer_fn", Landmark::Timer),
            ("process_backlog", Landmark::Backlog),
            ("__dev_queue_xmit", Landmark::Send),
        ];
        let ranges = named.into_iter().flat_map(|(name, landmark)| {
            self.named(name, None).map(move |it| (it.start..it.start + it.size, landmark))
        });
        Landmarks(ranges.collect())
    }

    fn named(&self, name: &str, module: Option<&str>) -> impl Iterator<Item = &Function> + use<'_> {
        let name = FxBuildHasher.hash_one((name, module));
        let first = self.0.partition_point(|function| function.name < name);
        self.0[first..].iter().take_while(move |function| function.name == name)
    }

    pub fn load() -> Self {
        let file = File::open("/proc/kallsyms");
        file.map(|file| Self::parse(BufReader::new(file))).unwrap_or_default()
    }

    fn parse(mut list: impl BufRead) -> Self {
        let (mut functions, mut line) = (Vec::new(), String::new());
        while list.read_line(&mut line).is_ok_and(|length| length > 0) {
            let mut columns = line.split_ascii_whitespace();
            if let (Some(start @ 1..), Some("t" | "T" | "w" | "W"), Some(name)) =
                (columns.next().and_then(hex), columns.next(), columns.next())
            {
                let name = FxBuildHasher.hash_one((name, columns.next()));
                functions.push(Function { name, start, size: 0 });
            }
            line.clear();
        }
        functions.sort_by_key(|function| function.start);
        let (mut start, mut end) = (u64::MAX, u64::MAX);
        for function in functions.iter_mut().rev() {
            if function.start != start {
                (start, end) = (function.start, start);
            }
            function.size = end - start;
        }
        functions.sort_unstable_by_key(|function| function.name);
        Self(functions)
    }

    /// The frames of a `stack` file, and whether they end early.
    pub fn frames(&self, stack: &str) -> (Vec<CodeAddress>, bool) {
        let frames: Vec<_> = stack.lines().map_while(|line| self.frame(line)).collect();
        let is_cut = frames.len() == MOST_FRAMES || frames.len() < stack.lines().count();
        (frames, is_cut && !self.0.is_empty())
    }

    /// Reads a line such as `[<0>] nfs_wait+0x1c/0x60 [nfs]`.
    fn frame(&self, line: &str) -> Option<CodeAddress> {
        let mut columns = line.split_ascii_whitespace().skip(1);
        let frame = columns.next()?;
        let Some((name, place)) = frame.rsplit_once('+') else {
            return hex(frame).map(CodeAddress::Return);
        };
        let (offset, size) = place.split_once('/')?;
        let (namesakes, size) = (self.named(name, columns.next()), hex(size)?);
        // Static functions can share a name. Their sizes tell them apart.
        let function = namesakes.min_by_key(|function| function.size.abs_diff(size))?;
        Some(CodeAddress::Return(function.start.checked_add(hex(offset)?)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = "1000 T read\n1100 t show\n1120 t show\n1200 T end\n9000 t show\t[nfs]\n";

    #[test]
    fn namesakes_are_told_apart_by_size_and_module() {
        let stack = "[<0>] show+0x8/0xe0\n[<0>] show+0x4/0x20\n[<0>] show+0x1/0x20 [nfs]\n";
        let (frames, is_cut) = Addresses::parse(LIST.as_bytes()).frames(stack);
        assert_eq!(frames, [0x1128, 0x1104, 0x9001].map(CodeAddress::Return));
        assert!(!is_cut);
    }

    #[test]
    fn an_unknown_name_cuts_the_stack() {
        let stack = "[<0>] read+0x8/0x100\n[<0>] new+0x4/0x20 [late]\n[<0>] end+0x1/0x20\n";
        let frames = Addresses::parse(LIST.as_bytes()).frames(stack);
        assert_eq!(frames, (vec![CodeAddress::Return(0x1008)], true));
    }
}
