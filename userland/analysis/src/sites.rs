//! The frame that stands for a stack: the innermost one of the program's own code.

use crate::{
    functions::{FunctionId, Functions, Step, steps},
    names::base_name,
    sleeps,
};
use sample_profile::{NameId, Profile, StackId};

/// The C library, the dynamic linker and language runtimes, by how their files' names begin.
const SYSTEM_FILES: &[&str] = &[
    "libc.so",
    "libc-",
    "libc.musl",
    "libsys.so",
    "libthr.so",
    "libpthread",
    "librt.so",
    "libm.so",
    "ld-",
    "[vdso]",
    "libstdc++",
    "libc++",
    "libcxxrt",
    "libgcc_s",
    "libstd-",
    "libjvm.so",
    INTERPRETER,
];
const INTERPRETER: &str = "libpython";

/// The same when they are linked into the program, by how their functions' names begin.
const SYSTEM_FUNCTIONS: &[&str] = &[
    "__",
    "_IO_",
    "_thr_",
    "_pthread_",
    "pthread_",
    "_umtx_",
    "std::",
    "core::",
    "alloc::",
    "parking_lot",
    "crossbeam",
    "tokio::",
    "mio::",
    "runtime.",
    "runtime/",
    "internal/",
    "syscall.",
    "sync.",
    "os.",
    "net.",
    "time.Sleep",
];

/// The C library's calls that wait, start a thread or are often hot, for a program that is linked statically.
const SYSTEM_CALLS: &[&str] = &[
    "accept",
    "accept4",
    "calloc",
    "clock_nanosleep",
    "clone",
    "clone3",
    "connect",
    "epoll_pwait",
    "epoll_wait",
    "fcntl",
    "fdatasync",
    "flock",
    "fork",
    "free",
    "fsync",
    "ioctl",
    "kevent",
    "malloc",
    "memcmp",
    "memcpy",
    "memmove",
    "memset",
    "nanosleep",
    "open",
    "pause",
    "poll",
    "ppoll",
    "pread",
    "pselect",
    "pwrite",
    "read",
    "realloc",
    "recv",
    "recvfrom",
    "recvmsg",
    "select",
    "sem_wait",
    "send",
    "sendmsg",
    "sendto",
    "sigsuspend",
    "sleep",
    "start_thread",
    "strlen",
    "syscall",
    "thread_start",
    "usleep",
    "vfork",
    "wait",
    "wait4",
    "waitpid",
    "write",
    "writev",
];

/// Where the kernel spins while another CPU holds a lock.
const SPINS: &[&str] = &[
    "lock_delay",
    "__mtx_lock_sleep",
    "_mtx_lock_spin_cookie",
    "__rw_wlock_hard",
    "__rw_rlock_hard",
    "_sx_xlock_hard",
    "_sx_slock_hard",
    "native_queued_spin_lock_slowpath",
    "__pv_queued_spin_lock_slowpath",
    "queued_spin_lock_slowpath",
    "osq_lock",
    "mutex_spin_on_owner",
    "rwsem_spin_on_owner",
];

/// The kernel's calls that take a lock, by how their names begin.
const LOCKS: &[&str] = &[
    "_mtx_",
    "__mtx_",
    "_rw_",
    "__rw_",
    "_sx_",
    "lockmgr",
    "__lockmgr",
    "thread_lock",
    "_raw_",
    "__raw_",
    "do_raw_",
    "spin_lock",
    "queued_",
    "pv_queued_",
    "mutex_",
    "__mutex_",
    "rwsem_",
    "down_",
    "__down_",
];

/// Where the code comes from that compilers inline into a program.
const SYSTEM_SOURCES: &[&str] = &["/rustc/", "/usr/include/"];

/// A function, and a line in it where the profile has lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Site {
    pub function: FunctionId,
    /// The source file, and the line or 0.
    pub line: Option<(NameId, u32)>,
}

/// Tells a program's own code from the system's.
#[derive(Clone, Copy, Debug)]
pub struct Sites<'a> {
    pub profile: &'a Profile,
    pub functions: &'a Functions<'a>,
}

