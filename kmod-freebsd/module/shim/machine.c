/* All that the shim knows of an architecture. */
#include "shim.h"

#include <sys/pcpu.h>

#include <vm/vm_param.h>

#include <machine/frame.h>
#include <machine/md_var.h>
#include <machine/pcb.h>

/* Declares a label in the kernel's assembly code, under a name of our own. */
#define LABEL(name) extern const char label_##name[] __asm(#name)
#define AT(name) ((uintptr_t)label_##name)

/* The Arch implementations read trap frames by these word numbers. */
#define SLOT(field, slot) \
	_Static_assert(offsetof(struct trapframe, field) == (slot) * 8, #field)

/* fork_trampoline calls fork_exit within this many bytes. */
#define THREAD_START_BYTES 32

LABEL(etext);
LABEL(fork_trampoline);

#if defined(__amd64__)

#include <machine/segments.h>

SLOT(tf_rdi, 0); SLOT(tf_rsi, 1); SLOT(tf_rdx, 2); SLOT(tf_rcx, 3);
SLOT(tf_r8, 4); SLOT(tf_r9, 5); SLOT(tf_rax, 6); SLOT(tf_rbx, 7);
SLOT(tf_rbp, 8); SLOT(tf_r10, 9); SLOT(tf_r11, 10); SLOT(tf_r12, 11);
SLOT(tf_r13, 12); SLOT(tf_r14, 13); SLOT(tf_r15, 14); SLOT(tf_rip, 19);
SLOT(tf_cs, 20); SLOT(tf_rsp, 22);
_Static_assert(sizeof(struct trapframe) == 24 * 8, "trapframe");
_Static_assert(GSEL(GCODE_SEL, SEL_KPL) == 0x20 && GSEL(GUCODE32_SEL, SEL_UPL) == 0x33 &&
    GSEL(GUCODE_SEL, SEL_UPL) == 0x43, "code selectors");

LABEL(btext);
LABEL(Xbpt);
LABEL(gsbase_load_fault);
LABEL(Xfast_syscall);
LABEL(Xfast_syscall32);
LABEL(doreti);
LABEL(doreti_iret);
LABEL(amd64_syscall);
LABEL(Xspuriousint);
/* A kernel may lack 32-bit support. */
LABEL(Xint0x80_syscall) __weak_symbol;

/* The address that follows the system call stub's call of its handler. */
static uintptr_t
syscall_return(void)
{
	for (uintptr_t at = AT(Xfast_syscall); at + 5 < AT(Xfast_syscall32); at++) {
		int32_t distance;

		memcpy(&distance, (void *)(at + 1), sizeof(distance));
		if (*(uint8_t *)at == 0xe8 && at + 5 + distance == AT(amd64_syscall))
			return (at + 5);
	}
	return (AT(Xfast_syscall32));
}

void
sk_layout(struct sk_layout *layout)
{
	*layout = (struct sk_layout){
		.text = { AT(btext), AT(etext) },
		.entry = { AT(Xbpt), AT(gsbase_load_fault) },
		.syscall = { { AT(Xfast_syscall), AT(Xfast_syscall32) } },
		.leaving = {
			{ syscall_return(), AT(Xfast_syscall32) },
			{ AT(doreti), AT(doreti_iret) },
		},
		.thread_start = { AT(fork_trampoline), AT(fork_trampoline) + THREAD_START_BYTES },
	};
	if (AT(Xint0x80_syscall) != 0)
		layout->syscall[1] = (struct sk_span){ AT(Xint0x80_syscall), AT(Xspuriousint) };
}

void
sk_machine_tables(struct vmspace *space, struct sk_thread *view)
{
	view->tables.root = vmspace_pmap(space)->pm_cr3 & PG_FRAME;
	view->tables.levels = la57 ? 5 : 4;
}

void
sk_machine_resume_point(struct thread *td, struct sk_parked *view)
{
	view->pc = td->td_pcb->pcb_rip;
	view->fp = td->td_pcb->pcb_rbp;
}

/* The tables that this CPU uses cannot be freed until it takes an interrupt. */
struct sk_span
sk_machine_direct_map(struct thread *td)
{
	uintptr_t start = PHYS_TO_DMAP(0);

	if (PCPU_GET(curpmap) != vmspace_pmap(td->td_proc->p_vmspace))
		return ((struct sk_span){ 0, 0 });
	return ((struct sk_span){ start, start + dmaplimit });
}

/*
 * Where any number points in the kernel, or 0. pmap_kextract would fault on one
 * that has no page table. The tables of the kernel's own map are never freed.
 */
uint64_t
sk_physical_address(uint64_t address)
{
	uint64_t table = kernel_pmap->pm_cr3 & PG_FRAME;

	if (address - PHYS_TO_DMAP(0) < dmaplimit)
		return (address - PHYS_TO_DMAP(0));
	if (address < VM_MIN_KERNEL_ADDRESS)
		return (0);
	for (int shift = la57 ? 48 : 39; shift >= PAGE_SHIFT && table < dmaplimit; shift -= 9) {
		uint64_t *entries = (uint64_t *)(PHYS_TO_DMAP(0) + table);
		uint64_t entry = atomic_load_64(&entries[address >> shift & 511]);
		uint64_t within = (1ul << shift) - 1;

		if ((entry & X86_PG_V) == 0)
			break;
		table = entry & PG_FRAME;
		if (shift == PAGE_SHIFT || (entry & X86_PG_PS) != 0)
			return ((table & ~within) | (address & within));
	}
	return (0);
}

/* Here the kernel's own image has vm_pages, as all other RAM has. */
bool
sk_machine_is_boot_ram(uint64_t physical __unused)
{
	return (false);
}

#elif defined(__aarch64__)

SLOT(tf_sp, 0); SLOT(tf_lr, 1); SLOT(tf_elr, 2); SLOT(tf_spsr, 3);
SLOT(tf_esr, 4); SLOT(tf_x, 6);
_Static_assert(sizeof(struct trapframe) == 36 * 8, "trapframe");

LABEL(_start);
LABEL(handle_el1h_sync);
LABEL(handle_el0_sync);
LABEL(handle_el0_irq);
LABEL(handle_empty_exception);

void
sk_layout(struct sk_layout *layout)
{
	*layout = (struct sk_layout){
		.text = { AT(_start), AT(etext) },
		.entry = { AT(handle_el1h_sync), AT(handle_empty_exception) },
		.syscall = { { AT(handle_el0_sync), AT(handle_el0_irq) } },
		.thread_start = { AT(fork_trampoline), AT(fork_trampoline) + THREAD_START_BYTES },
	};
}

void
sk_machine_tables(struct vmspace *space, struct sk_thread *view)
{
	view->tables.root = vmspace_pmap(space)->pm_l0_paddr;
	view->tables.levels = 4;
}

void
sk_machine_resume_point(struct thread *td, struct sk_parked *view)
{
	view->pc = td->td_pcb->pcb_x[PCB_LR];
	view->fp = td->td_pcb->pcb_x[PCB_FP];
}

/* Another CPU can free a page table at any time, so each is checked. */
struct sk_span
sk_machine_direct_map(struct thread *td __unused)
{
	return ((struct sk_span){ 0, 0 });
}

/* Where any number points in the kernel, or 0. */
uint64_t
sk_physical_address(uint64_t address)
{
	vm_paddr_t physical;

	return (address >= VM_MIN_KERNEL_ADDRESS && pmap_klookup(address, &physical) ? physical : 0);
}

/*
 * The kernel and the modules that the loader brought are RAM with no vm_page.
 * They lie in one piece, which is mapped at KERNBASE for good.
 */
bool
sk_machine_is_boot_ram(uint64_t physical)
{
	uint64_t offset = physical - sk_physical_address(KERNBASE);
	vm_paddr_t mapped;

	return (offset < virtual_avail - KERNBASE && pmap_klookup(KERNBASE + offset, &mapped) &&
	    mapped == physical);
}

#else
#error "sample(4) runs on amd64 and arm64"
#endif
