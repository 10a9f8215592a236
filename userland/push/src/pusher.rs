//! The recorder's end of a push: it keeps a relay running, and passes on what that says.

use crate::{
    labels::Labels,
    relay::{self, Job},
    server::Server,
};
use anyhow::{Context, Result};
use sample_guard::{Error, Worker};
use std::{
    path::Path,
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

const POLL: Duration = Duration::from_secs(1);
/// How long the last profiles may hold up the exit.
const PATIENCE: Duration = Duration::from_secs(5);
/// The wait before a relay that has died is replaced.
const RESTART: Duration = Duration::from_secs(10);

/// A push that goes on beside a recording.
pub struct Pusher {
    /// Dropping it ends the push.
    running: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl Pusher {
    /// Pushes the store's files from the number `first_live` on, and what an earlier push left
    /// undone. `tell` gets the lines for the log. Call it before the sampling starts, so that its
    /// processes inherit no address.
    pub fn start(
        folder: &Path,
        first_live: u64,
        (server, labels): (Server, Labels),
        tell: impl Fn(&str) + Send + 'static,
    ) -> Result<Self> {
        let job = Job { folder: folder.into(), first_live, server, labels };
        let start = move || Worker::start(PATIENCE, |channel| relay::serve(&channel, &job));
        let (mut relay, (running, ends)) = (start(), mpsc::channel());
        let watch = move || {
            let is_running = |wait| ends.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
            let listen = |relay: &Worker, limit| -> Result<bool, Error> {
                let began = Instant::now();
                while relay.channel.wait(Duration::saturating_sub(limit, began.elapsed())).is_ok() {
                    match relay.channel.receive()?.0 {
                        line if line.is_empty() => return Ok(true),
                        line => tell(&String::from_utf8_lossy(&line)),
                    }
                }
                Ok(false)
            };
            while is_running(POLL) {
                if !relay.as_ref().is_ok_and(|it| matches!(listen(it, Duration::ZERO), Ok(false))) {
                    tell("the process that pushes has failed, and is started again");
                    is_running(RESTART);
                    relay = start();
                }
            }
            let end = |it: Worker| it.channel.send(b"").and_then(|()| listen(&it, PATIENCE));
            if !matches!(relay.map(end), Ok(Ok(true))) {
                tell("the push is not finished; the next run on this store sends the rest");
            }
        };
        let thread = thread::Builder::new().name("push".into()).spawn(watch);
        Ok(Self { running, thread: thread.context("cannot start a thread")? })
    }

    /// Pushes the rest, if that is quick. Call it when the store is finished.
    pub fn finish(self) {
        drop(self.running);
        // Its panic has been printed, and the store is safe.
        let _ = self.thread.join();
    }
}
