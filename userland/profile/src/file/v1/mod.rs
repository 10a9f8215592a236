//! Reading version 1. Its blocks hold sections, and a section holds rows of one kind.

mod rows;
mod values;

use super::{
    block::{BlockReader, Inflater},
    error::Error,
};
use crate::{
    Id, MAX_DEPTH, ProcessId, Profile, Span, ThreadId,
    table::{MAX_ROWS, Result},
};
use rows::Rows;
use rustc_hash::FxHashMap;
use std::io::Read;
use values::Decoder;

/// The kinds of section.
mod tag {
    pub const RUN: u64 = 1;
    pub const NAMES: u64 = 2;
    pub const IMAGES: u64 = 3;
    pub const LOCATIONS: u64 = 4;
    pub const FRAMES: u64 = 5;
    pub const CALLS: u64 = 6;
    pub const STACKS: u64 = 7;
    pub const PROCESSES: u64 = 8;
    pub const THREADS: u64 = 9;
    pub const WAITS: u64 = 10;
    pub const NOTICES: u64 = 11;
    pub const CHANGED_IMAGES: u64 = 12;
    pub const NAMED_LOCATIONS: u64 = 13;
    pub const CHANGED_PROCESSES: u64 = 14;
    pub const CHANGED_THREADS: u64 = 15;
    pub const SAMPLES: u64 = 16;
    pub const ENDED_SPANS: u64 = 17;
    pub const OPEN_SPANS: u64 = 18;
    pub const CHECKPOINT: u64 = 19;
    pub const END: u64 = 20;
}

pub(super) fn read(mut blocks: BlockReader<impl Read>) -> std::result::Result<Profile, Error> {
    let (mut state, mut inflater) = (State::default(), Inflater::default());
    while let Some(block) = blocks.next()? {
        let raw = inflater.inflate(&block.stored, block.raw_len, false);
        raw.and_then(|raw| state.sections(&raw)).map_err(|reason| blocks.damaged(reason))?;
        if state.has_ended {
            blocks.expect_end()?;
            break;
        }
    }
    state.finish().ok_or(Error::Empty)
}

#[derive(Default)]
struct State {
    profile: Profile,
    /// The number of frames in each call's chain.
    depths: Vec<u16>,
    open: FxHashMap<ThreadId, Span>,
    /// Spans since the last checkpoint, and whether each has ended.
    pending: Vec<(Span, bool)>,
    /// The number of samples at the last checkpoint, once there has been one.
    confirmed_samples: Option<usize>,
    has_run: bool,
    has_ended: bool,
}

impl State {
    fn sections(&mut self, block: &[u8]) -> Result<()> {
        let mut block = Decoder::new(block);
        while !block.is_empty() {
            let (tag, mut rows) = (block.number()?, Rows::new(block.blob()?));
            if self.has_ended || self.has_run == (tag == tag::RUN) {
                return Err("the sections are out of order");
            }
            self.has_ended = tag == tag::END;
            while !rows.input.is_empty() && self.row(tag, &mut rows)? {}
        }
        Ok(())
    }

    /// Reads one row, and says whether to read more. A run and a checkpoint have one row.
    fn row(&mut self, tag: u64, rows: &mut Rows<'_>) -> Result<bool> {
        let profile = &mut self.profile;
        macro_rules! add {
            ($table:ident, $row:expr) => {{
                let row = $row?;
                if profile.$table.len() >= MAX_ROWS {
                    return Err("a table has too many rows");
                }
                profile.$table.push(row);
            }};
        }
        macro_rules! change {
            ($table:ident, $row:expr) => {{
                let changed = profile.$table.id(rows.input.delta(7)?)?;
                profile.$table[changed] = $row?;
            }};
        }
        match tag {
            tag::NAMES => add!(names, rows.input.string().map(String::into_boxed_str)),
            tag::IMAGES => add!(images, rows.image()),
            tag::LOCATIONS => add!(locations, rows.location(profile)),
            tag::FRAMES => add!(frames, rows.frame(profile)),
            tag::CALLS => {
                let call = rows.call(profile)?;
                let depth = call.caller.map_or(0, |caller| self.depths[caller.index()]) + 1;
                add!(
                    calls,
                    (usize::from(depth) <= MAX_DEPTH).then_some(call).ok_or("a stack is too deep")
                );
                self.depths.push(depth);
            }
            tag::STACKS => add!(stacks, rows.stack(profile)),
            tag::PROCESSES => add!(processes, rows.process(profile)),
            tag::THREADS => add!(threads, rows.thread(profile)),
            tag::WAITS => add!(waits, rows.wait()),
            tag::NOTICES => add!(notices, rows.input.string()),
            tag::CHANGED_IMAGES => change!(images, rows.image()),
            tag::NAMED_LOCATIONS => {
                let named = profile.locations.id(rows.input.delta(7)?)?;
                let naming = rows.naming(profile, profile.locations[named].offset)?;
                let location = &mut profile.locations[named];
                (location.function, location.source) = naming;
            }
            tag::CHANGED_PROCESSES => change!(processes, rows.process(profile)),
            tag::CHANGED_THREADS => change!(threads, rows.thread(profile)),
            tag::SAMPLES => add!(samples, rows.sample(profile)),
            tag::ENDED_SPANS => self.pending.push((rows.ended_span(profile)?, true)),
            tag::OPEN_SPANS => self.pending.push((rows.open_span(profile)?, false)),
            tag::RUN => {
                (profile.run, self.has_run) = (rows.run()?, true);
                return Ok(false);
            }
            tag::CHECKPOINT => return self.checkpoint(rows).map(|()| false),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn checkpoint(&mut self, rows: &mut Rows<'_>) -> Result<()> {
        let profile = &mut self.profile;
        profile.reach(rows.checkpoint()?)?;
        for (span, has_ended) in self.pending.drain(..) {
            if has_ended {
                self.open.remove(&span.thread);
                profile.spans.push(span);
            } else {
                self.open.insert(span.thread, span);
            }
        }
        self.confirmed_samples = Some(profile.samples.len());
        Ok(())
    }

    fn finish(mut self) -> Option<Profile> {
        self.profile.samples.truncate(self.confirmed_samples?);
        for id in (0..self.profile.processes.len()).map(ProcessId::from_index) {
            self.profile.processes[id].serial = id.number();
        }
        self.profile.close(self.open.into_values());
        self.profile.cut_short = !self.has_ended;
        Some(self.profile)
    }
}
