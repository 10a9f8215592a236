use crate::program::{Function, JIT, MISSING_FILE, Machine, Program, SP, TRAMPOLINE, function};
use sample_arch_amd64::isa::{AMD64, I386};
use sample_unwind::{End, GoFrame, MAX_DEPTH, Truncation};

pub static X64: Machine = Machine {
    isa: &AMD64,
    return_column: 16,
    initial_cfi: &[0x0c, 7, 8, 0x90, 1],
    direct_call: |distance| [&[0xe8][..], &(distance - 5).to_le_bytes()].concat(),
    indirect_call: &[0xff, 0xd0],
};
pub static X32: Machine =
    Machine { isa: &I386, return_column: 8, initial_cfi: &[0x0c, 4, 4, 0x88, 1], ..X64 };

const NOP: &[u8] = &[0x90];
/// push rbp; mov rbp, rsp
const PROLOGUE: &[u8] = &[0x55, 0x48, 0x89, 0xe5];
const ROOT: &[u8] = &[0x07, 16];
/// The top is rbp + 16, and rbp is saved 16 below it.
const BY_FP: &[u8] = &[0x0c, 6, 16, 0x86, 2];
const LINUX_SIGRETURN: &[u8] = b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";

/// `functions`, below `start` and a `main` with a frame of two words that calls the first of them.
fn program(first: &'static str, functions: &[Function]) -> Program {
    let start = function("start", NOP).calls("main").cfi(ROOT);
    let main = function("main", NOP).calls(first).cfi(&[0x0e, 16]);
    Program::new(&X64, &[&[start, main], functions].concat())
}

/// `words`, then the stack of a call from `main`.
fn below_main(program: &Program, words: &[u64]) -> Vec<u64> {
    [words, &[program.after("main"), 0, program.after("start")]].concat()
}

fn leaf(name: &'static str) -> Function {
    function(name, NOP).cfi(&[])
}

#[test]
fn tables_lead_to_the_root_without_a_frame_pointer() {
    let p = program("a", &[function("a", NOP).calls("spin").cfi(&[0x0e, 24]), leaf("spin")]);
    let stack = below_main(&p, &[p.after("a"), 1, 2]);
    p.stopped(p.start("spin"), &stack).gives("spin a main start", End::Root);
    p.stopped(p.start("spin"), &stack[..4]).gives("spin a main", End::Cut(Truncation::StackLimit));
}

#[test]
fn a_damaged_index_costs_nothing() {
    let mut p = program("a", &[function("a", NOP).calls("spin").cfi(&[0x0e, 24]), leaf("spin")]);
    // It claims 2^64 - 1 rows.
    p.header = [&[1, 3, 4, 3][..], &[0; 4], &[0xff; 8], &[0; 8]].concat();
    let stack = below_main(&p, &[p.after("a"), 1, 2]);
    p.stopped(p.start("spin"), &stack).gives("spin a main start", End::Root);
}

#[test]
fn a_hole_matters_only_if_a_return_address_is_in_it() {
    let p =
        program("a", &[function("a", NOP).calls("spin").cfi(&[0x0e, 24, 0x83, 2]), leaf("spin")]);
    let mut case = p.stopped(p.start("spin"), &below_main(&p, &[p.after("a"), 1, 2]));
    case.hole = 8..24;
    case.gives("spin a main start", End::Root);
    case.hole = 8..32;
    case.gives("spin a", End::Cut(Truncation::Unreadable));
}

#[test]
fn a_call_at_the_end_of_a_function_belongs_to_it() {
    let doomed = function("doomed", &[0x90; 0x7b]).calls("spin").cfi(&[0x0e, 16]);
    let p = program("doomed", &[doomed, leaf("bystander"), leaf("spin")]);
    assert_eq!(p.after("doomed"), p.start("bystander"));
    let stack = below_main(&p, &[p.after("doomed"), 0]);
    p.stopped(p.start("spin"), &stack).gives("spin doomed main start", End::Root);
}

