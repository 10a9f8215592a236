//! Made-up running kernels, whose files are real.

use crate::support::{INLINED, Lab, OUTER_LINES, describe, name};
use sample_guard::{Error, Metadata, Volume};
use sample_symbols::{Bytes, Detail, Files, Kernel, KernelCode, LoadedImage, Opener};
use std::{
    fs::File,
    ops::Range,
    path::Path,
    sync::{Arc, Mutex},
};

const LINKED_AT: u64 = 0xffff_ffff_8020_0000;
const MODULE_AT: u64 = 0xffff_ffff_8300_0000;
const CLANG: &str = "clang --target=x86_64-unknown-freebsd -mcmodel=kernel -O2 -g -c";

/// Loaded as `.text` (3 bytes), `between` (100, aligned to 8), `.bss` (50), then `more_text`
/// (2, aligned to 64). The note and the empty section take no room.
const LAYOUT: &str = "
.text
.type first, @function
first: nop; nop; ret; .size first, 3
.section .note.x, \"a\", @note; .skip 300
.section empty, \"a\"; .balign 1024
.section between, \"a\"; .balign 8; .skip 100
.bss; .skip 50
.section more_text, \"ax\"; .balign 64
.type second, @function
second: nop
    ret
.size second, 2
";
const SECOND_AT: u64 = 192;

/// Builds `kernel` and `other`, and gives the first one's build id.
fn kernels(lab: &Lab) -> Vec<u8> {
    let banner =
        "const char linux_banner[] = \"Linux version 6.1.0-test (gcc)\"; void _stext(void) {}";
    for (source, text, output) in
        [("a", INLINED.to_owned(), "kernel"), ("b", INLINED.replace("outer", "wrong"), "other")]
    {
        lab.write(&format!("{source}.c"), text + banner);
        lab.run(&format!("{CLANG} -fomit-frame-pointer {source}.c"));
        lab.run(&format!("ld.lld --build-id -e main -Ttext={LINKED_AT:#x} {source}.o -o {output}"));
    }
    lab.open("kernel").build_id().unwrap().to_vec()
}

fn code(
    kernel: &Kernel,
    lab: &Lab,
    file: &str,
    range: Range<u64>,
    build_id: Option<Vec<u8>>,
) -> KernelCode {
    let (path, is_module) = (Some(lab.path(file)), file.ends_with(".ko"));
    kernel.code(LoadedImage { name: file.into(), path, is_module, range, build_id })
}

fn function(code: &KernelCode, address: u64) -> Option<(String, u64)> {
    let function = code.lookup(address, Detail::Names).function?;
    Some((function.name?, function.start))
}

#[test]
fn a_freebsd_kernel_is_used_only_with_the_running_build_id() {
    require!("clang", "ld.lld");
    let lab = Lab::with(&[]);
    let (build_id, outer) = (kernels(&lab), lab.symbol("kernel", "outer").start);
    // The address that the loader reports is no slide.
    let range = LINKED_AT - 0x1000..MODULE_AT;
    let running = |files: &Files| {
        code(
            &Kernel::new(files, "15.1", None),
            &lab,
            "kernel",
            range.clone(),
            Some(build_id.clone()),
        )
    };
    assert_eq!(describe(&running(&Files::direct()).lookup(outer, Detail::Lines)), OUTER_LINES);

    lab.copy("kernel", "saved/kernel");
    lab.copy("other", "kernel");
    let files = Files::direct();
    assert_eq!(function(&running(&files), outer), None);
    assert!(files.take_warnings()[0].contains("build id"));

    let files = Files::direct().with_debug_dirs(vec![lab.path("saved")]);
    assert_eq!(function(&running(&files), outer), Some(("outer".into(), outer)));
}

/// Keeps a hold on the contents of each file that it opens.
#[derive(Debug, Default)]
struct Library(Mutex<Vec<Arc<[u8]>>>);

impl Opener for Library {
    fn open(&self, path: &Path, _: &Volume) -> Result<(Bytes, Metadata), Error> {
        let (_, metadata) = sample_guard::open_regular(path)?;
        let bytes = Arc::<[u8]>::from(std::fs::read(path)?);
        self.0.lock().unwrap().push(bytes.clone());
        Ok((bytes.into(), metadata))
    }

