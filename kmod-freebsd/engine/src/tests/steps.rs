//! Walks of made-up user stacks by taught steps.

use super::{mock::Mock, seeded};
use crate::steps::{Foothold, KnownSteps, Miss, Pages};
use proptest::prelude::*;
use sample_abi::{AT_PC, Step, StepBase, StepKey, StepRule};
use sample_arch_amd64::Amd64;
use std::collections::BTreeMap;

const SP: u64 = 0x7fe0;
const END: u64 = 0x9000;
const LEAF: u64 = 0x100 | AT_PC;
const START: Foothold = Foothold { address: LEAF, sp: SP, fp: 0x8040, link: 0x200, end: END };
const ROOT: StepRule = rule(StepBase::ROOT, [0; 3]);

/// Two pages, in which all other words are zero.
struct Stack<'a>(&'a BTreeMap<u64, u64>);

impl<'a> Pages for Stack<'a> {
    fn open(&mut self, page: u64) -> Option<impl Fn(u64) -> u64 + use<'a>> {
        let words = self.0;
        (0x7000..END).contains(&page).then_some(move |at| {
            assert_eq!(at & !0xff8, page);
            words.get(&at).copied().unwrap_or(0)
        })
    }
}

const fn rule(base: StepBase, [top, return_slot, fp_slot]: [u16; 3]) -> StepRule {
    StepRule { top, return_slot, fp_slot, base }
}

fn taught(layout: u32, rules: &[(u64, StepRule)]) -> KnownSteps<Mock> {
    let steps = KnownSteps::new().unwrap();
    for &(address, rule) in rules {
        steps.learn(Step { key: StepKey { address, layout, reserved: 0 }, rule });
    }
    steps
}

fn walk(steps: &KnownSteps<Mock>, at: Foothold, words: &[(u64, u64)]) -> Result<Vec<u64>, Miss> {
    let (words, mut out) = (BTreeMap::from_iter(words.iter().copied()), [0; 512]);
    let bytes = steps.walk::<Amd64>(1, at, &mut Stack(&words), &mut out)?;
    Ok(out[..bytes].as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect())
}

#[test]
fn a_walk_crosses_pages_by_both_pointers_and_names_the_step_that_it_lacks() {
    let rules = [
        (LEAF, rule(StepBase::SP, [16, 8, 16])),
        (0x300, rule(StepBase::FP, [16, 8, 16])),
        (0x400, ROOT),
    ];
    let words = [(SP, 0x8100), (SP + 8, 0x300), (0x8108, 0x400)];
    assert_eq!(walk(&taught(1, &rules), START, &words), Ok(vec![LEAF, 0x300, 0x400]));
    assert_eq!(walk(&taught(1, &rules[..2]), START, &words), Err(Miss::Step(0x400)));
    assert_eq!(walk(&taught(2, &rules), START, &words), Err(Miss::Step(LEAF)));
    let short = Foothold { end: 0x8108, ..START };
    assert_eq!(walk(&taught(1, &rules), short, &words), Err(Miss::Astray));
}

#[test]
fn only_the_innermost_frame_uses_the_link_register_or_has_popped_its_frame_pointer() {
    let (bare, by_fp) = (rule(StepBase::SP, [0, 0, 8]), rule(StepBase::FP, [16, 8, 16]));
    let words = [(SP - 8, 0xbad0), (0x8048, 0x300)];
    let steps = taught(1, &[(LEAF, bare), (0x200, by_fp), (0x300, ROOT)]);
    assert_eq!(walk(&steps, START, &words), Ok(vec![LEAF, 0x200, 0x300]));
    assert_eq!(walk(&taught(1, &[(LEAF, bare), (0x200, bare)]), START, &words), Err(Miss::Astray));
}

#[test]
fn a_thread_starts_where_both_the_return_address_and_the_frame_pointer_are_zero() {
    let steps = taught(1, &[(LEAF, rule(StepBase::SP, [16, 8, 16]))]);
    assert_eq!(walk(&steps, START, &[]), Ok(vec![LEAF]));
    assert_eq!(walk(&steps, START, &[(SP, 0x8000)]), Err(Miss::Astray));
    assert_eq!(walk(&steps, START, &[(SP + 8, LEAF)]), Err(Miss::Astray));
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_rules_on_any_stack_give_only_addresses_that_were_taught(
        rules in prop::collection::vec((0..4u16, [0..40u16, 0..20u16, 0..20u16]), 4),
        words in prop::collection::vec((0..40u64, prop_oneof![0..6u64, SP..SP + 200]), 0..60),
    ) {
        let addresses = [LEAF, 1, 2, 3];
        let rules = rules.into_iter().map(|(base, it)| rule(StepBase(base), it.map(|it| 4 * it)));
        let steps = taught(1, &Vec::from_iter(addresses.into_iter().zip(rules)));
        let words = Vec::from_iter(words.into_iter().map(|(index, word)| (SP + 8 * index, word)));
        for address in walk(&steps, START, &words).unwrap_or_default() {
            prop_assert!(addresses.contains(&address));
        }
    }
}
