/* The list of processes, and what each one is. */
#include "shim.h"

#include <sys/exec.h>
#include <sys/jail.h>
#include <sys/sysent.h>

_Static_assert(PID_MAX < 100000, "sample_abi::MAX_PIDS");

#define FEW_THREADS 32

/* The process is locked. Only it may look at its own map once it is leaving it. */
static struct sk_process_mark
mark_of(struct proc *p)
{
	int unreadable = p == curproc ? P_KPROC : P_KPROC | P_WEXIT | P_INEXEC;
	struct vmspace *space = (p->p_flag & unreadable) != 0 ? NULL : p->p_vmspace;

	return ((struct sk_process_mark){
		.born = sk_born(p),
		.space = (uintptr_t)space,
		.map_version = space == NULL ? 0 : space->vm_map.timestamp,
		.jail = p->p_ucred->cr_prison->pr_id,
	});
}

static bool
try_lock_list(void)
{
	for (int tries = 0; tries < SK_TRIES; tries++) {
		if (sx_try_slock(&allproc_lock))
			return (true);
		cpu_spinwait();
	}
	return (false);
}

/* Copies as much of the list as fits. Gives its length, or -1 if its lock is busy. */
int64_t
sk_list_processes(struct sk_listing *out, size_t room)
{
	size_t count = 0;

	if (!try_lock_list())
		return (-1);
	sbintime_t locked_at = sbinuptime();
	for (struct proc *p = LIST_FIRST(&allproc); p != NULL && count <= PID_MAX;
	    p = LIST_NEXT(p, p_list), count++) {
		if (count < room)
			out[count] = (struct sk_listing){ p, p->p_pid };
	}
	sx_sunlock(&allproc_lock);
	sk_note_longest(&sk_longest_lock_ns, sk_nanoseconds(sbinuptime() - locked_at));
	return (count);
}

/* Gives how many threads a process has. Neither it nor they are ever freed to the system. */
uint32_t
sk_glance(struct proc *p, uint32_t *first_tid)
{
	struct thread *first = atomic_load_ptr(&FIRST_THREAD_IN_PROC(p));

	*first_tid = first == NULL ? 0 : first->td_tid;
	return (p->p_numthreads);
}

static bool
is_alive_as(struct proc *p, uint32_t pid)
{
	return (p->p_state == PRS_NORMAL && p->p_pid == (pid_t)pid);
}

/*
 * Locks a process that was listed, which stays readable whatever became of it.
 * Gives 0 if it did, -1 if it is gone or not yet made, else its thread count.
 * A first thread that the caller has set must still be parked, with this id.
 */
int
sk_lock_listed(struct proc *p, uint32_t pid, uint32_t tid, struct sk_locked_process *locked)
{
	if (!is_alive_as(p, pid))
		return (-1);
	if (!sk_try_lock_process(p))
		return (MAX(p->p_numthreads, 1));
	if (!is_alive_as(p, pid)) {
		PROC_UNLOCK(p);
		return (-1);
	}
	if (locked->first_thread == NULL) {
		locked->first_thread = FIRST_THREAD_IN_PROC(p);
	} else if (!sk_is_parked_in(p, locked->first_thread, tid)) {
		PROC_UNLOCK(p);
		return (MAX(p->p_numthreads, 1));
	}
	/* With few threads, the clock would cost more than the hold. */
	locked->locked_at = p->p_numthreads > FEW_THREADS ? sbinuptime() : 0;
	locked->mark = mark_of(p);
	return (0);
}

void
sk_unlock_process(struct proc *p, const struct sk_locked_process *locked)
{
	if (locked->locked_at != 0)
		sk_note_longest(&sk_longest_lock_ns, sk_nanoseconds(sbinuptime() - locked->locked_at));
	PROC_UNLOCK(p);
}

/* The process is locked. rfork(2) changes the address space all the same. */
static bool
try_lock_own_map(struct proc *p, struct vmspace *space)
{
	if (!sx_try_slock(&space->vm_map.lock))
		return (false);
	if (atomic_load_ptr(&p->p_vmspace) == space)
		return (true);
	sx_sunlock(&space->vm_map.lock);
	return (false);
}

