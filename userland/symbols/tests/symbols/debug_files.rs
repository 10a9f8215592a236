//! Compressed sections, and the search for a separate debug file.

use crate::support::{INLINED, Lab, OUTER_LINES, lines, name};
use sample_symbols::{Files, Identity, Wanted};

/// `a` with its `a.debug`, the address of `outer`, and `other.debug` from another build.
fn builds(build_id: &str) -> (Lab, u64) {
    let lab = Lab::with(&[("a.c", INLINED), ("other.c", &INLINED.replace("outer", "wrong"))]);
    for name in ["a", "other"] {
        lab.run(&format!("clang -O2 -g -fuse-ld=lld -Wl,--build-id={build_id} {name}.c -o {name}"));
        lab.copy(name, &format!("{name}.full"));
        lab.split(name);
    }
    let outer = lab.symbol("a.full", "outer").start;
    (lab, outer)
}

#[test]
fn every_encoding_gives_the_same_lines() {
    require!("clang", "ld.lld", "llvm-objcopy", "objcopy");
    // Small sections are left as they are, so this one is padded with names.
    let padding: String =
        (0..200).map(|n| format!("int function_{n}(int x) {{ return x + {n}; }}\n")).collect();
    let lab = Lab::with(&[("a.c", &(INLINED.to_owned() + &padding))]);
    lab.run("clang -O2 -g -fuse-ld=lld a.c -o plain");
    lab.run("llvm-objcopy --compress-debug-sections=zlib plain zlib");
    lab.run("llvm-objcopy --compress-debug-sections=zstd plain zstd");
    lab.run("objcopy --compress-debug-sections=zlib-gnu plain zdebug");
    for file in ["plain", "zlib", "zstd", "zdebug"] {
        assert_eq!(lab.read(file).len() < lab.read("plain").len(), file != "plain");
        assert_eq!(
            lines(&lab.open(file), lab.symbol("plain", "outer").start),
            OUTER_LINES,
            "{file}"
        );
    }
}

#[test]
fn a_debuglink_is_followed_to_each_usual_place() {
    require!("clang", "ld.lld", "llvm-objcopy");
    let (lab, outer) = builds("none");
    lab.copy("a", "root/bin/a");
    let mirrored = format!("given{}.debug", lab.path("root/bin/a").display());
    for place in [
        "root/bin/a.debug",
        "root/bin/.debug/a.debug",
        "root/usr/lib/debug/bin/a.debug",
        "given/a.debug",
        &mirrored,
    ] {
        lab.copy("a.debug", place);
        let files = Files::direct().with_debug_dirs(vec![lab.path("given")]);
        let image = files.open(&lab.path("root/bin/a")).unwrap();
        assert_eq!(name(&image, outer).as_deref(), Some("outer"), "{place}");
        assert_eq!(lines(&image, outer), OUTER_LINES, "{place}");
        lab.remove(place);
    }
}

#[test]
fn a_jail_has_its_own_debug_files() {
    require!("clang", "ld.lld", "llvm-objcopy");
    let (lab, outer) = builds("none");
    lab.copy("a", "jail/bin/a");
    lab.copy("a.debug", "jail/usr/lib/debug/bin/a.debug");
    for shown in ["/bin/a".into(), lab.path("jail/bin/a")] {
        let (candidates, root) = (vec![lab.path("jail/bin/a")], Some(lab.path("jail")));
        let wanted = Wanted { path: shown, candidates, root, identity: Some(Identity::default()) };
        assert_eq!(lines(&Files::direct().find(&wanted).unwrap().0, outer), OUTER_LINES);
    }
}

#[test]
fn a_build_id_finds_its_file_and_no_other() {
    require!("clang", "ld.lld", "llvm-objcopy");
    let (lab, outer) = builds("sha1");
    lab.run("llvm-objcopy --strip-all a.full unlinked");
    let id: String =
        lab.open("a").build_id().unwrap().iter().map(|byte| format!("{byte:02x}")).collect();
    for (debug, expected) in [("a.debug", Some("outer")), ("other.debug", None)] {
        lab.copy(debug, &format!("given/.build-id/{}/{}.debug", &id[..2], &id[2..]));
        let image = Files::direct()
            .with_debug_dirs(vec![lab.path("given")])
            .open(&lab.path("unlinked"))
            .unwrap();
        assert_eq!(name(&image, outer).as_deref(), expected);
    }
}

