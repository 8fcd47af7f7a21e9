use crate::{beside, model, model_within};
use futures::StreamExt;
use loom::{future::block_on, thread};
use modelled_core::{Feed, FeedEvent, Subscription, source};
use std::{iter, sync::Arc};

fn count_up(feed: &Feed<u8, u8>) {
    feed.update(|count| Some((count + 1, vec![count + 1])));
}

/// The count that a subscriber ends on, having seen no change twice and missed none unknowingly.
fn replay(from: u8, subscription: &mut Subscription<u8, u8>) -> u8 {
    iter::from_fn(|| subscription.try_next()).fold(from, |count, event| match event {
        FeedEvent::Initial(state) | FeedEvent::Resync(state) => state,
        FeedEvent::Change(next) => {
            assert_eq!(next, count + 1);
            next
        }
    })
}

#[test]
fn publish_against_subscribe() {
    for lag_limit in [1, 9] {
        model_within(3, move || {
            let feed = Arc::new(Feed::new(0));
            let writers = [(); 2].map(|()| beside(&feed, count_up));
            let mut subscription = feed.subscribe_with_limit(lag_limit);
            writers.into_iter().for_each(|join| join());
            assert_eq!(replay(0, &mut subscription), 2);
        });
    }
}

#[test]
fn a_wake_up_against_going_to_sleep() {
    model(|| {
        let feed = Arc::new(Feed::new(0));
        let mut subscription = feed.subscribe();
        subscription.try_next();
        let writer = beside(&feed, count_up);
        assert!(matches!(block_on(subscription.next()), Some(FeedEvent::Change(1))));
        writer();
    });
}

#[test]
fn the_end_of_a_feed_against_going_to_sleep() {
    model(|| {
        let feed = Feed::new(0);
        let subscription = feed.subscribe();
        let writer = thread::spawn(move || count_up(&feed));
        assert_eq!(block_on(subscription.count()), 2);
        writer.join().unwrap();
    });
}

#[test]
fn close_against_send() {
    model(|| {
        let (sender, mut receiver) = source::channel("racing", 9);
        let sender = Arc::new(sender);
        let accepted = beside(&sender, |sender| (0..2).filter(|event| sender.send(*event).is_ok()).count());
        receiver.close();
        let received = block_on(receiver.count());
        assert_eq!(received, accepted());
    });
}

#[test]
fn a_send_and_the_last_senders_drop_against_going_to_sleep() {
    model(|| {
        let (sender, mut receiver) = source::channel("sleepy", 1);
        let sending = thread::spawn(move || sender.send(7).map(|()| sender));
        assert_eq!(block_on(receiver.next()), Some(Ok(7)));
        let sender = sending.join().unwrap();
        let dropping = thread::spawn(move || drop(sender));
        assert_eq!(block_on(receiver.next()), None);
        dropping.join().unwrap();
    });
}

#[test]
fn collect_against_publish() {
    for lag_limit in [1, 9] {
        model(move || {
            let feed = Arc::new(Feed::new(0));
            let mut subscription = feed.subscribe_with_limit(lag_limit);
            let writer = beside(&feed, |feed| (0..3).for_each(|_| count_up(feed)));
            let so_far = replay(0, &mut subscription);
            writer();
            assert_eq!(replay(so_far, &mut subscription), 3);
        });
    }
}
