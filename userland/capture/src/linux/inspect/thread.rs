//! A look at one thread that is off CPU.

use super::{Inspector, Reach, age, blocker::Waiter, call::Call, memory::Memory};
use crate::{
    ProcessKey, Wait, WaitState,
    linux::{
        perf::{Stacks, UserCopy, UserHalf},
        procfs::{self, KernelEntry, Task},
    },
};
use sample_arch::{Registers, Width};
use sample_arch_native::perf as arch;
use std::{io, sync::Arc};

#[derive(Clone)]
pub struct Look {
    pub task: Task,
    pub key: ProcessKey,
    /// Comes back with the answer, to tell whether the thread has run meanwhile.
    pub stamp: u64,
    pub width: Width,
    pub is_kernel: bool,
    /// What perf_event saw as the thread left its CPU.
    pub saved: Option<Arc<Stacks>>,
    pub preempted: bool,
    /// Whether no record has told of it, so that it may be running, or have slept for long.
    pub is_unsure: bool,
    /// If given, the wait is described again only if what it is for has changed.
    pub recheck: Option<Arc<Recheck>>,
}

/// A wait's system call, and what was found of it.
pub struct Recheck {
    pub call: Call,
    pub wait: Wait,
}

pub enum Finding {
    Gone,
    Unchanged,
    /// It is on a CPU or waits for one; `/proc` does not say which.
    Runnable {
        cpu_time: u64,
        cpu: u32,
    },
    Waiting(Box<Description>),
}

pub struct Description {
    pub stacks: Arc<Stacks>,
    pub wait: Wait,
    pub waited_ns: Option<u64>,
    pub recheck: Option<Arc<Recheck>>,
    /// Why the user stack could not be read, if the user can do something about it.
    pub hindrance: Option<String>,
}

impl Inspector {
    pub(super) fn look(&mut self, look: &Look, reach: Reach) -> Finding {
        let task = look.task;
        let has_memory = reach == Reach::Memory && !look.is_kernel;
        let memory = has_memory.then(|| Memory::open(task));
        let mut hindrance = memory.as_ref().and_then(|memory| hindrance(memory.as_ref().err()?));
        let memory = memory.and_then(Result::ok);
        if let Some(Recheck { call, wait }) = look.recheck.as_deref() {
            let waiter = Waiter { task, call, memory: memory.as_ref(), is_old: true };
            let mut now = Wait { blocker: None, descriptors: Vec::new(), ..wait.clone() };
            self.descriptors.explain(waiter, &mut now);
            if now == *wait {
                return Finding::Unchanged;
            }
        }

        let (mut wait, mut waited_ns) = (Wait::new(WaitState::Runnable, ""), None);
        if !look.preempted {
            match task.read("status").map(|status| procfs::state(&status)) {
                Ok(Some(b'R')) if look.saved.is_none() => return runnable(task, reach),
                Ok(Some(b'R')) => {}
                Ok(Some(b'Z' | b'X') | None) => return Finding::Gone,
                Ok(Some(letter)) => wait = asleep(task, letter),
                Err(error) if is_gone(&error) => return Finding::Gone,
                Err(_) => wait.state = WaitState::Sleeping,
            }
        }

        let mut stacks = look.saved.as_deref().cloned().unwrap_or_default();
        let mut recheck = None;
        if wait.state != WaitState::Runnable && reach >= Reach::Registers {
            if look.saved.is_none()
                && self.common.sees_kernel
                && let Ok(stack) = task.read_text("stack")
            {
                (stacks.kernel, stacks.kernel_cut) = self.common.symbols().frames(&stack);
            }
            if look.is_unsure {
                waited_ns = self.common.clocks.get().and_then(|clocks| clocks.waited(task));
            }
            match (!look.is_kernel).then(|| task.read_text("syscall")) {
                Some(Ok(text)) => match KernelEntry::parse(&text) {
                    Some(entry) => {
                        let call = enter(&mut stacks, entry, look.width);
                        wait.syscall = call.as_ref().map(|call| call.name.to_owned());
                        if let Some(call) = call.filter(|_| wait.state == WaitState::Sleeping) {
                            let is_old = look.is_unsure || look.recheck.is_some();
                            wait.channel = call.channel();
                            let waiter =
                                Waiter { task, call: &call, memory: memory.as_ref(), is_old };
                            let can_change = self.descriptors.explain(waiter, &mut wait);
                            recheck =
                                can_change.then(|| Recheck { call, wait: wait.clone() }.into());
                        }
                    }
                    None if look.saved.is_none() => return runnable(task, reach),
                    None => (wait, waited_ns) = (Wait::new(WaitState::Runnable, ""), None),
                },
                Some(Err(error)) => hindrance = hindrance.or_else(|| self::hindrance(&error)),
                None => {}
            }
        }

        if let Some(memory) = memory {
            self.copy_stack(look, &memory, &mut stacks);
        }
        Finding::Waiting(Box::new(Description {
            stacks: stacks.into(),
            wait,
            waited_ns,
            recheck,
            hindrance,
        }))
    }

