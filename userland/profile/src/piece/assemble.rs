//! Pieces to segments, with every reference checked. `make` is its mirror.

use super::contents::*;
use crate::{
    Call, CpuMode, Frame, Function, Id, Jail, Location, MAX_DEPTH, MAX_INLINE_DEPTH, MAX_MAPPINGS,
    Mapping, Process, ProcessId, Profile, Sample, SourceLine, Span, Stack, Thread, ThreadId,
    Truncation, Waker,
    table::{Result, narrow},
};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, btree_map::Entry};

/// Puts segments together from their pieces.
#[derive(Clone, Debug, Default)]
pub struct Assembler {
    drafts: BTreeMap<u32, Draft>,
}

#[derive(Clone, Debug, Default)]
struct Draft {
    profile: Profile,
    /// The number of frames in each call's chain.
    depths: Vec<u16>,
    open: FxHashMap<ThreadId, Span>,
}

impl Assembler {
    /// Takes in a piece, and gives its segment if that is now complete. The error says what is
    /// wrong with a piece from a damaged file.
    pub fn add(&mut self, piece: &Piece) -> Result<Option<Profile>> {
        let draft = match (self.drafts.entry(piece.segment), &piece.run) {
            (Entry::Occupied(entry), None) => entry.into_mut(),
            (Entry::Vacant(entry), Some(run)) if piece.checkpoint.is_some() => {
                if run.interval_ns == 0 || run.probes.iter().any(|probe| probe.interval_ns == 0) {
                    return Err("an interval is zero");
                }
                let profile = Profile { run: run.clone(), ..Profile::default() };
                entry.insert(Draft { profile, ..Draft::default() })
            }
            _ => return Err("the pieces are out of order"),
        };
        draft.code(piece)?;
        draft.tasks(piece)?;
        draft.activity(piece)?;
        Ok(piece.is_last.then(|| self.drafts.remove(&piece.segment)).flatten().map(Draft::finish))
    }

    /// The first segment that is not complete, without its open waits.
    pub(crate) fn oldest(&self) -> Option<&Profile> {
        self.drafts.values().next().map(|draft| &draft.profile)
    }

    /// The segments that are not complete, as far as they go, with their numbers and in order.
    pub fn unfinished(self) -> impl Iterator<Item = (u32, Profile)> {
        self.drafts.into_iter().map(|(number, draft)| (number, draft.finish()))
    }
}

impl Piece {
    fn word(&self, number: u64) -> Result<Option<&str>> {
        let word = |index| self.words.get(index as usize).ok_or("a word is missing");
        Ok(number.checked_sub(1).map(word).transpose()?.map(|word| &**word))
    }

    fn text(&self, number: u64) -> Result<String> {
        Ok(self.word(number)?.unwrap_or_default().to_owned())
    }

    fn case<T: Copy>(
        &self,
        number: u64,
        all: &[T],
        name: fn(T) -> &'static str,
    ) -> Result<Option<T>> {
        let case = |word| all.iter().copied().find(|&case| name(case) == word);
        let unknown = "a field has a value that only a later release knows";
        self.word(number)?.map(|word| case(word).ok_or(unknown)).transpose()
    }
}

impl Draft {
    fn code(&mut self, piece: &Piece) -> Result<()> {
        let Profile { names, images, locations, frames, calls, stacks, .. } = &mut self.profile;
        for name in &piece.names {
            names.add(name.clone())?;
        }
        for (number, image) in &piece.images {
            images.set(*number, image.clone())?;
        }
        for [offset, image, is_return, is_kernel, signal] in piece.tables.rows(&LOCATIONS) {
            locations.add(Location {
                is_return: is_return != 0,
                is_kernel: is_kernel != 0,
                is_signal_frame: signal != 0,
                ..Location::new(images.optional_id(image)?, offset)
            })?;
        }
        let mut lines = piece.tables.rows(&LINES);
        for [location, kind, name, start, depth] in piece.tables.rows(&NAMINGS) {
            let id = locations.id(location)?;
            let location = &mut locations[id];
            let offset = location.offset.wrapping_sub(start);
            location.function = match kind {
                1 => Function::Unnamed { start },
                2 => Function::Named { name: names.id(name)?, offset },
                _ => Function::Unknown,
            };
            if depth > lines.len().min(MAX_INLINE_DEPTH) as u64 {
                return Err("an inline chain is too long");
            }
            let chain = lines.by_ref().take(depth as usize).map(|[line, function, file]| {
                let (function, file) = (names.optional_id(function)?, names.optional_id(file)?);
                Ok(SourceLine { function, file, line: narrow(line)? })
            });
            location.source = chain.collect::<Result<_>>()?;
            location.source.reverse();
        }
        for [location, bias] in piece.tables.rows(&FRAMES) {
            let location = locations.id(location)?;
            frames
                .add(Frame { address: locations[location].offset.wrapping_add(bias), location })?;
        }
        for [frame, back] in piece.tables.rows(&CALLS) {
            let caller = calls.optional_id((calls.len() as u64 + 1).wrapping_sub(back))?;
            let depth = caller.map_or(0, |caller| self.depths[caller.index()]) + 1;
            if usize::from(depth) > MAX_DEPTH {
                return Err("a stack is too deep");
            }
            calls.add(Call { caller, frame: frames.id(frame)? })?;
            self.depths.push(depth);
        }
        for [user, kernel, truncation, kernel_truncated] in piece.tables.rows(&STACKS) {
            stacks.add(Stack {
                user: calls.optional_id(user)?,
                kernel: calls.optional_id(kernel)?,
                truncation: piece.case(truncation, Truncation::ALL, Truncation::name)?,
                kernel_truncated: kernel_truncated != 0,
            })?;
        }
        Ok(())
    }

