//! Go programs, with and without their symbols.

use crate::support::{Lab, describe, lines, name};
use sample_symbols::Detail;

const PURE: &str = "package main

//go:noinline
func spin(n int) int { return n * 3 }

func main() { println(spin(2)) }
";

const WITH_C: &str = "package main

// int from_c(int x) { return x + 1; }
import \"C\"

func init() { C.from_c(1) }
";

/// The stripped program must say what the symbols and DWARF of the whole one do.
fn check_stripped(lab: &Lab) {
    let (whole, stripped) = (lab.open("whole"), lab.open("stripped"));
    assert!(stripped.is_go() && stripped.symbols_named("main.spin").is_empty());
    let spin = lab.symbol("whole", "main.spin");
    assert_eq!(lines(&whole, spin.start), ["main.spin main.go:4"]);
    assert_eq!(lines(&stripped, spin.start), ["main.spin main.go:4"]);
    assert_eq!(name(&stripped, spin.end - 1).as_deref(), Some("main.spin"));
    assert_eq!(stripped.function_range(spin.start + 1).unwrap().start, spin.start);
    let mut with_lines = 0;
    for symbol in whole.symbols().filter(|it| it.is_code && it.name.starts_with("runtime.gc")) {
        let address = symbol.address + symbol.size / 2;
        let location = stripped.lookup(address, Detail::Lines);
        assert_eq!(location.function.as_ref().unwrap().start, symbol.address, "{}", symbol.name);
        if !location.source.is_empty() {
            assert_eq!(describe(&location), lines(&whole, address));
            with_lines += 1;
        }
    }
    assert!(with_lines > 10);
}

#[test]
fn a_stripped_go_program_is_named_from_its_own_table() {
    require!("go");
    let lab = Lab::with(&[("main.go", PURE)]);
    lab.run("go build -o whole main.go");
    lab.run("go build -ldflags=-s -o stripped main.go");
    check_stripped(&lab);

    let image = lab.open("stripped");
    assert!(image.eh_frame().is_none());
    let (main, exit) =
        (lab.symbol("whole", "main.main"), lab.symbol("whole", "runtime.goexit.abi0"));
    assert_eq!(image.go_frame(main.start).unwrap().sp_delta, 0);
    let inside = image.go_frame(main.start.midpoint(main.end)).unwrap();
    assert!(
        inside.sp_delta > 0 && !inside.top_frame && !inside.sp_write && inside.name == "main.main"
    );
    assert!(image.go_frame(exit.start).unwrap().top_frame);
}

#[test]
fn with_cgo_neither_language_takes_the_others_names() {
    require!("go", "gcc", "llvm-objcopy");
    let lab = Lab::with(&[("main.go", PURE), ("c.go", WITH_C)]);
    for mode in ["exe", "pie"] {
        lab.run(&format!("go build -buildmode={mode} -o whole main.go c.go"));
        lab.run("llvm-objcopy --strip-all whole stripped");
        check_stripped(&lab);
        let from_c = name(&lab.open("stripped"), lab.symbol("whole", "from_c").start + 1);
        assert!(matches!(from_c.as_deref(), None | Some("from_c")), "{from_c:?}");
    }
}

#[test]
fn a_table_that_omits_the_start_of_the_code_is_still_read() {
    require!("go");
    let lab = Lab::with(&[("main.go", PURE)]);
    lab.run("go build -o whole main.go");
    lab.run("go build -ldflags=-s -o stripped main.go");
    let mut bytes = lab.read("stripped");
    bytes[lab.section("stripped", ".gopclntab")][24..32].fill(0);
    lab.write("stripped", bytes);
    check_stripped(&lab);
}
