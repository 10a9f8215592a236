//! Reading a capture file.

use super::{
    Error,
    block::BlockReader,
    decode::Rows,
    tag,
    wire::{self, Decoder, id},
};
use crate::{Id, MAX_DEPTH, Profile, Span, ThreadId};
use rustc_hash::FxHashMap;
use std::{fs::File, io::Read, path::Path};

/// Reads the capture file at `path`.
pub fn open(path: &Path) -> Result<Profile, Error> {
    read(File::open(path)?)
}

/// Reads a capture file. One that ends early gives its whole seconds, with
/// [`Profile::cut_short`] set. Time and memory are bounded by the size of the input.
pub fn read(input: impl Read) -> Result<Profile, Error> {
    let mut blocks = BlockReader::new(input)?;
    let mut state = State::default();
    while let Some(block) = blocks.next()? {
        state.sections(&block).map_err(|reason| blocks.damaged(reason))?;
        if state.has_ended {
            blocks.expect_end()?;
            break;
        }
    }
    state.finish()
}

/// Reads the contents of one block. It lets a fuzzer past the checksums.
#[doc(hidden)]
pub fn read_sections(bytes: &[u8]) -> Result<Profile, Error> {
    let mut state = State::default();
    state.sections(bytes).map_err(|reason| Error::Damaged { offset: 0, reason })?;
    state.finish()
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
    fn sections(&mut self, block: &[u8]) -> wire::Result<()> {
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

    /// Reads one row, and says whether to read more. What follows the one row of a run or a
    /// checkpoint is left for later releases to define.
    fn row(&mut self, tag: u64, rows: &mut Rows<'_>) -> wire::Result<bool> {
        let profile = &mut self.profile;
        macro_rules! add {
            ($table:ident, $row:expr) => {{
                let row = $row?;
                if profile.$table.len() >= u32::MAX as usize / 2 {
                    return Err("a table has too many rows");
                }
                profile.$table.push(row);
            }};
        }
        macro_rules! change {
            ($table:ident, $row:expr) => {{
                let changed = id(&profile.$table, rows.input.delta(7)?)?;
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
                let named = id(&profile.locations, rows.input.delta(7)?)?;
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

    fn checkpoint(&mut self, rows: &mut Rows<'_>) -> wire::Result<()> {
        let (checkpoint, profile) = (rows.checkpoint()?, &mut self.profile);
        if checkpoint.counts.timers.len() != profile.run.timers() {
            return Err("the counts do not match the probes");
        }
        (profile.time_ns, profile.rounds) = (checkpoint.time_ns, checkpoint.rounds);
        profile.counts = checkpoint.counts;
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

    fn finish(mut self) -> Result<Profile, Error> {
        self.profile.samples.truncate(self.confirmed_samples.ok_or(Error::Empty)?);
        self.profile.close(self.open.into_values());
        self.profile.cut_short = !self.has_ended;
        Ok(self.profile)
    }
}
