/*
 * Faults through known members. They run in a test program, and in test modules of both kernels.
 * Each gives the true expression, or several that mean the same, and the value of its pointer.
 */
#define FAULT(name, expression, pointer) static __attribute__((__noinline__, __used__)) long fault_##name
#define FOLDED static inline __attribute__((__always_inline__))
#define OPAQUE(value) ({ __typeof__(value) volatile hidden = (value); hidden; })

struct f_link { struct f_link *next, *previous; };
struct f_counters { unsigned long packets, bytes; unsigned int errors[4]; };
struct f_methods { long version; long (*start)(void *); long (*stop)(void *); };
struct f_queue { int head, tail; long depth; long limit; };
typedef struct { short family; unsigned short number; } f_address;

struct f_port {
	long id;
	struct f_port *parent;
	struct f_methods *methods;
	int flags;
	unsigned char state;
	short speed;
	struct f_counters counters;
	struct f_link link;
	f_address address;
	int references;
	struct f_queue queues[4];
	int matrix[3][5];
	struct { long inside; };
	union { long number; void *object; };
	unsigned int is_up : 1;
	unsigned int : 0;
	unsigned int is_full : 1, is_busy : 1;
	char name[512];
	struct f_counters *totals;
	long tail[];
};

static volatile long f_sink;
static struct f_port f_good, *f_current;
static __attribute__((__noinline__, __used__)) void f_work(void) { f_sink = f_sink + 1; }

FOLDED long f_speed_of(const struct f_port *inner) { return inner->speed; }
FOLDED void f_unlink(struct f_link *entry) { entry->next = entry->previous = entry; }

FAULT(read, "port->flags", 0x0)(struct f_port *port) { return port->flags; }
FAULT(first, "port->id", 0x0)(struct f_port *port) { return port->id; }
FAULT(write, "port->speed", 0x0)(struct f_port *port) { port->speed = 100; return 0; }
FAULT(byte, "port->state", 0x0)(struct f_port *port) { return port->state == 3; }
FAULT(flag, "port->flags", 0x0)(struct f_port *port) { if (port->flags & 0x400) f_work(); return 0; }
FAULT(nested, "port->counters.bytes", 0x0)(struct f_port *port) { port->counters.bytes += 60; return 0; }
FAULT(typedef, "port->address.number", 0x0)(const struct f_port *port) { return port->address.number; }
FAULT(element, "port->counters.errors[2]", 0x0)(struct f_port *port) { return port->counters.errors[2]; }
FAULT(index, "port->counters.errors[3]", 0x0)(struct f_port *port, long kind) { return port->counters.errors[kind]; }
FAULT(structs, "port->queues[2].depth", 0x0)(struct f_port *port, long n) { return port->queues[n].depth; }
FAULT(matrix, "port->matrix[1][4]", 0x0)(struct f_port *port) { return port->matrix[1][4]; }
FAULT(flexible, "port->tail[5]", 0x0)(struct f_port *port) { return port->tail[5]; }
FAULT(anonymous, "port->inside", 0x0)(struct f_port *port) { return port->inside; }
FAULT(union, "port->object", 0x0)(struct f_port *port) { return port->object != 0; }
FAULT(lone_bit, "port->is_up", 0x0)(struct f_port *port) { return port->is_up; }
FAULT(shared_bits, "port->is_busy", 0x0)(struct f_port *port) { return port->is_busy; }
FAULT(plain, "*count", 0x0)(long *count) { *count = 1; return 0; }
FAULT(array, "values[7]", 0x0)(int *values, long n) { return values[n]; }
FAULT(chain, "port->parent->flags", 0x0)(struct f_port *port) { return port->parent->flags; }
FAULT(long_chain, "port->parent->totals->bytes", 0x0)(struct f_port *port) { return port->parent->totals->bytes; }
FAULT(method, "port->methods->stop", 0x0)(struct f_port *port) { return port->methods->stop(port) + 1; }
FAULT(indirect, "(*slot)->speed", 0x0)(struct f_port **slot) { return (*slot)->speed; }
FAULT(local, "owner->references", 0x0)(struct f_port *port) { struct f_port *owner = port->parent; f_work(); return owner->references; }
FAULT(second, "to->id", 0x0)(struct f_port *from, struct f_port *to) { to->id = from->id; return 0; }
FAULT(argument, "port->state", 0x0)(void *argument) { struct f_port *port = argument; return port->state; }
FAULT(cast, "((struct f_port *)argument)->speed", 0x0)(void *argument) { return ((struct f_port *)argument)->speed; }
FAULT(inlined, "inner->speed or port->speed", 0x0)(struct f_port *port) { return f_speed_of(port) + 1; }
FAULT(interior, "port->link.next or port->link.previous or entry->next or entry->previous", 0x0 or 0x40)(struct f_port *port) { f_unlink(&port->link); return 0; }
FAULT(atomic, "port->references", 0x0)(struct f_port *port) { return __atomic_load_n(&port->references, __ATOMIC_ACQUIRE); }
FAULT(loop, "each->id", 0x0)(struct f_port *each, long id) { while (each->id != id) each = each->parent; return each->flags; }
FAULT(global, "f_current->flags", 0x0)(void) { return f_current->flags; }
FAULT(either, "b->flags", 0x0)(struct f_port *a, struct f_port *b, int which) { return (which ? a : b)->flags; }
FAULT(freed, "port->flags", 0xdeadc0dedeadc0de)(struct f_port *port) { return port->flags; }
FAULT(error, "port->id", 0xfffffffffffffff4)(struct f_port *port) { return port->id; }

/* Takes the fault with this number, counted from 0 in the order above. */
static __attribute__((__noinline__)) void plant_fault(unsigned long number)
{
	static struct f_port child;
	struct f_port *none = OPAQUE((struct f_port *)0), *good = OPAQUE(&f_good);
	unsigned long next = 0;

	f_current = none;
	child.parent = good;
#define PLANT(call) if (number == next++) f_sink = fault_##call
	PLANT(read(none));
	PLANT(first(none));
	PLANT(write(none));
	PLANT(byte(none));
	PLANT(flag(none));
	PLANT(nested(none));
	PLANT(typedef(none));
	PLANT(element(none));
	PLANT(index(none, OPAQUE(3L)));
	PLANT(structs(none, OPAQUE(2L)));
	PLANT(matrix(none));
	PLANT(flexible(none));
	PLANT(anonymous(none));
	PLANT(union(none));
	PLANT(lone_bit(none));
	PLANT(shared_bits(none));
	PLANT(plain((long *)none));
	PLANT(array((int *)none, OPAQUE(7L)));
	PLANT(chain(good));
	PLANT(long_chain(OPAQUE(&child)));
	PLANT(method(good));
	PLANT(indirect(&good->parent));
	PLANT(local(good));
	PLANT(second(good, none));
	PLANT(argument(none));
	PLANT(cast(none));
	PLANT(inlined(none));
	PLANT(interior(none));
	PLANT(atomic(none));
	PLANT(loop(good, OPAQUE(9L)));
	PLANT(global());
	PLANT(either(good, none, OPAQUE(0)));
	PLANT(freed(OPAQUE((struct f_port *)(unsigned long)0xdeadc0dedeadc0deULL)));
	PLANT(error(OPAQUE((struct f_port *)-12L)));
}
