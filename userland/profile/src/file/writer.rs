//! Writing a capture file, a second at a time or all at once.

use super::{
    StagedFile,
    block::BlockWriter,
    encode::Rows,
    tag,
    wire::{Encoder, row},
};
use crate::{Builder, Id, Profile, Span, Table, builder::Unwritten};
use rustc_hash::FxHashSet;
use std::{
    io::{self, Write},
    path::Path,
};

/// A block is written once it has this many bytes, or at a checkpoint.
const BLOCK_BYTES: usize = 1 << 20;
/// A capture holds kernel addresses and the names of other users' processes.
const PRIVATE: u32 = 0o600;

/// Writes a whole profile as a capture file.
pub fn write(profile: &Profile, out: impl Write) -> io::Result<()> {
    Writer::new(out).write(profile, &Unwritten::default(), &[], !profile.cut_short)
}

/// Writes a whole profile to `path`. On failure, what was there before is still there.
pub fn save(profile: &Profile, path: &Path) -> io::Result<()> {
    let mut file = StagedFile::create(path, PRIVATE)?;
    write(profile, &mut file)?;
    file.commit()
}

/// Streams a run from one [`Builder`] into a capture file.
#[derive(Debug)]
pub struct Writer<W> {
    blocks: BlockWriter<W>,
    block: Encoder,
    /// How many rows have been written under each tag.
    written: [usize; tag::NOTICES as usize + 1],
    has_failed: bool,
}

impl<W: Write> Writer<W> {
    /// Writes nothing until the first [`Self::append`].
    pub fn new(out: W) -> Self {
        let (blocks, block) = (BlockWriter::new(out), Encoder::default());
        Self { blocks, block, written: Default::default(), has_failed: false }
    }

    /// Writes all that is new in `builder`, and takes its samples and ended waits out of it.
    /// Call it once a second: if the writing stops for good, the file opens up to here.
    pub fn append(&mut self, builder: &mut Builder) -> io::Result<()> {
        self.take(builder, false)
    }

    /// Writes the rest, and marks the file as complete.
    pub fn finish(mut self, builder: &mut Builder) -> io::Result<W> {
        self.take(builder, true)?;
        Ok(self.blocks.out)
    }

    fn take(&mut self, builder: &mut Builder, is_last: bool) -> io::Result<()> {
        if builder.window.is_some() {
            return Err(io::Error::other("a builder that keeps a window cannot be streamed"));
        }
        // Anything after half a block would turn a file that is cut short into a damaged one.
        if std::mem::replace(&mut self.has_failed, true) {
            return Err(io::Error::other("an earlier write failed"));
        }
        let unwritten = std::mem::take(&mut builder.unwritten);
        let begun =
            among(&unwritten.waits, usize::MAX).into_iter().filter_map(|id| builder.open.get(&id));
        self.write(&builder.profile, &unwritten, &Vec::from_iter(begun.copied()), is_last)?;
        builder.profile.samples.clear();
        builder.profile.spans.clear();
        self.has_failed = false;
        Ok(())
    }

