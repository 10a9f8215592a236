//! Bytes as each kind of row, with every reference checked.

use super::values::Decoder;
use crate::{
    Blocker, Call, Counts, CpuMode, Frame, Function, Image, ImageId, Jail, Location,
    MAX_INLINE_DEPTH, Mapping, NameId, Owner, Probe, Process, Profile, Resource, Run, Sample,
    SourceLine, Span, Stack, SweepCounts, Thread, TimerCounts, Truncation, Wait, WaitState,
    profile::Checkpoint,
    table::{Result, narrow},
};
use rustc_hash::FxHashMap;
use std::{num::NonZeroU64, ops::Range};

// The cases by their numbers in the file.
const TRUNCATIONS: [Truncation; 7] = {
    use Truncation::*;
    [StackLimit, Unreadable, NoUnwindInfo, MissingRegister, BadFrame, DepthLimit, NoUserState]
};
const STATES: [WaitState; 5] = {
    use WaitState::*;
    [Runnable, Sleeping, Blocked, Stopped, Idle]
};
const RESOURCES: [Resource; 9] = {
    use Resource::*;
    [Mutex, RwLock, Sx, Lockmgr, PthreadMutex, Join, Child, Pipe, FileLock]
};
const MODES: [CpuMode; 4] = [CpuMode::User, CpuMode::System, CpuMode::Interrupt, CpuMode::Idle];

/// A [`Decoder`] for the rows of one section.
pub(super) struct Rows<'b> {
    pub input: Decoder<'b>,
    biases: FxHashMap<Option<ImageId>, u64>,
    function: Option<(NameId, u64)>,
}

fn interval(input: &mut Decoder<'_>) -> Result<u64> {
    NonZeroU64::new(input.number()?).map(u64::from).ok_or("an interval is zero")
}

impl<'b> Rows<'b> {
    pub fn new(bytes: &'b [u8]) -> Self {
        Self { input: Decoder::new(bytes), biases: FxHashMap::default(), function: None }
    }

    pub fn run(&mut self) -> Result<Run> {
        let input = &mut self.input;
        Ok(Run {
            os: input.string()?,
            host: input.string()?,
            release: input.string()?,
            machine: input.string()?,
            cpus: input.list(Decoder::number)?,
            started_unix_ns: input.number()?,
            interval_ns: interval(input)?,
            probes: input.list(|input| {
                let (name, interval_ns, [every_cpu]) =
                    (input.string()?, interval(input)?, input.flags()?);
                Ok(Probe { name, interval_ns, every_cpu })
            })?,
            stack_bytes: input.number()?,
            whole_system: input.flags::<1>()?[0],
            ..Run::default()
        })
    }

    pub fn image(&mut self) -> Result<Image> {
        let (path, build_id) = (self.input.string()?, self.input.blob()?.to_vec());
        Ok(Image { path, build_id, serial: self.input.delta(0)? })
    }

    pub fn location(&mut self, profile: &Profile) -> Result<Location> {
        let input = &mut self.input;
        let [is_return, is_kernel, is_signal_frame] = input.flags()?;
        let image = profile.images.optional_id(input.number()?)?;
        let mut location = Location::new(image, input.delta(0)?);
        (location.function, location.source) = self.naming(profile, location.offset)?;
        Ok(Location { is_return, is_kernel, is_signal_frame, ..location })
    }

    /// The function and inline chain of the location at `place`.
    pub fn naming(&mut self, profile: &Profile, place: u64) -> Result<(Function, Vec<SourceLine>)> {
        let (input, names) = (&mut self.input, &profile.names);
        let function = match (input.number::<u64>()?, self.function) {
            (0, _) => Function::Unknown,
            (1, _) => Function::Unnamed { start: input.difference(place)? },
            (2, _) => {
                let (name, offset) = (names.id(input.reference(1, 1)?)?, input.number()?);
                self.function = Some((name, place.wrapping_sub(offset)));
                Function::Named { name, offset }
            }
            (3, Some((name, start))) => Function::Named { name, offset: place.wrapping_sub(start) },
            _ => return Err("a function is of an unknown kind"),
        };
        let mut source = input.list(|input| {
            Ok(SourceLine {
                function: names.optional_id(input.reference(1, 1)?)?,
                file: names.optional_id(input.reference(2, 1)?)?,
                line: input.number()?,
            })
        })?;
        source.reverse();
        match source.len() {
            ..=MAX_INLINE_DEPTH => Ok((function, source)),
            _ => Err("an inline chain is too long"),
        }
    }

    pub fn frame(&mut self, profile: &Profile) -> Result<Frame> {
        let location = profile.locations.id(self.input.delta(0)?)?;
        let Location { image, offset, .. } = profile.locations[location];
        let bias = self.biases.entry(image).or_default();
        *bias = self.input.difference(*bias)?;
        Ok(Frame { address: offset.wrapping_add(*bias), location })
    }

