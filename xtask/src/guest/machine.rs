//! The virtual machine: its options, and the hypervisor's command line.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::arch::Arch;
use crate::process::{Run, quote};
use crate::sets::Sets;
use crate::workspace;

/// The disks, in the machine's own folder. The guest sees them as vtbd0 and vtbd1.
pub const ROOT_DISK: &str = "root.iso";
pub const EVENT_DISK: &str = "events";

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Hypervisor {
    /// Emulation, which works anywhere
    #[default]
    Qemu,
    /// QEMU with KVM, on a Linux host of the guest's architecture
    Kvm,
    /// On a FreeBSD amd64 host, as root
    Bhyve,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum CpuModel {
    /// qemu64 or cortex-a72
    #[default]
    Plain,
    /// With five-level paging and SMAP, or with BTI and pointer authentication
    Max,
}

impl fmt::Display for CpuModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == CpuModel::Plain { "plain" } else { "max" })
    }
}

#[derive(Clone, Copy)]
pub struct Machine {
    pub hypervisor: Hypervisor,
    pub model: CpuModel,
    pub cpus: u32,
    pub memory_mib: u32,
    /// Makes each instruction take one nanosecond of the guest's time.
    pub icount: bool,
}

impl Machine {
    pub const DEFAULT: Machine = Machine {
        hypervisor: Hypervisor::Qemu,
        model: CpuModel::Plain,
        cpus: 2,
        memory_mib: 2048,
        icount: false,
    };

    /// Its clock counts instructions, whatever else the host is doing.
    pub const COUNTING: Machine = Machine { cpus: 1, icount: true, ..Machine::DEFAULT };

    pub fn check(&self, arch: Arch) -> Result<()> {
        let emulated = self.hypervisor == Hypervisor::Qemu;
        ensure!(
            !self.icount || (emulated && self.cpus == 1),
            "counting instructions needs --vm qemu and one CPU"
        );
        ensure!(
            self.hypervisor != Hypervisor::Bhyve || (arch == Arch::Amd64 && arch.is_native()),
            "bhyve needs a FreeBSD amd64 host and an amd64 guest; use --vm qemu"
        );
        Ok(())
    }

