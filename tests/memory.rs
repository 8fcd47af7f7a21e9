//! What is allocated, and when it is freed. The allocator is shared, so the tests take turns.

use kube_lockfree_core::{
    queue::{Adder, Priority, Queue},
    schedule::{Consumer, Producer},
    *,
};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use std::{
    alloc::System,
    env,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn live_bytes() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}

/// The harness allocates on its own threads now and then, so this takes the quietest of many rounds.
fn allocations_per_round(mut round: impl FnMut(u64)) -> usize {
    let count = |number: u64| {
        let before = ALLOCATOR.stats().allocations;
        round(number);
        ALLOCATOR.stats().allocations - before
    };
    (0..100).map(count).min().unwrap()
}

/// `CHURN_OPERATIONS=n` sets how many.
#[test]
fn operations_on_ever_new_keys_leave_memory_flat() {
    const WINDOW: u64 = 200;
    const OPERATIONS_PER_STEP: u64 = 8;
    let operations: u64 = env::var("CHURN_OPERATIONS")
        .map_or(500_000, |text| text.parse().expect("CHURN_OPERATIONS is a number"));
    let _turn = turn();
    let (map, set, index, versions) =
        (SnapshotMap::new(), SnapshotSet::new(), RefIndex::new(), ResourceVersionMap::new());
    let (pods, _stalled, _snapshot) =
        (Scope::new("", "Pod"), map.subscribe_with_limit(100), index.snapshot());
    let step = |new: u64| {
        let old = new - WINDOW;
        map.insert(new, new);
        map.remove(&old);
        set.insert(new);
        set.remove(&old);
        index.replace(new, [new / 2]);
        index.remove_owner(&old);
        versions.observe(pods.key("ns", &new.to_string()), "uid", "1");
        versions.observe_delete(pods.key("ns", &old.to_string()), "uid");
    };
    (WINDOW..10_000).for_each(step);
    let warm = live_bytes();
    (10_000..10_000 + operations / OPERATIONS_PER_STEP).for_each(step);
    assert!(live_bytes() < warm + 32_768, "from {warm} to {} bytes", live_bytes());
    assert_eq!([map.len(), set.len(), index.len(), versions.len()], [WINDOW as usize; 4]);
}

#[test]
fn removing_every_entry_gives_back_every_node() {
    let _turn = turn();
    let set = SnapshotSet::new();
    let empty = live_bytes();
    assert!((0..50_000).all(|item| set.insert(item)) && (1..50_000).all(|item| set.remove(&item)));
    assert!(live_bytes() < empty + 16_384 && set.len() == 1, "from {empty} to {} bytes", live_bytes());
}

#[test]
fn a_queue_gives_its_memory_back_once_a_burst_is_worked_off() {
    let _turn = turn();
    let mut queue: Queue<u32> = Queue::new();
    let (adder, empty): (Adder<u32>, usize) = (queue.adder(), live_bytes());
    (0..20_000).for_each(|key| adder.add(key, Priority::Low));
    (10_000..30_000).for_each(|key| adder.add_after(key, Priority::High, Duration::from_secs(1)));
    queue.add_all(30_000..40_000, ());
    (15_000..25_000).for_each(|key| queue.forget(&key));
    assert!(live_bytes() > empty + 1_000_000);
    queue.advance(Duration::from_secs(1));
    while let Some(work) = queue.take() {
        queue.done(&work.key);
    }
    assert!(live_bytes() < empty + 32_768, "from {empty} to {} bytes", live_bytes());
}

#[test]
fn keys_that_come_and_go_leave_a_queue_flat_while_none_is_taken() {
    let _turn = turn();
    let mut queue: Queue<u32> = Queue::new();
    queue.add(0, Priority::Low);
    let before = live_bytes();
    for key in 1..50_000 {
        queue.add(key, Priority::Low);
        queue.add(key, Priority::High);
        queue.forget(&key);
    }
    assert!(live_bytes() < before + 32_768, "from {before} to {} bytes", live_bytes());
    assert_eq!([(); 2].map(|()| queue.take().map(|work| work.key)), [Some(0), None]);
}

