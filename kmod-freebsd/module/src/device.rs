//! What the shim calls for ioctl(2), read(2), poll(2) and close(2) on `/dev/sample`.

use crate::{
    ffi::{self, Host, Lock, Uio, errno},
    life,
    locks::locked,
    memory::FreeBsd,
    runs,
    session::{Session, copy_in, limits},
};
use core::ptr::NonNull;
use sample_abi::{
    Descriptor, FileFlags, IOCTL_FOLLOW, IOCTL_INFO, IOCTL_NAME_FILE, IOCTL_READ_KERNEL,
    IOCTL_READ_PROCESS, IOCTL_READ_SOCKET, IOCTL_START, IOCTL_STOP, IOCTL_TEACH, Info, MAX_PIDS,
    MAX_STEPS, NameFile, ReadKernel, ReadProcess, Start, Step, Steps, VERSION,
};
use sample_engine::Kernel;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

/// Where an ioctl's number holds the size of its argument.
const SIZE_SHIFT: u32 = 16;
const SIZE_MASK: u64 = 0x1fff;

/// # Safety
///
/// `data` must be the kernel's copy of the argument, of the size that `command` gives.
#[unsafe(no_mangle)]
unsafe extern "C" fn sample_ioctl(host: Host, command: u64, data: NonNull<u8>) -> i32 {
    let argument = || {
        let size = (command >> SIZE_SHIFT & SIZE_MASK) as usize;
        // SAFETY: the caller vouches for the size, and only one arm below takes the slice.
        unsafe { core::slice::from_raw_parts_mut(data.as_ptr(), size) }
    };
    let result = match command {
        IOCTL_INFO => typed(argument()).map(|info| *info = module_info()),
        IOCTL_START => typed::<Start>(argument())
            .and_then(|start| locked(host, Lock::Descriptor, || life::start(host, start))?),
        IOCTL_STOP => with_session(host, Session::stop),
        IOCTL_FOLLOW => typed(argument()).and_then(|&mut pid| follow(host, pid)),
        IOCTL_TEACH => typed(argument()).and_then(|&mut steps| teach(host, steps)),
        IOCTL_READ_SOCKET => typed(argument()).and_then(read_socket),
        IOCTL_READ_PROCESS => typed(argument()).and_then(|read| read_process(host, read)),
        IOCTL_NAME_FILE => typed(argument()).and_then(name_file),
        IOCTL_READ_KERNEL => typed(argument()).and_then(read_kernel),
        _ => Err(errno::ENOTTY),
    };
    result.err().unwrap_or(0)
}

fn typed<T: FromBytes + IntoBytes + Immutable + KnownLayout>(
    bytes: &mut [u8],
) -> Result<&mut T, i32> {
    T::mut_from_bytes(bytes).map_err(|_| errno::EINVAL)
}

fn with_session<R>(host: Host, work: impl FnOnce(&Session) -> R) -> Result<R, i32> {
    let session = ffi::sk_session(host).ok_or(errno::EINVAL)?;
    // SAFETY: a session lasts until its descriptor is closed, which waits for this call.
    Ok(work(unsafe { session.cast::<Session>().as_ref() }))
}

fn follow(host: Host, pid: u32) -> Result<(), i32> {
    (pid < MAX_PIDS).then_some(()).ok_or(errno::EINVAL)?;
    with_session(host, |session| session.run.follow(pid))?.then_some(()).ok_or(errno::EEXIST)
}

fn teach(host: Host, Steps { steps, count, reserved }: Steps) -> Result<(), i32> {
    (count <= MAX_STEPS && reserved == 0).then_some(()).ok_or(errno::EINVAL)?;
    let steps = copy_in::<Step>(steps, count)?;
    with_session(host, |session| steps.iter().for_each(|&step| session.run.learn(step)))
}

fn module_info() -> Info {
    let limits = limits();
    let (max_hz, max_probes) = (limits.max_hz, limits.max_probes);
    Info { version: VERSION, freebsd_version: ffi::sk_freebsd_version, max_hz, max_probes }
}

fn name_file(name: &mut NameFile) -> Result<(), i32> {
    let (run, number, wanted) = (name.run, name.file, name.flags);
    if !FileFlags::all().contains(wanted) {
        return Err(errno::EINVAL);
    }
    let mut held = None;
    runs::each(|session| {
        if session.number == run && held.is_none() {
            let hold = |file: &_| session.kernel.hold(*file);
            held = session.tracker.with(|tracker| tracker.file(number).inspect(hold));
        }
    });
    let file = held.ok_or(errno::ENOENT)?;
    name.zero();
    (name.run, name.file) = (run, number);
    // SAFETY: the file is held until it is released here. No lock is, so a hang stops nobody else.
    unsafe {
        ffi::sk_name_file(file, wanted, name);
        ffi::sk_release_file(file);
    }
    Ok(())
}

fn may_read_kernel() -> Result<(), i32> {
    match ffi::sk_may_read_kernel() {
        0 => Ok(()),
        error => Err(error),
    }
}

fn read_socket(descriptor: &mut Descriptor) -> Result<(), i32> {
    may_read_kernel()?;
    *descriptor = sample_engine::read_socket(&FreeBsd::new(), *descriptor).ok_or(errno::EFAULT)?;
    Ok(())
}

fn read_process(host: Host, read: &mut ReadProcess) -> Result<(), i32> {
    let read = |it: &Session| it.tracker.with(|tracker| tracker.read_process(&it.kernel, read));
    with_session(host, read)?.ok_or(errno::EFAULT)
}

fn read_kernel(read: &mut ReadKernel) -> Result<(), i32> {
    may_read_kernel()?;
    let out = read.data.get_mut(..read.bytes as usize).ok_or(errno::EINVAL)?;
    sample_engine::read_kernel(&FreeBsd::new(), read.address, out).ok_or(errno::EFAULT)
}

/// Sets `wait` if there is nothing to read yet.
#[unsafe(no_mangle)]
extern "C" fn sample_read(session: &Session, uio: Uio, wait: &mut bool) -> i32 {
    let finished = session.run.is_finished();
    let (mut offered, mut copied, mut error) = (false, 0, 0);
    let read = session.reader.with(|reader| {
        reader.read(&session.run, |bytes| {
            offered = true;
            // SAFETY: the uio is this read's, and the bytes are valid for their length.
            let taken =
                unsafe { ffi::sk_copy_to_reader(uio, bytes.as_ptr(), bytes.len(), &mut error) };
            copied += taken;
            taken
        });
    });
    *wait = !offered && !finished;
    // What was copied has left the ring, so the caller must get it. The error will come again.
    read.err().unwrap_or(if copied == 0 { error } else { 0 })
}

#[unsafe(no_mangle)]
extern "C" fn sample_readable(session: &Session, finished: &mut bool) -> i64 {
    *finished = session.run.is_finished();
    session.run.unread_bytes() as i64
}

/// # Safety
///
/// See [`life::destroy`].
#[unsafe(no_mangle)]
unsafe extern "C" fn sample_close(session: NonNull<Session>) {
    // SAFETY: the caller's promise is the same.
    unsafe { life::destroy(session) }
}
