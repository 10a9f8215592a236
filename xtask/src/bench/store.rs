//! What a store costs a quiet FreeBSD server, at its default rate.

use anyhow::Result;

use super::freebsd::count_instructions;
use super::{Row, Unit};

/// Each of 1,000 threads wakes every 5 s, and ten short processes start each second.
const SCRIPT: &str = r#"
park 1000 5
while :; do /usr/bin/true; sleep 0.2; done >/dev/null 2>&1 &
load=$!
warm sample record --dir warm --duration 1
for length in short:2 long:22; do
    cost idle.${length%:*} sleep ${length#*:}
    cost ours.${length%:*} sample record --dir cost --duration ${length#*:}
done
for length in short:120 long:1200; do
    name=${length%:*} seconds=${length#*:}
    sample record --dir $name --duration $seconds &
    sleep $((seconds - 2))
    ps -o rss= -p $!,$(pgrep -d, -P $!) | awk -v name=$name \
        '{ all += $1 } END { print name ".resident", all * 1024 }'
    echo $name.recorder $(($(ps -o rss= -p $!) * 1024))
    wait $!
done
echo stored $(cat long/*.sample | wc -c)
kill $load
"#;

pub fn measure() -> Result<Vec<Row>> {
    let figures = count_instructions(SCRIPT)?;
    let instructions = figures.growth("ours", "cost")? - figures.growth("idle", "cost")?;
    let [short, long] = ["short", "long"].map(|it| figures.get(&format!("{it}.resident")));
    let (short, long) = (short?, long?);
    Ok(vec![
        Row::new("A store: its share of one CPU", Unit::Percent, 100.0 * instructions / 20e9)
            .target(0.5),
        Row::new("A store: resident, all its processes added up", Unit::Bytes, long).target(60e6),
        Row::new(
            "A store: resident, the recorder alone",
            Unit::Bytes,
            figures.get("long.recorder")?,
        ),
        Row::new("A store: resident after 20 min", Unit::Bytes, long)
            .beside("after 2 min", short)
            .target(1.2),
        Row::new("A store: a day", Unit::Bytes, figures.get("stored")? * 86_400.0 / 1200.0)
            .target(100e6),
    ])
}
