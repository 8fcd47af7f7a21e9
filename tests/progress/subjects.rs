//! Each structure, filled so that its operations split and merge leaves, and a baseline with a lock.

use crate::trap::{Key, TrappedHasher};
use kube_lockfree_core::{
    dependency::{Dependencies, Recorder},
    queue::{Adder, Priority, Queue},
    table::{self, Query, Table},
    *,
};
use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    task::{Wake, Waker},
    time::Duration,
};

const FULL_LEAF: u32 = 16;
/// Enough items to be written in place.
pub const MANY: u32 = 80;

pub trait Subject: Send + Sync + 'static {
    const OPERATIONS: usize;

    fn filled() -> Self;
    /// Each operation is one call, and doing it twice equals doing it once.
    fn perform(&self, operation: usize);
    /// Also asserts whatever must hold of the structure.
    fn contents(&self) -> BTreeSet<(u32, u32)>;
}

type Pairs = MapSnapshot<Key, Key, TrappedHasher>;

type Replica = (Subscription<Pairs, Change<Key, Key>>, Pairs);

/// It is written in place unless it has a subscriber.
pub struct Map<const IS_SUBSCRIBED: bool>(SnapshotMap<Key, Key, TrappedHasher>, Option<Mutex<Replica>>);

impl<const IS_SUBSCRIBED: bool> Subject for Map<IS_SUBSCRIBED> {
    const OPERATIONS: usize = 6;

    fn filled() -> Self {
        let len = if IS_SUBSCRIBED { FULL_LEAF } else { MANY };
        let map: SnapshotMap<Key, Key, TrappedHasher> = (0..len).map(|n| (Key(n), Key(n))).collect();
        let replica = IS_SUBSCRIBED.then(|| Mutex::new((map.subscribe(), map.snapshot())));
        Self(map, replica)
    }

    fn perform(&self, operation: usize) {
        match operation {
            0 => drop(self.0.get(&Key(1))),
            1 => drop(self.0.insert(Key(100), Key(0))),
            2 => drop(self.0.insert(Key(1), Key(7))),
            3 => drop(self.0.remove(&Key(2))),
            4 => drop(self.0.update(Key(3), |_| Some(Key(9)))),
            _ => {
                let mut batch = Batch::from_iter([(Key(200), Key(0))]);
                for n in 4..14 {
                    batch.remove(Key(n));
                }
                self.0.apply(batch);
            }
        }
    }

    fn contents(&self) -> BTreeSet<(u32, u32)> {
        let numbers = |map: &Pairs| map.iter().map(|(key, value)| (key.0, value.0)).collect();
        let Some(replica) = &self.1 else { return numbers(&self.0.snapshot()) };
        let (subscription, replica) = &mut *replica.lock().unwrap();
        while let Some(event) = subscription.try_next() {
            if let FeedEvent::Change(change) = event {
                replica.remove(change.key());
                replica.extend(change.new_value().map(|value| (change.key().clone(), value.clone())));
            }
        }
        assert_eq!(*replica, self.0.snapshot(), "the feed disagrees with the map");
        numbers(replica)
    }
}

pub struct Set<const LEN: u32 = FULL_LEAF>(SnapshotSet<Key, TrappedHasher>);

impl<const LEN: u32> Subject for Set<LEN> {
    const OPERATIONS: usize = 4;

    fn filled() -> Self {
        Self((0..LEN).map(Key).collect())
    }

    fn perform(&self, operation: usize) {
        match operation {
            0 => _ = self.0.contains(&Key(1)),
            1 => _ = self.0.insert(Key(100)),
            2 => _ = self.0.remove(&Key(2)),
            _ => self.0.apply([SetChange::Insert(Key(200)), SetChange::Remove(Key(3))]),
        }
    }

    fn contents(&self) -> BTreeSet<(u32, u32)> {
        self.0.snapshot().iter().map(|item| (item.0, 0)).collect()
    }
}

pub struct Index<const OWNERS: u32 = FULL_LEAF>(RefIndex<Key, Key, TrappedHasher>);

