/* What one of a process's descriptors stands for. */
#include "shim.h"

#include <sys/file.h>
#include <sys/filedesc.h>
#include <sys/vnode.h>

_Static_assert(DTYPE_VNODE == SK_VNODE && DTYPE_SOCKET == SK_SOCKET && DTYPE_PIPE == SK_PIPE &&
    DTYPE_FIFO == SK_FIFO && DTYPE_KQUEUE == SK_KQUEUE, "sample_abi::FileType");

/* The process's lock keeps its table, and the table's lock its files. */
static struct filedesc *
try_lock_table(struct proc *p)
{
	struct filedesc *table;

	if (!sk_try_lock_process(p))
		return (NULL);
	table = p->p_state == PRS_NORMAL && (p->p_flag & P_WEXIT) == 0 ? p->p_fd : NULL;
	if (table != NULL && sx_try_slock(&table->fd_sx))
		return (table);
	PROC_UNLOCK(p);
	return (NULL);
}

static void
unlock_table(struct proc *p, struct filedesc *table)
{
	sx_sunlock(&table->fd_sx);
	PROC_UNLOCK(p);
}

/* A file gets no reference, as ending the last one would close it here. */
bool
sk_open_file(struct proc *p, uint32_t number, struct sk_open_file *out)
{
	struct filedesc *table = try_lock_table(p);
	struct file *file = NULL;

	if (table == NULL)
		return (false);
	if (number < (u_int)table->fd_nfiles)
		file = table->fd_ofiles[number].fde_file;
	if (file != NULL) {
		out->kind = file->f_type;
		out->object = (uintptr_t)file->f_data;
		out->vnode = out->kind == SK_VNODE || out->kind == SK_FIFO ? file->f_vnode : NULL;
		if (out->vnode != NULL)
			vhold(out->vnode);
	}
	unlock_table(p, table);
	return (file != NULL);
}

/*
 * Whether process `pid` has this open file, whose address is only compared. It
 * looks at `*count` descriptors at most, and leaves there how many it did.
 */
bool
sk_has_file(struct proc *p, uint32_t pid, uint64_t file, uint32_t *count)
{
	struct filedesc *table = try_lock_table(p);
	uint32_t limit = *count;
	bool found = false;

	*count = 0;
	if (table == NULL)
		return (false);
	*count = p->p_pid == (pid_t)pid ? MIN(limit, (u_int)table->fd_nfiles) : 0;
	for (uint32_t number = 0; number < *count && !found; number++)
		found = (uintptr_t)table->fd_ofiles[number].fde_file == file;
	unlock_table(p, table);
	return (found);
}
