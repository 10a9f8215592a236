//! The stacks that the kernel has walked lately. Most come again, and then need no look-up.

use sample_arch::CodeAddress;
use sample_profile::{FrameId, StackId};

const SLOT_BITS: u32 = 9;

/// All that decides a stack.
#[derive(Clone, Copy)]
pub struct Addresses<'a> {
    /// That of the address space.
    pub space: u64,
    pub user: &'a [[u8; 8]],
    pub kernel: &'a [CodeAddress],
    pub kernel_truncated: bool,
}

#[derive(Clone, Default)]
pub struct Repeat {
    space: u64,
    user: Vec<[u8; 8]>,
    kernel: Vec<CodeAddress>,
    kernel_truncated: bool,
    stack: Option<StackId>,
    /// The first few of its user frames.
    pub innermost: Vec<FrameId>,
}

/// A new stack displaces the one in its slot.
pub struct Repeats(Vec<Repeat>);

impl Default for Repeats {
    fn default() -> Self {
        Self(vec![Repeat::default(); 1 << SLOT_BITS])
    }
}

impl Repeats {
    #[inline]
    pub fn slot(&mut self, Addresses { space, user, kernel, .. }: Addresses<'_>) -> &mut Repeat {
        let words = user.iter().map(|&word| u64::from_ne_bytes(word));
        let sum = words.chain(kernel.iter().map(|it| it.value())).fold(space, u64::wrapping_add);
        &mut self.0[(sum.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize]
    }

    /// Forgets every id.
    pub fn forget(&mut self) {
        self.0.iter_mut().for_each(|repeat| repeat.stack = None);
    }
}

impl Repeat {
    #[inline]
    pub fn get(&self, key: Addresses<'_>) -> Option<StackId> {
        let is_same = (self.space, self.kernel_truncated) == (key.space, key.kernel_truncated)
            && self.user == key.user
            && self.kernel == key.kernel;
        self.stack.filter(|_| is_same)
    }

    pub fn set(&mut self, key: Addresses<'_>, stack: StackId, innermost: &[FrameId]) {
        (self.space, self.kernel_truncated) = (key.space, key.kernel_truncated);
        key.user.clone_into(&mut self.user);
        key.kernel.clone_into(&mut self.kernel);
        innermost.clone_into(&mut self.innermost);
        self.stack = Some(stack);
    }
}