impl<const OWNERS: u32> Subject for Index<OWNERS> {
    const OPERATIONS: usize = 9;

    fn filled() -> Self {
        Self((0..OWNERS).flat_map(|owner| [(Key(owner), Key(0)), (Key(owner), Key(1 + owner % 4))]).collect())
    }

    fn perform(&self, operation: usize) {
        match operation {
            0 => drop(self.0.owners_of(&Key(0))),
            1 => drop(self.0.targets_of(&Key(0))),
            2 => _ = self.0.replace(Key(0), [Key(1), Key(0)]),
            3 => _ = self.0.replace(Key(1), [Key(0), Key(50)]),
            4 => _ = self.0.insert(Key(100), Key(0)),
            5 => _ = self.0.remove(&Key(2), &Key(0)),
            6 => drop(self.0.remove_owner(&Key(3))),
            7 => self.0.apply(RefBatch::from_iter([(Key(4), Key(60)), (Key(200), Key(0))])),
            _ => drop(self.0.remove_target(&Key(1))),
        }
    }

    fn contents(&self) -> BTreeSet<(u32, u32)> {
        let index = self.0.snapshot();
        let forward: BTreeSet<(u32, u32)> = index.iter().map(|(owner, target)| (owner.0, target.0)).collect();
        let backward =
            index.targets().flat_map(|t| index.owners_of(t).into_iter().map(|owner| (owner.0, t.0)));
        assert_eq!((&forward, forward.len()), (&backward.collect(), index.len()));
        forward
    }
}

/// Its keys are strings, so the hasher is the only code of the caller's that it runs.
pub struct Versions(ResourceVersionMap<TrappedHasher>, Scope);

impl Subject for Versions {
    const OPERATIONS: usize = 5;

    fn filled() -> Self {
        let filled = Self(ResourceVersionMap::default(), Scope::new("", "Pod"));
        for n in 0..FULL_LEAF {
            filled.0.observe(filled.1.key(&n.to_string(), "pod"), "uid", "1");
        }
        filled
    }

    fn perform(&self, operation: usize) {
        match operation {
            0 => _ = self.0.observe(self.1.key("0", "pod"), "uid", "2"),
            1 => _ = self.0.observe(self.1.key("16", "pod"), "uid", "2"),
            2 => _ = self.0.observe(self.1.key("1", "pod"), "another", "3"),
            3 => _ = self.0.observe_delete(self.1.key("2", "pod"), "uid"),
            _ => drop(self.0.relist(&self.1.clone().in_namespace("3")).finish()),
        }
    }

    fn contents(&self) -> BTreeSet<(u32, u32)> {
        let version = |n: u32| self.0.get(self.1.key(&n.to_string(), "pod"))?.to_string().parse().ok();
        (0..=FULL_LEAF).filter_map(|n| Some((n, version(n)?))).collect()
    }
}

pub struct Rows<const LEN: u32 = FULL_LEAF>(Table<Key, Key>, table::Index<Key, Key>);

impl<const LEN: u32> Rows<LEN> {
    fn with_parity(&self, parity: u32) -> Query<Key> {
        Query::all().indexed(&self.1, Key(parity))
    }
}

impl<const LEN: u32> Subject for Rows<LEN> {
    /// Adding an index is never done in place, and has a call for each row.
    const OPERATIONS: usize = if LEN == MANY { 5 } else { 7 };

    fn filled() -> Self {
        let table = Table::new();
        table.apply((0..LEN).map(|n| (Key(n), Some(Key(n)))));
        let by_parity = table.add_index(|value| [Key(value.0 % 2)]);
        Self(table, by_parity)
    }

    fn perform(&self, operation: usize) {
        match operation {
            0 => drop(self.0.get(&Key(1))),
            1 => drop(self.0.insert(Key(100), Key(0))),
            2 => drop(self.0.insert(Key(1), Key(8))),
            3 => drop(self.0.remove(&Key(2))),
            4 => self.0.apply([(Key(200), Some(Key(1))), (Key(3), None)]),
            5 => _ = self.0.snapshot().select(&self.with_parity(0)).count(),
            _ => drop(self.0.add_index(|value| (value.0 == 4).then(|| value.clone()))),
        }
    }

