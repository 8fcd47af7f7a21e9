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
    time::{Duration, Instant},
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

/// Waits, and touches no structure meanwhile. What a write in place has replaced is freed by another thread.
fn soon(holds: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !holds() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(10));
    }
    holds()
}

/// The live bytes, once all that earlier writes have replaced is freed.
fn bytes_at_rest() -> usize {
    // Garbage is freed in the order of its sweeps, so the second of these outlasts all that came before the first.
    for _ in 0..2 {
        let (map, last) = (large_map(&Arc::new(())), Arc::new(()));
        map.insert(0, Arc::clone(&last));
        map.remove(&0);
        assert!(soon(|| Arc::strong_count(&last) == 1));
    }
    thread::sleep(Duration::from_millis(20));
    live_bytes()
}

/// It is written in place.
fn large_map<V: Clone>(value: &V) -> SnapshotMap<u32, V> {
    (0..1000).map(|key| (key, value.clone())).collect()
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
    let warm = bytes_at_rest();
    (10_000..10_000 + operations / OPERATIONS_PER_STEP).for_each(step);
    assert!(soon(|| live_bytes() < warm + 32_768), "from {warm} to {} bytes", live_bytes());
    assert_eq!([map.len(), set.len(), index.len(), versions.len()], [WINDOW as usize; 4]);
}

