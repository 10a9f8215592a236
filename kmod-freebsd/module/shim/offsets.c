/* Where the engine finds members when it follows a wait to its file, mount or device. */
#include "shim.h"

#include <sys/bio.h>
#include <sys/buf.h>
#include <sys/conf.h>
#include <sys/fcntl.h>
#include <sys/lockf.h>
#include <sys/mount.h>
#include <sys/pipe.h>
#include <sys/umtx.h>
#include <sys/vnode.h>
#include <sys/wait.h>

_Static_assert(VCHR == 4 && sizeof(((struct vnode *)0)->v_type) == 1, "causes::VCHR");
_Static_assert(UMTX_OP_WAIT == 2 && P_PID == 0, "causes::between_programs");
_Static_assert(F_WRLCK == 3 && F_FLOCK == 0x20 && F_REMOTE == 0x80, "file_locks");
_Static_assert(sizeof(((struct lockf_entry *)0)->lf_type) == 2, "file_locks::FileLock");

/* No installed header has these two. The engine checks what it reads through them. */
struct lock_owner {
	void *links[2];
	int references, lo_flags;
	void *lo_id;
	pid_t lo_pid;
};

struct nfsmount_common {
	struct mtx lock;
	int flags, state;
	struct mount *nmcom_mountp;
};

#define MEMBER(tag, name) .name = offsetof(struct tag, name)

const struct sk_offsets sk_offsets = {
	MEMBER(proc, p_pid), MEMBER(lock_object, lo_name),
	.pipe_size = sizeof(struct pipe),
	MEMBER(vnode, v_type), MEMBER(vnode, v_mount), MEMBER(vnode, v_rdev),
	MEMBER(vnode, v_lockf), MEMBER(vnode, v_bufobj), MEMBER(bufobj, bo_numoutput),
	MEMBER(buf, b_lock), MEMBER(buf, b_bufobj),
	MEMBER(bio, bio_dev), MEMBER(bio, bio_to),
	MEMBER(cdev, si_name), MEMBER(cdev, si_mountpt),
	.f_mntonname = offsetof(struct mount, mnt_stat.f_mntonname),
	MEMBER(mount, mnt_data), MEMBER(nfsmount_common, nmcom_mountp),
	MEMBER(lockf, ls_active), MEMBER(lockf_entry, lf_link), MEMBER(lockf_entry, lf_type),
	MEMBER(lockf_entry, lf_start), MEMBER(lockf_entry, lf_end),
	MEMBER(lockf_entry, lf_owner), MEMBER(lockf_entry, lf_vnode),
	MEMBER(lock_owner, lo_flags), MEMBER(lock_owner, lo_id), MEMBER(lock_owner, lo_pid),
};
