use kube_lockfree_core::{
    FeedEvent,
    dependency::Dependencies,
    table::{Query, RowChange, Table, Term, TermSpace},
};
use std::{
    cell::Cell,
    collections::BTreeSet,
    iter,
    panic::{AssertUnwindSafe, catch_unwind},
};

thread_local!(static CALLS: Cell<usize> = const { Cell::new(0) });

fn counted<T>(result: T) -> T {
    CALLS.set(CALLS.get() + 1);
    result
}

/// The readers that setting a row concerns.
fn concerned(table: &Table<u32, u32>, dependencies: &Dependencies<u32>, key: u32, value: u32) -> Vec<u32> {
    let mut changes = table.subscribe();
    table.insert(key, value);
    match iter::from_fn(|| changes.try_next()).last() {
        Some(FeedEvent::Change(change)) => dependencies.readers_of(&change),
        other => panic!("{other:?}"),
    }
}

#[test]
fn an_index_function_runs_once_for_a_new_value_and_never_for_an_old_one() {
    let (table, dependencies) = (Table::new(), Dependencies::new());
    let by_tens = table.add_index(|value: &u32| counted([value / 10]));
    dependencies.begin(9).select(&table, &Query::all().indexed(&by_tens, 1_u32));
    table.insert(0, 10);
    assert_eq!(concerned(&table, &dependencies, 0, 20), [9]);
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
fn a_query_is_tested_once_for_all_of_its_readers_and_goes_with_the_last() {
    let (table, dependencies) = (Table::new(), Dependencies::new());
    let at_least = |least: u32| Query::all().filter(least, |least, value| counted(value >= least));
    (0..1000).for_each(|reader| drop(dependencies.begin(reader).select(&table, &at_least(5))));
    assert_eq!(concerned(&table, &dependencies, 0, 7).len(), 1000);
    assert_eq!(CALLS.get(), 1);

    dependencies.retain(|reader| *reader == 0);
    assert_eq!(dependencies.len(), 2);
    dependencies.forget(&0);
    assert!(dependencies.is_empty());
}

#[test]
fn finishing_drops_only_what_no_part_of_the_run_has_read() {
    let (table, dependencies) = (Table::new(), Dependencies::new());
    let earlier = dependencies.begin(7);
    (0..3).for_each(|key| _ = earlier.get(&table, &key));
    dependencies.begin_all(vec![7]);
    for key in [0, 1] {
        let part = dependencies.join(7);
        part.get(&table, &key);
        part.finish();
    }
    assert_eq!([0, 1, 2].map(|key| concerned(&table, &dependencies, key, 0).len()), [1, 1, 0]);
}

#[test]
fn a_topic_names_its_readers_alone_or_with_its_group_and_is_no_edge() {
    let (space, dependencies) = (Table::<u32, u32>::new().term_space(), Dependencies::new());
    let [group, one, two] = ["group", "one", "two"].map(|name| space.term(name));
    dependencies.begin(1).depend_on(one, group);
    dependencies.begin(2).depend_on(two, group);
    assert_eq!(dependencies.readers_of_topic(one), [1]);
    assert_eq!(dependencies.readers_of_topic(group).len(), 2);
    assert_eq!(dependencies.len(), 0);
    dependencies.begin(1).finish();
    assert_eq!(dependencies.readers_of_topic(group), [2]);
}

#[test]
fn a_row_that_is_known_in_part_concerns_the_readers_that_cannot_rule_it_out() {
    let parity = |value: u32| TermSpace::BUILT_IN.term(value % 2);
    let table: Table<u32, u32> = Table::with_built_in_index(move |value, add| add(parity(*value)));
    let (by_value, dependencies) = (table.add_index(|value| [*value]), Dependencies::new());
    // These crowd the built-in terms, so that the queries below are filed under the other index.
    table.apply([(100, Some(100)), (101, Some(101))]);
    let with_parity = |value: u32| Query::all().with_built_in([parity(value)]);
    let queries = [
        with_parity(0),
        with_parity(1),
        with_parity(0).indexed(&by_value, 2_u32),
        with_parity(1).indexed(&by_value, 3_u32),
        Query::all(),
    ];
    (0..).zip(&queries).for_each(|(reader, query)| drop(dependencies.begin(reader).select(&table, query)));
    (5..7).for_each(|reader| _ = dependencies.begin(reader).get(&table, &reader));

    let readers = |known: Option<&[Term]>| {
        BTreeSet::from_iter(dependencies.readers_of_unknown::<u32>(table.term_space(), &5_u32, known))
    };
    assert_eq!(readers(Some(&[parity(0)])), [0, 2, 4, 5].into());
    assert_eq!(readers(None), [0, 1, 2, 3, 4, 5].into());
}

#[test]
fn a_batch_whose_index_function_panics_has_no_effect() {
    let table: Table<u32, u32> = Table::new();
    let _inverse = table.add_index(|value| [100 / value]);
    catch_unwind(AssertUnwindSafe(|| table.apply([(1, Some(1)), (2, Some(0))]))).unwrap_err();
    assert!(table.is_empty());
}

#[test]
fn published_events_come_in_order_with_the_changes_and_debug_shows_no_value() {
    #[derive(Clone, Debug)]
    #[expect(dead_code, reason = "only its text matters")]
    enum Event {
        Row(RowChange<u8, &'static str>),
        Loaded,
    }

    impl From<RowChange<u8, &'static str>> for Event {
        fn from(change: RowChange<u8, &'static str>) -> Self {
            Self::Row(change)
        }
    }

    let table: Table<u8, &str, Event> = Table::default();
    let mut events = table.subscribe();
    table.apply([(1, Some("secret")), (1, Some("secret")), (2, None)]);
    table.publish(Event::Loaded);
    table.remove(&1);
    let events = Vec::from_iter(iter::from_fn(|| events.try_next()).skip(1));
    assert_eq!(
        format!("{events:?}"),
        "[Change(Row(Added(1))), Change(Row(Replaced(1))), Change(Loaded), Change(Row(Removed(1)))]"
    );
}
