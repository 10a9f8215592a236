//! `sample top`: the findings, threads and functions of the last seconds, live in a terminal.
//!
//! The session has the calling thread and the screen has another, so a slow terminal never holds
//! up the sampling. The API is internal to `sample`.
#![forbid(unsafe_code)]

mod app;
mod draw;
mod feed;
mod message;
mod pages;
mod recent;
mod screen;
mod sheet;

use anyhow::{Context, Result, anyhow};
use app::{App, Next};
use feed::Feed;
use message::Message;
use sample_recorder::{Cutting, Naming};
use sample_session::{Outcome, Plan, Requests, Session};
use screen::Screen;
use std::{
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::Duration,
};

/// The longest that a signal goes unnoticed.
const POLL: Duration = Duration::from_millis(100);

/// Samples by `plan` and shows it, until the user quits, a signal comes or the sampling fails.
pub fn run(mut plan: Plan) -> Result<Outcome> {
    // Lines can take a minute to find, and a view cannot wait for them.
    (plan.settings.naming, plan.settings.name_early) = (Naming::Functions, true);
    // Short segments keep down what is copied each second.
    plan.settings.cutting = Cutting::ForWindow(sheet::SHOWN);
    let requests = Requests::default();
    let session = Session::start(plan, None, &requests)?;
    let (outbox, inbox) = mpsc::channel();
    let mut feed = Feed::new(outbox.clone());
    thread::scope(|scope| {
        let (to_self, stopper) = (outbox.clone(), StopsOnDrop(&requests));
        let view = move || (show(&inbox, to_self), drop(stopper)).0;
        let viewer = thread::Builder::new().name("screen".into()).spawn_scoped(scope, view);
        let viewer = viewer.context("cannot start a thread")?;
        let closer = ClosesOnDrop(outbox);
        let outcome = session.run(&mut feed, &mut |_| {})?;
        if outcome.failure.is_some() {
            return Ok(outcome);
        }
        // The last view stays until the user has read it.
        feed.publish();
        let _ = closer.0.send(Message::Ended);
        viewer.join().map_err(|_| anyhow!("the screen's thread failed"))??;
        Ok(outcome)
    })
}

/// Neither the session nor the screen outlives a failure or a panic of the other.
struct StopsOnDrop<'a>(&'a Requests);
struct ClosesOnDrop(Sender<Message>);

impl Drop for StopsOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Drop for ClosesOnDrop {
    fn drop(&mut self) {
        let _ = self.0.send(Message::Close);
    }
}

fn show(inbox: &Receiver<Message>, outbox: Sender<Message>) -> Result<()> {
    let mut screen = Screen::open(outbox.clone()).context("cannot use the terminal")?;
    let mut app = App::new(outbox);
    let mut has_changed = true;
    while !screen.is_signalled() {
        if has_changed {
            app.refresh();
            screen.draw(|frame| draw::draw(&mut app, frame)).context("cannot draw")?;
        }
        let first = inbox.recv_timeout(POLL).ok();
        has_changed = first.is_some();
        for message in first.into_iter().chain(inbox.try_iter()) {
            match app.take(message) {
                Next::Stay => {}
                Next::Redraw => screen.clear()?,
                Next::Suspend => screen.suspend()?,
                Next::Quit => return Ok(()),
            }
        }
    }
    Ok(())
}
