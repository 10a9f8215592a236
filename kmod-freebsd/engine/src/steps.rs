//! The unwind steps that the reader has taught, and the walk of a user stack by them.
//!
//! No rule is trusted. A walk reads only what a copy could, and gives only addresses that were
//! taught. If it cannot reach the root, the stack is copied.

use crate::{Buffer, Heap, schedule::scatter};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use sample_abi::{Step, StepBase, StepRule};
use sample_arch::{Arch, PAGE_BYTES};
use zerocopy::transmute;

const BUCKET_BITS: u32 = 13;
/// Deeper stacks are copied.
const MAX_FRAMES: usize = 1024;

/// The check is the key's hash xor the rule, so an entry that is half written matches nothing.
#[derive(Default)]
struct Entry {
    check: AtomicU64,
    rule: AtomicU64,
}

impl Entry {
    #[inline(always)]
    fn rule_for(&self, hash: u64) -> Option<u64> {
        let rule = self.rule.load(Relaxed);
        (self.check.load(Relaxed) ^ rule == hash).then_some(rule)
    }

    fn set(&self, check: u64, rule: u64) {
        self.check.store(check, Relaxed);
        self.rule.store(rule, Relaxed);
    }
}

/// Each bucket has its newest step first.
pub(crate) struct KnownSteps<H: Heap>(Buffer<[Entry; 2], H>);

/// The innermost frame of a stack.
#[derive(Clone, Copy)]
pub(crate) struct Innermost {
    /// The pc, with its marks.
    pub address: u64,
    pub sp: u64,
    pub fp: u64,
    pub link: u64,
    /// No frame may reach past this.
    pub end: u64,
}

/// Why a stack must be copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Miss {
    /// There is no step for this address.
    Step(u64),
    /// The steps lead nowhere.
    Astray,
}

/// The pages of a user stack.
pub(crate) trait Pages {
    /// A reader of the page at `page`, which takes the address of an aligned word in it.
    fn open(&mut self, page: u64) -> Option<impl Fn(u64) -> u64 + use<Self>>;
}

#[inline(always)]
fn hash(salt: u64, address: u64) -> u64 {
    (address ^ salt).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl<H: Heap> KnownSteps<H> {
    pub fn new() -> Option<Self> {
        Buffer::new(1 << BUCKET_BITS, |_| Some(Default::default())).map(Self)
    }

    #[inline(always)]
    fn bucket(&self, hash: u64) -> Option<&[Entry; 2]> {
        self.0.get((hash >> (64 - BUCKET_BITS)) as usize)
    }

    pub fn learn(&self, Step { key, rule }: Step) {
        let (hash, rule) = (hash(scatter(key.layout.into()), key.address), transmute!(rule));
        let Some([newer, older]) = self.bucket(hash) else { return };
        if newer.rule_for(hash).is_none() {
            older.set(newer.check.load(Relaxed), newer.rule.load(Relaxed));
        }
        newer.set(hash ^ rule, rule);
    }

    #[inline(always)]
    fn find(&self, salt: u64, address: u64) -> Result<StepRule, Miss> {
        let hash = hash(salt, address);
        let [newer, older] = self.bucket(hash).ok_or(Miss::Astray)?;
        let rule = newer.rule_for(hash).or_else(|| older.rule_for(hash));
        rule.map(|rule| transmute!(rule)).ok_or(Miss::Step(address))
    }

    /// Writes the address of each frame to `out`, and gives their size.
    #[inline(never)]
    pub fn walk<A: Arch>(
        &self,
        layout: u32,
        Innermost { mut address, mut sp, mut fp, link, end }: Innermost,
        pages: &mut impl Pages,
        out: &mut [u8],
    ) -> Result<usize, Miss> {
        let (salt, mut page) = (scatter(layout.into()), sp & !(PAGE_BYTES - 1));
        let mut in_page = pages.open(page).ok_or(Miss::Astray)?;
        let mut word = |at: u64| {
            // A word that is not aligned is in no page.
            if at & !(PAGE_BYTES - 8) != page {
                page = at & !(PAGE_BYTES - 1);
                in_page = pages.open(page).filter(|_| at.is_multiple_of(8)).ok_or(Miss::Astray)?;
            }
            Ok(in_page(at))
        };
        let slots = out.as_chunks_mut().0.iter_mut().take(MAX_FRAMES);
        for (depth, slot) in slots.enumerate() {
            let (rule, is_innermost) = (self.find(salt, address)?, depth == 0);
            *slot = address.to_ne_bytes();
            let top = match rule.base {
                StepBase::SP => sp,
                StepBase::FP => fp,
                _ => return Ok(8 * (depth + 1)),
            }
            .wrapping_add(rule.top.into());
            // Only a function that has called no other can do without a frame.
            if top > end || top < sp || (top == sp && !is_innermost) {
                break;
            }
            address = A::clean_address(match rule.return_slot {
                0 if is_innermost => link,
                0 => break,
                slot => word(top.wrapping_sub(slot.into()))?,
            });
            // In an epilogue, rules still point at the slot of a frame pointer that was popped.
            let saved = top.wrapping_sub(rule.fp_slot.into());
            if rule.fp_slot != 0 && (saved >= sp || !is_innermost) {
                fp = word(saved)?;
            }
            sp = top;
            if address.cast_signed() <= 0 {
                // A thread starts with both zero. No return address may pass for a marked pc.
                return if address | fp == 0 { Ok(8 * (depth + 1)) } else { Err(Miss::Astray) };
            }
        }
        Err(Miss::Astray)
    }
}
