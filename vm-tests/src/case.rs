//! One test's folder, and its ways to run `sample`.

use crate::{Output, Program, Stacks, folded::Folded, json, skip, text};
use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};
use tempfile::TempDir;

/// A scratch folder, and a share of the machine. Paths are strings, to be used as arguments.
pub struct Case {
    folder: TempDir,
    recordings: AtomicU32,
    _machine: File,
}

impl Case {
    /// A test that does not mind others running beside it.
    #[allow(clippy::new_without_default, reason = "it waits for a lock")]
    pub fn new() -> Self {
        Self::locking(File::lock_shared)
    }

    /// A test that counts, or changes the system: no other runs beside it.
    pub fn alone() -> Self {
        Self::locking(File::lock)
    }

    /// The lock is on the test program's own file, so it holds among processes too.
    fn locking(lock: fn(&File) -> std::io::Result<()>) -> Self {
        let machine = File::open(test_program()).expect("the test program");
        lock(&machine).expect("a lock on the test program");
        let scratch = env::temp_dir().canonicalize().expect("a folder for temporary files");
        let folder = TempDir::with_prefix_in("sample-test-", scratch).expect("a scratch folder");
        Self { folder, recordings: AtomicU32::new(0), _machine: machine }
    }

    /// The path of `name` in the scratch folder. The folders above it are made.
    pub fn path(&self, name: &str) -> String {
        let path = self.folder.path().join(name.trim_start_matches('/'));
        fs::create_dir_all(path.parent().expect("a parent")).expect("a writable folder");
        utf8(path)
    }

    /// Copies a file to `name` in the scratch folder, and gives its new path.
    pub fn install(&self, file: &str, name: &str) -> String {
        let path = self.path(name);
        fs::copy(file, &path).unwrap_or_else(|error| panic!("cannot copy {file}: {error}"));
        path
    }

    /// Starts a fixture, and waits until it is ready.
    #[track_caller]
    pub fn start(&self, fixture: &str, arguments: &[&str]) -> Program {
        Program::spawn(Command::new(fixture).args(arguments).current_dir(&self.folder)).ready()
    }

    /// Runs any program to its end.
    #[track_caller]
    pub fn run(&self, program: &str, arguments: &[&str]) -> Output {
        Program::spawn(Command::new(program).args(arguments).current_dir(&self.folder)).finish()
    }

    /// Starts `sample`.
    #[track_caller]
    pub fn spawn_sample(&self, arguments: &[&str]) -> Program {
        Program::spawn(sample_command().args(arguments).current_dir(&self.folder))
    }

    /// Starts `sample ARGUMENTS... -v`, and waits until it is sampling.
    #[track_caller]
    pub fn start_run(&self, arguments: &[&str]) -> Program {
        let run = self.spawn_sample(&[arguments, &["-v"]].concat());
        run.wait_for_stderr("sampling");
        run
    }

    /// Runs `sample` to its end, whatever its exit code.
    #[track_caller]
    pub fn sample(&self, arguments: &[&str]) -> Output {
        self.spawn_sample(arguments).finish()
    }

    /// Runs `sample record -o FILE ARGUMENTS...`, which must succeed.
    #[track_caller]
    pub fn record(&self, arguments: &[&str]) -> Recording {
        let path =
            self.path(&format!("{}.sample", self.recordings.fetch_add(1, Ordering::Relaxed)));
        let output = self.sample(&[&["record", "-o", &path], arguments].concat()).succeeds();
        Recording { path, output }
    }

    /// Records `rounds` rounds of one process, and gives its stacks.
    #[track_caller]
    pub fn stacks_of(&self, program: &Program, rounds: u32) -> Stacks {
        let record = || self.record(&["-n", &rounds.to_string(), "-p", &program.pid()]);
        // Without root a wait for a CPU has no stack, and another test can fill a short run with it.
        let spare_tries = if crate::is_root() { 0 } else { 4 };
        let mut tries = (0..spare_tries).map(|_| record());
        tries.find(|it| has_enough_read(&it.json().stacks())).unwrap_or_else(record).stacks()
    }
}

/// A capture file, and what the run that made it printed.
pub struct Recording {
    /// The capture file.
    pub path: String,
    /// The output of `sample record`, and of the command that it ran.
    pub output: Output,
}

impl Recording {
    /// Runs `sample report FILE ARGUMENTS...`, which must succeed.
    #[track_caller]
    pub fn report(&self, arguments: &[&str]) -> Output {
        let mut command = sample_command();
        Program::spawn(command.args(["report", &self.path]).args(arguments)).finish().succeeds()
    }

    /// The text report.
    #[track_caller]
    pub fn text(&self) -> text::Report {
        text::Report::parse(&self.report(&[]).stdout)
    }

    /// The folded report.
    #[track_caller]
    pub fn folded(&self) -> Folded {
        Folded::parse(&self.report(&["--format", "folded"]).stdout)
    }

    /// The JSON report.
    #[track_caller]
    pub fn json(&self) -> json::Report {
        self.json_with(&[])
    }

    /// The JSON report, with more options.
    #[track_caller]
    pub fn json_with(&self, options: &[&str]) -> json::Report {
        json::Report::parse(&self.report(&[&["--format", "json"], options].concat()).stdout)
    }

    /// The stacks of the JSON report, but for those that [were outrun](crate::Stack::was_outrun),
    /// whose number depends on the machine's load. To count samples, use [`Self::json`].
    #[track_caller]
    pub fn stacks(&self) -> Stacks {
        let all = self.json().stacks();
        assert!(has_enough_read(&all), "no load explains so many lost stacks\n{all}");
        all.only(|stack| !stack.was_outrun())
    }
}

fn has_enough_read(all: &Stacks) -> bool {
    4 * all.count(|stack| !stack.was_outrun()) >= all.total()
}

/// The `sample` under test.
pub fn sample_command() -> Command {
    Command::new(match env::var_os("SAMPLE_BIN") {
        Some(path) => path.into(),
        None if cfg!(target_os = "linux") => build_folder().join("sample-under-test"),
        None => PathBuf::from("sample"),
    })
}

/// The path of a fixture, which is built if need be. Skips if it cannot be built here.
#[track_caller]
pub fn find_fixture(name: &str) -> Option<String> {
    let built = match env::var_os("SAMPLE_FIXTURES") {
        Some(folder) => sample_fixtures::prebuilt(name, Path::new(&folder)),
        None => sample_fixtures::build_for_host(name, &build_folder().join("fixtures")),
    };
    match built.map(|built| built.map(fs::canonicalize)) {
        Ok(Ok(Ok(path))) => Some(utf8(path)),
        Ok(Err(skipped)) => {
            skip(&format!("{}, to build {name}", skipped.needs));
            None
        }
        Ok(Ok(Err(error))) | Err(error) => panic!("fixture {name}: {error}"),
    }
}

fn test_program() -> PathBuf {
    env::current_exe().expect("the path of the test program")
}

/// `target/debug`, which holds the test program in `deps`.
fn build_folder() -> PathBuf {
    test_program().ancestors().nth(2).expect("a test program built by cargo").into()
}

fn utf8(path: PathBuf) -> String {
    path.into_os_string().into_string().expect("a path in UTF-8")
}
