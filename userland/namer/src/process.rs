//! One namer as its parent sees it: started on demand, watched, and replaced when it fails.

use crate::{
    lender::Lender,
    lock,
    protocol::{Order, Report, Summary, decode, encode},
    serve::serve,
    subject::{Opened, Subject},
};
use rustc_hash::FxHashMap;
use sample_guard::{DEADLINE_STEPS, Error, Worker};
use serde::de::DeserializeOwned;
use std::{
    io,
    sync::{Arc, Weak},
    time::Duration,
};

/// Enough for a namer that had died before, a debug file that fails, and the image's own file.
const ATTEMPTS: usize = 4;

/// Why there is no answer.
#[derive(Debug)]
pub enum Failure {
    /// The image's file cannot be used, for the reason in this line.
    Unusable(String),
    /// The image made a new namer crash, or pass a limit.
    Fatal,
}

/// Why one attempt failed.
enum Fault {
    /// One of the image's files hung or changed, and will be refused the next time.
    File,
    Died,
    OutOfTime,
    Unusable(String),
}

#[derive(Debug)]
struct Loaded {
    subject: Weak<Subject>,
    /// The files that the namer has been lent for it.
    files: Vec<Arc<Opened>>,
    is_usable: bool,
}

#[derive(Debug)]
pub struct Namer {
    worker: Option<Worker>,
    loaded: FxHashMap<u64, Loaded>,
    may_download: bool,
}

impl Namer {
    pub fn new(may_download: bool) -> Self {
        Self { worker: None, loaded: FxHashMap::default(), may_download }
    }

    /// A failure is told when the namer is first needed.
    pub fn start_now(&mut self, lender: &Lender) {
        self.worker = start(lender).ok();
    }

    /// Loads an image for the first time.
    pub fn load(&mut self, lender: &Lender, subject: &Arc<Subject>) -> Result<Summary, Failure> {
        self.persist(subject, |this| this.load_once(lender, subject))
    }

    pub fn ask<T: DeserializeOwned>(
        &mut self,
        lender: &Lender,
        subject: &Arc<Subject>,
        order: &Order,
    ) -> Result<T, Failure> {
        self.persist(subject, |this| {
            let is_ready = |loaded: &Loaded| {
                loaded.is_usable && !loaded.files.iter().any(|it| it.file.is_hung())
            };
            if !this.loaded.get(&subject.number).is_some_and(is_ready) {
                this.load_once(lender, subject)?;
            }
            this.exchange(lender, subject, order)
        })
    }

    /// Unloads the images that nobody holds any more.
    pub fn let_go(&mut self, lender: &Lender) {
        let is_done = |loaded: &Loaded| {
            loaded.subject.strong_count() == 0 && !loaded.files.iter().any(|it| it.file.is_hung())
        };
        // The guard's worker closes each file after this, so that a close that hangs is its own.
        let done: Vec<_> = self.loaded.extract_if(|_, loaded| is_done(loaded)).collect();
        let unload = |worker: &Worker, number: u64| {
            worker.channel.send(&encode(&(number, Order::Unload)))?;
            next_message(worker, lender, worker.cpu_time()).map(drop)
        };
        if let Some(worker) = &self.worker
            && done.iter().any(|&(number, _)| unload(worker, number).is_err())
        {
            self.abandon();
        }
    }

    fn persist<T>(
        &mut self,
        subject: &Subject,
        mut attempt: impl FnMut(&mut Self) -> Result<T, Fault>,
    ) -> Result<T, Failure> {
        for _ in 0..ATTEMPTS {
            // An old namer may have been killed, or be full of what other images needed.
            let is_old = self.worker.is_some();
            match attempt(self) {
                Ok(answer) => return Ok(answer),
                Err(Fault::File) => {}
                Err(Fault::Died) if is_old => {}
                Err(Fault::Died | Fault::OutOfTime) => return Err(Failure::Fatal),
                Err(Fault::Unusable(line)) => return Err(Failure::Unusable(line)),
            }
        }
        Err(Failure::Unusable(format!(
            "{}: its files keep failing, so names are missing",
            subject.name
        )))
    }

