//! Debug information that is compressed, elsewhere, another build's, odd or damaged.

use crate::chain::{self, has_lines, is_spinning, line_of};
use object::{Object, ObjectSection};
use sample_vm_tests::{Case, Stack, Stacks, fixture};
use std::{fs, ops::Range};

const ODD: &str = include_str!("../../fixtures/programs/odd.c");
const ODD_UNIT: &str = include_str!("../../fixtures/programs/odd_unit.c");

fn spinner(case: &Case, program: &str, options: &[&str]) -> Stacks {
    let program = chain::start(case, program, &["spin"]);
    case.record(&[&["-n", "20", "-p", &program.pid()], options].concat()).stacks()
}

fn is_named_with_lines(stack: &Stack) -> bool {
    is_spinning(stack) && has_lines(stack)
}

fn is_named_without_lines(stack: &Stack) -> bool {
    is_spinning(stack) && stack.line("middle").is_none()
}

#[test]
fn compressed_debug_sections_give_the_same_lines() {
    let case = Case::new();
    for name in ["chain", "chain-zlib", "chain-zstd"] {
        spinner(&case, &fixture!(name), &[]).assert_all(name, is_named_with_lines);
    }
}

#[test]
fn a_debuglink_passes_over_files_with_the_wrong_checksum() {
    let (right, wrong) = (fixture!("right.debug"), fixture!("wrong.debug"));
    let case = Case::new();
    let program = case.install(&fixture!("linked"), "bin/linked");
    spinner(&case, &program, &[]).assert_all("a missing file", is_named_without_lines);

    case.install(&wrong, "bin/right.debug");
    spinner(&case, &program, &[]).assert_all("another build's file", is_named_without_lines);

    case.install(&wrong, "bin/.debug/right.debug");
    case.install(&right, &format!("debug/{}", case.path("bin/right.debug")));
    let stacks = spinner(&case, &program, &["--debug-dir", &case.path("debug")]);
    stacks.assert_all("the third candidate", is_named_with_lines);
}

#[test]
fn a_debuglink_to_the_binarys_own_name_does_not_end_the_search() {
    let case = Case::new();
    let program = case.install(&fixture!("linked"), "right.debug");
    spinner(&case, &program, &[]).assert_all("only itself", is_named_without_lines);
    case.install(&fixture!("right.debug"), ".debug/right.debug");
    spinner(&case, &program, &[]).assert_all("itself, then the file", is_named_with_lines);
}

#[test]
fn a_debug_file_with_the_wrong_build_id_is_passed_over() {
    let program = fixture!("stripped-id");
    let case = Case::new();
    let by_id = format!(".build-id/11/{}.debug", "11".repeat(19));
    case.install(&fixture!("wrong-id.debug"), &format!("first/{by_id}"));
    case.install(&fixture!("right-id.debug"), &format!("second/{by_id}"));
    let folders = ["--debug-dir", "first", "--debug-dir", "second"];

    spinner(&case, &program, &folders[..2]).assert_all("offsets", |stack| {
        let own = stack.user.iter().filter(|frame| frame.image.as_ref() == Some(&program));
        stack.is_whole() && own.filter(|frame| frame.symbol.is_none()).count() >= 5
    });
    spinner(&case, &program, &folders).assert_all("the second file", is_named_with_lines);
}

fn is_odd_chain(stack: &Stack) -> bool {
    let through = |twin| chain::is_true(stack, &["main", twin, "other_unit", "spin"]);
    let source = stack.user.iter().flat_map(|frame| &frame.source);
    let mut functions = source.filter_map(|level| level.function.as_deref());
    (through("twin_a") || through("twin_b")) && !functions.any(|name| name.contains("discarded"))
}

#[test]
fn discarded_and_folded_functions_do_not_mislead() {
    let case = Case::new();
    for name in ["odd-gc", "odd-icf"] {
        let program = case.start(&fixture!(name), &[]).spinning();
        assert!(name != "odd-icf" || program.fact("folded") == 1, "the linker folded nothing");
        case.stacks_of(&program, 20).assert_all(name, |stack| {
            is_odd_chain(stack)
                && ["main", "spin"].iter().all(|name| stack.line(name) == line_of(ODD, name))
                && stack.line("other_unit") == line_of(ODD_UNIT, "other_unit")
        });
    }
}

