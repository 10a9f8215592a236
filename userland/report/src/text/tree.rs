//! Counted call trees and their frame lines.

use super::TextOptions;
use crate::{recursion, words::printable};
use rustc_hash::FxHashMap;
use sample_analysis::{Entry, FunctionId, Functions, Step, steps, total};
use sample_profile::{FrameId, Function, NameId, Profile, StackId};
use std::{
    cmp::Reverse,
    collections::BTreeSet,
    io::{self, Write},
};

/// The spaces before the count of a root.
const MARGIN: usize = 3;

/// What makes two frames one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Key {
    Frame(FrameId),
    /// A function or a marker, with a file and line if those are shown.
    Function(FunctionId, Option<(NameId, u32)>),
    Recursion,
}

struct Node {
    key: Key,
    count: u64,
    children: Vec<usize>,
}

pub(super) struct Trees<'a> {
    profile: &'a Profile,
    functions: &'a Functions<'a>,
    options: &'a TextOptions,
    /// Many threads share their frames, so each line is made once.
    lines: FxHashMap<Key, String>,
}

impl<'a> Trees<'a> {
    pub fn new(
        profile: &'a Profile,
        functions: &'a Functions<'a>,
        options: &'a TextOptions,
    ) -> Self {
        Self { profile, functions, options, lines: FxHashMap::default() }
    }

    /// The paths of a tree, without their counts.
    pub fn shape(&self, entries: &[Entry]) -> BTreeSet<Vec<Key>> {
        entries.iter().map(|entry| self.path(entry.stack)).collect()
    }

    pub fn write(&mut self, entries: &[Entry], out: &mut dyn Write) -> io::Result<()> {
        let mut nodes = self.build(entries);
        let least = self.options.min_percent * total(entries) as f64 / 100.0;
        let (mut pending, mut spaces) = (vec![(0, MARGIN - 1)], Vec::new());
        let mut last_count = (0, String::new());
        while let Some((node, indent)) = pending.pop() {
            let mut children = std::mem::take(&mut nodes[node].children);
            children.retain(|&child| nodes[child].count as f64 >= least);
            children.sort_unstable_by_key(|&child| (nodes[child].count, Reverse(nodes[child].key)));
            pending.extend(children.into_iter().map(|child| (child, indent + 1)));
            if node == 0 {
                continue;
            }
            let Node { key, count, .. } = nodes[node];
            if !self.lines.contains_key(&key) {
                self.lines.insert(key, self.line(key) + "\n");
            }
            spaces.resize(indent, b' ');
            out.write_all(&spaces)?;
            // A chain's frames share a count, and formatting is most of a line's cost.
            if count != last_count.0 {
                last_count = (count, format!("{count} "));
            }
            out.write_all(last_count.1.as_bytes())?;
            out.write_all(self.lines[&key].as_bytes())?;
        }
        Ok(())
    }

    /// The first node is the parent of the roots.
    fn build(&self, entries: &[Entry]) -> Vec<Node> {
        let node = |key| Node { key, count: 0, children: Vec::new() };
        let mut nodes = vec![node(Key::Function(FunctionId::NO_STACK, None))];
        let mut edges = FxHashMap::<(usize, Key), usize>::default();
        for entry in entries {
            let mut parent = 0;
            for key in self.path(entry.stack) {
                parent = *edges.entry((parent, key)).or_insert_with(|| {
                    let child = nodes.len();
                    nodes[parent].children.push(child);
                    nodes.push(node(key));
                    child
                });
                nodes[parent].count = nodes[parent].count.saturating_add(entry.count);
            }
        }
        nodes
    }

    /// A stack's keys, from the top of the tree down.
    fn path(&self, stack: StackId) -> Vec<Key> {
        let mut path = Vec::with_capacity(32);
        for step in steps(self.profile, stack) {
            match step {
                Step::Marker(marker) => path.push(Key::Function(marker, None)),
                Step::Frame(frame) if !self.options.by_function => path.push(Key::Frame(frame)),
                Step::Frame(frame) => {
                    let location = self.profile.frames[frame].location;
                    let mut sources = self.profile.locations[location].source.iter();
                    path.extend(self.functions.at(location).iter().rev().map(|&function| {
                        let source = sources.next().filter(|_| self.options.lines);
                        Key::Function(function, source.and_then(|s| Some((s.file?, s.line))))
                    }));
                }
            }
        }
        path.reverse();
        let function = |key| match key {
            Key::Frame(frame) => Some(self.functions.at(self.profile.frames[frame].location)[0]),
            Key::Function(function, _) => Some(function),
            Key::Recursion => None,
        };
        recursion::fold(&mut path, function, Key::Recursion);
        if self.options.inverted {
            path.reverse();
        }
        path
    }

    fn line(&self, key: Key) -> String {
        match key {
            Key::Frame(frame) => self.frame_line(frame),
            Key::Recursion => recursion::MARK.into(),
            Key::Function(function, source) => {
                let function = &self.functions[function];
                let file = function.image.map(|image| printable(&self.profile.images[image].path));
                let file = file.map(|file| format!(" ({file})")).unwrap_or_default();
                format!("{}{file}{}", function.name, self.at(source))
            }
        }
    }

    fn frame_line(&self, frame: FrameId) -> String {
        let (profile, frame) = (self.profile, self.profile.frames[frame]);
        let location = &profile.locations[frame.location];
        let functions = self.functions.at(frame.location);
        let file =
            printable(location.image.map_or("[unknown]", |image| &profile.images[image].path));
        let mut line = format!("{:#x} ({file} + {})", frame.address, location.offset);
        let symbol = match location.function {
            Function::Named { name, offset } => Some((printable(&profile.names[name]), offset)),
            Function::Unnamed { start } => Some((
                self.functions[functions[0]].name.clone(),
                location.offset.saturating_sub(start),
            )),
            Function::Unknown => None,
        };
        if let Some((name, offset)) = symbol.filter(|_| self.options.symbols) {
            line += &format!(" ({file}:{name} + {offset})");
        }
        if self.options.lines {
            for (depth, (source, &function)) in
                location.source.iter().rev().zip(functions).enumerate()
            {
                if depth > 0 {
                    line += &format!(", inlined {}", self.functions[function].name);
                }
                line += &self.at(source.file.map(|file| (file, source.line)));
            }
        }
        line
    }

    fn at(&self, source: Option<(NameId, u32)>) -> String {
        match source {
            None => String::new(),
            Some((file, 0)) => format!(" at {}", printable(&self.profile.names[file])),
            Some((file, line)) => format!(" at {}:{line}", printable(&self.profile.names[file])),
        }
    }
}
