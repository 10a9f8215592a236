//! The kernel's processes, threads and mappings, as the engine's sweep sees them.

use crate::{
    ffi::{self, Proc, Thread, ThreadFields, Vnode},
    memory::{FreeBsd, Stack, physical_address},
};
use core::{ffi::c_void, mem::MaybeUninit, ptr::NonNull};
use sample_abi::{FileType, Mapping};
use sample_engine::{
    Busy, Kernel, Known, Listed, Listing, Mappings, Offsets, OpenFile, ParkedView, ProcessView,
    ThreadList, ThreadMark, ThreadView,
};
use zerocopy::FromZeros;

/// More threads than a kernel can have.
const MAX_THREADS: usize = 1 << 24;

impl Thread {
    /// # Safety
    ///
    /// `offset` must be that of a `T` in `struct thread`.
    #[inline(always)]
    unsafe fn field<T>(self, offset: usize) -> T {
        // SAFETY: a thread can always be read, and the caller vouches for the offset.
        unsafe { self.0.add(offset).cast::<T>().read_volatile() }
    }

    #[inline(always)]
    fn mark(self, fields: &ThreadFields) -> ThreadMark {
        // SAFETY: the shim gives these offsets, and asserts that the fields have 32 bits.
        let word = |offset| unsafe { self.field::<u32>(offset) };
        ThreadMark {
            switches: word(fields.generation),
            inhibitors: word(fields.inhibitors),
            state: word(fields.state),
            tid: word(fields.tid),
        }
    }
}

/// The rest of a locked process's list of threads.
pub struct Threads {
    next: Option<Thread>,
    left: usize,
}

impl ThreadList<FreeBsd> for Threads {
    #[inline]
    fn next_changed(&mut self, known: &mut Known<'_, FreeBsd>) -> Option<(Thread, ThreadMark)> {
        let fields = ffi::sk_thread_fields;
        // SAFETY: the shim gives this offset, and the process's lock keeps the list whole.
        let look =
            move |thread: Thread| (thread.mark(&fields), unsafe { thread.field(fields.next) });
        self.left = self.left.checked_sub(1)?;
        let thread = known.first_changed(self.next.take()?, look)?;
        let (mark, next) = look(thread);
        self.next = next;
        Some((thread, mark))
    }
}

impl Mappings<Vnode> for ffi::MapCursor {
    fn next(&mut self) -> Result<Option<(Mapping, Option<Vnode>)>, Busy> {
        let mut mapping = Mapping::new_zeroed();
        self.map.ok_or(Busy)?;
        // SAFETY: the cursor is open, so its map is locked.
        match unsafe { ffi::sk_next_mapping(self, &mut mapping) } {
            0 => Ok(None),
            1 => Ok(Some((mapping, self.file))),
            _ => Err(Busy),
        }
    }
}

impl Kernel for FreeBsd {
    type Process = Proc;
    type Thread = Thread;
    type File = Vnode;
    type Threads<'a> = Threads;
    type MapSurvey = ffi::MapSurvey;
    type Stack = Stack;

    fn tick_ns(&self) -> u64 {
        ffi::sk_tick_ns()
    }

    fn offsets(&self) -> &Offsets {
        &ffi::sk_offsets
    }

    fn physical_address(&self, address: u64) -> Option<u64> {
        physical_address(address)
    }

    fn list_processes(&self, out: &mut [Listing<Proc>]) -> Option<usize> {
        // SAFETY: there is room for that many.
        unsafe { ffi::sk_list_processes(out.as_mut_ptr(), out.len()) }.try_into().ok()
    }

