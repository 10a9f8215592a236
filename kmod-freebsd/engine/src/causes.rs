//! Tells what a sleeping thread waits for, from its wait message and its system call. The caller
//! checks afterwards that the thread has not run, so what it sleeps on was alive throughout.

use crate::{
    Kernel, ParkedView,
    file_locks::FileLock,
    peek::{copy_text, member, pointer},
};
use sample_abi::{Resource, until_nul};

const NANOSECONDS: u64 = 1_000_000_000;
/// The shim asserts these.
const VREG: u8 = 1;
const VDIR: u8 = 2;
const VCHR: u8 = 4;
const UMTX_OP_WAIT: u16 = 2;
const P_PID: u64 = 0;
const LINUX_P_PID: u64 = 1;

/// What a wait is about, beyond its record's fixed part.
#[derive(Clone, Copy, Default)]
pub(crate) struct WaitDetail {
    /// The addresses of two names.
    pub mount: Option<u64>,
    pub device: Option<u64>,
    pub file_lock: Option<FileLock>,
}

/// Completes `parked.wait`.
pub(crate) fn classify(kernel: &impl Kernel, parked: &mut ParkedView) -> WaitDetail {
    match parked.wait.resource {
        Resource::LOCKMGR => locked_by_lockmgr(kernel, parked).unwrap_or_default(),
        Resource::NONE if parked.wait.channel != 0 => {
            if let Some(subject) = io(kernel, parked) {
                parked.wait.resource = Resource::IO;
                return subject.unwrap_or_default();
            }
            between_programs(kernel, parked);
            nfs(kernel, parked).or_else(|| file_lock(kernel, parked)).unwrap_or_default()
        }
        _ => WaitDetail::default(),
    }
}

fn locked_by_lockmgr(kernel: &impl Kernel, parked: &ParkedView) -> Option<WaitDetail> {
    if parked.vnode != 0 {
        return of_vnode(kernel, parked.vnode);
    }
    let (at, lock, mut name) = (kernel.offsets(), parked.wait.lock, [0; 8]);
    copy_text(kernel, pointer(kernel, lock, at.lo_name)?, &mut name);
    (&name == b"bufwait\0").then(|| of_buffer(kernel, lock.wrapping_sub(at.b_lock)))?
}

/// `Some` for a wait for I/O, with its subject if that can be told.
fn io(kernel: &impl Kernel, parked: &ParkedView) -> Option<Option<WaitDetail>> {
    let (at, channel) = (kernel.offsets(), parked.wait.channel);
    let on_device = |name| WaitDetail { device: Some(name), ..WaitDetail::default() };
    Some(match until_nul(&parked.wait.message) {
        b"biord" | b"biowr" | b"rawrd" | b"vnread" | b"vnsrd" => of_buffer(kernel, channel),
        b"getbuf" | b"bwrbg" => of_buffer(kernel, channel.wrapping_sub(at.b_xflags)),
        b"bo_wwait" => {
            of_vnode(kernel, channel.wrapping_sub(at.bo_numoutput).wrapping_sub(at.v_bufobj))
        }
        b"physrd" | b"physwr" => pointer(kernel, channel, at.bio_dev)
            .map(|device| on_device(device.wrapping_add(at.si_name))),
        // A provider begins with its name.
        b"gread" | b"gwrite" | b"gflush" | b"gdelete" => pointer(kernel, channel, at.bio_to)
            .and_then(|provider| pointer(kernel, provider, 0))
            .map(on_device),
        b"wdrain" | b"flswai" | b"swread" | b"swwrt" | b"jwait" | b"jblocks" | b"pwrwait"
        | b"ptrwait" => None,
        _ => return None,
    })
}

fn of_buffer(kernel: &impl Kernel, buffer: u64) -> Option<WaitDetail> {
    let at = kernel.offsets();
    of_vnode(kernel, pointer(kernel, buffer, at.b_bufobj)?.wrapping_sub(at.v_bufobj))
}

