//! What a guest tells its host.
//!
//! Events travel on a blank disk, which needs no driver beyond GENERIC's under any hypervisor, and
//! stays apart from the console. The guest appends frames, and the host reads the disk's file as
//! it fills. A frame is a checksum, a length, a kind and a payload, padded to whole sectors.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const SECTOR: usize = 512;
const CHECKSUM: usize = 8;
const HEADER: usize = CHECKSUM + 4 + 1;

/// The most bytes that an event may carry.
pub const MAX_PAYLOAD: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The guest has booted.
    Ready,
    /// The tests that match the filter, in the order in which they run.
    Tests(Vec<String>),
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// The command or the current test ended with this status, as a shell would give it.
    Exited(u8),
    /// It ran out of time. The output before this event shows where each thread stood.
    TimedOut,
}

impl Event {
    fn to_frame(&self) -> Vec<u8> {
        let (kind, payload) = match self {
            Event::Ready => (b'r', Vec::new()),
            Event::Tests(names) => (b'l', names.join("\n").into_bytes()),
            Event::Stdout(bytes) => (b'o', bytes.clone()),
            Event::Stderr(bytes) => (b'e', bytes.clone()),
            Event::Exited(status) => (b'x', vec![*status]),
            Event::TimedOut => (b't', Vec::new()),
        };
        assert!(payload.len() <= MAX_PAYLOAD, "an event must fit a frame");
        let body = [&(payload.len() as u32).to_le_bytes()[..], &[kind], &payload].concat();
        let mut frame = [&checksum(&body)[..], &body].concat();
        frame.resize(frame_size(payload.len()), 0);
        frame
    }

    fn from_parts(kind: u8, payload: &[u8]) -> Option<Event> {
        Some(match (kind, payload) {
            (b'r', []) => Event::Ready,
            (b'l', _) => {
                Event::Tests(String::from_utf8_lossy(payload).lines().map(String::from).collect())
            }
            (b'o', _) => Event::Stdout(payload.to_vec()),
            (b'e', _) => Event::Stderr(payload.to_vec()),
            (b'x', &[status]) => Event::Exited(status),
            (b't', []) => Event::TimedOut,
            _ => return None,
        })
    }
}

/// One end of the disk.
pub struct Channel {
    disk: File,
    offset: u64,
}

impl Channel {
    pub fn new(disk: File) -> Channel {
        Channel { disk, offset: 0 }
    }

    pub fn send(&mut self, event: &Event) -> io::Result<()> {
        let frame = event.to_frame();
        self.disk.write_all_at(&frame, self.offset)?;
        self.offset += frame.len() as u64;
        Ok(())
    }

    /// The next event, once all of it has arrived.
    pub fn receive(&mut self) -> io::Result<Option<Event>> {
        let mut header = [0; HEADER];
        self.disk.read_exact_at(&mut header, self.offset)?;
        let [.., a, b, c, d, kind] = header;
        let length = u32::from_le_bytes([a, b, c, d]) as usize;
        if length > MAX_PAYLOAD {
            return Ok(None);
        }
        let mut frame = vec![0; HEADER + length];
        self.disk.read_exact_at(&mut frame, self.offset)?;
        if frame[..HEADER] != header || frame[..CHECKSUM] != checksum(&frame[CHECKSUM..]) {
            return Ok(None);
        }
        self.offset += frame_size(length) as u64;
        let event = Event::from_parts(kind, &frame[HEADER..]);
        event.map(Some).ok_or_else(|| io::Error::other("the guest sent an unknown event"))
    }
}

fn frame_size(payload: usize) -> usize {
    (HEADER + payload).next_multiple_of(SECTOR)
}

/// FNV-1a: enough to tell a whole frame from a blank or half-written one.
fn checksum(bytes: &[u8]) -> [u8; CHECKSUM] {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blank_disk() -> (File, Channel) {
        let disk = tempfile::tempfile().unwrap();
        disk.set_len(1 << 20).unwrap();
        (disk.try_clone().unwrap(), Channel::new(disk))
    }

    #[test]
    fn events_arrive_whole_and_in_order() {
        let (disk, mut host) = blank_disk();
        let mut guest = Channel::new(disk);
        let events = [
            Event::Ready,
            Event::Tests(vec![]),
            Event::Tests(vec!["a::b".into(), "c".into()]),
            Event::Stdout((0..=255).cycle().take(SECTOR - HEADER).collect()),
            Event::Stderr(vec![0; 3 * SECTOR]),
            Event::Exited(137),
            Event::TimedOut,
        ];
        events.iter().for_each(|event| guest.send(event).unwrap());
        let received: Vec<_> = std::iter::from_fn(|| host.receive().unwrap()).collect();
        assert_eq!(received, events);
    }

    #[test]
    fn a_half_written_frame_is_waited_for() {
        let (disk, mut host) = blank_disk();
        let event = Event::Stdout(vec![b'x'; 2 * SECTOR]);
        let frame = event.to_frame();
        disk.write_all_at(&frame[..SECTOR], 0).unwrap();
        assert_eq!(host.receive().unwrap(), None);
        disk.write_all_at(&frame, 0).unwrap();
        assert_eq!(host.receive().unwrap(), Some(event));
    }
}
