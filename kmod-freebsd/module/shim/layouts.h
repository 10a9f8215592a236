/*
 * Compares the structures of the headers with those of the running kernel, on
 * objects whose contents are known. A pointer is only followed once it has been
 * found equal to a known one, or the members on both sides of it have matched.
 */
#pragma once

#include <sys/param.h>
#include <sys/systm.h>
#include <sys/filedesc.h>
#include <sys/jail.h>
#include <sys/lock.h>
#include <sys/mutex.h>
#include <sys/proc.h>
#include <sys/resourcevar.h>
#include <sys/sx.h>
#include <sys/sysent.h>
#include <sys/ucred.h>
#include <sys/vnode.h>

#include <vm/vm.h>
#include <vm/pmap.h>
#include <vm/vm_map.h>

#define EXPECT(condition) do { if (!(condition)) return (#condition); } while (0)
#define SAYS(array, text) (strncmp(array, text, sizeof(array)) == 0)

static const char *
first_process_mismatch(void)
{
	EXPECT(thread0.td_proc == &proc0);
	EXPECT(thread0.td_tid == NO_PID);
	EXPECT(FIRST_THREAD_IN_PROC(&proc0) != NULL && proc0.p_numthreads > 0);
	EXPECT(SAYS(proc0.p_comm, "kernel") && proc0.p_pid == 0);
	EXPECT(proc0.p_state == PRS_NORMAL && (proc0.p_flag & P_KPROC) != 0);
	EXPECT(proc0.p_vmspace == &vmspace0 && proc0.p_textvp == NULL);
	EXPECT(vmspace0.vm_map.pmap == vmspace_pmap(&vmspace0));
	EXPECT(LOCK_CLASS(&proc0.p_mtx.lock_object) == &lock_class_mtx_sleep);
	EXPECT(proc0.p_ucred->cr_prison == &prison0 && proc0.p_ucred->cr_uid == 0);
	EXPECT(prison0.pr_id == 0 && SAYS(prison0.pr_name, "0") && SAYS(prison0.pr_path, "/"));
	return (NULL);
}

static const char *
own_thread_mismatch(void)
{
	struct thread *td = curthread;
	uintptr_t here = (uintptr_t)__builtin_frame_address(0);
	uintptr_t top = td->td_kstack + ptoa((u_long)td->td_kstack_pages);
	u_int switches = td->td_generation;

	EXPECT(td->td_kstack_pages > 0 && td->td_kstack_pages <= 64);
	EXPECT(td->td_kstack <= here && here < top);
	EXPECT(TD_IS_RUNNING(td) && td->td_inhibitors == 0 && td->td_wchan == NULL);
	/* Nothing can sleep before the clocks run, or has a user half. */
	if (cold || td->td_proc == &proc0)
		return (NULL);
	EXPECT(here < (uintptr_t)td->td_frame && (uintptr_t)td->td_frame < top);
	u_int before = ticks;
	pause("sample", 2);
	EXPECT(td->td_generation != switches && td->td_sleeptimo == 0);
	EXPECT((u_int)td->td_swvoltick - before <= (u_int)ticks - before);
	return (NULL);
}

static const char *
own_map_mismatch(void)
{
	struct proc *p = curproc;
	vm_map_t map = &p->p_vmspace->vm_map;

	if (p->p_textvp == NULL)
		return (NULL);
	EXPECT(map->pmap == vmspace_pmap(p->p_vmspace) && map->nentries > 0);
	EXPECT(LOCK_CLASS(&map->lock.lock_object) == &lock_class_sx);
	EXPECT(vm_map_max(map) == p->p_sysent->sv_maxuser);
	EXPECT((uintptr_t)p->p_vmspace->vm_maxsaddr < p->p_vmspace->vm_stacktop);
	EXPECT(p->p_vmspace->vm_stacktop <= vm_map_max(map));
	EXPECT(p->p_fd != NULL && LOCK_CLASS(&p->p_fd->fd_sx.lock_object) == &lock_class_sx);
	EXPECT(p->p_textvp->v_type == VREG || p->p_textvp->v_type == VBAD);
	EXPECT((p->p_textvp->v_lock.lock_object.lo_flags & LO_IS_VNODE) != 0);

	/* Taking a map's lock for writing moves its version on. */
	vm_map_lock(map);
	u_int version = map->timestamp;
	vm_map_unlock(map);
	vm_map_lock(map);
	bool has_moved = map->timestamp != version;
	vm_map_unlock(map);
	EXPECT(has_moved);
	return (NULL);
}

/* The first thing that is not as the headers say, or NULL. */
static const char *
layout_mismatch(void)
{
	return (first_process_mismatch() ?: own_thread_mismatch() ?: own_map_mismatch());
}
