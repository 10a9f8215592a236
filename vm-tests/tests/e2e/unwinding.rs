//! Whole user stacks, for programs as people build them.

use crate::chain::{self, CALLS, is_true, line_of};
use sample_vm_tests::{Case, Stack, Stacks, fixture, is_root, measured};

const EDGES_ASSEMBLY: &str = include_str!("../../fixtures/programs/edges.S");

/// At least 99% of the samples have the whole chain, 200 frames deep included.
fn check_whole_chains(name: &str, prefix: &str) {
    let program = fixture!(name);
    let case = Case::alone();
    for (mode, leaf) in [("spin", "spin"), ("sleep", "doze")] {
        for depth in [0, 200] {
            let recursion = ["ping", "pong"].into_iter().cycle().take(depth);
            let calls = CALLS.into_iter().chain(recursion).chain([leaf]);
            let calls: Vec<_> = calls.map(|name| format!("{prefix}{name}")).collect();
            let calls: Vec<_> = calls.iter().map(String::as_str).collect();

            let arguments = [mode, "200"];
            let arguments = if depth == 0 { &arguments[..1] } else { &arguments[..] };
            let running = chain::start(&case, &program, arguments);
            let stacks = case.record(&["-n", "100", "-p", &running.pid()]).json().stacks();
            let what = format!("{name} {}", arguments.join(" "));
            let (whole, outrun) =
                (stacks.count(|it| is_true(it, &calls)), stacks.count(Stack::was_outrun));
            let total = stacks.total();
            measured(&format!("{what}: {whole} of {total} have the true chain, {outrun} outrun"));
            stacks.only(|it| !it.was_outrun()).assert_share(99, &what, |it| is_true(it, &calls));
            // Without root, Linux shows no stack of a thread that waits for a CPU.
            assert!(!is_root() || outrun * 4 <= total, "{stacks}");
        }
    }
}

#[test]
fn c_without_frame_pointers_has_whole_chains() {
    check_whole_chains("chain", "");
}

#[test]
fn rust_without_frame_pointers_has_whole_chains() {
    check_whole_chains("chain-rust", "chain::");
}

#[test]
fn frame_pointers_serve_where_there_are_no_unwind_tables() {
    let program = fixture!("chain-fp");
    let case = Case::new();
    chain::stacks(&case, &program, &["spin"]).assert_share(99, "spinning", chain::is_spinning);
    check_sleeper_that_needs_its_frame_pointer(&chain::stacks(&case, &program, &["sleep"]), &[]);
}

#[test]
fn debug_frame_serves_where_there_is_no_eh_frame() {
    let stacks = chain::stacks(&Case::new(), &fixture!("chain-dbgframe"), &["spin"]);
    stacks.assert_share(99, "the true chain", chain::is_spinning);
}

#[test]
fn a_frame_of_variable_size_is_crossed() {
    let program = fixture!("chain");
    let case = Case::new();
    let calls = [&CALLS[..], &["sized_at_run_time", "spin"]].concat();
    let stacks = chain::stacks(&case, &program, &["spin", "alloca"]);
    stacks.assert_share(99, "spinning", |stack| is_true(stack, &calls));
    let stacks = chain::stacks(&case, &program, &["sleep", "alloca"]);
    check_sleeper_that_needs_its_frame_pointer(&stacks, &["sized_at_run_time"]);
}

/// Linux does not give a sleeper's frame pointer. There the stack may be cut, but never wrong.
fn check_sleeper_that_needs_its_frame_pointer(stacks: &Stacks, below_inner: &[&str]) {
    let calls = [&CALLS[..], below_inner, &["doze"]].concat();
    stacks.assert_all("asleep", |stack| {
        let kept = stack.names().iter().position(|&name| name == "doze").map(|at| at + 1);
        let honest = kept.is_some_and(|kept| calls.ends_with(&stack.names()[..kept]));
        is_true(stack, &calls) || (cfg!(target_os = "linux") && !stack.is_whole() && honest)
    });
}

fn check_callers_of_frameless_code(name: &str) {
    let case = Case::new();
    let program = case.start(&fixture!(name), &[]).spinning();
    let stacks = case.stacks_of(&program, 100);

    let leaves = stacks.only(|stack| stack.ends_with(&["frameless_leaf"]));
    let from = |caller, stack: &Stack| stack.ends_with(&["alternate", caller, "frameless_leaf"]);
    leaves.assert_all("the leaf's caller", |stack| from("left", stack) || from("right", stack));
    leaves.assert_share(10, "calls from the left", |stack| from("left", stack));
    leaves.assert_share(10, "calls from the right", |stack| from("right", stack));

    // Linux may cut a sleeper's stack where it needs a frame pointer, but not before the caller.
    let called_once_by = |calls: [&str; 2], stack: &Stack| {
        let once = stack.names().iter().filter(|&&name| name == calls[1]).count() == 1;
        let may_be_cut = cfg!(target_os = "linux") && name == "leaf-fp";
        once && if stack.is_whole() { stack.has(&calls) } else { may_be_cut }
    };
    let reader = stacks.of_thread(program.fact("reader"));
    reader.assert_all("the caller of read", |stack| called_once_by(["reader", "waiter"], stack));
    let forker = stacks.of_thread(program.fact("fork_loop"));
    let in_vfork = forker.only(|stack| stack.names().iter().any(|name| name.contains("vfork")));
    assert!(in_vfork.total() * 2 > forker.total(), "{forker}");
    in_vfork.assert_all("vfork's caller", |stack| called_once_by(["fork_loop", "forker"], stack));
}

