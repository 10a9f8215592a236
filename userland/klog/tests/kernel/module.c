#include "marks.h"

opaque void module_work(void) { leaf(); MARK(module_after_leaf); }
opaque __attribute__((section(".init.text"))) void module_start(void) { module_work(); MARK(module_after_work); }
