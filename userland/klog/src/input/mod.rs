//! Reads a log in whatever form it is stored, and yields its traces as they complete.

mod files;
pub(crate) mod unpack;

use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use encoding_rs_io::DecodeReaderBytes;
pub use files::{LogFile, LogFinder, Visitor};
use memchr::{memchr, memchr_iter};

use crate::scan::{Remainder, Scanner, Unplaced};
use crate::trace::Trace;

/// Small enough to stay in the CPU's cache between the read and the search.
const CHUNK: usize = 256 << 10;
/// After this much silence, a live log's complete traces are given out.
const SHORT_PAUSE: Duration = Duration::from_millis(200);
/// After this much more, so are those that have no end marker.
const LONG_PAUSE: Duration = Duration::from_secs(3);

/// The traces of a log, in the order in which they began.
///
/// The log may be compressed with gzip, bzip2, xz or zstd, and is UTF-8 unless a byte-order mark
/// says UTF-16. When reading fails, the traces found so far come first, and then the error.
pub struct Traces<'a> {
    supply: Option<Supply<'a>>,
    /// Of a log that several files make up, the name of each and the lines before it.
    members: Vec<(String, u64)>,
    scanner: Scanner,
    error: Option<io::Error>,
}

enum Supply<'a> {
    Stored { reader: Box<dyn Read + 'a>, buffer: Vec<u8> },
    Live { chunks: Receiver<io::Result<Vec<u8>>>, paused: bool },
}

impl<'a> Traces<'a> {
    /// For a log that is all there, such as a file.
    pub fn new(log: impl Read + 'a) -> Self {
        match open(log) {
            Ok(reader) => Self::of(
                Some(Supply::Stored { reader: Box::new(reader), buffer: vec![0; CHUNK] }),
                None,
            ),
            Err(error) => Self::of(None, Some(error)),
        }
    }

    /// For a log that may still grow, such as a pipe: a pause in it ends the trace being read.
    ///
    /// A thread reads the log, and ends with it or with the first read after this is dropped.
    pub fn live(log: impl Read + Send + 'static) -> Self {
        let (sender, chunks) = mpsc::sync_channel(4);
        thread::spawn(move || {
            let copy = || -> io::Result<()> {
                let mut reader = open(log)?;
                let mut buffer = vec![0; CHUNK];
                loop {
                    let length = read_some(&mut reader, &mut buffer)?;
                    if length == 0 || sender.send(Ok(buffer[..length].to_vec())).is_err() {
                        return Ok(());
                    }
                }
            };
            copy().or_else(|error| sender.send(Err(error)))
        });
        Self::of(Some(Supply::Live { chunks, paused: false }), None)
    }

    /// For the files of a textdump or of pstore, which make one log.
    fn of_members(files: Vec<(String, Vec<u8>)>) -> Self {
        let (mut log, mut members, mut lines) = (Vec::new(), Vec::new(), 0);
        for (name, text) in files {
            members.push((name, lines));
            lines += memchr_iter(b'\n', &text).count() as u64 + 1;
            log.extend(text);
            log.push(b'\n');
        }
        Self { members, ..Self::new(io::Cursor::new(log)) }
    }

    fn of(supply: Option<Supply<'a>>, error: Option<io::Error>) -> Self {
        Self { supply, error, members: Vec::new(), scanner: Scanner::default() }
    }

    pub fn is_live(&self) -> bool {
        matches!(self.supply, Some(Supply::Live { .. }))
    }

    /// What the log has held beside its traces.
    pub fn into_remainder(mut self) -> Remainder {
        let mut remainder = std::mem::take(&mut self.scanner).into_remainder();
        for standstill in &mut remainder.standstills {
            (standstill.file, standstill.first_line) = self.in_member(standstill.first_line);
        }
        if let Some(Unplaced { file, lines, .. }) = &mut remainder.unplaced {
            // The lines that are named are those of one file.
            *file = lines.first().and_then(|&line| self.in_member(line).0);
            lines.retain(|&line| self.in_member(line).0 == *file);
            lines.iter_mut().for_each(|line| *line = self.in_member(*line).1);
        }
        remainder
    }

    fn in_member(&self, line: u64) -> (Option<String>, u64) {
        let member = self.members.iter().rfind(|(_, before)| *before < line);
        member.map_or((None, line), |(name, before)| (Some(name.clone()), line - before))
    }

    /// Reads once, and says whether there may be more.
    fn advance(&mut self) -> io::Result<bool> {
        let Self { supply, scanner, .. } = self;
        match supply {
            None => return Ok(false),
            Some(Supply::Stored { reader, buffer }) => match read_some(reader, buffer)? {
                0 => return Ok(false),
                length => scanner.feed(with_line_feeds(&mut buffer[..length])),
            },
            Some(Supply::Live { chunks, paused }) => {
                match chunks.recv_timeout(if *paused { LONG_PAUSE } else { SHORT_PAUSE }) {
                    Ok(chunk) => {
                        *paused = false;
                        scanner.feed(with_line_feeds(&mut chunk?));
                    }
                    Err(RecvTimeoutError::Disconnected) => return Ok(false),
                    Err(RecvTimeoutError::Timeout) if !*paused => {
                        *paused = true;
                        scanner.settle();
                    }
                    Err(RecvTimeoutError::Timeout) => scanner.flush(),
                }
            }
        }
        Ok(true)
    }
}

impl Iterator for Traces<'_> {
    type Item = io::Result<Trace>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(mut trace) = self.scanner.next_trace() {
                let (file, last_line) = self.in_member(trace.last_line);
                // A list can have its reason in the member before.
                trace.first_line =
                    last_line.saturating_sub(trace.last_line - trace.first_line).max(1);
                (trace.file, trace.last_line) = (file, last_line);
                return Some(Ok(trace));
            }
            if self.supply.is_none() {
                return self.error.take().map(Err);
            }
            let outcome = self.advance();
            if !matches!(outcome, Ok(true)) {
                (self.supply, self.error) = (None, outcome.err());
                self.scanner.finish();
            }
        }
    }
}

fn open(log: impl Read) -> io::Result<impl Read> {
    unpack::open(log).map(DecodeReaderBytes::new)
}

/// Some terminals end their lines with a carriage return alone.
fn with_line_feeds(text: &mut [u8]) -> &[u8] {
    if memchr(b'\n', text).is_none() {
        // The last byte may be the first half of CRLF.
        let end = text.iter().rposition(|&byte| byte != b'\r').unwrap_or(0);
        text[..end].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    }
    text
}

fn read_some(reader: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match reader.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}
