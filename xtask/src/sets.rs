//! FreeBSD's release sets: finding, downloading and unpacking them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use crate::arch::{Arch, Release};
use crate::process::{self, Run};
use crate::{tools, workspace};

const REQUIRED: [&str; 2] = ["kernel.txz", "base.txz"];
const DEBUG: [&str; 2] = ["kernel-dbg.txz", "base-dbg.txz"];
const OFFICIAL_RELEASE: &str = "15.1-RELEASE";
/// A release moves from the first to the second when its support ends.
const OFFICIAL_SITES: [&str; 2] =
    ["https://download.freebsd.org/releases", "https://archive.freebsd.org/old-releases"];
/// Large parts that no guest uses, and which would be copied into each one's disk.
const LEFT_OUT: [&str; 12] = [
    "usr/tests",
    "usr/lib/debug/usr/tests",
    "usr/share/doc",
    "usr/share/man",
    "usr/share/openssl",
    "usr/lib/debug/usr/lib32",
    "usr/lib/debug/usr/bin/clang*",
    "usr/lib/debug/usr/bin/ll*",
    "usr/lib/debug/usr/bin/ld.lld*",
    "usr/lib/debug/usr/lib/libprivateclang*",
    "usr/lib/debug/usr/lib/libprivatell*",
    "rescue",
];

/// A folder that holds at least the kernel and base sets of one architecture.
pub struct Sets {
    pub arch: Arch,
    dir: PathBuf,
}

impl Sets {
    /// The sets that are at hand.
    pub fn find(arch: Arch) -> Option<Sets> {
        Sets::in_folder(arch, folder(arch))
    }

    /// The sets of this release: the usual ones, or those beside them in `ARCH-RELEASE`.
    pub fn find_release(arch: Arch, release: Release) -> Result<Option<Sets>> {
        for dir in [folder(arch), release_folder(arch, release)] {
            if let Some(sets) = Sets::in_folder(arch, dir)
                && sets.release()? == release
            {
                return Ok(Some(sets));
            }
        }
        Ok(None)
    }

    fn in_folder(arch: Arch, dir: PathBuf) -> Option<Sets> {
        REQUIRED.iter().all(|name| dir.join(name).is_file()).then_some(Sets { arch, dir })
    }

    /// The sets at hand, or else the official ones.
    pub fn find_or_download(arch: Arch) -> Result<Sets> {
        if let Some(sets) = Sets::find(arch) {
            return Ok(sets);
        }
        let dir = folder(arch);
        let mirror = env::var("SAMPLE_MIRROR");
        let sites = mirror.as_deref().map_or(OFFICIAL_SITES.into(), |mirror| vec![mirror]);
        let url = |site| format!("{site}/{arch}/{}/{OFFICIAL_RELEASE}", arch.machine_arch());
        let urls = Vec::from_iter(sites.iter().map(url));
        download(&urls, &dir)
            .with_context(|| format!("{}. They are at {}/", advice(arch), urls.join("/ or ")))?;
        Ok(Sets { arch, dir })
    }

    /// The unpacked base set: a sysroot, and most of a guest.
    pub fn base(&self) -> Result<PathBuf> {
        self.unpack("base.txz")
    }

    pub fn kernel(&self) -> Result<PathBuf> {
        Ok(self.unpack("kernel.txz")?.join("boot/kernel/kernel"))
    }

    /// Each set that is here, unpacked.
    pub fn trees(&self) -> Result<Vec<PathBuf>> {
        let present = REQUIRED.iter().chain(&DEBUG).filter(|name| self.dir.join(name).is_file());
        present.map(|name| self.unpack(name)).collect()
    }

    pub fn release(&self) -> Result<Release> {
        Release::of_param_header(&workspace::read_text(
            &self.base()?.join("usr/include/sys/param.h"),
        )?)
    }

    fn unpack(&self, name: &str) -> Result<PathBuf> {
        let archive = self.dir.join(name);
        let metadata = fs::metadata(&archive)?;
        // Not by path: two folders of sets that share a base then share what is linked against it.
        let identity = workspace::fingerprint((metadata.len(), metadata.modified()?));
        let stem = name.trim_end_matches(".txz");
        workspace::cached("sets", &format!("{}-{stem}-{identity}", self.arch), |dir| {
            process::progress(format_args!("Unpacking {}", archive.display()));
            let mut tar = tools::bsdtar()?;
            tar.args(["-x", "--no-same-owner", "--no-same-permissions", "--no-fflags", "-f"]);
            tar.arg(&archive)
                .arg("-C")
                .arg(dir)
                .args(LEFT_OUT.map(|path| format!("--exclude=^{path}")));
            tar.run().with_context(|| format!("{} is damaged; replace it", archive.display()))?;
            Command::new("chmod").args(["-R", "u+rwX"]).arg(dir).run()
        })
    }
}

