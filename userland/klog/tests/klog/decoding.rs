//! Lines, calls, variables and doubts, on a toy kernel.

use sample_klog::{CallCheck, Decoder, Frame, Trace, Verdict};

use crate::toy::{Mark, Toy, line_of};

const CHAIN: [&str; 3] = ["after_leaf", "after_middle", "after_outer"];

fn lines(frame: &Frame) -> Vec<(&str, Option<u32>)> {
    frame.source.iter().map(|place| (place.function.as_deref().unwrap_or(""), place.line)).collect()
}

fn calls(trace: &Trace) -> Vec<CallCheck> {
    trace.frames.iter().filter_map(|frame| frame.call).collect()
}

fn value<'a>(frame: &'a Frame, function: &str, name: &str) -> (&'a str, &'a str) {
    let found = frame.variables.iter().find(|v| v.function == function && v.name == name);
    let variable = found.unwrap_or_else(|| panic!("no {name} in {:?}", frame.variables));
    (variable.type_name.as_deref().unwrap(), variable.value.as_deref().unwrap_or("unavailable"))
}

#[track_caller]
fn assert_chain(trace: &Trace) {
    let inner = [("wrapper", line_of("after_leaf")), ("middle", line_of("void middle"))];
    assert_eq!(lines(&trace.frames[0]), inner);
    assert_eq!(lines(&trace.frames[2]), [("root", line_of("after_outer"))]);
    assert_eq!(trace.warnings, [""; 0]);
}

#[track_caller]
fn assert_warns(trace: &Trace, words: &str) {
    assert!(trace.warnings.iter().any(|warning| warning.contains(words)), "{:?}", trace.warnings);
}

/// The pc's line and the four argument registers, as each kernel prints them.
#[test]
fn every_architecture_has_lines_and_variables() {
    let table = [
        ("x86_64-linux-gnu", "RIP: 0010:{pc}\nRDX: {2} RSI: {1} RDI: {0}\nRCX: {3}"),
        ("aarch64-linux-gnu", "pc : {pc}\nx3 : {3}\nx2 : {2} x1 : {1} x0 : {0}"),
        ("armv7-linux-gnueabi", "PC is at {pc}\nr3 : {3}  r2 : {2}  r1 : {1}  r0 : {0}"),
        (
            "powerpc64le-linux-gnu",
            "NIP [c000000000001000] {pc}\nGPR00: {1} {1} {1} {0}\nGPR04: {1} {2} {3} {0}",
        ),
        (
            "s390x-linux-gnu",
            "Krnl PSW : 0704e00180000000 0000000000101000 ({pc})\nKrnl GPRS: {3} {3} {0} {1}\n {2} {3} {0} {0}",
        ),
        (
            "riscv64-linux-gnu",
            "epc : {pc}\n s1 : {3} a0 : {0} a1 : {1}\n a2 : {2} a3 : {3} a4 : {0}",
        ),
        ("mips-linux-gnu", "$ 4   : {0} {1} {2} {3}\nepc   : 80001000 {pc}"),
        ("loongarch64-linux-gnu", "a0 {0} a1 {1} a2 {2} a3 {3}\n  ERA: 9000000000200004 {pc}"),
    ];
    for (triple, dump) in table {
        let Some(toy) = Toy::build(triple, &[]) else { return };
        assert_chain(&toy.decode(&toy.call_trace(&CHAIN)));

        let (digits, minus_two) = if triple.contains("64") || triple.contains("s390") {
            (16, u64::MAX - 1)
        } else {
            (8, 0xffff_fffe)
        };
        let mut log = dump.replace("{pc}", &toy.linux("stop")) + "\n";
        for (index, value) in [0xc0de_0000, minus_two, 1, 1000].into_iter().enumerate() {
            log = log.replace(&format!("{{{index}}}"), &format!("{value:0digits$x}"));
        }
        let frame = &toy.decode(&log).frames[0];
        assert_eq!(
            value(frame, "stopped", "request"),
            ("const struct request *", "0xc0de0000"),
            "{triple}"
        );
        assert_eq!(value(frame, "stopped", "count"), ("int", "-2"), "{triple}");
        assert_eq!(value(frame, "stopped", "mode"), ("enum mode", "WRITING"), "{triple}");
        assert_eq!(value(frame, "store", "value"), ("long", "1000 (0x3e8)"), "{triple}");
        assert_eq!(
            value(frame, "stopped", "in_memory"),
            ("volatile long", "unavailable"),
            "{triple}"
        );
    }
}

