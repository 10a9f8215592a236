//! `vm-test`: the guest tests, one at a time, with a new guest after a panic or a hang.

use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{env, fmt};

use anyhow::{Result, ensure};

use crate::arch::Arch;
use crate::cross::Profile;
use crate::guest::{self, CpuModel, End, Guest, Hypervisor, Image, Machine, console};
use crate::sets::Sets;

/// Tests with this in their name run in a guest of their own, with up to this many CPUs.
const STRESS: &str = "stress";
const STRESS_CPUS: u32 = 4;
const FULL_STRESS_SECONDS: u32 = 1800;
const SHORT_STRESS_SECONDS: u32 = 10;

const MOVE_TO_ZFS: &str = "kldload zfs
    zpool create -o cachefile=none -m /mnt/local system $(mdconfig -a -t swap -s 1g)
    cp -R /usr/local/. /mnt/local
    zfs set mountpoint=/usr/local system
    zfs create -o mountpoint=/tmp system/tmp
    chmod 1777 /tmp";

#[derive(clap::Parser)]
pub struct Args {
    #[arg(long, value_enum, default_value_t)]
    arch: Arch,
    #[arg(long, value_enum, default_value_t)]
    vm: Hypervisor,
    /// The emulated CPU; may be repeated [default: both, or plain with a filter]
    #[arg(long, value_enum)]
    cpu: Vec<CpuModel>,
    /// How many CPUs [default: 2; for stress, the host's, up to 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=256))]
    cpus: Option<u32>,
    /// How long to stress the kernel [default: 1800 with the filter `stress`, else 10]
    #[arg(long, value_name = "SECONDS")]
    stress_seconds: Option<u32>,
    /// Call a test hung after this long, on top of the time to stress
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u32,
    /// Run the tests, `sample` and the fixtures from a ZFS dataset, with their files on it too
    #[arg(long)]
    on_zfs: bool,
    /// Show what tests print even if they pass
    #[arg(long)]
    show_output: bool,
    #[command(flatten)]
    profile: Profile,
    /// Run the tests with any of these in their name
    filter: Vec<String>,
}

impl Args {
    /// What fits in a CI run: on one CPU model, the whole suite for amd64, and for arm64 the
    /// tests whose outcome the architecture can change.
    pub fn for_ci(arch: Arch) -> Args {
        let choice = match arch {
            Arch::Amd64 => "--cpu plain",
            Arch::Arm64 => {
                "--cpu max unwinding:: freebsd::device freebsd::kernel_ \
                 freebsd::life_cycle freebsd::linuxulator a_local_socket a_tcp_connection"
            }
        };
        clap::Parser::parse_from(format!("vm-test --arch {arch} {choice}").split_whitespace())
    }
}

/// `skipped` gets a line for each test that could not run.
pub fn run(args: Args, skipped: &mut Vec<String>) -> Result<()> {
    let machine = Machine { hypervisor: args.vm, ..Machine::DEFAULT };
    machine.check(args.arch)?;
    let sets = Sets::find_or_download(args.arch)?;
    let mut image = Image::new(&sets)?;
    image.add_sample(args.profile)?;
    image.add_tests()?;
    // The boot loader lays a module out in its own way. One test loads it again later.
    image.add_loader_setting("sample_test_load=\"YES\"");
    // Reading the kernel's DWARF takes seconds under emulation. A test that wants it unmounts this.
    image.at_start_up(
        "[ ! -d /usr/lib/debug/boot/kernel ] || mount -t tmpfs none /usr/lib/debug/boot/kernel",
    );

    if args.on_zfs {
        image.at_start_up(MOVE_TO_ZFS);
    }

    let filter: Vec<&str> = args.filter.iter().map(String::as_str).collect();
    let stress_only = filter.iter().any(|word| word.contains(STRESS));
    let stress_seconds = args.stress_seconds.unwrap_or(if stress_only {
        FULL_STRESS_SECONDS
    } else {
        SHORT_STRESS_SECONDS
    });
    image.export("SAMPLE_STRESS_SECONDS", stress_seconds.to_string());
    image.export("RUST_BACKTRACE", "0");
    if let Some(value) = env::var_os("SAMPLE_NO_SKIP") {
        image.export("SAMPLE_NO_SKIP", value);
    }

    // A virtual CPU that waits for a real one holds up the others, and little gets done.
    let stress_cpus = STRESS_CPUS.min(std::thread::available_parallelism()?.get() as u32);
    let groups = match (&filter[..], stress_only) {
        ([], _) => vec![(vec!["--skip", STRESS], machine.cpus), (vec![STRESS], stress_cpus)],
        (_, true) => vec![(filter.clone(), stress_cpus)],
        (_, false) => vec![(filter.clone(), machine.cpus)],
    };
    let models = match &args.cpu[..] {
        [] if filter.is_empty() && args.vm == Hypervisor::Qemu => &[CpuModel::Plain, CpuModel::Max],
        [] => &[CpuModel::Plain][..],
        chosen => chosen,
    };
    let limit = Duration::from_secs(u64::from(args.timeout) + u64::from(stress_seconds));
    let mut suite =
        Suite { image, limit, show_output: args.show_output, results: Vec::new(), skipped };
    for &model in models {
        for (selection, cpus) in &groups {
            suite.run(Machine { model, cpus: args.cpus.unwrap_or(*cpus), ..machine }, selection)?;
        }
    }
    ensure!(!suite.results.is_empty(), "no guest test matches {filter:?}");
    suite.summarize()
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Passed,
    Skipped,
    Failed(String),
    Hung(String),
    Panicked(String),
}

