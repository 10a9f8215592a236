//! `/dev/sample` as a program other than the CLI would use it.

use sample_abi::{
    Counts, DEVICE, IOCTL_START, Record, RecordKind, SectionKind, Start, TimerCounts, VERSION,
    WaitEnded, Waiting,
};
use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read},
    os::fd::AsRawFd,
};
use zerocopy::{FromBytes, FromZeros};

pub struct Device(pub File);

pub fn settings(rounds: u64, pids: &[u32]) -> Start {
    Start {
        version: VERSION,
        interval_ns: 10_000_000,
        rounds,
        pids: pids.as_ptr() as u64,
        pid_count: pids.len() as u32,
        stack_bytes: 65536,
        ..Start::new_zeroed()
    }
}

impl Device {
    pub fn open() -> Self {
        Self(File::open(DEVICE).expect("the device"))
    }

    /// Gives the errno of a failure.
    pub fn ioctl<T>(&self, request: u64, argument: &mut T) -> Result<(), i32> {
        // SAFETY: each test passes the type that its request names.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) } {
            -1 => Err(io::Error::last_os_error().raw_os_error().unwrap()),
            _ => Ok(()),
        }
    }

    pub fn started(mut start: Start) -> Self {
        let device = Self::open();
        assert_eq!(device.ioctl(IOCTL_START, &mut start), Ok(()));
        device
    }

    pub fn read_to_end(&mut self) -> Stream {
        self.read_over(Vec::new())
    }

    /// Reads to the end, in the memory of `bytes`.
    pub fn read_over(&mut self, mut bytes: Vec<u8>) -> Stream {
        bytes.clear();
        self.0.read_to_end(&mut bytes).expect("records");
        Stream(bytes)
    }
}

/// All that a run wrote.
pub struct Stream(pub Vec<u8>);

impl Stream {
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let Some((record, after)) = Record::split(rest).expect("a record") else {
                assert!(rest.is_empty(), "the stream ends inside a record");
                return None;
            };
            rest = after;
            Some(record)
        })
    }

    pub fn of_kind(&self, kind: RecordKind) -> impl Iterator<Item = Record<'_>> {
        self.records().filter(move |record| record.kind == kind)
    }

    /// Checks the last counts against the records, and gives them.
    pub fn accounts(&self) -> (Counts, TimerCounts) {
        assert_eq!(self.records().last().unwrap().kind, RecordKind::END);
        let record = self.of_kind(RecordKind::COUNTS).last().expect("counts");
        let counts: Counts = record.fixed().unwrap();
        let timer =
            TimerCounts::read_from_bytes(record.section(SectionKind::TIMERS).unwrap()).unwrap();
        assert_eq!(timer.attempted, timer.kept + timer.other + timer.dropped + timer.missed);
        assert_eq!(timer.kept, self.of_kind(RecordKind::RUNNING).count() as u64);

        let (mut open, mut waited) = (HashMap::new(), 0);
        for record in self.records() {
            if record.kind == RecordKind::WAITING {
                let wait: Waiting = record.fixed().unwrap();
                assert_eq!(open.insert(wait.thread.tid, wait.first_round), None);
            } else if record.kind == RecordKind::WAIT_ENDED {
                let end: WaitEnded = record.fixed().unwrap();
                waited += end.end_round - open.remove(&end.tid).expect("an open wait");
            }
        }
        waited += open.values().map(|first| counts.rounds - first).sum::<u64>();
        assert_eq!(counts.waits_kept, waited);
        (counts, timer)
    }
}
