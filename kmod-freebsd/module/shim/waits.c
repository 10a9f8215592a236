/* What a thread waits for, and who has it. */
#include "shim.h"

#include <sys/fcntl.h>
#include <sys/lockf.h>
#include <sys/lockmgr.h>
#include <sys/mount.h>
#include <sys/pipe.h>
#include <sys/sleepqueue.h>
#include <sys/syscall.h>
#include <sys/sysent.h>
#include <sys/turnstile.h>
#include <sys/umtx.h>
#include <sys/vnode.h>
#include <sys/wait.h>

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
	struct mount *mount;

	if ((word & LK_SHARE) == 0 && LK_HOLDER(word) != LK_KERNPROC)
		note_owner(&view->wait, (struct thread *)LK_HOLDER(word));
	if ((lock->lock_object.lo_flags & LO_IS_VNODE) == 0)
		return;
	mount = atomic_load_ptr(&__containerof(lock, struct vnode, v_lock)->v_mount);
	if (mount != NULL)
		SK_COPY_NAME(view->mount, mount->mnt_stat.f_mntonname);
}

static bool
says(const struct sk_wait *wait, const char *message)
{
	return (strcmp(wait->message, message) == 0);
}

/* Waits that are told by their message, and by the arguments of their system call. */
static void
view_user_wait(struct thread *td, struct sk_wait *wait)
{
	bool native = SV_PROC_ABI(td->td_proc) == SV_ABI_FREEBSD;
	u_int call = native ? td->td_sa.code : SYS_syscall;
	const syscallarg_t *args = td->td_sa.args;

	if (call == SYS__umtx_op) {
		wait->lock = args[0];
		if (says(wait, "umtxn") || says(wait, "umtxpi") || says(wait, "umtxpp")) {
			wait->resource = SK_PTHREAD_MUTEX;
		} else if (says(wait, "uwait") && (uint16_t)args[1] == UMTX_OP_WAIT) {
			wait->resource = SK_USER_WORD;
			wait->owner_tid = args[2];
		}
	} else if (says(wait, "wait") && td->td_wchan == td->td_proc) {
		wait->resource = SK_CHILD;
		if (call == SYS_wait4 && (pid_t)args[0] > 0)
			wait->owner_pid = args[0];
		else if (call == SYS_wait6 && args[0] == P_PID &&
		    !SV_PROC_FLAG(td->td_proc, SV_ILP32))
			wait->owner_pid = args[1];
	} else if (says(wait, "ppwait") && td->td_rfppwait_p != NULL) {
		wait->resource = SK_CHILD;
		wait->owner_pid = td->td_rfppwait_p->p_pid;
	} else if (says(wait, "piperd") || says(wait, "pipewr") || says(wait, "pipdwt")) {
		wait->resource = says(wait, "piperd") ? SK_PIPE_DATA : SK_PIPE_ROOM;
		wait->lock = wait->channel;
		wait->detail[0] = sizeof(struct pipe);
	} else if (says(wait, "lockf") && (call == SYS_fcntl || call == SYS_flock)) {
		const struct lockf_entry *entry = td->td_wchan;

		wait->resource = SK_FILE_LOCK;
		wait->lock = wait->channel;
		wait->detail[0] = (u_int)args[0];
		wait->detail[1] = entry->lf_start;
		wait->detail[2] = entry->lf_end;
	}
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
	default:
		if ((td->td_proc->p_flag & P_KPROC) == 0)
			view_user_wait(td, wait);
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

/* The thread and its process are locked, and the view is zeroed. */
void
sk_view_wait(struct thread *td, struct sk_parked *view)
{
	struct sk_wait *wait = &view->wait;

	wait->state = state_of(td);
	if (TD_IS_INHIBITED(td) && td->td_generation != 0) {
		wait->flags |= SK_HAS_AGE;
		wait->waited_ns = ((u_int)ticks - (u_int)td->td_swvoltick) * (SK_SECOND / hz);
	}
	if (TD_IS_SLEEPING(td) ? (td->td_flags & TDF_SINTR) != 0 : TD_IS_SUSPENDED(td))
		wait->flags |= SK_INTERRUPTIBLE;
	if ((view->thread.flags & SK_THREAD_NO_USER) == 0)
		SK_COPY_NAME(wait->syscall, syscallname(td->td_proc, td->td_sa.code));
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
