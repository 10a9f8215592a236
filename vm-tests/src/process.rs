//! What the kernel says of a process, as a check that is independent of `sample`.

use std::time::Duration;

/// The CPU time that all of a process's threads have used.
pub fn cpu_time(pid: u32) -> Duration {
    let mut clock = 0;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: each call writes only to the local that it is given.
    let found = unsafe {
        libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    assert!(found, "process {pid} has no CPU clock");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// For each thread, whether it is asleep.
#[cfg(target_os = "linux")]
pub fn sleeping_threads(pid: u32) -> Vec<bool> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).expect("a live process");
    threads
        .filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("stat")).ok())
        .map(|stat| stat.rsplit_once(") ").is_some_and(|(_, state)| state.starts_with('S')))
        .collect()
}

/// For each thread, whether it is asleep.
#[cfg(target_os = "freebsd")]
pub fn sleeping_threads(pid: u32) -> Vec<bool> {
    let by_thread = libc::KERN_PROC_PID | libc::KERN_PROC_INC_THREAD;
    let name = [libc::CTL_KERN, libc::KERN_PROC, by_thread, pid as i32];
    let mut threads = Vec::<libc::kinfo_proc>::with_capacity(2048);
    let mut size = threads.capacity() * size_of::<libc::kinfo_proc>();
    // SAFETY: the kernel writes at most `size` bytes of whole entries, and says how many.
    unsafe {
        let buffer = threads.as_mut_ptr().cast();
        let result = libc::sysctl(name.as_ptr(), 4, buffer, &mut size, std::ptr::null(), 0);
        assert_eq!(result, 0, "process {pid} is gone");
        threads.set_len(size / size_of::<libc::kinfo_proc>());
    }
    let interruptible = |thread: &libc::kinfo_proc| thread.ki_tdflags & libc::TDF_SINTR as i64 != 0;
    threads.iter().map(|thread| thread.ki_stat == libc::SSLEEP && interruptible(thread)).collect()
}

/// Asks that the calling process be killed when its parent ends. Safe between fork and exec.
pub fn die_with_parent() {
    // SAFETY: this request takes a number and touches no memory.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL)
    };
    // SAFETY: this request reads one int, which lives through the call.
    #[cfg(target_os = "freebsd")]
    unsafe {
        let mut signal = libc::SIGKILL;
        libc::procctl(libc::P_PID, 0, libc::PROC_PDEATHSIG_CTL, (&raw mut signal).cast())
    };
}
