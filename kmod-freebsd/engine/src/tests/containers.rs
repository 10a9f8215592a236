//! The ring, the table and the schedule, each against a plain model.

use super::{mock::Mock, seeded};
use crate::{arrivals::Arrivals, ring::Ring, schedule::Schedule, table::Table};
use proptest::prelude::*;
use std::{collections::BTreeMap, num::NonZeroU64, thread};

fn write(ring: &Ring<Mock>, room: usize, record: &[u8]) -> bool {
    let Some(mut reservation) = ring.reserve(room) else { return false };
    reservation.bytes().fill(0xee);
    reservation.bytes()[..record.len()].copy_from_slice(record);
    reservation.commit(record.len());
    true
}

fn read(ring: &Ring<Mock>, most: usize, into: &mut Vec<u8>) -> bool {
    ring.read(u64::MAX, |bytes| {
        into.extend(bytes.iter().take(most));
        most
    })
}

#[test]
fn of_many_cpus_the_last_calls_the_sweep_and_a_straggler_calls_it_for_no_round() {
    for cpus in [1, 17, 250, 256, 1024] {
        let arrivals = Arrivals::<Mock>::new(cpus).unwrap();
        let all_but = |late, round| {
            let cpus = Vec::from_iter((0..cpus).filter(|&cpu| Some(cpu) != late));
            let fire =
                |some: &[usize]| some.iter().filter(|&&it| arrivals.arrive(it, round)).count();
            thread::scope(|scope| {
                let threads = Vec::from_iter(cpus.chunks(37).map(|it| scope.spawn(|| fire(it))));
                threads.into_iter().map(|it| it.join().unwrap()).sum::<usize>()
            })
        };
        assert_eq!((all_but(None, 0), arrivals.ready()), (1, 1));
        assert_eq!((all_but(Some(cpus / 2), 1), arrivals.ready()), (0, 1));
        assert_eq!(arrivals.begun(), if cpus == 1 { 1 } else { 2 });
        assert_eq!((all_but(None, 2), arrivals.ready()), (1, 3));
        assert!(!arrivals.arrive(cpus / 2, 1));
        assert_eq!((all_but(None, 3), arrivals.ready(), arrivals.begun()), (1, 4, 4));
    }
}

#[test]
fn a_ring_passes_every_byte_between_two_threads() {
    let ring = Ring::<Mock>::new(64).unwrap();
    let records = 5000;
    let record = |number: usize| vec![number as u8; 1 + number % 23];
    let written = Vec::from_iter((0..records).flat_map(record));
    let mut received = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| {
            for number in 0..records {
                while !write(&ring, 24, &record(number)) {
                    thread::yield_now();
                }
            }
        });
        while received.len() < written.len() {
            if read(&ring, 1 + received.len() % 40, &mut received) {
                thread::yield_now();
            }
        }
    });
    assert_eq!(received, written);
}

#[test]
fn a_ring_admits_one_writer_at_a_time() {
    let ring = Ring::<Mock>::new(64).unwrap();
    let first = ring.reserve(8);
    assert!(first.is_some() && ring.reserve(8).is_none());
    drop(first);
    assert!(ring.reserve(8).is_some() && ring.unread() == 0);
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_ring_loses_and_invents_nothing(steps in prop::collection::vec((0..3u8, 0..=64usize, 0..=64usize), 0..200)) {
        let ring = Ring::<Mock>::new(128).unwrap();
        let (mut written, mut received) = (Vec::new(), Vec::new());
        for (step, (action, room, len)) in steps.into_iter().enumerate() {
            let record = vec![step as u8; len.min(room)];
            if action == 0 {
                read(&ring, room, &mut received);
            } else if write(&ring, room, &record) {
                written.extend(record);
            } else {
                prop_assert!(ring.unread() > 0, "an empty ring refused half its size");
            }
        }
        prop_assert!(read(&ring, 128, &mut received) || read(&ring, 128, &mut received));
        prop_assert_eq!(received, written);
    }

    #[test]
    fn a_table_holds_what_a_map_would_up_to_its_limit(
        ids in prop::collection::vec(0..5000u32, 0..900),
        divisor in 2..5u32,
    ) {
        let (mut table, mut model) = (Table::<u32, Mock>::new(600).unwrap(), BTreeMap::new());
        for (value, &id) in (0..).zip(&ids) {
            let fits = model.len() < 600 || model.contains_key(&id);
            prop_assert_eq!(table.find_or_add(id).is_some(), fits);
            if let Some(index) = table.find(id) {
                table.at(index).unwrap().value = value;
                table.enqueue(index);
                model.insert(id, value);
            }
        }
        prop_assert_eq!(std::iter::from_fn(|| table.dequeue()).count(), model.len());
        table.retain(|entry| entry.id % divisor == 0);
        model.retain(|id, _| id % divisor == 0);
        prop_assert_eq!(table.starting_at(0).len(), model.len());
        for id in ids {
            let value = table.find(id).map(|index| table.at(index).unwrap().value);
            prop_assert_eq!(value, model.get(&id).copied());
        }
    }

    #[test]
    fn a_deadline_is_inside_its_slot_and_is_when_it_comes_due(
        interval in 1..u64::from(u32::MAX),
        slot in 0..1u64 << 28,
        seed: Option<u64>,
    ) {
        let schedule = Schedule::new(NonZeroU64::new(interval).unwrap(), None, seed);
        let deadline = schedule.deadline(slot);
        prop_assert_eq!(deadline / interval, slot);
        prop_assert!(seed.is_some() || deadline.is_multiple_of(interval));
        prop_assert_eq!(schedule.due(deadline), slot + 1);
        prop_assert!(deadline == 0 || schedule.due(deadline - 1) == slot);
    }
}
