//! What must hold of any real kernel's log.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::decoded::{Decoder, Frame, SourceLine, Trace};
use crate::process::{self, Run};
use crate::workspace;

pub fn nothing_is_flagged(traces: &[Trace]) -> Result<()> {
    match traces.iter().find(|trace| !trace.warnings.is_empty()) {
        Some(trace) => {
            bail!("the true trace at line {} has {:?}", trace.first_line, trace.warnings)
        }
        None => Ok(()),
    }
}

/// Compares every reliable frame of the kernel itself, and returns how many different ones it has.
///
/// The log places a caller `bias` bytes before its return address.
pub fn agree_with_llvm(traces: &[Trace], kernel: &Path, bias: u64) -> Result<usize> {
    let tool = |name: &str| {
        process::find(&[&format!("{name}-19"), name])
            .with_context(|| format!("{name} is missing; install LLVM"))
    };
    let table = Command::new(tool("llvm-nm")?).arg(kernel).text()?;
    let mut symbols: HashMap<&str, Vec<u64>> = HashMap::new();
    for line in table.lines() {
        if let [address, _, name] = line.split(' ').collect::<Vec<_>>()[..] {
            symbols.entry(name).or_default().push(u64::from_str_radix(address, 16)?);
        }
    }
    let frames =
        traces.iter().flat_map(|trace| &trace.frames).filter(|f| f.reliable && f.module.is_none());
    // FreeBSD's `$x` is a label in some module.
    let frames = frames.filter(|frame| !frame.place().starts_with("$x"));
    let frames: HashMap<_, &Frame> =
        frames.map(|frame| ((frame.place(), frame.interrupted), frame)).collect();
    let mut questions = Vec::new();
    for frame in frames.values() {
        let starts = frame.symbol.as_deref().and_then(|name| symbols.get(name));
        let starts = starts.with_context(|| format!("{} is not in the kernel", frame.place()))?;
        let offset = frame.offset.unwrap_or(0);
        for logged in starts.iter().map(|start| start + offset) {
            // Offset 0 is a thread's entry point, or follows a call that ends the function before.
            let exact = (frame.interrupted || offset == 0).then_some(logged);
            let call = (!frame.interrupted).then_some(logged + bias - 1);
            questions.extend(exact.into_iter().chain(call).map(|at| (frame, format!("{at:#x}"))));
        }
    }
    let mut llvm = Command::new(tool("llvm-symbolizer")?);
    llvm.args(["--output-style=JSON", "--obj"])
        .arg(kernel)
        .args(questions.iter().map(|(_, address)| address));
    let answers: Vec<Value> = serde_json::from_str(&llvm.text()?)?;
    for frame in frames.values() {
        // Of several static functions with one name, one must agree.
        let answers: Vec<&Value> = (questions.iter().zip(&answers))
            .filter(|((asked, _), _)| std::ptr::eq(*asked, frame))
            .map(|(_, answer)| &answer["Symbol"])
            .collect();
        let agrees = answers
            .iter()
            .filter_map(|chain| chain.as_array())
            .any(|chain| is_same_chain(&frame.source, chain));
        ensure!(
            agrees,
            "{}: we have {:?}, and llvm-symbolizer has {answers:?}",
            frame.place(),
            frame.source
        );
    }
    Ok(frames.len())
}

fn is_same_chain(ours: &[SourceLine], theirs: &[Value]) -> bool {
    let is_same = |(depth, (ours, theirs)): (usize, (&SourceLine, &Value))| {
        // For the real function LLVM gives the symbol, which can be an alias or a numbered copy.
        let same_function =
            depth == 0 || ours.function.as_deref() == theirs["FunctionName"].as_str();
        let file =
            |path: Option<&str>| Path::new(path.unwrap_or("")).file_name().map(ToOwned::to_owned);
        same_function
            && file(ours.file.as_deref()) == file(theirs["FileName"].as_str())
            && Some(ours.line.unwrap_or(0)) == theirs["Line"].as_u64()
    };
    match theirs {
        [only] if ours.is_empty() => only["Line"] == 0,
        _ => ours.len() == theirs.len() && ours.iter().zip(theirs).rev().enumerate().all(is_same),
    }
}

/// FreeBSD numbers its frames, and the numbers stay where they are.
fn swap_frames(lines: &mut [String], a: usize, b: usize) {
    let [frame_a, frame_b] = [a, b].map(|index| {
        let line = &mut lines[index];
        line.split_off(line.find(' ').filter(|_| line.starts_with('#')).unwrap_or(0))
    });
    lines[a] += &frame_b;
    lines[b] += &frame_a;
}

/// Swaps two neighbouring frames in each trace that has two confirmed calls in a row. Each such
/// trace must then be flagged. Returns how many there are.
pub fn swaps_are_flagged(decoder: &Decoder<'_>, log: &Path, traces: &[Trace]) -> Result<usize> {
    let text = String::from_utf8_lossy(&workspace::read(log)?).into_owned();
    let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
    let mut swapped = Vec::new();
    for (index, trace) in traces.iter().enumerate() {
        let reliable: Vec<&Frame> = trace.frames.iter().filter(|frame| frame.reliable).collect();
        // A call from or to assembly proves nothing, and the walk may skip a frame after a trap.
        let is_compiled = |frame: &&Frame| {
            !frame.interrupted
                && frame
                    .source
                    .last()
                    .and_then(|place| place.file.as_ref())
                    .is_some_and(|file| file.ends_with(".c"))
        };
        let is_checked = |run: &&[&Frame]| {
            run.iter().all(is_compiled) && run[1..].iter().all(|f| f.has_call("confirmed"))
        };
        let Some([_, inner, outer]) = reliable.windows(3).find(is_checked) else { continue };
        let line_of = |frame: &Frame| {
            let is_entry = |line: &str| {
                line.split_once(&format!(" {}", frame.place())).is_some_and(|(before, after)| {
                    !before.ends_with('?')
                        && !before.contains("LR ")
                        && !after.starts_with(char::is_alphanumeric)
                })
            };
            (trace.first_line - 1..trace.last_line).rfind(|&line| is_entry(&lines[line]))
        };
        let (a, b) = line_of(inner).zip(line_of(outer)).context("a frame is not in the log")?;
        // The frames of a row of procstat share a line.
        if a != b {
            swap_frames(&mut lines, a, b);
            swapped.push(index);
        }
    }
    ensure!(!swapped.is_empty(), "no trace has two confirmed calls in a row");
    let scratch = workspace::scratch()?;
    let forged = scratch.path().join("swapped.log");
    workspace::write(&forged, lines.join("\n") + "\n")?;
    let forged = decoder.decode(&forged)?;
    ensure!(forged.len() == traces.len(), "swapping frames changed the number of traces");
    for trace in swapped.iter().map(|&index| &forged[index]) {
        let is_flagged = trace.frames.iter().any(|frame| frame.has_call("impossible"))
            && !trace.warnings.is_empty();
        ensure!(is_flagged, "the swap in the trace at line {} is not flagged", trace.first_line);
    }
    Ok(swapped.len())
}
