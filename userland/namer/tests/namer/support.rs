//! Programs to name, and the processes that name them.

use sample_namer::{ImageHandle, Named, Namers, Options};
use sample_symbols::{Detail, Files, Identity, Wanted};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

const SOURCE: &str = "volatile int sink;
__attribute__((noinline)) static void outer(void) { sink = 1; }
int main(void) { outer(); return 0; }
";
/// What [`Program::look_up`] gives with and without DWARF.
pub const WITH_LINE: &str = "outer:2";
pub const NAME_ONLY: &str = "outer";

/// With a deadline that no load on the machine can reach.
pub fn patient() -> Options {
    Options { deadline: Duration::from_secs(300), ..Options::default() }
}

pub struct Program {
    folder: tempfile::TempDir,
    pub path: PathBuf,
    outer: u64,
}

impl Program {
    pub fn new() -> Self {
        Self::under(&std::env::temp_dir())
    }

    /// Builds `a`.
    pub fn under(parent: &Path) -> Self {
        let folder = tempfile::tempdir_in(parent).unwrap();
        fs::write(folder.path().join("a.c"), SOURCE).unwrap();
        let mut program = Self { path: folder.path().join("a"), folder, outer: 0 };
        program.run("cc -O2 -g -Wl,--build-id a.c -o a");
        let image = Files::direct().open(&program.path).unwrap();
        program.outer = image.symbols_named("outer")[0].address;
        program
    }

    pub fn beside(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn run(&self, script: &str) {
        let status = Command::new("sh").args(["-ec", script]).current_dir(&self.folder).status();
        assert!(status.unwrap().success(), "{script}");
    }

    pub fn open(&self, namers: &Namers) -> ImageHandle {
        let (path, identity) = (self.path.clone(), Some(Identity::default()));
        namers.find(Wanted { candidates: vec![path.clone()], path, root: None, identity }).unwrap()
    }

    /// The function and line at the start of `outer`, and what was lost.
    pub fn look_up(&self, image: &ImageHandle) -> (String, String) {
        let Named { locations, loss, hint } = image.names().look_up(&[self.outer], Detail::Lines);
        let found = locations.first().and_then(|location| {
            let line = location.source.first().and_then(|frame| frame.line);
            let line = line.map_or(String::new(), |line| format!(":{line}"));
            Some(location.function.clone()?.name? + &line)
        });
        (found.unwrap_or_default(), loss.into_iter().chain(hint).collect())
    }

    #[track_caller]
    pub fn assert_named(&self, image: &ImageHandle) {
        assert_eq!(self.look_up(image), (WITH_LINE.into(), String::new()));
    }

    /// This thread's children that map the program.
    pub fn namers(&self) -> Vec<String> {
        children().into_iter().filter(|pid| self.is_mapped_by(pid)).collect()
    }

    pub fn is_mapped_by(&self, pid: &str) -> bool {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default();
        maps.contains(self.path.to_str().unwrap())
    }

    pub fn is_open_in(&self, pid: &str) -> bool {
        let mut all = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        all.any(|descriptor| descriptor.path().read_link().is_ok_and(|path| path == self.path))
    }
}

pub fn children() -> Vec<String> {
    let list = fs::read_to_string("/proc/thread-self/children").unwrap();
    list.split_whitespace().map(Into::into).collect()
}

pub fn signal(name: &str, pid: &str) {
    let status = Command::new("sh").args(["-c", &format!("kill -{name} {pid}")]).status();
    assert!(status.unwrap().success());
}

/// Leaves the test, loudly, unless it has what it needs.
macro_rules! require {
    ($has:expr, $needs:literal) => {
        if !$has {
            use std::io::Write;
            assert!(std::env::var_os("SAMPLE_NO_SKIP").is_none(), "needs {}", $needs);
            let (mut errors, tests) = (std::io::stderr(), module_path!());
            return writeln!(errors, "\nSKIPPED {tests}: needs {}", $needs).unwrap();
        }
    };
}
pub(crate) use require;

macro_rules! require_root {
    () => {
        crate::support::require!(
            nix::unistd::Uid::effective().is_root(),
            "root, to look into a namer"
        )
    };
}
pub(crate) use require_root;