#[test]
fn i386_has_lines_and_variables() {
    let Some(toy) = Toy::build("i386-linux-gnu", &["-mregparm=3"]) else { return };
    assert_chain(&toy.decode(&toy.call_trace(&CHAIN)));
    let log = format!(
        "EIP: {}\nEAX: c0de0000 EBX: 00000000 ECX: 00000001 EDX: fffffffe\n",
        toy.linux("stop")
    );
    assert_eq!(value(&toy.decode(&log).frames[0], "stopped", "count").1, "-2");
}

#[test]
fn a_register_that_the_log_lacks_is_no_guess() {
    let Some(toy) = Toy::amd64() else { return };
    let frame =
        &toy.decode(&format!("RIP: 0010:{}\nRSI: 0000000000000007\n", toy.linux("stop"))).frames[0];
    assert_eq!(value(frame, "stopped", "count").1, "7");
    assert_eq!(value(frame, "stopped", "request").1, "unavailable");
}

#[test]
fn only_a_return_address_steps_back() {
    let Some(toy) = Toy::amd64() else { return };
    let Mark { offset, size, .. } = toy.place("after_leaf");
    let interrupted = toy.decode(&format!("RIP: 0010:middle+{offset:#x}/{size:#x}\n"));
    assert_eq!(lines(&interrupted.frames[0]), [("middle", line_of("void middle"))]);
    assert_chain(&toy.decode(&toy.call_trace(&CHAIN)));
}

#[test]
fn freebsd_callers_are_found_on_each_architecture_and_at_any_load_address() {
    let table = [
        ("x86_64", 0),
        ("i386", 0),
        ("armv7", 0),
        ("aarch64", 4),
        ("riscv64", 4),
        ("powerpc64le", 4),
    ];
    for (arch, bias) in table {
        let Some(toy) = Toy::build(&format!("{arch}-unknown-freebsd15"), &["-gdwarf-4"]) else {
            return;
        };
        let line = |(index, mark): (usize, &&str)| {
            let Mark { function, offset, address, .. } = toy.place(mark);
            // The second frame has no name in the log, and must get it from its address.
            let name = if index == 1 {
                "??+0".to_owned()
            } else {
                format!("{function}+{:#x}", offset - bias)
            };
            format!("#{index} {:#x} at {name}\n", address - bias + 0xc000_0000)
        };
        let trace = toy.decode(&CHAIN.iter().enumerate().map(line).collect::<String>());
        assert_chain(&trace);
        assert_eq!(trace.frames[1].symbol.as_deref(), Some("outer"), "{arch}");
        assert!(!calls(&trace).contains(&CallCheck::Impossible), "{arch}");
    }
}

#[test]
fn an_arm64_trap_header_is_stitched_into_the_list() {
    let Some(toy) = Toy::build("aarch64-unknown-freebsd15", &[]) else { return };
    let slide = 0xffff_0000_0000_0000;
    let (stop, caller) = (toy.place("stop"), toy.place("after_outer"));
    let log = format!(
        "Fatal data abort:\n  x1: 0x0000000000000009\n elr: {:#x}\npanic: vm_fault failed\nKDB: stack backtrace:\n\
         #0 0xffff000000000018 at handle_el1h_sync+0x18\n#1 {:#x} at root+{:#x}\n",
        stop.address + slide,
        caller.address + slide - 4,
        caller.offset - 4
    );
    let trace = toy.decode(&log);
    assert_eq!(
        (trace.frames[1].symbol.as_deref(), trace.frames[1].interrupted),
        (Some("stopped"), true)
    );
    assert_eq!(value(&trace.frames[1], "stopped", "count").1, "9");
}

#[test]
fn each_call_gets_its_verdict() {
    for flags in [&["-gdwarf-5"][..], &["-gdwarf-4"], &["-mretpoline"]] {
        let Some(toy) = Toy::build("x86_64-linux-gnu", flags) else { return };
        let check = |marks: &[&str]| toy.decode(&toy.call_trace(marks));
        assert_eq!(calls(&check(&CHAIN)), [CallCheck::Confirmed; 2]);
        assert_eq!(
            calls(&check(&["after_leaf", "after_pointer"])),
            [CallCheck::Indirect],
            "{flags:?}"
        );

        let log =
            format!("RIP: 0010:{}\n{}", toy.linux("in_leaf"), toy.call_trace(&["after_jumper"]));
        let jump = &toy.decode(&log).frames[1];
        assert_eq!(
            (jump.call, jump.via.as_slice()),
            (Some(CallCheck::TailCalls), &["jumper".to_owned()][..])
        );

        let swapped = check(&["after_leaf", "after_outer", "after_middle"]);
        assert_eq!(calls(&swapped), [CallCheck::Impossible; 2]);
        assert_warns(&swapped, "calls outer, which does not lead to middle");
    }
}

