//! Follows the kernel's pointers from outside, with no lock. What is read can be stale or
//! another's, so each caller checks it.

use super::{
    lookups::Identity,
    lookups::{Definitions, KernelPart, Lookups},
};
use crate::ProcessMemory;
use sample_abi::{self as abi, until_nul};
use std::{fmt, rc::Rc};
use zerocopy::{FromBytes, IntoBytes};

fn read<T: FromBytes + IntoBytes>(lookups: &dyn Lookups, address: u64) -> Option<T> {
    let mut value = T::new_zeroed();
    lookups.read_kernel(address, value.as_mut_bytes())?;
    Some(value)
}

/// Whether a thread has slept from its record until now, so that what it sleeps on has been alive.
pub fn is_still_waiting(lookups: &dyn Lookups, wait: &abi::Wait) -> bool {
    read(lookups, wait.channel_at) == Some(wait.channel)
        && read(lookups, wait.switches_at) == Some(wait.switches)
}

/// The kernel's memory, by the names of members such as `"spa.spa_name"`.
pub struct Peek<'a> {
    pub lookups: &'a dyn Lookups,
    definitions: Rc<Definitions>,
}

impl<'a> Peek<'a> {
    pub fn new(lookups: &'a mut dyn Lookups, part: KernelPart) -> Self {
        Self { definitions: lookups.definitions(part), lookups }
    }

    /// A member's offset, or a variable's address.
    pub fn place_of(&self, name: &str) -> Option<u64> {
        self.definitions.get(name).copied()
    }

    pub fn address_of(&self, base: u64, member: &str) -> Option<u64> {
        base.checked_add(self.place_of(member)?)
    }

    /// The structure whose `member` is at `address`.
    pub fn container(&self, address: u64, member: &str) -> Option<u64> {
        address.checked_sub(self.place_of(member)?)
    }

    pub fn at<T: FromBytes + IntoBytes>(&self, address: u64) -> Option<T> {
        read(self.lookups, address)
    }

    pub fn value<T: FromBytes + IntoBytes>(&self, base: u64, member: &str) -> Option<T> {
        self.at(self.address_of(base, member)?)
    }

    /// Follows each of `members` in turn. `None` at a null pointer.
    pub fn follow(&self, base: u64, members: &[&str]) -> Option<u64> {
        members.iter().try_fold(base, |at, member| self.value(at, member).filter(|&to| to != 0))
    }

    /// A name, which is read in aligned pieces so as not to pass the page that it ends in.
    pub fn text(&self, address: u64) -> Option<String> {
        const PIECE: u64 = 64;
        let mut bytes = Vec::new();
        while bytes.len() < abi::PATH_BYTES {
            let at = address.checked_add(bytes.len() as u64)?;
            let piece = &mut [0; PIECE as usize][(at % PIECE) as usize..];
            self.lookups.read_kernel(at, piece)?;
            bytes.extend(until_nul(piece));
            if piece.contains(&0) {
                return (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned());
            }
        }
        None
    }
}

/// A process's memory, through the kernel's page tables.
pub struct Memory<'a>(pub &'a dyn Lookups, pub Identity);

impl fmt::Debug for Memory<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.1.fmt(out)
    }
}

impl ProcessMemory for Memory<'_> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.0.read_process(self.1, address, bytes)
    }
}