/// A file system keeps its own blocks in the buffers of its device's vnode.
fn of_vnode(kernel: &impl Kernel, vnode: u64) -> Option<WaitDetail> {
    let at = kernel.offsets();
    let is_device = member::<u8>(kernel, vnode, at.v_type)? == VCHR;
    let device = is_device.then(|| pointer(kernel, vnode, at.v_rdev)).flatten();
    let mounted_from_it = device.and_then(|device| pointer(kernel, device, at.si_mountpt));
    let mount = mounted_from_it.or_else(|| pointer(kernel, vnode, at.v_mount));
    Some(WaitDetail {
        mount: mount.map(|mount| mount.wrapping_add(at.f_mntonname)),
        device: device.map(|device| device.wrapping_add(at.si_name)),
        file_lock: None,
    })
}

/// The name of the mount that a regular file or a folder is on.
pub(crate) fn of_open_file(kernel: &impl Kernel, vnode: u64) -> Option<u64> {
    let kind: u8 = member(kernel, Some(vnode).filter(|&it| it != 0)?, kernel.offsets().v_type)?;
    of_vnode(kernel, vnode).filter(|_| matches!(kind, VREG | VDIR))?.mount
}

/// A system call's name, without what tells its ABI.
pub(crate) fn call_name(syscall: &[u8]) -> &[u8] {
    let call = until_nul(syscall);
    let prefixes = [&b"freebsd32_"[..], b"linux_", b"compat11."];
    prefixes.into_iter().find_map(|prefix| call.strip_prefix(prefix)).unwrap_or(call)
}

fn between_programs(kernel: &impl Kernel, parked: &mut ParkedView) {
    let ParkedView { wait, arguments: [first, second, third], .. } = parked;
    let (message, is_narrow) = (until_nul(&wait.message), wait.syscall.starts_with(b"freebsd32_"));
    match (message, call_name(&wait.syscall)) {
        (b"umtxn" | b"umtxpi" | b"umtxpp", b"_umtx_op") => {
            (wait.resource, wait.lock) = (Resource::PTHREAD_MUTEX, *first);
        }
        // Only a futex that lends priority is sure to hold its owner's id.
        (b"futexp", _) => (wait.resource, wait.lock) = (Resource::PTHREAD_MUTEX, *first),
        (b"urdlck" | b"uwrlck", b"_umtx_op") => {
            (wait.resource, wait.lock) = (Resource::PTHREAD_RWLOCK, *first);
        }
        (b"usem", b"_umtx_op") => (wait.resource, wait.lock) = (Resource::SEMAPHORE, *first),
        (b"semwait", b"semop" | b"semtimedop") => {
            (wait.resource, wait.detail) = (Resource::SYSV_SEMAPHORE, [*first & 0xffff_ffff, 0, 0]);
        }
        (b"select", b"poll" | b"ppoll" | b"select" | b"pselect" | b"pselect6")
        | (b"kqread", b"kevent" | b"epoll_wait" | b"epoll_pwait") => {
            wait.resource = Resource::POLL_SET;
        }
        (b"uwait", b"_umtx_op") if *second as u16 == UMTX_OP_WAIT => {
            (wait.resource, wait.lock, wait.owner_tid) =
                (Resource::USER_WORD, *first, *third as u32);
        }
        (b"wait", call) if wait.channel == parked.process => {
            wait.owner_pid = match call {
                b"wait4" | b"waitpid" => (*first as i32).max(0) as u32,
                b"wait6" if *first == P_PID && !is_narrow => *second as u32,
                b"waitid" if *first == LINUX_P_PID => *second as u32,
                _ => 0,
            };
            wait.resource = Resource::CHILD;
        }
        (b"ppwait", _) if parked.vfork_child != 0 => {
            (wait.resource, wait.owner_pid) = (Resource::CHILD, parked.vfork_child);
        }
        (b"piperd" | b"pipewr" | b"pipdwt", _) => {
            let reads = message == b"piperd";
            wait.resource = if reads { Resource::PIPE_DATA } else { Resource::PIPE_ROOM };
            (wait.lock, wait.detail) = (wait.channel, [kernel.offsets().pipe_size, 0, 0]);
        }
        _ => {}
    }
}

