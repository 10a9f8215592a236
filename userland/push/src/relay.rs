//! The process that reads the store and hands each profile to the sender, until it is taken.

use crate::{
    labels::{Chosen, Labels},
    request::{self, Measure},
    sender::{Sender, Verdict},
    server::Server,
    slices::{Slice, Slices},
};
use rustc_hash::FxHashSet;
use sample_analysis::Selection;
use sample_guard::Channel;
use std::{path::PathBuf, time::Duration};

/// How often the store is looked at.
const POLL: Duration = Duration::from_secs(2);
/// The wait after a failure doubles from the first of these to the second.
const BACK_OFF: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(120)];

/// What a relay is to do.
pub(crate) struct Job {
    pub folder: PathBuf,
    /// The number of the first file that this run writes.
    pub first_live: u64,
    pub server: Server,
    pub labels: Labels,
}

/// It sends lines for the log through the channel, and an empty one when it is done. A message to
/// it says that the recording has ended.
struct Relay<'a> {
    channel: &'a Channel,
    sender: Sender<'a>,
    slices: Slices<'a>,
    labels: &'a Labels,
    chosen: [Chosen; 2],
    is_ending: bool,
    /// The wait after the last request, if that failed.
    back_off: Option<Duration>,
    /// The statuses of the refusals that have been told of, and how many there were in all.
    refusals: (FxHashSet<u16>, u64),
}

/// The relay is to end now.
struct Stop;

pub(crate) fn serve(channel: &Channel, job: &Job) {
    let mut relay = Relay {
        channel,
        sender: Sender::new(&job.server),
        slices: Slices::new(&job.folder, job.first_live),
        labels: &job.labels,
        chosen: Default::default(),
        is_ending: false,
        back_off: None,
        refusals: Default::default(),
    };
    while relay.step().is_ok() {}
    if relay.refusals.1 > 1 {
        relay.tell(&format!("the server refused {} profiles in all", relay.refusals.1));
    }
    relay.tell("");
}

impl Relay<'_> {
    fn step(&mut self) -> Result<(), Stop> {
        match self.slices.next() {
            Some(slice) => self.push(&slice).and_then(|()| self.pause(Duration::ZERO)),
            None if self.is_ending => Err(Stop),
            None => self.pause(POLL),
        }
    }

    fn push(&mut self, slice: &Slice) -> Result<(), Stop> {
        let selection = Selection::new(&slice.segment, &slice.filter).map_err(|_| Stop)?;
        for (place, measure) in Measure::ALL.into_iter().enumerate().skip(slice.done) {
            let body = request::body(&selection, measure, self.labels, &mut self.chosen[place]);
            if let Some(body) = body.map_err(|_| Stop)? {
                self.deliver(slice, &body)?;
            }
            self.slices.advance(slice, Some(place + 1));
        }
        self.slices.advance(slice, None);
        Ok(())
    }

    /// Tries until the server takes it, refuses it for good, or would find it too old.
    fn deliver(&mut self, slice: &Slice, body: &[u8]) -> Result<(), Stop> {
        while !slice.is_expired() {
            match self.sender.send(body) {
                Verdict::Later(why, asked) => {
                    self.wait_out(&why, asked)?;
                    continue;
                }
                Verdict::Accepted if self.back_off.is_some() => self.tell("the push works again"),
                Verdict::Accepted => {}
                Verdict::Refused(status, why) => {
                    self.refusals.1 += 1;
                    if self.refusals.0.insert(status) {
                        self.tell(&format!(
                            "the server refused a profile, and all such are skipped: {why}"
                        ));
                    }
                }
            }
            self.back_off = None;
            if std::mem::take(&mut self.slices.has_expired) {
                self.tell("some time was not pushed, as the server takes nothing an hour old");
            }
            return Ok(());
        }
        self.slices.has_expired = true;
        Ok(())
    }

    fn wait_out(&mut self, why: &str, asked: Duration) -> Result<(), Stop> {
        if self.is_ending {
            self.tell(&format!("cannot push: {why}; the next run on this store sends the rest"));
            return Err(Stop);
        } else if self.back_off.is_none() {
            self.tell(&format!("cannot push: {why}; it will be tried again from the store"));
        }
        let [shortest, longest] = BACK_OFF;
        let back_off = self.back_off.map_or(shortest, |last| (2 * last).min(longest));
        self.back_off = Some(back_off);
        // The hosts of a fleet must not all come back at once.
        self.pause(back_off.max(asked.min(longest)).mul_f64(1.0 + fastrand::f64() / 2.0))
    }

    /// Ends early if the recording does.
    fn pause(&mut self, length: Duration) -> Result<(), Stop> {
        if self.channel.wait(length).is_ok() {
            self.channel.receive().map_err(|_| Stop)?;
            self.is_ending = true;
            self.slices.recording_ended();
        }
        Ok(())
    }

    fn tell(&self, line: &str) {
        // If the recorder has gone, the next pause finds out.
        let _ = self.channel.send(line.as_bytes());
    }
}