    pub(super) fn copy_stack(&mut self, look: &Look, memory: &Memory, stacks: &mut Stacks) {
        if let UserHalf::Copied(copy) = &mut stacks.user {
            copy.limit = self.common.stack_bytes.into();
            if let Some(end) = self.layouts.end_of(look.key, look.task, copy.sp()) {
                copy.bytes = memory.read(copy.sp(), copy.limit.min(end - copy.sp()));
            }
        }
    }
}

fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH))
}

fn runnable(task: Task, reach: Reach) -> Finding {
    let schedstat = task.read_text("schedstat").unwrap_or_default();
    let cpu_time = schedstat.split(' ').next().and_then(|time| time.parse().ok()).unwrap_or(0);
    let cpu = (reach >= Reach::Registers).then(|| age::last_cpu(task)).flatten().unwrap_or(0);
    Finding::Runnable { cpu_time, cpu }
}

fn asleep(task: Task, letter: u8) -> Wait {
    let state = match letter {
        b'T' | b't' => WaitState::Stopped,
        b'I' | b'P' => WaitState::Idle,
        _ => WaitState::Sleeping,
    };
    let message = task.read_text("wchan").ok().filter(|name| name != "0").unwrap_or_default();
    Wait { interruptible: letter != b'D', ..Wait::new(state, message) }
}

/// Completes the user registers from the thread's entry to the kernel, and names its call.
fn enter(stacks: &mut Stacks, entry: KernelEntry, width: Width) -> Option<Call> {
    if entry.pc == 0 {
        // It is exiting, or is a worker that the kernel started within the process.
        stacks.user = UserHalf::None;
        return None;
    }
    if !matches!(stacks.user, UserHalf::Copied(_)) {
        let (isa, mut registers) = (arch::isa(width), Registers::new(entry.pc));
        registers.set(isa.sp, entry.sp);
        let arguments = entry.call.iter().flat_map(|(_, arguments)| arguments);
        for (&number, &value) in arch::syscall_argument_registers(width).iter().zip(arguments) {
            registers.set(number, value);
        }
        let copy = UserCopy {
            isa,
            registers,
            in_syscall: false,
            bytes: Vec::new(),
            limit: 0,
            frame_chain: Vec::new(),
        };
        stacks.user = UserHalf::Copied(copy);
    }
    let UserHalf::Copied(copy) = &mut stacks.user else { return None };
    copy.in_syscall = entry.call.is_some();
    let (number, arguments) = entry.call?;
    let width = copy.isa.width;
    Some(Call { name: arch::syscall_name(width, number)?, arguments, width })
}

fn hindrance(error: &io::Error) -> Option<String> {
    (error.kind() == io::ErrorKind::PermissionDenied)
        .then(|| explain_denial(procfs::sysctl("kernel/yama/ptrace_scope").unwrap_or(0)))
}

fn explain_denial(yama: i64) -> String {
    const LOSS: &str = "the user stacks of waiting threads are missing";
    match yama {
        0 => format!("{LOSS} where their process may not be traced; run sample as root"),
        1 | 2 => format!(
            "{LOSS}, as Yama forbids reading them (kernel.yama.ptrace_scope is {yama}); \
             run `sudo sysctl kernel.yama.ptrace_scope=0`, or run sample as root"
        ),
        _ => format!(
            "{LOSS}, as Yama forbids reading them even to root (kernel.yama.ptrace_scope is \
             {yama}); only a restart can lower that setting"
        ),
    }
}
