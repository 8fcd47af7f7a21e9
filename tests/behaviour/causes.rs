//! What the dependencies say of why a reader is due, and of what it reads.

use kube_lockfree_core::{
    FeedEvent,
    dependency::{Dependencies, Label},
    table::Table,
};
use std::{iter, sync::Arc};

type Explained = Dependencies<&'static str, u32>;

fn read(dependencies: &Explained, table: &Table<u32, u32>, reader: &'static str, keys: &[u32]) {
    let reads = dependencies.recorder().begin(reader);
    keys.iter().for_each(|key| _ = reads.get(table, key));
    reads.finish();
}

/// Each key is the cause of its own change.
fn change(dependencies: &mut Explained, table: &Table<u32, u32>, keys: impl IntoIterator<Item = u32>) {
    let mut changes = table.subscribe();
    table.apply(keys.into_iter().map(|key| (key, Some(0))));
    while let Some(event) = changes.try_next() {
        if let FeedEvent::Change(change) = event {
            dependencies.wake_because(&change, || *change.key());
        }
    }
}

fn next(dependencies: &mut Explained) -> Option<(&'static str, Vec<u32>, usize)> {
    dependencies
        .next_due_with_causes()
        .map(|(reader, causes)| (reader, causes.named().to_vec(), causes.more()))
}

#[test]
fn a_reader_is_handed_out_once_with_all_of_its_causes_and_no_others() {
    let (mut dependencies, table) = (Explained::default(), Table::new());
    read(&dependencies, &table, "a", &[1, 2, 3]);
    read(&dependencies, &table, "b", &[4]);
    change(&mut dependencies, &table, [1, 4, 3]);
    dependencies.request_because(["a", "a"], &100);
    assert_eq!(next(&mut dependencies), Some(("a", vec![100, 1, 3], 0)));
    assert_eq!(next(&mut dependencies), Some(("b", vec![4], 0)));
    assert_eq!(next(&mut dependencies), None);
}

#[test]
fn a_cause_is_given_once_even_while_its_other_readers_are_still_due() {
    let (mut dependencies, table) = (Explained::default(), Table::new());
    // More than one turn of a lane.
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
        .split_inclusive(|_| true)
        .for_each(|reader| read(&dependencies, &table, reader, &[1]));
    change(&mut dependencies, &table, [1]);
    let (first, ..) = next(&mut dependencies).unwrap();
    dependencies.request_because([first], &100);
    let again = Vec::from_iter(iter::from_fn(|| next(&mut dependencies)).filter(|it| it.0 == first));
    assert_eq!(again, [(first, vec![100], 0)]);
}

#[test]
fn causes_past_the_eighth_are_counted() {
    let (mut dependencies, table) = (Explained::default(), Table::new());
    read(&dependencies, &table, "a", &Vec::from_iter(0..5000));
    change(&mut dependencies, &table, 0..5000);
    let (_, named, more) = next(&mut dependencies).unwrap();
    assert_eq!((named.len(), more), (8, 4992));
}

#[test]
fn waking_everybody_has_a_cause_and_a_later_call_replaces_one_that_waits() {
    let mut dependencies = Explained::default();
    (1..4).for_each(|cause| dependencies.wake_all_because(iter::once("a"), cause));
    assert_eq!(
        Vec::from_iter(iter::from_fn(|| next(&mut dependencies))),
        [("a", vec![1], 0), ("a", vec![3], 0)]
    );
}

#[test]
fn a_label_lasts_as_long_as_some_edge_has_it() {
    let (mut dependencies, table, label) = (Explained::default(), Table::new(), Arc::new(()));
    let set = |dependencies: &Explained, reader, key: u32, is_labelled: bool| {
        let label = is_labelled.then(|| Arc::clone(&label) as Label);
        dependencies.recorder().begin(reader).label_key::<()>(table.term_space(), &key, None, label);
    };
    for reader in ["a", "b", "c"] {
        read(&dependencies, &table, reader, &[1, 2]);
        set(&dependencies, reader, 1, true);
        set(&dependencies, reader, 1, true);
    }
    set(&dependencies, "a", 3, true);
    set(&dependencies, "b", 1, false);
    dependencies.forget(&"c");
    read(&dependencies, &table, "a", &[1]);
    assert_eq!(Vec::from_iter(dependencies.labelled().map(|(reader, _)| *reader)), ["a"]);
    dependencies.forget(&"a");
    assert_eq!(Arc::strong_count(&label), 1);
}
