use crate::tables::{CALLS, counted};
use kube_lockfree_core::{
    FeedEvent,
    dependency::{Dependencies, Recorder},
    table::{Query, Table},
};
use std::{iter, sync::Arc};

fn all_due(dependencies: &mut Dependencies<u32>) -> Vec<u32> {
    let mut due = Vec::from_iter(iter::from_fn(|| dependencies.next_due()));
    due.sort_unstable();
    due
}

fn set(table: &Table<u32, u32>, dependencies: &mut Dependencies<u32>, key: u32, value: u32) {
    let mut changes = table.subscribe();
    table.insert(key, value);
    match iter::from_fn(|| changes.try_next()).last() {
        Some(FeedEvent::Change(change)) => dependencies.wake(&change),
        other => panic!("{other:?}"),
    }
}

pub fn woken_by_setting(
    table: &Table<u32, u32>,
    dependencies: &mut Dependencies<u32>,
    key: u32,
    value: u32,
) -> Vec<u32> {
    set(table, dependencies, key, value);
    all_due(dependencies)
}

/// A thousand readers of key 0, and one, numbered 1,000, of key 1.
fn with_a_hot_key() -> (Table<u32, u32>, Dependencies<u32>) {
    let (table, dependencies) = (Table::new(), Dependencies::new());
    (0..=1000).for_each(|reader| _ = dependencies.recorder().begin(reader).get(&table, &(reader / 1000)));
    (table, dependencies)
}

#[test]
fn a_burst_of_changes_hands_each_reader_out_once() {
    let (table, mut dependencies) = with_a_hot_key();
    (0..200).for_each(|value| set(&table, &mut dependencies, 0, value));
    assert_eq!(all_due(&mut dependencies), Vec::from_iter(0..1000));
}

#[test]
fn a_woken_reader_is_woken_again_only_once_it_has_read_again() {
    let (table, mut dependencies) = with_a_hot_key();
    assert_eq!(woken_by_setting(&table, &mut dependencies, 0, 1).len(), 1000);
    dependencies.recorder().begin(7).get(&table, &0);
    assert_eq!(woken_by_setting(&table, &mut dependencies, 0, 2), [7]);
}

#[test]
fn a_key_with_many_readers_holds_up_no_other() {
    let (table, mut dependencies) = with_a_hot_key();
    (0..2).for_each(|key| set(&table, &mut dependencies, key, 1));
    assert!(iter::from_fn(|| dependencies.next_due()).take(20).any(|reader| reader == 1000));
}

#[test]
fn a_key_that_changes_before_each_run_starves_none_of_its_readers() {
    let (table, mut dependencies) = with_a_hot_key();
    let mut has_run = [false; 1000];
    for value in 0..40_000 {
        set(&table, &mut dependencies, 0, value);
        let reader = dependencies.next_due().unwrap();
        dependencies.recorder().begin(reader).get(&table, &0);
        has_run[reader as usize] = true;
    }
    assert_eq!(has_run.iter().position(|has_run| !has_run), None);
}

#[test]
fn waking_everybody_again_and_again_reaches_the_last_reader() {
    let mut dependencies: Dependencies<u32> = Dependencies::new();
    let mut next = || {
        dependencies.wake_all(0..100);
        dependencies.next_due()
    };
    assert!(iter::from_fn(&mut next).take(100).eq(0..100));
    // The last reader was handed out after the last call, so it alone need not run again.
    assert_eq!(all_due(&mut dependencies), Vec::from_iter(0..99));
}

#[test]
fn a_query_is_tested_once_for_all_of_its_readers_and_not_at_all_while_they_are_due() {
    let (table, mut dependencies) = (Table::new(), Dependencies::new());
    let at_least = |least: u32| Query::all().filter(least, |least, value| counted(value >= least));
    (0..1000).for_each(|reader| drop(dependencies.recorder().begin(reader).select(&table, &at_least(5))));
    (7..10).for_each(|value| set(&table, &mut dependencies, 0, value));
    assert_eq!(all_due(&mut dependencies).len(), 1000);
    assert_eq!(CALLS.get(), 1);
}

#[test]
fn a_query_goes_with_its_last_reader() {
    let (table, mut dependencies) = (Table::<u32, u32>::new(), Dependencies::new());
    (0..2).for_each(|reader| drop(dependencies.recorder().begin(reader).select(&table, &Query::all())));
    let edges = [0, 1].map(|reader| {
        dependencies.forget(&reader);
        dependencies.edges()
    });
    assert_eq!(edges, [2, 0]);
}

#[test]
fn finishing_drops_only_what_no_part_of_the_run_has_read() {
    let (table, mut dependencies) = (Table::new(), Dependencies::new());
    let recorder = dependencies.recorder();
    (0..3).for_each(|key| _ = recorder.begin(7).get(&table, &key));
    dependencies.request([7]);
    assert_eq!(all_due(&mut dependencies), [7]);
    for key in [0, 1] {
        let part = recorder.begin(7);
        part.get(&table, &key);
        part.finish();
    }
    assert_eq!([0, 1, 2].map(|key| woken_by_setting(&table, &mut dependencies, key, 0).len()), [1, 1, 0]);
}

#[test]
fn asking_who_is_due_takes_the_records_in_even_if_nobody_is() {
    let (mut dependencies, reader): (Dependencies<Arc<u32>>, Arc<u32>) = Default::default();
    dependencies.recorder().begin(Arc::clone(&reader)).finish();
    assert_eq!(dependencies.next_due(), None);
    assert_eq!(Arc::strong_count(&reader), 1);
}

#[test]
fn nothing_is_recorded_once_the_dependencies_are_dropped() {
    let (recorder, reader): (Recorder<Arc<u32>>, Arc<u32>) = (Dependencies::new().recorder(), Arc::new(7));
    recorder.begin(Arc::clone(&reader)).get(&Table::<u32, u32>::new(), &0);
    assert_eq!(Arc::strong_count(&reader), 1);
}
