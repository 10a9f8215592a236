//! Each kind of row as bytes. `decode` is its mirror. Changing either changes the format.

use super::wire::{Encoder, row};
use crate::{
    Call, Frame, Function, Image, ImageId, Location, NameId, Process, Profile, Run, Sample, Span,
    Stack, Thread, Wait,
};
use rustc_hash::FxHashMap;

/// An [`Encoder`] for the rows of one section.
#[derive(Debug, Default)]
pub(super) struct Rows {
    pub out: Encoder,
    /// The address less the offset, in the last frame of each image.
    biases: FxHashMap<Option<ImageId>, u64>,
    /// The name and start of the last named function.
    function: Option<(NameId, u64)>,
}

impl Rows {
    pub fn run(&mut self, run: &Run) {
        let out = &mut self.out;
        [&run.os, &run.host, &run.release, &run.machine]
            .into_iter()
            .for_each(|text| out.string(text));
        out.list(&run.cpus, |out, &cpu| out.number(cpu));
        out.number(run.started_unix_ns);
        out.number(run.interval_ns);
        out.list(&run.probes, |out, probe| {
            out.string(&probe.name);
            out.number(probe.interval_ns);
            out.flags([probe.every_cpu]);
        });
        out.number(run.stack_bytes);
        out.flags([run.whole_system]);
    }

    pub fn image(&mut self, image: &Image) {
        self.out.string(&image.path);
        self.out.blob(&image.build_id);
        self.out.delta(0, image.serial);
    }

    pub fn location(&mut self, location: &Location) {
        let out = &mut self.out;
        out.flags([location.is_return, location.is_kernel, location.is_signal_frame]);
        out.number(row(location.image));
        out.delta(0, location.offset);
        self.naming(location);
    }

    pub fn naming(&mut self, location: &Location) {
        let out = &mut self.out;
        match location.function {
            Function::Unknown => out.number(0u8),
            Function::Unnamed { start } => {
                out.number(1u8);
                out.difference(start, location.offset);
            }
            Function::Named { name, offset } => {
                let function = Some((name, location.offset.wrapping_sub(offset)));
                if std::mem::replace(&mut self.function, function) == function {
                    out.number(3u8);
                } else {
                    out.number(2u8);
                    out.reference(1, 1, row(Some(name)));
                    out.number(offset);
                }
            }
        }
        out.number(location.source.len() as u64);
        for source in location.source.iter().rev() {
            out.reference(1, 1, row(source.function));
            out.reference(2, 1, row(source.file));
            out.number(source.line);
        }
    }

    pub fn frame(&mut self, profile: &Profile, frame: &Frame) {
        let location = &profile.locations[frame.location];
        let bias = frame.address.wrapping_sub(location.offset);
        self.out.delta(0, row(Some(frame.location)));
        self.out.difference(bias, self.biases.insert(location.image, bias).unwrap_or(0));
    }

    /// `own` is the call's own row number.
    pub fn call(&mut self, own: u64, call: &Call) {
        self.out.number(own - row(call.caller));
        self.out.delta(0, row(Some(call.frame)));
    }

    pub fn stack(&mut self, stack: &Stack) {
        self.out.delta(0, row(stack.user));
        self.out.number(row(stack.kernel));
        self.out.option(&stack.truncation, |out, &reason| out.number(reason as u8));
        self.out.flags([stack.kernel_truncated]);
    }

    pub fn process(&mut self, process: &Process) {
        let out = &mut self.out;
        out.delta(0, process.pid.into());
        out.delta(1, process.parent.into());
        out.string(&process.name);
        out.option(&process.path, |out, path| out.string(path));
        out.option(&process.jail, |out, jail| {
            out.number(jail.id);
            out.string(&jail.name);
        });
        out.flags([process.is_kernel]);
        out.delta(2, process.start_ns);
        out.option(&process.end_ns, |out, &end| out.difference(end, process.start_ns));
        out.list(&process.mappings, |out, mapping| {
            out.delta(3, mapping.start);
            out.difference(mapping.end, mapping.start);
            out.number(mapping.offset);
            out.number(row(Some(mapping.image)));
        });
    }

    pub fn thread(&mut self, thread: &Thread) {
        self.out.delta(0, row(Some(thread.process)));
        self.out.delta(1, thread.tid.into());
        self.out.string(&thread.name);
    }

    pub fn wait(&mut self, wait: &Wait) {
        let out = &mut self.out;
        out.number(wait.state as u8);
        out.string(&wait.message);
        out.number(wait.channel);
        out.flags([wait.interruptible]);
        out.option(&wait.syscall, |out, name| out.string(name));
        out.option(&wait.mount, |out, path| out.string(path));
        out.option(&wait.blocker, |out, blocker| {
            out.number(blocker.resource as u8);
            out.number(blocker.address);
            out.list(&blocker.owners, |out, owner| {
                out.number(owner.pid);
                out.option(&owner.tid, |out, &tid| out.number(tid));
                out.string(&owner.name);
            });
        });
    }

    pub fn sample(&mut self, sample: &Sample) {
        let out = &mut self.out;
        out.delta(0, sample.time_ns);
        out.delta(1, row(Some(sample.thread)));
        out.reference(2, 2, row(Some(sample.stack)));
        out.number(sample.probe);
        out.number(sample.cpu);
        out.number(sample.mode as u8);
        out.number(sample.lateness_ns.map_or(0, |ns| u64::from(ns) + 1));
    }

    pub fn open_span(&mut self, span: &Span) {
        let out = &mut self.out;
        out.delta(0, row(Some(span.thread)));
        out.reference(1, 1, row(Some(span.stack)));
        out.reference(2, 2, row(Some(span.wait)));
        out.delta(3, span.first_round);
        out.delta(4, span.since_ns.cast_unsigned());
        out.flags([span.since_is_known]);
    }

    pub fn ended_span(&mut self, span: &Span) {
        self.open_span(span);
        self.out.number(span.end_round.saturating_sub(span.first_round));
    }

    pub fn checkpoint(&mut self, profile: &Profile) {
        let (out, counts) = (&mut self.out, &profile.counts);
        let numbers = |out: &mut Encoder, all: &[u64]| all.iter().for_each(|&one| out.number(one));
        let (time, rounds, sweep) = (&profile.time_ns, &profile.rounds, counts.sweep);
        numbers(out, &[time.start, time.end, rounds.start, rounds.end]);
        out.list(&counts.timers, |out, t| {
            numbers(out, &[t.attempted, t.kept, t.other, t.dropped, t.missed])
        });
        numbers(
            out,
            &[sweep.rounds, sweep.missed_rounds, sweep.attempted, sweep.kept, sweep.dropped],
        );
        out.number(counts.dropped_events);
    }
}
