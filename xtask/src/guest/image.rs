//! A guest's root file system: the release sets, with our files laid over them.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::cross::{Cross, Profile};
use crate::kmod::Builder;
use crate::process::{Run, quote};
use crate::sets::Sets;
use crate::{cargo, tools, workspace};

const AGENT: &str = "guest/agent";
const FIXTURES: &str = "usr/local/libexec/fixtures";
/// The libtest program of the guest tests.
pub const TESTS: &str = "/usr/local/libexec/e2e";

pub struct Image<'sets> {
    pub sets: &'sets Sets,
    cross: Cross,
    overlay: TempDir,
    loader_settings: String,
    start_up: String,
}

impl<'sets> Image<'sets> {
    /// Plain FreeBSD, and the agent that runs our jobs.
    pub fn new(sets: &'sets Sets) -> Result<Self> {
        let image = Image {
            sets,
            cross: Cross::new(sets.arch, Some(sets))?,
            overlay: workspace::scratch()?,
            loader_settings: include_str!("loader.conf").to_owned(),
            start_up: include_str!("rc").to_owned(),
        };
        workspace::copy(&image.build_tool("guest-agent")?, &image.root().join(AGENT))?;
        workspace::create_dir(&image.root().join("guest/files"))?;
        // Without a seed, reading random numbers blocks on a CPU that has no generator.
        let mut seed = [0; 4096];
        File::open("/dev/urandom")?.read_exact(&mut seed)?;
        workspace::write(&image.root().join("boot/entropy"), seed)?;
        Ok(image)
    }

    /// The tree that is laid over the sets.
    pub fn root(&self) -> &Path {
        self.overlay.path()
    }

    /// Builds one of the agent package's programs.
    pub fn build_tool(&self, name: &str) -> Result<PathBuf> {
        let mut build = self.cross.cargo("build");
        build.args([Profile::GUEST.flag(), "--package=guest-agent", "--bin", name]);
        cargo::executable(&cargo::artifacts(&mut build)?, name)
    }

    /// Puts `sample` on the `PATH`, and installs and loads the module.
    pub fn add_sample(&mut self, profile: Profile) -> Result<()> {
        self.modules()?.driver()?.install(self.root())?;
        self.at_start_up("load_strictly sample_driver");
        self.at_start_up("read_ahead /usr/local/bin/sample /boot/kernel/kernel /lib/libc.so.7");
        self.at_start_up("read_ahead /usr/lib/debug/lib/libc.so.7.debug");
        self.add_program(&self.cross.cli(profile)?)
    }

    pub fn add_program(&self, program: &Path) -> Result<()> {
        workspace::copy(program, &self.root().join("usr/local/bin").join(file_name(program)?))
    }

    pub fn add_test_module(&self) -> Result<()> {
        self.modules()?.test_module()?.install(self.root())
    }

    /// Adds the guest tests and the programs that they sample.
    pub fn add_tests(&mut self) -> Result<()> {
        let mut build = self.cross.cargo("build");
        build.args([Profile::GUEST.flag(), "--package=sample-vm-tests", "--test=e2e"]);
        let tests = cargo::executable(&cargo::artifacts(&mut build)?, "e2e")?;
        workspace::copy(&tests, &self.root().join(&TESTS[1..]))?;
        self.add_test_module()?;
        self.add_fixtures()
    }

    /// Adds the programs with known stacks, in `$SAMPLE_FIXTURES`.
    pub fn add_fixtures(&mut self) -> Result<()> {
        let base = self.sets.base()?;
        let folder = workspace::folder("fixtures")?.join(file_name(&base)?);
        let _lock = workspace::lock(&folder)?;
        let guest = sample_fixtures::Guest {
            arch: match self.sets.arch {
                crate::arch::Arch::Amd64 => sample_fixtures::Arch::Amd64,
                crate::arch::Arch::Arm64 => sample_fixtures::Arch::Arm64,
            },
            sysroot: base,
            rust_sysroot: Some(self.cross.rust_sysroot.clone()),
        };
        // A test whose fixture could not be built skips, and says what is missing.
        sample_fixtures::build_all(&guest, &folder)?;
        workspace::copy(&folder, &self.root().join(FIXTURES))?;
        self.export("SAMPLE_FIXTURES", format!("/{FIXTURES}"));
        Ok(())
    }

    /// Copies a file or folder into the job's working folder.
    pub fn add_file(&self, path: &Path) -> Result<()> {
        let place = self.root().join("guest/files").join(file_name(&std::path::absolute(path)?)?);
        ensure!(!place.exists(), "two files to copy have the name of {}", path.display());
        workspace::copy(path, &place)
    }

    pub fn add_loader_setting(&mut self, line: &str) {
        self.loader_settings += &format!("{line}\n");
    }

    /// Adds a shell command to run before the job. If it fails, so does the guest.
    pub fn at_start_up(&mut self, command: &str) {
        self.start_up += &format!("{command}\n");
    }

    pub fn export(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.at_start_up(&format!("export {name}={}", quote(value)));
    }

    fn modules(&self) -> Result<Builder> {
        Builder::new(self.sets.arch, Some(self.sets.release()?), Some(self.sets))
    }

    /// Writes the root as ISO 9660, the one file system that FreeBSD boots from and that can be
    /// made anywhere without privilege.
    pub(super) fn write(
        &self,
        settings: &str,
        agent_args: &[impl AsRef<OsStr>],
        disk: &Path,
    ) -> Result<()> {
        let mut script = format!("{}/{AGENT} /dev/vtbd1", self.start_up).into_bytes();
        for word in agent_args {
            script.push(b' ');
            script.extend(crate::process::quote_bytes(word));
        }
        script.push(b'\n');
        workspace::write(&self.root().join("guest/rc"), script)?;
        workspace::write(
            &self.root().join("boot/loader.conf"),
            format!("{}{settings}", self.loader_settings),
        )?;

        let mut tar = tools::bsdtar()?;
        tar.args(["-c", "--format=iso9660", "--options=!joliet", "-f"]).arg(disk);
        // libarchive spools the files' contents to a temporary file.
        tar.env("TMPDIR", workspace::folder("tmp")?);
        for tree in self.sets.trees()?.iter().map(PathBuf::as_path).chain([self.root()]) {
            tar.arg("-C").arg(tree).arg(".");
        }
        tar.run()
    }
}

fn file_name(path: &Path) -> Result<&OsStr> {
    path.file_name().with_context(|| format!("{} has no file name", path.display()))
}
