//! What a table that mirrors a server answers, and whom a row's error wakes.

use crate::mirror::{Numbers, error, facts_of};
use futures::{FutureExt, StreamExt};
use kube_lockfree_core::{
    Error, ErrorKind, ObjectKey, Query,
    coverage::WatchChange::{Lapsed, Removed, Working},
    table::{FactsOf, Metadata, Requirement, RowError, Selectors},
};
use std::sync::Arc;

enum Parities {}

impl Metadata<Parities, u32> for Query<u32> {
    const FACTS_OF: FactsOf<u32> = facts_of;
}

impl Selectors<Parities> for Query<u32> {
    type Selector = u32;

    fn requirements(parity: u32) -> Vec<Requirement> {
        vec![Requirement { key: "parity".into(), values: Some(vec![parity.to_string()]), is_negated: false }]
    }
}

pub fn with_parity(parity: u32) -> Query<u32> {
    Query::all().matching(parity)
}

pub fn key(path: &str) -> ObjectKey {
    let (namespace, name) = path.split_once('/').unwrap();
    ObjectKey::new(namespace, name)
}

/// With a working watch of all namespaces.
pub fn listed(rows: &[(&str, u32)]) -> Numbers {
    let numbers = Numbers::new(1000);
    numbers.table.change_watch(numbers.add_watch(None, ""), Working);
    numbers.table.apply(rows.iter().map(|(path, number)| (key(path), Some(Arc::new(*number)))));
    numbers
}

fn get(numbers: &Numbers, path: &str) -> Result<Option<u32>, ErrorKind> {
    numbers.table.snapshot().try_get(&key(path)).map(|row| row.map(|it| **it)).map_err(|error| error.kind())
}

fn count(numbers: &Numbers, query: Query<u32>) -> Result<usize, ErrorKind> {
    numbers.table.snapshot().try_select(&query).map(|rows| rows.len()).map_err(|error| error.kind())
}

#[test]
fn a_read_follows_its_watch_from_before_it_is_added_until_it_is_removed() {
    let numbers = Numbers::new(1000);
    let answers = || (get(&numbers, "ns/a"), get(&numbers, "ns/b"), count(&numbers, Query::all()));
    let all = |kind: ErrorKind| (Err(kind), Err(kind), Err(kind));
    assert_eq!(answers(), all(ErrorKind::Unwatched));
    let watch = numbers.add_watch(Some("ns"), "");
    assert_eq!(answers(), all(ErrorKind::Unlisted));
    numbers.table.change_watch(watch, Lapsed(error(ErrorKind::Forbidden)));
    assert_eq!(answers(), all(ErrorKind::Forbidden));
    numbers.commit(|commit| {
        commit.set(key("ns/a"), Some(1.into()));
        commit.change_watch(watch, Working);
    });
    assert_eq!(answers(), (Ok(Some(1)), Ok(None), Ok(1)));
    assert_eq!(get(&numbers, "other/a"), Err(ErrorKind::Unwatched));
    numbers.table.change_watch(watch, Lapsed(error(ErrorKind::Stale)));
    assert_eq!(answers(), all(ErrorKind::Stale));
    assert_eq!(count(&numbers, Query::all().skip_unavailable()), Ok(0));
    assert_eq!(count(&numbers, Query::all().skip_undecodable()), Err(ErrorKind::Stale));
    numbers.commit(|commit| {
        commit.set(key("ns/a"), None);
        commit.change_watch(watch, Removed);
    });
    assert_eq!(answers(), all(ErrorKind::Unwatched));
}

#[test]
fn a_refused_watch_is_a_gap_unless_another_brings_all_that_it_would() {
    for (namespace, selector, is_enough) in [
        (None, "", true),
        (Some("ns"), "tier=db", true),
        (Some("ns"), "tier=web", false),
        (Some("other"), "", false),
    ] {
        let numbers = Numbers::new(1000);
        numbers
            .table
            .change_watch(numbers.add_watch(Some("ns"), "tier=db"), Lapsed(error(ErrorKind::Forbidden)));
        numbers.table.change_watch(numbers.add_watch(namespace, selector), Working);
        let refusal = (!is_enough).then_some(ErrorKind::Forbidden);
        assert_eq!(
            [get(&numbers, "ns/a").err(), count(&numbers, Query::all()).err()],
            [refusal; 2],
            "{selector}"
        );
    }
}

