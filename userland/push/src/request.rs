//! A profile as the body of a request, within the server's default limits.

use crate::labels::{Chosen, Labels, MAX_SERIES, Program};
use flate2::{Compression, write::GzEncoder};
use prost::Message;
use rustc_hash::FxHashMap;
use sample_analysis::{Entry, Function, Functions, Selection, base_name, printable, process_name};
use sample_profile::Profile;
use sample_report::pprof_schema as pprof;
use std::{cmp::Reverse, io, io::Write};

/// The server takes 4 MiB, but its limit on the rate lets no more than 2 through at once.
const MAX_BYTES: usize = 1 << 20;
const MAX_SAMPLES: usize = 16_000;
const MAX_DEPTH: usize = 1000;
const MAX_NAME_BYTES: usize = 4096;

/// The server's `push.v1.PushRequest`.
#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<RawProfileSeries>,
}

#[derive(Message)]
struct RawProfileSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct LabelPair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes, tag = "1")]
    raw_profile: Vec<u8>,
    #[prost(string, tag = "2")]
    id: String,
}

/// What a profile counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Measure {
    OnCpu,
    Waiting,
}

impl Measure {
    pub const ALL: [Self; 2] = [Self::OnCpu, Self::Waiting];

    fn counts(self, entry: &Entry) -> bool {
        match self {
            Self::OnCpu => entry.activity.is_busy(),
            Self::Waiting => entry.activity.wait().is_some(),
        }
    }
}

/// Texts by number, from 0 for the empty one.
struct Texts(Vec<String>, FxHashMap<String, u32>);

impl Texts {
    fn new() -> Self {
        Self(vec![String::new()], FxHashMap::from_iter([(String::new(), 0)]))
    }

    fn number(&mut self, text: &str) -> u32 {
        let text = &text[..text.floor_char_boundary(MAX_NAME_BYTES)];
        self.1.get(text).copied().unwrap_or_else(|| {
            self.0.push(text.into());
            *self.1.entry(text.into()).or_insert(self.0.len() as u32 - 1)
        })
    }
}

/// The labels `program` and `jail`, and the frames from the root, all as numbers of texts.
type Line = ([u32; 2], Vec<u32>);

/// The body for one measure of a selection, unless that has no time. Each request has one profile,
/// so that the server takes all of it or none, and a retry counts nothing twice.
pub(crate) fn body(
    selection: &Selection<'_>,
    measure: Measure,
    labels: &Labels,
    chosen: &mut Chosen,
) -> io::Result<Option<Vec<u8>>> {
    let mut texts = Texts::new();
    let lines = lines(selection, measure, chosen, &mut texts);
    if lines.is_empty() {
        return Ok(None);
    }
    let rest = texts.number("[other stacks]");
    let mut kept = lines.len().min(MAX_SAMPLES - MAX_SERIES);
    let raw_profile = loop {
        let mut folded = FxHashMap::<Line, u64>::default();
        for &((labels, _), ns) in &lines[kept..] {
            *folded.entry((labels, vec![labels[0], rest])).or_default() += ns;
        }
        let all = lines[..kept].iter().map(|(line, ns)| (line, ns)).chain(&folded);
        let profile = profile(selection, measure, all, &texts);
        match profile.encoded_len() {
            ..=MAX_BYTES => break profile.encode_to_vec(),
            size => kept = kept * (MAX_BYTES * 9 / 10) / size,
        }
    };
    let name = if measure == Measure::OnCpu { "process_cpu" } else { "off_cpu" };
    let labels = labels.of_profile(name, &printable(&selection.profile.run.host));
    let labels = labels.into_iter().map(|(name, value)| LabelPair { name, value }).collect();
    let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_ne_bytes()).into_uuid();
    let samples = vec![RawSample { raw_profile, id: id.to_string() }];
    let mut body = GzEncoder::new(Vec::new(), Compression::fast());
    body.write_all(
        &PushRequest { series: vec![RawProfileSeries { labels, samples }] }.encode_to_vec(),
    )?;
    body.finish().map(Some)
}

