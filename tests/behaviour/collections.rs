use crate::Unseeded;
use kube_lockfree_core::*;
use std::{
    hash::{BuildHasher, Hash, Hasher},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

#[test]
fn snapshots_can_be_sent_shared_and_kept() {
    fn is_owned<T: Send + Sync + 'static>(_: T) {}
    let map: SnapshotMap<String, u8> = [("a".to_owned(), 1)].into_iter().collect();
    let snapshot = map.snapshot();
    is_owned((
        map.snapshot().into_iter(),
        SnapshotSet::<u8>::new().snapshot(),
        RefIndex::<u8, u8>::new().snapshot(),
    ));
    drop(map);
    assert_eq!(
        thread::spawn(move || snapshot.get_key_value("a").map(|(k, v)| (k.clone(), *v))).join().unwrap(),
        Some(("a".into(), 1))
    );
}

#[test]
fn a_reader_never_sees_half_a_batch() {
    let map: SnapshotMap<u32, u32> = (0..100).map(|key| (key, 0)).collect();
    thread::scope(|scope| {
        let writer =
            scope.spawn(|| (1..500).for_each(|round| map.apply((0..100).map(|key| (key, round)).collect())));
        while !writer.is_finished() {
            let snapshot = map.snapshot();
            assert!(snapshot.iter().all(|(_, round)| Some(round) == snapshot.get(&0)));
        }
    });
    assert_eq!(map.get(&99), Some(499));
}

#[test]
fn racing_updates_lose_nothing() {
    let map: SnapshotMap<&str, u32> = SnapshotMap::new();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..2000).for_each(|_| drop(map.update("n", |n| Some(n.map_or(1, |n| n + 1))))));
        }
    });
    assert_eq!(map.get("n"), Some(8000));
}

#[test]
fn a_diff_looks_only_at_what_changed() {
    static HASHES: AtomicUsize = AtomicUsize::new(0);
    #[derive(Clone, PartialEq, Eq)]
    struct Counted(u32);
    impl Hash for Counted {
        fn hash<H: Hasher>(&self, state: &mut H) {
            HASHES.fetch_add(1, Relaxed);
            self.0.hash(state);
        }
    }

    // Two changes, each in an old and a new leaf of up to 16 entries.
    const MOST_HASHES: usize = 2 * 2 * 16;
    let old: MapSnapshot<Counted, u32, Unseeded> = (0..100_000).map(|key| (Counted(key), 0)).collect();
    for key in (0..2000).step_by(2) {
        let mut new = old.clone();
        new.insert(Counted(key), 1);
        new.remove(&Counted(key + 1));
        HASHES.store(0, Relaxed);
        assert_eq!(old.diff(&new).count(), 2);
        assert!(HASHES.load(Relaxed) <= MOST_HASHES, "{HASHES:?} hashes at key {key}");
    }
}

#[test]
fn clones_and_extensions_are_independent() {
    let (map, set, index) = (SnapshotMap::new(), SnapshotSet::new(), RefIndex::new());
    let (mut map_copy, mut set_copy, mut index_copy) = (map.clone(), set.clone(), index.clone());
    map_copy.extend([(1, 1)]);
    set_copy.extend([1]);
    index_copy.extend([(1, 1), (1, 1)]);
    assert!(map.is_empty() && set.is_empty() && index.is_empty());
    assert_eq!((map_copy.clone().len(), set_copy.clone().len(), index_copy.clone().len()), (1, 1, 1));
}

#[test]
fn collected_structures_know_their_size() {
    let (map, set) =
        (SnapshotMap::<u8, u8>::from_iter([(1, 1), (2, 2)]), SnapshotSet::<u8>::from_iter([1, 2, 2]));
    let index: RefIndex<u8, u8> = RefIndex::from_iter([(1, 1), (1, 2)]);
    assert_eq!(
        [(map.len(), map.is_empty()), (set.len(), set.is_empty()), (index.len(), index.is_empty())],
        [(2, false); 3]
    );
    assert_eq!(map.snapshot(), MapSnapshot::from_iter([(2, 2), (1, 1)]));
    assert_ne!(map.snapshot(), MapSnapshot::from_iter([(2, 2), (1, 9)]));
    assert_eq!((map.snapshot().keys().len(), map.snapshot().values().sum::<u8>()), (2, 3));
}

#[test]
fn a_lookup_compares_about_one_item() {
    static COMPARISONS: AtomicUsize = AtomicUsize::new(0);
    #[derive(Hash)]
    struct Probe(u32);
    impl Equivalent<u32> for Probe {
        fn equivalent(&self, item: &u32) -> bool {
            COMPARISONS.fetch_add(1, Relaxed);
            self.0 == *item
        }
    }

    let set: SetSnapshot<u32, Unseeded> = (0..3000).collect();
    assert!((0..3000).all(|item| set.contains(&Probe(item))));
    assert!(COMPARISONS.load(Relaxed) < 4000, "{COMPARISONS:?}");
}

#[test]
fn a_set_holds_a_type_of_no_size() {
    let set = SnapshotSet::new();
    assert!(set.insert(()) && !set.insert(()) && set.remove(&()));
}

#[test]
fn each_default_hasher_has_its_own_seed_and_reads_every_input() {
    let [a, b] = [DefaultHashBuilder::default(), DefaultHashBuilder::default()];
    assert_ne!(a.hash_one("key"), b.hash_one("key"));
    assert_ne!(a.hash_one("key"), a.hash_one("kez"));
    assert_ne!(a.hash_one(1_u64), a.hash_one(2_u64));
}

#[test]
fn debug_shows_no_values() {
    let map: SnapshotMap<&str, &str> = SnapshotMap::new();
    let changes = [Some("hunter2"), Some("hunter2"), None].map(|value| map.update("key", |_| value).unwrap());
    assert_eq!(format!("{changes:?}"), r#"[Added("key"), Replaced("key"), Removed("key")]"#);
    map.insert("key", "hunter2");
    let batch = Batch::from_iter([("key", "hunter2")]);
    let shown =
        format!("{map:?} {:?} {:?} {batch:?} {:?}", map.snapshot(), map.snapshot().iter(), map.subscribe());
    assert!(shown.contains("len: 1") && !shown.contains("hunter2"), "{shown}");
}
