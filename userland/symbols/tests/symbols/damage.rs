//! No file makes a lookup panic or run on without end.

use crate::{
    modules::MODULE,
    support::{Lab, random_numbers},
};
use sample_symbols::{Detail, Files, Image};

const VARIANTS: u64 = 1500;

/// Gives the number of addresses that have a name.
fn exercise(image: &Image, addresses: &[u64]) -> usize {
    let _ = (image.eh_frame_hdr(), image.debug_frame(), image.dwarf(), image.naming_hint());
    let _ = (image.symbols_named("first"), image.layout().base());
    let named = addresses.iter().filter(|&&address| {
        let _ = (
            image.layout().address_of_offset(address),
            image.code(address, 0..u64::MAX),
            image.read(address, 16),
        );
        let _ = (image.function_range(address), image.go_frame(address));
        image.lookup(address, Detail::Lines).function.is_some()
    });
    named.count()
}

#[test]
fn random_damage_never_panics() {
    require!("clang", "ld.lld", "llvm-objcopy");
    let lab = Lab::with(&[("m.c", MODULE)]);
    lab.run("clang --target=riscv64-linux-gnu -O2 -gdwarf-5 -c m.c -o module");
    lab.run("clang --target=x86_64-linux-gnu -O2 -gdwarf-4 -fPIC -c m.c");
    lab.run("ld.lld -shared --eh-frame-hdr --build-id m.o -o library");
    lab.run("llvm-objcopy --compress-debug-sections=zstd library packed");
    lab.run("llvm-objcopy --strip-all library stripped");
    for name in ["module", "library", "packed", "stripped"] {
        let (whole, image) = (lab.read(name), lab.open(name));
        let starts = image.symbols().filter(|symbol| symbol.is_code).map(|symbol| symbol.address);
        let addresses: Vec<_> = starts
            .flat_map(|start| [start, start + 20])
            .chain(image.section_address(".plt").map(|plt| plt + 16))
            .chain([0, u64::MAX])
            .collect();
        let mut named = 0;
        for seed in 0..VARIANTS {
            let mut bytes = whole.clone();
            for number in random_numbers(seed).take(1 + seed as usize % 12) {
                let at = (number >> 32) as usize % (bytes.len() - 8);
                match number % 4 {
                    0 => bytes[at & !7..][..8].fill(0xff),
                    1 => bytes[at] = 0,
                    _ => bytes[at] = (number >> 8) as u8,
                }
            }
            if let Ok(image) = Files::direct().from_memory(name, bytes.into()) {
                named += exercise(&image, &addresses);
            }
        }
        assert!(named > VARIANTS as usize, "{name}: most damage must leave some names");
    }
}

#[test]
fn what_is_no_elf_file_is_refused_with_the_reason() {
    require!("mkfifo");
    let lab =
        Lab::with(&[("empty", ""), ("script", "#!/bin/sh\n"), ("cut", "\x7fELF\x02\x01\x01")]);
    lab.run("mkfifo fifo");
    for (name, reason) in [
        ("empty", "not an ELF file"),
        ("script", "not an ELF file"),
        ("cut", "cut short"),
        ("fifo", "not a regular file"),
        (".", "not a regular file"),
    ] {
        let error = Files::direct().open(&lab.path(name)).unwrap_err().to_string();
        assert!(error.contains(reason), "{name}: {error}");
    }
}
