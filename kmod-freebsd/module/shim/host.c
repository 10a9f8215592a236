/* The kernel objects behind one descriptor: locks, timers and a thread. */
#include "shim.h"

#include <sys/callout.h>
#include <sys/event.h>
#include <sys/pcpu.h>
#include <sys/smp.h>

#include <machine/cpu.h>
#include <machine/frame.h>

struct sk_timer {
	struct callout callout;
	struct sk_host *host;
	size_t index;
	u_int cpu;
};

struct sk_host *
sk_host_create(void)
{
	struct sk_host *host = sk_allocate(sizeof(*host));

	if (host == NULL)
		return (NULL);
	memset(host, 0, sizeof(*host));
	sx_init(&host->descriptor_lock, "sample descriptor");
	mtx_init(&host->tracker_lock, "sample tracker", NULL, MTX_DEF);
	mtx_init(&host->reader_lock, "sample reader", NULL, MTX_DEF);
	knlist_init_mtx(&host->readers.si_note, &host->reader_lock);
	/* WITNESS accepts only the spin locks in its own list. */
	mtx_init(&host->call_lock, "sample call", NULL, MTX_SPIN | MTX_NOWITNESS);
	return (host);
}

void
sk_host_destroy(struct sk_host *host)
{
	seldrain(&host->readers);
	knlist_clear(&host->readers.si_note, 0);
	knlist_destroy(&host->readers.si_note);
	mtx_destroy(&host->call_lock);
	mtx_destroy(&host->reader_lock);
	mtx_destroy(&host->tracker_lock);
	sx_destroy(&host->descriptor_lock);
	sk_free(host, sizeof(*host));
}

struct sk_session *
sk_session(struct sk_host *host)
{
	return ((void *)atomic_load_acq_ptr((uintptr_t *)&host->session));
}

/* Gives an error only if a signal ends the wait for the descriptor's lock. */
int
sk_lock(struct sk_host *host, u_int lock)
{
	if (lock == SK_DESCRIPTOR_LOCK)
		return (sx_xlock_sig(&host->descriptor_lock));
	mtx_lock(&host->tracker_lock);
	host->tracker_locked_at = sbinuptime();
	return (0);
}

void
sk_unlock(struct sk_host *host, u_int lock)
{
	if (lock == SK_DESCRIPTOR_LOCK) {
		sx_xunlock(&host->descriptor_lock);
		return;
	}
	sk_note_longest(&sk_longest_lock_ns, sk_nanoseconds(sbinuptime() - host->tracker_locked_at));
	mtx_unlock(&host->tracker_lock);
}

void
sk_notify_reader(struct sk_host *host)
{
	mtx_lock(&host->reader_lock);
	wakeup(&host->readers);
	selwakeup(&host->readers);
	KNOTE_LOCKED(&host->readers.si_note, 0);
	mtx_unlock(&host->reader_lock);
}

void
sk_call_sweeper(struct sk_host *host)
{
	mtx_lock_spin(&host->call_lock);
	host->called = true;
	wakeup_one(&host->called);
	mtx_unlock_spin(&host->call_lock);
}

void
sk_await_call(struct sk_host *host, uint64_t ns)
{
	mtx_lock_spin(&host->call_lock);
	if (!host->called)
		msleep_spin_sbt(&host->called, &host->call_lock, "-",
		    sk_sbintime(ns), 0, C_PREL(3));
	host->called = false;
	mtx_unlock_spin(&host->call_lock);
}

void
sk_pause(uint64_t ns)
{
	pause_sbt("sample", sk_sbintime(ns), 0, C_PREL(3));
}

static void
serve(void *data, int pending __unused)
{
	struct sk_host *host = data;

	host->sweeper = curthread;
	sample_serve(host->session);
	host->sweeper = NULL;
}

static uint16_t
mode_of(struct thread *td, struct trapframe *frame)
{
	if (frame != NULL && TRAPF_USERMODE(frame))
		return (SK_USER);
	if (PRI_BASE(td->td_pri_class) == PRI_ITHD)
		return (SK_INTERRUPT);
	return (TD_IS_IDLETHREAD(td) ? SK_IDLE : SK_SYSTEM);
}

static void fire(void *data);

static void
arm(struct sk_timer *timer, uint64_t deadline)
{
	callout_reset_sbt_on(&timer->callout, sk_sbintime(deadline), 0, fire,
	    timer, timer->cpu, C_DIRECT_EXEC | C_ABSOLUTE);
}

/* Runs with interrupts off, on the interrupted thread's stack. */
static void
fire(void *data)
{
	struct sk_timer *timer = data;
	struct thread *td = curthread;
	struct sk_interrupted seen;
	struct sk_fired fired;

	sk_view_thread(td, &seen.thread);
	seen.trap_frame = (uintptr_t)td->td_intr_frame;
	seen.direct_map = sk_machine_direct_map(td);
	seen.cpu = curcpu;
	seen.mode = mode_of(td, td->td_intr_frame);
	seen.is_sweeper = td == timer->host->sweeper;
	seen.is_contending = sk_wanted_lock(td) != NULL;
	sample_fire(timer->host->session, timer->index, &seen, &fired);
	if (fired.next != 0)
		arm(timer, fired.next);
	if (fired.call_sweeper)
		sk_call_sweeper(timer->host);
	sk_note_longest(&sk_longest_interrupts_off_ns, fired.took_ns);
}

/* Ends the thread once it has served its run, and frees what sk_prepare made. */
void
sk_retire(struct sk_host *host)
{
	if (host->queue != NULL) {
		taskqueue_drain(host->queue, &host->task);
		taskqueue_free(host->queue);
		host->queue = NULL;
	}
	if (host->timers != NULL)
		sk_free(host->timers, host->timer_count * sizeof(*host->timers));
	host->timers = NULL;
}

/* Does all that can fail in starting a run. */
int
sk_prepare(struct sk_host *host, size_t timer_count)
{
	int error;

	host->timers = sk_allocate(timer_count * sizeof(*host->timers));
	if (host->timers == NULL)
		return (ENOMEM);
	host->timer_count = timer_count;
	for (size_t index = 0; index < timer_count; index++) {
		callout_init(&host->timers[index].callout, 1);
		host->timers[index].host = host;
		host->timers[index].index = index;
	}
	TASK_INIT(&host->task, 0, serve, host);
	host->queue = taskqueue_create("sample", M_NOWAIT,
	    taskqueue_thread_enqueue, &host->queue);
	/* Above every program, so that a busy system is still swept, but below interrupts. */
	error = host->queue == NULL ? ENOMEM :
	    taskqueue_start_threads(&host->queue, 1, PRI_MAX_ITHD, "sample sweep");
	if (error != 0)
		sk_retire(host);
	return (error);
}

void
sk_set_session(struct sk_host *host, struct sk_session *session)
{
	atomic_store_rel_ptr((uintptr_t *)&host->session, (uintptr_t)session);
}

void
sk_start_timer(struct sk_host *host, size_t index, u_int cpu, uint64_t deadline)
{
	host->timers[index].cpu = cpu;
	arm(&host->timers[index], deadline);
}

void
sk_start_sweeper(struct sk_host *host)
{
	taskqueue_enqueue(host->queue, &host->task);
}

void
sk_stop_timers(struct sk_host *host)
{
	for (size_t index = 0; index < host->timer_count; index++)
		callout_drain(&host->timers[index].callout);
}
