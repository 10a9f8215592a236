//! Says why the kernel refused, and what would change its mind.

use crate::{Error, linux::procfs};
use std::io;

/// Explains why not even the most modest event could be opened.
pub fn forbidden(cause: &io::Error) -> Error {
    let status = std::fs::read("/proc/self/status").unwrap_or_default();
    let filtered = procfs::field(&status, "Seccomp") == Some("2");
    Error::Unavailable(explain(cause, procfs::sysctl("kernel/perf_event_paranoid"), filtered))
}

fn explain(cause: &io::Error, paranoid: Option<i64>, filtered: bool) -> String {
    const SECCOMP: &str = "a seccomp filter, such as a container's, forbids perf_event_open; \
        allow it, as `docker run --cap-add PERFMON --cap-add SYS_PTRACE` does, or run sample \
        on the host with -p";
    match (cause.raw_os_error(), paranoid) {
        (Some(libc::EMFILE | libc::ENFILE), _) => too_few_descriptors(64),
        // The setting makes the kernel answer EACCES; container filters answer EPERM or ENOSYS.
        (Some(libc::EPERM | libc::ENOSYS), Some(_)) if filtered => SECCOMP.into(),
        (Some(libc::EACCES | libc::EPERM), Some(level)) if level > 2 => format!(
            "kernel.perf_event_paranoid is {level}, which forbids perf_event to all but root; \
             run `sudo sysctl kernel.perf_event_paranoid=2`, or run sample as root"
        ),
        (Some(libc::EACCES), _) if filtered => SECCOMP.into(),
        (Some(libc::EACCES | libc::EPERM), Some(_)) => format!(
            "a security module, such as SELinux, forbids perf_event_open ({cause}); \
             see the audit log, or run sample as root"
        ),
        (_, None) => format!(
            "this kernel offers no perf_event ({cause}); sample needs a Linux kernel built with \
             CONFIG_PERF_EVENTS, and no emulating sandbox between"
        ),
        _ => format!("perf_event_open failed ({cause}); sample needs Linux 4.17 or later"),
    }
}

/// The message for a run that needs about this many descriptors, and cannot have them.
pub fn too_few_descriptors(needed: usize) -> String {
    format!(
        "too few file descriptors: this run needs about {needed}; raise the limit with \
         `ulimit -n {needed}`, or sample fewer threads"
    )
}

/// The cure for a shortage of locked memory.
pub const MORE_LOCKED_MEMORY: &str =
    "raise `ulimit -l`, or run `sudo sysctl kernel.perf_event_mlock_kb=8192`";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_names_its_own_cause() {
        for (errno, paranoid, filtered, expected) in [
            (libc::EACCES, Some(3), false, "sysctl kernel.perf_event_paranoid=2"),
            (libc::EACCES, Some(4), true, "kernel.perf_event_paranoid is 4"),
            (libc::EPERM, Some(4), true, "seccomp"),
            (libc::ENOSYS, Some(2), true, "seccomp"),
            (libc::EACCES, Some(2), false, "SELinux"),
            (libc::ENOSYS, None, false, "CONFIG_PERF_EVENTS"),
            (libc::EMFILE, Some(2), false, "ulimit -n"),
        ] {
            let message = explain(&io::Error::from_raw_os_error(errno), paranoid, filtered);
            assert!(message.contains(expected), "{message}");
        }
    }
}