#[test]
fn a_long_list_drops_on_a_small_stack_and_a_producer_keeps_none_of_it() {
    let _turn = turn();
    let (consumer, item): (Consumer<Arc<()>>, Arc<()>) = Default::default();
    let producer: Producer<Arc<()>> = consumer.producer();
    (0..500_000).for_each(|_| producer.push(Arc::clone(&item)));
    thread::Builder::new().stack_size(256 << 10).spawn(|| drop(consumer)).unwrap().join().unwrap();
    assert_eq!(Arc::strong_count(&item), 1);
}

#[test]
fn a_value_is_freed_with_its_last_holder_and_no_later_write() {
    let _turn = turn();
    let (map, secret) = (SnapshotMap::new(), Arc::new("secret"));
    let is_freed = || Arc::strong_count(&secret) == 1;
    let earlier = map.snapshot();

    map.insert(1, Arc::clone(&secret));
    thread::scope(|scope| drop(scope.spawn(|| map.get(&1))));
    map.remove(&1);
    assert!(is_freed(), "held by an idle reader, or by an earlier snapshot");

    map.insert(1, Arc::clone(&secret));
    let holding = map.snapshot();
    map.remove(&1);
    let later = map.snapshot();
    assert!(!is_freed());
    drop(holding);
    assert!(is_freed(), "held by a later snapshot");

    let [mut reading, dropped, _overflowed] = [9, 9, 1].map(|limit| map.subscribe_with_limit(limit));
    map.insert(1, Arc::clone(&secret));
    map.remove(&1);
    drop(dropped);
    assert!(!is_freed());
    while reading.try_next().is_some() {}
    assert!(
        is_freed() && earlier.is_empty() && later.is_empty(),
        "held by a subscriber that is done with it"
    );
}

#[test]
fn many_entries_and_queued_changes_drop_on_a_small_stack() {
    let _turn = turn();
    let value = Arc::new(());
    let map: SnapshotMap<u32, Arc<()>> = (0..200_000).map(|key| (key, Arc::clone(&value))).collect();
    let (sender, receiver) = source::channel("long", usize::MAX);
    let feed: Feed<(), Arc<()>> = Feed::default();
    let subscription = feed.subscribe_with_limit(usize::MAX);
    for _ in 0..200_000 {
        sender.send(Arc::clone(&value)).unwrap();
        let value = Arc::clone(&value);
        feed.update(move |()| Some(((), vec![Arc::clone(&value)])));
    }
    let everything = (map, sender, receiver, subscription, feed);
    thread::Builder::new().stack_size(256 << 10).spawn(|| drop(everything)).unwrap().join().unwrap();
    assert_eq!(Arc::strong_count(&value), 1);
}

#[test]
fn the_common_cases_allocate_nothing() {
    let _turn = turn();
    let (versions, pods, index) = (ResourceVersionMap::new(), Scope::new("", "Pod"), RefIndex::new());
    let texts = Vec::from_iter((2..200).map(|version: u64| version.to_string()));
    versions.observe(pods.key("ns", "pod"), "uid", "1");
    index.replace(1, [1, 2, 3]);
    let common = |round: u64| {
        let observe = |version: &str| versions.observe(pods.key("ns", "pod"), "uid", version);
        let version = &texts[round as usize];
        assert_eq!(
            [observe(version), observe(version), observe("1")],
            [Observation::Changed, Observation::Duplicate, Observation::Stale]
        );
        assert!(!ResourceVersion::new("0").is_orderable());
        assert!(ResourceVersion::new("18446744073709551615") > ResourceVersion::new(version));
        assert!(!index.replace(1, [3, 2, 1]) && index.snapshot().owners_of(&2).iter().eq([&1]));
    };
    assert_eq!(allocations_per_round(common), 0);
    assert!(allocations_per_round(|round| assert!(index.replace(2, [round]))) > 0);
}
