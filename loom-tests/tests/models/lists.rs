//! The list from many threads to one. In the models a segment has two slots.

use crate::{beside, model, model_within};
use loom::future::block_on;
use modelled_core::schedule::{Consumer, Producer};
use std::{future::poll_fn, sync::Arc, task::Poll};

/// A list with one slot left in its first segment, and nothing to take.
fn near_the_end_of_a_segment() -> (Arc<Producer<u8>>, Consumer<u8>) {
    let mut consumer: Consumer<u8> = Consumer::default();
    let producer: Producer<u8> = consumer.producer();
    producer.push_quietly(0);
    consumer.take_all(&mut Vec::new());
    (Arc::new(producer), consumer)
}

#[test]
fn pushes_across_the_end_of_a_segment_come_in_order() {
    model(|| {
        let (producer, mut consumer) = near_the_end_of_a_segment();
        let pusher = beside(&producer, |producer| (1..5).for_each(|item| _ = producer.push_quietly(item)));
        let mut taken: Vec<u8> = Vec::new();
        consumer.take_all(&mut taken);
        pusher();
        consumer.take_all(&mut taken);
        assert_eq!(taken, [1, 2, 3, 4]);
    });
}

#[test]
fn two_producers_at_the_end_of_a_segment_deliver_each_item_once() {
    model_within(3, || {
        let (producer, mut consumer) = near_the_end_of_a_segment();
        let one = beside(&producer, |producer| (1..3).for_each(|item| _ = producer.push_quietly(item)));
        let other = beside(&producer, |producer| producer.push_quietly(9));
        let mut taken: Vec<u8> = Vec::new();
        consumer.take_all(&mut taken);
        one();
        other();
        consumer.take_all(&mut taken);
        assert!([[9, 1, 2], [1, 9, 2], [1, 2, 9]].iter().any(|order| taken == order), "{taken:?}");
    });
}

#[test]
fn two_producers_that_both_begin_a_segment_lose_no_item() {
    model(|| {
        let (producer, mut consumer) = near_the_end_of_a_segment();
        producer.push_quietly(1);
        let other = beside(&producer, |producer| producer.push_quietly(2));
        producer.push_quietly(3);
        other();
        let mut taken: Vec<u8> = Vec::new();
        consumer.take_all(&mut taken);
        assert!(taken == [1, 2, 3] || taken == [1, 3, 2], "{taken:?}");
    });
}

#[test]
fn an_ended_push_is_taken_wherever_another_producer_has_stalled() {
    model(|| {
        let (producer, mut consumer) = near_the_end_of_a_segment();
        let stalled = beside(&producer, |producer| producer.push_quietly(1));
        producer.push_quietly(2);
        let mut taken: Vec<u8> = Vec::new();
        consumer.take_all(&mut taken);
        assert!(taken.contains(&2));
        stalled();
        consumer.take_all(&mut taken);
        assert!(taken == [1, 2] || taken == [2, 1], "{taken:?}");
    });
}

#[test]
fn two_producers_against_the_consumer_going_to_sleep() {
    model_within(2, || {
        let mut consumer: Consumer<u8> = Consumer::default();
        let producer: Arc<Producer<u8>> = Arc::new(consumer.producer());
        let pushers = [1, 2].map(|item| beside(&producer, move |producer| producer.push(item)));
        let mut taken: Vec<u8> = Vec::new();
        block_on(poll_fn(|cx| {
            consumer.register(cx.waker());
            consumer.take_all(&mut taken);
            if taken.len() < 2 { Poll::Pending } else { Poll::Ready(()) }
        }));
        pushers.into_iter().for_each(|join| join());
        assert!(taken == [1, 2] || taken == [2, 1], "{taken:?}");
    });
}
