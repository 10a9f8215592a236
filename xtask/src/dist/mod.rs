//! `dist`: a package and a tarball for each architecture and release.

mod archive;
mod check;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::arch::{Arch, Release};
use crate::cross::{Cross, Profile};
use crate::process::Run;
use crate::sets::{self, Sets};
use crate::{cargo, kmod, workspace};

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
    /// Only for this major release
    #[arg(long, value_enum)]
    freebsd: Option<Release>,
    /// Then install each one in a guest, where its release's sets are at hand, and run it
    #[arg(long)]
    check: bool,
}

pub fn run(args: Args) -> Result<()> {
    let out = workspace::target().join("dist");
    workspace::create_dir(&out)?;
    let releases = args.freebsd.map_or_else(kmod::releases, |release| Ok(vec![release]))?;
    let mut checked = 0;
    for arch in args.arch.map_or(Arch::ALL.into(), |arch| vec![arch]) {
        for &release in &releases {
            let sets = Sets::find_release(arch, release)?;
            if sets.is_none() && !arch.is_native() {
                eprintln!(
                    "warning: sample for FreeBSD {release} {arch} is linked dynamically; for a static one, \
                     put that release's sets in {}",
                    sets::release_folder(arch, release).display()
                );
            }
            let tree = workspace::scratch()?;
            let files = stage(arch, Some(release), sets.as_ref(), tree.path())?;
            let name = format!("sample-{VERSION}-freebsd{release}-{arch}");
            let (package, tarball) =
                (out.join(format!("{name}.pkg")), out.join(format!("{name}.tar.xz")));
            archive::package(tree.path(), &files, arch, release, &package)?;
            archive::tarball(tree.path(), &files, &tarball)?;
            write_checksums(&out)?;
            println!("{}\n{}", package.display(), tarball.display());
            if let Some(sets) = sets.filter(|_| args.check) {
                check::in_guest(&sets, &package, &tarball)?;
                checked += 1;
            }
        }
    }
    ensure!(!args.check || checked > 0, "nothing was checked, as no release sets are at hand");
    Ok(())
}

/// Builds for this system, and leaves the files where the Makefile looks for them.
pub fn stage_for_make() -> Result<()> {
    let (arch, tree) = (Arch::default(), workspace::target().join("stage"));
    let sets = Sets::find(arch).filter(|_| !arch.is_native());
    if tree.exists() {
        fs::remove_dir_all(&tree)?;
    }
    stage(arch, None, sets.as_ref(), &tree)?;
    println!("{}", tree.display());
    Ok(())
}

/// Builds all that is installed into the tree at `root`, and returns the files' paths in it.
fn stage(
    arch: Arch,
    release: Option<Release>,
    sets: Option<&Sets>,
    root: &Path,
) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut add = |path: &str, mode: u32, contents: &[u8]| -> Result<()> {
        workspace::write(&root.join(path), contents)?;
        files.push(PathBuf::from(path));
        Ok(fs::set_permissions(root.join(path), fs::Permissions::from_mode(mode))?)
    };
    let module = kmod::Builder::new(arch, release, sets)?.driver()?;
    add("boot/modules/sample_driver.ko", 0o644, &workspace::read(&module.file)?)?;
    add(
        "usr/local/bin/sample",
        0o755,
        &workspace::read(&Cross::new(arch, sets)?.cli(Profile::RELEASE)?)?,
    )?;

    let script = workspace::read(&workspace::root().join("packaging/rc.d/sample"))?;
    add("usr/local/etc/rc.d/sample", 0o755, &script)?;
    for section in [1, 4] {
        let page = workspace::root().join(format!("man/sample.{section}"));
        let compressed = Command::new("gzip").arg("-9nc").arg(page).bytes()?;
        add(&format!("usr/local/share/man/man{section}/sample.{section}.gz"), 0o644, &compressed)?;
    }
    let mut build = cargo::cargo("build");
    let host_cli =
        cargo::executable(&cargo::artifacts(build.arg("--package=sample-cli"))?, "sample")?;
    for (shell, path) in COMPLETIONS {
        let script = Command::new(&host_cli).args(["--completions", shell]).bytes()?;
        add(&format!("usr/local/share/{path}"), 0o644, &script)?;
    }
    add(
        "usr/local/share/doc/sample/LICENSE",
        0o644,
        &workspace::read(&workspace::root().join("LICENSE"))?,
    )?;
    Ok(files)
}

/// Writes SHA256SUMS for every archive in `dir`, as `sha256sum -c` reads it.
fn write_checksums(dir: &Path) -> Result<()> {
    let mut lines = String::new();
    for file in [workspace::files_in(dir, "pkg")?, workspace::files_in(dir, "xz")?].concat() {
        lines += &format!("{}  {}\n", sets::sha256(&file)?, file.strip_prefix(dir)?.display());
    }
    workspace::write(&dir.join("SHA256SUMS"), lines)
}
