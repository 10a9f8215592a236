/* Where the engine finds members when it follows a wait to its file, socket, mount or device. */
#include "shim.h"

#include <sys/bio.h>
#include <sys/buf.h>
#include <sys/conf.h>
#include <sys/domain.h>
#include <sys/event.h>
#include <sys/eventvar.h>
#include <sys/fcntl.h>
#include <sys/lockf.h>
#include <sys/mount.h>
#include <sys/pipe.h>
#include <sys/poll.h>
#include <sys/protosw.h>
#include <sys/socket.h>
#include <sys/socketvar.h>
#include <sys/umtx.h>
#include <sys/un.h>
#include <sys/unpcb.h>
#include <sys/vnode.h>
#include <sys/wait.h>

#include <netinet/in.h>

/* For the kernel it needs headers that are not installed. libprocstat sees the same structure so. */
#undef _KERNEL
#define _WANT_INPCB
#include <netinet/in_pcb.h>

_Static_assert(VREG == 1 && VDIR == 2 && VCHR == 4 && sizeof(((struct vnode *)0)->v_type) == 1, "causes::VCHR");
_Static_assert(UMTX_OP_WAIT == 2 && P_PID == 0, "causes::between_programs");
_Static_assert(F_WRLCK == 3 && F_FLOCK == 0x20 && F_REMOTE == 0x80, "file_locks");
_Static_assert(sizeof(((struct lockf_entry *)0)->lf_type) == 2, "file_locks::FileLock");
_Static_assert(URWLOCK_WRITE_OWNER == 1u << 31 && sizeof(struct urwlock) == 32, "waits");
_Static_assert(POLLOUT == 4 && EVFILT_READ == -1 && EVFILT_WRITE == -2 && KN_DISABLED == 4,
    "descriptors");
_Static_assert(SO_ACCEPTCONN == 2 && INP_ANONPORT == 0x40 && INP_IPV6 == 2 &&
    offsetof(struct sockaddr_un, sun_path) == 2, "sockets");
_Static_assert(AF_LOCAL == SK_LOCAL && AF_INET == SK_INET && AF_INET6 == SK_INET6, "Family");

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
	.pipe_size = sizeof(struct pipe), MEMBER(pipe, pipe_peer),
	MEMBER(vnode, v_type), MEMBER(vnode, v_mount), MEMBER(vnode, v_rdev),
	MEMBER(vnode, v_lockf), MEMBER(vnode, v_bufobj), MEMBER(bufobj, bo_numoutput),
	MEMBER(buf, b_lock), MEMBER(buf, b_xflags), MEMBER(buf, b_bufobj),
	MEMBER(bio, bio_dev), MEMBER(bio, bio_to),
	MEMBER(cdev, si_name), MEMBER(cdev, si_mountpt),
	.f_mntonname = offsetof(struct mount, mnt_stat.f_mntonname),
	MEMBER(mount, mnt_data), MEMBER(nfsmount_common, nmcom_mountp),
	MEMBER(lockf, ls_active), MEMBER(lockf_entry, lf_link), MEMBER(lockf_entry, lf_type),
	MEMBER(lockf_entry, lf_start), MEMBER(lockf_entry, lf_end),
	MEMBER(lockf_entry, lf_owner), MEMBER(lockf_entry, lf_vnode),
	MEMBER(lock_owner, lo_flags), MEMBER(lock_owner, lo_id), MEMBER(lock_owner, lo_pid),
	MEMBER(kqueue, kq_knlist), MEMBER(kqueue, kq_knlistsize),
	MEMBER(knote, kn_link), MEMBER(knote, kn_kq), MEMBER(knote, kn_status),
	.event_filter = offsetof(struct knote, kn_filter),
	MEMBER(socket, so_proto), MEMBER(socket, so_options), MEMBER(socket, so_pcb),
	MEMBER(socket, so_vnet), MEMBER(protosw, pr_domain), MEMBER(protosw, pr_protocol),
	MEMBER(domain, dom_family),
	MEMBER(unpcb, unp_socket), MEMBER(unpcb, unp_conn), MEMBER(unpcb, unp_addr),
	MEMBER(inpcb, inp_socket), MEMBER(inpcb, inp_flags), MEMBER(inpcb, inp_vflag),
	.local_port = offsetof(struct inpcb, inp_lport),
	.remote_port = offsetof(struct inpcb, inp_fport),
	.local_address = offsetof(struct inpcb, in6p_laddr),
	.remote_address = offsetof(struct inpcb, in6p_faddr),
};
