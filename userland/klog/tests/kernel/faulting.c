/* Takes each planted fault, and prints it much as Linux would. The test names the pc. */
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>

#include "faults.h"

static sigjmp_buf escape;

static void print_oops(int signal, siginfo_t *info, void *argument)
{
	mcontext_t *cpu = &((ucontext_t *)argument)->uc_mcontext;

	if (info->si_code == SI_KERNEL)
		printf("general protection fault: 0000 [#1]\n");
	else
		printf("BUG: unable to handle page fault for address: %016lx\n", (long)info->si_addr);
#ifdef __x86_64__
	unsigned char *pc = (unsigned char *)cpu->gregs[REG_RIP];

	printf("RIP: 0010:@%lx\nCode:", (long)pc);
	for (int at = -42; at < 22; at++)
		printf(at == 0 ? " <%02x>" : " %02x", pc[at]);
#define SHOW(name) printf("\n" #name ": %016llx", cpu->gregs[REG_##name]);
	SHOW(RAX) SHOW(RBX) SHOW(RCX) SHOW(RDX) SHOW(RSI) SHOW(RDI) SHOW(RBP) SHOW(RSP)
	SHOW(R8) SHOW(R9) SHOW(R10) SHOW(R11) SHOW(R12) SHOW(R13) SHOW(R14) SHOW(R15)
#else
	printf("pc : @%llx\nsp : %016llx", cpu->pc, cpu->sp);
	for (int number = 0; number < 31; number++)
		printf("\nx%d: %016llx", number, cpu->regs[number]);
#endif
	printf("\n---[ end trace 0 ]---\n");
	siglongjmp(escape, 1);
}

int main(void)
{
	struct sigaction action = { .sa_sigaction = print_oops, .sa_flags = SA_SIGINFO };

	sigaction(SIGSEGV, &action, NULL);
	sigaction(SIGBUS, &action, NULL);
	for (volatile int number = 0; number < 100; number++)
		if (sigsetjmp(escape, 1) == 0)
			plant_fault(number);
	return 0;
}