    fn tasks(&mut self, piece: &Piece) -> Result<()> {
        let Profile { images, processes, threads, .. } = &mut self.profile;
        for row in piece.tables.rows(&PROCESSES) {
            let [.., lasted, command, followed] = row;
            let [row, serial, pid, parent, name, path, jail, jail_name, kernel, start_ns, ..] = row;
            let jail = narrow(jail)?;
            let known = processes.id(row).map(|id| std::mem::take(&mut processes[id].mappings));
            let process = Process {
                pid: narrow(pid)?,
                parent: narrow(parent)?,
                name: piece.text(name)?,
                path: piece.word(path)?.map(str::to_owned),
                jail: piece.word(jail_name)?.map(|name| Jail { id: jail, name: name.to_owned() }),
                command: piece.word(command)?.map(str::to_owned),
                is_followed: followed != 0,
                is_kernel: kernel != 0,
                start_ns,
                end_ns: lasted.checked_sub(1).map(|lasted| start_ns.saturating_add(lasted)),
                mappings: known.unwrap_or_default(),
                serial,
            };
            processes.set(row, process)?;
        }
        for [process, start, length, offset, image] in piece.tables.rows(&MAPPINGS) {
            let (id, image, end) =
                (processes.id(process)?, images.id(image)?, start.wrapping_add(length));
            if processes[id].mappings.len() < MAX_MAPPINGS {
                processes[id].mappings.push(Mapping { start, end, offset, image });
            }
        }
        for [row, process, tid, name] in piece.tables.rows(&THREADS) {
            let (process, tid) = (processes.id(process)?, narrow(tid)?);
            threads.set(row, Thread { process, tid, name: piece.text(name)? })?;
        }
        Ok(())
    }

    fn activity(&mut self, piece: &Piece) -> Result<()> {
        let Profile { threads, stacks, waits, samples, spans, .. } = &mut self.profile;
        for wait in &piece.waits {
            waits.add(wait.clone())?;
        }
        for [time_ns, thread, stack, probe, cpu, mode, lateness, spin] in
            piece.tables.rows(&SAMPLES)
        {
            samples.push(Sample {
                time_ns,
                thread: threads.id(thread)?,
                stack: stacks.id(stack)?,
                probe: narrow(probe)?,
                cpu: narrow(cpu)?,
                mode: piece.case(mode, CpuMode::ALL, CpuMode::name)?.unwrap_or(CpuMode::User),
                lateness_ns: lateness.checked_sub(1).map(narrow).transpose()?,
                spin: waits.optional_id(spin)?,
            });
        }
        for row in piece.tables.rows(&SPANS) {
            let [thread, stack, wait, first_round, rounds, since, known, waker, pid, tid] = row;
            let thread = threads.id(thread)?;
            let mut span = match (stack, self.open.remove(&thread)) {
                (0, Some(open)) => open,
                _ => Span {
                    thread,
                    stack: stacks.id(stack)?,
                    wait: waits.id(wait)?,
                    first_round,
                    end_round: 0,
                    since_ns: since.cast_signed(),
                    since_is_known: known != 0,
                    waker: None,
                },
            };
            span.end_round = span.first_round.saturating_add(rounds.wrapping_sub(1));
            span.waker = match waker {
                1 => Some(Waker::Timer),
                2 => Some(Waker::Interrupt),
                3 => Some(Waker::Thread { pid: narrow(pid)?, tid: narrow(tid)? }),
                _ => None,
            };
            if rounds == 0 {
                self.open.insert(thread, span);
            } else {
                spans.push(span);
            }
        }
        piece.notices.iter().for_each(|line| self.profile.notice(line));
        piece.checkpoint.clone().map_or(Ok(()), |checkpoint| self.profile.reach(checkpoint))
    }

    fn finish(mut self) -> Profile {
        for id in (0..self.profile.processes.len()).map(ProcessId::from_index) {
            self.profile.processes[id].mappings.sort_unstable();
        }
        self.profile.close(self.open.into_values());
        self.profile
    }
}
