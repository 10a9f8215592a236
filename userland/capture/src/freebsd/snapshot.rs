//! Reads a thread's stacks out of its record.

use super::{processes::Program, spaces::Evidence};
use crate::{AddressSpace, Snapshot, StackPiece, User, UserState};
use sample_abi::{
    FilePage, RETURN_ADDRESS, Record, SectionKind, Thread, ThreadFlags, UserRegisters, until_nul,
};
use sample_arch::{Arch, CodeAddress, Registers};
use sample_arch_native::Native;
use zerocopy::FromBytes;

fn frame(word: &[u8; 8]) -> CodeAddress {
    match u64::from_ne_bytes(*word) {
        address if address & RETURN_ADDRESS != 0 => CodeAddress::Return(address),
        address => CodeAddress::Exact(address | RETURN_ADDRESS),
    }
}

/// Calls `deliver` with the snapshot in `record`. `kernel` is room for its kernel frames.
pub fn with_snapshot(
    thread: &Thread,
    record: &Record<'_>,
    program: &mut Program,
    kernel: &mut Vec<CodeAddress>,
    deliver: impl FnOnce(Snapshot<'_>),
) {
    kernel.clear();
    let (mut saved, mut stack, mut pages) = (None, Vec::new(), Vec::new());
    for (kind, contents) in record.sections() {
        match kind {
            SectionKind::KERNEL_FRAMES => kernel.extend(contents.as_chunks().0.iter().map(frame)),
            SectionKind::USER_REGISTERS => saved = Some(contents),
            SectionKind::USER_STACK => {
                let piece = u64::read_from_prefix(contents).ok();
                stack.extend(piece.map(|(address, bytes)| StackPiece { address, bytes }));
            }
            SectionKind::FILE_PAGES => {
                let entries = contents.chunks_exact(size_of::<FilePage>());
                pages.extend(entries.filter_map(|bytes| FilePage::read_from_bytes(bytes).ok()));
            }
            _ => {}
        }
    }
    let saved = saved.and_then(|bytes| Some(UserRegisters::read_from_prefix(bytes).ok()?.0));
    let isa = saved.as_ref().and_then(|saved| Native::ISAS.get(usize::from(saved.isa)));
    let (registers, unknown);
    let key = program.process.key;
    let user = match saved.as_ref().zip(isa) {
        _ if thread.flags.contains(ThreadFlags::NO_USER) => User::None,
        None => User::Unavailable,
        Some((saved, isa)) => {
            registers = Registers::from_parts(saved.pc, saved.known, saved.values);
            let (time, version, object) = (thread.time, thread.map_version, thread.code_object);
            pages.extend((object != 0).then_some(FilePage {
                address: saved.pc,
                object,
                reserved: 0,
            }));
            let address_space = if time < program.sure_from {
                unknown = AddressSpace::new(Vec::new());
                &unknown
            } else {
                program.spaces.at(Evidence { time, version, pages: &pages })
            };
            User::State(UserState {
                frame_chain: &[],
                isa,
                registers: &registers,
                in_syscall: saved.in_syscall != 0,
                stack: &stack,
                stack_limit: saved.stack_limit,
                address_space,
            })
        }
    };
    deliver(Snapshot {
        time: thread.time,
        process: key,
        tid: thread.tid,
        thread_name: until_nul(&thread.name),
        kernel,
        kernel_truncated: thread.flags.contains(ThreadFlags::KERNEL_TRUNCATED),
        user,
    });
}
