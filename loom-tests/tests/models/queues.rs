//! The work queue's adders against its owner. No run may be lost, and none doubled.

use crate::{beside, model, model_within};
use loom::{
    future::block_on,
    sync::atomic::{AtomicU8, Ordering::Relaxed},
};
use modelled_core::queue::{Adder, Priority, Queue};
use std::{future::poll_fn, iter, sync::Arc, task::Poll};

struct World {
    adder: Adder<&'static str>,
    /// What a run acts on. It is relaxed, so only the queue can order a change before a run.
    changes: AtomicU8,
}

impl World {
    fn change(&self, priority: Priority) {
        self.changes.fetch_add(1, Relaxed);
        self.adder.add("app", priority);
    }
}

fn start() -> (Arc<World>, Queue<&'static str>) {
    let queue: Queue<&str> = Queue::new();
    (Arc::new(World { adder: queue.adder(), changes: AtomicU8::new(0) }), queue)
}

/// Runs "app" if it is ready, and returns how many changes it saw. A second worker asks for work meanwhile.
fn run(world: &World, queue: &mut Queue<&'static str>) -> Option<u8> {
    let key: &str = queue.take()?.key;
    let seen: u8 = world.changes.load(Relaxed);
    assert!(queue.take().is_none(), "the key runs twice at once");
    queue.done(&key);
    Some(seen)
}

#[test]
fn an_adder_against_take_and_done() {
    model(|| {
        let (world, mut queue) = start();
        queue.add("app", Priority::Normal);
        let adder = beside(&world, |world| world.change(Priority::Normal));
        let mut runs: Vec<u8> = Vec::from_iter(run(&world, &mut queue));
        adder();
        runs.extend(iter::from_fn(|| run(&world, &mut queue)).take(2));
        assert!(matches!(runs[..], [1] | [_, 1]), "{runs:?}");
    });
}

#[test]
fn two_adders_of_one_key_against_a_run() {
    model_within(3, || {
        let (world, mut queue) = start();
        let adders = [Priority::Low, Priority::High].map(|it| beside(&world, move |world| world.change(it)));
        let mut runs: Vec<u8> = Vec::from_iter(run(&world, &mut queue));
        adders.into_iter().for_each(|join| join());
        runs.extend(iter::from_fn(|| run(&world, &mut queue)).take(2));
        assert!(matches!(runs[..], [2] | [1 | 2, 2]), "{runs:?}");
        assert_eq!((queue.depth(), queue.keys().count()), (0, 0));
    });
}

#[test]
fn two_adders_of_one_key_queue_it_once_with_the_higher_priority() {
    model(|| {
        let (world, mut queue) = start();
        let other = beside(&world, |world| world.change(Priority::High));
        world.change(Priority::Low);
        queue.collect();
        other();
        queue.collect();
        assert_eq!(queue.depth(), 1);
        assert_eq!(queue.take().map(|work| work.priority), Some(Priority::High));
        assert!(queue.take().is_none());
    });
}

#[test]
fn an_adder_that_raises_a_key_leaves_it_no_second_turn() {
    model(|| {
        let (world, mut queue) = start();
        ["first", "app", "last"].into_iter().for_each(|key| queue.add(key, Priority::Low));
        let adder = beside(&world, |world| world.change(Priority::High));
        let mut order: Vec<&str> = Vec::from_iter(queue.take().map(|work| work.key));
        adder();
        if order != ["app"] {
            order.extend(queue.take().map(|work| work.key));
        }
        queue.done(&"app");
        queue.add("app", Priority::Low);
        order.extend(iter::from_fn(|| queue.take()).map(|work| work.key));
        assert!(
            matches!(order[..], ["app", "first", "last", "app"] | ["first", "app", "last", "app"]),
            "{order:?}"
        );
    });
}

#[test]
fn an_adder_against_putting_back_and_forgetting() {
    model(|| {
        let (world, mut queue) = start();
        queue.add("app", Priority::Normal);
        let adder = beside(&world, |world| world.change(Priority::Normal));
        let work = queue.take().unwrap();
        queue.put_back(work);
        assert_eq!(queue.take().map(|work| work.key), Some("app"));
        queue.forget(&"app");
        adder();
        world.change(Priority::Normal);
        assert!(queue.take().is_none(), "the key runs twice at once");
        queue.done(&"app");
        assert_eq!([(); 2].map(|()| run(&world, &mut queue)), [Some(2), None]);
    });
}

#[test]
fn an_adder_against_the_owner_going_to_sleep() {
    model(|| {
        let (world, mut queue) = start();
        let adder = beside(&world, |world| world.change(Priority::Normal));
        let seen: u8 = block_on(poll_fn(|cx| {
            queue.wake_on_add(cx.waker());
            run(&world, &mut queue).map_or(Poll::Pending, Poll::Ready)
        }));
        assert_eq!(seen, 1);
        adder();
    });
}
