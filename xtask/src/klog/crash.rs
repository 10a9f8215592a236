//! `klog-crash`: `sample klog` against a FreeBSD guest's planted faults, and its crash files.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::decoded::Decoder;
use super::freebsd::{Args, debug_kernel};
use super::{checks, host_cli, planted};
use crate::guest::{self, End, Guest, Image, Machine, Stream};
use crate::process::Run;
use crate::sets::Sets;
use crate::{skip, workspace};

const LIMIT: Duration = Duration::from_secs(600);
/// More than the guest's textdump takes, at the end of its disk.
const DUMP_BYTES: u64 = 4 << 20;

/// Two threads deadlock, and a third waits for a fourth that sleeps. `show lockchain` would follow
/// the deadlock for ever, so it gets the third.
const BEFORE_TEXTDUMP: &str = "dumpon /dev/vtbd1
ddb script kdb.enter.panic='textdump set; capture on; run locks; show pcpu; bt; ps; alltrace; capture off; textdump dump; reset'
sysctl debug.ddb.capture.bufsize=1000000 debug.debugger_on_panic=1
sysctl debug.sample_test.pair=0 &
sysctl debug.sample_test.pair=1 &
sysctl debug.sample_test.keep=1 &
until procstat -k $! | grep -q '_sleep.*sysctl_root'; do sleep 1; done
sysctl debug.sample_test.keep=1 &
until [ $(procstat -k -a | grep -c _sx_xlock_hard) = 3 ]; do sleep 1; done
ddb script locks=\"show alllocks; show lockchain $!\"";

/// Each of the two files comes out on a stream of its own.
const SAVECORE: &str = "savecore /var/crash /dev/$(mdconfig -f disk) >log 2>&1 || cat log >&2
cat /var/crash/textdump.tar.0; cat /var/crash/info.0 >&2";

pub fn run(Args { arch }: Args) -> Result<()> {
    let sets = Sets::find_or_download(arch)?;
    let (kernel, image) = (debug_kernel(&sets)?, Image::new(&sets)?);
    image.add_test_module()?;
    let decoder = Decoder { sample: &host_cli()?, kernel: &kernel, modules: image.root() };
    let folder = workspace::folder(format!("klog-crash/{arch}"))?;
    let (console, crashes) = (folder.join("console.log"), folder.join("crash"));

    let script = format!(
        "kldload sample_test
sysctl debug.debugger_on_trap=1
for number in {}; do sysctl debug.sample_test.survive=$number; done
sysctl debug.debugger_on_trap=0
if sysctl -q debug.ddb.capture.bufsize; then {BEFORE_TEXTDUMP}; fi
sysctl debug.sample_test.planted=0",
        planted::numbers()
    );
    let command = ["sh", "-ec", &script];
    let mut guest = Guest::with_command(&image, Machine::DEFAULT, LIMIT, &command, &console)?;
    let end = guest.wait(|_, _| Ok(()))?;
    ensure!(matches!(end, End::Panicked(_)), "the faults gave {end}\n{}", guest.evidence());
    let (has_ddb, disk) =
        (guest.console().contains("Textdump complete"), guest.end_of_disk(DUMP_BYTES)?);
    drop(guest);
    if has_ddb {
        workspace::write(&folder.join("disk"), disk)?;
        image.add_file(&folder.join("disk"))?;
        save_core(&image, &crashes)?;
    }

    let traces = decoder.decode(&console)?;
    let faults = Vec::from_iter(traces.into_iter().filter(|trace| trace.kind == "panic"));
    let check = || checks::nothing_is_flagged(&faults).and_then(|()| planted::check(&faults));
    println!("{arch}: {}", check().with_context(|| format!("in {}", console.display()))?);
    if !has_ddb {
        let reason = "this needs sets whose kernel has DDB and WITNESS";
        return skip::announce(&format!("the check of a textdump on {arch}"), reason);
    }
    check_crashes(&decoder, &crashes).with_context(|| format!("in {}", crashes.display()))?;
    println!("{arch}: the textdump in {} has its panic, deadlock and chain", crashes.display());
    Ok(())
}

/// Boots again, and copies what savecore leaves in /var/crash.
fn save_core(image: &Image, crashes: &Path) -> Result<()> {
    let (console, command) = (guest::new_console_log("savecore")?, ["sh", "-ec", SAVECORE]);
    let mut guest = Guest::with_command(image, Machine::DEFAULT, LIMIT, &command, &console)?;
    let (mut textdump, mut info) = (Vec::new(), Vec::new());
    let end = guest.wait(|stream, bytes| {
        if stream == Stream::Stdout { &mut textdump } else { &mut info }.write_all(bytes)
    })?;
    ensure!(end == End::Exited(0), "savecore gave {end}: {}", String::from_utf8_lossy(&info));
    workspace::create_dir(crashes)?;
    workspace::write(&crashes.join("textdump.tar.0"), textdump)?;
    workspace::write(&crashes.join("info.0"), info)
}

fn check_crashes(decoder: &Decoder<'_>, crashes: &Path) -> Result<()> {
    let mut command = decoder.command(crashes);
    let found: Value = serde_json::from_str(&command.args(["--format", "json"]).text()?)?;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let groups = list(&found["groups"]);
    let panic = groups.iter().find(|group| group["signature"] == "null pointer in fault_read");
    let summary = panic.and_then(|group| group["summary"].as_str()).unwrap_or_default();
    ensure!(summary.ends_with("`port->flags`, where `port` is NULL"), "the panic is: {summary}");
    let hangs = &found["hangs"][0];
    let threads = list(&hangs["deadlocks"][0]["threads"]);
    let mut locks = Vec::from_iter(threads.iter().map(|thread| thread["wait"]["message"].as_str()));
    locks.sort_unstable();
    ensure!(locks == [Some("test left"), Some("test right")], "the deadlock is: {threads:?}");
    let ends_asleep = |chain: &Value| chain["root"]["wait"]["message"] == "holding";
    ensure!(list(&hangs["chains"]).iter().any(ends_asleep), "the chains are: {}", hangs["chains"]);
    Ok(())
}
