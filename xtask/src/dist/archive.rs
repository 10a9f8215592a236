//! The archives: tarballs, packages, and the catalogue of a repository.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value, json};

use crate::arch::{Arch, Release};
use crate::process::Run;
use crate::{sets, tools, workspace};

/// Holds no folders, so unpacking it over `/` changes no folder's owner or mode.
pub fn tarball(tree: &Path, files: &[PathBuf], out: &Path) -> Result<()> {
    pack(tree, &[], files, out)
}

/// pkg(8)'s format: a tar archive that starts with two manifests, and has absolute paths after them.
pub fn package(
    tree: &Path,
    files: &[PathBuf],
    arch: Arch,
    release: Release,
    version: &str,
    out: &Path,
) -> Result<()> {
    let (mut checksums, mut size) = (Map::new(), 0);
    for file in files {
        // The 1 stands for SHA-256 in hexadecimal.
        checksums.insert(
            format!("/{}", file.display()),
            format!("1${}", sets::sha256(&tree.join(file))?).into(),
        );
        size += fs::metadata(tree.join(file))?.len();
    }
    let cpu = match arch {
        Arch::Amd64 => "x86",
        Arch::Arm64 => "aarch64",
    };
    let mut manifest = json!({
        "name": "sample",
        "version": version,
        "origin": "sysutils/sample",
        "categories": ["sysutils"],
        "comment": "Show what every thread is doing and what it waits for",
        "desc": include_str!("../../../packaging/port/pkg-descr").trim_end(),
        // pkg requires both.
        "maintainer": "unknown",
        "www": "unknown",
        "abi": abi(arch, release),
        // The same in its older spelling. pkg crashes on a catalogue without it.
        "arch": format!("freebsd:{release}:{cpu}:64"),
        "annotations": { "FreeBSD_version": release.oldest_version().to_string() },
        "prefix": "/usr/local",
        "flatsize": size,
        "licenselogic": "single",
        "licenses": ["BSD2CLAUSE"],
    });
    workspace::write(&tree.join("+COMPACT_MANIFEST"), manifest.to_string())?;
    manifest["files"] = checksums.into();
    let reindex = "kldxref \"${PKG_ROOTDIR}/boot/modules\"";
    manifest["scripts"] = json!({ "post-install": reindex, "post-deinstall": reindex });
    workspace::write(&tree.join("+MANIFEST"), manifest.to_string())?;

    let members = [&["+COMPACT_MANIFEST".into(), "+MANIFEST".into()], files].concat();
    pack(tree, &["-P", "-s", ",^[^+],/~,"], &members, out)
}

/// What pkg(8) calls the system.
pub fn abi(arch: Arch, release: Release) -> String {
    format!("FreeBSD:{release}:{}", arch.machine_arch())
}

/// Makes `folder` an unsigned repository that holds this one package.
pub fn repository(package: &Path, folder: &Path) -> Result<()> {
    let manifest = tools::bsdtar()?.arg("-xOf").arg(package).arg("+COMPACT_MANIFEST").bytes()?;
    let mut entry: Value = serde_json::from_slice(&manifest)?;
    let path = format!("All/sample-{}.pkg", entry["version"].as_str().unwrap_or_default());
    workspace::copy(package, &folder.join(&path))?;
    entry["sum"] = sets::sha256(package)?.into();
    entry["pkgsize"] = fs::metadata(package)?.len().into();
    entry["repopath"] = path.clone().into();
    entry["path"] = path.into();

    let scratch = workspace::scratch()?;
    let data = json!({ "groups": [], "expired_packages": [], "packages": [entry] });
    workspace::write(&scratch.path().join("data"), data.to_string())?;
    pack(scratch.path(), &[], &["data".into()], &folder.join("data.pkg"))?;
    workspace::write(&folder.join("meta.conf"), "version = 2;\npacking_format = \"txz\";\n")
}

fn pack(tree: &Path, flags: &[&str], members: &[PathBuf], out: &Path) -> Result<()> {
    let partial = out.with_added_extension("partial");
    tools::bsdtar()?
        .args([
            "-c",
            "--xz",
            "--format=ustar",
            "--uid=0",
            "--gid=0",
            "--uname=root",
            "--gname=wheel",
        ])
        .args(flags)
        .arg("-f")
        .arg(&partial)
        .arg("-C")
        .arg(tree)
        .args(members)
        .run()?;
    Ok(fs::rename(partial, out)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_starts_with_manifests_that_describe_its_files() {
        let Some(mut list) =
            crate::process::find_for_test(&["bsdtar"]).map(std::process::Command::new)
        else {
            return;
        };
        let tree = tempfile::tempdir().unwrap();
        let out = tree.path().join("out.pkg");
        workspace::write(&tree.path().join("boot/modules/a.ko"), "abc").unwrap();
        package(tree.path(), &["boot/modules/a.ko".into()], Arch::Arm64, Release::V14, "1", &out)
            .unwrap();

        assert_eq!(
            list.arg("-tf").arg(&out).text().unwrap(),
            "+COMPACT_MANIFEST\n+MANIFEST\n/boot/modules/a.ko\n"
        );
        let manifest =
            tools::bsdtar().unwrap().arg("-xOf").arg(&out).arg("+MANIFEST").bytes().unwrap();
        let manifest: serde_json::Value = serde_json::from_slice(&manifest).unwrap();
        assert_eq!(manifest["abi"], "FreeBSD:14:aarch64");
        assert_eq!(manifest["arch"], "freebsd:14:aarch64:64");
        assert_eq!(manifest["flatsize"], 3);
        let sum = "1$ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(manifest["files"], json!({ "/boot/modules/a.ko": sum }));
    }
}
