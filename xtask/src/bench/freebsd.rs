//! The rows that are measured in an amd64 guest, where a nanosecond is one instruction.
//!
//! `guest-bench cost` counts every instruction that a command takes from a busy program, in any
//! process, kernel thread or interrupt. The difference between a short run and a long one leaves
//! out what it costs to start, and keeps what a tool puts off until its end.

use anyhow::Result;

use super::guest::Figures;
use super::{Row, Unit};
use crate::guest::Machine;

const PRELUDE: &str = r#"
sysctl kern.threads.max_threads_per_proc=20000 >/dev/null
kldload sample_test
cost() { name=$1; shift; guest-bench cost "$name" "$@"; }
deep() { name=$1; shift; guest-bench deep "$name" "$@"; }
usage() { name=$1; shift; guest-bench usage "$name" "$@"; }
park() { parked=$(guest-bench park "$@"); }
unpark() { kill -9 "$parked"; sleep 20; }
longest() {
    for what in interrupts_off lock; do
        echo "longest.$what $(sysctl -n kern.sample.longest_${what}_ns)"
    done
}
# Files are read once first, as the guest's clock races ahead while it waits for a disk.
warm() { "$@" >/dev/null 2>&1; }
warm cost warm true
"#;

pub(super) fn count_instructions(script: &str) -> Result<Figures> {
    let machine = Machine { memory_mib: 4096, ..Machine::COUNTING };
    Figures::measure(machine, &format!("{PRELUDE}{script}"))
}

impl Figures {
    /// The longest that the module has kept others waiting since it was loaded.
    fn longest(&self, load: &str) -> Result<[Row; 2]> {
        let row = |what, name| -> Result<Row> {
            Ok(Row::new(format!("{what}: {load}"), Unit::Instructions, self.get(name)?))
        };
        Ok([
            row("Longest with interrupts off", "longest.interrupts_off")?,
            row("Longest hold of a shared lock", "longest.lock")?.target(100e3),
        ])
    }

    /// How much more `NAME.long` was than `NAME.short`, by this measure.
    pub(super) fn growth(&self, name: &str, measure: &str) -> Result<f64> {
        Ok(self.get(&format!("{name}.long.{measure}"))?
            - self.get(&format!("{name}.short.{measure}"))?)
    }
}

pub fn slowdown() -> Result<Vec<Row>> {
    const SHORT: u32 = 2;
    /// What our start costs varies with the debug information that the samples lead into.
    const LONG: u32 = 42;
    /// Enough for the runs that read no symbols, and for those that differ widely.
    const MIDDLE: u32 = 12;
    let figures = count_instructions(&format!(
        r#"
        ours() {{ "$@" sample record -o capture --probe profile-997 -n $((seconds * 100)); }}
        peer() {{
            "$@" dtrace -q -x nolibs -n "profile-997 {{ @[stack(), ustack()] = count(); }}
                tick-${{seconds}}s {{ exit(0); }}"
        }}
        floor() {{ "$@" sh -c "sysctl debug.sample_bench.empty_hz=997; sleep $seconds; sysctl debug.sample_bench.empty_hz=0"; }}
        idle() {{ "$@" sleep $seconds; }}
        measure() {{
            seconds=1; $1 warm
            seconds={SHORT}; for turn in 1 2 3; do $1 $2 $1-$2.short$turn; done
            seconds=$3; $1 $2 $1-$2.long
        }}
        kldload dtraceall
        warm cat /usr/lib/debug/boot/kernel/* /usr/lib/debug/*bin/* /usr/lib/debug/lib*/*.debug || true
        for tool in idle floor; do measure $tool cost {MIDDLE}; done
        for tool in peer ours; do measure $tool cost {LONG}; measure $tool deep {MIDDLE}; done
        longest
        mount -t tmpfs tmpfs /usr/lib/debug
        bare() {{ ours "$@"; }}
        measure bare cost {MIDDLE}
        running() {{ "$@" sample record -o capture --probe profile-997 --state running -n $((seconds * 100)); }}
        measure running cost {MIDDLE}
        "#
    ))?;
    let shorts = |run: &str| -> Result<Vec<f64>> {
        let costs = (1..=3).map(|turn| figures.get(&format!("{run}.short{turn}.cost")));
        let mut costs = costs.collect::<Result<Vec<_>>>()?;
        costs.sort_by(f64::total_cmp);
        Ok(costs)
    };
    let each_second = |run: &str, seconds| -> Result<f64> {
        let growth = figures.get(&format!("{run}.long.cost"))? - shorts(run)?[1];
        Ok(growth / f64::from(seconds - SHORT))
    };
    let idle = each_second("idle-cost", MIDDLE)?;
    let percent = |run, seconds| each_second(run, seconds).map(|cost| (cost - idle) / 1e7);
    let start = |run, seconds| -> Result<f64> {
        Ok(shorts(run)?[1] - f64::from(SHORT) * each_second(run, seconds)?)
    };
    let error = |run| shorts(run).map(|it| (it[2] - it[0]) / f64::from(LONG - SHORT) / 1e7);
    let work = "Slowdown of a busy program: profile-997, both stacks, the whole system";
    let deep = "The same, with stacks of 50 frames and 16 KiB";
    let rows = [
        Row::new(work, Unit::Percent, percent("ours-cost", LONG)?)
            .beside("DTrace", percent("peer-cost", LONG)?)
            .target(0.5),
        Row::new("Its error: the spread of three starts", Unit::Percent, error("ours-cost")?)
            .beside("DTrace", error("peer-cost")?),
        Row::new(deep, Unit::Percent, percent("ours-deep", MIDDLE)?)
            .beside("DTrace", percent("peer-deep", MIDDLE)?)
            .target(0.5),
        Row::new(
            "The floor: an empty callout at 997 Hz",
            Unit::Percent,
            percent("floor-cost", MIDDLE)?,
        ),
        Row::new("The start and end of such a run", Unit::Instructions, start("ours-cost", LONG)?)
            .beside("DTrace", start("peer-cost", LONG)?)
            .target_in_units(150e6),
        Row::new("With no debug files: the slowdown", Unit::Percent, percent("bare-cost", MIDDLE)?)
            .beside("DTrace", percent("peer-cost", LONG)?),
        Row::new("With no debug files: the start", Unit::Instructions, start("bare-cost", MIDDLE)?)
            .beside("DTrace", start("peer-cost", LONG)?),
    ];
    let own_time =
        figures.get("running-cost.long.time")? - figures.get("running-cost.short2.time")?;
    let own = own_time / f64::from(MIDDLE - SHORT) / 1e7;
    let [all, bare] = [percent("ours-cost", LONG)?, percent("bare-cost", MIDDLE)?];
    let [running, floor] = [percent("running-cost", MIDDLE)?, percent("floor-cost", MIDDLE)?];
    let parts = [
        ("the kernel's timer", floor),
        ("the module", running - own - floor),
        ("the process of `sample`", own),
        ("the threads that wait", bare - running),
        ("lines from debug files", all - bare),
    ];
    let parts = parts.map(|(part, percent)| {
        Row::new(format!("A sample: {part}"), Unit::Instructions, percent * 1e7 / 997.0)
    });
    Ok(rows.into_iter().chain(parts).chain(figures.longest("profile-997")?).collect())
}

