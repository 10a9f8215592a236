/* MARK(x) puts the symbol `x` where it stands, and the tests expect its line for the call before. */
#define MARK(name) __asm__ volatile(".globl " #name "\n" #name ":" ::: "memory")
#define opaque __attribute__((noinline, used))
#define inlined static inline __attribute__((always_inline))

extern volatile long sink;
void leaf(void);
void other_leaf(void);
void jumper(void);
