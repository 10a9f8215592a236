/* Tells the runs of forks, execs, exits and new kernel modules. */
#include "shim.h"

#include <sys/eventhandler.h>
#include <sys/linker.h>
#include <sys/rmlock.h>

_Static_assert(sizeof(struct rm_priotracker) <= SK_READ_LOCK_BYTES, "shared::ReadLock");

/* Unlike an sx lock, it lends the priority of those who wait to those who hold it. */
static struct rmlock runs_lock;
static eventhandler_tag fork_tag, exec_tag, exit_tag, module_tag;

static void
on_fork(void *unused __unused, struct proc *parent, struct proc *child,
    int flags __unused)
{
	sample_forked(parent->p_pid, child->p_pid);
}

static void
on_exec(void *unused __unused, struct proc *p, struct image_params *image __unused)
{
	sample_leaving(p, p->p_pid, true);
}

static void
on_exit(void *unused __unused, struct proc *p)
{
	sample_leaving(p, p->p_pid, false);
}

static void
on_module(void *unused __unused, struct linker_file *file)
{
	sample_loaded_module(file->pathname, strnlen(file->pathname, MAXPATHLEN),
	    (uintptr_t)file->address, file->size);
}

void
sk_hooks_register(void)
{
	rm_init(&runs_lock, "sample runs");
	fork_tag = EVENTHANDLER_REGISTER(process_fork, on_fork, NULL, EVENTHANDLER_PRI_ANY);
	/* First, as other handlers may take mappings away. */
	exec_tag = EVENTHANDLER_REGISTER(process_exec, on_exec, NULL, EVENTHANDLER_PRI_FIRST);
	exit_tag = EVENTHANDLER_REGISTER(process_exit, on_exit, NULL, EVENTHANDLER_PRI_FIRST);
	module_tag = EVENTHANDLER_REGISTER(kld_load, on_module, NULL, EVENTHANDLER_PRI_ANY);
}

/* Each of these waits for handlers that are running. */
void
sk_hooks_deregister(void)
{
	EVENTHANDLER_DEREGISTER(process_fork, fork_tag);
	EVENTHANDLER_DEREGISTER(process_exec, exec_tag);
	EVENTHANDLER_DEREGISTER(process_exit, exit_tag);
	EVENTHANDLER_DEREGISTER(kld_load, module_tag);
	rm_destroy(&runs_lock);
}

/* Without a reader it locks for writing. */
void
sk_lock_runs(struct rm_priotracker *reader)
{
	if (reader == NULL)
		rm_wlock(&runs_lock);
	else
		rm_rlock(&runs_lock, reader);
}

void
sk_unlock_runs(struct rm_priotracker *reader)
{
	if (reader == NULL)
		rm_wunlock(&runs_lock);
	else
		rm_runlock(&runs_lock, reader);
}