    pub fn call(&mut self, profile: &Profile) -> Result<Call> {
        let caller = (profile.calls.len() as u64 + 1).wrapping_sub(self.input.number()?);
        let caller = profile.calls.optional_id(caller)?;
        Ok(Call { caller, frame: profile.frames.id(self.input.delta(0)?)? })
    }

    pub fn stack(&mut self, profile: &Profile) -> Result<Stack> {
        Ok(Stack {
            user: profile.calls.optional_id(self.input.delta(0)?)?,
            kernel: profile.calls.optional_id(self.input.number()?)?,
            truncation: self.input.option(|input| input.case(&TRUNCATIONS))?,
            kernel_truncated: self.input.flags::<1>()?[0],
        })
    }

    pub fn process(&mut self, profile: &Profile) -> Result<Process> {
        let input = &mut self.input;
        let (pid, parent) = (narrow(input.delta(0)?)?, narrow(input.delta(1)?)?);
        let (name, path) = (input.string()?, input.option(Decoder::string)?);
        let jail = input.option(|input| Ok(Jail { id: input.number()?, name: input.string()? }))?;
        let ([is_kernel], start_ns) = (input.flags()?, input.delta(2)?);
        let end_ns = input.option(|input| input.difference(start_ns))?;
        let mappings = input.list(|input| {
            let start = input.delta(3)?;
            let (end, offset) = (input.difference(start)?, input.number()?);
            Ok(Mapping { start, end, offset, image: profile.images.id(input.number()?)? })
        })?;
        Ok(Process {
            pid,
            parent,
            name,
            path,
            jail,
            is_kernel,
            start_ns,
            end_ns,
            mappings,
            ..Process::default()
        })
    }

    pub fn thread(&mut self, profile: &Profile) -> Result<Thread> {
        Ok(Thread {
            process: profile.processes.id(self.input.delta(0)?)?,
            tid: narrow(self.input.delta(1)?)?,
            name: self.input.string()?,
        })
    }

    pub fn wait(&mut self) -> Result<Wait> {
        let owner = |input: &mut Decoder<'_>| {
            Ok(Owner {
                pid: input.number()?,
                tid: input.option(Decoder::number)?,
                name: input.string()?,
            })
        };
        let input = &mut self.input;
        let mut wait = Wait::new(input.case(&STATES)?, input.string()?);
        (wait.channel, [wait.interruptible]) = (input.number()?, input.flags()?);
        wait.syscall = input.option(Decoder::string)?;
        wait.mount = input.option(Decoder::string)?;
        wait.blocker = input.option(|input| {
            let (resource, address) = (input.case(&RESOURCES)?, input.number()?);
            Ok(Blocker { resource, address, owners: input.list(owner)? })
        })?;
        Ok(wait)
    }

    pub fn sample(&mut self, profile: &Profile) -> Result<Sample> {
        let input = &mut self.input;
        Ok(Sample {
            time_ns: input.delta(0)?,
            thread: profile.threads.id(input.delta(1)?)?,
            stack: profile.stacks.id(input.reference(2, 2)?)?,
            probe: input.number()?,
            cpu: input.number()?,
            mode: input.case(&MODES)?,
            lateness_ns: input.number::<u64>()?.checked_sub(1).map(narrow).transpose()?,
            spin: None,
        })
    }

    pub fn open_span(&mut self, profile: &Profile) -> Result<Span> {
        let input = &mut self.input;
        Ok(Span {
            thread: profile.threads.id(input.delta(0)?)?,
            stack: profile.stacks.id(input.reference(1, 1)?)?,
            wait: profile.waits.id(input.reference(2, 2)?)?,
            first_round: input.delta(3)?,
            since_ns: input.delta(4)?.cast_signed(),
            since_is_known: input.flags::<1>()?[0],
            end_round: u64::MAX,
            waker: None,
        })
    }

    pub fn ended_span(&mut self, profile: &Profile) -> Result<Span> {
        let span = self.open_span(profile)?;
        Ok(Span { end_round: span.first_round.saturating_add(self.input.number()?), ..span })
    }

    pub fn checkpoint(&mut self) -> Result<Checkpoint> {
        let input = &mut self.input;
        let time_ns: Range<u64> = input.number()?..input.number()?;
        let rounds: Range<u64> = input.number()?..input.number()?;
        let timers = input.list(|input| {
            let [attempted, kept, other, dropped, missed] = five(input)?;
            Ok(TimerCounts { attempted, kept, other, dropped, missed })
        })?;
        let [due, missed_rounds, attempted, kept, dropped] = five(input)?;
        let sweep = SweepCounts { rounds: due, missed_rounds, attempted, kept, dropped };
        let counts = Counts::new(timers, sweep, input.number()?);
        Ok(Checkpoint { time_ns, rounds, counts, command_ended: false })
    }
}

fn five(input: &mut Decoder<'_>) -> Result<[u64; 5]> {
    Ok([input.number()?, input.number()?, input.number()?, input.number()?, input.number()?])
}