#[test]
fn guesses_are_judged_by_their_calls() {
    let Some(toy) = Toy::amd64() else { return };
    let verdicts = |marks: &[&str]| -> Vec<_> {
        let frames = toy.decode(&toy.call_trace(marks)).frames;
        frames.iter().filter(|frame| !frame.reliable).map(|frame| frame.verdict).collect()
    };
    let (stale, plausible) = (Some(Verdict::Stale), Some(Verdict::Plausible));
    assert_eq!(verdicts(&["after_leaf", "?after_pointer", "after_middle"]), [stale]);
    assert_eq!(
        verdicts(&["after_leaf", "?after_other_leaf", "?after_middle", "after_pointer"]),
        [stale, plausible]
    );
    assert_eq!(
        verdicts(&["?after_leaf", "?after_middle", "?after_outer"]),
        [None, plausible, plausible]
    );
}

#[test]
fn static_functions_of_one_name_are_told_apart_by_their_callers() {
    let Some(toy) = Toy::amd64() else { return };
    assert_eq!(toy.linux("after_first_twins_call"), toy.linux("after_second_twins_call"));
    for (caller, file) in [("after_first_twin", "main.c"), ("after_second_twin", "leaves.c")] {
        let trace = toy.decode(&toy.call_trace(&["after_first_twins_call", caller]));
        assert!(trace.frames[0].source[0].file.as_ref().unwrap().ends_with(file), "{trace:?}");
    }
    let alone = toy.decode(&toy.call_trace(&["after_first_twins_call"]));
    assert_eq!(alone.frames[0].source, []);
    assert_warns(&alone, "several functions fit twin+");
}

#[test]
fn static_functions_of_one_name_are_told_apart_by_their_size() {
    let Some(toy) = Toy::build("x86_64-linux-gnu", &["-DLONGER_TWIN"]) else { return };
    for (mark, file) in
        [("after_first_twins_call", "main.c"), ("after_second_twins_call", "leaves.c")]
    {
        let trace = toy.decode(&toy.call_trace(&[mark]));
        assert!(trace.frames[0].source[0].file.as_ref().unwrap().ends_with(file), "{trace:?}");
    }
}

#[test]
fn modules_are_found_with_or_without_their_name() {
    let Some(toy) = Toy::amd64() else { return };
    let marks = ["module_after_leaf", "module_after_work"];
    let row = marks.map(|mark| toy.linux(mark).split('/').next().unwrap().to_owned()).join(" ");
    for log in [toy.call_trace(&marks), format!("  7 100007 init - {row}\n")] {
        let trace = toy.decode(&log);
        assert_eq!(lines(&trace.frames[1]), [("module_start", line_of("module_after_work"))]);
        assert_eq!(
            (trace.frames[1].module.as_deref(), calls(&trace)),
            (Some("toy_module"), vec![CallCheck::Confirmed])
        );
    }
    assert_warns(&toy.decode("Call Trace:\n f+0x1/0x9 [absent]\n"), "module absent is not found");
}

#[test]
fn the_files_of_another_kernel_are_called_so() {
    let banner = r#"-DBANNER="Linux version 6.1.0-toy (a@b) (cc) #1 SMP\n""#;
    let Some(toy) = Toy::build("x86_64-linux-gnu", &[banner]) else { return };
    let list = toy.call_trace(&CHAIN);
    let under = |version: &str| {
        toy.decode(&format!("CPU: 0 PID: 1 Comm: init Not tainted {version}\n{list}"))
    };
    assert_chain(&under("6.1.0-toy #1"));
    assert_warns(&under("6.1.0-toy #2"), "it is from version 6.1.0-toy #2");
    assert_warns(&under(&format!("6.1.0-toy #1 {}", "ab".repeat(20))), "it has build id abab");

    let resized = toy.decode("Call Trace:\n outer+0x6/0x200\n");
    assert_eq!(resized.frames[0].source, []);
    assert_warns(&resized, "another size at outer+0x6");
    assert_warns(&toy.decode("Call Trace:\n absent+0x6/0x20\n"), "no symbol for absent+0x6");
    assert_warns(&toy.decode("pc : outer+0x4/0x10\n"), "it is from arm64");
    assert_warns(&toy.decode("#0 0xffffffff80000006 at outer+0x6\n"), "is a Linux kernel");
}

#[test]
fn offsets_that_follow_no_call_are_from_another_kernel() {
    let Some(toy) = Toy::amd64() else { return };
    let trace = toy.decode("  7 100007 init - middle+0x2 outer+0x2 root+0x2 bystander+0x2\n");
    assert_warns(&trace, "no call where the callers return to");
}

#[test]
fn a_file_that_is_no_kernel_is_refused() {
    let error = Decoder::open(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml").as_ref(), &[])
        .err()
        .unwrap();
    assert!(error.to_string().contains("must be an ELF file"), "{error}");
}
