use crate::counting_waker;
use futures::{FutureExt, StreamExt, channel::mpsc, executor::block_on_stream, stream};
use kube_lockfree_core::{
    EventSource,
    source::{self, BoxSource, SendError},
};
use std::{sync::Arc, task::Context, thread};

type Source = BoxSource<u8, &'static str>;

const WRAPPERS: [fn(Source) -> Source; 5] = [
    |source| source,
    |source| source.map_events(|event| event).boxed_source(),
    |source| source.filter_events(|_| true).boxed_source(),
    |source| source.merge_with(source::named("nothing", stream::empty())).boxed_source(),
    |source| source::named("nothing", stream::empty()).merge_with(source).boxed_source(),
];

/// controller-runtime#1790
#[test]
fn every_wrapper_forwards_errors_and_the_end_and_drops_its_input() {
    for wrap in WRAPPERS {
        let (input, events) = mpsc::unbounded();
        let mut wrapped = wrap(source::named("input", events).boxed_source());
        for item in [Ok(1), Err("broken"), Ok(2)] {
            assert_eq!(wrapped.next().now_or_never(), None);
            input.unbounded_send(item).unwrap();
            assert_eq!(wrapped.next().now_or_never(), Some(Some(item)));
        }
        drop(input);
        assert_eq!(wrapped.next().now_or_never(), Some(None));

        let (input, events) = mpsc::unbounded();
        drop(wrap(source::named("input", events).boxed_source()));
        assert!(input.is_closed());
    }
}

/// controller-runtime#3057
#[test]
fn a_source_displays_the_same_while_its_state_changes() {
    let (sender, receiver) = source::channel("webhooks", usize::MAX);
    let source = receiver.map_events(|n: u32| n + 1).merge_with(source::named("timer", stream::empty()));
    let mut source = source.filter_events(|n| n % 2 == 0);
    let producer = thread::spawn(move || (0..5000).for_each(|n| sender.send(n).unwrap()));
    let mut received = 0;
    while let Some(event) = futures::executor::block_on(source.next()) {
        received += 2;
        assert_eq!(
            (event, format!("{source} {source:?}")),
            (Ok(received), r#"webhooks + timer Filter { source: "webhooks + timer", .. }"#.into())
        );
    }
    producer.join().unwrap();
    assert_eq!(received, 5000);
}

#[test]
fn a_merge_takes_turns() {
    let [a, b] = [1, 2].map(|n| source::named("endless", stream::repeat(Ok::<u8, ()>(n))));
    assert_eq!(Vec::from_iter(block_on_stream(a.merge_with(b)).take(4)), [Ok(1), Ok(2), Ok(1), Ok(2)]);
}

#[test]
fn a_filter_that_rejects_everything_lets_other_tasks_run() {
    let (waker, wakes) = counting_waker();
    let mut source = source::named("endless", stream::repeat(Ok::<u8, ()>(1))).filter_events(|_| false);
    assert!(source.poll_next_unpin(&mut Context::from_waker(&waker)).is_pending());
    assert_eq!(wakes(), 1);
}

#[test]
fn a_channel_hands_back_what_it_refuses_and_delivers_what_it_accepted() {
    let (sender, mut receiver) = source::channel("pair", 2);
    assert_eq!([1, 2, 3].map(|n| sender.send(n)), [Ok(()), Ok(()), Err(SendError::Full(3))]);
    assert_eq!(receiver.next().now_or_never(), Some(Some(Ok(1))));
    assert_eq!(sender.send(3), Ok(()), "receiving makes room");
    receiver.close();
    let refused = sender.send(4).unwrap_err();
    assert_eq!((refused.to_string().as_str(), refused.into_inner()), ("the channel is closed", 4));
    assert_eq!(Vec::from_iter(block_on_stream(receiver)), [Ok(2), Ok(3)]);
}

#[test]
fn a_dropped_receiver_frees_its_queue_and_refuses_more() {
    let (event, (sender, receiver)) = (Arc::new(()), source::channel("dropped", 1));
    sender.send(Arc::clone(&event)).unwrap();
    drop(receiver);
    assert_eq!(Arc::strong_count(&event), 1);
    assert!(matches!(sender.send(event), Err(SendError::Closed(_))));
}
