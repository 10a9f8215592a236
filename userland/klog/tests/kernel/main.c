/* A toy kernel. It is never run: the tests write logs of it. */
#include "marks.h"

#ifdef BANNER
const char linux_banner[] = BANNER;
#endif
volatile long sink;
void (*volatile pointer)(void);

enum mode { READING, WRITING };
struct request;

inlined void wrapper(void) { leaf(); MARK(after_leaf); }
opaque void middle(void) { wrapper(); other_leaf(); MARK(end_of_middle); }
opaque void outer(void) { middle(); MARK(after_middle); }
opaque void root(void) { outer(); MARK(after_outer); }
opaque void through_jump(void) { jumper(); MARK(after_jumper); }
opaque void through_pointer(void) { pointer(); MARK(after_pointer); }
opaque void bystander(void) { other_leaf(); MARK(after_other_leaf); }

opaque static void twin(void) { leaf(); MARK(after_first_twins_call); }
opaque void first_twins_caller(void) { twin(); MARK(after_first_twin); }

inlined void store(long value) { MARK(stop); sink = value; }
opaque void stopped(const struct request *request, int count, enum mode mode, long value)
{
	volatile long in_memory = sink;

	store(value);
	sink = (long)request;
	sink = count;
	sink = mode;
	sink = in_memory;
}

struct pair { long first, second; };
opaque long load(struct pair *pair) { MARK(before_load); return pair->second; }
