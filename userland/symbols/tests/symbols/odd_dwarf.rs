//! DWARF that linkers and optimizers have had their way with.

use crate::support::{INLINED, Lab, OUTER_LINES, describe, lines};
use sample_symbols::{Detail, Files};

#[test]
fn discarded_and_folded_functions_lend_neither_name_nor_line() {
    require!("clang", "ld.lld", "ld.bfd");
    // A discarded function is left at address 0, from where these reach over all live code.
    let dead: String = (0..9)
        .map(|n| format!("void dead_{n}(void) {{ __asm__(\".skip 40000\"); sink = {n}; }}\n"))
        .collect();
    let source = format!(
        "volatile int sink;
__attribute__((noinline)) void twin_a(void) {{ sink = 7; }}
__attribute__((noinline)) void twin_b(void) {{ sink = 7; }}
int main(void) {{ twin_a(); twin_b(); return 0; }}
{dead}"
    );
    let lab = Lab::with(&[("a.c", &source)]);
    for version in [4, 5] {
        for linker in ["lld -Wl,--icf=all", "bfd"] {
            let flags = format!("-gdwarf-{version} -fuse-ld={linker}");
            lab.run(&format!(
                "clang -O2 -fPIE -pie -ffunction-sections -Wl,--gc-sections {flags} a.c -o a"
            ));
            let (image, main, twin) =
                (lab.open("a"), lab.symbol("a", "main"), lab.symbol("a", "twin_a"));
            assert!(main.end < 40000 && image.symbols_named("dead_0").is_empty());
            assert_eq!(twin == lab.symbol("a", "twin_b"), linker != "bfd");
            assert_eq!(lines(&image, main.start), ["main a.c:4"], "{flags}");
            assert_eq!(lines(&image, twin.start), ["twin_a a.c:2"], "{flags}");
            for address in (0..main.end + 1000).step_by(7) {
                let location = image.lookup(address, Detail::Lines);
                assert!(!format!("{location:?}").contains("dead_"), "{flags}: {location:?}");
                assert!(
                    location.source.iter().all(|frame| frame.line <= Some(4)),
                    "{flags}: {location:?}"
                );
            }
        }
    }
}

#[test]
fn a_damaged_unit_costs_only_its_own_lines() {
    require!("clang", "ld.lld");
    let lab = Lab::with(&[("a.c", INLINED), ("b.c", "int spared(int x) { return x * 3; }")]);
    lab.run("clang -O2 -g -fuse-ld=lld a.c b.c -o a");
    let (outer, spared) = (lab.symbol("a", "outer").start, lab.symbol("a", "spared").start);
    // Both sections start with a length and a version.
    let cases: [(_, _, &[_]); 3] = [
        (".debug_line", 0..4, &["inner :0", "outer a.c:5"]),
        (".debug_line", 4..6, &["inner :0", "outer a.c:5"]),
        (".debug_info", 4..6, &[]),
    ];
    for (section, spoiled, left) in cases {
        let mut bytes = lab.read("a");
        bytes[lab.section("a", section)][spoiled].fill(0x7f);
        lab.write("damaged", bytes);
        let files = Files::direct();
        let image = files.open(&lab.path("damaged")).unwrap();
        let location = image.lookup(outer, Detail::Lines);
        assert_eq!(describe(&location), left, "{section}");
        assert_eq!(location.function.unwrap().name.as_deref(), Some("outer"));
        assert_eq!(lines(&image, spared), ["spared b.c:1"], "{section}");
        assert!(files.take_warnings()[0].contains("DWARF is damaged"));
    }
}

#[test]
fn each_compiler_and_form_of_dwarf_gives_the_chain() {
    require!("clang", "ld.lld", "gcc");
    let lab = Lab::with(&[("a.c", INLINED)]);
    for compiler in [
        "gcc -gdwarf-2",
        "gcc -gdwarf-4",
        "gcc -gdwarf-5",
        "gcc -g -flto",
        "clang -gdwarf-4",
        "clang -gdwarf-5 -gdwarf64",
        "clang -gline-tables-only",
        "clang -g -flto -fuse-ld=lld",
    ] {
        lab.run(&format!("{compiler} -O2 -fcf-protection=none a.c -o a"));
        let (image, outer) = (lab.open("a"), lab.symbol("a", "outer").start);
        assert_eq!(lines(&image, outer), OUTER_LINES, "{compiler}");

        let dwarf = image.dwarf().unwrap();
        let header = dwarf.debug_info.header_from_offset(image.unit_at(outer).unwrap()).unwrap();
        let mut ranges = dwarf.unit_ranges(&dwarf.unit(header).unwrap()).unwrap();
        assert!(
            std::iter::from_fn(|| ranges.next().unwrap())
                .any(|it| (it.begin..it.end).contains(&outer))
        );
    }
}

#[test]
fn a_cold_part_is_named_as_one() {
    require!("gcc");
    let source = "#include <stdlib.h>
int main(int count, char **words) {
    if (count > 5) abort();
    return atoi(words[1]);
}";
    let lab = Lab::with(&[("a.c", source)]);
    lab.run("gcc -O2 -g -freorder-blocks-and-partition a.c -o a");
    let cold = lab.symbol("a", "main.cold");
    let location = lab.open("a").lookup(cold.end - 1, Detail::Lines);
    assert_eq!(describe(&location), ["main a.c:3"]);
    let function = location.function.unwrap();
    assert_eq!((function.name.as_deref(), function.start), (Some("main.cold"), cold.start));
}

#[test]
fn inlining_past_the_limit_costs_only_that_functions_source() {
    require!("clang");
    for (depth, frames) in [(1000, 1001), (1100, 0)] {
        let mut source = "volatile int sink;\nstatic void f0(void) { sink = 1; }\n".to_owned();
        source.extend((1..depth).map(|n| format!("static void f{n}(void) {{ f{}(); }}\n", n - 1)));
        let lab = Lab::with(&[(
            "a.c",
            &format!("{source}int main(void) {{ f{}(); return 2; }}", depth - 1),
        )]);
        lab.run("clang -O1 -gline-tables-only a.c -o a");
        let (image, main) = (lab.open("a"), lab.symbol("a", "main"));
        // Without optimization, addr2line's recursion needs a main thread's stack.
        let thread = std::thread::Builder::new().stack_size(8 << 20);
        let lookup = thread.spawn(move || image.lookup(main.start, Detail::Lines));
        let location = lookup.unwrap().join().unwrap();
        assert_eq!(location.source.len(), frames);
        assert_eq!(location.function.unwrap().name.as_deref(), Some("main"));
    }
}

#[test]
fn a_function_that_is_inlined_from_another_unit_has_its_name() {
    require!("clang", "ld.lld", "gcc");
    let lab = Lab::with(&[
        ("a.c", "void inner(void);\n__attribute__((noinline)) void outer(void) { inner(); }"),
        ("b.c", "volatile int sink; void outer(void);\nvoid inner(void) { sink = 1; }"),
        ("c.c", "void outer(void); int main(void) { outer(); return 0; }"),
    ]);
    for compiler in ["gcc", "clang -fuse-ld=lld"] {
        lab.run(&format!("{compiler} -O2 -g -flto -fcf-protection=none c.c a.c b.c -o a"));
        let found = lines(&lab.open("a"), lab.symbol("a", "outer").start);
        assert_eq!(found, ["inner b.c:2", "outer a.c:2"], "{compiler}");
    }
}
