//! Reads from `/proc` what perf_event does not tell. None of it stops or signals a thread.
//!
//! Several of these files wait for a lock that a hung process can hold for good, so jobs run
//! with no lock of ours held, on a thread that can be abandoned (see `collector.rs`).

mod age;
mod blocker;
mod budget;
mod call;
mod descriptors;
mod diag;
mod file_locks;
mod futex;
mod holders;
mod jit;
mod kallsyms;
mod memory;
mod owners;
mod sets;
mod sockets;
mod survey;
mod thread;

pub use kallsyms::{Landmark, Landmarks};
pub use survey::{FileView, Survey};
pub use thread::{Description, Finding, Look, Recheck};

use super::{bpf, host, perf::Stacks, procfs::Task};
use crate::{Config, JitWriter, KernelFunction, KernelImage, ProcessKey};
use std::{
    ops::Range,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

#[derive(Clone)]
pub enum Job {
    /// Loads what is needed to describe waits that began before the run.
    Prepare,
    /// Finds the kernel's functions that tell what kind of thing a waker is.
    Landmarks,
    /// Finds whose perf maps can name a process's generated code.
    JitWriters {
        pid: u32,
        key: ProcessKey,
    },
    Name {
        task: Task,
    },
    /// Finds where a process lives and, if `whole`, what it is and has mapped.
    Survey {
        pid: u32,
        key: ProcessKey,
        whole: bool,
    },
    NarrowVdso {
        pid: u32,
        range: Range<u64>,
    },
    /// Copies generated code.
    Code {
        pid: u32,
        key: ProcessKey,
        range: Range<u64>,
    },
    Look(Look),
    /// Copies the stack of a thread whose registers were saved, and no more.
    Stack(Look),
    /// Finds kernel modules and BPF programs that have been loaded since the last time.
    Modules,
}

impl Job {
    /// The process that could make this job hang, or 0.
    pub fn pid(&self) -> u32 {
        match self {
            Self::Prepare | Self::Landmarks | Self::Modules => 0,
            Self::JitWriters { pid, .. } => *pid,
            Self::Survey { pid, .. } | Self::NarrowVdso { pid, .. } | Self::Code { pid, .. } => {
                *pid
            }
            Self::Name { task } => task.pid,
            Self::Look(look) | Self::Stack(look) => look.task.pid,
        }
    }
}

pub enum Answer {
    Nothing,
    Name { tid: u32, name: Vec<u8> },
    Landmarks(Landmarks),
    JitWriters { pid: u32, key: ProcessKey, writers: Vec<JitWriter> },
    Survey(Survey),
    NarrowVdso(Arc<[u8]>),
    Code { pid: u32, key: ProcessKey, address: u64, bytes: Arc<[u8]> },
    Thread { tid: u32, stamp: u64, finding: Finding },
    Stack { tid: u32, stamp: u64, stacks: Arc<Stacks> },
    Modules(Vec<KernelImage>, Vec<KernelFunction>),
}

/// What may be read of a process, given what has hung before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Only what takes no lock: `status`, `comm` and `wchan`.
    Status,
    /// Also what waits for an exec in progress: `syscall`, `stack` and `stat`.
    Registers,
    /// Also what waits for the address space's lock: `maps` and `mem`.
    Memory,
}

/// What all of a run's inspectors share.
#[derive(Default)]
pub struct Common {
    stack_bytes: u32,
    keeps_arguments: bool,
    sees_kernel: bool,
    kernel_images: Mutex<Vec<KernelImage>>,
    symbols: OnceLock<kallsyms::Addresses>,
    clocks: OnceLock<age::Clocks>,
}

impl Common {
    pub fn new(config: &Config, sees_kernel: bool, kernel_images: &[KernelImage]) -> Self {
        let kernel_images = Mutex::new(kernel_images.to_vec());
        let (stack_bytes, keeps_arguments) = (config.stack_bytes, config.arguments);
        Self { stack_bytes, keeps_arguments, sees_kernel, kernel_images, ..Self::default() }
    }

    fn symbols(&self) -> &kallsyms::Addresses {
        self.symbols.get_or_init(kallsyms::Addresses::load)
    }

    fn new_modules(&self) -> Vec<KernelImage> {
        let images = || self.kernel_images.lock().unwrap_or_else(PoisonError::into_inner);
        let known = images().clone();
        let new = host::modules(&known);
        let is_replaced = |old: &KernelImage| {
            new.iter().any(|module| module.start < old.end && old.start < module.end)
        };
        let kept = known.into_iter().filter(|old| !is_replaced(old));
        *images() = kept.chain(new.iter().cloned()).collect();
        new
    }
}

pub struct Inspector {
    common: Arc<Common>,
    layouts: memory::Layouts,
    descriptors: descriptors::Descriptors,
    last_bpf_program: u32,
}

impl Inspector {
    pub fn new(common: Arc<Common>) -> Self {
        Self {
            common,
            layouts: memory::Layouts::default(),
            descriptors: Default::default(),
            last_bpf_program: 0,
        }
    }

    pub fn run(&mut self, job: &Job, reach: Reach) -> Answer {
        let answer = match *job {
            Job::Name { task } => task.name().map(|name| Answer::Name { tid: task.tid, name }),
            Job::Survey { pid, key, whole } => {
                self.survey(pid, key, whole, reach).map(Answer::Survey)
            }
            Job::Look(ref look) => {
                let finding = self.look(look, reach);
                Some(Answer::Thread { tid: look.task.tid, stamp: look.stamp, finding })
            }
            _ if reach < Reach::Memory => None,
            Job::Stack(ref look) => memory::Memory::open(look.task).ok().map(|memory| {
                let mut stacks = look.saved.as_deref().cloned().unwrap_or_default();
                self.copy_stack(look, &memory, &mut stacks);
                Answer::Stack { tid: look.task.tid, stamp: look.stamp, stacks: stacks.into() }
            }),
            Job::Prepare => {
                self.common.clocks.get_or_init(age::Clocks::compare);
                if self.common.sees_kernel {
                    self.common.symbols();
                }
                None
            }
            Job::NarrowVdso { pid, ref range } => memory::Memory::open(Task::main(pid))
                .ok()
                .map(|memory| memory.read(range.start, range.end - range.start))
                .filter(|image| image.starts_with(b"\x7fELF\x01"))
                .map(|image| Answer::NarrowVdso(image.into())),
            Job::Code { pid, key, ref range } => {
                memory::Memory::open(Task::main(pid)).ok().map(|memory| {
                    let bytes = memory.read(range.start, range.end - range.start).into();
                    Answer::Code { pid, key, address: range.start, bytes }
                })
            }
            Job::Landmarks => Some(Answer::Landmarks(self.common.symbols().landmarks())),
            Job::JitWriters { pid, key } => {
                Some(Answer::JitWriters { pid, key, writers: jit::writers(pid) })
            }
            Job::Modules => {
                let functions = bpf::new_functions(&mut self.last_bpf_program);
                Some(Answer::Modules(self.common.new_modules(), functions))
            }
        };
        answer.unwrap_or(Answer::Nothing)
    }
}
