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

/// The check is the key's hash xor the rule, so one that is half written matches nothing.
#[derive(Default)]
struct Lesson {
    check: AtomicU64,
    rule: AtomicU64,
}

impl Lesson {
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
pub(crate) struct KnownSteps<H: Heap>(Buffer<[Lesson; 2], H>);

/// Where a walk is.
#[derive(Clone, Copy)]
pub(crate) struct Foothold {
    /// The pc with its marks, or a return address.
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

#[inline(always)]
fn bucket_of(hash: u64) -> usize {
    (hash >> (64 - BUCKET_BITS)) as usize
}

#[inline(always)]
fn find(buckets: &[[Lesson; 2]; 1 << BUCKET_BITS], hash: u64) -> Option<StepRule> {
    let [newer, older] = buckets.get(bucket_of(hash))?;
    newer.rule_for(hash).or_else(|| older.rule_for(hash)).map(|rule| transmute!(rule))
}

impl<H: Heap> KnownSteps<H> {
    pub fn new() -> Option<Self> {
        Buffer::new(1 << BUCKET_BITS, |_| Some(Default::default())).map(Self)
    }

    pub fn learn(&self, Step { key, rule }: Step) {
        let (hash, rule) = (hash(scatter(key.layout.into()), key.address), transmute!(rule));
        let Some([newer, older]) = self.0.get(bucket_of(hash)) else { return };
        if newer.rule_for(hash).is_none() {
            older.set(newer.check.load(Relaxed), newer.rule.load(Relaxed));
        }
        newer.set(hash ^ rule, rule);
    }

    /// Writes the address of each frame to `out`, and gives their size.
    #[inline(never)]
    pub fn walk<A: Arch>(
        &self,
        layout: u32,
        mut frame: Foothold,
        pages: &mut impl Pages,
        out: &mut [u8],
    ) -> Result<usize, Miss> {
        let (buckets, salt) = (self.0.first_chunk().ok_or(Miss::Astray)?, scatter(layout.into()));
        let mut page = frame.sp & !(PAGE_BYTES - 1);
        let mut in_page = pages.open(page).ok_or(Miss::Astray)?;
        let mut word = |at: u64| {
            // A word that is not aligned is in no page.
            if at & !(PAGE_BYTES - 8) != page {
                core::hint::cold_path();
                page = at & !(PAGE_BYTES - 1);
                in_page = pages.open(page).filter(|_| at.is_multiple_of(8))?;
            }
            Some(in_page(at))
        };
        let rule = |address| find(buckets, hash(salt, address)).ok_or(Miss::Step(address));
        let slots = out.as_chunks_mut().0;
        let room = slots.len().min(MAX_FRAMES);
        let slots = slots.get_mut(..room).and_then(|slots| slots.split_first_mut());
        let (first, callers) = slots.ok_or(Miss::Astray)?;
        *first = frame.address.to_ne_bytes();
        if !frame.step::<A>(rule(frame.address)?, true, &mut word).ok_or(Miss::Astray)? {
            return Ok(8);
        }
        for (index, slot) in callers.iter_mut().enumerate() {
            *slot = frame.address.to_ne_bytes();
            if !frame.step::<A>(rule(frame.address)?, false, &mut word).ok_or(Miss::Astray)? {
                return Ok(8 * (index + 2));
            }
        }
        Err(Miss::Astray)
    }
}

impl Foothold {
    /// Gives whether it has a caller, and then moves there.
    #[inline(always)]
    fn step<A: Arch>(
        &mut self,
        rule: StepRule,
        is_innermost: bool,
        mut word: impl FnMut(u64) -> Option<u64>,
    ) -> Option<bool> {
        let base = match rule.base {
            StepBase::SP => self.sp,
            StepBase::FP => self.fp,
            _ => return Some(false),
        };
        let top = base.wrapping_add(rule.top.into());
        // Only a function that has called no other can do without a frame.
        (top <= self.end && (top > self.sp || (is_innermost && top == self.sp))).then_some(())?;
        self.address = A::clean_address(match rule.return_slot {
            0 => is_innermost.then_some(self.link)?,
            slot => word(top.wrapping_sub(slot.into()))?,
        });
        // In an epilogue, rules still point at the slot of a frame pointer that was popped.
        let saved = top.wrapping_sub(rule.fp_slot.into());
        if rule.fp_slot != 0 && (saved >= self.sp || !is_innermost) {
            self.fp = word(saved)?;
        }
        self.sp = top;
        // A thread starts with both zero. No return address may pass for a marked pc.
        match self.address.cast_signed() {
            1.. => Some(true),
            _ => (self.address | self.fp == 0).then_some(false),
        }
    }
}
