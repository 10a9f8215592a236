/*
 * The least that a sampler could do, for the benchmarks to compare with: a
 * timer that does nothing, and a walk that only asks whether each thread has
 * run.
 */

#include <sys/param.h>
#include <sys/systm.h>
#include <sys/callout.h>
#include <sys/kernel.h>
#include <sys/lock.h>
#include <sys/mutex.h>
#include <sys/proc.h>
#include <sys/sx.h>
#include <sys/sysctl.h>

#define MAX_HZ 5000
#define WALKS 5

static SYSCTL_NODE(_debug, OID_AUTO, sample_bench, CTLFLAG_RW | CTLFLAG_MPSAFE,
    NULL, "Baselines for the benchmarks of sample");

static struct callout timer;
static sbintime_t interval, deadline;
static int timer_hz;
static struct sx timer_lock;
SX_SYSINIT(sample_bench, &timer_lock, "sample bench");

static void
tick_and_do_nothing(void *arg)
{
	deadline += interval;
	callout_reset_sbt_on(&timer, deadline, 0, tick_and_do_nothing, arg, 0,
	    C_DIRECT_EXEC | C_ABSOLUTE);
}

static int
set_timer_hz(SYSCTL_HANDLER_ARGS)
{
	int error, rate = timer_hz;

	error = sysctl_handle_int(oidp, &rate, 0, req);
	if (error != 0 || req->newptr == NULL)
		return (error);
	if (rate < 0 || rate > MAX_HZ)
		return (EINVAL);
	sx_xlock(&timer_lock);
	if (timer_hz != 0)
		callout_drain(&timer);
	timer_hz = rate;
	if (rate != 0) {
		callout_init(&timer, 1);
		interval = SBT_1S / rate;
		deadline = sbinuptime();
		tick_and_do_nothing(NULL);
	}
	sx_xunlock(&timer_lock);
	return (0);
}
SYSCTL_PROC(_debug_sample_bench, OID_AUTO, empty_hz,
    CTLTYPE_INT | CTLFLAG_RW | CTLFLAG_MPSAFE, NULL, 0, set_timer_hz, "I",
    "Rate of a callout that does nothing, on CPU 0");

static void
stop_timer(void *arg __unused)
{
	if (timer_hz != 0)
		callout_drain(&timer);
}
SYSUNINIT(sample_bench_timer, SI_SUB_DRIVERS, SI_ORDER_ANY, stop_timer, NULL);

/* Keeps the compiler from dropping the walk's reads. */
static volatile u_int walk_result;

static sbintime_t
time_walk(void)
{
	sbintime_t start = sbinuptime();
	struct proc *p;
	struct thread *td;
	u_int sum = 0;

	sx_slock(&allproc_lock);
	FOREACH_PROC_IN_SYSTEM(p) {
		PROC_LOCK(p);
		FOREACH_THREAD_IN_PROC(p, td)
			sum += td->td_generation + TD_IS_RUNNING(td);
		PROC_UNLOCK(p);
	}
	sx_sunlock(&allproc_lock);
	walk_result = sum;
	return (sbinuptime() - start);
}

static int
get_walk_ns(SYSCTL_HANDLER_ARGS)
{
	sbintime_t best = SBT_MAX;
	uint64_t ns;

	for (int i = 0; i < WALKS; i++) {
		sbintime_t took = time_walk();

		best = MIN(best, took);
	}
	ns = sbttons(best);
	return (sysctl_handle_64(oidp, &ns, 0, req));
}
SYSCTL_PROC(_debug_sample_bench, OID_AUTO, walk_ns,
    CTLTYPE_U64 | CTLFLAG_RD | CTLFLAG_MPSAFE, NULL, 0, get_walk_ns, "QU",
    "Least time to read every thread's switch count and state");
