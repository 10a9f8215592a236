/* Takes a lock and keeps it. A second taker waits for the first. */
#include "test_module.h"

#include <sys/fcntl.h>
#include <sys/lockmgr.h>
#include <sys/namei.h>
#include <sys/rwlock.h>
#include <sys/sched.h>
#include <sys/signalvar.h>
#include <sys/smp.h>
#include <sys/sx.h>
#include <sys/vnode.h>

#include <vm/vm.h>
#include <vm/pmap.h>
#include <vm/vm_extern.h>
#include <vm/vm_map.h>

static struct mtx mutex;
static struct rwlock rwlock;
static struct sx sx;
static struct lock lockmgr_lock;
MTX_SYSINIT(sample_test_mutex, &mutex, "test mutex", MTX_DEF);
RW_SYSINIT(sample_test_rwlock, &rwlock, "test rwlock");
SX_SYSINIT(sample_test_sx, &sx, "test sx");

static u_int holders;
SYSCTL_UINT(_debug_sample_test, OID_AUTO, holders, CTLFLAG_RD, &holders, 0,
    "Threads that have their lock");

static void
make_lockmgr_lock(void *unused __unused)
{
	lockinit(&lockmgr_lock, PVFS, "test lockmgr", 0, 0);
}
SYSINIT(sample_test_lockmgr, SI_SUB_LOCK, SI_ORDER_ANY, make_lockmgr_lock, NULL);

static void
destroy_lockmgr_lock(void *unused __unused)
{
	lockdestroy(&lockmgr_lock);
}
SYSUNINIT(sample_test_lockmgr, SI_SUB_LOCK, SI_ORDER_ANY, destroy_lockmgr_lock, NULL);

static __noinline void
hold_asleep(void)
{
	atomic_add_int(&holders, 1);
	while (tsleep(&holders, PCATCH | PNOLOCK, "holding", 0) == 0)
		;
	atomic_subtract_int(&holders, 1);
}

/* The owner of a mutex or rwlock must not sleep. */
static __noinline void
hold_awake(void)
{
	atomic_add_int(&holders, 1);
	while (!SIGPENDING(curthread)) {
		DELAY(1000);
		kern_yield(PRI_MAX_TIMESHARE);
	}
	atomic_subtract_int(&holders, 1);
}

/* A taker spins while the owner runs. On the owner's CPU it has to block. */
static void
bind_to(int cpu)
{
	thread_lock(curthread);
	if (cpu != NOCPU)
		sched_bind(curthread, cpu);
	else
		sched_unbind(curthread);
	thread_unlock(curthread);
}

static int
take_mutex(uint64_t unused __unused)
{
	bind_to(0);
	mtx_lock(&mutex);
	hold_awake();
	mtx_unlock(&mutex);
	bind_to(NOCPU);
	return (EINTR);
}
ACTION(mutex, take_mutex, "Hold a mutex");

static __noinline void
hold_briefly(void)
{
	DELAY(4000);
	NO_TAIL_CALL();
}

/* A thread that spun for good would starve all that wait for its CPU. */
static int
contend(uint64_t is_slow)
{
	if (mp_ncpus < 2)
		return (EINVAL);
	bind_to(is_slow != 0);
	while (!SIGPENDING(curthread)) {
		mtx_lock(&mutex);
		if (is_slow)
			hold_briefly();
		mtx_unlock(&mutex);
		DELAY(500);
		kern_yield(PRI_MAX_TIMESHARE);
	}
	bind_to(NOCPU);
	return (EINTR);
}
ACTION(contend, contend, "Take a mutex again and again: 1 for 4 ms, 0 for no time, on another CPU");

static int
take_rwlock(uint64_t exclusive)
{
	bind_to(0);
	if (exclusive)
		rw_wlock(&rwlock);
	else
		rw_rlock(&rwlock);
	hold_awake();
	rw_unlock(&rwlock);
	bind_to(NOCPU);
	return (EINTR);
}
ACTION(rwlock, take_rwlock, "Hold an rwlock: 1 to write, 0 to read");

static int
take_sx(uint64_t exclusive)
{
	if (exclusive)
		sx_xlock(&sx);
	else
		sx_slock(&sx);
	hold_asleep();
	sx_unlock(&sx);
	return (EINTR);
}
ACTION(sx, take_sx, "Hold an sx lock: 1 exclusive, 0 shared");

static int
take_lockmgr(uint64_t unused __unused)
{
	lockmgr(&lockmgr_lock, LK_EXCLUSIVE, NULL);
	hold_asleep();
	lockmgr(&lockmgr_lock, LK_RELEASE, NULL);
	return (EINTR);
}
ACTION(lockmgr, take_lockmgr, "Hold a lockmgr lock");

static int
take_map(uint64_t pid)
{
	struct vmspace *space;
	struct proc *p = pfind(pid);

	if (p == NULL)
		return (ESRCH);
	space = vmspace_acquire_ref(p);
	PROC_UNLOCK(p);
	if (space == NULL)
		return (ESRCH);
	vm_map_lock(&space->vm_map);
	hold_asleep();
	vm_map_unlock(&space->vm_map);
	vmspace_free(space);
	return (EINTR);
}
ACTION(map, take_map, "Hold the map lock of this process");

static int
sysctl_vnode(SYSCTL_HANDLER_ARGS)
{
	char path[256] = "";
	struct nameidata lookup;
	int error = sysctl_handle_string(oidp, path, sizeof(path), req);

	if (error != 0 || req->newptr == NULL)
		return (error);
	NDINIT(&lookup, LOOKUP, FOLLOW, UIO_SYSSPACE, path);
	if ((error = namei(&lookup)) != 0)
		return (error);
	NDFREE_PNBUF(&lookup);
	vn_lock(lookup.ni_vp, LK_EXCLUSIVE | LK_RETRY);
	hold_asleep();
	vput(lookup.ni_vp);
	return (EINTR);
}
SYSCTL_PROC(_debug_sample_test, OID_AUTO, vnode,
    CTLTYPE_STRING | CTLFLAG_RW | CTLFLAG_MPSAFE, NULL, 0, sysctl_vnode, "A",
    "Hold the vnode lock of this file");
