//! The plain map cases, at 100,000 entries.

use crate::{
    Workload,
    harness::{Tickets, beside},
    keys::{self, Joined, Parts},
    peers::{Lock, Locked, Mutex, Table},
    scaled,
};
use kube_lockfree::SnapshotMap;
use std::{
    hint::black_box,
    thread,
    time::{Duration, Instant},
};

const ENTRIES: usize = scaled(100_000);
const BATCH: usize = ENTRIES / 100;
const SCAN_PERIOD: Duration = Duration::from_millis(100);
const CHANGES_IN_A_DIFF: usize = 10;

pub(super) struct Names(Vec<[String; 2]>);

impl Names {
    pub(super) fn new(count: usize) -> Self {
        Self(
            keys::shuffled(count)
                .into_iter()
                .map(|number| [keys::namespace(number), keys::name(number)])
                .collect(),
        )
    }

    pub(super) fn at(&self, at: usize) -> Parts<'_> {
        let [namespace, name] = &self.0[at % self.0.len()];
        Parts(["Secret", namespace, name].map(str::as_bytes))
    }

    pub(super) fn fill<T: Table<usize>>(&self, entries: usize) -> T {
        let table = T::default();
        (0..entries).for_each(|at| table.put(self.at(at), at));
        table
    }
}

fn repeating<R>(work: impl Fn() -> R + Sync + 'static) -> Workload {
    let mut tickets = Tickets::default();
    Box::new(move |operations, threads| {
        tickets.run(threads, operations, |batch| batch.for_each(|_| drop(black_box(work()))))
    })
}

/// Each operation inserts a key and deletes the oldest.
pub(super) fn churn<T: Table<usize>>() -> Workload {
    let (names, mut tickets) = (Names::new(2 * ENTRIES), Tickets::default());
    let table: T = names.fill(ENTRIES);
    Box::new(move |operations, threads| {
        tickets.run(threads, operations, |batch| {
            for ticket in batch {
                table.put(names.at(ticket + ENTRIES), ticket);
                table.delete(names.at(ticket));
            }
        })
    })
}

/// Each operation gives a known key a new value.
pub(super) fn update<T: Table<usize>>() -> Workload {
    let (names, mut tickets) = (Names::new(ENTRIES), Tickets::default());
    let table: T = names.fill(ENTRIES);
    Box::new(move |operations, threads| {
        tickets.run(threads, operations, |batch| {
            batch.for_each(|ticket| table.put(names.at(ticket * 7919), ticket))
        })
    })
}

/// One operation in ten is an update, and the others are gets. Another thread scans the map ten times a second.
pub(super) fn mixed<T: Table<usize>>() -> Workload {
    let (names, mut tickets) = (Names::new(ENTRIES), Tickets::default());
    let table: T = names.fill(ENTRIES);
    Box::new(move |operations, threads| {
        let scan = || {
            let next = Instant::now() + SCAN_PERIOD;
            table.visit(|value| _ = black_box(*value));
            thread::sleep(next.saturating_duration_since(Instant::now()));
        };
        let operate = |ticket: usize| match names.at(ticket * 7919) {
            // Not every tenth ticket, which would always fall on the same keys.
            key if (ticket + ticket / ENTRIES).is_multiple_of(10) => table.put(key, ticket),
            key => _ = black_box(table.look(key, |value| *value)),
        };
        beside(scan, || tickets.run(threads, operations, |batch| batch.for_each(operate)))
    })
}

/// Each operation builds a whole map, and drops it.
pub(super) fn load<T: Table<usize>>() -> Workload {
    let names = Names::new(ENTRIES);
    repeating(move || {
        let table = T::default();
        table.put_all((0..ENTRIES).map(|at| (names.at(at), at)));
        table
    })
}

/// Each operation gives a hundredth of the entries new values, in one step.
pub(super) fn batch<T: Table<usize>>() -> Workload {
    let (names, mut tickets) = (Names::new(ENTRIES), Tickets::default());
    let table: T = names.fill(ENTRIES);
    Box::new(move |operations, threads| {
        let entries = |ticket: usize| (ticket * BATCH..).take(BATCH).map(|at| (names.at(at * 7919), at));
        tickets.run(threads, operations, |batch| batch.for_each(|ticket| table.put_all(entries(ticket))))
    })
}

pub(super) fn snapshot() -> Workload {
    let map: SnapshotMap<Joined, usize> = Names::new(ENTRIES).fill(ENTRIES);
    repeating(move || map.snapshot())
}

pub(super) fn locked_snapshot() -> Workload {
    let map: Mutex<Locked<usize>> = Names::new(ENTRIES).fill(ENTRIES);
    repeating(move || map.reading(Locked::clone))
}

/// Two snapshots of a map, a few edits apart.
fn before_and_after<T: Table<usize>, Snapshot>(snapshot: fn(&T) -> Snapshot) -> [Snapshot; 2] {
    let names = Names::new(ENTRIES);
    let table: T = names.fill(ENTRIES);
    let before = snapshot(&table);
    (0..CHANGES_IN_A_DIFF).for_each(|at| table.put(names.at(at), usize::MAX));
    [before, snapshot(&table)]
}

pub(super) fn diff() -> Workload {
    let [before, after] = before_and_after(SnapshotMap::<Joined, usize>::snapshot);
    repeating(move || assert_eq!(before.diff(&after).count(), CHANGES_IN_A_DIFF))
}

pub(super) fn locked_diff() -> Workload {
    let [before, after] = before_and_after(|map: &Mutex<Locked<usize>>| map.reading(Locked::clone));
    repeating(move || {
        let changed = before.iter().filter(|(key, value)| after.get(*key) != Some(value)).count();
        let added = after.keys().filter(|key| !before.contains_key(*key)).count();
        assert_eq!(changed + added, CHANGES_IN_A_DIFF);
    })
}
