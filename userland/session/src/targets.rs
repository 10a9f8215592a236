//! From pids and names to the processes that they mean.

use crate::requests::Requests;
use anyhow::bail;
use sample_capture::{ListedProcess, Target};
use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
    time::Duration,
};

const WAIT_POLL: Duration = Duration::from_millis(10);

/// The processes to sample. With none, it is the whole system.
#[derive(Clone, Debug, Default)]
pub struct Targets {
    /// Processes by id.
    pub pids: Vec<u32>,
    /// Every process with one of these names.
    pub names: Vec<OsString>,
    /// A name to wait for.
    pub awaited: Option<OsString>,
}

impl Targets {
    pub(crate) fn find(&self, requests: &Requests) -> anyhow::Result<Target> {
        if self.names.is_empty() && self.pids.is_empty() && self.awaited.is_none() {
            return Ok(Target::System);
        }
        let names = Vec::from_iter(self.names.iter().map(OsString::as_os_str));
        let mut pids = select(&others()?, &self.pids, &names)?;
        if let Some(name) = &self.awaited {
            pids.extend(wait_for(name, requests)?);
        }
        pids.sort_unstable();
        pids.dedup();
        Ok(Target::Processes(pids))
    }
}

fn others() -> anyhow::Result<Vec<ListedProcess>> {
    let mut processes = sample_capture::list_processes()?;
    processes.retain(|process| process.pid != std::process::id());
    Ok(processes)
}

fn select(processes: &[ListedProcess], pids: &[u32], names: &[&OsStr]) -> anyhow::Result<Vec<u32>> {
    let exists = |pid: &u32| processes.iter().any(|process| process.pid == *pid);
    if let Some(pid) = pids.iter().find(|pid| !exists(pid)) {
        bail!("no process has the pid {pid}; `ps ax` lists them");
    }
    let mut found = pids.to_vec();
    for name in names {
        let before = found.len();
        found.extend(named(processes, name));
        if found.len() == before {
            match name.to_str().and_then(|name| name.parse().ok()).filter(exists) {
                Some(pid) => found.push(pid),
                None => bail!("no process is named {name:?}; {}", advice(processes, name)),
            }
        }
    }
    Ok(found)
}

fn named<'a>(processes: &'a [ListedProcess], name: &'a OsStr) -> impl Iterator<Item = u32> + 'a {
    let file_name = Path::new(name).file_name().unwrap_or(name);
    let matches = move |process: &&ListedProcess| {
        [name, file_name].map(OsStr::as_bytes).iter().any(|name| {
            *name == process.name || (process.name_may_be_cut && name.starts_with(&process.name))
        })
    };
    processes.iter().filter(matches).map(|process| process.pid)
}

fn advice(processes: &[ListedProcess], name: &OsStr) -> String {
    let wanted = name.to_string_lossy().to_lowercase();
    let names = processes.iter().map(|process| String::from_utf8_lossy(&process.name));
    match names.filter(|it| it.to_lowercase().contains(&wanted)).min_by_key(|it| it.len()) {
        Some(similar) if !wanted.is_empty() => format!("did you mean {similar:?}?"),
        _ => "`ps ax` lists them, --wait NAME waits for one, and -- COMMAND runs one".into(),
    }
}

fn wait_for(name: &OsStr, requests: &Requests) -> anyhow::Result<Vec<u32>> {
    let mut announced = false;
    loop {
        let pids: Vec<u32> = named(&others()?, name).collect();
        if !pids.is_empty() {
            return Ok(pids);
        }
        if requests.wants_stop() {
            bail!("no process named {name:?} appeared");
        }
        if !std::mem::replace(&mut announced, true) {
            log::warn!("waiting for a process named {name:?}");
        }
        std::thread::sleep(WAIT_POLL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(pids: &[u32], names: &[&str]) -> Result<Vec<u32>, String> {
        let listed = [(1, "init"), (7, "nginx"), (8, "nginx"), (9, "a-very-long-nam"), (10, "7")];
        let processes = listed.map(|(pid, name)| ListedProcess {
            pid,
            name: name.into(),
            name_may_be_cut: name.len() == 15,
        });
        let names: Vec<&OsStr> = names.iter().map(OsStr::new).collect();
        select(&processes, pids, &names).map_err(|error| error.to_string())
    }

    #[test]
    fn a_name_means_every_process_with_it() {
        assert_eq!(check(&[1], &["nginx"]), Ok(vec![1, 7, 8]));
        assert_eq!(check(&[], &["/sbin/init", "a-very-long-name-indeed"]), Ok(vec![1, 9]));
    }

    #[test]
    fn a_number_is_a_pid_unless_it_is_a_name() {
        assert_eq!(check(&[], &["8", "7"]), Ok(vec![8, 10]));
    }

    #[test]
    fn every_pid_and_name_must_match() {
        assert!(check(&[1, 2], &[]).unwrap_err().contains("pid 2"));
        assert!(check(&[], &["init", "NGI"]).unwrap_err().contains(r#"did you mean "nginx""#));
        assert!(check(&[], &["initial"]).unwrap_err().contains("--wait"));
    }
}