#[test]
fn removing_every_entry_gives_back_every_node() {
    let _turn = turn();
    let set = SnapshotSet::new();
    let empty = bytes_at_rest();
    assert!((0..50_000).all(|item| set.insert(item)) && (1..50_000).all(|item| set.remove(&item)));
    assert!(
        soon(|| live_bytes() < empty + 16_384) && set.len() == 1,
        "from {empty} to {} bytes",
        live_bytes()
    );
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
fn a_value_that_a_write_in_place_has_removed_is_freed_in_a_quiet_process() {
    let _turn = turn();
    let (map, index, secret) = (large_map(&Arc::new(0)), RefIndex::new(), Arc::new(1));
    (0..100).for_each(|owner| _ = index.insert(owner, Arc::new(owner + 2)));
    let earlier = (map.snapshot(), index.snapshot());
    let write = || {
        map.insert(1, Arc::clone(&secret));
        index.insert(1, Arc::clone(&secret));
        assert!(map.remove(&1).is_some() && index.remove(&1, &secret));
    };
    // Twice, as the thread that frees has gone to sleep in between.
    for _ in 0..2 {
        write();
        assert!(soon(|| Arc::strong_count(&secret) == 1), "held for a thread that is idle");
        thread::sleep(Duration::from_millis(300));
        thread::scope(|scope| drop(scope.spawn(write)));
        assert!(soon(|| Arc::strong_count(&secret) == 1), "held for a thread that has ended");
    }
    assert_eq!((earlier.0.len(), earlier.1.len()), (1000, 100));
}

#[test]
fn a_snapshot_that_is_held_through_a_million_writes_keeps_only_what_it_sees() {
    let _turn = turn();
    let (seen, unseen, empty) = (Arc::new(1), Arc::new(2), bytes_at_rest());
    let map = large_map(&seen);
    let (snapshot, one_version) = (map.snapshot(), live_bytes() - empty);
    let mut peak = 0;
    for write in 0..1_000_000 {
        map.insert(write % 1000, Arc::clone(&unseen));
        if write % 10_000 == 0 {
            drop(map.snapshot());
            peak = peak.max(Arc::strong_count(&unseen));
        }
    }
    assert!(peak < 250_000, "garbage piled up during the writes: {peak} values");
    assert!(soon(|| [&seen, &unseen].map(Arc::strong_count) == [1001; 2]));
    assert!(soon(|| live_bytes() < empty + 2 * one_version + 16_384), "{} bytes", live_bytes() - empty);
    assert!(snapshot.values().all(|value| **value == 1) && snapshot.len() == 1000);
}

#[test]
fn a_panic_in_a_deferred_drop_reaches_no_writer_and_stops_no_freeing() {
    struct Panics;

    impl Drop for Panics {
        fn drop(&mut self) {
            std::panic::resume_unwind(Box::new(()));
        }
    }

    let _turn = turn();
    let (map, secret) = (large_map::<Option<Arc<dyn Send + Sync>>>(&None), Arc::new(()));
    for _ in 0..2000 {
        map.apply(Batch::from_iter([(0, Some(Arc::new(Panics) as _))]));
        map.apply(Batch::from_iter([(0, None)]));
    }
    map.insert(0, Some(Arc::clone(&secret) as _));
    map.remove(&0);
    assert!(soon(|| Arc::strong_count(&secret) == 1));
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
fn a_write_to_a_large_structure_copies_a_path_only_after_a_snapshot() {
    const LEN: u64 = 20_000;
    let _turn = turn();
    let (map, set, index, table) =
        (SnapshotMap::new(), SnapshotSet::new(), RefIndex::new(), table::Table::<u64, u64>::new());
    for key in 0..LEN {
        _ = (map.insert(key, key), set.insert(key), index.insert(key, key), table.insert(key, key));
    }
    let writes: [(&str, &dyn Fn(u64)); 8] = [
        ("map insert", &|key| _ = (map.insert(key, 0), map.get(&key))),
        ("map remove", &|key| _ = map.remove(&key)),
        ("map batch", &|key| map.apply(Batch::from_iter([(key, 1), (key + 1, 1)]))),
        ("set remove", &|key| _ = (set.remove(&key), set.contains(&key))),
        ("set insert", &|key| _ = set.insert(key)),
        ("index replace", &|key| _ = (index.replace(key, [key + 1]), index.owners_of(&key))),
        ("index remove", &|key| _ = index.remove_owner(&key)),
        ("table insert", &|key| _ = (table.insert(key, 0), table.get(&key))),
    ];
    let bytes_per_write = |write: &dyn Fn(u64), keys: std::ops::Range<u64>, takes_snapshots: bool| {
        let mut bytes = Vec::from_iter(keys.map(|key| {
            let _held =
                takes_snapshots.then(|| (map.snapshot(), set.snapshot(), index.snapshot(), table.snapshot()));
            let before = ALLOCATOR.stats().bytes_allocated;
            write(key);
            ALLOCATOR.stats().bytes_allocated - before
        }));
        bytes.sort_unstable();
        bytes[bytes.len() / 2]
    };
    for (name, write) in writes {
        let (in_place, copying) =
            (bytes_per_write(write, 0..5000, false), bytes_per_write(write, 5000..5100, true));
        // The path has three branches, of over 128 bytes each.
        assert!(in_place + 3 * 128 < copying, "{name}: {in_place} and {copying} bytes");
    }
}

/// A trie that never split or merged its leaves would still give the right answers.
#[test]
fn leaves_stay_small_and_well_filled_however_a_set_is_filled_and_emptied() {
    const LEN: u64 = 6000;
    type Edit = fn(SetSnapshot<u64>, Vec<SetChange<u64>>) -> SetSnapshot<u64>;
    fn in_batches(set: SetSnapshot<u64>, changes: Vec<SetChange<u64>>, len: usize) -> SetSnapshot<u64> {
        // Its subscriber makes it copy paths, which frees at once.
        let set = SnapshotSet::from_iter(set);
        let _subscription = set.subscribe_with_limit(1);
        changes.chunks(len).for_each(|batch| set.apply(batch.iter().copied()));
        set.snapshot()
    }
    let one_by_one: Edit = |mut set, changes| {
        for change in changes {
            match change {
                SetChange::Insert(item) => set.insert(item),
                SetChange::Remove(item) => set.remove(&item),
            };
        }
        set
    };
    let edits: [Edit; 3] = [
        one_by_one,
        |set, changes| in_batches(set, changes, 20),
        |set, changes| in_batches(set, changes, usize::MAX),
    ];
    let _turn = turn();
    for (way, edit) in edits.into_iter().enumerate() {
        let (mut set, empty) = (SetSnapshot::default(), bytes_at_rest());
        for changes in
            [(0..LEN).map(SetChange::Insert).collect(), (LEN / 60..LEN).map(SetChange::Remove).collect()]
        {
            set = edit(set, changes);
            let (each, before) =
                (live_bytes().saturating_sub(empty) / set.len(), ALLOCATOR.stats().bytes_allocated);
            (0..100).for_each(|item| _ = set.clone().remove(&item));
            let copied = (ALLOCATOR.stats().bytes_allocated - before) / 100;
            println!("way {way}, {} items: {each} bytes each, {copied} for a write", set.len());
            assert!(
                each < 45 && copied < 800,
                "way {way}, {} items: {each} bytes each, {copied} for a write",
                set.len()
            );
        }
    }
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
