//! From file offsets to addresses, and where a function ends.

use crate::support::{INLINED, Lab, OUTER_LINES, lines, name};
use sample_symbols::{Detail, Files};

#[test]
fn a_file_offset_goes_through_its_own_segment() {
    require!("clang", "ld.lld");
    let lab = Lab::with(&[("a.c", INLINED)]);
    for kind in ["-fPIE -pie", "-fno-PIE -no-pie", "-fPIC -shared -Wl,-Bsymbolic"] {
        lab.run(&format!("clang -O2 -g -fuse-ld=lld {kind} a.c -o a"));
        let text = lab.section("a", ".text").start as u64;
        let (image, outer) = (lab.open("a"), lab.symbol("a", "outer"));
        let offset = text + outer.start - image.section_address(".text").unwrap();
        assert_ne!(
            offset + image.layout().base(),
            outer.start,
            "{kind}: the first segment's bias must not do"
        );
        assert_eq!(image.layout().address_of_offset(offset), Some(outer.start), "{kind}");
        assert_eq!(image.offset_of_address(outer.start), Some(offset), "{kind}");
        assert_eq!(lines(&image, outer.start), OUTER_LINES, "{kind}");
        assert_eq!(image.layout().address_of_offset(1 << 30), None);

        let code = image.code(outer.start, 0..outer.end).unwrap();
        let instruction = &lab.read("a")[offset as usize..][..4];
        assert_eq!(&code.bytes[(outer.start - code.address) as usize..][..4], instruction);
        assert_eq!(&*image.read(outer.start, 4).unwrap(), instruction);
    }
}

/// Each export is followed by a function that stripping leaves without a name.
const EXPORTS: &str = "
.text
.globl sized, sizeless, bare, __sized_alias
.type sized, @function; .type sizeless, @function; .type bare, @function
.type __sized_alias, @function; .type hidden, @function; .type hidden_too, @function
__sized_alias:
sized: .cfi_startproc; nop
label: nop; ret; .cfi_endproc
.size sized, . - sized; .size __sized_alias, . - sized
hidden: .cfi_startproc; nop; nop; ret; .cfi_endproc
.size hidden, . - hidden
sizeless: .cfi_startproc; nop; nop; ret; .cfi_endproc
hidden_too: .cfi_startproc; nop; nop; ret; .cfi_endproc
.size hidden_too, . - hidden_too
bare: nop; nop; ret
local_label: nop; nop; ret
";

fn exports() -> Lab {
    let lab = Lab::with(&[("a.s", EXPORTS)]);
    lab.run("clang --target=x86_64-unknown-freebsd -c a.s");
    lab.run("ld.lld -shared --eh-frame-hdr a.o -o full.so");
    lab
}

#[test]
fn a_stripped_function_groups_by_its_unwind_entry_and_takes_no_neighbours_name() {
    require!("clang", "ld.lld", "llvm-objcopy");
    let lab = exports();
    for stripping in ["--strip-all", "--discard-all", "--strip-sections"] {
        lab.run(&format!("llvm-objcopy {stripping} full.so a.so"));
        let image = lab.open("a.so");
        for hidden in ["hidden", "hidden_too"].map(|name| lab.symbol("full.so", name)) {
            for address in hidden.clone() {
                let function = image.lookup(address, Detail::Lines).function.unwrap();
                assert_eq!((function.name, function.start), (None, hidden.start), "{stripping}");
            }
        }
        assert!(image.naming_hint().unwrap().contains("--debug-dir"));
    }
}

#[test]
fn an_export_without_a_size_reaches_only_as_far_as_its_unwind_entry() {
    require!("clang", "ld.lld", "llvm-objcopy");
    let lab = exports();
    lab.run("llvm-objcopy --strip-all full.so a.so");
    let image = lab.open("a.so");
    let name_at = |symbol, offset| name(&image, lab.symbol("full.so", symbol).start + offset);
    assert_eq!(name_at("sized", 2).as_deref(), Some("sized"));
    assert_eq!(name_at("sizeless", 2).as_deref(), Some("sizeless"));
    assert_eq!(name_at("bare", 0).as_deref(), Some("bare"));
    assert_eq!(name_at("bare", 1), None);
    assert_eq!(name_at("local_label", 1), None);
}

#[test]
fn a_full_table_names_assembly_labels_but_not_those_inside_a_function() {
    require!("clang", "ld.lld");
    let lab = exports();
    let image = lab.open("full.so");
    let name_at = |symbol, offset| name(&image, lab.symbol("full.so", symbol).start + offset);
    assert_eq!(name_at("label", 0).as_deref(), Some("sized"));
    assert_eq!(name_at("bare", 2).as_deref(), Some("bare"));
    assert_eq!(name_at("local_label", 2).as_deref(), Some("local_label"));
    assert_eq!(name_at("local_label", 3), None);
    assert_eq!(image.naming_hint(), None);
    let [bare] = &image.symbols_named("bare")[..] else { panic!("not one symbol") };
    assert_eq!((bare.size, bare.extent), (0, 3));
}

#[test]
fn an_image_from_memory_has_names_and_unwind_tables() {
    require!("clang", "ld.lld", "llvm-objcopy");
    let lab = exports();
    lab.run("llvm-objcopy --strip-all full.so a.so");
    let image = Files::direct().from_memory("[vdso]", lab.read("a.so").into()).unwrap();
    assert_eq!(name(&image, lab.symbol("full.so", "sized").start).as_deref(), Some("sized"));
    for (section, name) in
        [(image.eh_frame(), ".eh_frame"), (image.eh_frame_hdr(), ".eh_frame_hdr")]
    {
        assert_eq!(*section.unwrap().bytes, lab.read("a.so")[lab.section("a.so", name)]);
    }
    assert_eq!(image.naming_hint(), None);
}

#[test]
fn a_stub_is_named_after_the_function_that_it_leads_to() {
    require!("clang", "ld.lld", "ld.bfd", "llvm-objdump");
    let source = "void one(void), two(void); void *taken(void) { return two; }
void caller(void) { one(); two(); }";
    let lab = Lab::with(&[("a.c", source)]);
    for (target, link) in [
        ("x86_64", "ld.lld"),
        ("x86_64", "ld.lld -z force-ibt"),
        ("x86_64", "ld.bfd"),
        ("x86_64", "ld.bfd -z ibtplt"),
        ("aarch64", "ld.lld"),
        ("aarch64", "ld.lld -z force-bti -z pac-plt"),
    ] {
        lab.run(&format!("clang --target={target}-linux-gnu -O0 -fPIC -c a.c"));
        lab.run(&format!("{link} -shared a.o -o a.so"));
        let (image, listing) =
            (lab.open("a.so"), lab.run("llvm-objdump --disassemble-symbols=caller a.so"));
        let calls =
            listing.lines().filter(|line| line.contains("\tcallq\t") || line.contains("\tbl\t"));
        let targets =
            calls.map(|line| line.split_once("\t0x").unwrap().1.split(' ').next().unwrap());
        let names = targets
            .map(|target| name(&image, u64::from_str_radix(target, 16).unwrap() + 4).unwrap());
        assert_eq!(names.collect::<Vec<_>>(), ["one@plt", "two@plt"], "{target} {link}");
    }
}
