//! Memory whose allocation can fail without a panic.

use core::{
    alloc::Layout,
    marker::PhantomData,
    ops::{Deref, DerefMut},
    ptr::{self, NonNull},
};

/// A kernel's allocator.
///
/// # Safety
///
/// `allocate` must give memory that fits the layout and that nothing else uses until it is freed.
pub unsafe trait Heap {
    /// Allocates a layout whose size is not zero. It never waits for memory, so that a run can
    /// start in the shortage that it is to explain.
    fn allocate(layout: Layout) -> Option<NonNull<u8>>;

    /// # Safety
    ///
    /// `memory` must have come from `allocate` with this layout, and must not be used again.
    unsafe fn free(memory: NonNull<u8>, layout: Layout);
}

/// An owned slice of fixed length.
pub struct Buffer<T, H: Heap> {
    items: NonNull<T>,
    len: usize,
    layout: Layout,
    owns: PhantomData<(T, fn() -> H)>,
}

// SAFETY: a buffer owns its items, as a box does.
unsafe impl<T: Send, H: Heap> Send for Buffer<T, H> {}
// SAFETY: as above.
unsafe impl<T: Sync, H: Heap> Sync for Buffer<T, H> {}

impl<T, H: Heap> Buffer<T, H> {
    /// A buffer of `len` items, each made from its index. `None` if memory or an item is lacking.
    pub fn new(len: usize, mut item: impl FnMut(usize) -> Option<T>) -> Option<Self> {
        let layout = Layout::array::<T>(len).ok()?;
        let items = match layout.size() {
            0 => NonNull::dangling(),
            _ => H::allocate(layout)?.cast(),
        };
        let mut buffer = Self { items, len: 0, layout, owns: PhantomData };
        for index in 0..len {
            let item = item(index)?;
            // SAFETY: the allocation has room for `len` items.
            unsafe { items.add(index).write(item) };
            buffer.len = index + 1;
        }
        Some(buffer)
    }
}

impl<T, H: Heap> Deref for Buffer<T, H> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the first `len` items are initialised, and are ours.
        unsafe { core::slice::from_raw_parts(self.items.as_ptr(), self.len) }
    }
}

impl<T, H: Heap> DerefMut for Buffer<T, H> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and `self` is borrowed mutably.
        unsafe { core::slice::from_raw_parts_mut(self.items.as_ptr(), self.len) }
    }
}

impl<T, H: Heap> Drop for Buffer<T, H> {
    fn drop(&mut self) {
        // SAFETY: the items are not used again.
        unsafe { ptr::drop_in_place::<[T]>(&mut **self) };
        if self.layout.size() != 0 {
            // SAFETY: `new` allocated it with this layout.
            unsafe { H::free(self.items.cast(), self.layout) };
        }
    }
}
