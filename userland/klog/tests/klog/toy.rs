//! Builds the toy kernel in tests/kernel for any architecture, and writes log lines of it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use object::{Object, ObjectSymbol, SymbolKind};
use sample_klog::{Decoder, Trace};
use tempfile::TempDir;

use crate::parse;

pub struct Toy {
    folder: TempDir,
}

/// A marked place.
pub struct Mark {
    pub function: String,
    pub offset: u64,
    pub size: u64,
    pub address: u64,
}

pub fn sources() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kernel")
}

pub fn tool(name: &str) -> Option<Command> {
    let exists = |name: &String| Command::new(name).arg("--version").output().is_ok();
    let found = [format!("{name}-19"), name.to_owned()].into_iter().find(exists);
    found.map(Command::new).or_else(|| skip(name))
}

pub fn skip<T>(missing: &str) -> Option<T> {
    assert!(env::var_os("SAMPLE_NO_SKIP").is_none(), "this test needs {missing}");
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    // Not `eprintln!`, which the test harness hides.
    io::stderr().write_all(format!("\nSKIPPED {test}: needs {missing}\n").as_bytes()).unwrap();
    None
}

pub fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// The line on which `text` stands in the toy's source.
pub fn line_of(text: &str) -> Option<u32> {
    ["main.c", "leaves.c", "module.c"].into_iter().find_map(|file| {
        let source = fs::read_to_string(sources().join(file)).unwrap();
        (1..).zip(source.lines()).find(|(_, line)| line.contains(text)).map(|(number, _)| number)
    })
}

impl Toy {
    /// `None`, and a loud skip, without clang and lld.
    pub fn build(triple: &str, flags: &[&str]) -> Option<Self> {
        let toy = Self { folder: tempfile::tempdir().unwrap() };
        let mut clang = tool("clang")?;
        clang.current_dir(toy.folder.path()).arg(format!("--target={triple}"));
        clang.args(["-c", "-g", "-O2", "-fno-pic"]).args(flags);
        run(clang.args(["main.c", "leaves.c", "module.c"].map(|file| sources().join(file))));
        let mut linker = tool("ld.lld")?;
        linker.current_dir(toy.folder.path()).args(["--build-id=sha1", "-e", "root"]);
        run(linker.args(["-o", "kernel", "main.o", "leaves.o"]));
        fs::rename(toy.path("module.o"), toy.path("toy-module.ko")).unwrap();
        Some(toy)
    }

    pub fn amd64() -> Option<Self> {
        Self::build("x86_64-linux-gnu", &[])
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn place(&self, mark: &str) -> Mark {
        let bytes = fs::read(self.path(if mark.starts_with("module_") {
            "toy-module.ko"
        } else {
            "kernel"
        }))
        .unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let label = file.symbol_by_name(mark).expect("the mark exists");
        let holds = |symbol: &object::Symbol<'_, '_>| {
            symbol.kind() == SymbolKind::Text
                && symbol.section_index() == label.section_index()
                && (symbol.address()..symbol.address() + symbol.size()).contains(&label.address())
        };
        let function = file.symbols().find(holds).expect("the mark is in a function");
        Mark {
            function: function.name().unwrap().to_owned(),
            offset: label.address() - function.address(),
            size: function.size(),
            address: label.address(),
        }
    }

    /// As Linux prints it.
    pub fn linux(&self, mark: &str) -> String {
        let Mark { function, offset, size, .. } = self.place(mark);
        let module = if mark.starts_with("module_") { " [toy_module]" } else { "" };
        format!("{function}+{offset:#x}/{size:#x}{module}")
    }

    /// A Linux list. A mark that starts with `?` gives an unreliable frame.
    pub fn call_trace(&self, marks: &[&str]) -> String {
        let line = |mark: &&str| match mark.strip_prefix('?') {
            Some(mark) => format!(" ? {}\n", self.linux(mark)),
            None => format!(" {}\n", self.linux(mark)),
        };
        "Call Trace:\n".to_owned() + &marks.iter().map(line).collect::<String>()
    }

    pub fn decode(&self, log: &str) -> Trace {
        let mut traces = parse(log);
        assert_eq!(traces.len(), 1, "{log}");
        Decoder::open(&self.path("kernel"), &[]).unwrap().decode(&mut traces[0]);
        traces.remove(0)
    }
}
