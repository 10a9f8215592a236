//! A path counts only if its file is the one that was mapped.

use crate::support::{INLINED, Lab, OUTER_LINES, lines, name};
use sample_symbols::{Error, Files, Identity, Wanted};
use std::{fs, os::unix::fs::MetadataExt};

fn two_builds() -> (Lab, u64) {
    let lab = Lab::with(&[("a.c", INLINED), ("b.c", &INLINED.replace("outer", "wrong"))]);
    lab.run("clang -O2 -g -Wl,--build-id a.c -o a");
    lab.run("clang -O2 -g -Wl,--build-id b.c -o b");
    let outer = lab.symbol("a", "outer").start;
    (lab, outer)
}

fn wanted(lab: &Lab, candidates: &[&str], identity: Option<Identity>) -> Wanted {
    let candidates = candidates.iter().map(|name| lab.path(name)).collect();
    Wanted { path: "/bin/a".into(), candidates, root: None, identity }
}

#[test]
fn each_part_of_an_identity_can_refuse_a_candidate() {
    require!("clang");
    let (lab, outer) = two_builds();
    lab.write("b", [lab.read("b"), vec![0; 64]].concat());
    let stat = lab.path("a").metadata().unwrap();
    let mut identities: [Identity; 4] = Default::default();
    identities[0].inode = Some((stat.dev(), stat.ino()));
    identities[1].build_id = lab.open("a").build_id().map(Vec::from);
    identities[2].size = Some(stat.size());
    identities[3].modified_ns = Some(stat.mtime() * 1_000_000_000 + stat.mtime_nsec());
    for identity in identities.map(Some) {
        let image = Files::direct()
            .find(&wanted(&lab, &["missing", "b", "a"], identity.clone()))
            .unwrap()
            .0;
        assert_eq!(name(&image, outer).as_deref(), Some("outer"), "{identity:?}");
        let error = Files::direct().find(&wanted(&lab, &["missing", "b"], identity)).unwrap_err();
        assert!(error.to_string().starts_with("/bin/a: replaced"), "{error}");
    }
    assert!(matches!(Files::direct().find(&wanted(&lab, &["a"], None)), Err(Error::Hung(_))));
}

#[test]
fn an_open_image_outlives_its_path() {
    require!("clang");
    let (lab, outer) = two_builds();
    let image = lab.open("a");
    fs::rename(lab.path("b"), lab.path("a")).unwrap();
    assert_eq!(lines(&image, outer), OUTER_LINES);
}
