/*
 * The structures that the shim fills for Rust. Each mirrors the Rust type that
 * its comment names, and both sides assert the same size.
 */
#pragma once

#include <sys/types.h>

#define SK_SIZE(tag, bytes) _Static_assert(sizeof(struct tag) == (bytes), #tag)

/* sample_arch::Span */
struct sk_span {
	uint64_t start, end;
};

/* sample_arch::KernelLayout */
struct sk_layout {
	struct sk_span text, entry, syscall[2], leaving[2], thread_start;
};
SK_SIZE(sk_layout, 112);

/* sample_engine::Limits */
struct sk_limits {
	uint32_t max_hz, max_probes, max_threads, ring_kb;
};
SK_SIZE(sk_limits, 16);

/* sample_engine::ThreadView, which begins with sample_abi::Thread */
struct sk_thread {
	uint64_t time, born;
	uint32_t pid, tid, map_version, code_object, flags;
	char name[20];
	struct sk_span kernel_stack;
	uint64_t user_frame, user_end;
	struct sk_span main_stack;
	uint64_t table_root;
	uint32_t table_levels;
};
SK_SIZE(sk_thread, 120);
enum { SK_THREAD_NO_USER = 2 };

/* ffi::Interrupted */
struct sk_interrupted {
	struct sk_thread thread;
	uint64_t trap_frame;
	struct sk_span direct_map;
	uint32_t cpu;
	uint16_t mode;
	bool is_sweeper;
};
SK_SIZE(sk_interrupted, 152);
enum { SK_USER, SK_SYSTEM, SK_INTERRUPT, SK_IDLE };

/* sample_abi::Wait */
struct sk_wait {
	uint64_t channel, waited_ns, lock, detail[3];
	uint32_t owner_pid, owner_tid;
	uint8_t state, resource;
	uint16_t flags;
	char owner_name[20], message[32], syscall[32];
};
SK_SIZE(sk_wait, 144);
enum { SK_RUNNABLE, SK_SLEEPING, SK_BLOCKED, SK_STOPPED, SK_UNNEEDED };
enum { SK_INTERRUPTIBLE = 1, SK_HAS_AGE = 2 };
enum {
	SK_MUTEX = 1, SK_RWLOCK, SK_SX, SK_LOCKMGR, SK_PTHREAD_MUTEX,
	SK_USER_WORD, SK_CHILD, SK_PIPE_DATA, SK_PIPE_ROOM, SK_FILE_LOCK,
};

/* sample_engine::ParkedView */
struct sk_parked {
	struct sk_thread thread;
	uint64_t pc, fp;
	struct sk_wait wait;
	char mount[128];
};
SK_SIZE(sk_parked, 408);

/* sample_engine::ProcessMark */
struct sk_process_mark {
	uint64_t born, space;
	uint32_t map_version, jail;
};
SK_SIZE(sk_process_mark, 24);

/* sample_engine::ProcessView, which begins with sample_abi::Process */
struct sk_process {
	uint64_t time, born, executable_number;
	uint32_t pid, parent, jail, program, map_version;
	uint16_t event, flags;
	char name[20];
	uint32_t reserved;
	struct sk_process_mark mark;
	struct vnode *executable;
	uint64_t map_entries;
	char jail_name[256], jail_root[1024];
};
SK_SIZE(sk_process, 1392);
enum { SK_PROCESS_KERNEL = 1 };

/* ffi::Listed */
struct sk_listed {
	struct thread *first_thread;
	struct sk_process_mark mark;
};
SK_SIZE(sk_listed, 32);

/* ffi::MapCursor */
struct sk_map_cursor {
	struct vm_map *map;
	struct vm_map_entry *entry;
	struct vnode *file;
	struct sk_span trampoline;
	sbintime_t locked_at;
};
SK_SIZE(sk_map_cursor, 48);

/* sample_abi::Mapping */
struct sk_mapping {
	uint64_t start, end, offset, file;
	uint32_t object, kind;
};
SK_SIZE(sk_mapping, 40);
enum { SK_ANONYMOUS, SK_FILE, SK_SIGNAL_TRAMPOLINE };

/* sample_abi::NameFile */
struct sk_file_name {
	uint64_t file;
	uint32_t run, flags;
	uint64_t device, inode, size;
	int64_t modified_ns;
	char path[1024];
};
SK_SIZE(sk_file_name, 1072);
enum { SK_PATH = 1, SK_IDENTITY = 2 };

/* ffi::ThreadFields: offsets in struct thread */
struct sk_thread_fields {
	size_t next, tid, generation, switch_tick, inhibitors, state;
};
SK_SIZE(sk_thread_fields, 48);
