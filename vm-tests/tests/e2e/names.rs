//! Right names, or none.

use crate::chain::{self, CALLS, SOURCE, line_of};
use sample_vm_tests::{Case, Recording, Stack, Stacks, fixture};
use std::{collections::BTreeSet, fs};

fn spinner(case: &Case, program: &str, arguments: &[&str]) -> Stacks {
    case.stacks_of(&case.start(program, arguments).spinning(), 30)
}

#[test]
fn inlined_functions_are_frames_with_their_own_lines() {
    let case = Case::new();
    let program = chain::start(&case, &fixture!("chain"), &["spin", "inline"]);
    let recording = case.record(&["-n", "30", "-p", &program.pid()]);
    let folded = recording.folded();
    let calls = [&CALLS[..], &["inlined_once", "inlined_twice", "spin"]].concat();
    let stacks = recording.stacks();
    assert_eq!(folded.count(&calls), stacks.total(), "{folded:?}");

    let lines = ["inlined_twice", "inlined_once", "inlining"].map(|mark| line_of(SOURCE, mark));
    stacks.assert_all("a line for each", |stack| {
        let source = stack.frame("inner").map_or(&[][..], |frame| &frame.source);
        source.iter().map(|level| level.line).eq(lines)
            && source
                .iter()
                .all(|level| level.file.as_ref().is_some_and(|f| f.ends_with("chain.c")))
    });
}

#[test]
fn a_function_without_a_name_does_not_take_its_neighbours() {
    let case = Case::new();
    for neighbour in ["sized", "sizeless"] {
        let program = case.start(&fixture!("gap"), &[neighbour]).spinning();
        let recording = case.record(&["-n", "30", "-p", &program.pid()]);
        let name = format!("libgap.so+{:#x}", program.fact("start"));
        recording.stacks().assert_all(&name, |stack| {
            stack.is_whole() && stack.ends_with(&["library_main", &name])
        });
        let report = recording.report(&[]);
        assert!(!report.stdout.contains("_export"), "{}", report.stdout);
        let said = format!("{}{}", recording.output.stderr, report.stderr);
        assert!(
            said.to_lowercase().contains("debug"),
            "nothing says where names would come from: {said}"
        );
    }
}

#[test]
fn each_symbol_is_demangled_by_its_own_rules() {
    let names = [
        "main",
        "store::Table<K>::scan",
        "store::open",
        "store::index::lookup",
        "store::flush",
        "(anonymous namespace)::pick<int>",
        "shelf::sort",
        "_Rx",
    ];
    let stacks = spinner(&Case::new(), &fixture!("mangled"), &[]);
    stacks.assert_all("demangled", |stack| ends_with_bare_names(stack, &names));
}

/// C++ names may come with or without their parameters and return type.
fn ends_with_bare_names(stack: &Stack, names: &[&str]) -> bool {
    let bare = stack.names().into_iter().map(|name| {
        let name = name.strip_prefix("void ").unwrap_or(name);
        name.strip_suffix("()").or(name.strip_suffix("(int)")).unwrap_or(name)
    });
    bare.collect::<Vec<_>>().ends_with(names)
}

#[test]
fn a_compilers_cxx_names_are_demangled() {
    let names = ["main", "shop::Till::ring", "(anonymous namespace)::churn<long>"];
    let case = Case::new();
    let program = case.start(&fixture!("template"), &[]).spinning();
    let recording = case.record(&["-n", "30", "-p", &program.pid()]);
    recording.stacks().assert_all("demangled", |stack| ends_with_bare_names(stack, &names));
    let folded = recording.report(&["--format", "folded"]).stdout;
    assert!(folded.contains(names[2]) && !folded.contains("_ZN"), "{folded}");
}

#[test]
fn a_compilers_v0_rust_names_are_demangled() {
    let stacks = spinner(&Case::new(), &fixture!("chain-rust-v0"), &["spin"]);
    let calls = ["chain::main", "chain::outer", "chain::middle", "chain::inner", "chain::spin"];
    stacks.assert_all("demangled", |stack| {
        stack.ends_with(&calls) && stack.names().iter().all(|name| !name.starts_with("_R"))
    });
}

fn check_go(name: &str) {
    let case = Case::new();
    let stacks = case.stacks_of(&case.start(&fixture!(name), &[]).spinning(), 100);
    stacks.assert_never("nearby_export");
    let calls = ["runtime.main", "main.main", "main.outer", "main.middle", "main.spin"];
    // The runtime has threads of its own, and interrupts this one to preempt it.
    let spinning = stacks.only(|stack| stack.ends_with(&["main.spin"]));
    spinning.assert_all("the true chain", |stack| stack.is_whole() && stack.ends_with(&calls));
}

#[test]
fn go_programs_have_whole_stacks() {
    check_go("chain-go");
}

#[test]
fn stripped_go_programs_are_named_from_their_own_table() {
    check_go("go-stripped");
}

#[test]
fn stripped_cgo_programs_never_borrow_a_c_name() {
    check_go("cgo-stripped");
}

fn record_jit(case: &Case, program: &str, arguments: &[&str]) -> Recording {
    let recording = case.record(&[&["--", program], arguments].concat());
    let maps = recording.output.stdout.lines().filter_map(|line| line.strip_prefix("map="));
    for map in maps.collect::<BTreeSet<_>>() {
        fs::remove_file(map).unwrap();
    }
    recording
}

/// The samples in generated code, which the fixture maps at one address.
fn generated(stacks: &Stacks) -> Stacks {
    stacks.only(|stack| {
        stack.user.last().is_some_and(|leaf| leaf.address.starts_with("0x2000000000"))
    })
}

#[test]
fn good_lines_of_a_perf_map_name_code_and_bad_ones_are_counted() {
    let case = Case::new();
    let recording = record_jit(&case, &fixture!("jit"), &["untidy"]);
    let stacks = generated(&recording.stacks());
    for (caller, name) in [
        ("call_prefixed", "prefixed"),
        ("call_spaced", "JS:*a name with spaces"),
        ("call_reused", "recompiled"),
    ] {
        let called = stacks.only(|stack| stack.has(&[caller]));
        called.assert_all(name, |stack| stack.ends_with(&[name]));
        called.assert_share(90, name, |stack| stack.ends_with(&["main", caller, "run_slot", name]));
    }
    let unfinished = stacks.only(|stack| stack.has(&["call_unfinished"]));
    unfinished.assert_all("no name", |stack| stack.user.last().unwrap().symbol.is_none());
    let said = &recording.output.stderr;
    let counted = |line: &str| line.contains("/perf-") && line.split(' ').any(|word| word == "2");
    assert!(said.lines().any(counted), "two bad lines are not reported: {said}");
}

#[test]
fn a_perf_map_is_read_afresh_after_exec() {
    let case = Case::new();
    let recording = record_jit(&case, &fixture!("jit"), &["before_exec", "after_exec"]);
    let stacks = generated(&recording.stacks());
    let later = stacks.iter().find(|stack| stack.ends_with(&["after_exec"]));
    let later = later.unwrap_or_else(|| panic!("no after_exec in\n{stacks}")).lifetime;
    let (second, first) =
        (stacks.only(|s| s.lifetime == later), stacks.only(|s| s.lifetime != later));
    second.assert_all("the new map", |stack| stack.ends_with(&["after_exec"]));
    first.assert_never("after_exec");
}
