/* Clocks, CPUs and physical memory. */
#include "shim.h"

#include <sys/rwlock.h>
#include <sys/smp.h>

#include <vm/vm_param.h>
#include <vm/vm_object.h>
#include <vm/vm_page.h>
#include <vm/vm_phys.h>

_Static_assert(PAGE_SIZE == 4096, "sample_arch::PAGE_BYTES");
_Static_assert(MAXCPU <= 1024, "session::MAX_CPUS");

const uint32_t sk_freebsd_version = __FreeBSD_version;

uint64_t
sk_now(void)
{
	return (sk_nanoseconds(sbinuptime()));
}

uint64_t
sk_wall_clock(void)
{
	struct timespec now;

	nanotime(&now);
	return (now.tv_sec * SK_SECOND + now.tv_nsec);
}

uint64_t
sk_tick_ns(void)
{
	return (SK_SECOND / hz);
}

uint64_t
sk_random(void)
{
	uint64_t value;

	arc4random_buf(&value, sizeof(value));
	return (value);
}

bool
sk_cpu_exists(u_int cpu)
{
	return (cpu <= mp_maxid && !CPU_ABSENT(cpu));
}

int
sk_copy_in(uint64_t address, void *to, size_t bytes)
{
	return (copyin((void *)address, to, bytes));
}

static inline vm_page_t
page_in(struct vm_phys_seg *segment, uint64_t physical)
{
	return (physical >= segment->start && physical < segment->end ?
	    &segment->first_page[atop(physical - segment->start)] : NULL);
}

/* Remembers a segment for each 256 MiB, to save the search. The segments never change. */
static inline vm_page_t
page_at(uint64_t physical)
{
	static struct vm_phys_seg *known[1024];
	struct vm_phys_seg **place = &known[(physical >> 28) % nitems(known)];
	struct vm_phys_seg *old = atomic_load_ptr(place);
	vm_page_t page = old == NULL ? NULL : page_in(old, physical);

	if (page != NULL || (page = vm_phys_paddr_to_vm_page(physical)) == NULL)
		return (page);
	/* A kernel's options can change the size of its structure, so this is checked. */
	struct vm_phys_seg *segment = &vm_phys_segs[page->segind];
	if (page_in(segment, physical) == page &&
	    (old == NULL || segment->end - segment->start > old->end - old->start))
		atomic_store_ptr(place, segment);
	return (page);
}

/* Where ordinary RAM can be read, or NULL. Reading a device could have effects. */
const void *
sk_ram(uint64_t physical)
{
	vm_page_t page = page_at(physical);
	bool is_ram = page == NULL ? sk_machine_is_boot_ram(physical) :
	    pmap_page_get_memattr(page) == VM_MEMATTR_WRITE_BACK;

	if (!is_ram || !PHYS_IN_DMAP(physical))
		return (NULL);
	return ((void *)PHYS_TO_DMAP(physical));
}

uint32_t
sk_file_object(uint64_t physical)
{
	vm_page_t page = page_at(physical);
	vm_object_t object = page == NULL ? NULL : atomic_load_ptr(&page->object);

	if (object == NULL || (object->flags & OBJ_ANON) != 0)
		return (0);
	return (sk_object_number(object));
}