#[test]
fn another_builds_file_is_passed_over_and_the_search_goes_on() {
    require!("clang", "ld.lld", "llvm-objcopy");
    // With a fixed id, only the CRC tells the builds apart.
    for build_id in ["none", "sha1", "0x0123456789abcdef"] {
        let (lab, outer) = builds(build_id);
        lab.copy("a.debug", "right");
        lab.copy("other.debug", "a.debug");
        let files = Files::direct();
        assert_eq!(name(&files.open(&lab.path("a")).unwrap(), outer), None, "{build_id}");
        assert!(files.take_warnings()[0].contains("not from the same build"), "{build_id}");

        lab.copy("right", ".debug/a.debug");
        let files = Files::direct();
        assert_eq!(lines(&files.open(&lab.path("a")).unwrap(), outer), OUTER_LINES, "{build_id}");
        assert_eq!(files.take_warnings(), [""; 0]);
    }
}

#[test]
fn a_link_that_leads_nowhere_leaves_the_symbol_table() {
    require!("clang", "ld.lld", "llvm-objcopy", "mkfifo");
    let (lab, outer) = builds("none");
    for (link, image) in [("missing", "b"), ("fifo", "c"), ("itself", "itself")] {
        lab.copy("a.debug", link);
        lab.run(&format!("llvm-objcopy --strip-debug --add-gnu-debuglink={link} a.full new"));
        lab.remove(link);
        lab.copy("new", image);
    }
    lab.run("mkfifo fifo");
    for image in ["b", "c", "itself"].map(|name| lab.open(name)) {
        assert_eq!(name(&image, outer).as_deref(), Some("outer"));
        assert_eq!(lines(&image, outer), [""; 0]);
    }
}

#[test]
fn the_debug_file_gives_the_unwinder_its_debug_frame() {
    require!("clang", "ld.lld", "llvm-objcopy");
    let lab = Lab::with(&[("a.c", INLINED)]);
    lab.run(
        "clang -O2 -g -fuse-ld=lld -fno-asynchronous-unwind-tables -fno-unwind-tables a.c -o a",
    );
    let expected = lab.read("a")[lab.section("a", ".debug_frame")].to_vec();
    lab.split("a");
    assert!(lab.open("a").section(".debug_frame").is_none());
    assert_eq!(*lab.open("a").debug_frame().unwrap().bytes, expected);
}

#[test]
fn names_that_dwz_has_moved_to_a_shared_file_are_found() {
    require!("gcc", "dwz", "llvm-objcopy");
    let lab = Lab::with(&[("a.c", INLINED)]);
    lab.run("gcc -O2 -g -fcf-protection=none a.c -o a");
    lab.copy("a", "b");
    lab.run("dwz -m shared.debug a b");
    let outer = lab.symbol("a", "outer").start;
    assert_eq!(lines(&lab.open("a"), outer), OUTER_LINES);
    lab.remove("shared.debug");
    assert_eq!(lines(&lab.open("a"), outer), ["? a.c:2", "outer a.c:5"]);
}

#[test]
fn a_ports_debug_file_is_found_by_its_path_and_by_its_build_id() {
    require!("clang", "ld.lld", "llvm-objcopy");
    let (lab, outer) = builds("0x0123456789abcdef");
    lab.copy("a", "jail/usr/local/bin/a");
    let wanted = Wanted {
        path: "/usr/local/bin/a".into(),
        candidates: vec![lab.path("jail/usr/local/bin/a")],
        root: Some(lab.path("jail")),
        identity: Some(Identity::default()),
    };
    for place in ["usr/local/bin/a.debug", ".build-id/01/23456789abcdef.debug"] {
        let place = format!("jail/usr/local/lib/debug/{place}");
        lab.copy("a.debug", &place);
        assert_eq!(lines(&Files::direct().find(&wanted).unwrap().0, outer), OUTER_LINES, "{place}");
        lab.remove(&place);
    }
}

