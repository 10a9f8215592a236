//! Who holds a file, and for how long.

use crate::support::{Program, children, patient, require_root};
use sample_namer::{Namers, Options};
use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

#[test]
fn only_processes_without_privilege_read_a_file() {
    require_root!();
    let (program, namers) = (Program::new(), Namers::new(patient()));
    program.run("chmod 600 a");
    let image = program.open(&namers);
    program.assert_named(&image);
    assert!(!image.table(".eh_frame").unwrap().bytes.is_empty());
    assert!(!program.is_mapped_by("self") && !program.is_open_in("self"));
    assert_eq!(program.namers().len(), 2);
    for pid in program.namers() {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let limits = fs::read_to_string(format!("/proc/{pid}/limits")).unwrap();
        let words = format!("{status} {limits}").split_whitespace().collect::<Vec<_>>().join(" ");
        for wanted in [
            "Name: sample-worker",
            "Uid: 65534 65534 65534 65534 Gid: 65534 65534 65534 65534",
            "CapPrm: 0000000000000000",
            "NoNewPrivs: 1",
            "Max file size 0 0",
            "Max processes 0 0",
        ] {
            assert!(words.contains(wanted), "{wanted}: {words}");
        }
    }
}

#[test]
fn for_names_alone_no_namer_keeps_a_debug_file() {
    require_root!();
    for names_only in [false, true] {
        let program = Program::new();
        program.run("objcopy --only-keep-debug a dwarf; objcopy -S --add-gnu-debuglink=dwarf a");
        let image = program.open(&Namers::new(Options { names_only, ..patient() }));
        assert_eq!(image.names().has_only_names(), names_only);
        let maps = |pid| fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        let maps = String::from_iter(program.namers().iter().map(maps));
        assert_eq!(maps.contains(program.beside("dwarf").to_str().unwrap()), !names_only);
    }
}

#[test]
fn a_file_is_let_go_with_its_last_handle() {
    require_root!();
    let ([program, kept], namers) = ([Program::new(), Program::new()], Namers::new(patient()));
    let (image, other) = (program.open(&namers), kept.open(&namers));
    program.assert_named(&image);
    let holders = || {
        namers.let_go();
        children().iter().filter(|pid| program.is_mapped_by(pid) || program.is_open_in(pid)).count()
    };
    assert_eq!(holders(), 3);
    drop(image);
    assert_eq!(holders(), 0);
    kept.assert_named(&other);
}

#[test]
fn a_file_that_is_written_over_in_place_gives_no_names_and_is_not_called_damaged() {
    let (other, namers) = (Program::new(), Namers::new(patient()));
    let spared = other.open(&namers);
    for change in ["sed s/outer/wrong/g a > b; cat b > a", ": > a"] {
        for was_named in [false, true] {
            let program = Program::new();
            program.run("touch -d 2001-01-01 a");
            let image = program.open(&namers);
            assert!(!image.was_rewritten());
            if was_named {
                program.assert_named(&image);
            }
            program.run(change);
            let (found, loss) = program.look_up(&image);
            assert!(found.is_empty() && loss.contains("replaced in place"), "{found}: {loss}");
            assert!(image.was_rewritten() && image.table(".eh_frame").is_none());
            assert_eq!(namers.take_warnings(), [loss]);
            other.assert_named(&spared);
        }
    }
}

#[test]
fn a_path_need_not_be_text() {
    let mut program = Program::new();
    let odd = program.path.with_file_name(OsStr::from_bytes(b"caf\xe9"));
    fs::rename(std::mem::replace(&mut program.path, odd), &program.path).unwrap();
    program.assert_named(&program.open(&Namers::new(patient())));
}

#[test]
fn pieces_of_code_are_the_files_bytes_and_reach_as_far_as_asked() {
    let program = Program::new();
    program.run(
        r#"echo 'asm(".text; .set n, 0; .rept 9000; .long n; .set n, n + 1; .endr");' >> a.c"#,
    );
    program.run("cc a.c -o a");
    let image = program.open(&Namers::new(patient()));
    let text =
        sample_symbols::Files::direct().open(&program.path).unwrap().section(".text").unwrap();
    let (start, end) = (text.address, text.address + text.bytes.len() as u64);
    let singles = (start..end).step_by(61).map(|address| address..address + 1);
    for wanted in singles.chain([start + 5..end, end - 1..end]) {
        let piece = image.code(wanted.clone()).unwrap();
        assert!(piece.address <= (wanted.start - 256).max(start));
        assert!(
            piece.address + piece.bytes.len() as u64 >= wanted.end.max(wanted.start + 256).min(end)
        );
        assert!(text.bytes[(piece.address - start) as usize..].starts_with(&piece.bytes));
    }
}

#[test]
fn a_debug_dir_that_is_no_folder_is_reported() {
    let program = Program::new();
    let debug_dirs = [".", "a", "missing"].map(|name| program.beside(name)).into();
    let warnings = Namers::new(Options { debug_dirs, ..patient() }).take_warnings();
    let [file, missing] = &warnings[..] else { panic!("{warnings:?}") };
    assert!(file.contains("/a is not a folder") && missing.contains("missing is not a folder"));
}
