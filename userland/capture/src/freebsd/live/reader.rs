//! Empties the kernel's rings from a thread of its own, so that a slow file loses no sample.

use super::{super::decoder::take_whole_records, device::Device, malformed};
use crate::Error;
use std::{
    io::{self, ErrorKind, Read},
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread::JoinHandle,
    time::Duration,
};

/// Past this the thread stops reading, and the kernel counts what it drops.
const MAX_QUEUED_BYTES: usize = 16 << 20;
const READ_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Queue {
    chunks: Vec<Vec<u8>>,
    bytes: usize,
    error: Option<Error>,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Reader {
    shared: Arc<Shared>,
    device: Arc<Device>,
    thread: Option<JoinHandle<()>>,
}

fn failed(cause: io::Error) -> Error {
    Error::Io { action: "read /dev/sample".into(), cause }
}

impl Reader {
    pub fn spawn(device: Arc<Device>) -> Result<Self, Error> {
        let shared = Arc::new(Shared::default());
        let (theirs, source) = (Arc::clone(&shared), Arc::clone(&device));
        let read = move || {
            outrank_the_load();
            let error = read_all(&source, &theirs).err();
            theirs.lock().error = error;
            theirs.changed.notify_all();
        };
        let thread =
            std::thread::Builder::new().name("reader".into()).spawn(read).map_err(failed)?;
        Ok(Self { shared, device, thread: Some(thread) })
    }

    /// Waits at most `timeout` for chunks of whole records.
    pub fn take(&self, timeout: Duration) -> Result<Vec<Vec<u8>>, Error> {
        let is_idle = |queue: &mut Queue| queue.chunks.is_empty() && queue.error.is_none();
        let waited = self.shared.changed.wait_timeout_while(self.shared.lock(), timeout, is_idle);
        let mut queue = waited.unwrap_or_else(PoisonError::into_inner).0;
        if std::mem::take(&mut queue.bytes) > MAX_QUEUED_BYTES {
            self.shared.changed.notify_all();
        }
        match std::mem::take(&mut queue.chunks) {
            chunks if chunks.is_empty() => queue.error.take().map_or(Ok(chunks), Err),
            chunks => Ok(chunks),
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.shared.lock().closed = true;
        self.shared.changed.notify_all();
        // The end of the run wakes the thread.
        if let (Ok(()), Some(thread)) = (self.device.stop(), self.thread.take()) {
            let _ = thread.join();
        }
    }
}

/// Gives this thread the lowest real-time priority, so that the load which it samples cannot make
/// it lose samples. It only copies what the kernel's budget has let through.
fn outrank_the_load() {
    let mut priority = libc::rtprio { type_: libc::RTP_PRIO_REALTIME, prio: libc::RTP_PRIO_MAX };
    // SAFETY: the call reads one structure.
    if unsafe { libc::rtprio_thread(libc::RTP_SET, 0, &mut priority) } != 0 {
        log::info!("cannot raise the reader's priority: {}", io::Error::last_os_error());
    }
}

fn read_all(device: &Device, shared: &Shared) -> Result<(), Error> {
    let mut buffer = vec![0; READ_BYTES];
    let mut filled = 0;
    loop {
        if filled == buffer.len() {
            // The decoder refuses a record that is too large, so this ends.
            buffer.resize(2 * filled, 0);
        }
        let read = match (&device.0).read(&mut buffer[filled..]) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            read => read.map_err(failed)?,
        };
        filled += read;
        let (chunk, rest) = take_whole_records(&buffer[..filled]).map_err(malformed)?;
        let rest = rest.len();
        buffer.copy_within(chunk.len()..filled, 0);
        filled = rest;

        let mut queue = shared.lock();
        queue.bytes += chunk.len();
        queue.chunks.push(chunk);
        shared.changed.notify_all();
        let is_full = |queue: &mut Queue| queue.bytes > MAX_QUEUED_BYTES && !queue.closed;
        if shared.changed.wait_while(queue, is_full).unwrap_or_else(PoisonError::into_inner).closed
        {
            return Ok(());
        }
    }
}