    #[inline]
    fn visit_process(
        &self,
        process: Proc,
        pid: u32,
        from: Option<(Thread, u32)>,
        visit: impl FnOnce(Listed<'_, Self>),
    ) {
        let (first_thread, tid) = from.unzip();
        let mut locked = ffi::LockedProcess { first_thread, ..Default::default() };
        // SAFETY: the shim checks what the handles have become. It is unlocked below.
        match u32::try_from(unsafe {
            ffi::sk_lock_listed(process, pid, tid.unwrap_or(0), &mut locked)
        }) {
            Ok(0) => {
                let threads = Threads { next: locked.first_thread, left: MAX_THREADS };
                visit(Listed::Locked { mark: &locked.mark, threads });
                // SAFETY: it was locked above.
                unsafe { ffi::sk_unlock_process(process, &locked) };
            }
            Ok(threads) => visit(Listed::Busy { threads }),
            Err(_) => {}
        }
    }

    #[inline]
    fn glance(&self, process: Proc) -> (u32, usize) {
        let mut first_tid = 0;
        let count = ffi::sk_glance(process, &mut first_tid);
        (first_tid, count as usize)
    }

    #[inline]
    fn peek(&self, thread: Thread) -> ThreadMark {
        thread.mark(&ffi::sk_thread_fields)
    }

    fn inspect(
        &self,
        process: Proc,
        thread: Thread,
        tid: u32,
        walk: impl FnOnce(&ParkedView, &Stack),
    ) -> Option<(ParkedView, ThreadMark)> {
        unsafe extern "C" fn call(context: *mut c_void) {
            // SAFETY: the context is the closure below, which outlives the call.
            unsafe { (*context.cast::<&mut dyn FnMut()>())() }
        }
        let mut view = MaybeUninit::<ParkedView>::zeroed();
        let filled = view.as_mut_ptr();
        let (mut walk, mut mark) = (Some(walk), None);
        let mut while_locked: &mut dyn FnMut() = &mut || {
            // SAFETY: the shim has filled the view, and leaves it alone during this call.
            let view = unsafe { &*filled };
            // SAFETY: the thread is locked, so it cannot run to its exit.
            let stack = unsafe { self.stack_of(&view.thread) };
            mark = Some(self.peek(thread));
            if let Some(walk) = walk.take() {
                walk(view, &stack);
            }
        };
        let context = (&raw mut while_locked).cast();
        // SAFETY: the shim checks what the handles have become. The view is zeroed, as it requires.
        let parked = unsafe { ffi::sk_inspect(process, thread, tid, filled, call, context) };
        // SAFETY: the view holds only integers.
        mark.filter(|_| parked).map(|mark| (unsafe { view.assume_init() }, mark))
    }

    fn survey(&self, process: Proc, pid: u32, survey: &mut ffi::MapSurvey) {
        ffi::sk_survey_map(process, pid, survey);
    }

    fn with_process<R>(
        &self,
        process: Proc,
        pid: u32,
        survey: &ffi::MapSurvey,
        describe: impl FnOnce(&ProcessView<Vnode>, Option<&mut dyn Mappings<Vnode>>) -> R,
    ) -> Option<R> {
        let mut view = MaybeUninit::<ProcessView<Vnode>>::zeroed();
        let mut cursor = ffi::MapCursor::default();
        // SAFETY: both are zeroed, and the engine calls this only while it has the tracker.
        unsafe { ffi::sk_view_process(process, pid, view.as_mut_ptr(), &mut cursor) }
            .then_some(())?;
        // SAFETY: the view holds only integers and an optional pointer.
        let view = unsafe { view.assume_init_ref() };
        let is_open = cursor.map.is_some();
        if is_open {
            // SAFETY: the cursor is open, and is closed while the survey is still borrowed.
            unsafe { ffi::sk_use_survey(&mut cursor, &view.mark, survey) };
        }
        let result = describe(view, if is_open { Some(&mut cursor) } else { None });
        if is_open {
            // SAFETY: the cursor is open.
            unsafe { ffi::sk_close_map(&mut cursor) };
        }
        Some(result)
    }

    fn open_file(&self, process: Proc, number: u32) -> Option<OpenFile<Vnode>> {
        let mut file = OpenFile { vnode: None, object: 0, kind: FileType(0) };
        ffi::sk_open_file(process, number, &mut file).then_some(file)
    }

    fn has_file(&self, process: Proc, pid: u32, file: u64, count: &mut u32) -> bool {
        ffi::sk_has_file(process, pid, file, count)
    }

    fn any_thread(&self, process: Proc, pid: u32) -> Option<ThreadView> {
        let mut view = MaybeUninit::zeroed();
        // SAFETY: the view holds only integers.
        ffi::sk_view_any_thread(process, pid, &mut view).then(|| unsafe { view.assume_init() })
    }

    fn hold_awaited(&self, parked: &ParkedView, _: &Stack) -> Option<Vnode> {
        NonNull::new(parked.vnode as *mut c_void).map(Vnode).inspect(|&file| self.hold(file))
    }

    fn hold(&self, file: Vnode) {
        // SAFETY: the engine holds only a file that is mapped, held or waited for.
        unsafe { ffi::sk_hold_file(file) }
    }

    fn release(&self, file: Vnode) {
        // SAFETY: the engine releases each hold once.
        unsafe { ffi::sk_release_file(file) }
    }
}
