//! Debian's kernel in QEMU, from its start to its end.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{DebianArch, Initramfs, Kernel};
use crate::{process, workspace};

const DEADLINE: Duration = Duration::from_secs(1800);
const POLL: Duration = Duration::from_millis(200);

impl DebianArch {
    /// Why its kernel cannot boot here, if it cannot.
    pub fn missing(self) -> Option<String> {
        let system = fs::read_to_string("/etc/os-release").unwrap_or_default();
        if !system.lines().any(|line| line == "ID=debian") {
            return Some(
                "this takes Debian's kernel from the host's apt, so it runs only on Debian".into(),
            );
        }
        let tools = ["apt-get", self.board().0];
        let absent = tools.into_iter().find(|tool| process::find(&[tool]).is_none())?;
        Some(format!("this needs a Debian host with {absent}"))
    }

    /// The emulator, its options, and the console's device.
    fn board(self) -> (&'static str, &'static [&'static str], &'static str) {
        match self {
            Self::Amd64 => ("qemu-system-x86_64", &[], "ttyS0"),
            Self::Arm64 => {
                ("qemu-system-aarch64", &["-M", "virt", "-cpu", "max,pauth-impdef=on"], "ttyAMA0")
            }
            Self::Armhf => ("qemu-system-arm", &["-M", "virt"], "ttyAMA0"),
            Self::Ppc64el => ("qemu-system-ppc64", &["-M", "pseries,x-vof=on"], "hvc0"),
        }
    }
}

impl Kernel {
    /// Runs `root` until the machine stops, and returns what its console said. That also goes to
    /// the file `log`, and to `show` as it comes.
    pub fn boot(
        &self,
        root: Initramfs,
        arguments: &str,
        log: &Path,
        mut show: impl FnMut(&str),
    ) -> Result<String> {
        let scratch = workspace::scratch()?;
        let [initramfs, complaints] = ["initramfs", "stderr"].map(|it| scratch.path().join(it));
        root.write(&initramfs)?;
        let (qemu, options, console) = self.arch.board();
        let arguments = format!("console={console} quiet panic=-1 cryptomgr.notests {arguments}");
        let mut guest = Command::new(qemu)
            .args(options)
            .args(["-accel", "tcg", "-m", "2048", "-smp", "2", "-nodefaults", "-no-reboot"])
            .args(["-display", "none", "-serial", "stdio", "-append", &arguments, "-kernel"])
            .arg(&self.image)
            .arg("-initrd")
            .arg(initramfs)
            .stdin(Stdio::null())
            .stdout(File::create(log)?)
            .stderr(File::create(&complaints)?)
            .spawn()
            .with_context(|| format!("cannot run {qemu}"))?;
        let (started, mut shown) = (Instant::now(), 0);
        loop {
            let is_late = started.elapsed() > DEADLINE;
            if is_late {
                guest.kill()?;
                guest.wait()?;
            }
            let status = guest.try_wait()?;
            let text = workspace::read(log)?;
            show(&String::from_utf8_lossy(&text[shown..]));
            shown = text.len();
            ensure!(!is_late, "the guest hung; see {}", log.display());
            if let Some(status) = status {
                ensure!(status.success(), "{qemu} failed: {}", workspace::read_text(&complaints)?);
                return Ok(String::from_utf8_lossy(&text).into_owned());
            }
            sleep(POLL);
        }
    }
}
