//! Opens `/dev/sample`, loading its module if need be, and makes its ioctls.

use super::system::{kldload, modfind, sysctl_number};
use crate::{Config, Error, Target};
use sample_abi::{self as abi, DEVICE, ProbeKind, StartFlags, VERSION};
use std::{
    fs::File,
    io::{self, ErrorKind},
    os::fd::AsRawFd,
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

pub struct Device(pub File);

fn failed(action: &str, cause: io::Error) -> Error {
    Error::Io { action: action.to_owned(), cause }
}

fn refusal() -> Option<Error> {
    // SAFETY: it takes no argument and cannot fail.
    let is_root = unsafe { libc::geteuid() } == 0;
    let reason = if sysctl_number(c"security.jail.jailed").is_some_and(|jailed| jailed != 0) {
        "sampling is refused in a jail; run sample as root on the host, which sees every jail"
    } else if !is_root {
        "sampling needs root; run sample as root, such as with sudo or doas"
    } else {
        return None;
    };
    Some(Error::Unavailable(reason.into()))
}

fn load_module() -> Result<(), Error> {
    // SAFETY: the name is a C string.
    if unsafe { kldload(c"sample_driver".as_ptr()) } >= 0 {
        log::info!("loaded the kernel module sample_driver");
        return Ok(());
    }
    let cause = io::Error::last_os_error();
    // SAFETY: as above.
    if unsafe { modfind(c"sample_driver".as_ptr()) } >= 0 {
        return Ok(());
    }
    let release = sysctl_number(c"kern.osreldate").unwrap_or(0) / 100_000;
    let machine = super::system::sysctl_text(c"hw.machine");
    Err(Error::Unavailable(match cause.raw_os_error() {
        Some(libc::ENOENT) => "the kernel module is not installed; copy sample_driver.ko to \
             /boot/modules, or load it with `kldload ./sample_driver.ko`"
            .into(),
        // A module of another release asks for another kernel, and the linker finds that one exists.
        Some(libc::ENOEXEC | libc::EEXIST) => format!(
            "the installed sample_driver.ko does not fit this kernel (dmesg says why); \
             install the one built for FreeBSD {release} on {machine}"
        ),
        Some(libc::EPERM) => "the securelevel forbids loading the kernel module; add \
             sample_driver_load=\"YES\" to /boot/loader.conf and reboot"
            .into(),
        _ => return Err(failed("load the kernel module sample_driver", cause)),
    }))
}

impl Device {
    pub fn open() -> Result<Self, Error> {
        if let Some(refusal) = refusal() {
            return Err(refusal);
        }
        let device = match File::open(DEVICE) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                load_module().map(|()| File::open(DEVICE))?
            }
            opened => opened,
        };
        let device = Self(device.map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => Error::Unavailable(format!(
                "the kernel module is loaded, but {DEVICE} is missing; mount devfs on /dev, \
                 or leave the chroot"
            )),
            _ => failed("open /dev/sample", cause),
        })?);
        device.check_version()?;
        Ok(device)
    }

    fn check_version(&self) -> Result<(), Error> {
        let version = self.info()?.version;
        if version == VERSION {
            return Ok(());
        }
        Err(Error::Unavailable(format!(
            "the loaded kernel module has ABI version {version}, and this program needs version \
             {VERSION}; install sample and sample_driver.ko from one release, then run \
             `kldunload sample_driver`"
        )))
    }

    fn info(&self) -> Result<abi::Info, Error> {
        let mut info = abi::Info::new_zeroed();
        self.ioctl(abi::IOCTL_INFO, &mut info)
            .map_err(|cause| failed("query /dev/sample", cause))?;
        Ok(info)
    }

    pub fn ioctl<T: FromBytes + IntoBytes>(
        &self,
        request: u64,
        argument: &mut T,
    ) -> io::Result<()> {
        assert_eq!((request >> 16 & 0x1fff) as usize, size_of::<T>(), "the wrong argument type");
        // SAFETY: the kernel copies only the size that the request gives, and any bytes are a `T`.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    pub fn start(&self, config: &Config) -> Result<abi::Start, Error> {
        let (pids, mut flags) = match &config.target {
            Target::System => (&[][..], StartFlags::empty()),
            Target::Processes(pids) if config.children => {
                (&pids[..], StartFlags::FOLLOW_CHILDREN | StartFlags::END_WITH_TARGETS)
            }
            Target::Processes(pids) => (&pids[..], StartFlags::empty()),
            Target::Command(pid) => {
                (std::slice::from_ref(pid), StartFlags::FOLLOW_CHILDREN | StartFlags::AFTER_EXEC)
            }
        };
        flags.set(StartFlags::RUNNING_ONLY, config.running_only);
        let probes = Vec::from_iter(config.probes.iter().map(|probe| abi::Probe {
            interval_ns: probe.interval_ns,
            kind: if probe.every_cpu { ProbeKind::PROFILE } else { ProbeKind::TICK },
            reserved: 0,
        }));
        let mut start = abi::Start {
            version: VERSION,
            flags,
            interval_ns: config.interval.as_nanos().try_into().unwrap_or(u64::MAX),
            rounds: config.rounds.unwrap_or(0),
            pids: pids.as_ptr().expose_provenance() as u64,
            probes: probes.as_ptr().expose_provenance() as u64,
            pid_count: pids.len().try_into().unwrap_or(u32::MAX),
            probe_count: probes.len().try_into().unwrap_or(u32::MAX),
            stack_bytes: config.stack_bytes,
            ..abi::Start::new_zeroed()
        };
        let info = self.info()?;
        check(config, &start, &info).map_err(Error::Settings)?;
        self.ioctl(abi::IOCTL_START, &mut start).map_err(|cause| explain_start(cause, &info))?;
        Ok(start)
    }

    /// The kernel asks again for steps that it had no memory to take.
    pub fn teach(&self, steps: &[abi::Step]) {
        for some in steps.chunks(abi::MAX_STEPS as usize) {
            let (steps, count) = (some.as_ptr().expose_provenance() as u64, some.len() as u32);
            let taught =
                self.ioctl(abi::IOCTL_TEACH, &mut abi::Steps { steps, count, reserved: 0 });
            taught.unwrap_or_else(|error| log::debug!("cannot teach unwind steps: {error}"));
        }
    }

    pub fn stop(&self) -> Result<(), Error> {
        self.ioctl(abi::IOCTL_STOP, &mut ()).map_err(|cause| failed("stop the run", cause))
    }
}

