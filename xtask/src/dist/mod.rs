//! `dist`: for each architecture, packages and tarballs for FreeBSD, and a tarball for Linux.

mod archive;
mod check;
mod licences;
mod pkg;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::arch::{Arch, Release};
use crate::cross::{Cross, Profile};
use crate::process::Run;
use crate::sets::{self, Sets};
use crate::{cargo, kmod, skip, tools, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/sample"),
    ("zsh", "zsh/site-functions/_sample"),
    ("fish", "fish/vendor_completions.d/sample.fish"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Only for this architecture
    #[arg(long, value_enum)]
    arch: Option<Arch>,
    /// Only for this major release of FreeBSD
    #[arg(long, value_enum)]
    freebsd: Option<Release>,
    /// Only for Linux
    #[arg(long, conflicts_with = "freebsd")]
    linux: bool,
    /// Then try each one that can be tried here: in a guest, with pkg(8), or on this Linux host
    #[arg(long)]
    check: bool,
}

pub fn run(args: Args) -> Result<()> {
    let out = workspace::target().join("dist");
    workspace::create_dir(&out)?;
    let releases = match args.freebsd {
        _ if args.linux => Vec::new(),
        Some(release) => vec![release],
        None => kmod::releases()?,
    };
    let mut is_checked = false;
    for arch in args.arch.map_or(Arch::ALL.into(), |arch| vec![arch]) {
        for &release in &releases {
            is_checked |= for_freebsd(arch, release, &out, args.check)?;
        }
        if args.linux || (args.freebsd.is_none() && cfg!(target_os = "linux")) {
            is_checked |= for_linux(arch, &out, args.check)?;
        }
    }
    ensure!(!args.check || is_checked, "nothing was checked, for want of a guest and of pkg");
    Ok(())
}

/// Gives whether anything was checked.
fn for_freebsd(arch: Arch, release: Release, out: &Path, checks: bool) -> Result<bool> {
    let sets = Sets::find_release(arch, release)?;
    if sets.is_none() && !arch.is_native() {
        eprintln!(
            "warning: sample for FreeBSD {release} {arch} is linked dynamically; for a static one, \
             put that release's sets in {}",
            sets::release_folder(arch, release).display()
        );
    }
    let scratch = workspace::scratch()?;
    let tree = Tree::for_freebsd(arch, Some(release), sets.as_ref(), scratch.path())?;
    let name = format!("sample-{VERSION}-freebsd{release}-{arch}");
    let [package, tarball] = ["pkg", "tar.xz"].map(|kind| out.join(format!("{name}.{kind}")));
    let repository = out.join("repository").join(archive::abi(arch, release));
    archive::package(&tree.root, &tree.files, arch, release, VERSION, &package)?;
    archive::tarball(&tree.root, &tree.files, &tarball)?;
    archive::repository(&package, &repository)?;
    write_checksums(out)?;
    println!("{}\n{}\n{}", package.display(), tarball.display(), repository.display());
    if !checks {
        return Ok(false);
    }
    // Whatever can be checked is, before a skip may end the run.
    sets.iter().try_for_each(|sets| check::in_guest(sets, &package, &tarball))?;
    let has_pkg = pkg::check(&tree, arch, release, &repository)?;
    if !has_pkg {
        skip::announce("the check with pkg(8)", "this needs `pkg` on the PATH")?;
    }
    if sets.is_none() {
        skip::announce(
            &format!("the check in a FreeBSD {release} {arch} guest"),
            &format!("this needs sets in {}", sets::release_folder(arch, release).display()),
        )?;
    }
    Ok(has_pkg || sets.is_some())
}

/// Gives whether it was checked.
fn for_linux(arch: Arch, out: &Path, checks: bool) -> Result<bool> {
    let (scratch, cross) = (workspace::scratch()?, Cross::for_linux(arch)?);
    let musl = tools::Zig::for_release(Release::V15)?.libc_headers().with_file_name("musl");
    let mut tree = Tree::new(scratch.path(), &cross, Some(musl.join("COPYRIGHT")))?;
    tree.copy(
        "usr/local/lib/systemd/system/sample.service",
        0o644,
        "packaging/systemd/sample.service",
    )?;
    let tarball = out.join(format!("sample-{VERSION}-linux-{arch}.tar.xz"));
    archive::tarball(&tree.root, &tree.files, &tarball)?;
    write_checksums(out)?;
    println!("{}", tarball.display());
    Ok(checks && check::on_linux(arch, &tarball)?)
}

/// Builds for this system, and leaves the files where the Makefile looks for them.
pub fn stage_for_make() -> Result<()> {
    let (arch, root) = (Arch::default(), workspace::target().join("stage"));
    let sets = Sets::find(arch).filter(|_| !arch.is_native());
    if root.exists() {
        fs::remove_dir_all(&root)?;
    }
    Tree::for_freebsd(arch, None, sets.as_ref(), &root)?;
    println!("{}", root.display());
    Ok(())
}

/// All that is installed, laid out under `root`.
struct Tree {
    root: PathBuf,
    files: Vec<PathBuf>,
}

impl Tree {
    /// What every system gets. `libc` is the notice of the C library, if that is linked in.
    fn new(root: &Path, cross: &Cross, libc: Option<PathBuf>) -> Result<Tree> {
        let (mut tree, cli) =
            (Tree { root: root.into(), files: Vec::new() }, cross.cli(Profile::RELEASE)?);
        tree.copy("usr/local/bin/sample", 0o755, &cli)?;
        tree.add_manual(1)?;
        let mut build = cargo::cargo("build");
        let host_cli = match cross.is_native {
            true => cli,
            false => {
                cargo::executable(&cargo::artifacts(build.arg("--package=sample-cli"))?, "sample")?
            }
        };
        for (shell, path) in COMPLETIONS {
            let script = Command::new(&host_cli).args(["--completions", shell]).bytes()?;
            tree.add(&format!("usr/local/share/{path}"), 0o644, script)?;
        }
        tree.copy("usr/local/share/doc/sample/LICENSE", 0o644, "LICENSE")?;
        tree.add(
            "usr/local/share/doc/sample/NOTICES",
            0o644,
            licences::notices(&cross.triple, libc)?,
        )?;
        Ok(tree)
    }

    fn for_freebsd(
        arch: Arch,
        release: Option<Release>,
        sets: Option<&Sets>,
        root: &Path,
    ) -> Result<Tree> {
        let module = kmod::Builder::new(arch, release, sets)?.driver()?;
        let base = sets.map(Sets::base).transpose()?.or(arch.is_native().then(|| "/".into()));
        let libc = base.map(|base| base.join("COPYRIGHT")).filter(|file| file.exists());
        let mut tree = Tree::new(root, &Cross::new(arch, sets)?, libc)?;
        tree.copy("boot/modules/sample_driver.ko", 0o644, &module.file)?;
        tree.copy("usr/local/etc/rc.d/sample", 0o755, "packaging/rc.d/sample")?;
        tree.add_manual(4)?;
        Ok(tree)
    }

    fn add(&mut self, path: &str, mode: u32, contents: impl AsRef<[u8]>) -> Result<()> {
        workspace::write(&self.root.join(path), contents)?;
        self.files.push(path.into());
        Ok(fs::set_permissions(self.root.join(path), fs::Permissions::from_mode(mode))?)
    }

    /// `source` is absolute, or in the checkout.
    fn copy(&mut self, path: &str, mode: u32, source: impl AsRef<Path>) -> Result<()> {
        self.add(path, mode, workspace::read(&workspace::root().join(source))?)
    }

    fn add_manual(&mut self, section: u32) -> Result<()> {
        let page = workspace::root().join(format!("man/sample.{section}"));
        let compressed = Command::new("gzip").arg("-9nc").arg(page).bytes()?;
        self.add(
            &format!("usr/local/share/man/man{section}/sample.{section}.gz"),
            0o644,
            compressed,
        )
    }
}

/// Writes SHA256SUMS for every archive in `dir`, as `sha256sum -c` reads it.
fn write_checksums(dir: &Path) -> Result<()> {
    let mut lines = String::new();
    for file in [workspace::files_in(dir, "pkg")?, workspace::files_in(dir, "xz")?].concat() {
        lines += &format!("{}  {}\n", sets::sha256(&file)?, file.strip_prefix(dir)?.display());
    }
    workspace::write(&dir.join("SHA256SUMS"), lines)
}