#[test]
fn split_dwarf_gives_the_chain_from_objects_and_from_a_package() {
    require!("clang", "gcc", "llvm-dwp");
    for compiler in ["clang -gdwarf-4", "clang -gdwarf-5", "gcc -gdwarf-4", "gcc -gdwarf-5"] {
        let lab = Lab::with(&[("a.c", INLINED), ("b.c", &INLINED.replace("outer", "wrong"))]);
        lab.run(&format!("{compiler} -O2 -fcf-protection=none -gsplit-dwarf -c a.c b.c"));
        lab.run("clang a.o -o a");
        let look = || {
            let files = Files::direct().with_debug_dirs(vec![lab.path("given")]);
            let image = files.open(&lab.path("a")).unwrap();
            (lines(&image, lab.symbol("a", "outer").start), files.take_warnings())
        };
        let whole = (OUTER_LINES.map(String::from).into(), Vec::new());
        assert_eq!(look(), whole, "{compiler}");

        lab.run("llvm-dwp a.dwo -o package");
        lab.copy("a.dwo", "object");
        lab.copy("b.dwo", "a.dwo");
        let (lines, warnings) = look();
        assert_eq!(lines, ["outer a.c:2"], "{compiler}");
        assert!(warnings[0].contains(".dwo files are missing or from another build"));

        for (from, to) in
            [("object", "given/a.dwo"), ("package", "a.dwp"), ("package", "given/a.dwp")]
        {
            lab.copy(from, to);
            assert_eq!(look(), whole, "{compiler}: {to}");
            lab.remove(to);
        }
    }
}

#[test]
fn mini_debug_info_adds_its_names_to_the_exported_ones() {
    require!("clang", "ld.lld", "llvm-objcopy", "xz");
    let lab = Lab::with(&[("a.c", INLINED)]);
    lab.run("clang -O2 -fuse-ld=lld -Wl,--export-dynamic a.c -o full");
    lab.run("llvm-objcopy --only-keep-debug full mini");
    lab.run("llvm-objcopy --strip-all --keep-symbol=outer mini");
    lab.run("xz mini");
    lab.run("llvm-objcopy --strip-all full bare");
    lab.run("llvm-objcopy --add-section=.gnu_debugdata=mini.xz bare a");
    assert_eq!(name(&lab.open("bare"), lab.symbol("full", "outer").start), None);
    for function in ["outer", "main"] {
        assert_eq!(name(&lab.open("a"), lab.symbol("full", function).start).unwrap(), function);
    }
}

#[test]
fn a_section_that_unpacks_to_far_more_than_its_file_is_left_out() {
    require!("clang", "llvm-objcopy");
    let lab = Lab::with(&[("a.c", INLINED)]);
    lab.write("zeros", vec![0; 16 << 20]);
    lab.run("clang -O2 -g a.c -o plain");
    lab.run("llvm-objcopy --update-section=.debug_info=zeros plain large");
    lab.run("llvm-objcopy --compress-debug-sections=zlib large a");
    let files = Files::direct();
    let image = files.open(&lab.path("a")).unwrap();
    let outer = lab.symbol("a", "outer").start;
    assert_eq!((lines(&image, outer), name(&image, outer).unwrap()), (vec![], "outer".into()));
    assert!(files.take_warnings()[0].contains("unpacks to over 64 times"));
}

#[test]
fn what_cannot_be_read_is_not_called_stripped() {
    require!("clang", "ld.lld", "llvm-objcopy");
    let (lab, outer) = builds("none");
    let hint = |file| {
        let image = lab.open(file);
        assert_eq!(name(&image, outer), None);
        image.naming_hint()
    };
    lab.write("a.debug", &lab.read("a.debug")[..40]);
    assert_eq!(hint("a"), None);
    lab.remove("a.debug");
    assert!(hint("a").unwrap().contains("stripped"));
    let whole = lab.read("a.full");
    lab.write("cut", &whole[..whole.len() - 100]);
    assert!(hint("cut").unwrap().contains("damaged or cut short"));
}
