//! Stacks that the kernel walks by the steps that it is taught, and maps that it looks at in parts.

use crate::chain;
use sample_vm_tests::{Case, fixture, measured};

#[test]
fn the_kernel_soon_walks_a_stack_that_repeats_and_gets_it_right() {
    let case = Case::alone();
    for name in ["chain-pie", "chain-shared"] {
        let program = chain::start(&case, &fixture!(name), &["spin"]);
        let recording = case.record(&["-d", "-n", "1000", "-p", &program.pid()]);
        let (_, line) = recording.output.stderr.split_once("user stacks: ").expect("the counts");
        let mut counts = line.split_whitespace().filter_map(|word| word.parse::<u64>().ok());
        let (walked, copied) = (counts.next().unwrap(), counts.next().unwrap());
        measured(&format!("{name}: {walked} walked, {copied} copied"));
        assert!(copied > 0 && walked > copied, "{walked} walked, {copied} copied");
        let stacks = recording.stacks();
        let first = stacks.iter().next().unwrap().names();
        assert!(first.ends_with(&["outer", "middle", "inner", "spin"]) && first[0] == "_start");
        stacks.assert_share(100, "one stack", |it| it.is_whole() && it.names() == first);
    }
}

#[test]
fn libraries_that_take_turns_behind_thousands_of_mappings_keep_their_names() {
    let case = Case::alone();
    let (host, alpha, omega) =
        (fixture!("plugin-host"), fixture!("libalpha.so"), fixture!("libomega.so"));
    let stacks = case.record(&["--", &host, &alpha, &omega, "1000", "crowded"]).stacks();
    for (user, right, wrong) in [("use_alpha", "alpha", "omega"), ("use_omega", "omega", "alpha")] {
        let stacks = stacks.only(|stack| stack.has(&["main", "visit", user]));
        let has = |names: Vec<&str>, word| names.iter().any(|name| name.starts_with(word));
        assert_eq!(stacks.count(|stack| has(stack.names(), wrong)), 0, "{stacks}");
        let named = stacks.count(|stack| stack.is_whole() && has(stack.names(), right));
        assert!(named >= 160, "{named} of 200\n{stacks}");
    }
}