#[test]
fn a_system_call_at_the_end_of_a_function_belongs_to_it() {
    let exit = function("exit", &[&[0x90; 0x7e][..], &[0x0f, 0x05]].concat()).cfi(&[]);
    let p = program("exit", &[exit, leaf("next"), leaf("new")]);
    let stack = below_main(&p, &[]);
    p.stopped(p.start("next"), &stack).in_system_call().gives("exit main start", End::Root);
    p.stopped(p.start("new"), &stack).in_system_call().gives("new main start", End::Root);
}

#[test]
fn a_saved_register_can_be_the_base_of_an_outer_frame() {
    // `aligned` counts from rbx, which `middle` has saved and overwritten.
    let aligned = function("aligned", NOP).calls("middle").cfi(&[0x0c, 3, 8]);
    let middle = function("middle", NOP).calls("spin").cfi(&[0x0e, 16, 0x83, 2]);
    let p = program("aligned", &[aligned, middle, leaf("spin")]);
    let stack = below_main(&p, &[p.after("middle"), SP + 40, p.after("aligned"), 0, 0]);
    let case = p.stopped(p.start("spin"), &stack).with(3, 0xbad);
    case.gives("spin middle aligned main start", End::Root);
}

#[test]
fn a_popped_register_is_not_read_from_below_the_stack() {
    let epilogue = function("epilogue", NOP).cfi(&[0x86, 2]);
    let p = program("a", &[function("a", PROLOGUE).calls("epilogue").cfi(BY_FP), epilogue]);
    let case = p.stopped(p.start("epilogue"), &below_main(&p, &[p.after("a"), 0]));
    case.with_fp(SP + 8).gives("epilogue a main start", End::Root);
}

#[test]
fn expressions_read_the_stack_and_the_program_counter() {
    // The top is *(rsp + 8) in one, and rsp + 8 + (rip & 15 >= 11 ? 8 : 0) in the other.
    let realigned = function("realigned", NOP).calls("plt").cfi(&[0x0f, 3, 0x77, 8, 0x06]);
    let by_pc = [0x0f, 11, 0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22];
    let p = program("realigned", &[realigned, function("plt", NOP).cfi(&by_pc)]);
    let stack = below_main(&p, &[7, p.after("realigned"), 0, SP + 40]);
    p.stopped(p.start("plt") + 11, &stack).gives("plt realigned main start", End::Root);
    p.stopped(p.start("plt"), &stack).gives("plt", End::Cut(Truncation::BadFrame));
}

#[test]
fn only_an_address_after_a_call_is_a_caller() {
    let p = program("spin", &[leaf("spin")]);
    for wrong in [p.after("main") + 1, 0xdead_beef, 0xffff_ffff_8020_0000] {
        p.stopped(p.start("spin"), &[wrong, 0, p.after("start")])
            .gives("spin", End::Cut(Truncation::BadFrame));
    }
    p.stopped(0xdead_beef, &below_main(&p, &[])).gives("?", End::Cut(Truncation::BadFrame));
}

#[test]
fn a_new_thread_has_no_return_address_and_no_frame_pointer() {
    let p = program("thread", &[leaf("thread"), leaf("context")]);
    p.stopped(p.start("thread"), &[0]).with_fp(0).gives("thread", End::Root);
    p.stopped(p.start("thread"), &[0])
        .with_fp(SP + 64)
        .gives("thread", End::Cut(Truncation::BadFrame));
    p.stopped(p.start("thread"), &[p.start("context")]).gives("thread context", End::Root);
}

#[test]
fn a_walk_that_makes_no_progress_or_never_ends_is_cut() {
    let p = program("a", &[function("a", PROLOGUE).calls("a").cfi(BY_FP), leaf("b").calls("b")]);
    p.stopped(p.after("a"), &[SP, p.after("a")])
        .with_fp(SP)
        .gives("a a", End::Cut(Truncation::BadFrame));
    let (frames, end) = p.stopped(p.start("b"), &vec![p.after("b"); 2 * MAX_DEPTH]).walk();
    assert_eq!((frames.len(), end), (MAX_DEPTH, End::Cut(Truncation::DepthLimit)));
}

