//! Writes in place. Here a branch has four slots, so a key's digits in base 4 are its path, the lowest first.

use crate::{beside, model, model_within};
use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};
use modelled_core::{Batch, FeedEvent, MapSnapshot, RefIndex, SnapshotMap, free_garbage_early};
use std::{
    collections::BTreeSet,
    hash::{BuildHasherDefault, Hasher},
    iter,
    sync::Arc,
    thread,
};

#[derive(Default)]
struct Identity(u64);

impl Hasher for Identity {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes[0].into();
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

type Hashing = BuildHasherDefault<Identity>;
type Map<V = u8> = SnapshotMap<u8, V, Hashing>;
type Index = RefIndex<u8, u8, Hashing>;

/// One branch. Keys 0 and 4 share a leaf.
const FLAT: [u8; 5] = [0, 1, 2, 3, 4];
/// Key 1, and a second branch that holds the others. Keys 0 and 16 share a leaf.
const DEEP: [u8; 6] = [1, 0, 4, 8, 12, 16];

/// Each value is 0, and the path to the last key is open.
fn open(keys: &[u8]) -> Arc<Map> {
    let map: Map = keys.iter().map(|key| (*key, 0)).collect();
    map.insert(keys[keys.len() - 1], 0);
    Arc::new(map)
}

/// Owner `n` refers to target `n`.
fn open_index() -> Arc<Index> {
    let index: Index = (0..4).map(|key| (key, key)).collect();
    assert!(index.insert(4, 4) && index.insert(5, 5));
    Arc::new(index)
}

fn set_both(map: &Map, value: u8) {
    map.apply(Batch::from_iter([(1, value), (2, value)]));
}

fn values<const N: usize>(map: &MapSnapshot<u8, u8, Hashing>, keys: [u8; N]) -> [u8; N] {
    keys.map(|key| map.get(&key).copied().unwrap_or(u8::MAX))
}

#[test]
fn writers_of_one_leaf_lose_nothing() {
    model(|| {
        let map = open(&FLAT);
        let other = beside(&map, |map| map.insert(4, 1));
        map.insert(0, 1);
        other();
        assert_eq!([0, 4].map(|key| map.get(&key)), [Some(1); 2]);
    });
}

#[test]
fn updates_of_one_key_lose_nothing() {
    model(|| {
        let (map, count_up) = (open(&FLAT), |map: &Map| drop(map.update(1, |count| Some(count? + 1))));
        let other = beside(&map, count_up);
        count_up(&map);
        other();
        assert_eq!(map.get(&1), Some(2));
    });
}

#[test]
fn a_snapshot_beside_late_writes_is_one_instant_and_never_changes() {
    model_within(3, || {
        let map = open(&DEEP);
        let writer = beside(&map, |map| [4, 1].map(|key| map.insert(key, 1)));
        let snapshot = map.snapshot();
        let seen = values(&snapshot, [4, 1]);
        writer();
        assert_ne!(seen, [0, 1]);
        assert_eq!((values(&snapshot, [4, 1]), values(&map.snapshot(), [4, 1])), (seen, [1, 1]));
    });
}

#[test]
fn a_get_after_a_snapshot_is_no_older_than_that_shows() {
    model_within(2, || {
        let map = open(&FLAT);
        let writer = beside(&map, |map| map.insert(1, 1));
        let snapshot = map.snapshot();
        map.insert(2, 1);
        let later = map.get(&1);
        writer();
        assert!(snapshot.get(&1).copied() <= later);
        assert_eq!((snapshot.get(&2), map.get(&1)), (Some(&0), Some(1)));
    });
}

#[test]
fn writers_that_both_open_a_path_lose_nothing() {
    model_within(2, || {
        let map = open(&DEEP);
        let before = map.snapshot();
        let other = beside(&map, |map| map.insert(4, 1));
        map.insert(8, 1);
        other();
        assert_eq!([values(&before, [4, 8]), values(&map.snapshot(), [4, 8])], [[0, 0], [1, 1]]);
    });
}

#[test]
fn gets_never_see_half_a_transaction() {
    for [first, second] in [[1, 2], [2, 1]] {
        model(move || {
            let map = open(&FLAT);
            let writer = beside(&map, |map| set_both(map, 1));
            assert!(map.get(&first) <= map.get(&second));
            writer();
        });
    }
}

#[test]
fn a_snapshot_never_sees_half_a_transaction() {
    for keys in [[1, 2], [2, 1]] {
        model_within(3, move || {
            let map = open(&FLAT);
            let writer = beside(&map, |map| set_both(map, 1));
            let [first, second] = values(&map.snapshot(), keys);
            writer();
            assert_eq!((first, values(&map.snapshot(), keys)), (second, [1, 1]));
        });
    }
}

#[test]
fn a_transaction_against_a_write_of_one_of_its_slots() {
    for key in [1, 2] {
        model_within(3, move || {
            let map = open(&FLAT);
            let writer = beside(&map, |map| set_both(map, 1));
            let old = map.insert(key, 9);
            writer();
            let expected = if old == Some(1) { 9 } else { 1 };
            assert_eq!(values(&map.snapshot(), [key, 3 - key]), [expected, 1]);
        });
    }
}

#[test]
fn racing_transactions_take_effect_one_after_the_other() {
    model_within(3, || {
        let map = open(&FLAT);
        let other = beside(&map, |map| set_both(map, 1));
        set_both(&map, 2);
        other();
        assert!([[1, 1], [2, 2]].contains(&values(&map.snapshot(), [1, 2])));
    });
}

#[test]
fn a_transaction_fails_if_a_slot_that_it_only_read_has_changed() {
    model_within(3, || {
        let map = open(&FLAT);
        let other = beside(&map, |map| (map.insert(5, 1), map.get(&2)).1);
        let mut batch = Batch::from_iter([(2, 1)]);
        batch.remove(5);
        map.apply(batch);
        // If the other thread saw the old value of key 2, its insert came before the batch.
        assert!(other() == Some(1) || !map.contains_key(&5));
    });
}

#[test]
fn a_merge_against_a_write_below_it() {
    model_within(3, || {
        let map = open(&DEEP);
        assert_eq!([16, 12].map(|key| map.remove(&key)), [Some(0); 2]);
        let writer = beside(&map, |map| map.insert(4, 1));
        map.remove(&8);
        writer();
        assert_eq!(BTreeSet::from_iter(map.snapshot()), [(0, 0), (1, 0), (4, 1)].into());
    });
}

#[test]
fn a_write_in_place_against_subscribing() {
    model(|| {
        let map = open(&FLAT);
        let writer = beside(&map, |map| map.insert(1, 1));
        let mut subscription = map.subscribe();
        let Some(FeedEvent::Initial(first)) = subscription.try_next() else { unreachable!() };
        let [in_first] = values(&first, [1]);
        writer();
        assert_eq!(usize::from(in_first) + iter::from_fn(|| subscription.try_next()).count(), 1);
    });
}

#[test]
fn each_replaced_value_is_dropped_once() {
    model_within(2, || {
        free_garbage_early();
        let value = Arc::new(());
        let batch = |value: &Arc<()>| Batch::from_iter([1, 2].map(|key| (key, Arc::clone(value))));
        let map: Arc<Map<Arc<()>>> =
            Arc::new(FLAT.into_iter().map(|key| (key, Arc::clone(&value))).collect());
        map.insert(0, Arc::clone(&value));
        let others = batch(&value);
        let other = beside(&map, |map| map.apply(others));
        map.apply(batch(&value));
        other();
        drop(map);
        assert_eq!(Arc::strong_count(&value), 1);
    });
}

/// Loom fails a model in which one is dropped, unless every clone of it has happened before that.
struct Checked(AtomicU32);

impl Clone for Checked {
    fn clone(&self) -> Self {
        Self(AtomicU32::new(self.0.load(Relaxed)))
    }
}

impl Drop for Checked {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.0.with_mut(|_| ());
        }
    }
}

