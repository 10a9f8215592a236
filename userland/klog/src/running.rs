//! The kernel that this program runs on: its log and its files.

use std::io;
use std::path::PathBuf;

use crate::syntax;
use crate::trace::Trace;

/// The kernel that this program runs on.
pub struct RunningKernel {
    version: Option<String>,
    candidates: Vec<PathBuf>,
}

impl RunningKernel {
    pub fn find() -> Self {
        let version = host::banner().ok().and_then(|banner| syntax::version_in_banner(&banner));
        Self { version: version.map(|(_, version)| version), candidates: host::kernel_files() }
    }

    /// The kernel's message buffer. The system may keep it from users other than root.
    pub fn log(&self) -> io::Result<Vec<u8>> {
        host::log()
    }

    /// The places where the kernel's file may be, the best first.
    pub fn candidates(&self) -> &[PathBuf] {
        &self.candidates
    }

    /// Whether the log says that this very kernel printed `trace`.
    pub fn printed(&self, trace: &Trace) -> bool {
        self.version.is_some() && self.version == trace.kernel_version
    }
}

#[cfg(target_os = "freebsd")]
mod host {
    use std::ffi::{CStr, OsString};
    use std::os::unix::ffi::OsStringExt;
    use std::path::PathBuf;
    use std::{io, ptr};

    /// Room for what the kernel logs between the two calls.
    const SLACK: usize = 64 << 10;

    fn sysctl(name: &CStr) -> io::Result<Vec<u8>> {
        let read = |buffer: Option<&mut [u8]>| {
            let mut length = buffer.as_ref().map_or(0, |buffer| buffer.len());
            let start = buffer.map_or(ptr::null_mut(), |buffer| buffer.as_mut_ptr().cast());
            // SAFETY: `name` ends with NUL, and `start` is null or has `length` writable bytes.
            let status =
                unsafe { libc::sysctlbyname(name.as_ptr(), start, &mut length, ptr::null(), 0) };
            if status == 0 { Ok(length) } else { Err(io::Error::last_os_error()) }
        };
        let mut value = vec![0; read(None)? + SLACK];
        let length = read(Some(&mut value))?;
        value.truncate(length);
        value.retain(|&byte| byte != 0);
        Ok(value)
    }

    pub fn banner() -> io::Result<Vec<u8>> {
        sysctl(c"kern.version")
    }

    pub fn log() -> io::Result<Vec<u8>> {
        sysctl(c"kern.msgbuf")
    }

    pub fn kernel_files() -> Vec<PathBuf> {
        let booted = sysctl(c"kern.bootfile").map(OsString::from_vec);
        vec![booted.map_or_else(|_| "/boot/kernel/kernel".into(), PathBuf::from)]
    }
}

#[cfg(target_os = "linux")]
mod host {
    use std::path::PathBuf;
    use std::{fs, io, ptr};

    const READ_ALL: libc::c_int = 3;
    const SIZE_OF_BUFFER: libc::c_int = 10;

    pub fn banner() -> io::Result<Vec<u8>> {
        fs::read("/proc/version")
    }

    pub fn log() -> io::Result<Vec<u8>> {
        let checked = |result| usize::try_from(result).map_err(|_| io::Error::last_os_error());
        // SAFETY: this action uses no buffer.
        let size = checked(unsafe { libc::klogctl(SIZE_OF_BUFFER, ptr::null_mut(), 0) })?;
        // The text has a prefix on each line, which the kernel's records lack.
        let mut text = vec![0_u8; (size * 4).min(libc::c_int::MAX as usize)];
        // SAFETY: `text` has as many writable bytes as the call is told.
        let length = unsafe { libc::klogctl(READ_ALL, text.as_mut_ptr().cast(), text.len() as _) };
        text.truncate(checked(length)?);
        Ok(text)
    }

    pub fn kernel_files() -> Vec<PathBuf> {
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let release = release.trim();
        vec![
            format!("/usr/lib/debug/boot/vmlinux-{release}").into(),
            format!("/usr/lib/debug/lib/modules/{release}/vmlinux").into(),
            format!("/lib/modules/{release}/build/vmlinux").into(),
            format!("/boot/vmlinux-{release}").into(),
        ]
    }
}

#[cfg(not(any(target_os = "freebsd", target_os = "linux")))]
mod host {
    use std::io;
    use std::path::PathBuf;

    pub fn banner() -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn log() -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn kernel_files() -> Vec<PathBuf> {
        Vec::new()
    }
}
