/* The facts of a wait, and the owners of the kernel's own locks. */
#include "shim.h"

#include <sys/lockmgr.h>
#include <sys/rwlock.h>
#include <sys/sleepqueue.h>
#include <sys/sysent.h>
#include <sys/turnstile.h>
#include <sys/vnode.h>

/* td_pticks counts the clock's ticks in one system call, in far fewer bits than these. */
#define CALL_SHIFT 16

/* See sample_abi::SEEN_WAITS_SYMBOL. Only a tracer reads it. */
__used volatile uint32_t sample_seen_waits[SK_SEEN_WAITS];

/* An owner that has exited is still readable. */
static void
note_owner(struct sk_wait *wait, struct thread *owner)
{
	struct proc *p = owner == NULL ? NULL : atomic_load_ptr(&owner->td_proc);

	if (p == NULL)
		return;
	wait->owner_tid = owner->td_tid;
	wait->owner_pid = p->p_pid;
	SK_COPY_NAME(wait->owner_name, p->p_comm);
}

static void
view_lockmgr(struct lock *lock, struct sk_parked *view)
{
	uintptr_t word = atomic_load_ptr(&lock->lk_lock);

	if ((word & LK_SHARE) == 0 && LK_HOLDER(word) != LK_KERNPROC)
		note_owner(&view->wait, (struct thread *)LK_HOLDER(word));
	if ((lock->lock_object.lo_flags & LO_IS_VNODE) != 0)
		view->vnode = (uintptr_t)__containerof(lock, struct vnode, v_lock);
}

/*
 * The kernel does not number system calls, but it clears td_pticks as each one
 * begins. So a number that is left there lasts as long as the call. Only
 * profil(2) reads that field, and a process that uses it is left alone.
 */
static uint32_t
call_number(struct thread *td)
{
	static u_int calls;

	if ((td->td_proc->p_flag & P_PROFIL) != 0)
		return (0);
	if (td->td_pticks >> CALL_SHIFT == 0 && (td->td_flags & TDF_SINTR) == 0)
		td->td_pticks |= (atomic_fetchadd_int(&calls, 1) % UINT16_MAX + 1) << CALL_SHIFT;
	return (td->td_pticks >> CALL_SHIFT);
}

/* The thread's lock is its sleep queue's, which keeps the channel alive. */
static void
view_sleep(struct thread *td, struct sk_parked *view)
{
	struct sk_wait *wait = &view->wait;
	void *channel = __DECONST(void *, td->td_wchan);

	wait->channel = (uintptr_t)channel;
	if (td->td_wmesg != NULL)
		SK_COPY_NAME(wait->message, td->td_wmesg);
	if (td->td_sleeptimo != 0)
		wait->timeout_ns = MAX(sk_nanoseconds(MAX(td->td_sleeptimo - sbinuptime(), 0)), 1);
	if ((view->thread.record.flags & SK_THREAD_NO_USER) == 0)
		wait->call = call_number(td);
	switch (sleepq_type(channel)) {
	case SLEEPQ_SX:
		wait->resource = SK_SX;
		wait->lock = wait->channel;
		uintptr_t word = atomic_load_ptr(&((struct sx *)channel)->sx_lock);
		if ((word & SX_LOCK_SHARED) == 0)
			note_owner(wait, (struct thread *)SX_OWNER(word));
		break;
	case SLEEPQ_LK:
		wait->resource = SK_LOCKMGR;
		wait->lock = wait->channel;
		view_lockmgr(channel, view);
		break;
	}
}

static uint8_t
state_of(struct thread *td)
{
	if (TD_IS_SUSPENDED(td))
		return (SK_STOPPED);
	if (TD_IS_SLEEPING(td))
		return (SK_SLEEPING);
	if (TD_ON_LOCK(td))
		return (SK_BLOCKED);
	return (TD_AWAITING_INTR(td) || TD_IS_IDLETHREAD(td) ? SK_UNNEEDED : SK_RUNNABLE);
}

