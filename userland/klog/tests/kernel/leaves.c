#include "marks.h"

opaque void leaf(void) { MARK(in_leaf); sink = 2; }
opaque void other_leaf(void) { sink = 3; }
opaque void jumper(void) { sink = 4; leaf(); }

opaque static void twin(void)
{
	leaf(); MARK(after_second_twins_call);
#ifdef LONGER_TWIN
	sink = sink * sink + sink * sink / sink + sink * sink / sink + sink * sink / sink;
#endif
}
opaque void second_twins_caller(void) { twin(); MARK(after_second_twin); }
