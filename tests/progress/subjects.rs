//! Each structure, filled so that its operations split and merge leaves, and a baseline with a lock.

use crate::trap::{Key, TrappedHasher};
use kube_lockfree_core::{
    dependency::Dependencies,
    table::{self, Query, RowChange, Table},
    *,
};
use std::{
    collections::{BTreeSet, HashMap},
    sync::Mutex,
};

const FULL_LEAF: u32 = 16;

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

pub struct Map(SnapshotMap<Key, Key, TrappedHasher>, Mutex<Replica>);

impl Subject for Map {
    const OPERATIONS: usize = 6;

    fn filled() -> Self {
        let map: SnapshotMap<Key, Key, TrappedHasher> = (0..FULL_LEAF).map(|n| (Key(n), Key(n))).collect();
        let replica = Mutex::new((map.subscribe(), map.snapshot()));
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
        let (subscription, replica) = &mut *self.1.lock().unwrap();
        while let Some(event) = subscription.try_next() {
            if let FeedEvent::Change(change) = event {
                replica.remove(change.key());
                replica.extend(change.new_value().map(|value| (change.key().clone(), value.clone())));
            }
        }
        assert_eq!(*replica, self.0.snapshot(), "the feed disagrees with the map");
        replica.iter().map(|(key, value)| (key.0, value.0)).collect()
    }
}

pub struct Set(SnapshotSet<Key, TrappedHasher>);

impl Subject for Set {
    const OPERATIONS: usize = 4;

    fn filled() -> Self {
        Self((0..FULL_LEAF).map(Key).collect())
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

pub struct Index(RefIndex<Key, Key, TrappedHasher>);

impl Subject for Index {
    const OPERATIONS: usize = 8;

    fn filled() -> Self {
        Self(
            (0..FULL_LEAF)
                .flat_map(|owner| [(Key(owner), Key(0)), (Key(owner), Key(1 + owner % 4))])
                .collect(),
        )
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

pub struct Rows(Table<Key, Key>, table::Index<Key, Key>);

impl Rows {
    fn with_parity(&self, parity: u32) -> Query<Key> {
        Query::all().indexed(&self.1, Key(parity))
    }
}

impl Subject for Rows {
    const OPERATIONS: usize = 7;

    fn filled() -> Self {
        let table = Table::new();
        table.apply((0..FULL_LEAF).map(|n| (Key(n), Some(Key(n)))));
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

/// Dependencies on a table, with a change of each of its first rows to ask about.
pub struct Readers(Dependencies<Key>, Rows, Vec<RowChange<Key, Key>>);

impl Readers {
    fn small_with_parity(&self, parity: u32) -> Query<Key> {
        self.1.with_parity(parity).filter(Key(2), |limit, value| value.clone().0 < limit.0)
    }
}

impl Subject for Readers {
    const OPERATIONS: usize = 6;

    fn filled() -> Self {
        let rows = Rows::filled();
        let mut subscription = rows.0.subscribe();
        rows.0.apply((0..4).map(|n| (Key(n), Some(Key(n)))));
        let changes = std::iter::from_fn(|| subscription.try_next()).filter_map(|event| match event {
            FeedEvent::Change(change) => Some(change),
            _ => None,
        });
        let filled = Self(Dependencies::new(), rows, changes.collect());
        (0..FULL_LEAF).for_each(|reader| drop(filled.0.begin(Key(reader)).get(&filled.1.0, &Key(3))));
        filled.0.begin(Key(5)).select(&filled.1.0, &filled.small_with_parity(1));
        filled
    }

    fn perform(&self, operation: usize) {
        let Self(dependencies, Rows(table, _), changes) = self;
        match operation {
            0 => drop(dependencies.begin(Key(100)).get(table, &Key(3))),
            1 => drop(dependencies.begin(Key(0)).get(table, &Key(3))),
            2 => drop(dependencies.begin(Key(1)).select(table, &self.small_with_parity(0))),
            3 => drop(dependencies.readers_of(&changes[1])),
            4 => dependencies.begin(Key(5)).finish(),
            _ => dependencies.forget(&Key(6)),
        }
    }

    fn contents(&self) -> BTreeSet<(u32, u32)> {
        let edges = |change: &RowChange<Key, Key>| {
            let row = change.key().0;
            self.0.readers_of(change).into_iter().map(move |reader| (reader.0, row))
        };
        self.2.iter().flat_map(edges).collect()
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
