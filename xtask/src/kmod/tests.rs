//! Each check refuses the smallest object that has its fault, and passes its twin that does not.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::check;
use crate::arch::Arch;
use crate::process::{self, Run};

const DECLARATION: &str = ".section set_modmetadata_set, \"a\"\n.quad 0\n.text\n";

struct Assembler {
    clang: PathBuf,
    dir: TempDir,
}

impl Assembler {
    fn find() -> Option<Assembler> {
        let clang = process::find_for_test(&["clang", "clang-19"])?;
        Some(Assembler { clang, dir: tempfile::tempdir().unwrap() })
    }

    fn object(&self, arch: Arch, text: &str) -> PathBuf {
        let (source, object) = (self.dir.path().join("a.s"), self.dir.path().join("a.o"));
        std::fs::write(&source, text).unwrap();
        let target = format!("--target={}", arch.user_triple());
        Command::new(&self.clang)
            .args([&target, "-c", "-o"])
            .args([&object, &source])
            .run()
            .unwrap();
        object
    }
}

fn function(name: &str, body: &str) -> String {
    format!(".globl {name}\n.type {name}, @function\n{name}: {body}\n.size {name}, . - {name}\n")
}

fn refusal(result: anyhow::Result<()>) -> String {
    result.unwrap_err().to_string()
}

#[test]
fn an_object_must_declare_a_module() {
    let Some(assembler) = Assembler::find() else { return };
    let check = |text| check::joined(Arch::Amd64, &assembler.object(Arch::Amd64, text));
    check(DECLARATION).unwrap();
    assert!(refusal(check("ret")).contains("declares no module"));
}

#[test]
fn a_panic_is_traced_through_core_to_our_function() {
    let Some(assembler) = Assembler::find() else { return };
    for (arch, call) in [(Arch::Amd64, "call"), (Arch::Arm64, "bl")] {
        let check = |handler: &str| {
            let panic = function("_ZN4core9panicking5panicE", &format!("{call} {handler}"));
            let ours = function("sweep", &format!("{call} _ZN4core9panicking5panicE"));
            check::joined(arch, &assembler.object(arch, &[DECLARATION, &panic, &ours].concat()))
        };
        check("printf").unwrap();
        let message = refusal(check("sample_kernel_code_must_not_panic"));
        assert!(message.contains("in sweep, through core::panicking::panic\n"), "{message}");
    }
}

#[test]
fn a_function_needs_a_landing_pad_once_its_address_is_taken() {
    let Some(assembler) = Assembler::find() else { return };
    let check = |body, reference| {
        let text = [DECLARATION, &function("tick", body), reference].concat();
        check::joined(Arch::Arm64, &assembler.object(Arch::Arm64, &text))
    };
    check("ret", "bl tick").unwrap();
    for reference in ["adrp x0, tick", ".data\n.quad tick"] {
        check("bti c; ret", reference).unwrap();
        assert!(refusal(check("ret", reference)).ends_with("no BTI landing pad: {\"tick\"}"));
    }
}

#[test]
fn what_the_amd64_loader_cannot_link_is_refused() {
    let Some(assembler) = Assembler::find() else { return };
    let check = |text| check::loadable(Arch::Amd64, &assembler.object(Arch::Amd64, text));
    check("movq $ticks, %rax; call memcmp").unwrap();
    assert!(refusal(check("movl $ticks, %eax")).contains("lacks relocation types [10]"));
    assert!(refusal(check("movq ticks@GOTPCREL(%rip), %rax")).contains("lacks relocation types"));
    assert!(refusal(check("call bcmp")).contains("calls bcmp"));
}
