/* The kern.sample sysctls, and the memory that one of them caps. */
#include "shim.h"

#include <sys/sysctl.h>

static MALLOC_DEFINE(M_SAMPLE, "sample", "sample(4) buffers and tables");

static u_int max_hz = 5000;
static u_int max_probes = 1000;
static u_int max_threads = 250000;
static u_int ring_kb = 1024;
static u_int max_memory_mb;
static u_long memory_bytes;
u_long sk_longest_interrupts_off_ns, sk_longest_lock_ns;

static int
sysctl_at_most(SYSCTL_HANDLER_ARGS)
{
	u_int value = *(u_int *)arg1;
	int error = sysctl_handle_int(oidp, &value, 0, req);

	if (error != 0 || req->newptr == NULL)
		return (error);
	if (value < 1 || value > arg2)
		return (EINVAL);
	*(u_int *)arg1 = value;
	return (0);
}

#define TUNABLE(name, most, description)				\
	SYSCTL_PROC(_kern_sample, OID_AUTO, name,			\
	    CTLTYPE_UINT | CTLFLAG_RWTUN | CTLFLAG_MPSAFE, &name, most,	\
	    sysctl_at_most, "IU", description)

static SYSCTL_NODE(_kern, OID_AUTO, sample, CTLFLAG_RW | CTLFLAG_MPSAFE, NULL,
    "Sampling of threads");
TUNABLE(max_hz, 100000, "Highest rate of a probe or a sweep");
TUNABLE(max_probes, 65535, "Most probes at once");
TUNABLE(max_threads, 1 << 24, "Most threads that one run keeps track of");
TUNABLE(ring_kb, 1 << 18, "Size of each CPU's buffer, in KiB");
TUNABLE(max_memory_mb, 1 << 20, "Most memory for all runs, in MiB");
SYSCTL_ULONG(_kern_sample, OID_AUTO, memory_bytes, CTLFLAG_RD, &memory_bytes,
    0, "Memory in use");
SYSCTL_ULONG(_kern_sample, OID_AUTO, longest_interrupts_off_ns, CTLFLAG_RW,
    &sk_longest_interrupts_off_ns, 0, "Longest time with interrupts off");
SYSCTL_ULONG(_kern_sample, OID_AUTO, longest_lock_ns, CTLFLAG_RW,
    &sk_longest_lock_ns, 0, "Longest hold of the process list or a map");

static void
choose_memory_limit(void *unused __unused)
{
	if (max_memory_mb == 0)
		max_memory_mb = MAX(ptoa((u_long)physmem) / 8 >> 20, 1);
}
SYSINIT(sample_memory, SI_SUB_DRIVERS, SI_ORDER_FIRST, choose_memory_limit, NULL);

void
sk_limits(struct sk_limits *limits)
{
	*limits = (struct sk_limits){ max_hz, max_probes, max_threads, ring_kb };
}

void *
sk_allocate(size_t bytes)
{
	u_long limit = (u_long)max_memory_mb << 20;
	void *memory = NULL;

	if (bytes > limit)
		return (NULL);
	if (atomic_fetchadd_long(&memory_bytes, bytes) + bytes <= limit)
		memory = malloc(bytes, M_SAMPLE, M_NOWAIT);
	if (memory == NULL)
		atomic_subtract_long(&memory_bytes, bytes);
	return (memory);
}

void
sk_free(void *memory, size_t bytes)
{
	free(memory, M_SAMPLE);
	atomic_subtract_long(&memory_bytes, bytes);
}
