//! A way into the decoder for the fuzz target, with a made-up system behind it.

use super::{
    decoder::{Decoder, take_whole_records},
    lookups::{Definitions, KernelPart, Lookups, OpenFiles, Opened, Relative, Relatives},
};
use crate::{Event, Status};
use sample_abi::{FileFlags, Malformed, NameFile};
use std::rc::Rc;
use zerocopy::FromZeros;

/// Decodes a run with two probes, whose stream is read `read_bytes` at a time.
pub fn decode_records(
    stream: &[u8],
    read_bytes: usize,
    sees_children: bool,
    sink: &mut dyn FnMut(Event<'_>),
) -> Result<Status, Malformed> {
    let mut decoder = Decoder::new(TwoProcesses::new(), 0, 2, sees_children);
    let mut unread = Vec::new();
    for read in stream.chunks(read_bytes) {
        unread.extend(read);
        let (records, rest) = take_whole_records(&unread)?;
        unread = rest.to_vec();
        decoder.feed(records)?;
        if decoder.deliver(sink)? == Status::Finished {
            return Ok(Status::Finished);
        }
    }
    Ok(Status::Running)
}

/// Process 1 and its child, which share a pipe and a locked file.
struct TwoProcesses {
    files: OpenFiles,
    processes: Relatives,
    lookups: i64,
}

impl TwoProcesses {
    fn new() -> Self {
        let files = [1, 2].into_iter().flat_map(|pid| {
            let own = u64::from(pid);
            [(Opened::PipeEnd(own * 0x100), pid), (Opened::Flocked(own), pid)]
        });
        let processes = [1, 2].map(|pid| Relative { pid, parent: pid - 1, name: b"sh".into() });
        Self { files: files.collect(), processes: processes.into_iter().collect(), lookups: 0 }
    }
}

impl Lookups for TwoProcesses {
    /// A file's number is also its flags, and it has been rewritten at each look.
    fn name_files(&mut self, numbers: &[u64], _: FileFlags) -> (Vec<NameFile>, u64) {
        self.lookups += 1;
        let answers = numbers.iter().map(|&file| {
            let mut answer = NameFile { file, modified_ns: self.lookups, ..NameFile::new_zeroed() };
            answer.flags = FileFlags::from_bits_truncate(file as _);
            answer.path[..7].copy_from_slice(b"/bin/sh");
            answer
        });
        (answers.collect(), u64::MAX)
    }

    fn open_files(&mut self, _: u64) -> (&OpenFiles, bool) {
        (&self.files, true)
    }

    fn processes(&mut self, _: u64) -> &Relatives {
        &self.processes
    }

    fn definitions(&mut self, _: KernelPart) -> Rc<Definitions> {
        Rc::default()
    }

    /// Its memory is all zeros, so a wait whose record says so goes on for good.
    fn read_kernel(&self, _: u64, out: &mut [u8]) -> Option<()> {
        out.fill(0);
        Some(())
    }

    fn origin_ns(&self) -> u64 {
        0
    }
}
