//! Names, files, lines, columns and inline chains against llvm-symbolizer, at random addresses.

use crate::{
    oracle::{self, Frame, NOWHERE, UNKNOWN},
    support::{Lab, announce, random_numbers, skip, tool},
};
use sample_symbols::{Detail, Files, Image, Location, demangle};
use std::{
    collections::BTreeMap,
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

const ADDRESSES: usize = 10_000;

const RUST_PROGRAM: &str = "use std::collections::{BTreeMap, HashMap};
fn main() {
    let mut counts: HashMap<String, usize> = HashMap::new();
    for word in std::io::stdin().lines().map_while(Result::ok) {
        *counts.entry(word.to_lowercase()).or_default() += 1;
    }
    let sorted = std::thread::spawn(move || counts.into_iter().collect::<BTreeMap<_, _>>());
    println!(\"{:#?}\", sorted.join());
}";

#[test]
fn a_rust_program() {
    require!("rustc", "llvm-symbolizer");
    let lab = Lab::with(&[("words.rs", RUST_PROGRAM)]);
    lab.run("rustc --edition 2021 -O -g words.rs");
    compare(&lab.path("words"));
    // For trying the same comparison on any other file.
    env::var_os("SAMPLE_COMPARE").iter().flat_map(env::split_paths).for_each(|path| compare(&path));
}

#[test]
fn the_freebsd_kernel() {
    compare_from_sets("kernel", "boot/kernel/kernel");
}

#[test]
fn a_freebsd_module() {
    compare_from_sets("kernel", "boot/kernel/fusefs.ko");
}

#[test]
fn the_freebsd_libc() {
    compare_from_sets("base", "lib/libc.so.7");
}

fn compare_from_sets(set: &str, member: &str) {
    require!("llvm-symbolizer", "ld.lld", "bsdtar");
    let default = || env::home_dir().unwrap_or_default().join(".cache/sample/sets");
    let sets = env::var_os("SAMPLE_SETS").map_or_else(default, PathBuf::from).join("amd64");
    let archives = [format!("{set}.txz"), format!("{set}-dbg.txz")].map(|name| sets.join(name));
    if let Some(missing) = archives.iter().find(|archive| !archive.is_file()) {
        return skip(&format!("the release set {}", missing.display()));
    }
    let stamps = archives.iter().map(|archive| format!("-{}", archive.metadata().unwrap().mtime()));
    let name = member.replace('/', "-") + &stamps.collect::<String>();
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    if !root.exists() {
        let partial = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        for (archive, member) in
            archives.iter().zip([member, &format!("usr/lib/debug/{member}.debug")])
        {
            let mut tar = Command::new(tool("bsdtar").unwrap());
            tar.args(["-xq", "--no-same-owner", "--no-fflags", "-f"])
                .arg(archive)
                .arg("-C")
                .arg(partial.path());
            assert!(
                tar.arg(member).status().unwrap().success(),
                "{} lacks {member}",
                archive.display()
            );
        }
        fs::rename(partial.keep(), &root).unwrap();
    }
    compare(&root.join(member));
}

/// Fails on any difference that [`explain`] cannot account for.
fn compare(path: &Path) {
    let files = Files::direct();
    let image = files.open(path).unwrap();
    let text = image.section(".text").unwrap();
    let offsets = random_numbers(1).take(ADDRESSES).map(|number| number % text.bytes.len() as u64);
    let addresses: Vec<_> = offsets.map(|offset| text.address + offset).collect();
    let answers = ask_llvm(&image, text.address, &addresses);
    let (mut verdicts, mut unexplained) = (BTreeMap::new(), Vec::new());
    let mut with_lines = 0;
    for (&address, theirs) in addresses.iter().zip(&answers) {
        let location = image.lookup(address, Detail::Lines);
        with_lines += usize::from(location.source.iter().any(|frame| frame.line.is_some()));
        match explain(&image, address, &location, theirs) {
            Some(verdict) => *verdicts.entry(verdict).or_insert(0) += 1,
            None => unexplained.push(format!(
                "{address:#x}\n  ours {:?}\n  LLVM {theirs:?}",
                oracle::ours(&location)
            )),
        }
    }
    let name = path.file_name().unwrap().display();
    announce(
        "MEASURED",
        &format!("{name}: {ADDRESSES} addresses, {with_lines} with lines: {verdicts:?}"),
    );
    let shown = unexplained[..unexplained.len().min(8)].join("\n");
    assert!(unexplained.is_empty(), "{} addresses of {name} differ:\n{shown}", unexplained.len());
    assert!(with_lines > ADDRESSES / 2, "too few lines to compare");
    assert_eq!(files.take_warnings(), [""; 0]);
}

/// LLVM mixes up the sections of a relocatable file, which all start at 0, so it gets one linked.
fn ask_llvm(image: &Image, text_start: u64, addresses: &[u64]) -> Vec<Vec<Frame>> {
    const LINKED_TEXT: u64 = 0x1000_0000;
    let dwarf = image.dwarf_path().expect("the file has DWARF");
    if !image.is_relocatable() {
        return oracle::llvm(dwarf, addresses);
    }
    let lab = Lab::with(&[]);
    lab.write("module", fs::read(dwarf).unwrap());
    lab.run(&format!(
        "ld.lld --unresolved-symbols=ignore-all -e0 -Ttext={LINKED_TEXT:#x} module -o linked"
    ));
    let moved: Vec<_> =
        addresses.iter().map(|address| address - text_start + LINKED_TEXT).collect();
    oracle::llvm(&lab.path("linked"), &moved)
}

/// Inlined frames must be equal. The outermost may differ in ways that LLVM's use of the
/// symbol table explains.
fn explain(
    image: &Image,
    address: u64,
    location: &Location,
    theirs: &[Frame],
) -> Option<&'static str> {
    let ours = oracle::ours(location);
    if ours == theirs {
        return Some("equal");
    }
    let ((ours, our_inlined), (theirs, their_inlined)) =
        ours.split_last().zip(theirs.split_last())?;
    // Without a line, LLVM gives the source file that the symbol table names.
    let is_file_symbol = ours.place == NOWHERE && theirs.place.ends_with(":0:0");
    if our_inlined != their_inlined || (ours.place != theirs.place && !is_file_symbol) {
        return None;
    }
    if ours.function == theirs.function {
        return Some("no line, and LLVM takes a file from the symbol table");
    }
    let before = image.symbols().take_while(|symbol| symbol.address <= address);
    let symbol = before.filter(|symbol| demangle(&symbol.name) == theirs.function).last()?;
    match &location.function {
        Some(function) if ours.function != UNKNOWN && function.start == symbol.address => {
            Some("LLVM takes another symbol at the function's start")
        }
        Some(function) if symbol.size == 0 && function.start < symbol.address => {
            Some("LLVM takes a label inside the function")
        }
        None if symbol.size == 0 => Some("padding, which LLVM gives to a label before it"),
        _ => None,
    }
}
