//! Events on their way from the collector's thread to the caller's.

use super::perf::{Stacks, UserHalf};
use crate::{
    AddressSpace, Counts, CpuMode, Event, KernelFunction, KernelImage, Process, ProcessKey,
    Running, Snapshot, StackPiece, User, UserState, Wait, Waiting, Waker,
};
use std::sync::Arc;

/// Past this many bytes of samples that the caller has not taken, more are dropped and counted.
const MOST_WEIGHT: usize = 24 << 20;

/// An [`Event`] that owns its parts.
pub enum Output {
    Process(Process),
    ProcessGone(ProcessKey),
    KernelImage(KernelImage),
    KernelFunction(KernelFunction),
    Running { sight: Sight, probe: u16, cpu: u32, mode: CpuMode },
    Waiting { sight: Sight, first_round: u64, wait: Wait, waited_ns: Option<u64> },
    WaitEnded { process: ProcessKey, tid: u32, end_round: u64, waker: Option<Waker> },
    Rounds(u64),
    Counts(Counts),
    Notice(String),
}

/// A [`Snapshot`] that owns its parts.
pub struct Sight {
    pub time: u64,
    pub process: ProcessKey,
    pub tid: u32,
    pub name: Arc<[u8]>,
    pub stacks: Arc<Stacks>,
    pub space: Arc<AddressSpace>,
}

#[derive(Default)]
pub struct Outbox {
    outputs: Vec<Output>,
    weight: usize,
}

impl Outbox {
    pub fn push(&mut self, output: Output) {
        match (&output, self.outputs.last()) {
            (Output::Running { sight, .. } | Output::Waiting { sight, .. }, _) => {
                self.weight += sight.stacks.weight();
            }
            (Output::Rounds(_), Some(Output::Rounds(_))) => drop(self.outputs.pop()),
            _ => {}
        }
        self.outputs.push(output);
    }

    pub fn is_full(&self) -> bool {
        self.weight >= MOST_WEIGHT
    }

    /// Whether there is enough to be worth waking the caller early.
    pub fn is_heavy(&self) -> bool {
        self.weight >= MOST_WEIGHT / 16
    }

    pub fn take(&mut self) -> Vec<Output> {
        std::mem::take(self).outputs
    }
}

impl Output {
    /// `kernel_depth` is the most frames that the kernel puts in a call chain.
    pub fn deliver(&self, kernel_depth: usize, sink: &mut dyn FnMut(Event<'_>)) {
        match *self {
            Self::Process(ref process) => sink(Event::Process(process)),
            Self::ProcessGone(key) => sink(Event::ProcessGone { key, ended: None }),
            Self::KernelImage(ref image) => sink(Event::KernelImage(image)),
            Self::KernelFunction(ref function) => sink(Event::KernelFunction(function)),
            Self::Running { ref sight, probe, cpu, mode } => sight.lend(kernel_depth, |snapshot| {
                sink(Event::Running(&Running {
                    snapshot,
                    probe,
                    cpu,
                    mode,
                    lateness_ns: None,
                    spin: None,
                }));
            }),
            Self::Waiting { ref sight, first_round, ref wait, waited_ns } => {
                sight.lend(kernel_depth, |snapshot| {
                    sink(Event::Waiting(&Waiting {
                        snapshot,
                        first_round,
                        wait,
                        waited_ns,
                        memory: None,
                    }));
                });
            }
            Self::WaitEnded { process, tid, end_round, waker } => {
                sink(Event::WaitEnded { process, tid, end_round, waker });
            }
            Self::Rounds(rounds) => sink(Event::Rounds(rounds)),
            Self::Counts(ref counts) => sink(Event::Counts(counts)),
            Self::Notice(ref text) => sink(Event::Notice(text)),
        }
    }
}

impl Sight {
    fn lend(&self, kernel_depth: usize, borrower: impl FnOnce(Snapshot<'_>)) {
        let piece;
        let user = match &self.stacks.user {
            UserHalf::None => User::None,
            UserHalf::Unavailable => User::Unavailable,
            UserHalf::Unsampled => User::Unsampled,
            // While exec builds the new program, the registers are still those of the old one.
            UserHalf::Copied(copy)
                if copy.bytes.is_empty() && self.space.find(copy.registers.pc).is_none() =>
            {
                User::None
            }
            UserHalf::Copied(copy) => {
                piece = [StackPiece { address: copy.sp(), bytes: &copy.bytes }];
                User::State(UserState {
                    missed_step: None,
                    isa: copy.isa,
                    registers: &copy.registers,
                    in_syscall: copy.in_syscall,
                    stack: if copy.bytes.is_empty() { &[] } else { &piece },
                    stack_limit: if copy.limit == 0 {
                        u64::MAX
                    } else {
                        copy.sp().saturating_add(copy.limit)
                    },
                    frame_chain: &copy.frame_chain,
                    address_space: &self.space,
                })
            }
        };
        borrower(Snapshot {
            time: self.time,
            process: self.process,
            tid: self.tid,
            thread_name: &self.name,
            kernel: &self.stacks.kernel,
            kernel_truncated: self.stacks.kernel_cut || self.stacks.kernel.len() >= kernel_depth,
            user,
        });
    }
}
