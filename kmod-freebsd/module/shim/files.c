/* Names a mapped file. This is the only code that asks a file system anything. */
#include "shim.h"

#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vnode.h>

/* The kernel's build generates these declarations, so its headers lack them. */
struct vop_stat_args {
	struct vop_generic_args generic;
	struct vnode *vnode;
	struct stat *status;
	struct ucred *active_credentials, *file_credentials;
};
extern struct vnodeop_desc vop_stat_desc;
int VOP_STAT_APV(const struct vop_vector *, struct vop_stat_args *);

/* A hold, unlike a reference, blocks no unmount, and ending it never waits for a disk. */
void
sk_hold_file(struct vnode *file)
{
	vhold(file);
}

void
sk_release_file(struct vnode *file)
{
	vdrop(file);
}

/* The lock is free at once, unless the file is being written or its holder is stuck. */
static bool
try_lock_file(struct vnode *file)
{
	for (int tries = 0; tries < 5; tries++) {
		int error = vn_lock(file, LK_SHARED | LK_NOWAIT);

		if (error != EBUSY)
			return (error == 0);
		pause_sbt("sample", SBT_1MS, 0, 0);
	}
	return (false);
}

/* Without an entry in the name cache, the search for a path would wait for the file's lock. */
static bool
can_seek_path(struct vnode *file)
{
	if (atomic_load_ptr(&TAILQ_FIRST(&file->v_cache_dst)) != NULL)
		return (true);
	vref(file);
	bool is_free = try_lock_file(file);
	if (is_free)
		vput(file);
	else
		vrele(file);
	return (is_free);
}

/* The file is held, and the name's results are zeroed. */
void
sk_name_file(struct vnode *file, uint32_t wanted, struct sk_file_name *name)
{
	struct stat status;
	struct vop_stat_args args = { { &vop_stat_desc }, file, &status, curthread->td_ucred, NOCRED };
	struct mount *mount = atomic_load_ptr(&file->v_mount);
	char *path, *buffer;

	if (mount == NULL || VN_IS_DOOMED(file))
		return;
	/* Mounts are never freed to the system. */
	name->device = (uint32_t)mount->mnt_stat.f_fsid.val[0];
	if (wanted == 0)
		return;
	vref(file);
	if ((wanted & SK_PATH) != 0 && can_seek_path(file) &&
	    vn_fullpath_global(file, &path, &buffer) == 0) {
		SK_COPY_NAME(name->path, path);
		name->flags |= SK_PATH;
		free(buffer, M_TEMP);
	}
	if ((wanted & SK_IDENTITY) == 0 || !try_lock_file(file)) {
		vrele(file);
		return;
	}
	if (VOP_STAT_APV(file->v_op, &args) == 0) {
		name->device = status.st_dev;
		name->inode = status.st_ino;
		name->size = status.st_size;
		name->modified_ns = status.st_mtim.tv_sec * SK_SECOND + status.st_mtim.tv_nsec;
		name->flags |= SK_IDENTITY;
	}
	vput(file);
}