/// The kernel checks all this too, but cannot say what is wrong.
fn check(config: &Config, start: &abi::Start, info: &abi::Info) -> Result<(), String> {
    let shortest = 1_000_000_000 / u64::from(info.max_hz.max(1));
    if !(shortest..=abi::MAX_INTERVAL_NS).contains(&start.interval_ns) {
        return Err(format!(
            "the interval must be from {} ms (see the sysctl kern.sample.max_hz) to 366 days",
            shortest as f64 / 1e6
        ));
    }
    if config.rounds == Some(0)
        || start.rounds.saturating_mul(start.interval_ns) > abi::MAX_DURATION_NS
    {
        return Err("a run must have at least one round, and last less than 36 years".into());
    }
    if start.stack_bytes > abi::MAX_STACK_BYTES {
        return Err(format!("a sample can copy at most {} bytes of stack", abi::MAX_STACK_BYTES));
    }
    if config.target == Target::Processes(Vec::new()) {
        return Err("the list of processes is empty; name at least one".into());
    }
    Ok(())
}

fn explain_start(cause: io::Error, info: &abi::Info) -> Error {
    match cause.raw_os_error() {
        Some(libc::EINVAL) => Error::Settings(
            "the kernel module refuses these settings; see its limits with `sysctl kern.sample`"
                .into(),
        ),
        Some(libc::ENOSPC) => Error::Unavailable(format!(
            "the system allows {} probes at once, and other runs have too many; end one, or \
             raise the sysctl kern.sample.max_probes",
            info.max_probes
        )),
        Some(libc::EBUSY) => Error::Unavailable("too many runs are going on; end one first".into()),
        Some(libc::ENOMEM) => Error::Unavailable(
            "the run's buffers need more kernel memory than is allowed; copy less stack, lower \
             the sysctl kern.sample.ring_kb, or raise kern.sample.max_memory_mb"
                .into(),
        ),
        _ => failed("start the run", cause),
    }
}
