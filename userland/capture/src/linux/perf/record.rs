//! Decodes perf_event records, as `event.rs` asks the kernel to lay them out.

use super::wakes::Tracepoint;
use crate::{FileIdentity, linux::procfs::CodeMapping};
use perf_event_open_sys::bindings as sys;
use sample_arch::{CodeAddress, Isa, Registers, Width};
use sample_arch_native::perf as arch;
use std::sync::Arc;

/// Something that happened to a thread.
pub struct Record {
    /// On the monotonic clock.
    pub time: u64,
    pub cpu: u32,
    pub pid: u32,
    pub tid: u32,
    pub kind: Kind,
}

pub enum Kind {
    /// The timer with this event id fired.
    Tick {
        event: u64,
        in_kernel: bool,
        stacks: Arc<Stacks>,
    },
    /// The thread is about to leave its CPU. There are no stack bytes.
    Leaving(Arc<Stacks>),
    /// The same moment, with stack bytes and no kernel frames. Not every switch has this.
    Copy(Arc<Stacks>),
    /// The thread, or an interrupt of it, wakes another.
    Wake(Wake),
    /// The kernel has stopped a timer until its own next tick.
    Throttled,
    SwitchIn,
    SwitchOut {
        preempted: bool,
    },
    /// The thread is new, and that one made it.
    Fork {
        parent_pid: u32,
        parent_tid: u32,
    },
    Exec {
        name: Vec<u8>,
    },
    Rename {
        name: Vec<u8>,
    },
    Exit,
    Map(Box<CodeMapping>),
    /// The kernel dropped this many records.
    Lost(u64),
    /// The CPU's ring of ticks was full from now until then.
    TicksFull {
        until: u64,
    },
    /// The CPU's ring of all other records was full from now until then.
    ChangesFull {
        until: u64,
    },
}

pub struct Wake {
    /// The thread that is woken.
    pub tid: u32,
    pub context: Context,
    /// The waker's kernel frames, innermost first.
    pub frames: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Context {
    Thread,
    SoftInterrupt,
    Interrupt,
}

/// Both halves of a thread's state.
#[derive(Clone, Default)]
pub struct Stacks {
    pub kernel: Vec<CodeAddress>,
    /// Whether the kernel frames are known to end early.
    pub kernel_cut: bool,
    pub user: UserHalf,
}

#[derive(Clone, Default)]
#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one")]
pub enum UserHalf {
    None,
    #[default]
    Unavailable,
    Unsampled,
    Copied(UserCopy),
}

/// User registers, and the stack from its pointer up.
#[derive(Clone)]
pub struct UserCopy {
    pub isa: &'static Isa,
    pub registers: Registers,
    pub in_syscall: bool,
    pub bytes: Vec<u8>,
    /// How many bytes would have been copied, had there been that many.
    pub limit: u64,
    pub frame_chain: Vec<u64>,
}

impl UserCopy {
    pub fn sp(&self) -> u64 {
        self.registers.get(self.isa.sp).unwrap_or(0)
    }
}

impl Stacks {
    pub fn copy(&self) -> Option<&UserCopy> {
        if let UserHalf::Copied(copy) = &self.user { Some(copy) } else { None }
    }

    /// Roughly how much memory this holds.
    pub fn weight(&self) -> usize {
        let user = self.copy().map_or(0, |copy| copy.bytes.len());
        size_of::<Self>() + size_of_val(&self.kernel[..]) + user
    }
}

/// The rings of a CPU. They are apart so that a flood of stacks loses no mapping or switch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Ticks,
    Changes,
    Copies,
    Wakes(Tracepoint),
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn u16(&mut self) -> Option<u16> {
        Some(u16::from_ne_bytes(self.bytes(2)?.try_into().ok()?))
    }

    fn u32(&mut self) -> Option<u32> {
        Some(u32::from_ne_bytes(self.bytes(4)?.try_into().ok()?))
    }

    fn u64(&mut self) -> Option<u64> {
        Some(u64::from_ne_bytes(self.bytes(8)?.try_into().ok()?))
    }

