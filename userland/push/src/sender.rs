//! The process that speaks to the server, without privilege.

use crate::server::{Server, TIMEOUT};
use sample_guard::{Channel, Worker, give_up_privilege};
use serde::{Deserialize, Serialize};
use std::{io::Read, time::Duration};
use ureq::{Agent, http::StatusCode};

/// What became of a request.
#[derive(Serialize, Deserialize)]
pub(crate) enum Verdict {
    Accepted,
    /// It may succeed later: why not now, and the least wait that the server asks for.
    Later(String, Duration),
    /// It never will: the status, and why.
    Refused(u16, String),
}

/// The relay's end.
pub(crate) struct Sender<'a> {
    server: &'a Server,
    worker: Option<Worker>,
}

impl<'a> Sender<'a> {
    /// It is forked at once, while this process has read no address that it could inherit.
    pub fn new(server: &'a Server) -> Self {
        Self { server, worker: start(server).ok() }
    }

    pub fn send(&mut self, body: &[u8]) -> Verdict {
        let mut exchange = || -> anyhow::Result<Verdict> {
            let worker = self.worker.take().map_or_else(|| start(self.server), Ok)?;
            worker.channel.send(body)?;
            let verdict = postcard::from_bytes(&worker.channel.receive()?.0)?;
            self.worker = Some(worker);
            Ok(verdict)
        };
        exchange().unwrap_or_else(|error| Verdict::Later(error.to_string(), Duration::ZERO))
    }
}

fn start(server: &Server) -> std::io::Result<Worker> {
    Worker::start(2 * TIMEOUT, |channel| serve(&channel, server))
}

fn serve(channel: &Channel, server: &Server) {
    let agent = give_up_privilege().map(|()| server.config.new_agent());
    while let Ok((body, _)) = channel.receive() {
        let verdict = match &agent {
            Ok(agent) => {
                post(agent, server, &body).map_err(|error| server.quote(&error.to_string()))
            }
            Err(error) => Err(format!("cannot give up privilege: {error}")),
        };
        let verdict = verdict.unwrap_or_else(|why| Verdict::Later(why, Duration::ZERO));
        if !postcard::to_stdvec(&verdict).is_ok_and(|reply| channel.send(&reply).is_ok()) {
            return;
        }
    }
}

fn post(agent: &Agent, server: &Server, body: &[u8]) -> Result<Verdict, ureq::Error> {
    let mut request = agent.post(&server.url);
    request.headers_mut().into_iter().for_each(|headers| headers.extend(server.headers.clone()));
    let (head, text) = request.send(body)?.into_parts();
    let (status, mut said) = (head.status, Vec::new());
    // The status decides, whether or not the rest comes.
    let _ = text.into_reader().take(64 << 10).read_to_end(&mut said);
    let why = match status.as_u16() {
        300..=399 => format!("{status}; redirects are not followed, so give the final URL"),
        401 | 403 => format!("{status}; check the credentials and the tenant"),
        _ => format!("{status}: {}", server.quote(&String::from_utf8_lossy(&said))),
    };
    let pause = head.headers.get("retry-after").and_then(|it| it.to_str().ok()?.parse().ok());
    let may_pass = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
    Ok(if status.is_success() {
        Verdict::Accepted
    } else if may_pass || status.is_server_error() {
        Verdict::Later(why, Duration::from_secs(pause.unwrap_or(0)))
    } else {
        Verdict::Refused(status.as_u16(), why)
    })
}
