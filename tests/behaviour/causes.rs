//! What the queue and the scheduler say of why a key runs.

use crate::scheduler::{Bench, SUCCEEDED, Why, key};
use kube_lockfree_core::{
    queue::{Priority, Queue, Work},
    schedule::Ending,
};
use std::{iter, time::Duration};

type Explained = Queue<&'static str, u32>;

fn add(queue: &mut Explained, key: &'static str, causes: impl IntoIterator<Item = u32>) {
    causes.into_iter().for_each(|cause| queue.add_because(key, Priority::Normal, None, Some(cause)));
}

fn next(queue: &mut Explained) -> Option<(&'static str, Vec<u32>, usize)> {
    let Work { key, causes, .. } = queue.take()?;
    queue.done(&key);
    Some((key, causes.named().to_vec(), causes.more()))
}

#[test]
fn a_key_is_taken_once_with_all_of_its_causes_and_no_others() {
    let mut queue: Explained = Queue::default();
    add(&mut queue, "a", [1]);
    add(&mut queue, "b", [4]);
    add(&mut queue, "a", [3, 100, 100, 1]);
    assert_eq!(next(&mut queue), Some(("a", vec![1, 3, 100], 0)));
    assert_eq!(next(&mut queue), Some(("b", vec![4], 0)));
    assert_eq!(next(&mut queue), None);
}

#[test]
fn causes_past_the_eighth_are_counted() {
    let mut queue: Explained = Queue::default();
    add(&mut queue, "a", 0..5000);
    assert_eq!(next(&mut queue), Some(("a", Vec::from_iter(0..8), 4992)));
}

#[test]
fn work_that_is_put_back_keeps_its_causes_before_the_later_ones() {
    let mut queue: Explained = Queue::default();
    add(&mut queue, "a", 0..6);
    let work: Work<&str, u32> = queue.take().unwrap();
    add(&mut queue, "a", 10..20);
    queue.put_back(work);
    assert_eq!(next(&mut queue), Some(("a", vec![0, 1, 2, 3, 4, 5, 10, 11], 8)));
}

#[test]
fn adding_all_has_a_cause_and_a_later_call_replaces_one_that_waits() {
    let mut queue: Explained = Queue::default();
    (1..4).for_each(|cause| queue.add_all(iter::once("a"), cause));
    assert_eq!(Vec::from_iter(iter::from_fn(|| next(&mut queue))), [("a", vec![1], 0), ("a", vec![3], 0)]);
}

#[test]
fn a_run_names_each_read_that_changed_and_no_other() {
    let mut bench: Bench = Bench::new();
    for (object, rows) in [("a", &["1", "2", "3"][..]), ("b", &["4"])] {
        bench.request(object);
        bench.run(rows, SUCCEEDED);
    }
    ["1", "4", "3"].into_iter().for_each(|row| bench.edit(row));
    bench.request("a");
    assert_eq!(bench.run(&[], SUCCEEDED).1, [Why::Change(key("1")), Why::Change(key("3")), Why::Request]);
    assert_eq!(bench.run(&[], SUCCEEDED).1, [Why::Change(key("4"))]);
    assert!(bench.is_at_rest());
}

#[test]
fn a_cause_is_given_once_even_while_its_other_readers_are_still_due() {
    let mut bench: Bench = Bench::with_readers_of("shared", 50);
    bench.edit("shared");
    let (first, _) = bench.run(&["shared"], SUCCEEDED);
    bench.request(&first);
    let rest: Vec<(String, Vec<Why>)> = (0..50).map(|_| bench.run(&["shared"], SUCCEEDED)).collect();
    assert_eq!(Vec::from_iter(rest.into_iter().filter(|it| it.0 == first)), [(first, vec![Why::Request])]);
    assert!(bench.is_at_rest());
}

#[test]
fn a_timer_says_whether_it_is_a_retry_or_a_requeue() {
    let mut bench: Bench = Bench::new();
    bench.request("app");
    let causes: [Vec<Why>; 3] = [Ending::Failed, Ending::Succeeded(Some(Duration::from_secs(1))), SUCCEEDED]
        .map(|ending| {
            bench.wait();
            bench.run(&[], ending).1
        });
    assert_eq!(causes, [[Why::Request], [Why::Retry], [Why::Requeue]]);
}
