//! Stacks through the code that real runtimes generate.

use super::services::{Postgres, installed};
use sample_vm_tests::{Case, Program, Recording, Stack, fixture, is_root, require};
use std::fs;

fn record(case: &Case, program: &Program) -> Recording {
    let recording = case.record(&["-n", "300", "-p", &program.pid()]);
    let _ = fs::remove_file(format!("/tmp/perf-{}.map", program.id()));
    recording
}

fn mentions(stack: &Stack, part: &str) -> bool {
    stack.names().iter().any(|name| name.contains(part))
}

#[test]
fn stacks_through_v8_reach_the_event_loop() {
    require!(installed("node").is_some(), "node");
    let script = "
        function hot(n) { let sum = 0; for (let i = 0; i < n; i++) sum += Math.sqrt(i); return sum }
        let turns = 0;
        function turn() { hot(1e6); if (++turns == 50) console.log('ready'); setImmediate(turn) }
        setImmediate(turn)";
    let case = Case::alone();
    let node = case.start("node", &["--perf-basic-prof", "-e", script]);
    let stacks = record(&case, &node).stacks().of_thread(node.id().into()).running();
    stacks
        .measure_share(98, "whole, in uv_run", |stack| stack.is_whole() && stack.has(&["uv_run"]));
    stacks.assert_share(80, "its name", |stack| mentions(stack, "hot"));
}

#[test]
fn stacks_through_postgresqls_generated_code_are_whole() {
    let case = Case::alone();
    let Some(server) = Postgres::start(&case, &["jit_above_cost=0"]) else { return };
    require!(server.sql("select pg_jit_available()").trim() == "t", "PostgreSQL's JIT");
    server.sql("create table numbers as select generate_series(1, 300000) i");
    let terms = String::from_iter((2..60).map(|term| format!(" + (i % {term}) * {term}")));
    let _load =
        server.load(1, &format!("select sum(i{terms}) from numbers, generate_series(1, 9)"));
    let stacks = case.record(&["-n", "400", "--children", "-p", &server.pid()]).stacks();
    let is_generated =
        |stack: &Stack| stack.user.iter().any(|it| it.image.as_deref() == Some("[anon]"));
    let generated = stacks.running().only(is_generated);
    generated
        .measure_share(98, "whole", |stack| stack.is_whole() && stack.has(&["PostmasterMain"]));
}

#[test]
fn go_stacks_go_on_past_the_system_stack() {
    let case = Case::alone();
    let program = case.start(&fixture!("garbage-go"), &[]).spinning();
    let stacks = record(&case, &program).stacks().running().only(|stack| !stack.user.is_empty());
    stacks.measure_share(98, "whole", Stack::is_whole);
    stacks.only(|stack| mentions(stack, "runtime.systemstack")).measure_share(
        98,
        "a goroutine, or the mark",
        |stack| matches!(stack.names()[0], "runtime.goexit" | "[Go system stack]"),
    );
}

fn java(case: &Case, flag: &str) -> Recording {
    let source = "
        class Chain {
            static long inner(long n) { long sum = 0; for (long i = 1; i < n; i++) sum += n % i; return sum; }
            static long middle(long n) { return inner(n) + 1; }
            static long outer(long n) { return middle(n) + 1; }
            public static void main(String[] arguments) {
                for (long turn = 0;; turn += 1 + outer(1000) / Long.MAX_VALUE)
                    if (turn == 50000) System.out.println(\"ready\");
            }
        }";
    fs::write(case.path("Chain.java"), source).unwrap();
    let options = ["-XX:CompileCommand=dontinline,Chain::*", "-XX:-UsePerfData", "-Xbatch"];
    record(case, &case.start("java", &[&options[..], &[flag, "Chain.java"]].concat()))
}

#[test]
fn java_frames_are_all_there_or_the_gap_is_marked_and_explained() {
    require!(installed("javac").is_some(), "a JDK");
    let case = Case::alone();
    let generated = |stack: &Stack| {
        let frames = stack.user.iter().rev();
        frames.take_while(|frame| frame.image.as_deref() == Some("[anon]")).count()
    };
    let in_java = |it: &Recording| it.stacks().running().only(|stack| generated(stack) > 0);

    let kept = java(&case, "-XX:+PreserveFramePointer");
    in_java(&kept).measure_share(98, "all frames", |stack| {
        stack.is_whole() && generated(stack) >= 4 && !stack.has(&["[missing frames]"])
    });
    assert!(!kept.output.stderr.contains("PreserveFramePointer"), "{}", kept.output.stderr);
    let bare = java(&case, "-XX:-PreserveFramePointer");
    in_java(&bare)
        .measure_share(98, "a mark", |it| !it.is_whole() || it.has(&["[missing frames]"]));
    assert!(bare.output.stderr.contains("-XX:+PreserveFramePointer"), "{}", bare.output.stderr);
}

#[test]
fn a_bpf_program_has_its_name() {
    require!(is_root(), "root");
    let case = Case::new();
    let program = case.start(&fixture!("bpf"), &[]);
    require!(program.fact("loaded") == 1, "leave to load a BPF program");
    case.stacks_of(&program, 100).running().assert_share(70, "its name", |stack| {
        let is_it = |name: &&str| name.starts_with("bpf_prog_") && name.ends_with("_multiply");
        stack.kernel_names().iter().any(is_it)
    });
}
