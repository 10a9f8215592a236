//! pprof's `profile.proto`, gzipped.

use crate::{
    accounting,
    words::{self, printable},
};
use flate2::{Compression, write::GzEncoder};
use prost::Message;
use rustc_hash::FxHashMap;
use sample_analysis::{Activity, Entry, FunctionId, Functions, Selection, Step, steps, total};
use sample_profile::{CpuMode, ImageId, LocationId, NameId};
use std::{
    cmp::Reverse,
    io::{self, Write},
};

/// The messages, with only the fields that are used. Every field that is a string in meaning is
/// an index into `string_table`.
pub mod proto {
    use prost::Message;

    #[derive(Message)]
    pub struct Profile {
        #[prost(message, repeated, tag = "1")]
        pub sample_type: Vec<ValueType>,
        #[prost(message, repeated, tag = "2")]
        pub sample: Vec<Sample>,
        #[prost(message, repeated, tag = "3")]
        pub mapping: Vec<Mapping>,
        #[prost(message, repeated, tag = "4")]
        pub location: Vec<Location>,
        #[prost(message, repeated, tag = "5")]
        pub function: Vec<Function>,
        #[prost(string, repeated, tag = "6")]
        pub string_table: Vec<String>,
        #[prost(int64, tag = "9")]
        pub time_nanos: i64,
        #[prost(int64, tag = "10")]
        pub duration_nanos: i64,
        #[prost(message, optional, tag = "11")]
        pub period_type: Option<ValueType>,
        #[prost(int64, tag = "12")]
        pub period: i64,
        #[prost(int64, repeated, tag = "13")]
        pub comment: Vec<i64>,
        #[prost(int64, tag = "14")]
        pub default_sample_type: i64,
    }

    #[derive(Message)]
    pub struct ValueType {
        #[prost(int64, tag = "1")]
        pub kind: i64,
        #[prost(int64, tag = "2")]
        pub unit: i64,
    }

    #[derive(Message)]
    pub struct Sample {
        #[prost(uint64, repeated, tag = "1")]
        pub location_id: Vec<u64>,
        #[prost(int64, repeated, tag = "2")]
        pub value: Vec<i64>,
        #[prost(message, repeated, tag = "3")]
        pub label: Vec<Label>,
    }

    #[derive(Message)]
    pub struct Label {
        #[prost(int64, tag = "1")]
        pub key: i64,
        #[prost(int64, tag = "2")]
        pub text: i64,
    }

    #[derive(Message)]
    pub struct Mapping {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "3")]
        pub memory_limit: u64,
        #[prost(int64, tag = "5")]
        pub filename: i64,
        #[prost(int64, tag = "6")]
        pub build_id: i64,
        #[prost(bool, tag = "7")]
        pub has_functions: bool,
    }

    #[derive(Message)]
    pub struct Location {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "2")]
        pub mapping_id: u64,
        #[prost(uint64, tag = "3")]
        pub address: u64,
        #[prost(message, repeated, tag = "4")]
        pub line: Vec<Line>,
    }

    #[derive(Message)]
    pub struct Line {
        #[prost(uint64, tag = "1")]
        pub function_id: u64,
        #[prost(int64, tag = "2")]
        pub line: i64,
    }

    #[derive(Message)]
    pub struct Function {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(int64, tag = "2")]
        pub name: i64,
        #[prost(int64, tag = "4")]
        pub filename: i64,
    }
}

/// A location of the profile, or a marker.
type Spot = Result<LocationId, FunctionId>;

/// Everything but the samples, with the id that each row was given.
struct Tables<'a> {
    selection: &'a Selection<'a>,
    functions: &'a Functions<'a>,
    message: proto::Profile,
    strings: FxHashMap<String, i64>,
    mappings: FxHashMap<ImageId, usize>,
    locations: FxHashMap<Spot, u64>,
    function_ids: FxHashMap<(FunctionId, Option<NameId>), u64>,
}

pub(crate) fn write(selection: &Selection<'_>, out: &mut dyn Write) -> io::Result<()> {
    let mut tables = Tables {
        selection,
        functions: &Functions::new(selection.profile),
        message: proto::Profile::default(),
        strings: FxHashMap::default(),
        mappings: FxHashMap::default(),
        locations: FxHashMap::default(),
        function_ids: FxHashMap::default(),
    };
    tables.string("");
    tables.describe_run();
    // pprof takes the first mapping for the program.
    if let Some(image) = main_image(selection) {
        tables.mapping(image, 0);
    }
    // Messages written end to end read as one, so the samples need not all be in memory.
    let mut out = GzEncoder::new(out, Compression::default());
    for entries in selection.entries.chunks(1024) {
        let sample = entries.iter().map(|entry| tables.sample(entry)).collect();
        out.write_all(&proto::Profile { sample, ..Default::default() }.encode_to_vec())?;
    }
    out.write_all(&tables.message.encode_to_vec())?;
    out.try_finish()
}

/// The program of the process that ran the most, or else has the most samples.
fn main_image(selection: &Selection<'_>) -> Option<ImageId> {
    let profile = selection.profile;
    let programs = selection.processes().filter(|(process, _)| !process.is_kernel);
    let (process, entries) = programs.max_by_key(|(process, entries)| {
        let busy = entries.iter().filter(|entry| entry.activity.is_busy());
        (total(busy), total(*entries), Reverse(process.pid))
    })?;
    let named = profile.images.iter().find(|(_, image)| Some(&image.path) == process.path.as_ref());
    let mut mapped = process.mappings.iter().map(|mapping| mapping.image);
    let outermost = |entry: &Entry| {
        let frames = profile.walk(profile.stacks[entry.stack].user);
        frames.filter_map(|frame| profile.location_of(frame).image).last()
    };
    (mapped.find(|&image| Some(&profile.images[image].path) == process.path.as_ref()))
        .or(named.map(|(id, _)| id))
        .or_else(|| entries.iter().find_map(outermost))
}