#[test]
fn a_value_outlives_the_gets_that_found_it() {
    for keys in [&[1][..], &[1, 2]] {
        model_within(3, move || {
            free_garbage_early();
            let entry = |key: &u8, value: u32| (*key, Checked(AtomicU32::new(value)));
            let map: Arc<Map<Checked>> = Arc::new(FLAT.iter().map(|key| entry(key, 0)).collect());
            map.insert(1, entry(&1, 0).1);
            let get = |map: &Map<Checked>| map.get(&1).map(|value| value.0.load(Relaxed));
            let reader = beside(&map, get);
            map.apply(keys.iter().map(|key| entry(key, 1)).collect());
            assert!(matches!((reader(), get(&map)), (Some(0 | 1), Some(1))));
        });
    }
}

#[test]
fn replaces_that_share_a_target_keep_both_directions() {
    model_within(2, || {
        let index = open_index();
        let other = beside(&index, |index| index.replace(1, [3]));
        index.replace(2, [3]);
        other();
        let owners = [1, 2, 3].map(|target| Vec::from_iter(BTreeSet::from_iter(index.owners_of(&target))));
        assert_eq!((owners, index.len()), ([vec![], vec![], vec![1, 2, 3]], 6));
    });
}

#[test]
fn registering_in_place_against_an_update_in_place() {
    model(|| {
        let shared = Arc::new((open_index(), open(&FLAT)));
        let watcher = beside(&shared, |(readers, objects)| {
            objects.insert(2, 1);
            readers.owners_of(&2).contains(&1)
        });
        let (readers, objects) = &*shared;
        readers.insert(1, 2);
        let seen = objects.get(&2);
        assert!(watcher() || seen == Some(1), "the update was lost");
    });
}

#[test]
fn a_snapshot_shows_no_write_that_follows_one_which_a_later_read_misses() {
    model(|| {
        let shared = Arc::new([open(&FLAT), open(&FLAT)]);
        let writer = beside(&shared, |[first, second]| (first.insert(1, 1), second.insert(1, 1)));
        let [first, second] = &*shared;
        let (earlier, later) = (second.snapshot(), first.get(&1));
        writer();
        assert!(earlier.get(&1).copied() <= later);
    });
}
