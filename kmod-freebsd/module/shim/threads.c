/* Looks at a thread that a timer interrupted, or that is not running. */
#include "shim.h"

#include <sys/sysent.h>

_Static_assert(TDS_INACTIVE == 0 && TDS_RUNNING == 4, "sample_engine::ThreadMark");
_Static_assert(sizeof(enum td_states) == 4 && sizeof(lwpid_t) == 4, "ffi::ThreadFields");
_Static_assert(MAXCOMLEN + 1 == sizeof(((struct sk_thread_record *)0)->name), "sample_abi::Name");

const struct sk_thread_fields sk_thread_fields = {
	.next = offsetof(struct thread, td_plist.tqe_next),
	.tid = offsetof(struct thread, td_tid),
	.generation = offsetof(struct thread, td_generation),
	.inhibitors = offsetof(struct thread, td_inhibitors),
	.state = offsetof(struct thread, td_state),
};

uint32_t
sk_own_tid(void)
{
	return (curthread->td_tid);
}

/*
 * Interrupts must be off. The statistics clock reads the ticks too, and on arm64
 * a read that it overtakes is taken for a wrap, and adds 2^32 of them.
 */
uint64_t
sk_own_cpu_ns(void)
{
	spinlock_enter();
	uint64_t used = curthread->td_runtime + cpu_ticks() - PCPU_GET(switchtime);
	spinlock_exit();
	return (cputick2usec(used) * 1000);
}

/* The thread is this CPU's, or its process is locked. */
void
sk_view_thread(struct thread *td, struct sk_thread *view)
{
	struct proc *p = td->td_proc;
	struct vmspace *space = p->p_vmspace;

	*view = (struct sk_thread){
		.record = { .born = sk_born(p), .pid = p->p_pid, .tid = td->td_tid },
		.kernel_stack = { td->td_kstack, td->td_kstack + ptoa((u_long)td->td_kstack_pages) },
	};
	memcpy(view->record.name, td->td_name, sizeof(view->record.name));
	if ((p->p_flag & (P_KPROC | P_WEXIT | P_INEXEC)) != 0 ||
	    (td->td_pflags & TDP_KTHREAD) != 0 || space == NULL) {
		view->record.flags = SK_THREAD_NO_USER;
		return;
	}
	view->record.map_version = space->vm_map.timestamp;
	view->user_frame = (uintptr_t)td->td_frame;
	view->user_end = p->p_sysent->sv_maxuser;
	view->main_stack = (struct sk_span){ (uintptr_t)space->vm_maxsaddr, space->vm_stacktop };
	sk_machine_tables(space, view);
}

static bool
is_parked(struct thread *td)
{
	int state = atomic_load_acq_int((u_int *)&td->td_state);

	return (state != TDS_INACTIVE && state != TDS_RUNNING);
}

/*
 * A thread leaves its process only while it runs, and never parks again. So one
 * that is parked and is p's stays on p's list while p is locked.
 */
bool
sk_is_parked_in(struct proc *p, struct thread *td, uint32_t tid)
{
	return (is_parked(td) && atomic_load_acq_ptr((uintptr_t *)&td->td_proc) == (uintptr_t)p &&
	    td->td_tid == (lwpid_t)tid);
}

static bool
has_stack(struct thread *td __unused)
{
#ifdef TD_IS_SWAPPED
	return (!TD_IS_SWAPPED(td));
#else
	return (true);
#endif
}

/*
 * Calls walk while the thread is locked. Threads and processes are never freed
 * to the system, so td and p can be read although they may be others by now.
 */
bool
sk_inspect(struct proc *p, struct thread *td, uint32_t tid,
    struct sk_parked *view, void (*walk)(void *), void *context)
{
	struct turnstile *turnstile = NULL;
	sbintime_t began;
	bool parked;

	if (!sk_try_lock_process(p))
		return (false);
	parked = p->p_state == PRS_NORMAL && sk_is_parked_in(p, td, tid);
	if (parked) {
		thread_lock(td);
		began = sbinuptime();
		if ((parked = is_parked(td))) {
			sk_view_thread(td, &view->thread);
			sk_view_wait(td, view);
			if (has_stack(td))
				sk_machine_resume_point(td, view);
			else
				view->thread.kernel_stack.end = view->thread.kernel_stack.start;
			if (TD_ON_LOCK(td))
				turnstile = td->td_blocked;
			walk(context);
		}
		sk_note_longest(&sk_longest_interrupts_off_ns, sk_nanoseconds(sbinuptime() - began));
		thread_unlock(td);
	}
	/* The thread's lock was that same turnstile's. */
	if (turnstile != NULL)
		sk_view_turnstile(td, turnstile, &view->wait);
	PROC_UNLOCK(p);
	return (parked);
}