    fn text(&self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// Decodes one record, or gives `None` for one that is of no use or malformed.
pub fn decode(bytes: &[u8], cpu: u32, stream: Stream) -> Option<Record> {
    let mut fields = Fields(bytes);
    let (record_type, misc, _size) = (fields.u32()?, u32::from(fields.u16()?), fields.u16()?);
    if record_type == sys::PERF_RECORD_SAMPLE {
        let (event, pid, tid, time) = (fields.u64()?, fields.u32()?, fields.u32()?, fields.u64()?);
        let in_kernel = misc & sys::PERF_RECORD_MISC_CPUMODE_MASK != sys::PERF_RECORD_MISC_USER;
        let mut stacks = || stacks(&mut fields, stream, in_kernel).map(Arc::new);
        let kind = match stream {
            Stream::Ticks => Kind::Tick { event, in_kernel, stacks: stacks()? },
            Stream::Changes => Kind::Leaving(stacks()?),
            Stream::Copies => Kind::Copy(stacks()?),
            Stream::Wakes(point) => Kind::Wake(wake(&mut fields, point)?),
        };
        return Some(Record { time, cpu, pid, tid, kind });
    }

    let mut trailer = Fields(fields.0.split_off(fields.0.len().checked_sub(24)?..)?);
    let (mut pid, mut tid, time) = (trailer.u32()?, trailer.u32()?, trailer.u64()?);
    let kind = match record_type {
        sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE => {
            if misc & sys::PERF_RECORD_MISC_SWITCH_OUT == 0 {
                Kind::SwitchIn
            } else {
                Kind::SwitchOut { preempted: misc & sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0 }
            }
        }
        sys::PERF_RECORD_FORK => {
            let (parent_pid, parent_tid);
            (pid, parent_pid) = (fields.u32()?, fields.u32()?);
            (tid, parent_tid) = (fields.u32()?, fields.u32()?);
            Kind::Fork { parent_pid, parent_tid }
        }
        sys::PERF_RECORD_THROTTLE if stream == Stream::Ticks => Kind::Throttled,
        sys::PERF_RECORD_EXIT => Kind::Exit,
        sys::PERF_RECORD_COMM => {
            (pid, tid) = (fields.u32()?, fields.u32()?);
            let name = fields.text().to_vec();
            if misc & sys::PERF_RECORD_MISC_COMM_EXEC == 0 {
                Kind::Rename { name }
            } else {
                Kind::Exec { name }
            }
        }
        sys::PERF_RECORD_MMAP2 => Kind::Map(Box::new(mapping(&mut fields, misc)?)),
        sys::PERF_RECORD_LOST if stream == Stream::Changes => {
            let _event = fields.u64()?;
            Kind::Lost(fields.u64()?)
        }
        _ => return None,
    };
    Some(Record { time, cpu, pid, tid, kind })
}

fn stacks(fields: &mut Fields<'_>, stream: Stream, in_kernel: bool) -> Option<Stacks> {
    let depth = usize::try_from(fields.u64()?).ok()?;
    let mut chain = Fields(fields.bytes(depth.checked_mul(8)?)?);
    let mut kernel = Vec::with_capacity(depth);
    while let Some(address) = chain.u64().filter(|&address| address != sys::PERF_CONTEXT_USER) {
        if address >= sys::PERF_CONTEXT_MAX {
            continue;
        }
        let is_interrupted = kernel.is_empty() && stream == Stream::Ticks;
        kernel.push(if is_interrupted {
            CodeAddress::Exact(address)
        } else {
            CodeAddress::Return(address)
        });
    }

    // The user part begins with the program counter.
    let frame_chain = std::iter::from_fn(|| chain.u64()).skip(1).collect();

    let width = match u32::try_from(fields.u64()?).ok()? {
        sys::PERF_SAMPLE_REGS_ABI_32 => Width::Bits32,
        sys::PERF_SAMPLE_REGS_ABI_64 => Width::Bits64,
        _ => return Some(Stacks { kernel, kernel_cut: false, user: UserHalf::None }),
    };
    let mut values = [0; arch::REGISTER_COUNT];
    for value in &mut values {
        *value = fields.u64()?;
    }
    let (isa, registers) = arch::registers(width, &values);
    if registers.pc == 0 && in_kernel {
        // A worker that the kernel started within a process, as io_uring does.
        return Some(Stacks { kernel, kernel_cut: false, user: UserHalf::None });
    }

    let limit = if stream == Stream::Changes { 0 } else { fields.u64()? };
    let room = fields.bytes(usize::try_from(limit).ok()?)?;
    let filled = if limit == 0 { 0 } else { usize::try_from(fields.u64()?).ok()? };
    let in_syscall = in_kernel && arch::shows_syscall(width, &registers);
    let bytes = room.get(..filled)?.to_vec();
    let user = UserHalf::Copied(UserCopy { isa, registers, in_syscall, bytes, limit, frame_chain });
    Some(Stacks { kernel, kernel_cut: false, user })
}

fn wake(fields: &mut Fields<'_>, point: Tracepoint) -> Option<Wake> {
    const HARD_OR_NMI: u8 = 0x08 | 0x40;
    const SOFT: u8 = 0x10;
    let frames = (0..fields.u64()?).map(|_| fields.u64()).collect::<Option<_>>()?;
    let length = fields.u32()?;
    let raw = fields.bytes(length as usize)?;
    let context = match *raw.get(2)? {
        flags if flags & HARD_OR_NMI != 0 => Context::Interrupt,
        flags if flags & SOFT != 0 => Context::SoftInterrupt,
        _ => Context::Thread,
    };
    Some(Wake { tid: Fields(raw.get(point.tid_offset..)?).u32()?, context, frames })
}

fn mapping(fields: &mut Fields<'_>, misc: u32) -> Option<CodeMapping> {
    let _pid_and_tid = fields.u64()?;
    let (start, length, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let mut file = Fields(fields.bytes(24)?);
    let mut identity = FileIdentity::default();
    if misc & sys::PERF_RECORD_MISC_MMAP_BUILD_ID == 0 {
        identity.inode = Some((rustix::fs::makedev(file.u32()?, file.u32()?), file.u64()?));
    } else {
        let length = usize::from(file.bytes(4)?[0]);
        identity.build_id = Some(file.bytes(length)?.to_vec());
    }
    let _protection_and_flags = fields.u64()?;
    Some(CodeMapping::new(start..start.checked_add(length)?, offset, fields.text(), identity))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    fn record(record_type: u32, misc: u32, words: &[u64]) -> Vec<u8> {
        let size = 8 + 8 * words.len() as u64;
        let header = u64::from(record_type) | u64::from(misc) << 32 | size << 48;
        [header].iter().chain(words).flat_map(|word| word.to_ne_bytes()).collect()
    }

    #[test]
    fn a_tick_keeps_only_the_filled_part_of_its_stack() {
        let mut words = vec![7, 10 | 11 << 32, 1234, 6, sys::PERF_CONTEXT_KERNEL, 0xa0, 0xb0];
        words.extend([sys::PERF_CONTEXT_USER, 0x1000, 0xc0]);
        words.push(sys::PERF_SAMPLE_REGS_ABI_64.into());
        words.extend([0x1000; arch::REGISTER_COUNT]);
        words.extend([24, 1, 2, 3, 16]);
        let bytes = record(sys::PERF_RECORD_SAMPLE, sys::PERF_RECORD_MISC_KERNEL, &words);
        let decoded = decode(&bytes, 0, Stream::Ticks).unwrap();
        assert_eq!((decoded.pid, decoded.tid, decoded.time), (10, 11, 1234));
        let Kind::Tick { event: 7, in_kernel: true, stacks } = decoded.kind else { panic!() };
        assert_eq!(stacks.kernel, [CodeAddress::Exact(0xa0), CodeAddress::Return(0xb0)]);
        let UserHalf::Copied(copy) = &stacks.user else { panic!() };
        assert_eq!((copy.sp(), copy.bytes.len(), copy.limit), (0x1000, 16, 24));
        assert_eq!(copy.frame_chain, [0xc0]);
        for length in 0..bytes.len() {
            assert!(decode(&bytes[..length], 0, Stream::Ticks).is_none());
        }
    }

    #[test]
    fn a_throttle_names_its_thread() {
        let bytes = record(sys::PERF_RECORD_THROTTLE, 0, &[1234, 7, 7, 10 | 11 << 32, 1234, 7]);
        let decoded = decode(&bytes, 0, Stream::Ticks).unwrap();
        assert!(matches!(decoded, Record { tid: 11, time: 1234, kind: Kind::Throttled, .. }));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_decoded_stack_is_no_larger_than_its_record(
            record_type in 0..20_u32,
            misc in any::<u16>(),
            words in vec(prop_oneof![4 => 0..4_u64, 1 => any::<u64>()], 0..64),
        ) {
            let bytes = record(record_type, misc.into(), &words);
            let decoded = decode(&bytes, 0, Stream::Ticks).map(|record| record.kind);
            if let Some(Kind::Tick { stacks, .. }) = decoded {
                prop_assert!(stacks.weight() <= size_of::<Stacks>() + 2 * bytes.len());
            }
        }
    }
}