fn section(elf: &[u8], name: &str) -> Range<usize> {
    let file = object::File::parse(elf).unwrap();
    let (start, size) = file.section_by_name(name).expect(name).file_range().unwrap();
    start as usize..(start + size) as usize
}

/// A copy of a program, changed by `damage`.
fn damaged(case: &Case, program: &str, name: &str, damage: impl FnOnce(&mut [u8])) -> String {
    let path = case.install(program, name);
    let mut bytes = fs::read(&path).unwrap();
    damage(&mut bytes);
    fs::write(&path, bytes).unwrap();
    path
}

#[test]
fn a_damaged_line_program_costs_only_its_own_lines() {
    let case = Case::new();
    let program = damaged(&case, &fixture!("odd-gc"), "odd", |elf| {
        // Each unit's program begins with its length. The longest is that of odd.c.
        let mut rest = section(elf, ".debug_line");
        let mut units = Vec::new();
        while !rest.is_empty() {
            let length = u32::from_le_bytes(elf[rest.start..][..4].try_into().unwrap()) as usize;
            units.push(rest.start..rest.start + 4 + length);
            rest.start += 4 + length;
        }
        let largest = units.into_iter().max_by_key(Range::len).unwrap();
        elf[largest][4..].fill(0xff);
    });
    let stacks = case.stacks_of(&case.start(&program, &[]).spinning(), 20);
    stacks.assert_all("all names, and the other unit's lines", |stack| {
        is_odd_chain(stack)
            && stack.line("spin").is_none()
            && stack.line("other_unit") == line_of(ODD_UNIT, "other_unit")
    });
}

#[test]
fn a_damaged_file_costs_only_its_own_names() {
    let program = fixture!("chain");
    let case = Case::new();
    let scramble = |bytes: &mut [u8]| {
        bytes.iter_mut().zip(0u32..).for_each(|(byte, at)| *byte ^= (at * at / 3 + 0x5a) as u8);
    };
    let mut programs = Vec::new();
    for name in [".debug_info", ".debug_abbrev", ".debug_aranges", ".symtab", ".eh_frame_hdr"] {
        if object::File::parse(&*fs::read(&program).unwrap())
            .unwrap()
            .section_by_name(name)
            .is_some()
        {
            programs.push(damaged(&case, &program, &name[1..], |elf| {
                let range = section(elf, name);
                scramble(&mut elf[range]);
            }));
        }
    }
    // The offset of the section headers, which a program does not need in order to run.
    programs.push(damaged(&case, &program, "headers", |elf| elf[0x28..0x30].fill(0x7f)));
    programs.push(program);

    let running: Vec<_> =
        programs.iter().map(|path| chain::start(&case, path, &["sleep"])).collect();
    let pids: Vec<_> = running.iter().map(|program| format!("-p{}", program.id())).collect();
    let pids: Vec<_> = pids.iter().map(String::as_str).collect();
    let stacks = case.record(&[&["-n", "20"], &pids[..]].concat()).stacks();

    let calls = [&chain::CALLS[..], &["doze"]].concat();
    for (path, program) in programs.iter().zip(&running) {
        stacks.only(|stack| stack.pid == program.id()).assert_all(path, |stack| {
            let own = stack.user.iter().filter(|frame| frame.image.as_ref() == Some(path));
            let mut truth = calls.iter().rev().chain(&["_start"]);
            let none_wrong = own.rev().all(|frame| {
                truth.next().is_some_and(|name| frame.symbol.as_ref().is_none_or(|is| is == name))
            });
            let intact = path == programs.last().unwrap();
            none_wrong
                && stack.names().iter().any(|name| name.contains("nanosleep"))
                && (!intact || chain::is_true(stack, &calls))
        });
    }
}