#[test]
fn vfork_keeps_its_return_address_in_a_register() {
    let code = b"\x5e\xb8\x42\0\0\0\x49\x89\xca\x0f\x05\x72\x02\xff\xe6\x56";
    let p = program("vfork", &[function("vfork", code).cfi(&[])]);
    let case = p.stopped(p.start("vfork") + 11, &[0, p.after("start")]).in_system_call();
    case.gives("vfork", End::Cut(Truncation::MissingRegister));
    case.with(4, p.after("main")).gives("vfork main start", End::Root);
    p.stopped(p.start("vfork"), &below_main(&p, &[])).gives("vfork main start", End::Root);
}

/// A handler's return address, then `words` of signal frame with the interrupted pc and sp in it.
fn signal_frame(to: u64, words: usize, [pc, sp]: [(usize, u64); 2]) -> Vec<u64> {
    let mut frame = vec![0; 1 + words];
    (frame[0], frame[1 + pc.0], frame[1 + sp.0]) = (to, pc.1, sp.1);
    frame
}

#[test]
fn signal_frames_lead_to_the_exact_place() {
    let restorer = function("restorer", LINUX_SIGRETURN);
    let p = program("work", &[leaf("handler"), leaf("work"), restorer]);
    let (work, above) = (p.start("work"), SP + 8 * 31);
    let freebsd = signal_frame(TRAMPOLINE + 3, 30, [(24, work), (27, above)]);
    let linux = signal_frame(p.start("restorer"), 30, [(21, work), (20, above)]);
    for frame in [&freebsd, &linux] {
        let case = p.stopped(p.start("handler"), &below_main(&p, frame));
        case.gives("handler [signal] work main start", End::Root);
    }
    // FreeBSD's trampoline pushes a word where the handler's return address was.
    let case = p.stopped(TRAMPOLINE + 19, &below_main(&p, &freebsd)).in_system_call();
    case.gives("[signal] work main start", End::Root);
}

#[test]
fn the_stack_below_an_alternate_one_is_not_blamed_on_the_limit() {
    let p = program("work", &[leaf("handler"), leaf("work")]);
    for (sp, end) in [
        (SP + (8 << 20), End::Cut(Truncation::Unreadable)),
        (SP + 4096, End::Cut(Truncation::StackLimit)),
    ] {
        let frame = signal_frame(TRAMPOLINE + 3, 30, [(24, p.start("work")), (27, sp)]);
        p.stopped(p.start("handler"), &frame).gives("handler [signal] work", end);
    }
}

#[test]
fn frame_records_serve_where_there_is_no_table() {
    let spin = function("spin", &[PROLOGUE, &[0x90, 0x5d, 0xc3]].concat());
    let mut p = program("a", &[function("a", PROLOGUE).calls("spin"), spin]);
    let (a, all) = (p.after("a"), "spin a main start");
    for has_symbols in [true, false] {
        p.has_symbols = has_symbols;
        let at = |offset, words: &[u64], fp| {
            p.stopped(p.start("spin") + offset, &below_main(&p, words)).with_fp(fp)
        };
        at(0, &[a, 0], SP + 8).gives(all, End::Root);
        at(1, &[SP + 16, a, 0], SP + 16).gives(all, End::Root);
        at(4, &[SP + 16, a, 0], SP).gives(all, End::Root);
        at(6, &[a, 0], SP + 8).gives(all, End::Root);
    }
}

#[test]
fn a_leaf_with_neither_table_nor_frame_keeps_its_caller() {
    let mut p = program("a", &[function("a", PROLOGUE).calls("spin"), function("spin", NOP)]);
    for has_symbols in [true, false] {
        p.has_symbols = has_symbols;
        let case = p.stopped(p.start("spin") + 8, &below_main(&p, &[p.after("a"), 0]));
        case.with_fp(SP + 8).gives("spin a main start", End::Root);
    }
}

