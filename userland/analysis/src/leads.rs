//! Where to look for the cause of one wait: at its owners, its peers or its waker.

use crate::{
    descriptors::{Expected, awaited, expected, far_end, is_poll},
    kinds::{is_hand_off, is_io, owned_blocker, resource_of},
};
use sample_profile::{Owner, Resource, Wait, WaitState, Waker};

/// How a cause stands to the thread that waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Relation {
    /// It holds the lock.
    Holder,
    /// It is the other end of the pipe or socket, the child, the joined thread, or the pool's
    /// sync thread.
    Peer,
    /// It ended the wait.
    Waker,
}

/// A cause that is no thread of this machine.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Outside {
    /// The wait's time ran out.
    Timeout,
    /// A device or the network interrupted.
    Interrupt,
    /// The other end of a connection, by its address.
    Remote(String),
}

/// What all waits for one lock have in common: its kind and its address.
pub(crate) type Lock = (Option<Resource>, u64);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lead {
    /// Any of these could end the wait.
    Suspects {
        relation: Relation,
        suspects: Vec<Owner>,
        lock: Option<Lock>,
    },
    Outside(Outside),
}

impl Relation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Holder => "holder",
            Self::Peer => "peer",
            Self::Waker => "waker",
        }
    }
}

impl Lead {
    /// An owner or a peer comes before the waker, which only tells which of its threads it was.
    pub fn of(wait: &Wait, waker: Option<Waker>) -> Option<Self> {
        if is_io(wait) || !matches!(wait.state, WaitState::Sleeping | WaitState::Blocked) {
            return None;
        }
        let (relation, mut suspects) = suspects(wait);
        let lead = |relation, suspects| Self::Suspects { relation, suspects, lock: lock_of(wait) };
        if let Some(Waker::Thread { pid, tid }) = waker {
            let known = suspects.iter().find(|suspect| suspect.pid == pid);
            let name = known.map(|known| known.name.clone()).unwrap_or_default();
            let thread = vec![Owner { pid, tid: Some(tid), name }];
            // A server that awaits its upstream is also woken by its clients, who are not at fault.
            let may_be_bystander = is_poll(wait) && expected(wait) == Some(Expected::Reply);
            let is_owned = wait.blocker.is_some() && !suspects.is_empty();
            match known {
                Some(_) if resource_of(wait) == Some(Resource::Child) => {}
                Some(known) if known.tid.is_none() => suspects = thread,
                None if !is_owned && !may_be_bystander => {
                    return Some(lead(Relation::Waker, thread));
                }
                _ => {}
            }
        }
        if !suspects.is_empty() {
            return Some(lead(relation, suspects));
        }
        let asked = awaited(wait).next().filter(|_| expected(wait) != Some(Expected::Request));
        Some(Self::Outside(match (asked, waker) {
            // A timeout is not why a reply is late.
            (Some(asked), _) => Outside::Remote(far_end(asked)?.into()),
            (None, Some(Waker::Timer)) => Outside::Timeout,
            (None, Some(Waker::Interrupt)) => Outside::Interrupt,
            (None, _) => return None,
        }))
    }
}

fn suspects(wait: &Wait) -> (Relation, Vec<Owner>) {
    if let Some(blocker) = owned_blocker(wait).filter(|blocker| !blocker.owners.is_empty()) {
        let is_pool = matches!(blocker.resource, Resource::PoolSync | Resource::WriteThrottle);
        let relation = if is_pool || is_hand_off(wait) { Relation::Peer } else { Relation::Holder };
        return (relation, blocker.owners.clone());
    }
    let mut peers = Vec::from_iter(awaited(wait).flat_map(|member| &member.peers).cloned());
    peers.sort_by_key(|peer| (peer.pid, peer.tid));
    peers.dedup();
    (Relation::Peer, peers)
}

pub(crate) fn lock_of(wait: &Wait) -> Option<Lock> {
    let address = match &wait.blocker {
        _ if !wait.descriptors.is_empty() && resource_of(wait) != Some(Resource::FileLock) => 0,
        Some(blocker) if blocker.resource == Resource::Pipe => 0,
        Some(blocker) => blocker.address,
        None => wait.channel,
    };
    // On Linux a mutex that is between owners has no blocker.
    let kind = resource_of(wait).filter(|&kind| kind != Resource::PthreadMutex);
    (address != 0).then_some((kind, address))
}
