/* The list of processes, and one process's executable mappings. */
#include "shim.h"

#include <sys/exec.h>
#include <sys/jail.h>
#include <sys/rwlock.h>
#include <sys/sysent.h>
#include <sys/vnode.h>

#include <vm/vm_object.h>

_Static_assert(PID_MAX < 100000, "sample_abi::MAX_PIDS");

/* More shadow objects than any real mapping has. */
#define MAX_OBJECT_DEPTH 1024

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

/* Gives when the list was locked, or 0 if its lock is busy. */
uint64_t
sk_lock_list(void)
{
	for (int tries = 0; tries < SK_TRIES; tries++) {
		if (sx_try_slock(&allproc_lock))
			return (sbinuptime());
		cpu_spinwait();
	}
	return (0);
}

void
sk_unlock_list(uint64_t locked_at)
{
	sx_sunlock(&allproc_lock);
	sk_note_longest(&sk_longest_lock_ns, sk_nanoseconds(sbinuptime() - locked_at));
}

/* The process after p, or the first. */
struct proc *
sk_next_process(struct proc *p, uint32_t *pid)
{
	p = p == NULL ? LIST_FIRST(&allproc) : LIST_NEXT(p, p_list);
	if (p != NULL)
		*pid = p->p_pid;
	return (p);
}

/* Locks a listed process. Gives 0 if it did, -1 if it is not yet made, else its thread count. */
int
sk_lock_listed(struct proc *p, struct sk_listed *listed)
{
	if (p->p_state != PRS_NORMAL)
		return (-1);
	if (!sk_try_lock_process(p))
		return (MAX(p->p_numthreads, 1));
	listed->first_thread = FIRST_THREAD_IN_PROC(p);
	listed->mark = mark_of(p);
	return (0);
}

void
sk_unlock_process(struct proc *p)
{
	PROC_UNLOCK(p);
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
	if (p->p_state != PRS_NORMAL || p->p_pid != (pid_t)pid) {
		PROC_UNLOCK(p);
		return (false);
	}
	view->mark = mark_of(p);
	view->born = view->mark.born;
	view->pid = pid;
	view->parent = p->p_oppid;
	view->flags = (p->p_flag & P_KPROC) != 0 ? SK_PROCESS_KERNEL : 0;
	SK_COPY_NAME(view->name, p->p_comm);
	jail = p->p_ucred->cr_prison;
	if ((view->jail = jail->pr_id) != 0) {
		SK_COPY_NAME(view->jail_name, jail->pr_name);
		SK_COPY_NAME(view->jail_root, jail->pr_path);
	}
	if ((space = (struct vmspace *)view->mark.space) != NULL) {
		view->executable = p->p_textvp;
		cursor->trampoline = trampoline_of(p);
		if (sx_try_slock(&space->vm_map.lock))
			cursor->map = &space->vm_map;
	}
	/* rfork(2) changes the address space without any handler. */
	if (cursor->map != NULL && atomic_load_ptr(&p->p_vmspace) != space) {
		sx_sunlock(&cursor->map->lock);
		cursor->map = NULL;
	}
	PROC_UNLOCK(p);
	if (cursor->map != NULL) {
		view->map_version = view->mark.map_version = cursor->map->timestamp;
		view->map_entries = cursor->map->nentries;
		cursor->entry = vm_map_entry_first(cursor->map);
		cursor->locked_at = sbinuptime();
	}
	return (true);
}

static bool
try_lock_object(vm_object_t object)
{
	for (int tries = 0; tries < SK_TRIES; tries++) {
		if (VM_OBJECT_TRYRLOCK(object))
			return (true);
		cpu_spinwait();
	}
	return (false);
}

/* Follows shadow objects down to the file, if there is one, and holds it. */
static bool
find_file(vm_object_t object, struct sk_mapping *mapping, struct vnode **file)
{
	if (!try_lock_object(object))
		return (false);
	for (int depth = 0; depth < MAX_OBJECT_DEPTH; depth++) {
		vm_object_t backing = object->backing_object;

		if (backing == NULL)
			break;
		bool locked = try_lock_object(backing);
		mapping->offset += object->backing_object_offset;
		VM_OBJECT_RUNLOCK(object);
		if (!locked)
			return (false);
		object = backing;
	}
	if ((object->flags & OBJ_ANON) == 0)
		mapping->object = sk_object_number(object);
	if ((*file = vm_object_vnode(object)) != NULL) {
		vhold(*file);
		mapping->kind = SK_FILE;
	}
	VM_OBJECT_RUNLOCK(object);
	return (true);
}

static void
drop_file(struct sk_map_cursor *cursor)
{
	if (cursor->file != NULL)
		vdrop(cursor->file);
	cursor->file = NULL;
}

/* Gives 1 with the next executable mapping, 0 at the end, or -1 if a lock is busy. */
int
sk_next_mapping(struct sk_map_cursor *cursor, struct sk_mapping *mapping)
{
	drop_file(cursor);
	for (int left = cursor->map->nentries; left > 0; left--) {
		vm_map_entry_t entry = cursor->entry;

		if (entry == &cursor->map->header)
			break;
		cursor->entry = vm_map_entry_succ(entry);
		if ((entry->protection & VM_PROT_EXECUTE) == 0 ||
		    (entry->eflags & MAP_ENTRY_IS_SUB_MAP) != 0)
			continue;
		*mapping = (struct sk_mapping){ entry->start, entry->end, entry->offset };
		if (entry->object.vm_object != NULL &&
		    !find_file(entry->object.vm_object, mapping, &cursor->file))
			return (-1);
		if (mapping->kind != SK_FILE && entry->start <= cursor->trampoline.start &&
		    cursor->trampoline.start < entry->end) {
			mapping->kind = SK_SIGNAL_TRAMPOLINE;
			mapping->start = cursor->trampoline.start;
			mapping->end = MIN(cursor->trampoline.end, entry->end);
		}
		if (mapping->kind != SK_FILE)
			mapping->offset = 0;
		return (1);
	}
	return (0);
}

void
sk_close_map(struct sk_map_cursor *cursor)
{
	drop_file(cursor);
	sx_sunlock(&cursor->map->lock);
	sk_note_longest(&sk_longest_lock_ns, sk_nanoseconds(sbinuptime() - cursor->locked_at));
}