#[test]
fn an_outer_functions_frame_pointer_is_not_followed() {
    let bare = function("bare", &[0x53]).calls("spin");
    let p = program("a", &[function("a", PROLOGUE).calls("bare"), bare, leaf("spin")]);
    let stack = below_main(&p, &[p.after("bare"), 0, p.after("a"), 0]);
    p.stopped(p.start("spin"), &stack)
        .with_fp(SP + 24)
        .gives("spin bare", End::Cut(Truncation::NoUnwindInfo));
    p.stopped(p.start("spin"), &stack)
        .with_fp(0)
        .gives("spin bare", End::Cut(Truncation::NoUnwindInfo));
    // Generated code cannot have been called directly.
    p.stopped(JIT, &below_main(&p, &[0, 0]))
        .with_fp(SP + 8)
        .gives("?", End::Cut(Truncation::NoUnwindInfo));
}

#[test]
fn generated_code_is_walked_by_its_records_but_a_missing_file_is_never_whole() {
    let p = program("(indirect)", &[]);
    for (code, end) in [(JIT, End::Root), (MISSING_FILE, End::Cut(Truncation::NoUnwindInfo))] {
        let stack = below_main(&p, &[SP + 16, code + 9, 0]);
        p.stopped(code, &stack).with_fp(SP).gives("? ? main start", end);
    }
    let mut case = p.stopped(JIT, &[0; 4]).with_fp(SP);
    case.hole = 0..32;
    case.gives("?", End::Cut(Truncation::Unreadable));
}

#[test]
fn a_missing_frame_pointer_is_found_by_the_prologue() {
    // sub rsp, 16
    let a = function("a", &[PROLOGUE, &[0x48, 0x83, 0xec, 16]].concat()).calls("wait").cfi(BY_FP);
    let p = program("(indirect)", &[a, leaf("wait"), function("stale", NOP).calls("a").cfi(ROOT)]);
    let stack = below_main(&p, &[p.after("a"), 0, p.after("stale"), 0]);
    p.stopped(p.start("wait"), &stack).gives("wait a main start", End::Root);
}

#[test]
fn a_missing_frame_pointer_is_otherwise_believed_only_with_a_direct_call_and_a_root() {
    // sub rsp, rax
    let a = function("a", &[PROLOGUE, &[0x48, 0x29, 0xc4]].concat()).calls("wait").cfi(BY_FP);
    let functions = [a, leaf("wait"), leaf("stale").calls("a")];
    let whole = ("a", "wait a main start", End::Root);
    for (callee, names, end) in
        [whole, ("(indirect)", "wait a", End::Cut(Truncation::MissingRegister))]
    {
        let p = program(callee, &functions);
        let stack = below_main(&p, &[p.after("a"), 0, p.after("stale"), 5, 0]);
        p.stopped(p.start("wait"), &stack).gives(names, end);
    }
}

#[test]
fn go_frames_go_by_their_size() {
    let p = Program::new(
        &X64,
        &[
            function("goexit", NOP).go(GoFrame::Root),
            function("work", NOP).go(GoFrame::Called(8)),
            function("preempt", NOP).go(GoFrame::Injected(0)),
        ],
    );
    let stack = [p.start("work"), 0, p.start("goexit") + 1];
    p.stopped(p.start("preempt"), &stack).gives("preempt work goexit", End::Root);
}

#[test]
fn gos_system_stack_leads_to_its_goroutine_or_is_rooted_under_a_mark() {
    let called = |name, callee| function(name, NOP).calls(callee).go(GoFrame::Called(0));
    let p = Program::new(
        &X64,
        &[
            function("goexit", NOP).go(GoFrame::Root),
            called("main", "alloc"),
            called("alloc", "systemstack"),
            called("dynamic", "(indirect)"),
            function("systemstack", NOP).calls("(indirect)").go(GoFrame::SwitchesStack),
            called("work", "(indirect)"),
        ],
    );
    for (chain, names) in [
        ("systemstack alloc main goexit", "alloc main goexit"),
        ("systemstack main goexit", "alloc main goexit"),
        ("systemstack dynamic goexit", "[missing frames] dynamic goexit"),
        ("systemstack alloc main", "[Go system stack]"),
        ("alloc main goexit", "[Go system stack]"),
        ("", "[Go system stack]"),
    ] {
        let mut case = p.stopped(p.start("work"), &[p.after("systemstack")]);
        case.frame_chain = chain.split_whitespace().map(|name| p.after(name)).collect();
        case.gives(&format!("work systemstack {names}"), End::Root);
    }
}

