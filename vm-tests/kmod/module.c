/* The module itself. */
#include "test_module.h"

#include <sys/module.h>

SYSCTL_NODE(_debug, OID_AUTO, sample_test, CTLFLAG_RW | CTLFLAG_MPSAFE, NULL,
    "Known stacks and locks, for the tests of sample(4)");

static moduledata_t module = { "sample_test", NULL, NULL };
DECLARE_MODULE(sample_test, module, SI_SUB_DRIVERS, SI_ORDER_ANY);
