//! Small captures that use every kind of row.

use sample_profile::*;
use std::io;

const ROUND_NS: u64 = 100_000_000;

pub fn seeds() -> io::Result<Vec<Vec<u8>>> {
    let version_1 = include_bytes!("../../../userland/profile/tests/fixtures/version-1.sample");
    let mut seeds = vec![version_1.to_vec()];
    for (index, &resource) in Resource::ALL.iter().enumerate() {
        let file = record(resource, index)?;
        seeds.extend([contents(&file)?, file]);
    }
    Ok(seeds)
}

/// Two threads that run and then wait for each other, and a second segment without them.
fn record(resource: Resource, variant: usize) -> io::Result<Vec<u8>> {
    let mut run = Run::new(ROUND_NS);
    (run.host, run.cpus) = ("<host>".into(), vec![0, 1]);
    let probe = Probe { name: "profile-97".into(), interval_ns: 10_309_278, every_cpu: true };
    run.probes.extend((variant % 2 == 1).then_some(probe));
    let mut builder = Builder::new(run);
    let mut writer = Writer::new(Vec::new());
    let mut process = Process::new(7, "app");
    process.jail = Some(Jail { id: 1, name: "www".into() });
    builder.process(1, process);
    let image = builder.image(Image::new("/bin/app", [1, 2, 3]));
    builder.mapping(1, Mapping { start: 0x1000, end: 0x2000, offset: 0, image });

    let name = builder.name("f<T>");
    let functions =
        [Function::Named { name, offset: 4 }, Function::Unnamed { start: 8 }, Function::Unknown];
    let frames = functions.map(|function| {
        let mut location = Location::new(Some(image), 16);
        (location.function, location.is_kernel) = (function, function == Function::Unknown);
        location.source =
            vec![SourceLine { function: Some(name), file: Some(name), line: 3 }; variant % 3];
        let location = builder.location(location);
        builder.frame(0x1010, location)
    });
    let stack =
        builder.stack(&frames[..2], Truncation::ALL.get(variant).copied(), &frames[2..], false);
    for (tid, owner) in [(1, 2), (2, 1)] {
        let thread = builder.thread(1, tid, b"t");
        let (time_ns, mode) = (tid.into(), CpuMode::ALL[variant % CpuMode::ALL.len()]);
        builder.sample(Sample {
            time_ns,
            thread,
            stack,
            probe: 0,
            cpu: 0,
            mode,
            lateness_ns: Some(9),
            spin: None,
        });
        let mut wait = Wait::new(WaitState::ALL[1 + variant % 2], "lock");
        let owners = vec![Owner { pid: 7, tid: Some(owner), name: "app".into() }];
        wait.blocker = Some(Blocker { resource, address: tid.into(), owners });
        (wait.interruptible, wait.mount, wait.syscall) =
            (false, Some("/".into()), Some("read".into()));
        builder.begin_wait(thread, stack, &wait, 1, ROUND_NS, Some(5));
    }
    builder.rounds(10);
    writer.append(&builder.piece())?;

    let timer = TimerCounts { attempted: 9, kept: 2, other: 5, dropped: 1, missed: 1 };
    builder.counts(Counts::new(vec![timer], SweepCounts::default(), 1));
    builder.notice("note");
    builder.end_wait(1, 1, 11 + variant as u64);
    builder.rounds(19);
    builder.process_gone(1, None);
    writer.append(&builder.next_segment())?;
    writer.append(&Namings::new(0).finish())?;
    builder.rounds(25);
    writer.append(&builder.next_segment())?;
    writer.append(&Namings::new(1).finish())?;
    writer.finish()?;
    Ok(std::mem::take(writer.get_mut()))
}

/// The contents of a file's pieces, end to end.
fn contents(file: &[u8]) -> io::Result<Vec<u8>> {
    let (mut rest, mut contents) = (&file[16..], Vec::with_capacity(1 << 20));
    let (mut stream, mut last) = (flate2::Decompress::new(false), None);
    while let Some((header, after)) = rest.split_first_chunk::<16>() {
        let stored;
        (stored, rest) = after.split_at(u32::from_le_bytes(header.as_chunks().0[0]) as usize);
        let (segment, bytes) = stored.split_at(4);
        if last.replace(segment) != Some(segment) {
            stream.reset(false);
        }
        // The last block is the index.
        if !rest.is_empty() {
            stream.decompress_vec(bytes, &mut contents, flate2::FlushDecompress::Sync)?;
        }
    }
    read_pieces(&contents).map_err(io::Error::other)?;
    Ok(contents)
}
