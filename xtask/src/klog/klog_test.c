// SPDX-License-Identifier: BSD-2-Clause
/*
 * A test-only Linux module that logs traces at known lines. Write "ACTION VALUE" to its
 * parameter "run". Each "line:" comment names a line that the checks expect.
 */
#include <linux/delay.h>
#include <linux/hrtimer.h>
#include <linux/kernel.h>
#include <linux/module.h>
#include <linux/string.h>

#include "faults.h"

#define opaque __attribute__((noipa))
/* Work after a call keeps it from becoming a jump. */
#define no_tail_call() barrier()

static volatile unsigned long sink;
static unsigned long *volatile nowhere;
static volatile bool timer_fired;

static __always_inline void klog_dump_inlined(void)
{
	dump_stack(); /* line: dump */
	no_tail_call();
}

static opaque void klog_dump_leaf(unsigned long value)
{
	klog_dump_inlined(); /* line: dump_inlined */
	sink = value;
}

static opaque void klog_dump_jump(unsigned long value)
{
	klog_dump_leaf(value + 1);
}

static opaque void klog_dump(unsigned long value)
{
	klog_dump_jump(value); /* line: dump_caller */
	no_tail_call();
}

static __always_inline void klog_store(unsigned long *target, unsigned long stored)
{
	*(volatile unsigned long *)target = stored; /* line: fault */
}

static opaque void klog_fault_leaf(unsigned long *target, unsigned long planted, int negative)
{
	klog_store(target, planted); /* line: fault_inlined */
	sink = negative;
}

static opaque void klog_fault(unsigned long value)
{
	klog_fault_leaf(nowhere, value, -42); /* line: fault_caller */
	no_tail_call();
}

static opaque void klog_warn(unsigned long value)
{
	WARN_ON(value != 0); /* line: warn */
	sink = value;
}

/* Faults in the kernel's own code, which reads the array. */
static opaque void klog_kernel_fault(unsigned long value)
{
	sink = match_string((const char *const *)nowhere, value, "");
}

static enum hrtimer_restart klog_timer(struct hrtimer *timer)
{
	dump_stack(); /* line: timer */
	timer_fired = true;
	return HRTIMER_NORESTART;
}

static opaque void klog_spin(unsigned long planted)
{
	while (!timer_fired) sink = planted; /* line: spin */
}

static opaque void klog_interrupt(unsigned long value)
{
	static struct hrtimer timer;

	hrtimer_init(&timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	timer.function = klog_timer;
	timer_fired = false;
	hrtimer_start(&timer, ms_to_ktime(500), HRTIMER_MODE_REL_PINNED_HARD);
	klog_spin(value);
	hrtimer_cancel(&timer);
}

static opaque void klog_hang(unsigned long value)
{
	msleep(5000); /* line: hang */
	no_tail_call();
}

static const struct {
	const char *name;
	void (*run)(unsigned long value);
} actions[] = {
	{ "dump", klog_dump },
	{ "warn", klog_warn },
	{ "interrupt", klog_interrupt },
	{ "hang", klog_hang },
	{ "fault", klog_fault },
	{ "kernel_fault", klog_kernel_fault },
	{ "planted", plant_fault },
};

static int klog_run(const char *request, const struct kernel_param *parameter)
{
	unsigned long value;
	char name[16];
	size_t i;

	if (sscanf(request, "%15s %lx", name, &value) != 2)
		return -EINVAL;
	/* A fault never returns, and the next request must not wait for its lock. */
	kernel_param_unlock(THIS_MODULE);
	for (i = 0; i < ARRAY_SIZE(actions); i++)
		if (strcmp(name, actions[i].name) == 0)
			actions[i].run(value); /* line: dispatch */
	kernel_param_lock(THIS_MODULE);
	return 0;
}

static const struct kernel_param_ops run_ops = { .set = klog_run };
module_param_cb(run, &run_ops, NULL, 0200);
MODULE_LICENSE("Dual BSD/GPL");
