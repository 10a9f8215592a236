//! Functions that are on a stack because something else went wrong, or because it waits.

use std::collections::HashSet;
use std::sync::LazyLock;

/// Without leading underscores and compilers' suffixes. A `*` stands for any ending.
const MACHINERY: &str = "
    db_* kdb_* stack_save* stack_capture breakpoint panic vpanic kassert_panic doadump dumpsys
    kern_reboot curthread sched_bind linux_dump_stack witness_* assfail* spl_panic spl_assert
    spl_dumpstack vcmn_err cmn_err zfs_panic_recover dump_savectx savectx
    trap trap_fatal trap_pfault trap_check trap_diag calltrap alltraps* Xpage* nmi_calltrap
    nmi_call_kdb* nmi_handle_intr dblfault_handler Xdblfault cpustop_handler* ipi_nmi_handler
    ipi_stop handle_el1h_* do_el1h_* data_abort align_abort external_abort abort_fatal
    abort_handler exception_exit do_trap_supervisor page_fault_handler
    cpu_exception_handler_supervisor powerpc_interrupt
    mi_switch sched_switch cpu_switch sched_ule_sswitch sched_4bsd_sswitch sleepq_* sleep
    msleep* pause_sbt cv_wait* cv_timedwait* turnstile_* propagate_priority lock_delay*
    mtx_* thread_lock* rw_rlock* rw_wlock* rw_runlock* rw_wunlock* rw_assert rw_try_* rm_rlock*
    rm_wlock* rms_* sx_* lockmgr* sleeplk lock_mtx lock_sx lock_rw unlock_mtx vn_lock*
    vop_stdlock vop_lock vop_sigdefer VOP_LOCK1* ffs_lock null_lock spinlock_enter spinlock_exit
    trash_* mtrash_* uma_dbg_*

    dump_stack* dump_backtrace* show_stack* show_trace* show_regs* unwind_backtrace
    walk_stackframe arch_stack_walk stack_trace_* save_stack* sched_show_task dump_cpu_task
    die die_* oops_* no_context bad_area* page_fault* exc_* asm_exc_* do_page_fault
    do_user_addr_fault do_kern_addr_fault kernelmode_fixup_or_oops do_kernel_fault
    do_translation_fault do_mem_abort el1_* el1h_* do_trap do_error_trap do_invalid_op invalid_op
    general_protection do_general_protection handle_bug report_bug bug_handler brk_handler
    fixup_bug warn warn_slowpath* warn_printk warn_alloc check_panic_on_warn nmi_panic
    nmi_cpu_backtrace nmi_trigger_cpumask_backtrace stack_chk_fail fortify_panic fortify_report
    kasan_* asan_* kmsan_* msan_* kcsan_* ubsan_* kfence_* kmemleak_* print_report
    print_address_description* check_memory_region* check_region_inline end_report
    list_add* list_del* list_move* refcount_* debug_print_object debug_object_*
    debug_check_no_* usercopy_abort check_heap_object check_object_size skb_panic
    skb_over_panic skb_under_panic might_sleep might_resched might_fault schedule_bug
    switch_to context_switch schedule schedule_timeout* schedule_preempt_disabled
    schedule_hrtimeout* io_schedule* preempt_schedule* cond_resched wait_for_common*
    wait_for_completion* do_wait_for_common wait_on_bit* out_of_line_wait_on_bit* bit_wait*
    mutex_* rt_mutex_* rwsem_* down down_* up_read up_write percpu_down_* percpu_rwsem_*
    raw_spin_* raw_read_* raw_write_* do_raw_* spin_lock* spin_unlock* spin_bug spin_dump
    queued_spin_lock* queued_read_lock* queued_write_lock* native_queued_spin_lock*
    pv_queued_spin_lock* osq_lock lock_acquire* lock_release* lock_is_held* lockdep_*
    register_lock_class validate_chain check_prev_add* check_prevs_add check_noncircular
    check_deadlock print_circular_bug* print_deadlock_bug print_usage_bug mark_lock* mark_usage
    sanitizer_cov_* rpc_wait_bit* folio_wait_bit* wait_on_page_bit* wait_on_buffer spl_debug_*

    memcpy* memmove* memset* memcmp* bcopy bzero bcmp strlen strnlen strcmp strncmp strcpy
    strncpy strlcpy strscpy pi_mem* pi_str* atomic_* atomic64_* arch_atomic* raw_atomic*
    instrument_* read_once_size* write_once_size*
";

/// The allocator is no more to blame for a leak than `panic` is for a panic.
const ALLOCATORS: [&str; 10] = [
    "kmalloc",
    "kzalloc",
    "kcalloc",
    "krealloc",
    "kvmalloc",
    "kmem_cache_",
    "slab_",
    "vmalloc",
    "kstrdup",
    "kmemdup",
];

/// Where threads begin, and where they enter the kernel. These differ between machines.
const ROOTS: [&str; 17] = [
    "fork_exit",
    "fork_trampoline",
    "amd64_syscall",
    "ia32_syscall",
    "syscall",
    "syscallenter",
    "fast_syscall",
    "Xfast_syscall",
    "Xint0x80_syscall",
    "do_el0_",
    "handle_el0_",
    "do_syscall_",
    "entry_SYS",
    "invoke_syscall",
    "el0_svc",
    "ret_from_",
    "kthread",
];

struct Names {
    whole: HashSet<&'static str>,
    /// Sorted. None is the start of another, so only the last one before a name can fit it.
    starts: Vec<&'static str>,
}

static NAMES: LazyLock<Names> = LazyLock::new(|| {
    let names = || MACHINERY.split_ascii_whitespace();
    let mut starts: Vec<&str> = names().filter_map(|name| name.strip_suffix('*')).collect();
    starts.sort_unstable();
    starts.dedup_by(|longer, shorter| longer.starts_with(*shorter));
    Names { whole: names().collect(), starts }
});

/// A function's name in the source: without `.cold`, `.isra.0`, or PowerPC's leading dot.
pub(super) fn source_name(symbol: &str) -> &str {
    let name = symbol.trim_start_matches('.');
    name.split_once('.').map_or(name, |(name, _)| name)
}

pub(crate) fn is_machinery(symbol: &str) -> bool {
    let name = source_name(symbol).trim_start_matches('_');
    let Names { whole, starts } = &*NAMES;
    let before = &starts[..starts.partition_point(|start| *start <= name)];
    whole.contains(name) || before.last().is_some_and(|start| name.starts_with(start))
}

pub(super) fn is_allocator(symbol: &str) -> bool {
    ALLOCATORS.iter().any(|start| symbol.trim_start_matches('_').starts_with(start))
}

pub(super) fn is_root(symbol: &str) -> bool {
    ROOTS.iter().any(|start| symbol.starts_with(start))
}

/// Whether no frame can lie outside this one.
pub(crate) fn is_outermost(symbol: &str) -> bool {
    ["fork_trampoline", "fast_syscall", "Xfast_syscall", "Xint0x80", "handle_el0_", "calltrap"]
        .iter()
        .any(|start| symbol.starts_with(start))
}