fn signed(value: u64) -> i64 {
    i64::try_from(value).unwrap_or(i64::MAX)
}

impl Tables<'_> {
    fn describe_run(&mut self) {
        let (selection, profile) = (self.selection, self.selection.profile);
        let types = [("samples", "count"), ("wall", "nanoseconds"), ("cpu", "nanoseconds")];
        self.message.sample_type = types.map(|(kind, unit)| self.value_type(kind, unit)).into();
        self.message.default_sample_type = self.string("samples");
        self.message.period_type = Some(self.value_type("wall", "nanoseconds"));
        self.message.period = signed(selection.sample_ns);
        self.message.time_nanos = signed(profile.run.unix_ns(selection.time_ns.start));
        self.message.duration_nanos = signed(selection.duration_ns());
        let comments =
            [accounting::scope(selection), accounting::warnings(profile), profile.notices.clone()];
        self.message.comment = comments.iter().flatten().map(|line| self.string(line)).collect();
    }

    fn value_type(&mut self, kind: &str, unit: &str) -> proto::ValueType {
        proto::ValueType { kind: self.string(kind), unit: self.string(unit) }
    }

    fn sample(&mut self, entry: &Entry) -> proto::Sample {
        let (selection, profile) = (self.selection, self.selection.profile);
        let (thread, process) = (&profile.threads[entry.thread], profile.process_of(entry.thread));
        let (mode, wait) = match entry.activity {
            Activity::Running(mode) => (Some(mode), ""),
            Activity::Waiting(wait) => (None, profile.waits[wait].message.as_str()),
        };
        let labels = [
            ("process", &*words::process_name(process)),
            ("pid", &process.pid.to_string()),
            ("thread", if thread.name.is_empty() { &process.name } else { &thread.name }),
            ("tid", &thread.tid.to_string()),
            ("state", selection.state_name(entry.activity)),
            ("mode", mode.map_or("", CpuMode::name)),
            ("wait", wait),
            ("jail", process.jail.as_ref().map_or("", |jail| &jail.name)),
        ];
        let labels = labels.into_iter().filter(|(_, text)| !text.is_empty());
        let label = labels
            .map(|(key, text)| proto::Label { key: self.string(key), text: self.string(text) })
            .collect();
        let place = |step| match step {
            Step::Frame(frame) => Ok(profile.frames[frame].location),
            Step::Marker(marker) => Err(marker),
        };
        let location_id =
            steps(profile, entry.stack).map(|step| self.location(place(step))).collect();
        let wall = selection.time_of(entry);
        let cpu = if mode.is_some_and(|mode| mode != CpuMode::Idle) { wall } else { 0 };
        proto::Sample { location_id, value: [entry.count, wall, cpu].map(signed).into(), label }
    }

    fn location(&mut self, place: Spot) -> u64 {
        if let Some(&id) = self.locations.get(&place) {
            return id;
        }
        let id = self.message.location.len() as u64 + 1;
        let mut row = proto::Location { id, ..Default::default() };
        match place {
            Err(marker) => {
                row.line.push(proto::Line { function_id: self.function(marker, None), line: 0 })
            }
            Ok(place) => {
                let location = &self.selection.profile.locations[place];
                row.address = location.offset;
                row.mapping_id =
                    location.image.map_or(0, |image| self.mapping(image, location.offset));
                for (depth, &function) in self.functions.at(place).iter().rev().enumerate() {
                    let source = location.source.get(depth);
                    let function_id =
                        self.function(function, source.and_then(|source| source.file));
                    row.line.push(proto::Line {
                        function_id,
                        line: source.map_or(0, |s| s.line.into()),
                    });
                }
            }
        }
        self.message.location.push(row);
        self.locations.insert(place, id);
        id
    }

    /// Every image is mapped at 0, so that its processes merge. It says that it has its
    /// functions, or pprof would look for names in whatever file has that path on its machine.
    fn mapping(&mut self, image: ImageId, offset: u64) -> u64 {
        let next = self.message.mapping.len();
        let index = *self.mappings.entry(image).or_insert(next);
        if index == next {
            let image = &self.selection.profile.images[image];
            let (filename, build_id) =
                (self.string(&image.path), self.string(&words::hex(&image.build_id)));
            let id = next as u64 + 1;
            self.message.mapping.push(proto::Mapping {
                id,
                memory_limit: 0,
                filename,
                build_id,
                has_functions: true,
            });
        }
        let mapping = &mut self.message.mapping[index];
        mapping.memory_limit = mapping.memory_limit.max(offset.saturating_add(1));
        mapping.id
    }

    fn function(&mut self, function: FunctionId, file: Option<NameId>) -> u64 {
        let next = self.message.function.len() as u64 + 1;
        let id = *self.function_ids.entry((function, file)).or_insert(next);
        if id == next {
            let name = self.string(&self.functions[function].name);
            let filename = file.map_or(0, |file| self.string(&self.selection.profile.names[file]));
            self.message.function.push(proto::Function { id, name, filename });
        }
        id
    }

    fn string(&mut self, text: &str) -> i64 {
        if let Some(&index) = self.strings.get(text) {
            return index;
        }
        let index = self.message.string_table.len() as i64;
        self.message.string_table.push(printable(text).into_owned());
        self.strings.insert(text.to_owned(), index);
        index
    }
}
