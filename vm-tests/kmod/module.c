/* The module itself. */
#include "test_module.h"

#include <sys/module.h>

SYSCTL_NODE(_debug, OID_AUTO, sample_test, CTLFLAG_RW | CTLFLAG_MPSAFE, NULL,
    "Known stacks and locks, for the tests of sample(4)");

/* To a module that reads it, this is as if the member lay elsewhere. */
static int
disguise(uint64_t disguised)
{
	strlcpy(proc0.p_comm, disguised ? "other" : "kernel", sizeof(proc0.p_comm));
	return (0);
}
ACTION(disguise, disguise, "Make the first process look unlike itself: 1, or 0 to undo that");

/* A module without a handler cannot be unloaded. */
static int
handle(module_t module __unused, int event, void *unused __unused)
{
	return (event == MOD_LOAD || event == MOD_UNLOAD ? 0 : EOPNOTSUPP);
}

static moduledata_t module = { "sample_test", handle, NULL };
DECLARE_MODULE(sample_test, module, SI_SUB_DRIVERS, SI_ORDER_ANY);
