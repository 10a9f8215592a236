//! Debian's packages for any architecture, from the mirror that this machine's apt uses.
//!
//! apt runs on lists of its own in the cache, so it needs no root and installs nothing.

mod initramfs;
mod machine;

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::arch::Arch;

pub use initramfs::Initramfs;

/// An architecture, by Debian's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DebianArch {
    Amd64,
    Arm64,
    Armhf,
    Ppc64el,
}

impl From<Arch> for DebianArch {
    fn from(arch: Arch) -> Self {
        match arch {
            Arch::Amd64 => Self::Amd64,
            Arch::Arm64 => Self::Arm64,
        }
    }
}

impl DebianArch {
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
            Self::Armhf => "armhf",
            Self::Ppc64el => "ppc64el",
        }
    }

    /// The architecture that xtask itself runs on.
    pub fn host() -> Result<Self> {
        match env::consts::ARCH {
            "x86_64" => Ok(Self::Amd64),
            "aarch64" => Ok(Self::Arm64),
            other => bail!("this needs an amd64 or arm64 host, not {other}"),
        }
    }

    fn kernel_flavour(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
            Self::Armhf => "armmp",
            Self::Ppc64el => "powerpc64le",
        }
    }
}

/// A kernel that QEMU's `-kernel` can start.
pub struct Kernel {
    /// What `uname -r` prints.
    pub release: String,
    image: PathBuf,
    arch: DebianArch,
}

/// One architecture's packages, cached in `$SAMPLE_DEBIAN/ARCH` or `~/.cache/sample/debian/ARCH`.
pub struct Packages {
    arch: DebianArch,
    cache: PathBuf,
}

impl Packages {
    /// Opens the cache, and fetches the package lists if it has none.
    pub fn open(arch: DebianArch) -> Result<Self> {
        let base = match env::var_os("SAMPLE_DEBIAN") {
            Some(base) => PathBuf::from(base),
            None => {
                env::home_dir().context("set HOME or SAMPLE_DEBIAN")?.join(".cache/sample/debian")
            }
        };
        let packages = Self { arch, cache: std::path::absolute(base.join(arch.name()))? };
        for folder in ["apt/lists/partial", "apt/cache", "debs", "unpacked"] {
            fs::create_dir_all(packages.cache.join(folder))?;
        }
        let _lock = packages.lock()?;
        let updated = packages.cache.join("apt/updated");
        if !updated.exists() {
            File::create(packages.cache.join("apt/status"))?;
            packages.apt("apt-get", &["update"])?;
            File::create(updated)?;
        }
        Ok(packages)
    }

    /// The distribution's current kernel.
    pub fn kernel(&self) -> Result<Kernel> {
        let meta_package = format!("linux-image-{}", self.arch.kernel_flavour());
        let package = self.dependency(&meta_package, "linux-image-")?;
        let release = package["linux-image-".len()..].to_owned();
        let stem = if self.arch == DebianArch::Ppc64el { "vmlinux" } else { "vmlinuz" };
        let image = self.file(&package, &format!("boot/{stem}-{release}"))?;
        Ok(Kernel { release, image, arch: self.arch })
    }

    /// A static busybox.
    pub fn busybox(&self) -> Result<PathBuf> {
        let root = self.tree("busybox-static")?;
        let found = ["bin/busybox", "usr/bin/busybox"].map(|path| root.join(path));
        found.into_iter().find(|path| path.exists()).context("busybox-static holds no busybox")
    }

    /// The first package that `package` depends on whose name starts with `prefix`.
    pub fn dependency(&self, package: &str, prefix: &str) -> Result<String> {
        let record = self.apt("apt-cache", &["show", "--no-all-versions", package])?;
        let depends = record.lines().find_map(|line| line.strip_prefix("Depends:")).unwrap_or("");
        let name = depends.split([' ', ',']).find(|name| name.starts_with(prefix));
        Ok(name.with_context(|| format!("{package} depends on no {prefix}*"))?.to_owned())
    }

    /// One file of a package. Unpacking stops as soon as it is out.
    pub fn file(&self, package: &str, path: &str) -> Result<PathBuf> {
        let folder = format!("{package}+{}", path.replace('/', "+"));
        Ok(self.unpack(package, &folder, &["--occurrence", &format!("./{path}")])?.join(path))
    }

    /// The root of a whole unpacked package.
    pub fn tree(&self, package: &str) -> Result<PathBuf> {
        self.unpack(package, package, &[])
    }

    fn unpack(&self, package: &str, folder: &str, selection: &[&str]) -> Result<PathBuf> {
        let _lock = self.lock()?;
        let done = self.cache.join("unpacked").join(folder);
        if done.exists() {
            return Ok(done);
        }
        let deb = self.download(package)?;
        let partial = self.cache.join("unpacked/partial");
        if partial.exists() {
            fs::remove_dir_all(&partial)?;
        }
        fs::create_dir(&partial)?;
        let mut reader = Command::new("dpkg-deb")
            .arg("--fsys-tarfile")
            .arg(&deb)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot run dpkg-deb")?;
        let archive = reader.stdout.take().context("dpkg-deb has no output")?;
        let status =
            Command::new("tar").arg("-xC").arg(&partial).args(selection).stdin(archive).status();
        // dpkg-deb dies of a closed pipe when tar stops early, so only tar's status counts.
        reader.wait()?;
        ensure!(status?.success(), "cannot unpack {}; delete it and try again", deb.display());
        fs::rename(&partial, &done)?;
        Ok(done)
    }

    fn download(&self, package: &str) -> Result<PathBuf> {
        let debs = self.cache.join("debs");
        // apt checks a file that is already there, and fetches it again only if it is damaged.
        eprintln!("fetching {package} for {}", self.arch.name());
        self.apt("apt-get", &["download", package]).with_context(|| {
            format!("if the mirror has moved on, delete {} and try again", self.cache.display())
        })?;
        let prefix = format!("{package}_");
        fs::read_dir(&debs)?
            .flatten()
            .find(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))
            .map(|entry| entry.path())
            .with_context(|| format!("apt left no {package} in {}", debs.display()))
    }

    fn apt(&self, tool: &str, arguments: &[&str]) -> Result<String> {
        let state = |name: &str| self.cache.join("apt").join(name).display().to_string();
        let options = [
            format!("APT::Architecture={}", self.arch.name()),
            format!("APT::Architectures={}", self.arch.name()),
            format!("Dir::State::Lists={}", state("lists")),
            format!("Dir::State::status={}", state("status")),
            format!("Dir::Cache={}", state("cache")),
        ];
        let output = Command::new(tool)
            .args(options.iter().flat_map(|option| ["-o", option]))
            .args(arguments)
            .current_dir(self.cache.join("debs"))
            .output()
            .with_context(|| format!("cannot run {tool}: this needs a Debian host"))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{tool} {} failed: {complaint}", arguments.join(" "));
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// Keeps other xtask processes out of the cache until the file is dropped.
    fn lock(&self) -> Result<File> {
        let file = File::create(self.folder().join("lock"))?;
        file.lock()?;
        Ok(file)
    }

    /// This architecture's part of the cache.
    pub fn folder(&self) -> &Path {
        &self.cache
    }
}
