//! The kernel's compiled BPF programs. They lie in no image, and come and go.

use crate::KernelFunction;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

const NEXT_ID: i32 = 11;
const OPEN_BY_ID: i32 = 13;
const GET_INFO: i32 = 15;
/// The most functions that the kernel allows in one program.
const MOST_FUNCTIONS: usize = 257;

/// The start of `struct bpf_prog_info`.
#[repr(C)]
#[derive(FromBytes, IntoBytes)]
struct Info {
    kind_and_id: [u32; 2],
    tag: [u8; 8],
    unused: [u64; 6],
    name: [u8; 16],
    device: [u64; 3],
    functions: u32,
    lengths: u32,
    starts_at: u64,
    lengths_at: u64,
}

/// The functions of the programs that were loaded after `last_id`, which is moved on.
/// They are named as the kernel names a program. Without root there are none.
pub fn new_functions(last_id: &mut u32) -> Vec<KernelFunction> {
    let mut functions = Vec::new();
    loop {
        let mut ids = [*last_id, 0, 0, 0];
        // SAFETY: this command's arguments hold no pointer.
        if unsafe { bpf(NEXT_ID, &mut ids) }.is_none() {
            return functions;
        }
        *last_id = ids[1];
        functions.extend(functions_of(*last_id).into_iter().flatten());
    }
}

fn functions_of(id: u32) -> Option<Vec<KernelFunction>> {
    // SAFETY: this command's arguments hold no pointer, and it returns a new descriptor.
    let program = unsafe { OwnedFd::from_raw_fd(bpf(OPEN_BY_ID, &mut [id, 0, 0, 0])?) };
    let (mut starts, mut lengths) = ([0_u64; MOST_FUNCTIONS], [0_u32; MOST_FUNCTIONS]);
    let mut info = Info {
        functions: MOST_FUNCTIONS as u32,
        lengths: MOST_FUNCTIONS as u32,
        starts_at: starts.as_mut_ptr().expose_provenance() as u64,
        lengths_at: lengths.as_mut_ptr().expose_provenance() as u64,
        ..Info::new_zeroed()
    };
    let [low, high]: [u32; 2] = zerocopy::transmute!((&raw mut info).expose_provenance() as u64);
    let mut request = [program.as_raw_fd() as u32, size_of::<Info>() as u32, low, high];
    // SAFETY: each pointer is to as much live memory as the count beside it says.
    unsafe { bpf(GET_INFO, &mut request) }?;
    let name = String::from_utf8_lossy(sample_abi::until_nul(&info.name));
    let name = format!("bpf_prog_{:016x}_{name}", u64::from_be_bytes(info.tag));
    let found = starts.into_iter().zip(lengths).take_while(|&(start, _)| start != 0);
    let function = |(start, length): (u64, u32)| KernelFunction {
        name: name.trim_end_matches('_').into(),
        range: start..start.saturating_add(length.into()),
    };
    Some(found.map(function).collect())
}

/// # Safety
///
/// Any pointer among the arguments must be valid for what the command does with it.
unsafe fn bpf(command: i32, arguments: &mut [u32; 4]) -> Option<i32> {
    // SAFETY: the kernel touches only the 16 bytes, and what the caller has vouched for.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, arguments.as_mut_ptr(), 16) };
    (result >= 0).then_some(result as i32)
}