    fn open_text(&self, path: &Path) -> Result<File, Error> {
        Ok(File::open(path)?)
    }
}

#[test]
fn for_names_alone_no_kernel_or_debug_file_is_held() {
    require!("clang", "ld.lld", "llvm-objcopy");
    let lab = Lab::with(&[]);
    let (build_id, outer) = (kernels(&lab), lab.symbol("kernel", "outer").start);
    lab.copy("kernel", "program");
    lab.split("program");
    for (names_only, held) in [(false, 3), (true, 1)] {
        let library = Arc::new(Library::default());
        let files = Files::through(library.clone()).with_names_only(names_only);
        let kernel = Kernel::new(&files, "15.1", None);
        let kernel = code(&kernel, &lab, "kernel", LINKED_AT..MODULE_AT, Some(build_id.clone()));
        let program = files.open(&lab.path("program")).unwrap();
        assert_eq!(function(&kernel, outer), Some(("outer".into(), outer)));
        assert_eq!(function(&kernel, MODULE_AT - 1), None);
        assert_eq!(name(&program, outer).as_deref(), Some("outer"));
        let is_held = |bytes: &&Arc<[u8]>| Arc::strong_count(bytes) > 1;
        assert_eq!(library.0.lock().unwrap().iter().filter(is_held).count(), held);
        assert_eq!(describe(&kernel.lookup(outer, Detail::Lines)), OUTER_LINES);
        assert_eq!(describe(&program.lookup(outer, Detail::Lines)), OUTER_LINES);
    }
}

#[test]
fn a_freebsd_module_is_laid_out_as_the_kernel_loads_it() {
    require!("clang", "llvm-objcopy");
    let lab = Lab::with(&[("m.s", LAYOUT)]);
    lab.run(&format!("{CLANG} m.s -o m.ko"));
    lab.run("llvm-objcopy --only-keep-debug m.ko m.ko.debug");
    lab.run("llvm-objcopy --strip-debug --add-gnu-debuglink=m.ko.debug m.ko");
    let files = Files::direct();
    let kernel = Kernel::new(&files, "15.1", None);
    let second = MODULE_AT + SECOND_AT;
    let module = code(&kernel, &lab, "m.ko", MODULE_AT..second + 2, None);
    assert_eq!(function(&module, MODULE_AT + 2), Some(("first".into(), MODULE_AT)));
    assert_eq!(function(&module, second - 1), None);
    assert_eq!(function(&module, second + 1), Some(("second".into(), second)));
    assert_eq!(describe(&module.lookup(second + 1, Detail::Lines)), ["second m.s:12"]);
    assert_eq!(files.take_warnings(), [""; 0]);

    let rebuilt = code(&kernel, &lab, "m.ko", MODULE_AT..second + 18, None);
    assert_eq!(function(&rebuilt, second), None);
    assert!(files.take_warnings()[0].contains("not that of the loaded module"));
}

#[test]
fn a_linked_module_is_refused_once_its_kernel_is_replaced() {
    require!("clang", "ld.lld");
    let lab = Lab::with(&[]);
    let build_id = kernels(&lab);
    lab.run("clang --target=aarch64-unknown-freebsd -O2 -fPIC -c a.c -o m.o");
    lab.run("ld.lld -shared m.o -o m.ko");
    let outer = MODULE_AT + lab.symbol("m.ko", "outer").start;
    let lookup = || {
        let kernel = Kernel::new(&Files::direct(), "15.1", None);
        code(&kernel, &lab, "kernel", LINKED_AT..MODULE_AT, Some(build_id.clone()));
        function(&code(&kernel, &lab, "m.ko", MODULE_AT..MODULE_AT + (1 << 20), None), outer + 4)
    };
    assert_eq!(lookup(), Some(("outer".into(), outer)));
    lab.copy("other", "kernel");
    assert_eq!(lookup(), None);
}

