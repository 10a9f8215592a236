/*
 * The structures that the shim fills for Rust. Each has the members of a Rust
 * type. xtask writes mirrors.h from those types, which asserts every offset,
 * size and constant here: see xtask/src/kmod/mirrors.rs.
 */
#pragma once

#include <sys/types.h>

struct sk_span {
	uint64_t start, end;
};

struct sk_layout {
	struct sk_span text, entry, syscall[2], leaving[2], thread_start;
};

struct sk_tables {
	uint64_t root;
	uint32_t levels;
};

struct sk_limits {
	uint32_t max_hz, max_probes, max_threads, ring_kb;
};

struct sk_thread_record {
	uint64_t time, born;
	uint32_t pid, tid, map_version, code_object, flags;
	char name[20];
};
enum { SK_THREAD_NO_USER = 2 };

struct sk_thread {
	struct sk_thread_record record;
	struct sk_span kernel_stack;
	uint64_t user_frame, user_end;
	struct sk_span main_stack;
	struct sk_tables tables;
};

struct sk_interrupted {
	struct sk_thread thread;
	uint64_t trap_frame;
	struct sk_span direct_map;
	uint32_t cpu;
	uint16_t mode;
	bool is_sweeper, is_contending;
};
enum { SK_USER, SK_SYSTEM, SK_INTERRUPT, SK_IDLE };

struct sk_fired {
	uint64_t next, took_ns;
	bool call_sweeper;
};

struct sk_wait {
	uint64_t channel, waited_ns, lock, detail[3];
	uint32_t owner_pid, owner_tid;
	uint8_t state, resource;
	uint16_t flags;
	char owner_name[20], message[32], syscall[32];
	uint64_t timeout_ns, cpu_ns, channel_at, switches_at;
	uint32_t switches, blocks, call, descriptors;
};
enum { SK_RUNNABLE, SK_SLEEPING, SK_BLOCKED, SK_STOPPED, SK_UNNEEDED };
enum { SK_INTERRUPTIBLE = 1, SK_HAS_AGE = 2, SK_AGE_CAN_WRAP = 4 };
enum { SK_MUTEX = 1, SK_RWLOCK, SK_SX, SK_LOCKMGR };

struct sk_parked {
	struct sk_thread thread;
	uint64_t pc, fp;
	struct sk_wait wait;
	uint64_t arguments[3], address, process, vnode;
	uint32_t vfork_child;
};

struct sk_process_mark {
	uint64_t born, space;
	uint32_t map_version, jail;
};

struct sk_process_record {
	uint64_t time, born, executable;
	uint32_t pid, parent, jail, program, map_version;
	uint16_t event, flags;
	char name[20];
	uint32_t uid;
};
enum { SK_PROCESS_KERNEL = 1, SK_PROCESS_FORKED = 4 };

struct sk_process {
	struct sk_process_record record;
	struct sk_process_mark mark;
	struct vnode *executable;
	uint64_t map_entries;
	char jail_name[256], jail_root[1024], command[504];
	uint64_t command_bytes;
};

struct sk_open_file {
	struct vnode *vnode;
	uint64_t object;
	uint16_t kind;
};
enum { SK_VNODE = 1, SK_SOCKET, SK_PIPE, SK_FIFO, SK_KQUEUE };
enum { SK_LOCAL = 1, SK_INET, SK_INET6 = 28 };
enum { SK_SEEN_WAITS = 16384 };

struct sk_listing {
	struct proc *process;
	uint32_t pid;
};

struct sk_locked_process {
	struct thread *first_thread;
	struct sk_process_mark mark;
	int64_t locked_at;
};

struct sk_map_cursor {
	struct vm_map *map;
	struct vm_map_entry *entry;
	struct vnode *file;
	struct sk_span trampoline;
	struct sk_span vdso;	/* a Linux program's image, in the kernel */
	sbintime_t locked_at;
	struct sk_span stretches;
};

struct sk_survey {
	struct sk_process_mark mark;
	sbintime_t unlocked_at;
	uint64_t count;
	struct sk_span stretches[16];
};

struct sk_mapping {
	uint64_t start, end, offset, file;
	uint32_t object, kind;
};
enum { SK_ANONYMOUS, SK_FILE, SK_SIGNAL_TRAMPOLINE, SK_VDSO };

struct sk_file_name {
	uint64_t file;
	uint32_t run, flags;
	uint64_t device, inode, size;
	int64_t modified_ns;
	char path[1024];
};
enum { SK_PATH = 1, SK_IDENTITY = 2 };

/* Offsets in struct thread. */
struct sk_thread_fields {
	size_t next, tid, generation, inhibitors, state;
};

/* Offsets in the structures that Rust reads without a lock. */
struct sk_offsets {
	uint64_t p_pid, lo_name, pipe_size, pipe_peer;
	uint64_t v_type, v_mount, v_rdev, v_lockf, v_bufobj, bo_numoutput;
	uint64_t b_lock, b_xflags, b_bufobj, bio_dev, bio_to;
	uint64_t si_name, si_mountpt, f_mntonname, mnt_data, nmcom_mountp;
	uint64_t ls_active, lf_link, lf_type, lf_start, lf_end, lf_owner, lf_vnode;
	uint64_t lo_flags, lo_id, lo_pid;
	uint64_t kq_knlist, kq_knlistsize, kn_link, kn_kq, kn_status, event_filter;
	uint64_t so_proto, so_options, so_pcb, so_vnet, pr_domain, pr_protocol, dom_family;
	uint64_t unp_socket, unp_conn, unp_addr;
	uint64_t inp_socket, inp_flags, inp_vflag, local_port, remote_port, local_address, remote_address;
};

enum { SK_DESCRIPTOR_LOCK, SK_TRACKER_LOCK };

#include <mirrors.h>
