//! Naming addresses on a thread of its own: reading a debug file can take seconds, and the
//! source's buffers must be emptied meanwhile.

use sample_arch::CodeAddress;
use sample_symbols::{Detail, Files, Image, KernelCode, Location, PerfMap};
use std::{
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError, mpsc},
    thread,
};

/// Where the names of one image come from.
pub enum Names {
    File(Arc<Image>),
    Kernel { code: Box<KernelCode>, start: u64 },
    PerfMap { path: PathBuf, last_read: Mutex<Option<PerfMap>> },
}

impl Names {
    /// What turns an offset in a report into an address for lookup.
    pub fn base(&self) -> u64 {
        match self {
            Self::File(image) => image.base(),
            Self::Kernel { start, .. } => *start,
            Self::PerfMap { .. } => 0,
        }
    }
}

pub struct Job {
    pub unit: u64,
    pub names: Arc<Names>,
    pub offsets: Vec<CodeAddress>,
    /// How many of the first offsets have had their function's name already.
    pub named_early: usize,
    pub detail: Detail,
    /// Whether these names are final, so that what was read for them can be freed.
    pub is_final: bool,
    /// Whether a perf map may be read again. After an exec it can be another program's.
    pub may_reread: bool,
}

pub struct Named {
    pub unit: u64,
    pub base: u64,
    pub locations: Vec<(CodeAddress, Location)>,
    pub notices: Vec<String>,
}

pub struct Namer {
    files: Files,
    worker: Option<(mpsc::Sender<Job>, mpsc::Receiver<Named>)>,
    outstanding: usize,
}

impl Namer {
    pub fn new(files: Files) -> Self {
        Self { files, worker: None, outstanding: 0 }
    }

    /// Starts `job` in the background. If there can be no thread, it gives the result at once.
    pub fn start(&mut self, job: Job) -> Option<Named> {
        if self.worker.is_none() {
            let ((jobs, inbox), (outbox, results)) = (mpsc::channel::<Job>(), mpsc::channel());
            let files = self.files.clone();
            let work = move || inbox.iter().try_for_each(|job| outbox.send(job.run(&files)));
            let spawned = thread::Builder::new().name("symbols".into()).spawn(work);
            self.worker = spawned.is_ok().then_some((jobs, results));
        }
        let Some((jobs, _)) = &self.worker else { return Some(job.run(&self.files)) };
        self.outstanding += usize::from(jobs.send(job).is_ok());
        None
    }

    pub fn is_idle(&self) -> bool {
        self.outstanding == 0
    }

    /// The next result: one that is ready, or with `wait` any that is still to come.
    pub fn next(&mut self, wait: bool) -> Option<Named> {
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

/// Whether a second look at an address would add neither a line nor a hint for the user.
fn has_only_names(image: &Image) -> bool {
    image.dwarf_path().is_none() && !image.is_go() && image.naming_hint().is_none()
}

impl Job {
    fn run(mut self, files: &Files) -> Named {
        if self.named_early > 0
            && let Names::File(image) = &*self.names
            && has_only_names(image)
        {
            self.offsets.drain(..self.named_early);
        }
        self.offsets.sort_unstable_by_key(|offset| offset.lookup());
        let mut notices = Vec::new();
        let locations = match &*self.names {
            Names::File(image) => {
                let locations = self.look_up(|address| image.lookup(address, self.detail));
                let is_named =
                    |it: &Location| it.function.as_ref().is_some_and(|f| f.name.is_some());
                if self.is_final {
                    if !locations.iter().all(|(_, location)| is_named(location)) {
                        notices.extend(image.naming_hint());
                    }
                    image.release();
                }
                locations
            }
            Names::Kernel { code, .. } => {
                let locations = self.look_up(|address| code.lookup(address, self.detail));
                if self.is_final {
                    code.release();
                }
                locations
            }
            Names::PerfMap { path, last_read } => {
                let mut map = last_read.lock().unwrap_or_else(PoisonError::into_inner);
                let knows = |map: &PerfMap, at: &CodeAddress| map.lookup(at.lookup()).is_some();
                let is_enough = |map: &PerfMap| self.offsets.iter().all(|at| knows(map, at));
                if self.may_reread && (self.is_final || !map.as_ref().is_some_and(is_enough)) {
                    match PerfMap::load(files, path) {
                        Ok(read) => *map = Some(read),
                        Err(error) => log::debug!("{error}"),
                    }
                }
                if let Some(bad @ 1..) = map.as_ref().map(PerfMap::bad_lines)
                    && self.is_final
                {
                    notices.push(format!("{}: bad lines were skipped: {bad}", path.display()));
                }
                self.look_up(|address| {
                    let mut location = Location::default();
                    location.function = map.as_ref().and_then(|map| map.lookup(address));
                    location
                })
            }
        };
        Named { unit: self.unit, base: self.names.base(), locations, notices }
    }

    fn look_up(&self, find: impl Fn(u64) -> Location) -> Vec<(CodeAddress, Location)> {
        let base = self.names.base();
        let named = |&at: &CodeAddress| (at, find(crate::catalog::moved(at, base).lookup()));
        self.offsets.iter().map(named).collect()
    }
}
