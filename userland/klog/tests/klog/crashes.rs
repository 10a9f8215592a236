//! Crash files, folders and archives: finding their logs, and grouping those.

use std::fs;
use std::path::Path;

use sample_klog::{Group, Grouper, LogFile, LogFinder};

use crate::{case, parse, summary};

struct Folder {
    groups: Vec<Group>,
    notes: Vec<String>,
    failures: Vec<String>,
}

fn read(files: &[(impl AsRef<Path>, impl AsRef<[u8]>)]) -> Folder {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let (mut grouper, mut failures) = (Grouper::default(), Vec::new());
    let mut visit = |file: LogFile<'_>| {
        match file {
            LogFile::Log(name, traces) => {
                traces.flatten().for_each(|trace| grouper.add(trace));
                grouper.end_log(name);
            }
            LogFile::Info(name, info) => grouper.add_info(name, info),
            LogFile::Unreadable(_, error) => failures.push(error.to_string()),
        }
        Ok(())
    };
    let mut finder = LogFinder::new(&mut visit);
    finder.search(folder.path()).and_then(|()| finder.flush()).unwrap();
    let (groups, notes) = grouper.finish();
    Folder { groups, notes, failures }
}

fn counts(folder: &Folder) -> Vec<(&str, u64)> {
    folder.groups.iter().map(|group| (group.signature.as_str(), group.count)).collect()
}

fn tar(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in members {
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, *content).unwrap();
    }
    archive.into_inner().unwrap()
}

/// core.txt of a crash in `function`, some days after the first.
fn core_txt(function: &str, days: u64) -> String {
    let time = (1_741_694_312 + days * 86_400).to_string();
    case("freebsd-core-txt").log.replace("lagg_ioctl", function).replace("1741694312", &time)
}

#[test]
fn kgdb_gives_lines_and_arguments() {
    let trace = &parse(case("freebsd-core-txt").log)[1];
    let frame = trace.frames.iter().find(|frame| frame.interrupted).unwrap();
    let lines = Vec::from_iter(
        frame.source.iter().map(|it| (it.function.as_deref().unwrap(), it.line.unwrap())),
    );
    assert_eq!(lines, [("lagg_port_is_up", 712), ("lagg_ioctl", 1490)]);
    let values =
        Vec::from_iter(frame.variables.iter().map(|it| (it.name.as_str(), it.value.as_deref())));
    let data = Some("0xfffffe0081e97c50 \"lagg0\"");
    assert_eq!(
        values,
        [
            ("lp", Some("0x0")),
            ("ifp", Some("0xfffff80003a24800")),
            ("cmd", None),
            ("data", data),
            ("unit", Some("2"))
        ]
    );

    let old = "#0  doadump (textdump=1) at pcpu.h:2\n#1  0xffffffff80000001 in calltrap () at exception.S:3\n\
        #2  0xffffffff82000002 in f () from /boot/modules/m.ko\n";
    let last = parse(old)[0].frames.pop().unwrap();
    assert_eq!((last.interrupted, last.module.as_deref()), (true, Some("m")));
}

#[test]
fn each_crash_counts_once_with_its_date() {
    let info = "Dump header from device: /dev/ada0p3\n  Dumptime: 2025-04-01 10:00:00 +0000\n  Panic String: bad dir\n";
    let folder = read(&[
        ("core.txt.0", core_txt("lagg_ioctl", 0)),
        ("core.txt.1", core_txt("vlan_ioctl", 1)),
        ("core.txt.2", core_txt("lagg_ioctl", 2)),
        ("info.2", info.to_owned()),
        ("info.3", info.to_owned()),
        ("messages", core_txt("", 0).split("Dumping").next().unwrap().to_owned()),
        ("vmcore.2", core_txt("in_memory", 9)),
    ]);
    assert_eq!(
        counts(&folder),
        [
            ("null pointer in lagg_ioctl", 2),
            ("null pointer in vlan_ioctl", 1),
            ("panic \"bad dir\"", 1)
        ]
    );
    let Group { first, last, .. } = &folder.groups[0];
    assert_eq!(
        [first, last].map(|date| date.as_deref().unwrap()),
        ["2025-03-11T11:58:32Z", "2025-03-13T11:58:32Z"]
    );
    assert_eq!((folder.notes, folder.failures), (vec![], vec![]));
}

#[test]
fn many_signatures_on_one_machine_point_at_its_hardware() {
    let crashes = |host: fn(u64) -> u64| {
        let files = (0..5).flat_map(|number| {
            let info =
                format!("Dump header from device: /dev/ada0p3\n  Hostname: host{}\n", host(number));
            [
                (format!("core.txt.{number}"), core_txt(&format!("f{number}"), number)),
                (format!("info.{number}"), info),
            ]
        });
        read(&Vec::from_iter(files)).notes
    };
    let notes = crashes(|_| 0);
    assert!(
        notes[0].starts_with(
            "5 crashes have 5 different signatures. On host0, that points at the hardware"
        ),
        "{notes:?}"
    );
    assert_eq!(crashes(|number| number), [""; 0]);
}

#[test]
fn the_files_of_pstore_make_one_log() {
    let case = case("linux-pstore-parts");
    let parts = case.log.split("Oops#1 ").skip(1).enumerate();
    let folder = read(&Vec::from_iter(
        parts.map(|(n, part)| (format!("dmesg-efi-17{n}"), format!("Oops#1 {part}"))),
    ));
    assert_eq!(counts(&folder), [("null pointer in hid_input_report", 1)]);
    assert_eq!(summary(&[folder.groups[0].trace.clone()]), case.expected);
}

#[test]
fn a_limit_or_damage_is_named_and_costs_no_other_file() {
    let log = core_txt("f", 0);
    let nested =
        |depth| (0..depth).fold(log.clone().into_bytes(), |inner, _| tar(&[("inner", &inner)]));
    let textdump = tar(&[("msgbuf.txt", log.as_bytes()), ("ddb.txt", &[b'\n'; 4096])]);
    let table = [
        ("deep.tar".to_owned(), nested(4), "inside 3 archives"),
        ("a/".repeat(9) + "log", nested(0), "more than 8 folders deep"),
        ("textdump.tar.0".to_owned(), textdump[..textdump.len() - 3000].to_vec(), "cut short"),
    ];
    for (name, content, words) in table {
        let folder = read(&[(name, content), ("good.tar".to_owned(), nested(3))]);
        assert!(
            folder.failures.len() == 1 && folder.failures[0].contains(words),
            "{:?}",
            folder.failures
        );
        assert_eq!(counts(&folder), [("null pointer in f", 1)]);
    }
}