#[test]
fn the_caller_of_a_leaf_or_stub_appears_once() {
    check_callers_of_frameless_code("leaf");
}

#[test]
fn the_caller_of_a_leaf_or_stub_appears_once_without_unwind_tables() {
    check_callers_of_frameless_code("leaf-fp");
}

fn edges(mode: &str) -> Option<Stacks> {
    let case = Case::new();
    let program = case.start(&sample_vm_tests::find_fixture("edges")?, &[mode]);
    let program = if mode == "sleeping-handler" { program.asleep() } else { program.spinning() };
    Some(case.stacks_of(&program, 50))
}

#[test]
fn a_return_address_past_the_end_of_its_caller_names_the_caller() {
    let Some(stacks) = edges("noreturn") else { return };
    stacks.assert_never("bystander");
    stacks.assert_share(99, "the call's function and line", |stack| {
        is_true(stack, &["main", "doomed", "never_returns", "spin"])
            && stack.line("doomed") == line_of(EDGES_ASSEMBLY, "doomed")
    });
}

#[test]
fn a_stop_on_a_first_instruction_is_not_stepped_back() {
    let Some(stacks) = edges("first") else { return };
    stacks.assert_never("predecessor");
    stacks.assert_share(99, "the function and its line", |stack| {
        is_true(stack, &["main", "work", "first_instruction"])
            && stack.line("first_instruction") == line_of(EDGES_ASSEMBLY, "first_instruction")
    });
}

const INTERRUPTED: [&str; 3] = ["main", "work", "first_instruction"];

/// Drops the frames in which the threads library wraps a signal handler on FreeBSD.
fn without_wrappers(stack: &Stack) -> Stack {
    let mut stack = stack.clone();
    stack.user.retain(|frame| !frame.image.as_deref().is_some_and(|path| path.contains("libthr")));
    stack
}

fn check_handler(mode: &str, handlers: &[&str]) {
    let Some(stacks) = edges(mode) else { return };
    let calls = [&INTERRUPTED[..], handlers].concat();
    stacks.assert_never("predecessor");
    stacks.assert_share(99, mode, |stack| is_true(&without_wrappers(stack), &calls));
}

#[test]
fn a_signal_handler_sits_on_what_it_interrupted() {
    check_handler("signal", &["[signal]", "handler", "spin"]);
    check_handler("sleeping-handler", &["[signal]", "handler"]);
}

#[test]
fn nested_signal_handlers_sit_on_each_other() {
    check_handler("nested", &["[signal]", "handler", "spin", "[signal]", "second_handler", "spin"]);
}

#[test]
fn a_signal_handler_sits_on_an_interrupted_system_call() {
    let Some(stacks) = edges("in-syscall") else { return };
    stacks.assert_share(99, "both halves", |stack| {
        stack.is_whole()
            && stack.has(&["main", "signal_self"])
            && without_wrappers(stack).ends_with(&["[signal]", "handler", "spin"])
    });
}

#[test]
fn a_handler_on_another_stack_is_whole_or_marked_incomplete() {
    let Some(stacks) = edges("altstack") else { return };
    let calls = [&INTERRUPTED[..], &["[signal]", "handler", "spin"]].concat();
    stacks.assert_share(99, "nothing invented", |stack| {
        let stack = without_wrappers(stack);
        let kept = stack.names();
        is_true(&stack, &calls) || (!stack.is_whole() && kept.len() >= 3 && calls.ends_with(&kept))
    });
}

#[test]
fn a_walk_from_inside_the_clock_reaches_the_loop() {
    let case = Case::new();
    let stacks = case.stacks_of(&case.start(&fixture!("clock"), &[]).spinning(), 100);
    stacks.assert_share(99, "the loop", |stack| {
        stack.is_whole() && stack.has(&["main", "clock_loop"]) && stack.names()[0] == "_start"
    });
    let reader = if cfg!(target_os = "linux") { "[vdso]" } else { "/lib/lib" };
    stacks.assert_share(25, reader, |stack| {
        let leaf = stack.user.last().and_then(|frame| frame.image.as_deref());
        leaf.is_some_and(|image| image.contains(reader))
    });
}