pub fn starvation() -> Result<Vec<Row>> {
    let figures = count_instructions(
        r#"
        work() { cost $1 sh -c 'i=0; while [ $i -lt 2000000 ]; do i=$((i + 1)); done'; }
        park 10000
        work runs.0
        for run in 1 2; do
            sample record -o capture$run -s 0.2 --last 1s >/dev/null 2>&1 &
            sleep 10
            work runs.$run
        done
        pkill -KILL -x sample
        "#,
    )?;
    let row = |runs, what| -> Result<Row> {
        let work = format!("A shell loop on one CPU, beside {what} at 5000 Hz over 10,000 threads");
        let row = Row::new(work, Unit::Instructions, figures.get(&format!("runs.{runs}.cost"))?);
        Ok(row.beside("alone", figures.get("runs.0.cost")?).target(2.0))
    };
    Ok(vec![row(1, "a run")?, row(2, "two runs")?])
}

pub fn parked() -> Result<Vec<Row>> {
    const THREADS: u32 = 10_000;
    const SHORT: u32 = 100;
    /// The start with so many threads varies by some 25 M instructions.
    const LONG: u32 = 4100;
    /// Enough with few threads.
    const MIDDLE: u32 = 600;
    let figures = count_instructions(&format!(
        r#"
        measure() {{
            warm sample -n {SHORT}
            cost $1.short sample -n {SHORT}
            cost $1.long sample -n $2
            echo "$1.walk $(sysctl -n debug.sample_bench.walk_ns)"
        }}
        measure few {MIDDLE}
        park {THREADS}
        measure many {LONG}
        longest
        "#
    ))?;
    let round =
        |name, rounds| figures.growth(name, "cost").map(|it| it / f64::from(rounds - SHORT));
    let many = round("many", LONG)?;
    let ours = (many - round("few", MIDDLE)?) / f64::from(THREADS);
    let bare = (figures.get("many.walk")? - figures.get("few.walk")?) / f64::from(THREADS);
    let row = Row::new("A parked thread, each round, among 10,000", Unit::Instructions, ours);
    let row = row.beside("a bare list walk", bare).target_in_units(12.0);
    let all = Row::new("10,000 threads at 100 Hz, all told", Unit::Percent, many / 1e5);
    Ok([row, all.target(1.5)]
        .into_iter()
        .chain(figures.longest("10,000 threads in one process")?)
        .collect())
}

pub fn look() -> Result<Vec<Row>> {
    let figures = count_instructions(
        "
        warm procstat -kk $$
        park 1000
        warm sample -n 1 -S
        cost ours sample -n 1 -S
        cost procstat procstat -kk -a
        ",
    )?;
    let row = Row::new(
        "One look at 1,000 threads, with symbols",
        Unit::Instructions,
        figures.get("ours.cost")?,
    );
    Ok(vec![
        row.beside("`procstat -kk -a`", figures.get("procstat.cost")?)
            .target(1.0 / 20.0)
            .goal(1.0 / 100.0),
    ])
}

pub fn scaling() -> Result<Vec<Row>> {
    let figures = count_instructions(
        r#"
        park 1000 5
        warm sample record -o capture -n 1
        usage base sample record -o capture -n 6000
        usage duration sample record -o capture -n 60000
        unpark
        park 10000 5
        usage threads sample record -o capture -n 6000
        "#,
    )?;
    let base = "1,000 threads for 60 s";
    let mut rows = vec![
        Row::new(format!("The largest process: {base}"), Unit::Bytes, figures.get("base.memory")?)
            .target(1e8),
    ];
    for (name, work) in [("threads", "10 times the threads"), ("duration", "10 times as long")] {
        for (measure, what, unit) in [
            ("memory", "The largest process", Unit::Bytes),
            ("time", "The CPU time", Unit::Instructions),
        ] {
            let row = Row::new(
                format!("{what}: {work}"),
                unit,
                figures.get(&format!("{name}.{measure}"))?,
            );
            rows.push(row.beside(base, figures.get(&format!("base.{measure}"))?).target(10.0));
        }
    }
    Ok(rows)
}
