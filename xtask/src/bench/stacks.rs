//! How much of a known user stack each tool names, in an amd64 guest.

use anyhow::Result;

use super::guest::Figures;
use super::{Row, Unit};
use crate::guest::Machine;

/// Each tool watches `$target` for 2 s. The program is in `outer`, `middle`, `inner` and a leaf.
const SCRIPT: &str = r#"
kldload dtraceall
watch_sample() { sample -n 200 -S -p $target; }
watch_DTrace() {
    dtrace -q -x nolibs -n "profile-97 /pid == $target/ { @[ustack()] = count(); } tick-2s { exit(0); }"
}
watch_pmcstat() { pmcstat -S CLOCK.HARD -n 1 -O log -l 2 && pmcstat -R log -z 32 -G graph && cat graph; }
tools="sample DTrace"
if which pmcstat >/dev/null && kldload hwpmc; then tools="$tools pmcstat"; fi
scene() {
    name=$1 program=$2 mode=$3 leaf=$4 lifetime=$5
    for tool in $tools; do
        $SAMPLE_FIXTURES/$program $mode >/dev/null &
        target=$!
        sleep 0.3
        [ -z "$lifetime" ] || (sleep $lifetime; kill $target) &
        watch_$tool >report 2>errors || { cat errors >&2; exit 1; }
        [ -n "$lifetime" ] || kill $target
        wait
        missed=0
        for function in outer middle inner $leaf; do
            grep -qw $function report || missed=$((missed + 1))
        done
        echo "$name.$tool $missed"
    done
}
scene plain chain-fp spin spin
scene frameless chain spin spin
scene asleep chain-fp sleep doze
scene exited chain-fp spin spin 1.7
"#;

const SCENES: [(&str, &str); 4] = [
    ("plain", "running, with frame pointers"),
    ("frameless", "running, without frame pointers"),
    ("asleep", "asleep"),
    ("exited", "gone before the report"),
];

pub fn measure() -> Result<Vec<Row>> {
    // On the guest's own clock, a busy host cannot keep a tool from starting in time.
    let figures = Figures::measure(Machine::COUNTING, SCRIPT)?;
    let mut rows = Vec::new();
    for peer in ["DTrace", "pmcstat"] {
        // A peer that names nothing in the easiest case is not set up right.
        if !figures.get(&format!("plain.{peer}")).is_ok_and(|missed| missed < 4.0) {
            eprintln!("NOT MEASURED {peer}: the sets lack it, or it does not work in this guest");
            continue;
        }
        for (scene, state) in SCENES {
            let work = format!("Functions missed, of 4, in a program {state}");
            let row = Row::new(work, Unit::Count, figures.get(&format!("{scene}.sample"))?);
            rows.push(row.beside(peer, figures.get(&format!("{scene}.{peer}"))?));
        }
    }
    Ok(rows)
}
