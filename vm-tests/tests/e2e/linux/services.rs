//! Real programs with a known cause of slowness. The first finding of `sample why` must name it.

use sample_vm_tests::{Case, Program, fixture, is_root, measured, require, skip, wait_until};
use std::{
    env, fs,
    net::{TcpListener, TcpStream},
    os::unix::{fs::PermissionsExt, net::UnixStream, process::CommandExt},
    path::PathBuf,
    process::Command,
};

const NOBODY: u32 = 65_534;

/// A program on the `PATH`, or where Debian puts servers.
pub fn installed(name: &str) -> Option<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut folders = Vec::from_iter(versions.map(|version| version.path().join("bin")));
    folders.extend(env::split_paths(&env::var_os("PATH")?).chain(["/usr/sbin".into()]));
    folders.into_iter().map(|folder| folder.join(name)).find(|path| path.is_file())
}

fn spawn(name: &str, arguments: &[&str]) -> Program {
    Program::spawn(Command::new(installed(name).expect(name)).args(arguments))
}

/// Asserts that the first finding has all of `words`. On a busy machine the wait for a CPU can
/// come before it, and rightly.
#[track_caller]
fn assert_why(case: &Case, arguments: &[&str], words: &[&str]) {
    let summary = case.sample(&[&["why"], arguments].concat()).succeeds().stdout;
    measured(&summary);
    let findings = summary.split("\n\n").filter(|it| it.starts_with(|c: char| c.is_ascii_digit()));
    let mut findings = findings.map(|it| Vec::from_iter(it.split_whitespace()).join(" "));
    let first = findings.find(|it| !it.contains("time waiting for a CPU")).unwrap_or_default();
    assert!(words.iter().all(|word| first.contains(word)), "not {words:?}:\n{summary}");
    assert!(summary.lines().count() <= 60);
}

#[test]
fn nginx_waits_for_a_slow_upstream() {
    require!(installed("nginx").is_some() && installed("curl").is_some(), "nginx and curl");
    let case = Case::alone();
    let upstream = case.start(&fixture!("upstream"), &[]);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let (behind, folder) = (format!("127.0.0.1:{}", upstream.fact("port")), case.path(""));
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|kind| format!("{kind}_temp_path {folder}{kind};")).concat();
    let settings = format!(
        "daemon off; worker_processes 4; pid {folder}pid; events {{}}
         http {{ access_log off; {temporary}
                 server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://{behind}; }} }} }}"
    );
    fs::write(case.path("nginx.conf"), settings).unwrap();
    let nginx = spawn("nginx", &["-e", "stderr", "-p", &folder, "-c", &case.path("nginx.conf")]);
    wait_until("nginx listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    let urls = format!("http://127.0.0.1:{port}/[1-9999]");
    let _client = spawn("curl", &["-q", "--silent", "--noproxy", "*", &urls]);
    let target = ["--duration", "3", "--children", "-p", &nginx.pid()];
    assert_why(&case, &target, &["nginx", &behind, "slow_query"]);
}

/// A server in the test's folder, which listens only on a socket there.
pub struct Postgres<'a> {
    case: &'a Case,
    server: Program,
}

impl<'a> Postgres<'a> {
    pub fn start(case: &'a Case, settings: &[&str]) -> Option<Self> {
        if installed("initdb").is_none() {
            skip("PostgreSQL");
            return None;
        }
        fs::set_permissions(case.path(""), fs::Permissions::from_mode(0o777)).unwrap();
        let (data, folder) = (case.path("data"), case.path(""));
        let create = ["-D", &data, "--no-sync", "--no-locale", "-A", "trust", "-U", "test"];
        Self::run(case, "initdb", &create).finish().succeeds();
        let mut options = vec!["-D", &data, "-k", &folder, "-c", "listen_addresses="];
        options.extend(settings.iter().flat_map(|&setting| ["-c", setting]));
        let server = Self::run(case, "postgres", &options);
        server.wait_for_stderr("ready to accept connections");
        Some(Self { case, server })
    }

    fn run(case: &Case, name: &str, arguments: &[&str]) -> Program {
        let mut command = Command::new(installed(name).expect(name));
        command.args(arguments).current_dir(case.path("")).env_clear();
        command.env("PGHOST", case.path("")).env("PGUSER", "test").env("PGDATABASE", "postgres");
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        Program::spawn(&mut command)
    }

    pub fn pid(&self) -> String {
        self.server.pid()
    }

    pub fn sql(&self, statement: &str) -> String {
        Self::run(self.case, "psql", &["-XAtc", statement]).finish().succeeds().stdout
    }

    /// Starts clients that repeat `script`, and waits until all are connected.
    pub fn load(&self, clients: u32, script: &str) -> Program {
        let (path, clients) = (self.case.path("script.sql"), clients.to_string());
        fs::write(&path, script).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        let load = Self::run(self.case, "pgbench", &["-n", "-T600", "-c", &clients, "-f", &path]);
        let count = "select count(*) from pg_stat_activity where application_name = 'pgbench'";
        wait_until("the clients are connected", || self.sql(count).trim() == clients);
        load
    }
}

impl Drop for Postgres<'_> {
    /// Its backends have groups of their own, and its shared memory would outlast a kill.
    fn drop(&mut self) {
        self.server.signal(libc::SIGQUIT);
        wait_until("PostgreSQL ends", || self.server.has_exited());
    }
}

