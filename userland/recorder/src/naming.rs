//! Naming addresses on a thread of its own: reading a debug file can take seconds, and the
//! source's buffers must be emptied meanwhile.

use crate::namer::{Named, Names};
use sample_arch::CodeAddress;
use sample_symbols::{Detail, Location};
use std::{
    sync::{Arc, mpsc},
    thread,
};

pub struct Job {
    pub unit: u64,
    pub names: Arc<Names>,
    pub offsets: Vec<CodeAddress>,
    /// How many of the first offsets have had their function's name already.
    pub named_early: usize,
    pub detail: Detail,
    /// Whether these names are final, so that what was read for them can be freed.
    pub is_final: bool,
}

pub struct Answer {
    pub unit: u64,
    pub base: u64,
    pub locations: Vec<(CodeAddress, Location)>,
    pub notices: Vec<String>,
}

#[derive(Default)]
pub struct Namer {
    worker: Option<(mpsc::Sender<Job>, mpsc::Receiver<Answer>)>,
    outstanding: usize,
}

impl Namer {
    /// Starts `job` in the background. If there can be no thread, it gives the result at once.
    pub fn start(&mut self, job: Job) -> Option<Answer> {
        if self.worker.is_none() {
            let ((jobs, inbox), (outbox, results)) = (mpsc::channel::<Job>(), mpsc::channel());
            let work = move || inbox.iter().try_for_each(|job| outbox.send(job.run()));
            let spawned = thread::Builder::new().name("symbols".into()).spawn(work);
            self.worker = spawned.is_ok().then_some((jobs, results));
        }
        let Some((jobs, _)) = &self.worker else { return Some(job.run()) };
        self.outstanding += usize::from(jobs.send(job).is_ok());
        None
    }

    pub fn is_idle(&self) -> bool {
        self.outstanding == 0
    }

    /// The next result: one that is ready, or with `wait` any that is still to come.
    pub fn next(&mut self, wait: bool) -> Option<Answer> {
        let (_, results) = self.worker.as_ref().filter(|_| !self.is_idle())?;
        let result = if wait { results.recv().map_err(Into::into) } else { results.try_recv() };
        match result {
            Ok(_) => self.outstanding -= 1,
            // A panic over one file costs the names in hand, and the next job gets a new thread.
            Err(mpsc::TryRecvError::Disconnected) => (self.worker, self.outstanding) = (None, 0),
            Err(mpsc::TryRecvError::Empty) => {}
        }
        result.ok()
    }
}

impl Job {
    fn run(mut self) -> Answer {
        if self.named_early > 0 && self.names.has_only_names() {
            self.offsets.drain(..self.named_early);
        }
        self.offsets.sort_unstable_by_key(|offset| offset.lookup());
        let Named { locations, notices } =
            self.names.look_up(&self.offsets, self.detail, self.is_final);
        let locations = self.offsets.into_iter().zip(locations).collect();
        Answer { unit: self.unit, base: self.names.base(), locations, notices }
    }
}