/// The distinct stacks and their times, heaviest first. A stack's root is its program.
fn lines(
    selection: &Selection<'_>,
    measure: Measure,
    chosen: &mut Chosen,
    texts: &mut Texts,
) -> Vec<(Line, u64)> {
    let mut programs = FxHashMap::<Program, FxHashMap<_, u64>>::default();
    for (process, entries) in selection.processes() {
        let jail = process.jail.as_ref().map(|jail| printable(&jail.name).into_owned());
        let stacks =
            programs.entry(Program { name: process_name(process).into(), jail }).or_default();
        for entry in entries.iter().filter(|entry| measure.counts(entry)) {
            *stacks.entry(entry.stack).or_default() += selection.time_of(entry);
        }
    }
    programs.retain(|_, stacks| !stacks.is_empty());
    chosen.weigh(programs.iter().map(|(program, stacks)| (program, stacks.values().sum())));

    let functions = Functions::new(selection.profile);
    let mut numbers = vec![None; functions.rows().len()];
    let (mut lines, mut path) = (FxHashMap::<Line, u64>::default(), Vec::new());
    for (program, stacks) in &programs {
        let labels = match chosen.has(program) {
            true => [&*program.name, program.jail.as_deref().unwrap_or_default()],
            false => ["[other]", ""],
        };
        let (labels, root) = (labels.map(|it| texts.number(it)), texts.number(&program.name));
        for (&stack, ns) in stacks {
            functions.of_stack(stack, &mut path);
            let named = path.iter().map(|&id| {
                let name = || texts.number(&without_address(selection.profile, &functions[id]));
                *numbers[id.index()].get_or_insert_with(name)
            });
            let mut frames = Vec::from_iter([root].into_iter().chain(named));
            if frames.len() > MAX_DEPTH {
                let middle = MAX_DEPTH / 2 - 1..frames.len() - MAX_DEPTH / 2;
                frames.splice(middle, [texts.number("[more frames]")]);
            }
            *lines.entry((labels, frames)).or_default() += ns;
        }
    }
    let mut lines = Vec::from_iter(lines);
    lines.sort_unstable_by_key(|&(_, ns)| Reverse(ns));
    lines
}

/// A function with no name is shown by its place, which must not leave the host if it is an
/// address or lies in the kernel.
fn without_address(profile: &Profile, function: &Function<'_>) -> String {
    let image = function.image.map(|image| printable(base_name(&profile.images[image].path)));
    match image {
        None if function.name.starts_with("0x") => {
            if function.is_kernel { "[kernel]" } else { "[unknown]" }.into()
        }
        Some(image) if function.name.starts_with(&format!("{image}+0x")) => {
            match (image.starts_with('['), function.is_kernel) {
                (true, _) => image.into(),
                (false, true) => format!("[{image}]"),
                (false, false) => function.name.to_string(),
            }
        }
        _ => function.name.to_string(),
    }
}

/// It has only the texts that it uses.
fn profile<'a>(
    selection: &Selection<'_>,
    measure: Measure,
    lines: impl Iterator<Item = (&'a Line, &'a u64)>,
    texts: &Texts,
) -> pprof::Profile {
    let (mut used, mut profile) = (Texts::new(), pprof::Profile::default());
    let kind = used.number(if measure == Measure::OnCpu { "cpu" } else { "off_cpu" }).into();
    let unit = used.number("nanoseconds").into();
    profile.sample_type.push(pprof::ValueType { kind, unit });
    // These are the types that the server gives the same measures of other agents.
    profile.period_type = Some(Default::default());
    if measure == Measure::OnCpu {
        profile.period_type = Some(pprof::ValueType { kind, unit });
        profile.period = selection.sample_ns.cast_signed();
    }
    profile.time_nanos = selection.profile.run.unix_ns(selection.time_ns.start).cast_signed();
    profile.duration_nanos = selection.duration_ns().cast_signed();
    profile.mapping.push(pprof::Mapping { id: 1, has_functions: true, ..Default::default() });

    let keys = ["program", "jail"].map(|key| used.number(key));
    let mut locations = vec![None; texts.0.len()];
    for ((labels, frames), &ns) in lines {
        let labels = keys.into_iter().zip(labels).filter(|&(_, &text)| text != 0);
        let label = Vec::from_iter(labels.map(|(key, &text)| {
            let value = &texts.0[text as usize];
            pprof::Label { key: key.into(), text: used.number(value).into() }
        }));
        let location_id = Vec::from_iter(frames.iter().rev().map(|&text| {
            *locations[text as usize].get_or_insert_with(|| {
                let id = profile.location.len() as u64 + 1;
                let name = used.number(&texts.0[text as usize]).into();
                profile.function.push(pprof::Function { id, name, filename: 0 });
                let line = vec![pprof::Line { function_id: id, line: 0 }];
                profile.location.push(pprof::Location { id, mapping_id: 1, address: 0, line });
                id
            })
        }));
        profile.sample.push(pprof::Sample { location_id, value: vec![ns.cast_signed()], label });
    }
    profile.string_table = used.0;
    profile
}
