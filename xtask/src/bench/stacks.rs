//! How much of a known user stack each tool names, in an amd64 guest.

use anyhow::Result;

use super::guest::Figures;
use super::{Row, Unit};
use crate::guest::Machine;

/// Each tool watches `$target` for 3 s. The program is in `outer`, `middle`, `inner` and a leaf.
const SCRIPT: &str = r#"
kldload dtraceall
watch_sample() { sample -n 300 -S -p $target; }
watch_DTrace() {
    dtrace -q -x nolibs -n "profile-97 /pid == $target/ { @[ustack()] = count(); } tick-3s { exit(0); }"
}
watch_pmcstat() { pmcstat -S CLOCK.HARD -n 1 -O log -l 3 && pmcstat -R log -z 32 -G -; }
tools="sample DTrace"
if which pmcstat >/dev/null && kldload hwpmc; then tools="$tools pmcstat"; fi
scene() {
    name=$1 program=$2 mode=$3 leaf=$4 lifetime=$5
    for tool in $tools; do
        $SAMPLE_FIXTURES/$program $mode >/dev/null &
        target=$!
        sleep 1
        (sleep $lifetime; kill $target) &
        watch_$tool >report 2>errors || { cat errors >&2; exit 1; }
        wait
        missed=0
        for function in outer middle inner $leaf; do
            grep -qw $function report || missed=$((missed + 1))
        done
        echo "$name.$tool $missed"
    done
}
scene plain chain-fp spin spin 9
scene frameless chain spin spin 9
scene asleep chain-fp sleep doze 9
scene exited chain-fp spin spin 2.5
"#;

const SCENES: [(&str, &str); 4] = [
    ("plain", "running, with frame pointers"),
    ("frameless", "running, without frame pointers"),
    ("asleep", "asleep"),
    ("exited", "gone before the report"),
];

pub fn measure() -> Result<Vec<Row>> {
    let figures = Figures::measure(Machine::DEFAULT, SCRIPT)?;
    let mut rows = Vec::new();
    for (scene, state) in SCENES {
        let work = format!("Functions missed, of 4, in a program {state}");
        for peer in ["DTrace", "pmcstat"] {
            let row = Row::new(&work, Unit::Count, figures.get(&format!("{scene}.sample"))?);
            match figures.get(&format!("{scene}.{peer}")) {
                Ok(theirs) => rows.push(row.beside(peer, theirs)),
                Err(_) => eprintln!("NOT MEASURED {scene}: the sets have no {peer}"),
            }
        }
    }
    Ok(rows)
}
