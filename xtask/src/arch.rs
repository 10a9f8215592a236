//! The architectures and FreeBSD releases that we build for, and their many names.

use std::fmt;

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Arch {
    #[cfg_attr(not(all(target_os = "freebsd", target_arch = "aarch64")), default)]
    Amd64,
    #[cfg_attr(all(target_os = "freebsd", target_arch = "aarch64"), default)]
    Arm64,
}

impl Arch {
    pub const ALL: [Arch; 2] = [Arch::Amd64, Arch::Arm64];

    /// The name in compilers' target triples, and QEMU's.
    pub fn cpu(self) -> &'static str {
        match self {
            Arch::Amd64 => "x86_64",
            Arch::Arm64 => "aarch64",
        }
    }

    /// What `uname -p` prints on FreeBSD.
    pub fn machine_arch(self) -> &'static str {
        match self {
            Arch::Amd64 => "amd64",
            Arch::Arm64 => "aarch64",
        }
    }

    pub fn user_triple(self) -> String {
        format!("{}-unknown-freebsd", self.cpu())
    }

    pub fn kernel_triple(self) -> &'static str {
        match self {
            Arch::Amd64 => "x86_64-unknown-none",
            Arch::Arm64 => "aarch64-unknown-none-softfloat",
        }
    }

    /// Whether this machine has this architecture, whatever its system.
    pub fn matches_host(self) -> bool {
        self.cpu() == std::env::consts::ARCH
    }

    /// Whether this machine runs FreeBSD on this architecture.
    pub fn is_native(self) -> bool {
        cfg!(target_os = "freebsd") && self.matches_host()
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Arch::Amd64 => "amd64",
            Arch::Arm64 => "arm64",
        })
    }
}

/// A major release of FreeBSD. A module loads into one only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Release {
    #[value(name = "14")]
    V14 = 14,
    #[value(name = "15")]
    V15 = 15,
}

impl Release {
    pub const ALL: [Release; 2] = [Release::V14, Release::V15];

    /// The `__FreeBSD_version` of the x.0 release: the oldest kernel that loads our module.
    pub fn oldest_version(self) -> u32 {
        match self {
            Release::V14 => 1_400_097,
            Release::V15 => 1_500_068,
        }
    }

    /// The release that a copy of `sys/param.h` belongs to.
    pub fn of_param_header(text: &str) -> anyhow::Result<Release> {
        let version = text.lines().find_map(|line| {
            let rest =
                line.strip_prefix("#define")?.trim_start().strip_prefix("__FreeBSD_version")?;
            rest.split_whitespace().next()?.parse::<u32>().ok()
        });
        let Some(major) = version.map(|version| version / 100_000) else {
            anyhow::bail!("sys/param.h does not define __FreeBSD_version");
        };
        Release::ALL
            .into_iter()
            .find(|release| *release as u32 == major)
            .ok_or_else(|| anyhow::anyhow!("FreeBSD {major} is not supported; use 14 or 15"))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (*self as u32).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_release_is_read_from_the_definition_alone() {
        let header = " * __FreeBSD_version 1\n#undef __FreeBSD_version\n#define\t__FreeBSD_version 1403000 /* */\n";
        assert_eq!(Release::of_param_header(header).unwrap(), Release::V14);
        let error = Release::of_param_header("#define __FreeBSD_version 1305000").unwrap_err();
        assert_eq!(error.to_string(), "FreeBSD 13 is not supported; use 14 or 15");
    }
}