fn file_lock(kernel: &impl Kernel, parked: &mut ParkedView) -> Option<WaitDetail> {
    let wait = &mut parked.wait;
    (until_nul(&wait.message) == b"lockf").then_some(())?;
    (wait.resource, wait.lock) = (Resource::FILE_LOCK, wait.channel);
    let lock = FileLock::read(kernel, wait.channel)?;
    let [first, ..] = parked.arguments;
    let descriptor = if is_lock_call(&wait.syscall) { first as u32 } else { u32::MAX };
    wait.detail = [descriptor.into(), lock.first, lock.last];
    Some(WaitDetail { file_lock: Some(lock), ..of_vnode(kernel, lock.vnode)? })
}

fn is_lock_call(call: &[u8]) -> bool {
    [&b"fcntl"[..], b"fcntl64", b"flock"].iter().any(|name| until_nul(call).ends_with(name))
}

fn nfs(kernel: &impl Kernel, parked: &mut ParkedView) -> Option<WaitDetail> {
    // Other clients of the kernel's RPC, and connect(2), sleep with these messages too.
    let is_shared = match until_nul(&parked.wait.message) {
        b"nfsreq" | b"nfstry" => false,
        b"rpccon" | b"rpcrecon" | b"rpccwnd" | b"connec" => true,
        _ => return None,
    };
    let call = until_nul(&parked.wait.syscall);
    if is_shared && (is_lock_call(call) || call.ends_with(b"connect") || call == b"connectat") {
        return None;
    }
    let request = nfs_request(kernel, parked);
    if !is_shared || request.is_some() {
        parked.wait.resource = Resource::NFS;
    }
    let NfsRequest { client, mount, stamp, has_complained } = request?;
    let since = i64::from(((kernel.now() / NANOSECONDS) as i32).wrapping_sub(stamp));
    parked.wait.detail = [client, since.max(0) as u64, has_complained.into()];
    Some(WaitDetail {
        mount: Some(mount.wrapping_add(kernel.offsets().f_mntonname)),
        ..WaitDetail::default()
    })
}

#[derive(Clone, Copy)]
struct NfsRequest {
    client: u64,
    mount: u64,
    stamp: i32,
    has_complained: bool,
}

/// Nothing that such a thread sleeps on leads to its mount. But a request keeps a
/// `struct nfs_feedback_arg` on the stack: its `nfsmount`, a time, a flag, and its thread or null.
fn nfs_request(kernel: &impl Kernel, parked: &ParkedView) -> Option<NfsRequest> {
    let (at, stack) = (kernel.offsets(), parked.thread.kernel_stack);
    stack.contains(parked.fp).then_some(())?;
    let mut found: Option<NfsRequest> = None;
    let mut window = [0u64; 3];
    for address in (parked.fp..stack.end).step_by(8) {
        let [_, client, times] = window;
        let thread = member(kernel, address, 0)?;
        window = [client, times, thread];
        if times >> 32 > 1 || (thread != 0 && thread != parked.address) {
            continue;
        }
        let mount = pointer(kernel, client, at.nmcom_mountp);
        let Some(mount) = mount.filter(|&it| pointer(kernel, it, at.mnt_data) == Some(client))
        else {
            continue;
        };
        // What an earlier call left in a frame can look the same.
        match found {
            Some(other) if other.client != client => return None,
            Some(other) if other.stamp >= times as i32 => {}
            _ => {
                found = Some(NfsRequest {
                    client,
                    mount,
                    stamp: times as i32,
                    has_complained: times >> 32 != 0,
                })
            }
        }
    }
    found
}