/* The kernel keeps 32 bits of the tick at which a thread last left a CPU. */
static void
view_age(struct thread *td, struct sk_wait *wait)
{
	uint64_t tick_ns = SK_SECOND / hz;

	wait->flags |= SK_HAS_AGE;
	wait->waited_ns = ((u_int)ticks - (u_int)td->td_swvoltick) * tick_ns;
	if (sk_born(td->td_proc) * 1000 + wait->waited_ns + (tick_ns << 32) <=
	    (time_uptime + 1) * SK_SECOND)
		wait->flags |= SK_AGE_CAN_WRAP;
}

/* The thread and its process are locked, and the view is zeroed. */
void
sk_view_wait(struct thread *td, struct sk_parked *view)
{
	struct sk_wait *wait = &view->wait;

	wait->state = state_of(td);
	if (TD_IS_INHIBITED(td) && td->td_generation != 0)
		view_age(td, wait);
	wait->channel_at = (uintptr_t)&td->td_wchan;
	wait->switches_at = (uintptr_t)&td->td_generation;
	wait->switches = td->td_generation;
	sample_seen_waits[(u_int)td->td_tid % SK_SEEN_WAITS] = wait->switches;
	wait->cpu_ns = cputick2usec(td->td_runtime) * 1000;
	wait->blocks = td->td_ru.ru_inblock + td->td_ru.ru_oublock;
	view->address = (uintptr_t)td;
	view->process = (uintptr_t)td->td_proc;
	if (TD_IS_SLEEPING(td) ? (td->td_flags & TDF_SINTR) != 0 : TD_IS_SUSPENDED(td))
		wait->flags |= SK_INTERRUPTIBLE;
	if ((view->thread.record.flags & SK_THREAD_NO_USER) == 0) {
		SK_COPY_NAME(wait->syscall, syscallname(td->td_proc, td->td_sa.code));
		memcpy(view->arguments, td->td_sa.args, sizeof(view->arguments));
		if (td->td_rfppwait_p != NULL)
			view->vfork_child = td->td_rfppwait_p->p_pid;
	}
	if (TD_IS_SLEEPING(td) && TD_ON_SLEEPQ(td)) {
		view_sleep(td, view);
	} else if (TD_ON_LOCK(td)) {
		wait->resource = SK_MUTEX;
		if (td->td_lockname != NULL)
			SK_COPY_NAME(wait->message, td->td_lockname);
	}
}

/* Turnstiles are never freed to the system either. */
void
sk_view_turnstile(struct thread *td, struct turnstile *turnstile, struct sk_wait *wait)
{
	struct lock_object *lock;
	struct thread *owner;

	if (!turnstile_lock(turnstile, &lock, &owner))
		return;
	if (td->td_blocked == turnstile) {
		wait->channel = wait->lock = (uintptr_t)lock;
		wait->resource = LOCK_CLASS(lock) == &lock_class_mtx_sleep ? SK_MUTEX : SK_RWLOCK;
		note_owner(wait, owner);
	}
	turnstile_unlock(turnstile, lock);
}

/* The lock that this CPU's thread is trying to take. It is about to read the lock itself. */
bool
sk_view_spin(struct sk_wait *wait)
{
	struct lock_object *lock = sk_wanted_lock(curthread);
	struct lock_class *class = lock == NULL ? NULL : LOCK_CLASS(lock);
	uintptr_t word, owner;

	if (class == &lock_class_mtx_sleep) {
		wait->resource = SK_MUTEX;
		owner = atomic_load_ptr(&((struct mtx *)lock)->mtx_lock) & ~MTX_FLAGMASK;
	} else if (class == &lock_class_rw) {
		wait->resource = SK_RWLOCK;
		word = atomic_load_ptr(&((struct rwlock *)lock)->rw_lock);
		owner = (word & RW_LOCK_READ) != 0 ? 0 : RW_OWNER(word);
	} else if (class == &lock_class_sx) {
		wait->resource = SK_SX;
		word = atomic_load_ptr(&((struct sx *)lock)->sx_lock);
		owner = (word & SX_LOCK_SHARED) != 0 ? 0 : SX_OWNER(word);
	} else {
		return (false);
	}
	wait->state = SK_BLOCKED;
	wait->channel = wait->lock = (uintptr_t)lock;
	if (lock->lo_name != NULL)
		SK_COPY_NAME(wait->message, lock->lo_name);
	note_owner(wait, (struct thread *)owner);
	return (owner != (uintptr_t)curthread);
}
