//! Where the time on CPU went.

use crate::{
    Selection,
    functions::{FunctionId, Functions},
};
use rustc_hash::FxHashMap;
use sample_profile::{CpuMode, Jail, ProcessId, StackId};
use std::{cmp::Reverse, collections::BTreeMap};

/// Samples by what the CPU was doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shares {
    pub user: u64,
    pub system: u64,
    pub interrupt: u64,
    pub idle: u64,
    /// What the shares are of: the timer's slots. The rest went to threads outside the
    /// selection, or was lost.
    pub slots: u64,
}

/// A function's samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FunctionCount {
    pub function: FunctionId,
    /// Those in which it is the innermost.
    pub own: u64,
    /// Those in which it appears, once or more.
    pub total: u64,
}

/// The heaviest path of functions in one process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeaviestStack {
    pub process: ProcessId,
    /// Root first.
    pub path: Vec<FunctionId>,
    pub count: u64,
}

/// All but `cpus` and `jails` leave out idle CPUs.
#[derive(Debug)]
pub struct CpuUse<'p> {
    /// By CPU id.
    pub cpus: Vec<(u32, Shares)>,
    /// The host (`None`) first; the shares are of all CPUs. Empty if no jail ran.
    pub jails: Vec<(Option<&'p Jail>, Shares)>,
    /// The samples on a CPU that was not idle.
    pub busy: u64,
    /// Busiest first.
    pub processes: Vec<(ProcessId, u64)>,
    pub heaviest: Option<HeaviestStack>,
    /// By falling `own`, without markers.
    pub functions: Vec<FunctionCount>,
}

impl Shares {
    pub fn sampled(&self) -> u64 {
        self.user + self.system + self.interrupt + self.idle
    }

    fn add(&mut self, mode: CpuMode) {
        *match mode {
            CpuMode::User => &mut self.user,
            CpuMode::Interrupt => &mut self.interrupt,
            CpuMode::Idle => &mut self.idle,
            _ => &mut self.system,
        } += 1;
    }
}

impl<'p> CpuUse<'p> {
    pub fn new(selection: &Selection<'p>, functions: &Functions<'_>) -> Self {
        let mut stacks = FxHashMap::<(ProcessId, StackId), u64>::default();
        let mut processes = BTreeMap::<ProcessId, u64>::new();
        for entry in &selection.entries {
            if entry.activity.is_busy() {
                let process = selection.profile.threads[entry.thread].process;
                *stacks.entry((process, entry.stack)).or_default() += entry.count;
                *processes.entry(process).or_default() += entry.count;
            }
        }
        let mut processes = Vec::from_iter(processes);
        processes.sort_by_key(|&(_, count)| Reverse(count));
        let cpus = cpu_shares(selection);
        let slots = cpus.iter().fold(0u64, |sum, (_, shares)| sum.saturating_add(shares.slots));
        let (counts, heaviest) = count_functions(functions, &stacks);
        Self {
            cpus,
            jails: jail_shares(selection, slots),
            busy: stacks.values().sum(),
            processes,
            heaviest,
            functions: counts,
        }
    }
}

fn cpu_shares(selection: &Selection<'_>) -> Vec<(u32, Shares)> {
    let run = &selection.profile.run;
    let mut cpus = BTreeMap::<u32, Shares>::new();
    if run.probes.get(usize::from(selection.probe)).is_none_or(|probe| probe.every_cpu) {
        cpus.extend(run.cpus.iter().map(|&cpu| (cpu, Shares::default())));
    }
    for sample in selection.samples() {
        cpus.entry(sample.cpu).or_default().add(sample.mode);
    }
    let slots = selection.duration_ns() / selection.sample_ns;
    let fill = |shares: Shares| Shares { slots: slots.max(shares.sampled()), ..shares };
    cpus.into_iter().map(|(cpu, shares)| (cpu, fill(shares))).collect()
}

fn jail_shares<'p>(selection: &Selection<'p>, slots: u64) -> Vec<(Option<&'p Jail>, Shares)> {
    let profile = selection.profile;
    if selection.processes().all(|(process, _)| process.jail.is_none()) {
        return Vec::new();
    }
    let jails = selection.processes().map(|(process, _)| process.jail.as_ref());
    let mut jails: BTreeMap<_, _> =
        jails.map(|jail| (jail, Shares { slots, ..Shares::default() })).collect();
    for sample in selection.samples() {
        jails.entry(profile.process_of(sample.thread).jail.as_ref()).or_default().add(sample.mode);
    }
    jails.into_iter().collect()
}

fn count_functions(
    functions: &Functions<'_>,
    stacks: &FxHashMap<(ProcessId, StackId), u64>,
) -> (Vec<FunctionCount>, Option<HeaviestStack>) {
    let ids = (0..).map(FunctionId).take(functions.rows().len());
    let mut counts: Vec<_> =
        ids.map(|function| FunctionCount { function, own: 0, total: 0 }).collect();
    let mut last_stack = vec![usize::MAX; counts.len()];
    // Paths go by a 64-bit hash, so that only the heaviest is ever stored.
    let mut paths = FxHashMap::<(ProcessId, u64), (u64, StackId)>::default();
    let mut path = Vec::new();
    for (number, (&(process, stack), &count)) in stacks.iter().enumerate() {
        functions.of_stack(stack, &mut path);
        for function in &path {
            if std::mem::replace(&mut last_stack[function.index()], number) != number {
                counts[function.index()].total += count;
            }
        }
        counts[path[path.len() - 1].index()].own += count;
        let hash = std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, &path);
        let (sum, first) = paths.entry((process, hash)).or_insert((0, stack));
        (*sum, *first) = (*sum + count, stack.min(*first));
    }
    counts.retain(|count| count.total > 0 && !count.function.is_marker());
    counts.sort_by_key(|count| Reverse((count.own, count.total)));
    let heaviest = paths
        .into_iter()
        .max_by_key(|&((process, _), (count, stack))| (count, Reverse((process, stack))));
    let heaviest = heaviest.map(|((process, _), (count, stack))| {
        functions.of_stack(stack, &mut path);
        HeaviestStack { process, path, count }
    });
    (counts, heaviest)
}