/// What to do when there are no sets.
pub fn advice(arch: Arch) -> String {
    format!(
        "there are no FreeBSD {arch} release sets: put {} (and {}, for line numbers) in {}",
        REQUIRED.join(" and "),
        DEBUG.join(" and "),
        folder(arch).display()
    )
}

pub fn release_folder(arch: Arch, release: Release) -> PathBuf {
    folder(arch).with_file_name(format!("{arch}-{release}"))
}

fn folder(arch: Arch) -> PathBuf {
    let default = || env::home_dir().unwrap_or_default().join(".cache/sample/sets");
    env::var_os("SAMPLE_SETS").map_or_else(default, PathBuf::from).join(arch.to_string())
}

/// Fetches the sets that `dir` lacks, from the first of the folders that has a MANIFEST. A set gets
/// its name only once it matches that.
fn download(urls: &[String], dir: &Path) -> Result<()> {
    workspace::create_dir(dir)?;
    let partial = tempfile::tempdir_in(dir)?;
    let fetch = |url: &str, name: &str| -> Result<PathBuf> {
        let file = partial.path().join(name);
        let (program, flags): (_, &[_]) = match process::find(&["curl"]) {
            Some(_) => (
                "curl",
                &["--fail", "--location", "--silent", "--show-error", "--connect-timeout", "30"],
            ),
            None => ("fetch", &["--quiet", "--timeout=30"]),
        };
        process::progress(format_args!("Downloading {url}/{name}"));
        Command::new(program)
            .args(flags)
            .arg("-o")
            .arg(&file)
            .arg(format!("{url}/{name}"))
            .run()?;
        Ok(file)
    };
    let found = urls.iter().find_map(|url| Some((url, fetch(url, "MANIFEST").ok()?)));
    let (url, manifest) = found.context("no MANIFEST could be fetched")?;
    let manifest = workspace::read_text(&manifest)?;
    // The required ones come last, so that a broken download is taken up again next time.
    for name in DEBUG.into_iter().chain(REQUIRED) {
        let Some(expected) = checksum_in(&manifest, name) else {
            ensure!(DEBUG.contains(&name), "the MANIFEST does not list {name}");
            continue;
        };
        let place = dir.join(name);
        if place.exists() {
            ensure!(
                sha256(&place)? == expected,
                "{} is of another release; remove it",
                place.display()
            );
            continue;
        }
        let file = fetch(url, name)?;
        let found = sha256(&file)?;
        if found != expected {
            bail!("{name} has the SHA-256 {found}, but the MANIFEST says {expected}");
        }
        fs::rename(file, place)?;
    }
    Ok(())
}

/// A MANIFEST line has tabs between the file's name, its SHA-256, and fields for the installer.
fn checksum_in<'text>(manifest: &'text str, name: &str) -> Option<&'text str> {
    manifest
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix('\t')?.split('\t').next())
}

pub fn sha256(path: &Path) -> Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut fs::File::open(path)?, &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHA256_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    /// Downloads from the second of two mirrors on disk, whose MANIFEST says that both sets hold `abc`.
    fn download_with_base(base: &str) -> Option<(Result<()>, Vec<String>)> {
        process::find_for_test(&["curl", "fetch"])?;
        let (mirror, cache) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let lines =
            REQUIRED.map(|name| format!("{name}\t{SHA256_OF_ABC}\t1\tset\t\"A set\"\ton\n"));
        for (name, contents) in
            [("MANIFEST", &*lines.concat()), ("kernel.txz", "abc"), ("base.txz", base)]
        {
            fs::write(mirror.path().join(name), contents).unwrap();
        }
        let urls =
            ["moved", "."].map(|folder| format!("file://{}/{folder}", mirror.path().display()));
        let result = download(&urls, cache.path());
        let entries = fs::read_dir(cache.path()).unwrap();
        let mut kept: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        kept.sort();
        Some((result, kept))
    }

    #[test]
    fn sets_that_match_the_manifest_are_kept() {
        let Some((result, kept)) = download_with_base("abc") else { return };
        result.unwrap();
        assert_eq!(kept, ["base.txz", "kernel.txz"]);
    }

    #[test]
    fn a_set_that_differs_from_the_manifest_is_not_kept() {
        let Some((result, kept)) = download_with_base("abd") else { return };
        assert!(result.unwrap_err().to_string().starts_with("base.txz has the SHA-256 "));
        assert_eq!(kept, ["kernel.txz"]);
    }
}
