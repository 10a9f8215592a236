//! What grew and what shrank between two profiles.

mod change;
mod text;

pub(crate) use change::{Basis, Change};

use crate::{findings::Teller, phrases, words};
use rustc_hash::FxHashMap;
use sample_analysis::{FunctionId, Functions, Need, Part, Selection};
use std::{
    collections::BTreeMap,
    io::{self, Write},
};

/// Two selections, matched by the names of their functions, so that builds and load addresses
/// may differ.
#[derive(Debug)]
pub struct Comparison {
    /// Before, then after.
    pub(crate) sides: [Side; 2],
    pub(crate) basis: Basis,
    pub(crate) names: Vec<Name>,
    /// In the order of their paths.
    pub(crate) stacks: Vec<ComparedStack>,
    /// By place and object, in words.
    waits: BTreeMap<String, ComparedWait>,
}

#[derive(Debug)]
pub(crate) struct Side {
    /// What to call it: printable.
    pub title: String,
    pub duration_ns: u64,
    pub samples: u64,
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
    pub change: Change,
}

#[derive(Debug, Default)]
struct ComparedWait {
    change: Change,
    /// Whether it holds up work in either run.
    matters: bool,
}

impl Comparison {
    /// Compares two selections, each with a title such as its file's name.
    pub fn new(before: (&str, &Selection<'_>), after: (&str, &Selection<'_>)) -> Self {
        let basis = Basis::of([before.1, after.1]);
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
        let (mut stacks, mut waits) = (FxHashMap::<Vec<u32>, Change>::default(), BTreeMap::new());
        let mut path = Vec::<FunctionId>::new();
        let sides = [(0, before), (1, after)].map(|(side, (title, selection))| {
            let functions = Functions::new(selection.profile);
            let ids = Vec::from_iter(functions.rows().iter().map(|f| intern(&f.name, f.is_kernel)));
            let mut changes = FxHashMap::default();
            for (process, entries) in selection.processes() {
                let name = words::process_name(process);
                let root = intern(one_program.as_deref().unwrap_or(&name), false);
                for entry in entries {
                    functions.of_stack(entry.stack, &mut path);
                    let key = [root].into_iter().chain(path.iter().map(|f| ids[f.index()]));
                    let change = basis.weigh(side, selection, entry);
                    *stacks.entry(key.collect()).or_default() += change;
                    changes.insert((entry.thread, entry.stack, entry.activity), change);
                }
            }
            let change = |part: &Part| changes[&(part.thread, part.stack, part.activity)];
            let teller = Teller::new(selection, &functions);
            add_waits(&teller, one_program.as_deref(), change, &mut waits);
            Side {
                title: words::printable(title).into_owned(),
                duration_ns: selection.duration_ns(),
                samples: selection.total(),
            }
        });
        let mut stacks =
            Vec::from_iter(stacks.into_iter().map(|(path, change)| ComparedStack { path, change }));
        stacks.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Self { sides, basis, names, stacks, waits }
    }

    /// Writes the waits and the functions that grew and shrank the most.
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        text::write(self, out)
    }
}

fn add_waits(
    teller: &Teller<'_>,
    one_program: Option<&str>,
    change: impl Fn(&Part) -> Change,
    waits: &mut BTreeMap<String, ComparedWait>,
) {
    let profile = teller.selection.profile;
    let mut add = |parts: &[Part], what: &str, matters: bool| {
        let name = words::process_name(profile.process_of(parts[0].thread));
        let wait = waits.entry(format!("{}{what}", one_program.unwrap_or(&name))).or_default();
        parts.iter().for_each(|part| wait.change += change(part));
        wait.matters |= matters;
    };
    for group in teller.findings.waits.iter().filter(|group| !group.is_spin) {
        let function = &teller.sites.functions[group.site.function].name;
        let object = phrases::lasting_object(&profile.waits[group.wait]);
        add(&group.parts, &format!(" in {function}: {object}"), group.need != Need::Idle);
    }
    teller.findings.queue.parts.chunks(1).for_each(|part| add(part, ": a CPU", true));
}

/// The name of the selection's processes, if they all have the same.
fn only_name(selection: &Selection<'_>) -> Option<String> {
    let mut names = selection.processes().map(|(process, _)| words::process_name(process));
    let first = names.next()?;
    names.all(|name| name == first).then(|| first.into_owned())
}