impl Sites<'_> {
    /// The innermost frame of the program's own code. Without one, the innermost user frame; and
    /// for a kernel thread the innermost frame, or the caller of its sleep.
    pub fn of(&self, stack: StackId) -> Site {
        let is_code = |site: &Site| !site.function.is_marker();
        (self.of_program(stack))
            .or_else(|| self.last_user(stack))
            .or_else(|| self.all(stack).filter(is_code).find(|&s| !sleeps::is_sleep(self.name(s))))
            .unwrap_or_else(|| self.innermost(stack))
    }

    /// The innermost frame that is not the kernel's, the C library's or a runtime's.
    pub fn own(&self, stack: StackId) -> Option<Site> {
        self.user(stack).find(|&site| !self.is_system(site))
    }

    /// For a thread that spins on a kernel lock, the function that wants the lock.
    pub fn spinning_in(&self, stack: StackId) -> Option<Site> {
        let mut sites = self.all(stack).take_while(|site| self.functions[site.function].is_kernel);
        sites.by_ref().take(4).find(|&site| SPINS.contains(&self.name(site)))?;
        let is_lock =
            |name: &str| SPINS.contains(&name) || LOCKS.iter().any(|it| name.starts_with(it));
        sites.find(|&site| !is_lock(self.name(site)))
    }

    /// The same, or else the innermost frame of an interpreter, which runs the program's code.
    pub(crate) fn of_program(&self, stack: StackId) -> Option<Site> {
        let is_interpreter = |site: &Site| {
            let image = self.functions[site.function].image;
            image.is_some_and(|image| {
                base_name(&self.profile.images[image].path).starts_with(INTERPRETER)
            })
        };
        self.own(stack).or_else(|| self.user(stack).find(is_interpreter))
    }

    /// The innermost user frame: for a wait, the function that made the system call.
    pub fn last_user(&self, stack: StackId) -> Option<Site> {
        self.user(stack).next()
    }

    /// The innermost frame, or the marker of a stack without one.
    pub fn innermost(&self, stack: StackId) -> Site {
        self.all(stack).next().unwrap_or(Site { function: FunctionId::NO_STACK, line: None })
    }

    /// Whether the innermost user frames are those of taking a lock. That tells a wait for a
    /// lock whose owner the kernel does not know from a wait for work.
    pub fn is_taking_lock(&self, stack: StackId) -> bool {
        const DEPTH: usize = 8;
        let names = || self.user(stack).take(DEPTH).map(|site| self.name(site));
        // Python builds its queues and conditions from plain locks.
        names().any(speaks_of_lock) && !names().any(|name| name.contains("Py"))
    }

    pub(crate) fn name(&self, site: Site) -> &str {
        &self.functions[site.function].name
    }

    pub(crate) fn user(&self, stack: StackId) -> impl Iterator<Item = Site> {
        let is_user = |id: FunctionId| !id.is_marker() && !self.functions[id].is_kernel;
        self.all(stack).filter(move |site| is_user(site.function))
    }

    /// Innermost first, with inlined functions and markers.
    pub fn all(&self, stack: StackId) -> impl Iterator<Item = Site> {
        steps(self.profile, stack).flat_map(|step| {
            let (marker, chain, lines) = match step {
                Step::Marker(marker) => (Some(marker), &[][..], &[][..]),
                Step::Frame(frame) => {
                    let location = self.profile.frames[frame].location;
                    let lines = &self.profile.locations[location].source[..];
                    (None, self.functions.at(location), lines)
                }
            };
            let chain = marker.into_iter().chain(chain.iter().rev().copied());
            chain.enumerate().map(move |(depth, function)| Site {
                function,
                line: lines.get(depth).and_then(|line| Some((line.file?, line.line))),
            })
        })
    }

    pub(crate) fn is_system(&self, site: Site) -> bool {
        let begins = |text: &str, starts: &[&str]| starts.iter().any(|s| text.starts_with(s));
        let (profile, function) = (self.profile, &self.functions[site.function]);
        let name = function.name.trim_start_matches(['<', '&']);
        let file = function.image.map(|image| base_name(&profile.images[image].path));
        file.is_some_and(|file| begins(file, SYSTEM_FILES))
            // A frame in brackets, such as a signal's, is no function.
            || (name.starts_with('[') && name.ends_with(']'))
            || name == "_start"
            || begins(name, SYSTEM_FUNCTIONS)
            || SYSTEM_CALLS.contains(&name.trim_start_matches('_'))
            || site.line.is_some_and(|(file, _)| begins(&profile.names[file], SYSTEM_SOURCES))
    }
}

/// Whether a function's own name, without its path and parameters, has a word for a lock.
fn speaks_of_lock(name: &str) -> bool {
    const WORDS: &[&str] = &["lock", "mutex", "rwlock", "rdlock", "wrlock", "lwlock"];
    let name = name.rsplit_once(">::").map_or(name, |(_, method)| method);
    let name = name.split(['(', '<']).next().unwrap_or(name);
    let name = name.rsplit([':', '.']).next().unwrap_or(name);
    let mut words = String::new();
    for (letter, last) in name.chars().zip(['_'].into_iter().chain(name.chars())) {
        words.extend((letter.is_uppercase() && last.is_lowercase()).then_some('_'));
        words.push(letter.to_ascii_lowercase());
    }
    words.split('_').any(|word| WORDS.contains(&word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_function_s_own_name_speaks_of_a_lock() {
        for (name, expected) in [
            ("__lll_lock_wait", true),
            ("pthread_rwlock_rdlock", true),
            ("LockAcquireExtended", true),
            ("LWLockAcquire", true),
            ("<std::sys::sync::mutex::futex::Mutex>::lock_contended", true),
            ("std::sync::Mutex<T>::lock", true),
            ("clock_nanosleep", false),
            ("read_block", false),
            ("runtime.stoplockedm", false),
            ("std::condition_variable::wait(std::unique_lock<std::mutex>&)", false),
            ("java.util.concurrent.locks.LockSupport.park", false),
        ] {
            assert_eq!(speaks_of_lock(name), expected, "{name}");
        }
    }
}
