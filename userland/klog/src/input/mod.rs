//! Reads a log in whatever form it is stored, and yields its traces as they complete.

mod text;
pub(crate) mod unpack;

use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use text::Transcoder;

use crate::scan::Scanner;
use crate::trace::Trace;

/// Small enough to stay in the CPU's cache between the read and the search.
const CHUNK: usize = 256 << 10;
/// After this much silence, a live log's complete traces are given out.
const SHORT_PAUSE: Duration = Duration::from_millis(200);
/// After this much more, so are those that have no end marker.
const LONG_PAUSE: Duration = Duration::from_secs(3);

/// The traces of a log, in the order in which they began.
///
/// The log may be compressed with gzip, bzip2, xz or zstd, and may be UTF-16. When reading fails,
/// the traces found so far come first, and then the error.
pub struct Traces<'a> {
    source: Option<Source<'a>>,
    transcoder: Transcoder,
    scanner: Scanner,
    error: Option<io::Error>,
}

enum Source<'a> {
    Stored { reader: Box<dyn Read + 'a>, buffer: Vec<u8> },
    Live { chunks: Receiver<io::Result<Vec<u8>>>, paused: bool },
}

impl<'a> Traces<'a> {
    /// For a log that is all there, such as a file.
    pub fn new(log: impl Read + 'a) -> Self {
        match unpack::open(log) {
            Ok(reader) => Self::of(Some(Source::Stored { reader, buffer: vec![0; CHUNK] }), None),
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
                let mut reader = unpack::open(log)?;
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
        Self::of(Some(Source::Live { chunks, paused: false }), None)
    }

    fn of(source: Option<Source<'a>>, error: Option<io::Error>) -> Self {
        Self { source, error, transcoder: Transcoder::default(), scanner: Scanner::default() }
    }

    /// Reads once, and says whether there may be more.
    fn advance(&mut self) -> io::Result<bool> {
        let Self { source, transcoder, scanner, .. } = self;
        match source {
            None => return Ok(false),
            Some(Source::Stored { reader, buffer }) => match read_some(reader, buffer)? {
                0 => return Ok(false),
                length => scanner.feed(&transcoder.convert(&buffer[..length])),
            },
            Some(Source::Live { chunks, paused }) => {
                match chunks.recv_timeout(if *paused { LONG_PAUSE } else { SHORT_PAUSE }) {
                    Ok(chunk) => {
                        *paused = false;
                        scanner.feed(&transcoder.convert(&chunk?));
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
            if let Some(trace) = self.scanner.next_trace() {
                return Some(Ok(trace));
            }
            if self.source.is_none() {
                return self.error.take().map(Err);
            }
            let outcome = self.advance();
            if !matches!(outcome, Ok(true)) {
                (self.source, self.error) = (None, outcome.err());
                self.scanner.finish();
            }
        }
    }
}

fn read_some(reader: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match reader.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}
