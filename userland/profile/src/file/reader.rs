//! Reading a capture file, or the segments of it that some time needs.

use super::{
    block::{Block, BlockReader, Inflater},
    error::Error,
    time_index::{END_MARK, INDEX_BLOCK, TimeIndex},
    v1,
};
use crate::{Assembler, Joiner, Piece, Profile, Run, profile::Checkpoint, table};
use serde::de::DeserializeOwned;
use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    ops::Range,
    path::Path,
};

/// The offset of the index, and the mark after it.
const TRAILER: usize = 8 + END_MARK.len();
/// How deeply the values of a block may nest.
const MAX_NESTING: usize = 32;

/// Reads the capture file at `path`. It may leave out the rows that lie outside `time_ns`, and
/// reads little else if the file is complete. The time and the counts are those of the whole run.
pub fn open(path: &Path, time_ns: Range<u64>) -> Result<Profile, Error> {
    let file = File::open(path)?;
    let can_seek = file.metadata()?.is_file();
    let mut blocks = BlockReader::new(file)?;
    if can_seek && blocks.version > 1 && time_ns != (0..u64::MAX) {
        let first = SeekFrom::Start(blocks.position());
        match find_index(&mut blocks) {
            Some(index) => return read_indexed(blocks, index, time_ns),
            None => blocks.seek(first)?,
        }
    }
    read_through(blocks, time_ns)
}

/// Reads a capture file. One that ends early gives its whole seconds, with
/// [`Profile::cut_short`] set. Time and memory are bounded by the size of the input.
pub fn read(input: impl Read) -> Result<Profile, Error> {
    read_through(BlockReader::new(input)?, 0..u64::MAX)
}

/// Reads only what a capture file says of its run. Version 1 is not looked into.
pub fn read_run(input: impl Read) -> Result<Option<Run>, Error> {
    let mut blocks = BlockReader::new(input)?;
    let Some(block) = blocks.next()?.filter(|_| blocks.version > 1) else { return Ok(None) };
    let piece = Unpacker::default().unpack::<Piece>(&block);
    Ok(piece.map_err(|reason| blocks.damaged(reason))?.run)
}

/// Reads a file of one segment, which may still be growing. After an error it has all that came
/// before.
pub struct Follower {
    blocks: BlockReader<File>,
    unpacker: Unpacker,
    assembler: Assembler,
    whole: Option<Profile>,
}

impl Follower {
    /// Checks the file's header.
    pub fn new(file: File) -> Result<Self, Error> {
        let (unpacker, assembler) = Default::default();
        Ok(Self { blocks: BlockReader::new(file)?, unpacker, assembler, whole: None })
    }

    /// Reads what the file has gained, and says whether the segment is complete.
    pub fn catch_up(&mut self) -> Result<bool, Error> {
        while self.whole.is_none() {
            let start = SeekFrom::Start(self.blocks.position());
            let Some(block) = self.blocks.next()? else {
                self.blocks.seek(start)?;
                break;
            };
            let added = self.unpacker.unpack(&block).and_then(|piece| self.assembler.add(&piece));
            self.whole = added.map_err(|reason| self.blocks.damaged(reason))?;
        }
        Ok(self.whole.is_some())
    }

    /// The segment's run and its complete rounds so far, once there are any.
    pub fn reach(&self) -> Option<(&Run, Range<u64>)> {
        let profile = self.whole.as_ref().or(self.assembler.oldest())?;
        (!profile.rounds.is_empty()).then(|| (&profile.run, profile.rounds.clone()))
    }

    /// A copy of the segment so far, if it has a round.
    pub fn segment(&self) -> Option<Profile> {
        self.reach()?;
        self.whole.clone().or_else(|| Some(self.assembler.clone().unfinished().next()?.1))
    }
}

/// Reads the contents of blocks, end to end. It lets a fuzzer past the checksums.
#[doc(hidden)]
pub fn read_pieces(mut bytes: &[u8]) -> Result<Profile, Error> {
    let (mut segments, mut number) = (Segments::new(0..u64::MAX), 0);
    let damaged = |reason| Error::Damaged { offset: 0, reason };
    while !bytes.is_empty() {
        let mut decoder = rmp_serde::Deserializer::new(&mut bytes);
        decoder.set_max_depth(MAX_NESTING);
        let mut piece: Piece =
            serde::Deserialize::deserialize(&mut decoder).map_err(|_| damaged(SENSELESS))?;
        (piece.segment, number) = (number, number + u32::from(piece.is_last));
        segments.add(&piece).map_err(damaged)?;
    }
    segments.finish(None).map_err(damaged)?.ok_or(Error::Empty)
}

fn read_through(mut blocks: BlockReader<impl Read>, time_ns: Range<u64>) -> Result<Profile, Error> {
    if blocks.version == 1 {
        return v1::read(blocks);
    }
    let (mut segments, mut unpacker) = (Segments::new(time_ns), Unpacker::default());
    let mut cut_short = true;
    while let Some(block) = blocks.next()? {
        if segment_of(&block) == INDEX_BLOCK {
            blocks.expect_end()?;
            cut_short = false;
            break;
        }
        segments.add_block(&block, &mut unpacker).map_err(|reason| blocks.damaged(reason))?;
    }
    let profile = segments.finish(None).map_err(|reason| blocks.damaged(reason))?;
    Ok(Profile { cut_short, ..profile.ok_or(Error::Empty)? })
}