    fn load_once(&mut self, lender: &Lender, subject: &Arc<Subject>) -> Result<Summary, Fault> {
        if self.worker.is_none() {
            let failed = |error| format!("cannot start a process to name addresses: {error}");
            self.worker = Some(start(lender).map_err(|error| Fault::Unusable(failed(error)))?);
        }
        let loaded =
            Loaded { subject: Arc::downgrade(subject), files: Vec::new(), is_usable: false };
        self.loaded.insert(subject.number, loaded);
        let order = Order::Load(lock(&subject.recipe).clone());
        let summary = self.exchange::<Result<_, _>>(lender, subject, &order)?;
        self.loaded.entry(subject.number).and_modify(|loaded| loaded.is_usable = summary.is_ok());
        summary.map_err(Fault::Unusable)
    }

    /// An answer counts only if the files that it came from are still what they were.
    fn exchange<T: DeserializeOwned>(
        &mut self,
        lender: &Lender,
        subject: &Subject,
        order: &Order,
    ) -> Result<T, Fault> {
        let (Some(worker), Some(loaded)) = (&self.worker, self.loaded.get_mut(&subject.number))
        else {
            return Err(Fault::Died);
        };
        let began = worker.cpu_time();
        let result = worker.channel.send(&encode(&(subject.number, order))).and_then(|()| {
            loop {
                let message = next_message(worker, lender, began)?;
                let reply = match decode(&message)? {
                    (Report::Done(warnings), answer) => return Ok((decode(answer)?.0, warnings)),
                    (report, _) => {
                        let image = (subject, &mut loaded.files);
                        lender.reply(report, image, &worker.channel, self.may_download)
                    }
                };
                worker.channel.send(&reply)?;
            }
        });
        let files = &loaded.files;
        let is_sound = match (&result, &files[..]) {
            // A check could tell only which of several files it was.
            (Err(Error::TimedOut), [_]) => true,
            _ => files.iter().all(|file| file.is_sound()),
        };
        let fault = match (result, files.last()) {
            (Ok((answer, warnings)), _) if is_sound => {
                lock(&lender.warnings).extend(warnings);
                return Ok(answer);
            }
            (Ok(_), _) => {
                loaded.is_usable = false;
                return Err(Fault::File);
            }
            _ if !is_sound => Fault::File,
            (Err(Error::TimedOut), Some(last)) => {
                last.file.note_hang();
                Fault::File
            }
            (Err(Error::Io(error)), _) if error.kind() == OUT_OF_TIME => Fault::OutOfTime,
            _ => Fault::Died,
        };
        self.abandon();
        Err(fault)
    }

    fn abandon(&mut self) {
        self.worker = None;
        self.loaded.clear();
    }
}

const OUT_OF_TIME: io::ErrorKind = io::ErrorKind::QuotaExceeded;

fn start(lender: &Lender) -> Result<Worker, Error> {
    let options = &lender.options;
    let run = |channel| _ = serve(channel, options);
    let worker = Worker::start(options.deadline, run)?;
    let (confined, _) = decode::<Result<(), String>>(&next_message(&worker, lender, None)?)?;
    confined.map_err(io::Error::other)?;
    Ok(worker)
}

/// Waits for as long as the namer makes progress, and has CPU time left since it had used `began`.
fn next_message(
    worker: &Worker,
    lender: &Lender,
    began: Option<Duration>,
) -> Result<Vec<u8>, Error> {
    let (mut used, mut idle_steps) = (began, 0);
    while let Err(Error::TimedOut) = worker.channel.wait(lender.options.deadline / DEADLINE_STEPS) {
        let now = worker.cpu_time();
        (used, idle_steps) = (now, if now == used { idle_steps + 1 } else { 0 });
        if idle_steps == DEADLINE_STEPS {
            return Err(Error::TimedOut);
        }
        if now.zip(began).is_some_and(|(now, began)| now > began + lender.options.cpu_time) {
            return Err(io::Error::from(OUT_OF_TIME).into());
        }
    }
    Ok(worker.channel.receive()?.0)
}
