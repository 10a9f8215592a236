//! Whose futex a thread waits on, by the functions that led to it.

use sample_capture::{Blocker, Resource, Wait};

/// What a function that leads to a futex says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clue {
    /// It is not the C library's.
    Foreign,
    /// It is the library's, for a lock that keeps no owner.
    Ownerless,
    /// It is the C library's, and says no more.
    Library,
    Of(Resource),
    /// It waits for a condition, and then takes the mutex again.
    Condition {
        has_deadline: bool,
    },
}

impl Clue {
    /// `file` is the name of the function's file.
    pub fn of(file: &str, function: Option<&str>) -> Self {
        const LIBRARIES: &[&str] = &["libc.so", "libc-", "libpthread", "ld-musl", "libc.musl"];
        let name = function.unwrap_or_default().trim_start_matches("__GI_").trim_start_matches('_');
        let begins = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        if name == "syscall"
            || begins(&["lll_lock_wait_private", "pthread_barrier", "pthread_once"])
        {
            Self::Ownerless
        } else if begins(&["pthread_mutex_", "mtx_"]) {
            Self::Of(Resource::PthreadMutex)
        } else if begins(&["pthread_rwlock_"]) {
            Self::Of(Resource::PthreadRwLock)
        } else if begins(&["sem_", "new_sem_"]) {
            Self::Of(Resource::Semaphore)
        } else if begins(&["pthread_join", "pthread_clockjoin", "pthread_timedjoin", "thrd_join"]) {
            Self::Of(Resource::Join)
        } else if begins(&["pthread_cond_", "cnd_"]) {
            Self::Condition { has_deadline: !name.ends_with("_wait") }
        } else if LIBRARIES.iter().any(|library| file.starts_with(library))
            // The same library's inner functions, in a program that is linked statically.
            || begins(&["lll_", "futex_abstimed", "futex_lock_pi", "do_futex_wait", "timedwait"])
            || begins(&["syscall_c", "internal_syscall_cancel", "cp_end", "cp_begin"])
        {
            Self::Library
        } else {
            Self::Foreign
        }
    }
}

/// Keeps a blocker that was read from a futex's neighbours only if the clues, innermost first,
/// show that it is such a lock. Any other data can fit a lock's layout by chance.
pub fn vet(wait: &mut Wait, clues: impl IntoIterator<Item = Clue>) {
    let mut clues = clues.into_iter().peekable();
    let is_in_library = clues.peek().is_some_and(|&clue| clue != Clue::Foreign);
    // Without symbols, a function that ends in a jump leaves no name on the stack.
    let clue = clues.find(|&clue| clue != Clue::Library).filter(|&clue| clue != Clue::Foreign);
    let read = wait.blocker.take().filter(|_| is_in_library);
    wait.blocker = match clue {
        Some(Clue::Condition { has_deadline }) => {
            read.filter(|it| it.resource == Resource::PthreadMutex && !has_deadline)
        }
        Some(Clue::Of(resource)) => read.filter(|it| it.resource == resource).or_else(|| {
            let address = if resource == Resource::PthreadRwLock { 0 } else { wait.channel };
            Some(Blocker { resource, address, owners: Vec::new() })
        }),
        Some(Clue::Ownerless) => None,
        _ => read,
    };
}

#[cfg(test)]
mod tests {
    use super::*;
    use Resource::{Join, PthreadMutex as Mutex, PthreadRwLock, Semaphore};
    use sample_capture::Owner;

    #[test]
    fn an_owner_stands_only_if_the_stack_shows_whose_lock_it_is() {
        // A frame is a function of the C library, one without a name there, or `/` and the program's.
        for (stack, read, expected) in [
            ("? pthread_mutex_lock /main", Some(Mutex), Some((Mutex, 1))),
            ("? pthread_mutex_lock /main", None, Some((Mutex, 0))),
            ("/__lll_lock_wait /___pthread_mutex_lock /main", Some(Mutex), Some((Mutex, 1))),
            ("syscall /lock_contended /main", Some(Mutex), None),
            ("/runtime.futex /runtime.futexsleep", Some(Join), None),
            ("", Some(Mutex), None),
            ("__lll_lock_wait_private malloc /main", Some(Mutex), None),
            ("? pthread_barrier_wait /main", Some(Mutex), None),
            ("? ? /main", Some(Join), Some((Join, 1))),
            ("? ? /main", Some(Semaphore), Some((Semaphore, 1))),
            ("? pthread_cond_wait /main", Some(Semaphore), None),
            ("? ? pthread_cond_wait /main", Some(Mutex), Some((Mutex, 1))),
            ("? pthread_cond_timedwait /main", Some(Mutex), None),
            ("? pthread_rwlock_wrlock /main", Some(Mutex), Some((PthreadRwLock, 0))),
        ] {
            let owners = vec![Owner::default()];
            let blocker = read.map(|resource| Blocker { resource, address: 8, owners });
            let mut wait = Wait { blocker, ..Wait::default() };
            let clue = |frame: &str| match frame.strip_prefix('/') {
                Some(name) => Clue::of("program", Some(name)),
                None => Clue::of("libc.so.6", Some(frame).filter(|&name| name != "?")),
            };
            vet(&mut wait, stack.split_whitespace().map(clue));
            assert_eq!(wait.blocker.map(|it| (it.resource, it.owners.len())), expected, "{stack}");
        }
    }
}
