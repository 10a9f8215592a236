//! Folded stacks: `PROCESS;frame;…;leaf COUNT`.

use crate::words;
use rustc_hash::FxHashMap;
use sample_analysis::{FunctionId, Functions, Selection};
use std::io::{self, Write};

pub(crate) fn write(selection: &Selection<'_>, out: &mut dyn Write) -> io::Result<()> {
    let functions = Functions::new(selection.profile);
    let processes = Vec::from_iter(selection.processes());
    let function_texts = functions.rows().iter().map(|function| {
        function.name.replace(';', ":") + if function.is_kernel { "_[k]" } else { "" }
    });
    let process_texts =
        processes.iter().map(|(process, _)| words::process_name(process).replace(';', ":"));
    let (texts, ranks) = rank(function_texts.chain(process_texts).collect());

    // Lines are lists of ranks, so that they merge and sort as their text would, in far less memory.
    let mut lines = FxHashMap::<Vec<u32>, u64>::default();
    let (mut path, mut line) = (Vec::<FunctionId>::new(), Vec::new());
    for ((_, entries), &process) in processes.iter().zip(&ranks[functions.rows().len()..]) {
        for entry in *entries {
            functions.of_stack(entry.stack, &mut path);
            line.clear();
            line.push(process);
            line.extend(path.iter().map(|function| ranks[function.index()]));
            match lines.get_mut(&line) {
                Some(count) => *count = count.saturating_add(entry.count),
                None => drop(lines.insert(line.clone(), entry.count)),
            }
        }
    }
    let mut lines = Vec::from_iter(lines);
    lines.sort_unstable();
    let mut text = String::new();
    for (line, count) in lines {
        text.clear();
        text.extend(line.iter().flat_map(|&rank| [";", &texts[rank as usize]]).skip(1));
        writeln!(out, "{text} {count}")?;
    }
    Ok(())
}

/// The distinct texts in order, and the place among them of each that was given.
fn rank(texts: Vec<String>) -> (Vec<String>, Vec<u32>) {
    let mut ranks = vec![0; texts.len()];
    let mut numbered = Vec::from_iter(texts.into_iter().zip(0usize..));
    numbered.sort_unstable();
    let mut distinct = Vec::new();
    for (text, number) in numbered {
        if distinct.last() != Some(&text) {
            distinct.push(text);
        }
        ranks[number] = distinct.len() as u32 - 1;
    }
    (distinct, ranks)
}