impl Verdict {
    /// Judges a test by its end, its output, and what the console showed meanwhile.
    fn new(end: &End, output: &str, console: &str) -> Verdict {
        match (end, console::witness_report_in(console)) {
            (End::Panicked(_) | End::Vanished, _) => Verdict::Panicked(end.to_string()),
            (End::TimedOut | End::Froze, _) => Verdict::Hung(end.to_string()),
            (End::Exited(_), Some(report)) => Verdict::Failed(format!("WITNESS: {report}")),
            (End::Exited(1..), _) => Verdict::Failed(end.to_string()),
            _ if output.lines().any(|line| line.starts_with("SKIPPED ")) => Verdict::Skipped,
            _ if output.contains("test result: ok. 1 passed") => Verdict::Passed,
            _ if output.contains("; 1 ignored") => Verdict::Skipped,
            _ => Verdict::Failed("it exited before its end".to_owned()),
        }
    }

    fn is_bad(&self) -> bool {
        !matches!(self, Verdict::Passed | Verdict::Skipped)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Verdict::Passed => f.write_str("ok"),
            Verdict::Skipped => f.write_str("SKIPPED"),
            Verdict::Failed(why) => write!(f, "FAILED ({why})"),
            Verdict::Hung(why) => write!(f, "HUNG ({why})"),
            Verdict::Panicked(why) => write!(f, "PANICKED ({why})"),
        }
    }
}

struct Suite<'sets> {
    image: Image<'sets>,
    limit: Duration,
    show_output: bool,
    results: Vec<(String, Verdict)>,
    skipped: &'sets mut Vec<String>,
}

impl Suite<'_> {
    fn run(&mut self, machine: Machine, selection: &[&str]) -> Result<()> {
        let label = format!("{}-{}", self.image.sets.arch, machine.model);
        let mut done = 0;
        loop {
            let log = guest::new_console_log(&label)?;
            let (mut guest, names) =
                Guest::with_tests(&self.image, machine, self.limit, (selection, done), &log)?;
            println!(
                "\nrunning {} tests on {label}, {} CPUs; console: {}",
                names.len() - done,
                machine.cpus,
                log.display()
            );
            // From the start, so that a report made while the module loads counts too.
            let mut console_seen = 0;
            for name in &names[done..] {
                done += 1;
                let verdict = self.await_test(&mut guest, name, &mut console_seen)?;
                let guest_is_spoilt = matches!(verdict, Verdict::Hung(_) | Verdict::Panicked(_));
                self.results.push((format!("{name} on {label}"), verdict));
                if guest_is_spoilt {
                    break;
                }
            }
            if done == names.len() {
                return Ok(());
            }
        }
    }

    fn await_test(
        &mut self,
        guest: &mut Guest,
        name: &str,
        console_seen: &mut usize,
    ) -> Result<Verdict> {
        print!("test {name} ... ");
        io::stdout().flush()?;
        let started = Instant::now();
        let mut output = Vec::new();
        let end = guest.wait(|_, bytes| output.write_all(bytes))?;
        let output = String::from_utf8_lossy(&output);
        let console = guest.console();
        let verdict = Verdict::new(&end, &output, console.get(*console_seen..).unwrap_or(&console));
        *console_seen = console.len();
        let skips = output.lines().filter(|line| line.starts_with("SKIPPED "));
        self.skipped
            .extend(skips.map(|line| format!("{line}, in the {} guest", self.image.sets.arch)));

        println!("{verdict} [{:.1} s]", started.elapsed().as_secs_f64());
        if verdict.is_bad() || self.show_output {
            println!("---- the output of {name} ----\n{}", output.trim());
        } else {
            let notes = output
                .lines()
                .filter(|line| line.starts_with("SKIPPED ") || line.starts_with("MEASURED "));
            notes.for_each(|line| println!("    {line}"));
        }
        if verdict.is_bad() {
            println!("{}\n", guest.evidence());
        }
        Ok(verdict)
    }

    fn summarize(&self) -> Result<()> {
        println!();
        let bad: Vec<_> = self.results.iter().filter(|(_, verdict)| verdict.is_bad()).collect();
        bad.iter().for_each(|(test, verdict)| println!("{test}: {verdict}"));
        let count = |wanted| self.results.iter().filter(|(_, verdict)| *verdict == wanted).count();
        let (passed, skipped) = (count(Verdict::Passed), count(Verdict::Skipped));
        println!(
            "{}: {passed} passed, {} failed, {skipped} skipped",
            self.image.sets.arch,
            bad.len()
        );
        ensure!(bad.is_empty(), "guest tests failed");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASS: &str = "test result: ok. 1 passed; 0 failed; 0 ignored";

    #[test]
    fn each_way_to_end_has_its_verdict() {
        let skip = format!("\nSKIPPED a: needs go\n{PASS}");
        for (end, output, console, expected) in [
            (End::Exited(0), PASS, "", "ok"),
            (End::Exited(0), &skip, "", "SKIPPED"),
            (End::Exited(0), "test result: ok. 0 passed; 0 failed; 1 ignored", "", "SKIPPED"),
            (End::Exited(0), "running 1 test", "", "FAILED (it exited before its end)"),
            (End::Exited(101), &skip, "", "FAILED (exit status 101)"),
            (
                End::Exited(0),
                PASS,
                "lock order reversal:\r\n",
                "FAILED (WITNESS: lock order reversal:)",
            ),
            (End::TimedOut, "", "", "HUNG (out of time)"),
            (End::Froze, "", "", "HUNG (the guest stopped answering)"),
            (
                End::Panicked("panic: page fault".into()),
                PASS,
                "",
                "PANICKED (kernel panic: page fault)",
            ),
        ] {
            assert_eq!(Verdict::new(&end, output, console).to_string(), expected);
        }
    }
}
