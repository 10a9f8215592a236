//! Debug files from servers that the tests start on the loopback address.

use crate::support::{Program, WITH_LINE, patient, require};
use sample_namer::{Debuginfod, Namers, Options};
use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::Command,
    sync::mpsc,
    thread,
    time::Duration,
};

struct Server {
    url: String,
    requests: mpsc::Receiver<String>,
}

impl Server {
    /// Gives every request the same reply. With no status it stays silent.
    fn new(status: &'static str, body: Vec<u8>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let (log, requests) = mpsc::channel();
        thread::spawn(move || {
            for stream in listener.incoming().map(Result::unwrap) {
                let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
                log.send(lines.next().unwrap()).unwrap();
                if !status.is_empty() {
                    lines.find(String::is_empty);
                    let head =
                        format!("HTTP/1.0 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
                    let _ = (&stream).write_all(&[head.as_bytes(), &body].concat());
                }
                lines.for_each(drop);
            }
        });
        Self { url, requests }
    }

    fn requests(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }
}

/// FreeBSD always has fetch(1).
fn has_client() -> bool {
    cfg!(target_os = "freebsd") || Command::new("curl").arg("--version").output().is_ok()
}

/// A stripped program, and its debug file.
fn stripped() -> (Program, Vec<u8>) {
    let program = Program::new();
    program.run("objcopy --only-keep-debug a served; strip a");
    let debug = fs::read(program.beside("served")).unwrap();
    (program, debug)
}

fn asking(program: &Program, servers: &[&Server], seconds: u64) -> Namers {
    let urls = servers.iter().map(|server| server.url.clone()).collect();
    let (cache, timeout) = (program.beside("cache"), Duration::from_secs(seconds));
    Namers::new(Options { debuginfod: Some(Debuginfod { urls, cache, timeout }), ..patient() })
}

#[test]
fn a_debug_file_comes_from_the_first_server_that_has_it_and_then_from_the_cache() {
    require!(has_client(), "curl");
    let (program, debug) = stripped();
    let servers = [("404 Not Found", vec![]), ("200 OK", debug.clone()), ("200 OK", debug.clone())];
    let [lacking, having, spare] = servers.map(|(status, body)| Server::new(status, body));
    for is_first in [true, false] {
        let namers = asking(&program, &[&lacking, &having, &spare], 300);
        let image = program.open(&namers);
        assert!(image.table(".debug_frame").is_none());
        assert_eq!(lacking.requests(), [""; 0], "unwinding must not wait for a server");
        program.assert_named(&image);
        let id = sample_symbols::hex(image.build_id().unwrap());
        let asked =
            Vec::from_iter(is_first.then(|| format!("GET /buildid/{id}/debuginfo HTTP/1.1")));
        assert_eq!(
            [&lacking, &having, &spare].map(Server::requests),
            [asked.clone(), asked, vec![]]
        );
        assert!(fs::read(program.beside(&format!("cache/{id}/debuginfo"))).unwrap() == debug);
        assert_eq!(namers.take_warnings(), [""; 0]);
    }
}

#[test]
fn a_program_that_has_its_dwarf_asks_no_server() {
    let (program, server) = (Program::new(), Server::new("404 Not Found", vec![]));
    program.assert_named(&program.open(&asking(&program, &[&server], 300)));
    assert_eq!(server.requests(), [""; 0]);
}

#[test]
fn a_server_that_fails_is_told_of_and_asked_only_once() {
    require!(has_client(), "curl");
    let ((first, _), (second, _)) = (stripped(), stripped());
    for (status, body, seconds, reason) in [
        ("", "", 2, "sent nothing for 2 s"),
        ("500 Oops", "", 300, "500"),
        ("200 OK", "<html>Sign in</html>", 300, "no ELF file"),
    ] {
        let server = Server::new(status, body.into());
        let namers = asking(&first, &[&server], seconds);
        for program in [&first, &second] {
            assert_eq!(program.look_up(&program.open(&namers)).0, "");
        }
        let warnings = namers.take_warnings();
        assert!(warnings.len() == 1 && warnings[0].contains(reason), "{warnings:?}");
        assert_eq!(server.requests().len(), 1);
        assert_eq!(fs::read_dir(first.beside("cache")).unwrap().count(), 0);
    }
}

#[test]
fn another_builds_file_gives_no_names() {
    require!(has_client(), "curl");
    let ((program, _), (_, foreign)) = (stripped(), stripped());
    let server = Server::new("200 OK", foreign);
    let namers = asking(&program, &[&server], 300);
    assert_ne!(program.look_up(&program.open(&namers)).0, WITH_LINE);
    assert!(namers.take_warnings()[0].contains("not from the same build"));
}
