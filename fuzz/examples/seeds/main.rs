//! Writes valid inputs for each fuzz target into `fuzz/corpus/TARGET/`.

mod capture_file;
mod records;
mod unwind;

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

const FUZZ: &str = env!("CARGO_MANIFEST_DIR");

const PERF_MAPS: [&str; 4] = [
    "7f10a000 40 LazyCompile:~main /app/index.js:1\n0x7f10a040 0x20 py::<module>:/x.py\n",
    "1000 100 old\r\n1080 10 new one\r\nffffffffffffff00 ff top\n2000 1",
    "1000 10 _ZN4core3ptr13drop_in_place17h0123456789abcdefE.llvm.123\n2000 8 _RNvCs1234_7mycrate3foo\n",
    "1000 10 _ZN12_GLOBAL__N_14workISt6vectorIiSaIiEEEEvRKT_.cold\n2000 8 _Rx\n",
];

const PROGRAM: &str = "
    static inline __attribute__((always_inline)) int twice(volatile int *n) { return *n + *n; }
    __attribute__((noinline, section(\".text.other\"))) static int leaf(int n) { return twice(&n); }
    int entry(int n) { return leaf(n) + 1; }";

fn main() -> io::Result<()> {
    let units = ["1s", "10ms", "200US", "5min", "366d", "2hour", "997hz", "1000000000nsec"];
    let probes = sample_capture::USUAL_PROBES.map(String::from);
    save("probe_name", probes.into_iter().chain(units.map(|unit| format!("tick-{unit}"))))?;
    save("perf_map", PERF_MAPS)?;
    save("klog", logs()?)?;
    save("elf", elf_files()?)?;
    save("log_archive", archives()?)?;
    let captures = capture_file::seeds()?;
    save("store", captures.windows(3).map(|it| it.join(&sample_fuzz::NEXT_SEGMENT[..])))?;
    save("capture_file", captures)?;
    save("records", records::seeds())?;
    save("unwind", unwind::seeds())
}

fn folder(target: &str) -> io::Result<PathBuf> {
    let folder = Path::new(FUZZ).join("corpus").join(target);
    fs::create_dir_all(&folder).map(|()| folder)
}

fn save(target: &str, seeds: impl IntoIterator<Item: AsRef<[u8]>>) -> io::Result<()> {
    let folder = folder(target)?;
    (0..).zip(seeds).try_for_each(|(n, seed)| fs::write(folder.join(format!("seed-{n}")), seed))
}

/// The logs of klog's tests.
fn logs() -> io::Result<Vec<Vec<u8>>> {
    let cases = fs::read_dir(Path::new(FUZZ).join("../userland/klog/tests/cases"))?;
    let mut paths: Vec<_> = cases.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    paths.sort();
    paths.iter().map(fs::read).collect()
}

/// A textdump with savecore's note and two parts of a pstore, in each kind of compression.
fn archives() -> io::Result<Vec<Vec<u8>>> {
    let (files, log) =
        (tempfile::tempdir()?, "KDB: stack backtrace:\n#0 0xffffffff80a0f125 at f+0x65\n");
    let members = [
        ("msgbuf.txt", log),
        ("panic.txt", "page fault"),
        ("ddb.txt", "db> bt\nTracing pid 1 tid 2 td 0xfffff8\nf() at f+0x1/frame 0xfffffe00\n"),
        ("info.0", "Dump header from device: /dev/ada0\n  Panic String: page fault\n"),
        ("dmesg-efi-1", "Panic#1 Part2\n<4>Call Trace:\n"),
        ("dmesg-efi-2", "Panic#1 Part1\n<4> f+0x1/0x2\n"),
    ];
    members.iter().try_for_each(|(name, text)| fs::write(files.path().join(name), text))?;
    let archive = |option| {
        let mut tar = Command::new("bsdtar");
        tar.args(["-cf-", "-b1", option, "-C"]).arg(files.path()).args(members.map(|it| it.0));
        Ok(tar.output()?.stdout)
    };
    ["--format=ustar", "--gzip", "--bzip2", "--xz", "--zstd"].into_iter().map(archive).collect()
}

/// One small program as a library and as an object, which is what a kernel module is on amd64.
fn elf_files() -> io::Result<Vec<Vec<u8>>> {
    let (source, built) = (folder("elf")?.join("seed.c"), folder("elf")?.join("seed.out"));
    fs::write(&source, PROGRAM)?;
    let library = "-shared -nostdlib -Wl,--build-id,-z,noseparate-code,-z,max-page-size=16";
    let builds = ["-c -g", "-c -gdwarf-4 -gz", &format!("{library} -g"), &format!("{library} -s")];
    let files = builds.iter().map(|flags| {
        let mut compiler = Command::new("cc");
        compiler.args(["-O2", "-fPIC"]).args(flags.split(' ')).arg(&source).arg("-o").arg(&built);
        match compiler.status()?.success() {
            true => fs::read(&built),
            false => Err(io::Error::other(format!("cc {flags} failed"))),
        }
    });
    let files = files.collect();
    fs::remove_file(&source).and(fs::remove_file(&built)).and(files)
}
