/*
 * sample_test.ko gives the guest tests kernel stacks and lock owners whose
 * answers are known. It is never shipped. Each sysctl under debug.sample_test
 * acts when it is written, and those that wait go on until a signal comes.
 */
#pragma once

#include <sys/param.h>
#include <sys/systm.h>
#include <sys/kernel.h>
#include <sys/lock.h>
#include <sys/mutex.h>
#include <sys/proc.h>
#include <sys/sysctl.h>

SYSCTL_DECL(_debug_sample_test);

/* Keeps the call before it from becoming a jump. */
#define NO_TAIL_CALL() __asm __volatile("" ::: "memory")

/* Declares a sysctl that passes the number written to it to an action. */
#define ACTION(name, action, description)				\
	static int							\
	sysctl_##name(SYSCTL_HANDLER_ARGS)				\
	{								\
		uint64_t value = 0;					\
		int error = sysctl_handle_64(oidp, &value, 0, req);	\
									\
		if (error == 0 && req->newptr != NULL)			\
			error = action(value);				\
		NO_TAIL_CALL();						\
		return (error);						\
	}								\
	SYSCTL_PROC(_debug_sample_test, OID_AUTO, name,			\
	    CTLTYPE_U64 | CTLFLAG_RW | CTLFLAG_MPSAFE, NULL, 0,		\
	    sysctl_##name, "QU", description)
