//! Concurrent hash maps behind one interface, all looked up by borrowed key.

use super::Lock;
use crate::keys::{Joined, Parts};
use kube_lockfree::{DefaultHashBuilder, SnapshotMap};

/// The table inside std's `HashMap`, which can be searched without building an owned key.
pub type Locked<V> = hashbrown::HashMap<Joined, V, DefaultHashBuilder>;
/// dashmap 7, the first that takes such keys.
pub type Dash<V> = dashmap::DashMap<Joined, V, DefaultHashBuilder>;
/// scc's `HashIndex`, whose reads take no lock.
pub type Scc<V> = scc::HashIndex<Joined, V, DefaultHashBuilder>;
/// papaya, pinned for each operation.
pub type Papaya<V> = papaya::HashMap<Joined, V, DefaultHashBuilder>;

/// A concurrent map.
pub trait Table<V>: Default + Send + Sync + 'static {
    /// Looks at one value.
    fn look<R>(&self, key: Parts<'_>, read: impl FnOnce(&V) -> R) -> Option<R>;
    /// Sets one value.
    fn put(&self, key: Parts<'_>, value: V);
    /// Sets many values, in one step if it can.
    fn put_all<'a>(&self, entries: impl Iterator<Item = (Parts<'a>, V)> + Clone) {
        entries.for_each(|(key, value)| self.put(key, value));
    }
    /// Removes one value.
    fn delete(&self, key: Parts<'_>);
    /// Looks at every value, in whatever way disturbs writers least.
    fn visit(&self, visit: impl FnMut(&V))
    where
        V: Clone;
}

macro_rules! locked_table {
    ($($lock:ident),*) => {$(
        impl<V: Send + Sync + 'static> Table<V> for super::$lock<Locked<V>> {
            fn look<R>(&self, key: Parts<'_>, read: impl FnOnce(&V) -> R) -> Option<R> {
                self.reading(|map| map.get(&key).map(read))
            }

            fn put(&self, key: Parts<'_>, value: V) {
                let key = key.into();
                drop(self.writing(|map| map.insert(key, value)));
            }

            fn put_all<'a>(&self, entries: impl Iterator<Item = (Parts<'a>, V)> + Clone) {
                self.writing(|map| map.extend(entries.map(|(key, value)| (key.into(), value))));
            }

            fn delete(&self, key: Parts<'_>) {
                drop(self.writing(|map| map.remove_entry(&key)));
            }

            fn visit(&self, visit: impl FnMut(&V)) where V: Clone {
                self.reading(|map| Vec::from_iter(map.values().cloned())).iter().for_each(visit);
            }
        }
    )*};
}

locked_table!(Mutex, RwLock);

impl<V: Send + Sync + 'static> Table<V> for Dash<V> {
    fn look<R>(&self, key: Parts<'_>, read: impl FnOnce(&V) -> R) -> Option<R> {
        self.get(&key).map(|value| read(&value))
    }

    fn put(&self, key: Parts<'_>, value: V) {
        self.insert(key.into(), value);
    }

    fn delete(&self, key: Parts<'_>) {
        self.remove(&key);
    }

    fn visit(&self, mut visit: impl FnMut(&V)) {
        self.iter().for_each(|entry| visit(entry.value()));
    }
}

impl<V: Send + Sync + 'static> Table<V> for Scc<V> {
    fn look<R>(&self, key: Parts<'_>, read: impl FnOnce(&V) -> R) -> Option<R> {
        self.peek_with(&key, |_, value| read(value))
    }

    fn put(&self, key: Parts<'_>, value: V) {
        match self.entry_sync(key.into()) {
            scc::hash_index::Entry::Occupied(mut entry) => entry.update(value),
            scc::hash_index::Entry::Vacant(entry) => drop(entry.insert_entry(value)),
        }
    }

    fn delete(&self, key: Parts<'_>) {
        self.remove_sync(&key);
    }

    fn visit(&self, mut visit: impl FnMut(&V)) {
        self.iter(&scc::Guard::new()).for_each(|(_, value)| visit(value));
    }
}

impl<V: Send + Sync + 'static> Table<V> for Papaya<V> {
    fn look<R>(&self, key: Parts<'_>, read: impl FnOnce(&V) -> R) -> Option<R> {
        self.pin().get(&key).map(read)
    }

    fn put(&self, key: Parts<'_>, value: V) {
        self.pin().insert(key.into(), value);
    }

    fn delete(&self, key: Parts<'_>) {
        self.pin().remove(&key);
    }

    fn visit(&self, visit: impl FnMut(&V)) {
        self.pin().values().for_each(visit);
    }
}

impl<V: Clone + Send + Sync + 'static> Table<V> for SnapshotMap<Joined, V> {
    fn look<R>(&self, key: Parts<'_>, read: impl FnOnce(&V) -> R) -> Option<R> {
        self.get(&key).as_ref().map(read)
    }

    fn put(&self, key: Parts<'_>, value: V) {
        self.insert(key.into(), value);
    }

    fn put_all<'a>(&self, entries: impl Iterator<Item = (Parts<'a>, V)> + Clone) {
        self.apply(entries.map(|(key, value)| (key.into(), value)).collect());
    }

    fn delete(&self, key: Parts<'_>) {
        self.remove(&key);
    }

    fn visit(&self, visit: impl FnMut(&V)) {
        self.snapshot().values().for_each(visit);
    }
}