#[test]
fn postgresql_waits_for_a_held_row_lock() {
    require!(is_root(), "root, for wakers");
    let case = Case::alone();
    let Some(server) = Postgres::start(&case, &["fsync=off"]) else { return };
    server.sql("create table account as select 0 balance");
    let script = "begin;\nupdate account set balance = balance + 1;\nselect pg_sleep(0.2);\nend;\n";
    let _load = server.load(3, script);
    let target = ["--duration", "3", "--children", "-p", &server.pid()];
    assert_why(&case, &target, &["postgres", "Lock", "pg_sleep"]);
}

/// Nothing ends the wait, so nothing can tell who would have.
#[test]
fn postgresql_waits_for_a_row_lock_that_is_never_let_go() {
    let case = Case::alone();
    let Some(server) = Postgres::start(&case, &["fsync=off"]) else { return };
    server.sql("create table account as select 0 balance");
    let _load = server.load(3, "begin;\nupdate account set balance = 1;\n\\sleep 600 s\nend;\n");
    let waiters = "select count(*) from pg_stat_activity where wait_event_type = 'Lock'";
    wait_until("two clients wait", || server.sql(waiters).trim() == "2");
    let target = ["--duration", "2", "--children", "-p", &server.pid()];
    assert_why(
        &case,
        &target,
        &["postgres", "waiting for a lock", "LockAcquire", "cause is unknown"],
    );
}

#[test]
fn postgresql_waits_for_fsync() {
    require!(is_root(), "root, for the stacks of short waits");
    let case = Case::alone();
    let folder = case.run("stat", &["-fc%T", "."]).stdout;
    require!(folder.trim() != "tmpfs", "a folder for temporary files on a disk");
    let Some(server) = Postgres::start(&case, &[]) else { return };
    server.sql("create table entry (amount int)");
    let _load =
        server.load(1, "do $$ begin loop insert into entry values (1); commit; end loop; end $$");
    let target = ["--duration", "3", "--children", "-p", &server.pid()];
    assert_why(&case, &target, &["postgres", "waiting", "fdatasync", "XLogFlush"]);
}

#[test]
fn redis_runs_a_slow_command() {
    require!(installed("redis-server").is_some(), "Redis");
    let case = Case::alone();
    let (socket, folder) = (case.path("redis.sock"), case.path(""));
    let options = ["--port", "0", "--unixsocket", &socket, "--dir", &folder, "--save", ""];
    let redis = spawn("redis-server", &options);
    wait_until("Redis listens", || UnixStream::connect(&socket).is_ok());
    let fill = "for key = 1, 300000 do redis.call('set', key, key) end";
    spawn("redis-cli", &["-s", &socket, "eval", fill, "0"]).finish().succeeds();
    let client = spawn("redis-cli", &["-s", &socket, "-r", "-1", "keys", "*none*"]);
    assert_why(&case, &["--duration", "2", "-p", &redis.pid()], &["redis", "keysCommand"]);
    // Seen from the client, in one run.
    assert_why(&case, &["--duration", "2", "-p", &client.pid()], &[&socket, "keysCommand"]);
}

#[test]
fn make_waits_for_its_one_serial_step() {
    require!(installed("make").is_some(), "make");
    let case = Case::alone();
    let compile = case.install(&fixture!("hot-old"), "compile");
    let link = case.install(&fixture!("hot-new"), "link");
    let rules = format!(
        "all: a b c d e f g h\n\t@{link} for 1500\na b c d e f g h:\n\t@{compile} for 100\n"
    );
    fs::write(case.path("Makefile"), rules).unwrap();
    assert_why(&case, &["--", "make", "-j4"], &["link", "new_hot"]);
}
