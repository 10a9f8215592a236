//! The kernel's allocator, and its reads of stacks, code and physical memory.

use crate::ffi;
use core::{alloc::Layout, cell::Cell, ptr::NonNull};
use sample_abi::{CpuMode, Wait};
use sample_arch::{KernelLayout, KernelMemory, PAGE_BYTES, Span};
use sample_arch_native::Native;
use sample_engine::{Heap, Interrupted, Machine, ThreadView};
use zerocopy::FromZeros;

/// What malloc(9) aligns to.
const MALLOC_ALIGNMENT: usize = 16;

/// The running kernel.
pub struct FreeBsd {
    layout: KernelLayout,
}

impl FreeBsd {
    pub fn new() -> Self {
        let mut layout = KernelLayout::default();
        ffi::sk_layout(&mut layout);
        Self { layout }
    }

    /// # Safety
    ///
    /// The thread must keep its kernel stack for as long as the result is used.
    pub unsafe fn stack_of(&self, thread: &ThreadView) -> Stack {
        Stack {
            bounds: thread.kernel_stack,
            text: self.layout.text,
            module_page: Cell::new((0, None)),
        }
    }
}

// SAFETY: malloc(9) gives memory of the size asked for, with the alignment that is checked.
unsafe impl Heap for FreeBsd {
    fn allocate(layout: Layout) -> Option<NonNull<u8>> {
        (layout.align() <= MALLOC_ALIGNMENT).then(|| ffi::sk_allocate(layout.size()))?
    }

    unsafe fn free(memory: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller had it from `allocate`, and is done with it.
        unsafe { ffi::sk_free(memory, layout.size()) }
    }
}

impl Machine for FreeBsd {
    type Arch = Native;
    type Heap = Self;

    #[inline]
    fn now(&self) -> u64 {
        ffi::sk_now()
    }

    #[inline]
    fn layout(&self) -> &KernelLayout {
        &self.layout
    }

    #[inline]
    fn ram_word(&self, physical: u64) -> Option<u64> {
        let word = ffi::sk_ram(physical).filter(|_| physical.is_multiple_of(8))?;
        // SAFETY: the word is aligned, so it lies in that page of RAM, which is always mapped.
        Some(unsafe { word.cast::<u64>().read_volatile() })
    }

    #[inline]
    fn ram_page(&self, physical: u64) -> Option<impl Fn(u64) -> u64> {
        let page = ffi::sk_ram(physical & !(PAGE_BYTES - 1))?;
        // SAFETY: the word is aligned, and lies in that page of RAM, which is always mapped.
        Some(move |at| unsafe {
            page.add((at & (PAGE_BYTES - 8)) as usize).cast::<u64>().read_volatile()
        })
    }

    #[inline]
    fn copy_ram(&self, physical: u64, out: &mut [u8]) -> bool {
        let in_one_page = out.len() as u64 <= PAGE_BYTES - physical % PAGE_BYTES;
        let Some(from) = ffi::sk_ram(physical).filter(|_| in_one_page) else { return false };
        // SAFETY: the bytes lie in one page of RAM, which is always mapped. If they change
        // meanwhile, or are `out` itself, the copy is wrong but harmless.
        unsafe { from.as_ptr().copy_to(out.as_mut_ptr(), out.len()) };
        true
    }

    #[inline]
    fn file_object(&self, physical: u64) -> u32 {
        ffi::sk_file_object(physical)
    }
}

/// Reads a kernel stack and the kernel's code.
///
/// # Invariants
///
/// Both ranges are wired and mapped.
pub struct Stack {
    bounds: Span,
    text: Span,
    /// The page of a module's code that was read last, and where its RAM is.
    module_page: Cell<(u64, Option<NonNull<u8>>)>,
}

impl Stack {
    /// A module can be unloaded at any time, so its code is read where all RAM stays mapped.
    fn module_byte(&self, address: u64) -> Option<u8> {
        let page = address & !(PAGE_BYTES - 1);
        if self.module_page.get().0 != page {
            self.module_page.set((page, physical_address(page).and_then(|at| ffi::sk_ram(at))));
        }
        let ram = self.module_page.get().1?;
        // SAFETY: the byte lies in that page of RAM, which is always mapped.
        Some(unsafe { ram.add((address - page) as usize).read_volatile() })
    }

    #[inline(never)]
    fn module_code(&self, address: u64) -> Option<u32> {
        let byte = |index: u32| self.module_byte(address.wrapping_add(index.into()));
        Some(u32::from_le_bytes([byte(0)?, byte(1)?, byte(2)?, byte(3)?]))
    }
}

pub fn physical_address(address: u64) -> Option<u64> {
    Some(ffi::sk_physical_address(address)).filter(|&physical| physical != 0)
}

impl KernelMemory for Stack {
    #[inline]
    fn stack_word(&self, address: u64) -> Option<u64> {
        let inside = address.is_multiple_of(8) && self.bounds.holds(address, 8);
        // SAFETY: the word is aligned, and mapped by the invariant.
        inside.then(|| unsafe { (address as *const u64).read_volatile() })
    }

    #[inline]
    fn stack_words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let inside = address.is_multiple_of(8) && self.bounds.holds(address, 8 * N as u64);
        // SAFETY: the words are aligned, and mapped by the invariant. Their thread is not running.
        inside.then(|| unsafe { (address as *const [u64; N]).read() })
    }

    #[inline]
    fn code(&self, address: u64) -> Option<u32> {
        if !self.text.holds(address, 4) {
            return self.module_code(address);
        }
        // SAFETY: the bytes are mapped, by the invariant.
        Some(unsafe { (address as *const u32).read_unaligned() })
    }
}

/// The thread under a timer.
pub struct Current<'a> {
    pub kernel: &'a FreeBsd,
    pub seen: &'a ffi::Interrupted,
    pub stack: Stack,
}

impl KernelMemory for Current<'_> {
    #[inline]
    fn stack_word(&self, address: u64) -> Option<u64> {
        self.stack.stack_word(address)
    }

    #[inline]
    fn stack_words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        self.stack.stack_words(address)
    }

    #[inline]
    fn code(&self, address: u64) -> Option<u32> {
        self.stack.code(address)
    }
}

impl Interrupted for Current<'_> {
    fn view(&self) -> &ThreadView {
        &self.seen.thread
    }

    fn trap_frame(&self) -> Option<u64> {
        Some(self.seen.trap_frame).filter(|&address| address != 0)
    }

    fn mode(&self) -> CpuMode {
        self.seen.mode
    }

    #[inline]
    fn spin(&self) -> Option<Wait> {
        self.seen.is_contending.then_some(())?;
        let mut wait = Wait::new_zeroed();
        ffi::sk_view_spin(&mut wait).then_some(wait)
    }

    fn is_sweeper(&self) -> bool {
        self.seen.is_sweeper
    }

    #[inline]
    fn page_entry(&self, physical: u64) -> Option<u64> {
        let address = self.seen.direct_map.start.wrapping_add(physical);
        if !physical.is_multiple_of(8) || !self.seen.direct_map.holds(address, 8) {
            return self.kernel.ram_word(physical);
        }
        // SAFETY: the word is aligned, and the shim gives only a range that is wholly mapped.
        Some(unsafe { (address as *const u64).read_volatile() })
    }
}