#[test]
fn linux_has_names_from_kallsyms_and_lines_from_a_matching_vmlinux() {
    require!("clang", "ld.lld");
    let lab = Lab::with(&[]);
    let build_id = kernels(&lab);
    let slide = 0x1a0_0000;
    let [outer, stext] = ["outer", "_stext"].map(|name| lab.symbol("kernel", name).start + slide);
    let end = outer.max(stext) + 0x100;
    lab.write("kallsyms", format!("0 A percpu\n{outer:x} t __alias\n{outer:x} t outer\n{stext:x} T _stext\n{end:x} T _etext\n"));
    lab.copy("kernel", "right/boot/vmlinux-6.1.0-test");
    lab.copy("other", "wrong/boot/vmlinux-6.1.0-test");
    lab.copy("kernel", "bare/vmlinux");
    for (folder, release, build_id, has_lines) in [
        ("right", "6.1.0-test", Some(&build_id), true),
        ("wrong", "6.1.0-test", Some(&build_id), false),
        ("bare", "6.1.0-test", None, true),
        ("bare", "6.1.0", None, false),
    ] {
        let files = Files::direct().with_debug_dirs(vec![lab.path(folder)]);
        let kernel = Kernel::new(&files, release, Some(&lab.path("kallsyms")));
        let (name, range, build_id) = ("kernel".into(), LINKED_AT..u64::MAX, build_id.cloned());
        let code = kernel.code(LoadedImage { name, path: None, is_module: false, range, build_id });
        assert_eq!(function(&code, outer + 1), Some(("outer".into(), outer)));
        assert_eq!(function(&code, end + 1), None);
        assert_eq!(
            describe(&code.lookup(outer, Detail::Lines)) == OUTER_LINES,
            has_lines,
            "{folder}"
        );
        assert_eq!(files.take_warnings().is_empty(), has_lines, "{folder}");
    }
}

#[test]
fn a_linux_module_is_looked_up_by_symbol_and_offset() {
    require!("clang", "ld.lld");
    let lab = Lab::with(&[("m.s", LAYOUT)]);
    lab.run(&format!("{CLANG} m.s"));
    lab.run("ld.lld -r --build-id m.o -o m.ko");
    let second = MODULE_AT + 0x5000;
    lab.write("kallsyms", format!("{second:x} t second\t[m]\n{MODULE_AT:x} t first\t[m]\n"));
    let kernel = Kernel::new(&Files::direct(), "6.1.0-test", Some(&lab.path("kallsyms")));
    let module = code(
        &kernel,
        &lab,
        "m.ko",
        MODULE_AT..second + 2,
        lab.open("m.ko").build_id().map(Vec::from),
    );
    assert_eq!(describe(&module.lookup(second + 1, Detail::Lines)), ["second m.s:12"]);
    let unlisted = code(&kernel, &lab, "n.ko", second + 0x1000..second + 0x2000, None);
    assert_eq!(function(&unlisted, second + 0x1000), None);
}

#[test]
fn hidden_kallsyms_addresses_are_explained() {
    let (lab, files) = (Lab::with(&[("kallsyms", "0000000000000000 T _stext\n")]), Files::direct());
    let kernel = Kernel::new(&files, "6.1.0-test", Some(&lab.path("kallsyms")));
    assert_eq!(function(&code(&kernel, &lab, "vmlinux", 0..u64::MAX, None), LINKED_AT), None);
    assert!(files.take_warnings()[0].contains("kptr_restrict"));
}

#[test]
fn a_system_call_is_not_named_after_one_kind_of_process() {
    for (aliases, expected) in [
        (["__ia32_sys_getpid", "__do_sys_getpid", "__x64_sys_getpid"], "__do_sys_getpid"),
        (["__x64_sys_pause", "__ia32_sys_pause", "__do_sys_pause"], "__do_sys_pause"),
        (["__ia32_sys_ni", "__x32_sys_ni", "__x64_sys_ni"], "__x64_sys_ni"),
    ] {
        let list = aliases.map(|name| format!("{LINKED_AT:x} T {name}\n")).concat();
        let lab = Lab::with(&[("kallsyms", &list)]);
        let kernel = Kernel::new(&Files::direct(), "6.1.0-test", Some(&lab.path("kallsyms")));
        let code = code(&kernel, &lab, "vmlinux", 0..u64::MAX, None);
        assert_eq!(function(&code, LINKED_AT + 1), Some((expected.into(), LINKED_AT)));
    }
}