/// Whatever is wrong with the end of a file is left for a reading from its start to tell.
fn find_index(blocks: &mut BlockReader<impl Read + Seek>) -> Option<TimeIndex> {
    blocks.seek(SeekFrom::End(-(TRAILER as i64))).ok()?;
    let offset = blocks.take(TRAILER).ok()?.strip_suffix(END_MARK)?.try_into().ok()?;
    blocks.seek(SeekFrom::Start(u64::from_le_bytes(offset))).ok()?;
    let mut block = blocks.next().ok()?.filter(|block| segment_of(block) == INDEX_BLOCK)?;
    block.stored.truncate(block.stored.len().checked_sub(TRAILER)?);
    Unpacker::default().unpack(&block).ok()
}

fn read_indexed(
    mut blocks: BlockReader<impl Read + Seek>,
    index: TimeIndex,
    time_ns: Range<u64>,
) -> Result<Profile, Error> {
    let mut wanted = Vec::from_iter(index.segments.iter().filter(|it| meet(&it.time_ns, &time_ns)));
    // Any segment can tell of the run.
    wanted.extend(index.segments.first().filter(|_| wanted.is_empty()));
    let (Some(first), Some(last)) = (wanted.first(), wanted.last()) else {
        return Err(Error::Empty);
    };
    let (mut segments, mut unpacker) = (Segments::new(time_ns), Unpacker::default());
    blocks.seek(SeekFrom::Start(first.bytes.start))?;
    while blocks.position() < last.bytes.end {
        let block = blocks.next()?.ok_or_else(|| blocks.damaged("a block is missing"))?;
        if (first.segment..=last.segment).contains(&segment_of(&block)) {
            segments.add_block(&block, &mut unpacker).map_err(|reason| blocks.damaged(reason))?;
        } else {
            unpacker.last_segment = None;
        }
    }
    segments
        .finish(Some(index.totals))
        .map_err(|reason| blocks.damaged(reason))?
        .ok_or(Error::Empty)
}

fn meet(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

fn segment_of(block: &Block) -> u32 {
    block.stored.first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes))
}

const SENSELESS: &str = "a block's contents make no sense";

#[derive(Default)]
struct Unpacker {
    inflater: Inflater,
    last_segment: Option<u32>,
}

impl Unpacker {
    fn unpack<T: DeserializeOwned>(&mut self, block: &Block) -> table::Result<T> {
        let segment = segment_of(block);
        let goes_on = self.last_segment.replace(segment) == Some(segment);
        let bytes = block.stored.get(size_of_val(&segment)..).unwrap_or_default();
        let raw = self.inflater.inflate(bytes, block.raw_len, goes_on)?;
        let mut decoder = rmp_serde::Deserializer::from_read_ref(&raw);
        decoder.set_max_depth(MAX_NESTING);
        T::deserialize(&mut decoder).map_err(|_| SENSELESS)
    }
}

/// Joins the segments that meet a range of time, and adds up the totals of all.
struct Segments {
    time_ns: Range<u64>,
    assembler: Assembler,
    joiner: Joiner,
    /// A profile without rows.
    totals: Option<Profile>,
}

impl Segments {
    fn new(time_ns: Range<u64>) -> Self {
        Self { time_ns, assembler: Assembler::default(), joiner: Joiner::default(), totals: None }
    }

    fn add_block(&mut self, block: &Block, unpacker: &mut Unpacker) -> table::Result<()> {
        let mut piece: Piece = unpacker.unpack(block)?;
        piece.segment = segment_of(block);
        self.add(&piece)
    }

    fn add(&mut self, piece: &Piece) -> table::Result<()> {
        self.assembler.add(piece)?.map_or(Ok(()), |segment| self.join(segment))
    }

    fn join(&mut self, mut segment: Profile) -> table::Result<()> {
        match &mut self.totals {
            None => self.totals = Some(segment.totals()),
            Some(totals) if totals.run == segment.run => totals.add_totals(&segment),
            Some(_) => return Err("its segments are of different runs"),
        }
        if self.time_ns == (0..u64::MAX) {
            self.joiner.add(segment);
        } else if meet(&segment.time_ns, &self.time_ns) {
            segment.samples.retain(|sample| self.time_ns.contains(&sample.time_ns));
            segment.samples.shrink_to_fit();
            self.joiner.add(segment);
        }
        Ok(())
    }

    /// `of_run` is the totals of the run, if not every segment has been read.
    fn finish(mut self, of_run: Option<Checkpoint>) -> table::Result<Option<Profile>> {
        for (_, segment) in std::mem::take(&mut self.assembler).unfinished() {
            self.join(segment)?;
        }
        let Some(totals) = self.totals else { return Ok(None) };
        let mut reach = of_run.unwrap_or_else(|| totals.checkpoint());
        let mut profile = self.joiner.finish().unwrap_or(totals);
        // An index that understates the run must not leave a span outside it.
        reach.rounds =
            reach.rounds.start.min(profile.rounds.start)..reach.rounds.end.max(profile.rounds.end);
        profile.reach(reach).map(|()| Some(profile))
    }
}