    /// Lines for loader.conf.
    pub(super) fn loader_settings(&self, arch: Arch) -> &'static str {
        match arch {
            Arch::Amd64 => "console=\"comconsole\"\ncomconsole_speed=\"115200\"\n",
            Arch::Arm64 => "",
        }
    }

    /// The command that runs the machine in `dir`, with the console on its standard output.
    pub(super) fn command(&self, sets: &Sets, dir: &Path) -> Result<Command> {
        let mut command = match self.hypervisor {
            Hypervisor::Bhyve => self.bhyve(&bhyve_name(dir)),
            Hypervisor::Qemu | Hypervisor::Kvm => {
                let loader = if sets.arch == Arch::Amd64 { "bootx64.efi" } else { "bootaa64.efi" };
                workspace::copy(
                    &sets.base()?.join("boot/loader.efi"),
                    &dir.join("esp/efi/boot").join(loader),
                )?;
                workspace::write(&dir.join("esp/efi/freebsd/loader.env"), "rootdev=disk0:\n")?;
                self.qemu(sets.arch)?
            }
        };
        command.current_dir(dir);
        Ok(command)
    }

    /// Frees what the hypervisor leaves in the host's kernel.
    pub(super) fn destroy(&self, dir: &Path) {
        if self.hypervisor == Hypervisor::Bhyve {
            _ = Command::new("bhyvectl")
                .args(["--destroy", &format!("--vm={}", bhyve_name(dir))])
                .run();
        }
    }

    fn qemu(&self, arch: Arch) -> Result<Command> {
        let (board, cpu) = match (arch, self.model) {
            // Without SSSE3 the kernel assumes AMD's erratum 383, and stops every CPU for each
            // change to a superpage. On a busy host, loading DTrace then takes many minutes.
            (Arch::Amd64, CpuModel::Plain) => ("q35,sata=off", "qemu64,+ssse3"),
            (Arch::Amd64, CpuModel::Max) => ("q35,sata=off", "max"),
            (Arch::Arm64, CpuModel::Plain) => ("virt,gic-version=3", "cortex-a72"),
            // The architected cipher is many times slower to emulate.
            (Arch::Arm64, CpuModel::Max) => ("virt,gic-version=3", "max,pauth-impdef=on"),
        };
        let (accelerator, cpu) =
            if self.hypervisor == Hypervisor::Kvm { ("kvm", "host") } else { ("tcg", cpu) };
        let mut qemu = Command::new(format!("qemu-system-{}", arch.cpu()));
        qemu.args(["-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"])
            .args(["-machine", board, "-accel", accelerator, "-cpu", cpu])
            .args(["-smp", &self.cpus.to_string(), "-m", &self.memory_mib.to_string()])
            .args(["-boot", "menu=on,splash-time=0", "-bios"])
            .arg(firmware(arch)?);
        if self.icount {
            qemu.args(["-icount", "shift=0,sleep=off"]);
        }
        let disks = [(ROOT_DISK, "on"), (EVENT_DISK, "off"), ("fat:esp", "on")];
        for (index, (file, read_only)) in disks.into_iter().enumerate() {
            qemu.arg("-drive").arg(format!(
                "if=none,id=d{index},format=raw,cache=unsafe,readonly={read_only},file={file}"
            ));
            qemu.arg("-device").arg(format!("virtio-blk-pci,drive=d{index}"));
        }
        Ok(qemu)
    }

    /// bhyveload(8) reads the kernel from the root disk, so no firmware is needed.
    fn bhyve(&self, name: &str) -> Command {
        let (Machine { cpus, memory_mib, .. }, name) = (self, quote(name));
        let mut sh = Command::new("sh");
        sh.arg("-c").arg(format!(
            "bhyveload -m {memory_mib}M -d {ROOT_DISK} {name} && \
             exec bhyve -A -H -P -c {cpus} -m {memory_mib}M -s 0,hostbridge -s 1,lpc \
             -s 2,virtio-blk,{ROOT_DISK},ro -s 3,virtio-blk,{EVENT_DISK} -l com1,stdio {name}"
        ));
        sh
    }
}

fn bhyve_name(dir: &Path) -> String {
    format!("sample-{}", workspace::fingerprint(dir))
}

/// UEFI firmware that QEMU's `-bios` takes: `$SAMPLE_FIRMWARE`, or that of a usual package.
fn firmware(arch: Arch) -> Result<PathBuf> {
    let (package, places): (_, &[_]) = match arch {
        Arch::Amd64 => (
            "ovmf",
            &[
                "/usr/share/ovmf/OVMF.fd",
                "/usr/share/edk2/ovmf/OVMF_CODE.fd",
                "/usr/share/edk2/x64/OVMF.4m.fd",
                "/usr/local/share/edk2-qemu/QEMU_UEFI-x86_64.fd",
            ],
        ),
        Arch::Arm64 => (
            "qemu-efi-aarch64",
            &[
                "/usr/share/qemu-efi-aarch64/QEMU_EFI.fd",
                "/usr/share/edk2/aarch64/QEMU_EFI.fd",
                "/usr/local/share/qemu/edk2-aarch64-code.fd",
            ],
        ),
    };
    let packaged = || places.iter().map(PathBuf::from).find(|path| path.exists());
    env::var_os("SAMPLE_FIRMWARE")
        .and_then(|path| std::path::absolute(path).ok())
        .or_else(packaged)
        .with_context(|| {
            format!(
                "there is no UEFI firmware for {arch}; install {package}, or set SAMPLE_FIRMWARE"
            )
        })
}

/// What this host lacks to emulate a guest, if anything.
pub fn missing_for_emulation(arch: Arch) -> Option<String> {
    let qemu = format!("qemu-system-{}", arch.cpu());
    let program =
        [&*qemu, "bsdtar"].into_iter().find(|name| crate::process::find(&[name]).is_none());
    program
        .map(|name| format!("{name} is not installed"))
        .or_else(|| Some(firmware(arch).err()?.to_string()))
}