#[test]
fn a_rows_error_fails_the_lists_that_cannot_rule_it_out() {
    let numbers = listed(&[("ns/a", 1), ("ns/b", 2), ("other/c", 3)]);
    let by_value = numbers.table.add_index(|number| [*number]);
    let queries = || {
        [
            with_parity(0),
            with_parity(1),
            Query::all().in_namespace("other"),
            Query::all().indexed(&by_value, 3_u32),
        ]
    };
    let bad = Error::of_object(ErrorKind::Undecodable, &"numbers".into(), key("ns/a").as_key_ref(), "is bad");
    numbers.commit(|commit| {
        commit.set_error(key("ns/a"), Some(RowError::with_facts(bad, |add| facts_of(&0, add))))
    });
    let failed = Err(ErrorKind::Undecodable);
    assert_eq!(queries().map(|query| count(&numbers, query)), [failed, Ok(1), Ok(1), failed]);
    numbers.spoil(&key("ns/a"));
    assert_eq!(queries().map(|query| count(&numbers, query)), [failed, failed, Ok(1), failed]);
    assert_eq!(queries().map(|query| count(&numbers, query.skip_undecodable())), [Ok(1); 4]);
    numbers.table.insert(key("ns/a"), 5.into());
    assert_eq!(queries().map(|query| count(&numbers, query)), [Ok(1), Ok(2), Ok(1), Ok(1)]);
}

#[test]
fn an_index_that_panics_on_a_row_fails_that_row_whether_it_comes_before_or_after() {
    let numbers = listed(&[("ns/before", 13), ("ns/good", 1)]);
    let by_value = numbers.table.add_index(|number| [*number].into_iter().inspect(|it| assert_ne!(*it, 13)));
    numbers.table.insert(key("ns/after"), 13.into());
    let answers = || ["ns/before", "ns/after", "ns/good"].map(|path| get(&numbers, path));
    assert_eq!(answers(), [Err(ErrorKind::Panicked), Err(ErrorKind::Panicked), Ok(Some(1))]);
    assert_eq!(count(&numbers, Query::all().indexed(&by_value, 1_u32)), Err(ErrorKind::Panicked));
    assert_eq!(count(&numbers, Query::all().indexed(&by_value, 1_u32).skip_undecodable()), Ok(1));
    assert_eq!(count(&numbers, with_parity(0)), Ok(0));

    numbers.spoil(&key("ns/before"));
    numbers.commit(|commit| commit.set_error(key("ns/before"), None));
    numbers.table.insert(key("ns/after"), 2.into());
    assert_eq!(answers(), [Err(ErrorKind::Panicked), Ok(Some(2)), Ok(Some(1))]);
}

#[test]
fn a_large_commit_lifts_an_error_that_came_while_it_was_prepared() {
    let numbers = listed(&[("ns/0", 0)]);
    let mut commit = kube_lockfree_core::table::Commit::default();
    (0..3000).for_each(|number| commit.set(key(&format!("ns/{number}")), Some(Arc::new(number + 1))));
    let mut commit = Box::pin(numbers.table.commit::<crate::manual::Manual>(commit));
    assert!(commit.as_mut().now_or_never().is_none());
    numbers.table.fail_row(&key("ns/0"), |number| **number == 0, &error(ErrorKind::Failed));
    assert_eq!(get(&numbers, "ns/0"), Err(ErrorKind::Failed));
    while commit.as_mut().now_or_never().is_none() {}
    numbers.table.fail_row(&key("ns/0"), |number| **number == 0, &error(ErrorKind::Failed));
    assert_eq!(get(&numbers, "ns/0"), Ok(Some(1)));
}

#[test]
fn a_stopped_table_fails_every_read_and_ends_even_a_later_subscription_with_the_reason() {
    let numbers = listed(&[("ns/a", 1)]);
    numbers.table.stop(error(ErrorKind::Stopped));
    assert_eq!(get(&numbers, "ns/a"), Err(ErrorKind::Stopped));
    assert_eq!(count(&numbers, Query::all().skip_unavailable()), Err(ErrorKind::Stopped));
    let events: Vec<_> = numbers.table.updates().map(Result::err).collect().now_or_never().unwrap();
    assert_eq!(events, [None, Some(error(ErrorKind::Stopped))]);
}
