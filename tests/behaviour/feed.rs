use crate::counting_waker;
use futures::{StreamExt, executor::block_on_stream};
use kube_lockfree_core::{Batch, Feed, FeedEvent, SetChange, SnapshotMap, SnapshotSet, Subscription};
use std::{
    iter,
    task::{Context, Poll},
    thread,
};

fn changes<S: Clone, C: Clone>(subscription: &mut Subscription<S, C>) -> Vec<C> {
    let events = iter::from_fn(|| subscription.try_next());
    let change = |event| match event {
        FeedEvent::Initial(_) => None,
        FeedEvent::Change(change) => Some(change),
        FeedEvent::Resync(_) => panic!("an unexpected resync"),
    };
    events.filter_map(change).collect()
}

#[test]
fn a_late_subscriber_gets_the_state_and_then_old_and_new_values() {
    let map = SnapshotMap::new();
    map.insert("a", 1);
    let mut subscription = map.subscribe();
    map.insert("a", 2);
    let mut batch = Batch::new();
    batch.insert("b", 3).remove("b").remove("absent");
    map.apply(batch);

    assert!(matches!(subscription.try_next(), Some(FeedEvent::Initial(state)) if state.get("a") == Some(&1)));
    let seen = changes(&mut subscription);
    let seen =
        Vec::from_iter(seen.iter().map(|change| (*change.key(), change.old_value(), change.new_value())));
    assert_eq!(seen, [("a", Some(&1), Some(&2)), ("b", None, Some(&3)), ("b", Some(&3), None)]);
}

#[test]
fn a_set_publishes_only_the_writes_that_took_effect() {
    let set = SnapshotSet::new();
    let mut subscription = set.subscribe();
    set.insert(1);
    set.insert(1);
    set.apply([SetChange::Insert(1), SetChange::Insert(2), SetChange::Remove(3)]);
    set.remove(&1);
    assert_eq!(
        changes(&mut subscription),
        [SetChange::Insert(1), SetChange::Insert(2), SetChange::Remove(1)]
    );
}

#[test]
fn a_stalled_subscriber_is_told_to_resync_just_past_its_limit_and_delays_nobody() {
    let set = SnapshotSet::new();
    let [mut at_limit, mut past_limit] = [10, 9].map(|limit| set.subscribe_with_limit(limit));
    set.apply((0..10).map(SetChange::Insert));
    assert_eq!(changes(&mut at_limit).len(), 10);

    past_limit.try_next();
    assert!(matches!(past_limit.try_next(), Some(FeedEvent::Resync(state)) if state.len() == 10));
    set.insert(10);
    assert_eq!(changes(&mut past_limit), [SetChange::Insert(10)]);
}

#[test]
fn lag_follows_the_slowest_subscriber_that_is_left() {
    let feed: Feed<u8, u8> = Feed::default();
    let mut subscriptions = Vec::from_iter((0..40).map(|_| feed.subscribe()));
    assert!(feed.update(|_| Some((1, vec![1, 2, 3]))) && !feed.update(|_| None));
    subscriptions[1..].iter_mut().for_each(|subscription| assert_eq!(changes(subscription), [1, 2, 3]));
    assert_eq!(feed.max_lag(), 3);
    subscriptions.remove(0).try_next();
    assert_eq!(feed.max_lag(), 0);
}

#[test]
fn only_news_and_the_end_wake_a_subscriber() {
    let (waker, wakes) = counting_waker();
    let cx = &mut Context::from_waker(&waker);
    let feed: Feed<u8, u8> = Feed::new(0);
    let mut subscription = feed.subscribe();
    subscription.try_next();

    assert!(subscription.poll_next_unpin(cx).is_pending());
    feed.update(|_| Some((1, Vec::new())));
    drop(feed.subscribe());
    assert_eq!(wakes(), 0);
    feed.update(|_| Some((2, vec![2])));
    assert_eq!((wakes(), changes(&mut subscription)), (1, vec![2]));

    assert!(subscription.poll_next_unpin(cx).is_pending());
    drop(feed);
    assert!(wakes() == 2 && matches!(subscription.poll_next_unpin(cx), Poll::Ready(None)));
}

#[test]
fn every_subscriber_sees_racing_writers_in_commit_order_up_to_the_end() {
    let feed: Feed<u32, u32> = Feed::new(0);
    let readers = [feed.subscribe(), feed.subscribe()].map(|subscription| {
        thread::spawn(move || {
            let events = block_on_stream(subscription).skip(1).zip(1..);
            events.filter(|(event, expected)| matches!(event, FeedEvent::Change(n) if n == expected)).count()
        })
    });
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..3000).all(|_| feed.update(|n| Some((n + 1, vec![n + 1])))));
        }
    });
    drop(feed);
    assert_eq!(readers.map(|reader| reader.join().unwrap()), [9000, 9000]);
}
