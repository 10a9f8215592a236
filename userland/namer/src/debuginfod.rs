//! Fetches debug files by build id, into the cache that gdb and elfutils use too.
//!
//! The system's own client does the transfer, without privilege, so no TLS runs as root.

use nix::unistd::{Uid, User};
use rustc_hash::FxHashSet;
use sample_guard::{FileSystem, NOBODY, Volume};
use std::{
    env,
    fs::{DirBuilder, File},
    io::{self, Read},
    os::unix::{
        fs::{DirBuilderExt, FileExt},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_FILE_BYTES: u64 = 8 << 30;
/// A longer one is no hash, and would not fit in a file's name.
const MAX_BUILD_ID_BYTES: usize = 64;

/// The client's command, up to the URL, and what it says of a file that the server lacks.
const CLIENT: (&[&str], &str) = if cfg!(target_os = "freebsd") {
    (&["fetch", "-q", "-o", "-", "--"], "Not Found")
} else {
    (&["curl", "-q", "-fsSLg", "--url"], "error: 404")
};

/// Which servers to ask.
#[derive(Clone, Debug)]
pub struct Debuginfod {
    /// In order.
    pub urls: Vec<String>,
    /// The folder for their files.
    pub cache: PathBuf,
    /// How long a server may send nothing.
    pub timeout: Duration,
}

impl Debuginfod {
    /// Goes by `DEBUGINFOD_URLS`, `DEBUGINFOD_CACHE_PATH` and `DEBUGINFOD_TIMEOUT`.
    pub fn from_environment() -> Option<Self> {
        // elfutils allows words such as `ima:enforcing` among them.
        let urls = env::var("DEBUGINFOD_URLS").ok()?;
        let urls = urls.split_whitespace().filter(|it| it.contains("://")).map(str::to_owned);
        let urls = Some(urls.collect::<Vec<_>>()).filter(|urls| !urls.is_empty())?;
        // Under sudo, HOME can be another user's, who could steer where root writes.
        let home = || Some(User::from_uid(Uid::effective()).ok()??.dir);
        let cache = env::var_os("DEBUGINFOD_CACHE_PATH").map(PathBuf::from);
        let cache = cache.or_else(|| Some(home()?.join(".cache/debuginfod_client")))?;
        let seconds = env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|it| it.parse().ok());
        let timeout = seconds.filter(|&it| it > 0).map_or(DEFAULT_TIMEOUT, Duration::from_secs);
        Some(Self { urls, cache, timeout })
    }
}

#[derive(Debug)]
pub struct Servers {
    /// Less the servers that have failed.
    settings: Debuginfod,
    lacking: FxHashSet<String>,
}

impl Servers {
    pub fn new(settings: Debuginfod) -> Self {
        Self { settings, lacking: FxHashSet::default() }
    }

    /// The file's path in the cache.
    pub fn fetch(
        &mut self,
        build_id: &[u8],
        system: &FileSystem,
        warn: impl Fn(String),
    ) -> Option<PathBuf> {
        let id = sample_symbols::hex(build_id);
        if build_id.len() > MAX_BUILD_ID_BYTES || self.lacking.contains(&id) {
            return None;
        }
        let Debuginfod { urls, cache, timeout } = &mut self.settings;
        let path = cache.join(&id).join("debuginfo");
        // This also proves that the cache answers, before this process writes to it.
        match system.open(&path, &Volume::Folder(cache.clone())) {
            // elfutils leaves an empty file for one that no server had.
            Ok(file) if file.metadata().size != 0 => return Some(path),
            Err(sample_guard::Error::TimedOut) => return Some(path),
            _ => {}
        }
        let mut is_found = false;
        urls.retain(|server| {
            let url = format!("{}/buildid/{id}/debuginfo", server.trim_end_matches('/'));
            let result = if is_found { Ok(true) } else { download(&url, cache, &path, *timeout) };
            // A password in the URL must not reach a report.
            let host = server.rsplit('@').next().unwrap_or_default();
            let failed = |error: &io::Error| {
                let error = error.to_string().replace(server.trim_end_matches('/'), host);
                warn(format!("{host} of DEBUGINFOD_URLS gives no more debug files: {error}"));
            };
            result.inspect_err(failed).map(|found| is_found = found).is_ok()
        });
        if !is_found {
            self.lacking.insert(id);
        }
        is_found.then_some(path)
    }
}

/// Whether the server had the file.
fn download(url: &str, cache: &Path, path: &Path, timeout: Duration) -> io::Result<bool> {
    let create = |folder: &Path| DirBuilder::new().recursive(true).mode(0o700).create(folder);
    let about = |what: &dyn std::fmt::Display, error| io::Error::other(format!("{what}: {error}"));
    let partial = create(cache).and_then(|()| tempfile::NamedTempFile::new_in(cache));
    let partial = partial.map_err(|error| about(&cache.display(), error))?;
    let (words, not_found) = CLIENT;
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).arg(url).current_dir("/");
    command.stdin(Stdio::null()).stdout(partial.as_file().try_clone()?).stderr(Stdio::piped());
    // To a proxy, these hosts would mean its own machine.
    let is_local =
        ["://127.0.0.1:", "://localhost:", "://[::1]:"].iter().any(|it| url.contains(it));
    let is_needed = |name: &str| {
        ["PATH", "CURL_CA_BUNDLE"].contains(&name)
            || name.starts_with("SSL_")
            || (name.ends_with("_PROXY") && !is_local)
    };
    let needed =
        env::vars_os().filter(|(name, _)| is_needed(&name.to_string_lossy().to_uppercase()));
    command.env_clear().envs(needed);
    if Uid::effective().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    let mut client = command.spawn().map_err(|error| about(&words[0], error))?;
    let watched = watch(&mut client, partial.as_file(), timeout);
    client.kill()?;
    let (status, mut complaint) = (client.wait()?, String::new());
    watched?;
    if !status.success() {
        client.stderr.take().map(|mut pipe| pipe.read_to_string(&mut complaint)).transpose()?;
        let failure =
            io::Error::other(complaint.lines().next().map_or(status.to_string(), Into::into));
        return if complaint.contains(not_found) { Ok(false) } else { Err(failure) };
    }
    let mut magic = [0; 4];
    if partial.as_file().read_exact_at(&mut magic, 0).is_err() || magic != *b"\x7fELF" {
        return Err(io::Error::other("what it sent is no ELF file"));
    }
    path.parent().map(create).transpose()?;
    partial.persist(path)?;
    Ok(true)
}

/// Waits for the client for as long as its file grows.
fn watch(client: &mut Child, file: &File, timeout: Duration) -> io::Result<()> {
    let (mut size, mut grew) = (0, Instant::now());
    while client.try_wait()?.is_none() {
        thread::sleep(Duration::from_millis(5));
        let now = file.metadata()?.len();
        if now > MAX_FILE_BYTES {
            return Err(io::Error::other("a file is larger than 8 GiB"));
        } else if now != size {
            (size, grew) = (now, Instant::now());
        } else if grew.elapsed() > timeout {
            return Err(io::Error::other(format!("it sent nothing for {} s", timeout.as_secs())));
        }
    }
    Ok(())
}
