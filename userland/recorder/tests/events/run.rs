//! Short ways to make events.

use sample_arch::{CodeAddress, Registers};
use sample_arch_amd64::isa::AMD64;
use sample_capture::{
    AddressSpace, Backing, Config, CpuMode, Event, JitWriter, KernelImage, Mapping, Process,
    ProcessKey, ProcessMemory, Running, Snapshot, StackPiece, System, User, UserState, Wait,
    Waiting,
};
use sample_profile::{Assembler, Function, Joiner, Profile};
use sample_recorder::{Pieces, Recorder, Settings};
use std::{fs, os::unix::fs::MetadataExt, path::Path, sync::Arc, time::UNIX_EPOCH};

pub const CODE: u64 = 0x40_0000;
pub const ROUND_NS: u64 = 10_000_000;
pub const SECOND_ROUNDS: u64 = 100;
const SP: u64 = 0x7000_0000;

pub struct Run {
    pub recorder: Recorder,
    pieces: Pieces,
    assembler: Assembler,
    pub segments: Vec<Profile>,
    /// The address space and the kernel frames of the next samples.
    pub space: Arc<AddressSpace>,
    pub kernel: Vec<u64>,
    round: u64,
}

impl Run {
    pub fn new(settings: Settings) -> Self {
        let (name, start, end) = ("kernel".into(), 0x1000, 0x2000);
        let kernel = KernelImage { name, path: None, is_module: false, start, end, build_id: None };
        let system = System {
            os: "FreeBSD".into(),
            host: "host".into(),
            release: "15.1".into(),
            machine: "amd64".into(),
            cpus: vec![0],
            started: UNIX_EPOCH,
            kernel_images: vec![kernel],
            kallsyms: None,
        };
        let code = Mapping { range: CODE..CODE + 0x1000, offset: 0, backing: Backing::Anonymous };
        let (recorder, pieces) = Recorder::new(&system, &Config::default(), settings).unwrap();
        let (space, (assembler, segments)) = (AddressSpace::new(vec![code]), Default::default());
        Self { recorder, pieces, assembler, segments, space, kernel: Vec::new(), round: 0 }
    }

    /// Ends the segment, and waits for its names.
    pub fn name_all(&mut self) {
        let wanted = self.recorder.builder().segment() as usize + 1;
        self.recorder.cut(Some("a test".into()));
        while self.segments.len() < wanted {
            self.segments.extend(self.assembler.add(&self.pieces.next().unwrap()).unwrap());
        }
    }

    pub fn finish(mut self) -> Profile {
        self.name_all();
        let mut joiner = Joiner::default();
        self.segments.into_iter().for_each(|segment| joiner.add(segment));
        joiner.finish().unwrap()
    }

    /// Pid 0 is the kernel.
    pub fn process(&mut self, key: u64, pid: u32, name: &str) {
        self.announce(key, pid, name, Vec::new());
    }

    /// A process that has written `map` under its `root`.
    pub fn jit_process(&mut self, key: u64, pid: u32, name: &str, root: &Path, map: &str) {
        fs::create_dir_all(root.join("tmp")).unwrap();
        fs::write(root.join(format!("tmp/perf-{pid}.map")), map).unwrap();
        let uid = fs::metadata(root).unwrap().uid();
        let writer = JitWriter { root: Some(root.into()), pid, uid, born: UNIX_EPOCH };
        self.announce(key, pid, name, vec![writer]);
    }

    fn announce(&mut self, key: u64, pid: u32, name: &str, jit_writers: Vec<JitWriter>) {
        self.recorder.event(Event::Process(&Process {
            key: ProcessKey(key),
            pid,
            parent: 1,
            name: name.into(),
            is_kernel: pid == 0,
            jit_writers,
            ..Process::default()
        }));
    }

    pub fn pass(&mut self, rounds: u64) {
        self.round += rounds;
        self.recorder.event(Event::Rounds(self.round));
        self.recorder.upkeep();
        self.recorder.deliver();
    }

    /// A sample with these user frames, innermost first, in a chain of frame records.
    pub fn running(&mut self, key: u64, tid: u32, frames: &[u64]) {
        let callers = frames.iter().skip(1).chain(&[0]).zip(1..);
        let records = callers.flat_map(|(&caller, depth)| [SP + 16 * depth, caller]);
        let bytes: Vec<u8> = records.flat_map(u64::to_le_bytes).collect();
        let mut registers = Registers::new(frames.first().copied().unwrap_or(0));
        registers.set(AMD64.sp, SP);
        registers.set(AMD64.fp, SP);
        let state = UserState {
            missed_step: None,
            isa: &AMD64,
            registers: &registers,
            in_syscall: false,
            stack: &[StackPiece { address: SP, bytes: &bytes }],
            stack_limit: SP + 0x1_0000,
            frame_chain: &[],
            address_space: &self.space,
        };
        let user = if frames.is_empty() { User::None } else { User::State(state) };
        let kernel: Vec<_> = self.kernel.iter().copied().map(CodeAddress::Exact).collect();
        let snapshot = Snapshot { user, kernel: &kernel, ..snapshot(self.round, key, tid) };
        let (mode, lateness_ns) = (CpuMode::User, None);
        self.recorder.event(Event::Running(&Running {
            snapshot,
            probe: 0,
            cpu: 0,
            mode,
            lateness_ns,
            spin: None,
        }));
    }

    pub fn waiting(&mut self, key: u64, tid: u32, wait: &Wait, memory: &dyn ProcessMemory) {
        let snapshot = snapshot(self.round, key, tid);
        self.recorder.event(Event::Waiting(&Waiting {
            snapshot,
            first_round: self.round,
            wait,
            waited_ns: Some(0),
            memory: Some(memory),
        }));
    }
}

fn snapshot<'a>(round: u64, key: u64, tid: u32) -> Snapshot<'a> {
    Snapshot {
        time: round * ROUND_NS,
        process: ProcessKey(key),
        tid,
        thread_name: b"",
        kernel: &[],
        kernel_truncated: false,
        user: User::None,
    }
}

/// Each sample's process and innermost frame.
pub fn leaves(profile: &Profile) -> Vec<String> {
    let leaves = profile.samples.iter().map(|sample| {
        let process = &profile.processes[profile.threads[sample.thread].process].name;
        let stack = profile.stacks[sample.stack];
        let frame = profile.calls[stack.kernel.or(stack.user).unwrap()].frame;
        let location = &profile.locations[profile.frames[frame].location];
        let image = location.image.map_or("", |image| &profile.images[image].path);
        match location.function {
            Function::Named { name, .. } => format!("{process} {}", profile.names[name]),
            _ => format!("{process} {image}+{:#x}", location.offset),
        }
    });
    leaves.collect()
}
