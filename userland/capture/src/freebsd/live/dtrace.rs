//! Runs dtrace(1) beside a run, for its wakers.

use super::{
    super::wakeups::{READY, Wakeups, script},
    system::kernel_symbol,
};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use sample_abi::SEEN_WAITS_SYMBOL;
use sample_guard::Guard;
use std::{
    io::{BufRead, BufReader, pipe},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

/// How much later than the module's records DTrace's lines can come.
pub const LAG_NS: u64 = 500_000_000;
/// It reads the kernel's types first, from a disk that may be the trouble.
const START_PATIENCE: Duration = Duration::from_secs(20);
const END_PATIENCE: Duration = Duration::from_secs(2);

enum News {
    Started(Pid),
    Ready,
    /// With the last thing that it said beside its output.
    Ended(String),
}

pub struct DTrace {
    pub wakeups: Arc<Mutex<Wakeups>>,
    /// Its thread reaps it only after `_keep` is dropped, so the id is its own until then.
    process: Option<Pid>,
    news: mpsc::Receiver<News>,
    _keep: mpsc::Sender<()>,
}

impl DTrace {
    /// Gives the reason if it cannot.
    pub fn start(guard: &mut Guard) -> Result<Self, String> {
        let find = |_: &[u8]| kernel_symbol(SEEN_WAITS_SYMBOL).unwrap_or(0).to_ne_bytes().to_vec();
        let address = guard.call(find, &[]).ok().and_then(|it| it.try_into().ok());
        let address = address.map(u64::from_ne_bytes).filter(|&address| address != 0);
        let script = script(address.ok_or("the kernel module's symbols cannot be read")?);
        let (wakeups, (tell, news)) = (Arc::<Mutex<Wakeups>>::default(), mpsc::channel());
        let (shared, (keep, kept)) = (Arc::clone(&wakeups), mpsc::channel());
        // On a thread of its own from the start, as starting a program can hang on a disk too.
        let serve = move || {
            if let Err(error) = run(&script, &shared, &tell, &kept) {
                let _ = tell.send(News::Ended(format!("cannot run dtrace: {error}")));
            }
        };
        std::thread::Builder::new()
            .name("dtrace".into())
            .spawn(serve)
            .map_err(|it| it.to_string())?;
        let mut this = Self { wakeups, process: None, news, _keep: keep };
        loop {
            match this.news.recv_timeout(START_PATIENCE) {
                Ok(News::Started(pid)) => this.process = Some(pid),
                Ok(News::Ready) => return Ok(this),
                Ok(News::Ended(reason)) => return Err(reason),
                Err(_) => return Err("dtrace did not start in time".into()),
            }
        }
    }

    fn signal(&self, signal: Signal) {
        let _ = self.process.map(|pid| kill_process(pid, signal));
    }

    /// Has it write what it still holds, and end.
    pub fn finish(self) {
        self.signal(Signal::INT);
        let _ = self.news.recv_timeout(END_PATIENCE);
    }
}

impl Drop for DTrace {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

fn run(
    script: &str,
    wakeups: &Mutex<Wakeups>,
    tell: &mpsc::Sender<News>,
    kept: &mpsc::Receiver<()>,
) -> std::io::Result<()> {
    let (output, input) = pipe()?;
    let mut command = Command::new("/usr/sbin/dtrace");
    command.args(["-q", "-xnolibs", "-xswitchrate=10hz", "-xbufsize=1m", "-n", script]);
    command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input).process_group(0);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let mut child = command.spawn()?;
    drop(command);
    if tell.send(News::Started(Pid::from_child(&child))).is_err() {
        child.kill()?;
    }
    let mut complaint = None;
    for line in BufReader::new(output).lines().map_while(Result::ok) {
        if line == READY {
            let _ = tell.send(News::Ready);
        } else if wakeups.lock().ok().and_then(|mut all| all.add(&line)).is_none() {
            complaint = Some(line).filter(|line| !line.is_empty()).or(complaint);
        }
    }
    let _ = tell.send(News::Ended(complaint.unwrap_or_else(|| "dtrace ended".into())));
    let _ = kept.recv();
    child.wait().map(drop)
}
