//! Where the causes of a wait end: at code on a CPU, a timer, a device or another machine.

use crate::{
    causes::{Cause, Conduct},
    descriptors::file_of,
    kinds::{is_io, is_timer, is_uninterruptible},
    leads::Outside,
    needs::is_for_lock,
    parts::Part,
    select::Activity,
    sites::Sites,
    sleeps,
    waits::WaitGroup,
};
use sample_profile::WaitState;
use std::cmp::Reverse;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OriginKind {
    Cpu,
    CpuQueue,
    Timer,
    Device,
    Remote,
    Stopped,
    Unknown,
}

/// The last cause of a part of a wait.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub kind: OriginKind,
    pub ns: u64,
    /// The last thread that was seen on the way there.
    pub part: Part,
}

impl OriginKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::CpuQueue => "cpu-queue",
            Self::Timer => "timer",
            Self::Device => "device",
            Self::Remote => "remote",
            Self::Stopped => "stopped",
            Self::Unknown => "unknown",
        }
    }

    /// What a thread's time is owed to, if no other thread is to blame.
    pub fn of(sites: &Sites<'_>, part: Part) -> Self {
        let Activity::Waiting(wait) = part.activity else { return Self::Cpu };
        let wait = &sites.profile.waits[wait];
        let is_storage = is_uninterruptible(wait) && file_of(wait).is_some();
        match wait.state {
            WaitState::Runnable => Self::CpuQueue,
            WaitState::Stopped => Self::Stopped,
            _ if is_for_lock(sites, part.stack, wait) => Self::Unknown,
            _ if is_io(wait) || is_storage || sleeps::is_for_device(sites.profile, part.stack) => {
                Self::Device
            }
            _ if is_timer(wait) => Self::Timer,
            _ => Self::Unknown,
        }
    }
}

impl WaitGroup {
    /// Heaviest first. Their times add up to the group's, but for rounding.
    pub fn origins(&self, sites: &Sites<'_>) -> Vec<Origin> {
        let mut origins = Vec::new();
        let part = Part { activity: Activity::Waiting(self.wait), ..self.parts[0] };
        collect(sites, part, self.ns, &self.causes, &mut origins);
        origins.sort_by_key(|origin| Reverse(origin.ns));
        origins
    }
}

fn collect(sites: &Sites<'_>, part: Part, ns: u64, causes: &[Cause], into: &mut Vec<Origin>) {
    let mut rest = ns;
    for cause in causes {
        let kind = match &cause.conduct {
            Conduct::Unsampled(_) => continue,
            Conduct::Seen { parts, .. } => {
                collect(sites, parts[0], cause.ns, &cause.causes, into);
                None
            }
            Conduct::Outside(Outside::Timeout) => Some(OriginKind::Timer),
            Conduct::Outside(Outside::Interrupt) => Some(OriginKind::Device),
            Conduct::Outside(Outside::Remote(_)) => Some(OriginKind::Remote),
        };
        into.extend(kind.map(|kind| Origin { kind, ns: cause.ns, part }));
        rest = rest.saturating_sub(cause.ns);
    }
    into.extend((rest > 0).then_some(Origin { kind: OriginKind::of(sites, part), ns: rest, part }));
}
