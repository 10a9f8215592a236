/* Faults and a deadlock, for the checks of sample klog. */
#include "test_module.h"

#include <sys/kdb.h>
#include <sys/kthread.h>
#include <sys/sx.h>

#include <machine/frame.h>

#include "../../userland/klog/tests/kernel/faults.h"

static volatile bool is_over;

/* As the kernel's debugger, lets the machine outlive a fault: only the thread ends. */
static int
end_faulting_thread(int type __unused, int code __unused)
{
	kdb_backtrace();
#ifdef __amd64__
	kdb_frame->tf_rip = (uintptr_t)kthread_exit;
#else
	kdb_frame->tf_elr = (uintptr_t)kthread_exit;
#endif
	is_over = true;
	return (1);
}

static void
faulting_thread(void *number)
{
	plant_fault((uintptr_t)number);
	is_over = true;
	kthread_exit();
}

static int
survive_fault(uint64_t number)
{
	static struct kdb_dbbe debugger = { .dbbe_name = "test", .dbbe_trap = end_faulting_thread };
	struct kdb_dbbe *usual = kdb_dbbe;
	int error;

	is_over = false;
	kdb_dbbe = &debugger;
	error = kthread_add(faulting_thread, (void *)number, NULL, NULL, 0, 0, "faulting");
	while (error == 0 && !is_over)
		pause("fault", 1);
	kdb_dbbe = usual;
	return (error);
}
ACTION(survive, survive_fault, "Take this planted fault, with debug.debugger_on_trap set");

static int
panic_of_fault(uint64_t number)
{
	plant_fault(number);
	return (0);
}
ACTION(planted, panic_of_fault, "Panic, by this planted fault");

static struct sx pair[2];
SX_SYSINIT(sample_test_left, &pair[0], "test left");
SX_SYSINIT(sample_test_right, &pair[1], "test right");

static int
take_pair(uint64_t first)
{
	sx_xlock(&pair[first != 0]);
	while (sx_xholder(&pair[first == 0]) == NULL)
		pause("pair", 1);
	sx_xlock(&pair[first == 0]);
	return (0);
}
ACTION(pair, take_pair, "Take two sx locks, this one first: 0 and 1 deadlock for ever");

static struct sx kept;
SX_SYSINIT(sample_test_kept, &kept, "test kept");

static int
keep_lock(uint64_t unused __unused)
{
	sx_xlock(&kept);
	for (;;)
		pause("holding", 1000 * hz);
}
ACTION(keep, keep_lock, "Take an sx lock, and sleep for ever");
