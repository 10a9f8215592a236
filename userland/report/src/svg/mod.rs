//! The flame graph. Under each process, the stacks that ran come first and those that waited after.

mod diff;
mod draw;
mod tree;

pub(crate) use draw::Escaped;
pub(crate) use tree::{PathTree, too_large};

use crate::{accounting, recursion, words};
use draw::{Colour, Frame, Look, draw};
use sample_analysis::{Activity, FunctionId, Functions, Selection};
use std::io::{self, Write};
use tree::Visit;

const NEUTRAL: Colour = Colour([0xe6, 0xe8, 0xec]);
const USER: Colour = Colour([0xfb, 0xcb, 0x6e]);
const KERNEL: Colour = Colour([0xf5, 0x9a, 0x74]);
const USER_WAITING: Colour = Colour([0xb4, 0xd6, 0xf5]);
const KERNEL_WAITING: Colour = Colour([0xbd, 0xb4, 0xf0]);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Label {
    All,
    /// An index of the sorted, distinct names of processes.
    Process(u32),
    Running(FunctionId),
    Waiting(FunctionId),
    Recursion,
}

pub(crate) fn write(selection: &Selection<'_>, out: &mut dyn Write) -> io::Result<()> {
    let functions = Functions::new(selection.profile);
    let mut processes =
        Vec::from_iter(selection.processes().map(|(process, _)| words::process_name(process)));
    processes.sort_unstable();
    processes.dedup();

    let mut tree = PathTree::new(Label::All);
    let (mut path, mut leaves) = (Vec::new(), Vec::new());
    for (process, entries) in selection.processes() {
        let name = words::process_name(process);
        let root = Label::Process(processes.partition_point(|other| *other < name) as u32);
        for entry in entries {
            let label = match entry.activity {
                Activity::Running(_) => Label::Running,
                Activity::Waiting(_) => Label::Waiting,
            };
            functions.of_stack(entry.stack, &mut path);
            let mut labels = Vec::from_iter(path.iter().copied().map(label));
            recursion::fold(&mut labels, |label| label, Label::Recursion);
            let leaf = tree.insert([root].into_iter().chain(labels))?;
            leaves.push((leaf, entry.count as f64));
        }
    }
    let counts = tree.totals(leaves);

    let name = |label| match label {
        Label::All => "all",
        Label::Recursion => recursion::MARK,
        Label::Process(index) => &*processes[index as usize],
        Label::Running(function) | Label::Waiting(function) => &*functions[function].name,
    };
    let look = |Visit { node, label, .. }| {
        let (class, colour) = match label {
            Label::All | Label::Process(_) | Label::Recursion => ("process", NEUTRAL),
            Label::Running(function) if functions[function].is_kernel => ("kernel", KERNEL),
            Label::Waiting(function) if functions[function].is_kernel => {
                ("kernel waiting", KERNEL_WAITING)
            }
            Label::Running(_) => ("user", USER),
            Label::Waiting(_) => ("user waiting", USER_WAITING),
        };
        let count: f64 = counts[node];
        let figures = format!("{count} samples, {:.2}%", 100.0 * count / counts[0]);
        Look { name: name(label), figures, class, colour }
    };
    let legend = [
        (USER, "user"),
        (KERNEL, "kernel"),
        (USER_WAITING, "user, waiting"),
        (KERNEL_WAITING, "kernel, waiting"),
    ];
    let mut notes = vec![facts(selection).join(" \u{b7} ")];
    notes.extend(caveats(selection));
    let frame = Frame { title: &title(selection), notes: &notes, legend: &legend };
    let visits = tree.preorder(|label| (matches!(label, Label::Waiting(_)), name(label)));
    draw(&frame, &visits, &counts, look, out)
}

/// `web1`, or `nginx on web1` for a command, or where all the processes have one name.
pub(crate) fn title(selection: &Selection<'_>) -> String {
    let mut names = selection.processes().map(|(process, _)| words::process_name(process));
    let only = names.next().filter(|first| names.all(|name| name == *first));
    let only = selection.profile.run.command.as_deref().map(words::printable).or(only);
    match (only, &*words::printable(&selection.profile.run.host)) {
        (None, "") => "sample".into(),
        (None, host) => host.into(),
        (Some(name), "") => name.into(),
        (Some(name), host) => format!("{name} on {host}"),
    }
}

/// The system, the date, the duration and the interval.
pub(crate) fn facts(selection: &Selection<'_>) -> Vec<String> {
    let run = &selection.profile.run;
    let system = format!("{} {} {}", run.os, run.release, run.machine);
    let mut facts = vec![
        words::printable(system.trim()).into_owned(),
        words::date(run.unix_ns(selection.time_ns.start)),
        words::duration(selection.duration_ns()),
        format!("one sample is {}", words::duration(selection.sample_ns)),
    ];
    if selection.is_still {
        facts.splice(1.., [words::plural(selection.total() as usize, "thread")]);
    }
    facts.retain(|fact| !fact.is_empty());
    facts
}

/// What a reader must know to trust the picture: losses, limits, and what was left out.
pub(crate) fn caveats(selection: &Selection<'_>) -> Vec<String> {
    if selection.is_still {
        return Vec::new();
    }
    let mut lines = accounting::warnings(selection.profile);
    lines.extend(selection.profile.notices.iter().map(|line| words::printable(line).into_owned()));
    lines.extend(accounting::scope(selection));
    lines.extend(accounting::truncations(selection));
    lines
}
