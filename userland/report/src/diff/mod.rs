//! What grew and what shrank between two profiles.

mod text;

use crate::words;
use rustc_hash::FxHashMap;
use sample_analysis::{FunctionId, Functions, Selection};
use std::io::{self, Write};

/// Two selections, matched by the names of their functions, so that builds and load addresses
/// may differ.
///
/// Its weights are seconds of thread time in each second of a run: 1.0 is one thread, all the
/// time. That makes runs of different lengths and rates comparable.
#[derive(Debug)]
pub struct Comparison {
    /// Before, then after, here and in every other pair.
    pub(crate) sides: [Side; 2],
    pub(crate) names: Vec<Name>,
    /// In the order of their paths.
    pub(crate) stacks: Vec<ComparedStack>,
}

#[derive(Debug)]
pub(crate) struct Side {
    /// What to call it: printable.
    pub title: String,
    pub duration_ns: u64,
    pub samples: u64,
    /// The sum of its weights.
    pub weight: f64,
}

/// A process or a function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Name {
    /// Printable.
    pub text: String,
    pub is_kernel: bool,
}

#[derive(Debug)]
pub(crate) struct ComparedStack {
    /// Indexes of names: the process, then at least one function, root first.
    pub path: Vec<u32>,
    pub weights: [f64; 2],
}

impl Comparison {
    /// Compares two selections, each with a title such as its file's name.
    pub fn new(before: (&str, &Selection<'_>), after: (&str, &Selection<'_>)) -> Self {
        let mut names = Vec::new();
        let mut ids = FxHashMap::default();
        let mut intern = |text: &str, is_kernel| {
            *ids.entry(Name { text: text.to_owned(), is_kernel }).or_insert_with_key(|name| {
                names.push(name.clone());
                names.len() as u32 - 1
            })
        };
        // Two builds of one program often have two names.
        let one_program = match (only_name(before.1), only_name(after.1)) {
            (Some(old), Some(new)) if old != new => Some(format!("{old} \u{2192} {new}")),
            _ => None,
        };
        let mut stacks = FxHashMap::<Vec<u32>, [f64; 2]>::default();
        let mut path = Vec::<FunctionId>::new();
        let sides = [(0, before), (1, after)].map(|(side, (title, selection))| {
            let functions = Functions::new(selection.profile);
            let ids = Vec::from_iter(functions.rows().iter().map(|f| intern(&f.name, f.is_kernel)));
            let mut sum = 0.0;
            for (process, entries) in selection.processes() {
                let name = words::process_name(process);
                let root = intern(one_program.as_deref().unwrap_or(&name), false);
                for entry in entries {
                    functions.of_stack(entry.stack, &mut path);
                    let key = [root].into_iter().chain(path.iter().map(|f| ids[f.index()]));
                    let weight =
                        selection.time_of(entry) as f64 / selection.duration_ns().max(1) as f64;
                    stacks.entry(key.collect()).or_default()[side] += weight;
                    sum += weight;
                }
            }
            Side {
                title: words::printable(title).into_owned(),
                duration_ns: selection.duration_ns(),
                samples: selection.total(),
                weight: sum,
            }
        });
        let mut stacks = Vec::from_iter(
            stacks.into_iter().map(|(path, weights)| ComparedStack { path, weights }),
        );
        stacks.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Self { sides, names, stacks }
    }

    /// Writes the functions that grew and shrank the most.
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        text::write(self, out)
    }
}

/// The name of the selection's processes, if they all have the same.
fn only_name(selection: &Selection<'_>) -> Option<String> {
    let mut names = selection.processes().map(|(process, _)| words::process_name(process));
    let first = names.next()?;
    names.all(|name| name == first).then(|| first.into_owned())
}
