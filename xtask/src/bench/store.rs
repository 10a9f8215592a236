//! What a store costs a quiet FreeBSD server, at its default rate.

use anyhow::Result;

use super::freebsd::count_instructions;
use super::{Row, Unit};

/// Each of 1,000 threads wakes every 5 s, and ten short processes start each second.
const SCRIPT: &str = r#"
anonymous() { vmstat -o | awk '/ (sw|df) *$/ { all += $1 } END { print all }'; }
park 1000 5
while :; do /usr/bin/true; sleep 0.2; done >/dev/null 2>&1 &
load=$!
warm sample record --dir warm --duration 1
for length in short:6 long:46; do
    cost idle.${length%:*} sleep ${length#*:}
    cost ours.${length%:*} sample record --dir cost --duration ${length#*:}
done
before=$(anonymous)
sample record --dir store --duration 610 &
for moment in short:60 long:540; do
    sleep ${moment#*:}
    files=$(procstat -v $! $(pgrep -P $!) | awk '$10 == "vn" && $6 > pages[$11] { pages[$11] = $6 }
        END { for (file in pages) all += pages[file]; print all }')
    echo ${moment%:*}.resident $((($(anonymous) - before + files) * 4096))
done
wait $!
echo stored $(cat store/*.sample | wc -c)
kill $load
"#;

pub fn measure() -> Result<Vec<Row>> {
    let figures = count_instructions(SCRIPT)?;
    let instructions = figures.growth("ours", "cost")? - figures.growth("idle", "cost")?;
    let [short, long] = ["short", "long"].map(|it| figures.get(&format!("{it}.resident")));
    let (short, long) = (short?, long?);
    Ok(vec![
        Row::new("A store: its share of one CPU", Unit::Percent, 100.0 * instructions / 40e9)
            .target(0.5),
        Row::new(
            "A store: resident, with its workers and the files that they map",
            Unit::Bytes,
            long,
        )
        .target(60e6),
        Row::new("A store: resident after 10 min", Unit::Bytes, long)
            .beside("after 1 min", short)
            .target(1.2),
        Row::new("A store: a day", Unit::Bytes, figures.get("stored")? * 86_400.0 / 610.0)
            .target(100e6),
    ])
}
