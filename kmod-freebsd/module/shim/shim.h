/*
 * What the shim's files share. The shim reaches the kernel's macros, inline
 * functions and struct fields for Rust: src/ffi.rs declares its sk_ functions,
 * and src/device.rs and src/events.rs define the sample_ functions that it calls.
 */
#pragma once

#include <sys/param.h>
#include <sys/systm.h>
#include <sys/kernel.h>
#include <sys/limits.h>
#include <sys/lock.h>
#include <sys/malloc.h>
#include <sys/mutex.h>
#include <sys/proc.h>
#include <sys/resourcevar.h>
#include <sys/selinfo.h>
#include <sys/sx.h>
#include <sys/taskqueue.h>

#include <vm/vm.h>
#include <vm/pmap.h>
#include <vm/vm_map.h>

#include "records.h"

#define SK_SECOND 1000000000ul

/* How often to try a lock that is only ever held for a moment. */
#define SK_TRIES 200

struct sk_session;

/* One open descriptor of /dev/sample. */
struct sk_host {
	struct sx descriptor_lock;
	struct mtx tracker_lock;
	sbintime_t tracker_locked_at;
	struct sk_session *session;	/* set once */
	struct mtx reader_lock;
	struct selinfo readers;
	struct mtx call_lock;		/* spin */
	bool called;			/* under call_lock */
	struct taskqueue *queue;
	struct task task;
	struct thread *sweeper;
	struct sk_timer *timers;
	size_t timer_count;
};

int sample_ioctl(struct sk_host *, u_long command, void *data);
int sample_read(struct sk_session *, struct uio *, bool *wait);
int64_t sample_readable(struct sk_session *, bool *finished);
void sample_close(struct sk_session *);
void sample_serve(struct sk_session *);
void sample_fire(struct sk_session *, size_t timer,
    const struct sk_interrupted *, struct sk_fired *);
void sample_forked(uint32_t parent, uint32_t child);
void sample_leaving(struct proc *, uint32_t pid, bool exec);
void sample_loaded_module(const char *path, size_t length, uint64_t start,
    uint64_t size);

/* tunables.c */
extern u_long sk_longest_interrupts_off_ns, sk_longest_lock_ns;
void *sk_allocate(size_t bytes);
void sk_free(void *memory, size_t bytes);

/* host.c */
struct sk_host *sk_host_create(void);
void sk_host_destroy(struct sk_host *);
struct sk_session *sk_session(struct sk_host *);

/* hooks.c */
void sk_hooks_register(void);
void sk_hooks_deregister(void);

/* processes.c */
struct vm_map *sk_lock_map(struct proc *, uint32_t pid, int entries,
    struct sk_process_mark *);

/* system.c */
const void *sk_ram(uint64_t physical);

/* threads.c */
bool sk_is_parked_in(struct proc *, struct thread *, uint32_t tid);
void sk_view_thread(struct thread *, struct sk_thread *);

/* waits.c */
void sk_view_wait(struct thread *, struct sk_parked *);
void sk_view_turnstile(struct thread *, struct turnstile *, struct sk_wait *);

/* machine.c */
void sk_machine_tables(struct vmspace *, struct sk_thread *);
void sk_machine_resume_point(struct thread *, struct sk_parked *);
struct sk_span sk_machine_direct_map(struct thread *);
bool sk_machine_is_boot_ram(uint64_t physical);

static inline uint64_t
sk_nanoseconds(sbintime_t time)
{
	return ((time >> 32) * SK_SECOND + ((time & 0xffffffff) * SK_SECOND >> 32));
}

/* Rounds up, so that a timer never fires before its deadline. */
static inline sbintime_t
sk_sbintime(uint64_t ns)
{
	if (ns / SK_SECOND >= INT32_MAX)
		return (SBT_MAX);
	return ((ns / SK_SECOND << 32) + (ns % SK_SECOND << 32) / SK_SECOND + 1);
}

/* Two CPUs can race here. The figure is only for people to read. */
static inline void
sk_note_longest(u_long *longest, uint64_t ns)
{
	if (ns > atomic_load_long(longest))
		atomic_store_long(longest, ns);
}

/* A process's lock can be held by a thread that is itself stuck. */
static inline bool
sk_try_lock_process(struct proc *p)
{
	for (int tries = 0; tries < SK_TRIES; tries++) {
		if (PROC_TRYLOCK(p))
			return (true);
		cpu_spinwait();
	}
	return (false);
}

/* FreeBSD 14 does not keep it. */
static inline struct lock_object *
sk_wanted_lock(struct thread *td __unused)
{
#ifdef THREAD_CONTENDS_ON_LOCK
	return (td->td_wantedlock);
#else
	return (NULL);
#endif
}

static inline uint64_t
sk_born(struct proc *p)
{
	return (p->p_stats->p_start.tv_sec * 1000000ul + p->p_stats->p_start.tv_usec);
}

/* VM objects are never freed to the system, so their addresses identify them. */
static inline uint32_t
sk_object_number(struct vm_object *object)
{
	return ((uint32_t)((uintptr_t)object >> 4) | 1u << 31);
}

static inline void
sk_copy_name(char *to, const char *from, size_t most)
{
	for (size_t at = 0; at < most && (to[at] = from[at]) != 0; at++)
		continue;
}

/* Copies a name that may be changing, to an array of zeros. */
#define SK_COPY_NAME(to, from) sk_copy_name((to), (from), sizeof(to) - 1)
