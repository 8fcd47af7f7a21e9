use crate::{dependencies::woken_by_setting, manual::Manual};
use futures::{FutureExt, executor::block_on_stream};
use kube_lockfree_core::{
    Error, FeedEvent,
    dependency::Dependencies,
    table::{Commit, Query, Table, Update},
};
use std::{
    cell::Cell,
    iter,
    panic::{AssertUnwindSafe, catch_unwind},
};

thread_local!(pub static CALLS: Cell<usize> = const { Cell::new(0) });

pub fn counted<T>(result: T) -> T {
    CALLS.set(CALLS.get() + 1);
    result
}

#[test]
fn an_index_function_runs_once_for_a_new_value_and_never_for_an_old_one() {
    let (table, mut dependencies) = (Table::new(), Dependencies::new());
    let by_tens = table.add_index(|value: &u32| counted([value / 10]));
    dependencies.recorder().begin(9).select(&table, &Query::all().indexed(&by_tens, 1_u32));
    table.insert(0, 10);
    assert_eq!(woken_by_setting(&table, &mut dependencies, 0, 20), [9]);
    table.remove(&0);
    assert_eq!(CALLS.get(), 2);
}

#[test]
fn a_query_looks_only_at_the_rows_under_its_rarest_lookup() {
    let table: Table<u32, u32> = Table::new();
    let [by_parity, by_tens] = [|value| value % 2, |value| value / 10]
        .map(|key: fn(u32) -> u32| table.add_index(move |value| [key(*value)]));
    table.apply((0..2000).map(|number| (number, Some(number))));
    let query =
        Query::all().filter((), |(), _| counted(true)).indexed(&by_parity, 1_u32).indexed(&by_tens, 7_u32);
    assert_eq!(table.snapshot().select(&query).count(), 5);
    assert_eq!(CALLS.get(), 5);
}

#[test]
fn a_batch_whose_index_function_panics_has_no_effect() {
    let table: Table<u32, u32> = Table::new();
    let _inverse = table.add_index(|value| [100 / value]);
    catch_unwind(AssertUnwindSafe(|| table.apply([(1, Some(1)), (2, Some(0))]))).unwrap_err();
    assert!(table.is_empty());
}

#[test]
fn notices_come_in_order_with_the_changes_and_debug_shows_no_value() {
    let table: Table<u8, &str> = Table::new();
    let (updates, mut rows) = (table.updates(), table.subscribe());
    table.apply([(1, Some("secret")), (1, Some("secret")), (2, None)]);
    table.notify(Update::Failed(Error::failed("oh")));
    table.remove(&1);
    assert_eq!(table.snapshot().edition(), 4);
    drop(table);
    assert_eq!(
        format!("{:?}", Vec::from_iter(block_on_stream(updates).skip(1).flatten())),
        r#"[Change(Row(Added(1))), Change(Row(Replaced(1))), Change(Failed(Failed("its function: oh"))), Change(Row(Removed(1)))]"#
    );
    assert_eq!(iter::from_fn(|| rows.try_next()).count(), 1 + 3);
}

/// Starts to set each number below `end`. The result does a slice of that, and says whether it is done.
fn counting_up_to(table: &Table<u32, u32>, end: u32) -> impl FnMut() -> bool {
    let mut commit = Commit::default();
    (0..end).for_each(|number| commit.set(number, Some(number)));
    let mut commit = Box::pin(table.commit::<Manual>(commit));
    move || commit.as_mut().now_or_never().is_some()
}

#[test]
fn a_staged_batch_is_made_in_slices_and_shows_all_at_once() {
    let table: Table<u32, u32> = Table::new();
    let by_parity = table.add_index(|value| counted([value % 2]));
    let mut changes = table.subscribe();
    let mut advance = counting_up_to(&table, 20_000);
    while !advance() {
        assert!(table.is_empty());
        assert!(CALLS.replace(0) <= 2048);
    }
    assert_eq!(table.snapshot().select(&Query::all().indexed(&by_parity, 1_u32)).count(), 10_000);
    let keys = iter::from_fn(|| changes.try_next()).filter_map(|event| match event {
        FeedEvent::Change(change) => Some(*change.key()),
        _ => None,
    });
    assert!(keys.eq(0..20_000));
}

#[test]
fn a_staged_batch_keeps_an_index_and_a_row_that_were_added_meanwhile() {
    let table: Table<u32, u32> = Table::new();
    let mut advance = counting_up_to(&table, 3000);
    assert!(!advance());
    let by_value = table.add_index(|value| counted([*value]));
    table.insert(5000, 7);
    while !advance() {}
    CALLS.set(0);
    assert_eq!(table.snapshot().select(&Query::all().indexed(&by_value, 7_u32)).count(), 2);
    assert_eq!(CALLS.get(), 2, "the index was lost, and the rows were scanned");
}
