//! The faulting instruction and its operand: on real faults of a program, and on the toy kernel.

use std::fs;
use std::process::Command;

use object::{Object, ObjectSymbol};
use sample_klog::{Decoder, Instruction, Trace};

use crate::parse;
use crate::toy::{self, Toy};

/// What no debug file can settle: one address has several names, or none.
const UNSETTLED: [&str; 3] = ["fault_union", "fault_shared_bits", "fault_cast"];

/// tests/kernel/faulting.c, which stands for a kernel, and its log.
struct Faulting {
    folder: tempfile::TempDir,
    log: String,
}

impl Faulting {
    fn run(compiler: &str, flags: &[&str]) -> Option<Self> {
        if !cfg!(target_os = "linux") {
            return toy::skip("Linux");
        }
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("kernel");
        let mut build = toy::tool(compiler)?;
        build.args(["-g", "-O2", "-fno-pie", "-no-pie", "-mgeneral-regs-only"]).args(flags);
        toy::run(build.arg(toy::sources().join("faulting.c")).arg("-o").arg(&program));
        let output = String::from_utf8(Command::new(&program).output().unwrap().stdout).unwrap();
        let bytes = fs::read(&program).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let name_pc = |line: &str| {
            let Some((start, pc)) = line.split_once('@') else { return format!("{line}\n") };
            let pc = u64::from_str_radix(pc, 16).unwrap();
            let symbol =
                file.symbols().find(|it| pc.wrapping_sub(it.address()) < it.size()).unwrap();
            format!(
                "{start}{}+{:#x}/{:#x}\n",
                symbol.name().unwrap(),
                pc - symbol.address(),
                symbol.size()
            )
        };
        Some(Self { log: output.lines().map(name_pc).collect(), folder })
    }

    fn decode(&self, log: &str) -> Vec<Trace> {
        let (decoder, mut traces) = (Decoder::open(self.folder.path(), &[]).unwrap(), parse(log));
        traces.iter_mut().for_each(|trace| decoder.decode(trace));
        traces
    }
}

/// Checks that no answer is wrong, and gives the faults that have none.
fn unnamed(traces: &[Trace]) -> Vec<String> {
    let source = fs::read_to_string(toy::sources().join("faults.h")).unwrap();
    let planted = Vec::from_iter(source.lines().filter_map(|line| line.strip_prefix("FAULT(")));
    assert_eq!(traces.len(), planted.len());
    let mut unnamed = Vec::new();
    for (trace, line) in traces.iter().zip(planted) {
        let [_, truths, rest] = line.splitn(3, '"').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        assert_eq!(trace.warnings, [""; 0], "{line}");
        let instruction = trace.diagnosis.instruction.as_ref().expect(line);
        let Some(expression) = &instruction.expression else {
            unnamed.extend(trace.frames[0].symbol.clone());
            continue;
        };
        assert!(truths.split(" or ").any(|truth| truth == expression), "{instruction:?} in {line}");
        let value = format!("{:#x}", instruction.pointer_value.unwrap());
        let mut values = rest.split(')').next().unwrap().split(' ');
        assert!(values.any(|truth| truth == value), "{instruction:?} in {line}");
    }
    unnamed
}

#[test]
fn planted_faults_are_named_and_none_wrongly() {
    let builds = [
        ("clang", &[][..]),
        ("clang", &["-gdwarf-4", "-fno-omit-frame-pointer"]),
        ("clang", &["-O0"]),
        ("gcc", &[]),
        ("gcc", &["-gdwarf-4", "-Os"]),
    ];
    for (compiler, flags) in builds {
        let Some(faulting) = Faulting::run(compiler, flags) else { return };
        let unnamed = unnamed(&faulting.decode(&faulting.log));
        assert!(UNSETTLED.iter().all(|name| unnamed.contains(&name.to_string())), "{unnamed:?}");
        // How a compiler computes an address decides on a few more.
        assert!(unnamed.len() <= UNSETTLED.len() + 3, "{compiler} {flags:?}: {unnamed:?}");
    }
}

#[test]
fn the_summary_has_the_member_and_its_pointer() {
    let Some(faulting) = Faulting::run("clang", &[]) else { return };
    let traces = faulting.decode(&faulting.log);
    let summary = |name: &str| {
        let trace = traces.iter().find(|it| it.diagnosis.function.as_deref() == Some(name));
        trace.unwrap().diagnosis.summary.rsplit_once("): ").unwrap().1
    };
    assert_eq!(summary("fault_chain"), "`port->parent->flags`, where `port->parent` is NULL");
    assert_eq!(summary("fault_union"), "through `port`, which is NULL");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn code_bytes_tell_another_build_from_a_patched_kernel() {
    let Some(faulting) = Faulting::run("clang", &[]) else { return };
    let first = faulting.log.split_inclusive("]---\n").next().unwrap();
    let with = |from: &str, to: &str| {
        assert!(first.contains(from), "{first}");
        faulting.decode(&first.replace(from, to)).remove(0)
    };
    // The member has moved, and the function has kept its size.
    let moved = with("<48> 63 47 18", "<48> 63 47 20");
    assert!(moved.warnings[0].contains("its Code: line has other instructions"), "{moved:?}");
    assert_eq!(moved.diagnosis.instruction, None);
    // Linux turns returns into jumps and back.
    let patched = with("<48> 63 47 18 c3", "<48> 63 47 18 e9");
    assert_eq!(patched.warnings, [""; 0]);
    assert_eq!(patched.diagnosis.instruction.unwrap().expression.unwrap(), "port->flags");
}

fn toy_fault(toy: &Toy, header: &str) -> Option<Instruction> {
    let toy::Mark { function, offset, address, .. } = toy.place("before_load");
    let log = header.replace("{linux}", &toy.linux("before_load"));
    let log = log.replace("{freebsd}", &format!("{function}+{offset:#x}"));
    toy.decode(&log.replace("{pc}", &format!("{address:#x}"))).diagnosis.instruction
}

#[test]
fn arm64_has_the_member_if_the_registers_give_the_address() {
    let Some(toy) = Toy::build("aarch64-linux-gnu", &[]) else { return };
    let header = "Unable to handle kernel NULL pointer dereference at virtual address 0000000000000008\n\
        pc : {linux}\nx0 : 0000000000000000\n";
    let expected = Instruction {
        text: "ldr x0, [x0, #0x8]".to_owned(),
        expression: Some("pair->second".to_owned()),
        pointer: Some("pair".to_owned()),
        pointer_value: Some(0),
    };
    assert_eq!(toy_fault(&toy, header), Some(expected));
    assert_eq!(toy_fault(&toy, &header.replace("0008", "0010")), None);
}

#[test]
fn an_old_freebsd_header_needs_no_registers() {
    let Some(toy) = Toy::build("x86_64-unknown-freebsd15", &["-fomit-frame-pointer"]) else {
        return;
    };
    let header = "Fatal trap 12: page fault while in kernel mode\nfault virtual address\t= 0x8\n\
        fault code\t\t= supervisor read data, page not present\nKDB: stack backtrace:\n\
        --- trap 0xc, rip = {pc}, rsp = 0x10, rbp = 0x10 ---\nf() at {freebsd}/frame 0x10\n";
    let Instruction { expression, pointer_value, .. } = toy_fault(&toy, header).unwrap();
    assert_eq!((expression.as_deref(), pointer_value), (Some("pair->second"), Some(0)));
    assert_eq!(toy_fault(&toy, &header.replace("read data", "write data")), None);
}