    fn write(
        &mut self,
        profile: &Profile,
        changed: &Unwritten,
        begun: &[Span],
        is_last: bool,
    ) -> io::Result<()> {
        let before = self.written;
        self.table(tag::RUN, std::slice::from_ref(&profile.run), Rows::run)?;
        self.table(tag::NAMES, profile.names.rows(), |rows, name| rows.out.string(name))?;
        self.table(tag::IMAGES, profile.images.rows(), Rows::image)?;
        self.table(tag::LOCATIONS, profile.locations.rows(), Rows::location)?;
        self.table(tag::FRAMES, profile.frames.rows(), |rows, frame| rows.frame(profile, frame))?;
        let mut own = before[tag::CALLS as usize] as u64;
        self.table(tag::CALLS, profile.calls.rows(), |rows, call| {
            own += 1;
            rows.call(own, call);
        })?;
        self.table(tag::STACKS, profile.stacks.rows(), Rows::stack)?;
        self.table(tag::PROCESSES, profile.processes.rows(), Rows::process)?;
        self.table(tag::THREADS, profile.threads.rows(), Rows::thread)?;
        self.table(tag::WAITS, profile.waits.rows(), Rows::wait)?;
        self.table(tag::NOTICES, &profile.notices, |rows, line| rows.out.string(line))?;

        let old = |tag: u64| before[tag as usize];
        let images = among(&changed.images, old(tag::IMAGES));
        self.changes(tag::CHANGED_IMAGES, &profile.images, images, Rows::image)?;
        let mut named = among(&changed.locations, old(tag::LOCATIONS));
        // Neighbours in an image share their names, which then cost next to nothing.
        named.sort_by_key(|&id| (profile.locations[id].image, profile.locations[id].offset));
        self.changes(tag::NAMED_LOCATIONS, &profile.locations, named, Rows::naming)?;
        let processes = among(&changed.processes, old(tag::PROCESSES));
        self.changes(tag::CHANGED_PROCESSES, &profile.processes, processes, Rows::process)?;
        let threads = among(&changed.threads, old(tag::THREADS));
        self.changes(tag::CHANGED_THREADS, &profile.threads, threads, Rows::thread)?;

        self.section(tag::SAMPLES, &profile.samples, Rows::sample)?;
        self.section(tag::ENDED_SPANS, &profile.spans, Rows::ended_span)?;
        self.section(tag::OPEN_SPANS, begun, Rows::open_span)?;
        self.section(tag::CHECKPOINT, [profile], Rows::checkpoint)?;
        if is_last {
            self.section(tag::END, [()], |_, ()| {})?;
        }
        self.end_block()?;
        self.blocks.out.flush()
    }

    /// Writes the rows of a table that have not been written.
    fn table<T>(
        &mut self,
        tag: u64,
        all: &[T],
        write: impl FnMut(&mut Rows, &T),
    ) -> io::Result<()> {
        let written = std::mem::replace(&mut self.written[tag as usize], all.len());
        self.section(tag, &all[written..], write)
    }

    fn changes<I: Id, T>(
        &mut self,
        tag: u64,
        table: &Table<I, T>,
        changed: Vec<I>,
        write: fn(&mut Rows, &T),
    ) -> io::Result<()> {
        self.section(tag, changed, |rows, id| {
            rows.out.delta(7, row(Some(id)));
            write(rows, &table[id]);
        })
    }

    /// Writes a section, or several if it is too large for one block.
    fn section<T>(
        &mut self,
        tag: u64,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Rows, T),
    ) -> io::Result<()> {
        let mut items = items.into_iter().peekable();
        while items.peek().is_some() {
            if self.block.bytes.len() >= BLOCK_BYTES {
                self.end_block()?;
            }
            let mut rows = Rows::default();
            while self.block.bytes.len() + rows.out.bytes.len() < BLOCK_BYTES
                && let Some(item) = items.next()
            {
                write(&mut rows, item);
            }
            self.block.number(tag);
            self.block.blob(&rows.out.bytes);
        }
        Ok(())
    }

    fn end_block(&mut self) -> io::Result<()> {
        self.blocks.write(&std::mem::take(&mut self.block).bytes)
    }
}

/// Those of `ids` that are among the first `rows`, in order.
fn among<I: Id + Ord>(ids: &FxHashSet<I>, rows: usize) -> Vec<I> {
    let mut ids = Vec::from_iter(ids.iter().copied().filter(|id| id.index() < rows));
    ids.sort_unstable();
    ids
}

/// A [`Writer`] to a path.
///
/// A new file is written in place, so that it opens even if this process is killed. A file that
/// is already there stays as it is until the new one, `FILE.partial`, is finished. If this is
/// dropped before it has written any time at all, it leaves nothing behind.
#[derive(Debug)]
pub struct CaptureFile {
    writer: Writer<StagedFile>,
}

impl CaptureFile {
    /// Creates the file, which only its owner can read.
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self { writer: Writer::new(StagedFile::in_place_if_new(path, PRIVATE)?) })
    }

    /// Where the recording is until it is finished.
    pub fn path(&self) -> &Path {
        self.writer.blocks.out.path()
    }

    /// As [`Writer::append`].
    pub fn append(&mut self, builder: &mut Builder) -> io::Result<()> {
        self.writer.append(builder)?;
        if builder.profile.duration_ns() > 0 {
            self.writer.blocks.out.keep();
        }
        Ok(())
    }

    /// Writes the rest, and moves the file into place.
    pub fn finish(self, builder: &mut Builder) -> io::Result<()> {
        self.writer.finish(builder)?.commit()
    }
}