/* Locks a process's map for reading, unless that is busy or has fewer entries than these. */
struct vm_map *
sk_lock_map(struct proc *p, uint32_t pid, int entries, struct sk_process_mark *mark)
{
	struct vmspace *space = NULL;

	if (!sk_try_lock_process(p))
		return (NULL);
	if (is_alive_as(p, pid)) {
		*mark = mark_of(p);
		space = (struct vmspace *)mark->space;
	}
	if (space != NULL && (space->vm_map.nentries < entries || !try_lock_own_map(p, space)))
		space = NULL;
	PROC_UNLOCK(p);
	if (space == NULL)
		return (NULL);
	mark->map_version = space->vm_map.timestamp;
	return (&space->vm_map);
}

bool
sk_view_any_thread(struct proc *p, uint32_t pid, struct sk_thread *view)
{
	if (!sk_try_lock_process(p))
		return (false);
	bool is_alive = is_alive_as(p, pid);
	if (is_alive)
		sk_view_thread(FIRST_THREAD_IN_PROC(p), view);
	PROC_UNLOCK(p);
	return (is_alive);
}

static struct sk_span
trampoline_of(struct proc *p)
{
	struct sysentvec *abi = p->p_sysent;
	uintptr_t start = PROC_SIGCODE(p);

	if (!PROC_HAS_SHP(p) || SV_PROC_ABI(p) != SV_ABI_FREEBSD)
		return ((struct sk_span){ 0, 0 });
	return ((struct sk_span){ start, start + ((abi->sv_flags & SV_DSO_SIG) != 0 ?
	    (uintptr_t)abi->sv_szsigcode - abi->sv_sigcodeoff : *abi->sv_szsigcode) });
}

static struct sk_span
vdso_of(struct proc *p)
{
	uintptr_t image = (uintptr_t)p->p_sysent->sv_sigcode;

	if (SV_PROC_ABI(p) != SV_ABI_LINUX || p->p_sysent->sv_szsigcode == NULL)
		return ((struct sk_span){ 0, 0 });
	return ((struct sk_span){ image, image + *p->p_sysent->sv_szsigcode });
}

/*
 * Fills the zeroed view, and opens the zeroed cursor if the map's lock is free.
 * The caller has the lock that the exit and exec handlers need, which keeps the
 * executable and the map alive. Address spaces are never freed to the system.
 */
bool
sk_view_process(struct proc *p, uint32_t pid, struct sk_process *view,
    struct sk_map_cursor *cursor)
{
	struct vmspace *space;
	struct prison *jail;

	if (!sk_try_lock_process(p))
		return (false);
	if (!is_alive_as(p, pid)) {
		PROC_UNLOCK(p);
		return (false);
	}
	view->mark = mark_of(p);
	view->record.born = view->mark.born;
	view->record.pid = pid;
	view->record.parent = p->p_oppid;
	view->record.flags = (p->p_flag & P_KPROC) != 0 ? SK_PROCESS_KERNEL :
	    (p->p_flag & P_EXEC) == 0 ? SK_PROCESS_FORKED : 0;
	view->record.uid = p->p_ucred->cr_uid;
	SK_COPY_NAME(view->record.name, p->p_comm);
	if (p->p_args != NULL) {
		view->command_bytes = MIN(p->p_args->ar_length, sizeof(view->command));
		memcpy(view->command, p->p_args->ar_args, view->command_bytes);
	}
	jail = p->p_ucred->cr_prison;
	if ((view->record.jail = jail->pr_id) != 0) {
		SK_COPY_NAME(view->jail_name, jail->pr_name);
		SK_COPY_NAME(view->jail_root, jail->pr_path);
	}
	if ((space = (struct vmspace *)view->mark.space) != NULL) {
		view->executable = p->p_textvp;
		cursor->trampoline = trampoline_of(p);
		cursor->vdso = vdso_of(p);
		if (try_lock_own_map(p, space))
			cursor->map = &space->vm_map;
	}
	PROC_UNLOCK(p);
	if (cursor->map != NULL) {
		view->record.map_version = view->mark.map_version = cursor->map->timestamp;
		view->map_entries = cursor->map->nentries;
		cursor->entry = vm_map_entry_first(cursor->map);
		cursor->locked_at = sbinuptime();
	}
	return (true);
}
