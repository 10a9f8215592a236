//! The walk of a file's granted locks, on made-up memory.

use super::{mock::Mock, seeded};
use crate::{
    Listing, Offsets,
    file_locks::{FileLock, Sharers},
};
use proptest::prelude::*;
use sample_abi::LockHolder;

const VNODE: u64 = 0x40;
const STATE: u64 = 0x80;
const PROCESS: u64 = 0xc0;
const WAITER: u64 = 0x100;
const SHARED: u64 = 1;
const EXCLUSIVE: u64 = 3;
/// An owner's flags, id and pid.
type Owner = [u64; 3];
const BY_FCNTL: Owner = [0x40, PROCESS, 77];
const BY_FLOCK: Owner = [0x20, 0xf11e, u64::MAX];
const BY_NFS_CLIENT: Owner = [0xc0, 0, 77];

fn kernel(memory: Vec<u8>) -> Mock {
    let offsets = Offsets {
        lf_link: 8,
        lf_type: 16,
        lf_start: 24,
        lf_end: 32,
        lf_owner: 40,
        lo_id: 8,
        lo_pid: 16,
        ..Offsets::default()
    };
    Mock { memory, offsets, ..Mock::default() }
}

/// The file and pid of each holder in the way of a lock of `kind` on bytes 10 to 19.
fn holders(kind: u64, granted: &[(u64, [u64; 2], Owner)]) -> Option<Vec<(u64, u32)>> {
    let mut memory = vec![0; 4096];
    let mut write = |address: u64, words: &[u64]| {
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes()));
        memory[address as usize..][..bytes.len()].copy_from_slice(&bytes);
    };
    write(VNODE, &[STATE]);
    write(PROCESS, &[77]);
    write(WAITER, &[VNODE, 0, kind, 10, 19, 1]);
    let mut link = STATE;
    for (entry, (kind, [first, last], owner)) in (0x200..).step_by(0x80).zip(granted) {
        write(link, &[entry]);
        write(entry, &[VNODE, 0, *kind, *first, *last, entry + 0x40]);
        write(entry + 0x40, owner);
        link = entry + 8;
    }
    let (kernel, mut found) = (kernel(memory), Vec::new());
    FileLock::read(&kernel, WAITER)?.holders(&kernel, |it| found.push((it.file, it.pid)))?;
    Some(found)
}

#[test]
fn only_locks_that_overlap_and_conflict_are_in_the_way() {
    let granted = [
        (EXCLUSIVE, [0, 9], BY_FCNTL),
        (SHARED, [0, 99], BY_FLOCK),
        (EXCLUSIVE, [19, 30], BY_FCNTL),
    ];
    assert_eq!(holders(SHARED, &granted), Some(vec![(0, 77)]));
    assert_eq!(holders(EXCLUSIVE, &granted), Some(vec![(0xf11e, 0), (0, 77)]));
}

#[test]
fn an_nfs_clients_pid_is_no_local_process() {
    assert_eq!(holders(SHARED, &[(EXCLUSIVE, [0, 99], BY_NFS_CLIENT)]), Some(vec![(0, 0)]));
}

#[test]
fn an_owner_whose_fields_disagree_is_not_named() {
    for owner in [[0x40, PROCESS, 78], [0x20, 0xf11e, 77]] {
        assert_eq!(holders(SHARED, &[(EXCLUSIVE, [0, 99], owner)]), None);
    }
}

#[test]
fn an_open_file_is_sought_among_the_processes_until_the_rounds_share_is_spent() {
    let processes = Vec::from_iter((1..=20).map(|pid| Listing { process: Some(()), pid }));
    let (kernel, mut sharers) = (Mock::default(), Sharers::new(&processes));
    let mut pids = |file, pid| {
        let mut pids = Vec::new();
        sharers.of(&kernel, LockHolder { file, pid, reserved: 0 }, |it| pids.push(it.pid));
        pids
    };
    assert_eq!(pids(0, 77), [77]);
    assert_eq!(pids(0xf11e, 0), [3, 6, 9, 12, 15, 18]);
    assert_eq!(pids(0xf11e, 0), [3, 6, 9, 12]);
    assert_eq!(pids(0xf11e, 0), [0]);
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_walk_of_any_memory_ends_with_few_holders(words in prop::collection::vec(0..5u64, 12)) {
        let kernel = kernel(words.iter().flat_map(|word| (word * 8).to_ne_bytes()).collect());
        let mut count = 0;
        for lock in (0..5).filter_map(|word| FileLock::read(&kernel, word * 8)) {
            lock.holders(&kernel, |_| count += 1);
        }
        prop_assert!(count <= 5 * crate::file_locks::MAX_HOLDERS);
    }
}
