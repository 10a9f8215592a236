//! Relocatable modules of every architecture, against the same code once it is linked.

use crate::{
    oracle,
    support::{Lab, name},
};
use sample_symbols::Detail;

/// Two text sections, with data between them.
pub const MODULE: &str = "volatile int counter;
void external(int);
static inline __attribute__((always_inline)) void bump(int by) {
    for (int i = 0; i < by; i++) { counter += i; external(counter); }
}
void first(int by) { bump(by); external(1); counter = 1; }
__attribute__((section(\"between\"))) char table[100] = {1};
__attribute__((section(\"more_text\"), aligned(64))) void second(int by) { bump(by * 2); counter = 2; }
";

#[test]
fn a_module_of_any_architecture_has_the_lines_of_its_linked_code() {
    require!("clang", "ld.lld", "llvm-objcopy", "llvm-symbolizer");
    let lab =
        Lab::with(&[("m.c", MODULE), ("e.c", "void external(int x) { __asm__ volatile(\"\"); }")]);
    let targets = [
        "x86_64",
        "i386",
        "aarch64",
        "aarch64_be",
        "armv7a",
        "thumbv7a",
        "armebv7a",
        "powerpc",
        "powerpc64le",
        "s390x",
        "riscv64",
        "loongarch64",
        "mips",
        "mipsel",
        "mips64",
        "mips64el",
    ];
    for (target, version) in targets.into_iter().zip([4, 5].into_iter().cycle()) {
        let abi = if target.contains("v7") { "gnueabi" } else { "gnu" };
        lab.run(&format!(
            "clang --target={target}-linux-{abi} -O2 -gdwarf-{version} -fno-pic -c m.c e.c"
        ));
        lab.run("ld.lld -r e.o m.o -o m.ko");
        lab.run("ld.lld --no-relax -e first m.ko -o linked");
        lab.run("llvm-objcopy --only-keep-debug m.ko m.ko.debug");
        lab.run("llvm-objcopy --strip-debug --add-gnu-debuglink=m.ko.debug m.ko");
        let image = lab.open("m.ko");
        for function in ["first", "second"] {
            let [symbol] = &image.symbols_named(function)[..] else {
                panic!("{target}: no {function}")
            };
            let linked = lab.symbol("linked", function).start & !1;
            let addresses: Vec<_> = (linked..linked + symbol.size).collect();
            let expected = oracle::llvm(&lab.path("linked"), &addresses);
            assert!(expected.iter().any(|frames| frames[0].function == "bump"), "{target}");
            for (address, expected) in (symbol.address..).zip(expected) {
                assert_eq!(
                    oracle::ours(&image.lookup(address, Detail::Lines)),
                    expected,
                    "{target}"
                );
                assert_eq!(name(&image, address).as_deref(), Some(function), "{target}");
            }
        }
    }
}
