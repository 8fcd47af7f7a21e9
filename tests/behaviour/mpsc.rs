//! The list through which other threads reach an owner, and the jobs that it shares out.

use crate::counting_waker;
use kube_lockfree_core::schedule::{Consumer, Jobs, Producer};
use std::{sync::Arc, thread};

fn list<T>() -> (Producer<T>, Consumer<T>) {
    let consumer: Consumer<T> = Consumer::default();
    (consumer.producer(), consumer)
}

#[test]
fn items_come_once_and_in_order_wherever_a_segment_ends() {
    let (producer, mut consumer) = list::<u32>();
    let (mut taken, mut pushed): (Vec<u32>, u32) = (Vec::new(), 0);
    // A segment has 64 slots.
    for burst in [0, 1, 63, 0, 64, 65, 62, 1, 1, 10_000, 0, 3] {
        (pushed..pushed + burst).for_each(|item| producer.push(item));
        pushed += burst;
        consumer.take_all(&mut taken);
        assert!(taken.iter().copied().eq(0..pushed), "after a burst of {burst}");
    }
}

#[test]
fn the_items_of_each_thread_come_once_and_in_its_order() {
    const EACH: u32 = 10_000;
    let (producer, mut consumer) = list::<(u8, u32)>();
    let mut taken: Vec<(u8, u32)> = Vec::new();
    thread::scope(|scope| {
        let producer: &Producer<(u8, u32)> = &producer;
        let threads = [0, 1, 2].map(|id| scope.spawn(move || (0..EACH).for_each(|n| producer.push((id, n)))));
        while !threads.iter().all(|thread| thread.is_finished()) {
            consumer.take_all(&mut taken);
            thread::yield_now();
        }
    });
    consumer.take_all(&mut taken);
    for id in 0..3 {
        assert!(taken.iter().filter(|item| item.0 == id).map(|item| item.1).eq(0..EACH), "thread {id}");
    }
}

#[test]
fn a_quiet_push_wakes_nobody_and_says_whether_that_is_needed() {
    let ((producer, mut consumer), (waker, wakes)) = (list::<u32>(), counting_waker());
    consumer.register(&waker);
    assert_eq!(([1, 2].map(|item| producer.push_quietly(item)), wakes()), ([true, false], 0));
    consumer.take_all(&mut Vec::new());
    producer.push(3);
    assert_eq!(wakes(), 1);
}

#[test]
fn items_go_with_the_consumer_and_later_ones_are_not_kept() {
    let ((producer, mut consumer), item) = (list::<Arc<()>>(), Arc::new(()));
    let push = |count: usize| (0..count).for_each(|_| producer.push(Arc::clone(&item)));
    push(100);
    consumer.take_all(&mut Vec::new());
    assert_eq!(Arc::strong_count(&item), 1, "an item that was taken is still held");
    push(200);
    assert_eq!(Arc::strong_count(&item), 201);
    drop(consumer);
    assert_eq!(Arc::strong_count(&item), 1);
    push(100);
    assert_eq!(Arc::strong_count(&item), 1);
}

#[test]
fn jobs_are_taken_in_order_until_none_is_left() {
    let jobs: Jobs<char> = Jobs::from_iter(['a', 'b']);
    let taken: [(usize, Option<char>); 4] = [(); 4].map(|()| (jobs.left(), jobs.take()));
    assert_eq!(taken, [(2, Some('a')), (1, Some('b')), (0, None), (0, None)]);
}
