//! The order in which derived collections settle, and the work that they do.

use crate::{
    manual::Manual,
    mirror::facts_of,
    mirrors::{key, listed, with_parity},
};
use futures::{FutureExt, executor::block_on};
use kube_lockfree_core::{
    Collection, Error, ErrorKind, Query, derived,
    table::{RowError, Table},
};
use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    thread,
};

type Derived<K, V> = derived::Derived<K, V, Manual>;

fn counter() -> Arc<Table<(), u32>> {
    let counter: Arc<Table<(), u32>> = Arc::default();
    counter.insert((), 0);
    counter
}

#[test]
fn a_view_that_does_not_run_holds_up_only_those_that_read_it() {
    let counter = counter();
    let [slow, quick] =
        ["slow", "quick"].map(|name| Derived::map(name, &counter, |_, (), count| Ok(Some(*count))));
    let (after_quick, input) = (Derived::map("after", &quick, |_, (), count| Ok(Some(*count))), slow.clone());
    let joined = Derived::map("joined", &quick, move |inputs, (), count| {
        Ok(Some([*count, *inputs.get_by(&input, &())?.unwrap()]))
    });
    Manual::settle();
    for count in 1..100 {
        counter.insert((), count);
        while let Some(task) = Manual::woken().into_iter().find(|task| *task != 0) {
            Manual::poll(task);
        }
        assert_eq!(after_quick.value().as_deref(), Some(&count));
        assert_eq!(joined.value().as_deref(), Some(&[0, 0]));
    }
    Manual::settle();
    assert_eq!(joined.value().as_deref(), Some(&[99, 99]));
}

#[test]
fn a_diamond_and_a_wait_for_it_finish_though_the_root_changes_during_every_run() {
    let (counter, is_streaming) = (counter(), Arc::new(AtomicBool::new(true)));
    let [left, right] = ["left", "right"].map(|name| {
        let (root, is_streaming) = (Arc::clone(&counter), Arc::clone(&is_streaming));
        kube_lockfree_core::Derived::map(name, &counter, move |_, (), count| {
            if is_streaming.load(Relaxed) {
                root.insert((), root.get(&()).unwrap().max(*count) + 1);
            }
            Ok(Some(*count))
        })
    });
    let joined = kube_lockfree_core::Derived::map("joined", &left, move |inputs, (), count| {
        assert_eq!(inputs.get_by(&right, &())?.as_deref(), Some(count));
        Ok(Some(*count))
    });
    for _ in 0..200 {
        let before = counter.snapshot().edition();
        block_on(joined.catch_up()).unwrap();
        assert!(joined.snapshot().basis().unwrap()[0].1 >= before);
        assert_eq!(joined.failures(), []);
    }
    is_streaming.store(false, Relaxed);
}

#[test]
fn on_threads_a_row_that_moves_between_the_sides_of_a_merge_is_always_there() {
    let (counter, mixes) = (counter(), Arc::new(AtomicU32::new(0)));
    let sides = [0, 1].map(|parity| {
        kube_lockfree_core::Derived::map("side", &counter, move |_, (), count| {
            Ok((count % 2 == parity).then_some(*count))
        })
    });
    let (merged, seen) = (kube_lockfree_core::Derived::merge("merged", &sides), Arc::clone(&mixes));
    let checked = kube_lockfree_core::Derived::map("checked", &counter, move |inputs, (), count| {
        seen.fetch_add((inputs.get_by(&merged, &())?.as_deref() != Some(count)).into(), Relaxed);
        Ok(Some(*count))
    });
    for count in 1..=2000 {
        counter.insert((), count);
        thread::yield_now();
    }
    block_on(checked.catch_up()).unwrap();
    assert_eq!((checked.value(), mixes.load(Relaxed)), (Some(2000.into()), 0));
}

#[test]
fn a_rows_error_runs_only_the_readers_that_cannot_rule_it_out() {
    // The other rows crowd the labels, so that two of the queries are filed under the index.
    let numbers = listed(&[("ns/even", 100), ("ns/odd", 101)]);
    let by_value = numbers.table.add_index(|number| [*number]);
    let queries: Arc<Table<usize, Query<u32>>> = Arc::default();
    let all = [
        with_parity(0),
        with_parity(1),
        with_parity(0).indexed(&by_value, 2_u32),
        with_parity(1).indexed(&by_value, 3_u32),
        Query::all(),
    ];
    queries.apply(all.map(Some).into_iter().enumerate());
    let (input, runs) = (numbers.clone(), Arc::new(Mutex::new(Vec::new())));
    let noted = Arc::clone(&runs);
    let _counts = Derived::map("counts", &queries, move |inputs, at, query| {
        noted.lock().unwrap().push(*at);
        Ok(Some(inputs.list(&input, &query.clone().skip_undecodable())?.len()))
    });
    let runs = || {
        Manual::settle();
        let mut runs = Vec::from_iter(runs.lock().unwrap().drain(..));
        runs.sort_unstable();
        runs
    };
    runs();
    let even = RowError::with_facts(Error::failed("it is bad"), |add| facts_of(&0, add));
    numbers.commit(|commit| commit.set_error(key("ns/known"), Some(even)));
    assert_eq!(runs(), [0, 2, 4]);
    numbers.spoil(&key("ns/unknown"));
    assert_eq!(runs(), [0, 1, 2, 3, 4]);
    numbers.table.insert(key("ns/odd"), 103.into());
    assert_eq!(runs(), [1, 4]);
}

#[test]
fn an_index_of_another_collection_is_answered_by_a_scan_and_never_installed() {
    let (calls, numbers) = (Arc::new(AtomicU32::new(0)), listed(&[("ns/a", 1), ("ns/b", 2)]));
    let (counted, input) = (Arc::clone(&calls), numbers.clone());
    let foreign =
        Table::<(), u32>::new().add_index(move |number| [(counted.fetch_add(1, Relaxed), *number).1]);
    let twos = Derived::single("twos", move |inputs| {
        Ok(inputs.list(&input, &Query::all().indexed(&foreign, 2_u32))?.len())
    });
    for (number, expected) in [(1, 1), (2, 2), (3, 1)] {
        numbers.table.insert(key("ns/a"), number.into());
        Manual::settle();
        assert_eq!(twos.value(), Some(expected.into()));
    }
    drop(twos);
    Manual::settle();
    calls.store(0, Relaxed);
    numbers.table.insert(key("ns/a"), 4.into());
    assert_eq!(calls.load(Relaxed), 0);
}

#[test]
fn a_list_by_namespace_of_keys_that_have_none_is_refused() {
    let counter = counter();
    let count = Derived::single("count", move |inputs| {
        Ok(inputs.list(&counter, &Query::all().in_namespace("ns"))?.len())
    });
    Manual::settle();
    assert_eq!(count.failures()[0].kind(), ErrorKind::Rejected);
    assert!(count.as_collection().node().ready().now_or_never().is_some());
}