    fn contents(&self) -> BTreeSet<(u32, u32)> {
        let (table, numbers) = (self.0.snapshot(), |(key, value): (&Key, &Key)| (key.0, value.0));
        let (rows, queries) =
            (table.iter().map(numbers).collect(), [0, 1].map(|parity| self.with_parity(parity)));
        let indexed: BTreeSet<(u32, u32)> =
            queries.iter().flat_map(|query| table.select(query)).map(numbers).collect();
        assert_eq!(indexed, rows, "the index disagrees with the rows");
        rows
    }
}

/// The readers' side of dependencies. Their owner only looks at the outcome.
pub struct Readers(Recorder<Key>, Rows, Mutex<Dependencies<Key>>);

impl Subject for Readers {
    const OPERATIONS: usize = 3;

    fn filled() -> Self {
        let (rows, mut dependencies) = (<Rows>::filled(), Dependencies::new());
        let recorder = dependencies.recorder();
        (0..FULL_LEAF).for_each(|reader| drop(recorder.begin(Key(reader)).get(&rows.0, &Key(3))));
        dependencies.request([Key(5)]);
        dependencies.next_due();
        Self(recorder, rows, Mutex::new(dependencies))
    }

    fn perform(&self, operation: usize) {
        let Self(recorder, rows, _) = self;
        let small_and_even = || rows.with_parity(0).filter(Key(2), |limit, value| value.clone().0 < limit.0);
        match operation {
            0 => drop(recorder.begin(Key(100)).get(&rows.0, &Key(3))),
            1 => drop(recorder.begin(Key(101)).select(&rows.0, &small_and_even())),
            _ => recorder.begin(Key(5)).finish(),
        }
    }

    fn contents(&self) -> BTreeSet<(u32, u32)> {
        let mut dependencies = self.2.lock().unwrap();
        let edges = dependencies.edges() as u32;
        dependencies.readers().map(|reader| (reader.0, edges)).collect()
    }
}

/// The adders' side of a queue. They only move their keys, so the owner's waker is all the caller's code they run.
pub struct Additions(Adder<Key>, Mutex<Queue<Key>>);

struct TrappedWaker(Key);

impl Wake for TrappedWaker {
    fn wake(self: Arc<Self>) {
        drop(self.0.clone());
    }
}

impl Subject for Additions {
    const OPERATIONS: usize = 2;

    fn filled() -> Self {
        let mut queue: Queue<Key> = Queue::new();
        // This leaves one slot in the list's segment, so the other threads must begin the next.
        (0..63).for_each(|n| queue.adder().add(Key(n), Priority::Low));
        queue.collect();
        queue.wake_on_add(&Waker::from(Arc::new(TrappedWaker(Key(0)))));
        Self(queue.adder(), Mutex::new(queue))
    }

    fn perform(&self, operation: usize) {
        match operation {
            0 => self.0.add(Key(100), Priority::High),
            _ => self.0.add_after(Key(101), Priority::Low, Duration::from_secs(1)),
        }
    }

    fn contents(&self) -> BTreeSet<(u32, u32)> {
        let mut queue = self.1.lock().unwrap();
        queue.collect();
        queue.keys().map(|key| (key.0, queue.depth() as u32)).collect()
    }
}

pub struct Locked(Mutex<HashMap<Key, Key, TrappedHasher>>);

impl Subject for Locked {
    const OPERATIONS: usize = 1;

    fn filled() -> Self {
        Self(Mutex::new((0..FULL_LEAF).map(|n| (Key(n), Key(n))).collect()))
    }

    fn perform(&self, _: usize) {
        self.0.lock().unwrap().insert(Key(100), Key(0));
    }

    fn contents(&self) -> BTreeSet<(u32, u32)> {
        self.0.lock().unwrap().iter().map(|(key, value)| (key.0, value.0)).collect()
    }
}
