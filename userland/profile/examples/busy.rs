//! Writes a made-up capture of a busy server, for the benchmark of reading a part of a file.
//!
//!     cargo run --release -p sample-profile --example busy SECONDS >FILE
//!
//! Four CPUs are always busy, and each of 200 threads begins a wait twice a second.

use sample_profile::*;
use std::{collections::HashMap, env, error::Error, io};

const ROUND_NS: u64 = 10_000_000;
const THREADS: u64 = 200;

/// One of 4,096 stacks of 13 frames. `known` has those of the segment.
fn stack(builder: &mut Builder, known: &mut HashMap<u64, StackId>, random: u64) -> StackId {
    *known.entry(random % 4096).or_insert_with(|| new_stack(builder, random))
}

fn new_stack(builder: &mut Builder, random: u64) -> StackId {
    let image = Some(builder.image(Image::new("/usr/local/bin/server", [7; 20])));
    let frames = Vec::from_iter((0..=12).map(|depth| {
        let offset = 64 * ((random % 4096 + 4096) >> depth);
        let function = Function::Named {
            name: builder.name(&format!("f{}", offset / 512)),
            offset: offset % 512,
        };
        let location = builder.location(Location { function, ..Location::new(image, offset) });
        builder.frame(0x20_0000 + offset, location)
    }));
    builder.stack(&frames, None, &[], false)
}

fn main() -> Result<(), Box<dyn Error>> {
    let seconds: u64 = env::args().nth(1).ok_or("usage: busy SECONDS")?.parse()?;
    let mut builder = Builder::new(Run { cpus: vec![0, 1, 2, 3], ..Run::new(ROUND_NS) });
    let mut writer = Writer::new(io::stdout().lock());
    builder.process(1, Process::new(812, "server"));
    let (wait, mut state) = (Wait::new(WaitState::Sleeping, "kqread"), 1u64);
    let mut known = HashMap::new();
    let mut random = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        state >> 33
    };
    for round in 0..100 * seconds {
        for cpu in 0..4 {
            let time_ns = round * ROUND_NS + random() % ROUND_NS;
            let (thread, busy) = (
                builder.thread(1, 1000 + cpu, b"worker"),
                stack(&mut builder, &mut known, random()),
            );
            let (mode, lateness_ns) = (CpuMode::User, None);
            builder.sample(Sample {
                time_ns,
                thread,
                stack: busy,
                probe: 0,
                cpu,
                mode,
                lateness_ns,
                spin: None,
            });
            let thread = builder.thread(1, (random() % THREADS) as u32, b"waiter");
            let waiting = stack(&mut builder, &mut known, random() % 16);
            builder.begin_wait(thread, waiting, &wait, round, time_ns, Some(0));
        }
        builder.rounds(round + 1);
        if (round + 1).is_multiple_of(100) {
            if builder.is_ripe() || round + 1 == 100 * seconds {
                known.clear();
                let last = Namings::new(builder.segment()).finish();
                [builder.next_segment(), last].iter().try_for_each(|piece| writer.append(piece))?;
            } else {
                writer.append(&builder.piece())?;
            }
        }
    }
    Ok(writer.finish()?)
}
