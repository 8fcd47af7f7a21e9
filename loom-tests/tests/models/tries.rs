use crate::{beside, model};
use loom::thread;
use modelled_core::{Feed, RefIndex, RefSnapshot, SnapshotMap};
use std::{collections::BTreeSet, panic::resume_unwind, sync::Arc};

fn edges(index: &RefSnapshot<u8, u8>) -> Vec<(u8, u8)> {
    let forward = BTreeSet::from_iter(index.iter().map(|(owner, target)| (*owner, *target)));
    let backward = index.targets().flat_map(|t| index.owners_of(t).into_iter().map(|owner| (owner, *t)));
    assert_eq!(forward, backward.collect(), "the directions disagree");
    Vec::from_iter(forward)
}

#[test]
fn racing_replaces_beside_a_snapshot() {
    model(|| {
        let index = Arc::new(RefIndex::new());
        let writers = [[1, 2], [2, 3]].map(|targets| beside(&index, move |index| index.replace(0, targets)));
        let whole = [vec![(0, 1), (0, 2)], vec![(0, 2), (0, 3)]];
        let seen = edges(&index.snapshot());
        assert!(seen.is_empty() || whole.contains(&seen));
        assert_eq!(writers.map(|join| join()), [true, true]);
        assert!(whole.contains(&edges(&index.snapshot())));
    });
}

#[test]
fn replace_against_remove_target() {
    model(|| {
        let index = Arc::new(RefIndex::from_iter([(0, 1)]));
        let removal = beside(&index, |index| index.remove_target(&1));
        index.replace(9, [1, 2]);
        let expected = if removal().contains(&9) { vec![(9, 2)] } else { vec![(9, 1), (9, 2)] };
        assert_eq!(edges(&index.snapshot()), expected);
    });
}

#[test]
fn a_batch_against_small_writes_is_applied_exactly_once() {
    model(|| {
        let map: Arc<SnapshotMap<u8, u8>> = Arc::new(SnapshotMap::new());
        let small = beside(&map, |map| [1, 2, 3].map(|value| map.insert(0, value)));
        map.apply([(0, 100), (1, 100)].into_iter().collect());
        let mut overwritten = Vec::from_iter(small().into_iter().flatten().chain(map.get(&0)));
        overwritten.retain(|value| *value == 100);
        assert_eq!((overwritten.len(), map.get(&1)), (1, Some(100)));
    });
}

#[test]
fn a_write_that_panics_on_a_helper_is_applied_exactly_once() {
    model(|| {
        let feed: Arc<Feed<u8, ()>> = Arc::new(Feed::new(0));
        let small = beside(&feed, |feed| (0..2).all(|_| feed.update(|total| Some((total + 1, Vec::new())))));
        let owner = thread::current().id();
        feed.update(move |total| {
            if thread::current().id() != owner {
                resume_unwind(Box::new(()));
            }
            Some((total + 100, Vec::new()))
        });
        assert!(small());
        assert_eq!(feed.snapshot(), 102);
    });
}

#[test]
fn register_then_read_against_update_then_look_up() {
    model(|| {
        let shared = Arc::new((RefIndex::new(), SnapshotMap::new()));
        let watcher = beside(&shared, |(readers, objects)| {
            objects.insert("secret", 2);
            readers.owners_of(&"secret").contains(&"app")
        });
        let (readers, objects) = &*shared;
        readers.insert("app", "secret");
        let seen = objects.get(&"secret");
        let is_triggered = watcher();
        assert!(seen == Some(2) || is_triggered, "the update was lost");
    });
}
