/* Known call chains. Tests find their lines by the comments that name them. */
#include "test_module.h"

#include <sys/kdb.h>
#include <sys/signalvar.h>

#define MAX_DEPTH 60

static __noinline __section("sample_test_text") int
park_in_other_section(void)
{
	static int channel;
	int error = tsleep(&channel, PCATCH | PNOLOCK, "parked", 0); /* line: park_in_other_section */

	NO_TAIL_CALL();
	return (error == 0 ? 0 : EINTR);
}

static __noinline int
park_deeper(uint64_t depth)
{
	int error;

	if (depth > 1)
		error = park_deeper(depth - 1); /* line: park_deeper */
	else
		error = park_in_other_section(); /* line: park_innermost */
	NO_TAIL_CALL();
	return (error);
}

static int
park(uint64_t depth)
{
	return (depth > MAX_DEPTH ? EINVAL : park_deeper(depth));
}
ACTION(park, park, "Sleep this many calls deep");

static __noinline void
trace_inner(void)
{
	kdb_backtrace(); /* line: trace_inner */
	NO_TAIL_CALL();
}

static __always_inline void
trace_inlined(void)
{
	trace_inner(); /* line: trace_inlined */
	NO_TAIL_CALL();
}

static __noinline int
trace_outer(uint64_t unused __unused)
{
	trace_inlined(); /* line: trace_outer */
	NO_TAIL_CALL();
	return (0);
}
ACTION(trace, trace_outer, "Log a stack trace");

static volatile uint64_t *volatile nowhere;

static __noinline void
fault_inner(uint64_t planted)
{
	volatile uint64_t *target = nowhere;

	*target = planted; /* line: fault_inner */
	NO_TAIL_CALL();
}

static __noinline int
fault_outer(uint64_t value)
{
	fault_inner(value); /* line: fault_outer */
	NO_TAIL_CALL();
	return (0);
}
ACTION(fault, fault_outer, "Panic, by storing this value at address 0");

static __noinline int
spin_in_kernel(uint64_t unused __unused)
{
	while (!SIGPENDING(curthread))
		for (int turn = 0; turn < 100000; turn++)
			NO_TAIL_CALL();
	return (EINTR);
}
ACTION(spin, spin_in_kernel, "Spin in the kernel");

/* Assembly that makes no frame record, as much of the kernel's does. */
void spin_without_frame(void);
#ifdef __amd64__
#define COUNT_DOWN "mov $100000, %eax; 1: dec %eax; jnz 1b; ret"
#else
#define COUNT_DOWN "hint #34; mov x0, #0x20000; 1: subs x0, x0, #1; b.ne 1b; ret"
#endif
__asm(".text; .type spin_without_frame, %function; spin_without_frame:" COUNT_DOWN
    "; .size spin_without_frame, . - spin_without_frame");

static __noinline int
call_frameless(uint64_t through_pointer)
{
	void (*volatile pointer)(void) = spin_without_frame;

	while (!SIGPENDING(curthread)) {
		if (through_pointer)
			pointer();
		else
			spin_without_frame();
	}
	return (EINTR);
}
ACTION(frameless, call_frameless, "Spin in a function with no frame: 1 to call it through a pointer");
