//! A folder to build inputs in, and short ways to ask about them.

use object::{Object, ObjectSection, ObjectSymbol};
use sample_symbols::{Detail, Files, Image};
use std::{
    env, fs,
    io::{self, Write},
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

/// `outer` is lines 4 to 6, and holds nothing but `inner`, whose store is on line 2.
pub const INLINED: &str = "volatile int sink;
static inline __attribute__((always_inline)) void inner(void) { sink = 1; }

__attribute__((noinline)) static void outer(void) {
    inner();
}
int main(void) { outer(); return 0; }
";

/// Leaves the test, loudly, unless all of these programs are installed.
macro_rules! require {
    ($($tool:expr),+) => {
        $(if crate::support::tool($tool).is_none() {
            return crate::support::skip($tool);
        })+
    };
}

pub fn skip(needs: &str) {
    assert!(
        env::var_os("SAMPLE_NO_SKIP").is_none(),
        "SAMPLE_NO_SKIP is set, and this needs {needs}"
    );
    announce("SKIPPED", &format!("needs {needs}"));
}

/// Writes past libtest's capture.
pub fn announce(kind: &str, text: &str) {
    let line = format!("\n{kind} {}: {text}\n", thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Prefers LLVM 19, whose tools are in a folder of their own.
pub fn tool(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let llvm = ["/usr/lib/llvm-19/bin", "/usr/local/llvm19/bin"].map(PathBuf::from);
    llvm.into_iter().chain(env::split_paths(&path)).map(|it| it.join(name)).find(|it| it.is_file())
}

pub struct Lab(tempfile::TempDir);

impl Lab {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let lab = Self(tempfile::tempdir().unwrap());
        for (name, text) in files {
            lab.write(name, text);
        }
        lab
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn copy(&self, from: &str, to: &str) {
        self.write(to, self.read(from));
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// Runs a command of blank-separated words, and gives its output.
    #[track_caller]
    pub fn run(&self, command: &str) -> String {
        let mut words = command.split_whitespace();
        let program = words.next().and_then(tool).expect("the test requires its tools");
        let output = Command::new(program).args(words).current_dir(self.path("")).output().unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Moves the symbols and DWARF of `name` to `name.debug`, and links to it.
    pub fn split(&self, name: &str) {
        self.run(&format!("llvm-objcopy --only-keep-debug {name} {name}.debug"));
        self.run(&format!("llvm-objcopy --strip-all --add-gnu-debuglink={name}.debug {name}"));
    }

    pub fn open(&self, name: &str) -> Image {
        Files::direct().open(&self.path(name)).unwrap()
    }

    /// A symbol's addresses, by a reader other than the one under test.
    #[track_caller]
    pub fn symbol(&self, file: &str, name: &str) -> Range<u64> {
        let bytes = self.read(file);
        let file = object::File::parse(&*bytes).unwrap();
        let symbol = file.symbol_by_name(name).unwrap_or_else(|| panic!("no symbol {name}"));
        symbol.address()..symbol.address() + symbol.size()
    }

    /// Where a section is in its file.
    pub fn section(&self, file: &str, name: &str) -> Range<usize> {
        let bytes = self.read(file);
        let file = object::File::parse(&*bytes).unwrap();
        let (offset, size) = file.section_by_name(name).unwrap().file_range().unwrap();
        offset as usize..(offset + size) as usize
    }
}

pub fn name(image: &Image, address: u64) -> Option<String> {
    image.lookup(address, Detail::Names).function?.name
}

/// Each frame as `FUNCTION FILE:LINE`, innermost first, with the file's folder left out.
pub fn lines(image: &Image, address: u64) -> Vec<String> {
    describe(&image.lookup(address, Detail::Lines))
}

pub fn describe(location: &sample_symbols::Location) -> Vec<String> {
    let frames = location.source.iter().map(|frame| {
        let file =
            frame.file.as_deref().and_then(|file| Path::new(file).file_name()).unwrap_or_default();
        format!(
            "{} {}:{}",
            frame.function.as_deref().unwrap_or("?"),
            file.display(),
            frame.line.unwrap_or(0)
        )
    });
    frames.collect()
}

/// The chain at the start of `outer`, in [`INLINED`] built as `a.c`.
pub const OUTER_LINES: [&str; 2] = ["inner a.c:2", "outer a.c:5"];

/// The same numbers in every run, by SplitMix64.
pub fn random_numbers(mut state: u64) -> impl Iterator<Item = u64> {
    std::iter::repeat_with(move || {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    })
}