#[test]
fn a_stub_that_is_called_by_its_address_may_jump_to_generated_code() {
    let p = program("entry", &[function("entry", PROLOGUE).calls("call"), function("call", NOP)]);
    let stack = below_main(&p, &[SP + 16, p.after("entry"), 0]);
    p.stopped(JIT, &stack).with_fp(SP).gives("? entry main start", End::Root);
}

#[test]
fn a_built_in_may_work_in_the_frame_of_generated_code() {
    let p = program("(indirect)", &[function("builtin", NOP).calls("spin"), leaf("spin")]);
    for (pushed, names) in [(7, "builtin ?"), (JIT + 5, "builtin [missing frames] ?")] {
        let stack = below_main(&p, &[p.after("builtin"), pushed, SP + 32, JIT + 9, 0]);
        let case = p.stopped(p.start("spin"), &stack).with_fp(SP + 16);
        case.gives(&format!("spin {names} main start"), End::Root);
    }
}

#[test]
fn a_built_in_on_its_path_without_a_frame_keeps_its_caller() {
    let p = program("(indirect)", &[function("builtin", &[&[0x90; 16], PROLOGUE].concat())]);
    let case = p.stopped(p.start("builtin") + 30, &below_main(&p, &[JIT + 9, 0]));
    case.with_fp(SP + 8).gives("builtin ? main start", End::Root);
}

#[test]
fn generated_code_without_records_keeps_the_caller_whose_frame_pointer_it_has() {
    // sub rsp, 16
    let scan = function("scan", &[PROLOGUE, &[0x48, 0x83, 0xec, 16]].concat());
    let functions = [scan.calls("(indirect)").cfi(BY_FP), leaf("stale").calls("(indirect)")];
    for callee in ["scan", "(indirect)"] {
        let p = program(callee, &functions);
        for (below, names) in [(p.after("stale"), "?"), (JIT + 9, "? [missing frames]")] {
            let stack = below_main(&p, &[0, below, p.after("scan"), 0, 0, 0]);
            let case = p.stopped(JIT, &stack).with_fp(SP + 40);
            case.gives(&format!("{names} scan main start"), End::Root);
        }
    }
}

#[test]
fn generated_code_that_uses_the_frame_pointer_for_data_goes_by_its_prologue() {
    let scan = function("scan", PROLOGUE).calls("(indirect)").cfi(BY_FP);
    let p = program("scan", &[scan, leaf("stale").calls("(indirect)")]);
    let stack = below_main(&p, &[7, 7, p.after("stale"), 0, SP + 48, p.after("scan"), 0]);
    let mut case = p.stopped(JIT + 6, &stack).with_fp(0xbad);
    case.gives("?", End::Cut(Truncation::NoUnwindInfo));
    // push rbp; push rbx; sub rsp, 24; nop
    case.generated = Some(vec![0x55, 0x53, 0x48, 0x83, 0xec, 24, 0x90, 0x90]);
    case.gives("? scan main start", End::Root);
}

#[test]
fn frames_that_a_jvm_leaves_out_of_the_chain_are_marked() {
    let p = program("(indirect)", &[]);
    let stack = below_main(&p, &[0, SP + 24, JIT + 5, SP + 40, JIT + 9, 0]);
    let mut case = p.stopped(JIT, &stack).with_fp(SP + 24);
    case.gives("? ? main start", End::Root);
    case.is_jvm = true;
    case.gives("? [missing frames] ? main start", End::Root);
}

#[test]
fn i386_has_four_byte_frames() {
    let start = function("start", NOP).calls("main").cfi(&[0x07, 8]);
    let main = function("main", &[0x55, 0x89, 0xe5]).calls("work");
    let p = Program::new(&X32, &[start, main, leaf("work"), leaf("handler")]);
    let mut stack = signal_frame(TRAMPOLINE + 4, 32, [(27, p.start("work")), (30, SP + 4 * 33)]);
    stack[1 + 19] = SP + 4 * 34;
    stack.extend([p.after("main"), 0, p.after("start")]);
    p.stopped(p.start("handler"), &stack).gives("handler [signal] work main start", End::Root);
}
