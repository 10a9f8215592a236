//! Signals that end a run, or ask for its window.

use sample_session::Requests;
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGXFSZ},
    low_level::{emulate_default_handler, register},
};
use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

/// Wrappers such as timeout(1) send one signal twice. Only a later one is a second request.
const REPEAT_MS: u64 = 1000;

static STOP_ASKED_AT_MS: AtomicU64 = AtomicU64::new(u64::MAX);

/// Makes SIGINT, SIGTERM and SIGHUP end the run in good order, and SIGUSR1 ask for its window.
pub fn catch() -> io::Result<Arc<Requests>> {
    let (requests, began) = (Arc::<Requests>::default(), Instant::now());
    // SAFETY: this touches no memory. Under nohup(1) the run goes on.
    let is_nohup = unsafe { libc::signal(SIGHUP, libc::SIG_IGN) } == libc::SIG_IGN;
    for signal in
        [SIGINT, SIGTERM, SIGUSR1, SIGXFSZ].into_iter().chain((!is_nohup).then_some(SIGHUP))
    {
        let requests = Arc::clone(&requests);
        let handle = move || match signal {
            // A limit on file size then fails the write, which is reported.
            SIGXFSZ => {}
            SIGUSR1 => requests.write_window(),
            _ => {
                let now_ms = began.elapsed().as_millis() as u64;
                if now_ms.saturating_sub(STOP_ASKED_AT_MS.fetch_min(now_ms, Relaxed)) >= REPEAT_MS {
                    let _ = emulate_default_handler(signal);
                }
                requests.stop();
            }
        };
        // SAFETY: the handler uses only atomics and async-signal-safe calls.
        unsafe { register(signal, handle) }?;
    }
    Ok(requests)
}