#[test]
fn a_stack_deeper_than_the_copy_sits_under_one_truncated_root() {
    let program = fixture!("chain");
    let case = Case::new();
    for (mode, leaf) in [("spin", "spin"), ("sleep", "doze")] {
        let deep = chain::start(&case, &program, &[mode, "5000"]);
        let recording = case.record(&["-n", "20", "-p", &deep.pid()]);
        let stacks = recording.stacks();
        stacks.assert_all("the inner frames", |stack| {
            let names = stack.names();
            let kept = &names[..names.iter().position(|&name| name == leaf).unwrap_or(0)];
            let mut expected = ["pong", "ping"].iter().cycle();
            stack.truncated.as_deref() == Some("stack-limit")
                && kept.len() > 400
                && kept.iter().rev().all(|name| Some(name) == expected.next())
        });

        let folded = recording.folded();
        assert_eq!(folded.count(&["chain", "[truncated]"]), folded.total(), "{folded:?}");
        let text = recording.text();
        let thread = &text.process(deep.id()).threads[0];
        assert_eq!(thread.count(&["[truncated]"]), thread.total());
        let advice = text.paragraph("Truncated:").expect("a line on truncation");
        let (mut told, mut all) = (0, 0);
        for line in advice.lines().filter(|line| line.contains("deeper than")) {
            let mut numbers = line.split(['(', ' ', ')']).filter_map(|it| it.parse::<u32>().ok());
            let [count, of] = [(); 2].map(|()| numbers.next().expect(line));
            let share = 100.0 * f64::from(count) / f64::from(of);
            assert!(line.contains(&format!(" {share:.1}% of ")), "{line}");
            (told, all) = (told + u64::from(count), all + u64::from(of));
        }
        assert_eq!(told, stacks.total(), "{advice}");
        assert!(all <= thread.total(), "{advice}");
        assert_eq!(advice.contains("--stack-bytes"), cfg!(target_os = "freebsd"), "{advice}");
    }
}

#[test]
fn a_frame_larger_than_the_copy_is_crossed_once_more_is_copied() {
    let program = fixture!("chain");
    let case = Case::new();
    let stacks = chain::stacks(&case, &program, &["spin", "big"]);
    stacks.assert_all("cut above the large frame", |stack| {
        let names = stack.names();
        stack.truncated.as_deref() == Some("stack-limit")
            && names.len() >= 2
            && ["inner", "big_frame", "spin"].ends_with(&names)
    });

    // perf_event copies less than 64 KiB of a running thread's stack, whatever it is asked.
    let sleeper = chain::start(&case, &program, &["sleep", "big"]);
    let calls = [&CALLS[..], &["big_frame", "doze"]].concat();
    let recording = case.record(&["-n", "20", "--stack-bytes", "262144", "-p", &sleeper.pid()]);
    recording.stacks().assert_all("the true chain", |stack| is_true(stack, &calls));
}

#[cfg(target_arch = "aarch64")]
#[test]
fn signed_return_addresses_give_the_same_stacks() {
    let case = Case::new();
    for name in ["chain-pac", "chain-pac-b", "chain-pac-fp"] {
        let program = fixture!(name);
        chain::stacks(&case, &program, &["spin"]).assert_share(99, name, chain::is_spinning);
        let asleep = chain::stacks(&case, &program, &["sleep"]);
        check_sleeper_that_needs_its_frame_pointer(&asleep, &[]);
    }
}

fn check_32_bit(name: &str, leaves: &[&str]) {
    let case = Case::new();
    let program = fixture!(name);
    if cfg!(target_os = "linux") {
        // A kernel without 32-bit support refuses the program.
        let mut command = std::process::Command::new(&program);
        let trial = command.stdout(std::process::Stdio::null()).spawn();
        let ran = trial.and_then(|mut child| child.kill().and(child.wait()));
        sample_vm_tests::require!(ran.is_ok(), "a kernel that runs 32-bit programs");
    }
    let program = case.start(&program, &[]);
    let program = if leaves == ["spin"] { program.spinning() } else { program.asleep() };
    let calls = [&["_start", "begin", "outer", "middle"], leaves].concat();
    case.stacks_of(&program, 50).assert_share(99, name, |stack| {
        let narrow = stack.user.iter().all(|frame| frame.address.len() <= "0x12345678".len());
        let syscall = stack.wait.as_ref().and_then(|wait| wait.syscall.as_deref());
        let named = leaves == ["spin"] || syscall.is_some_and(|name| name.contains("nanosleep"));
        stack.is_whole() && stack.names() == calls && narrow && named
    });
}

#[test]
fn a_32_bit_process_has_whole_stacks() {
    check_32_bit("narrow-spin", &["spin"]);
    check_32_bit("narrow-sleep", &["doze", "system_call"]);
    check_32_bit("narrow-fp", &["spin"]);
}

#[cfg(all(target_arch = "aarch64", target_os = "freebsd"))]
#[test]
fn a_32_bit_process_in_thumb_state_has_whole_stacks() {
    check_32_bit("thumb-spin", &["spin"]);
    check_32_bit("thumb-sleep", &["doze", "system_call"]);
    check_32_bit("thumb-fp", &["spin"]);
}
