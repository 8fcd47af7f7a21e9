//! The snapshot maps that one might pick instead of ours.

use super::Table;
use crate::keys::Parts;
use arc_swap::ArcSwap;
use kube_lockfree::DefaultHashBuilder;
use smallvec::SmallVec;
use std::{fmt::Debug, sync::Arc};

/// Both maps clone keys as they copy nodes, so theirs are shared. Neither can be searched by parts.
type SharedKey = Arc<[u8]>;

fn joined(Parts(parts): Parts<'_>) -> SmallVec<[u8; 64]> {
    let mut key = SmallVec::new();
    for part in parts {
        key.extend_from_slice(part);
        key.push(b'/');
    }
    key
}

/// concread's map, with a transaction for each call. It hashes with foldhash, as we do, and takes no other.
pub type Concread<V> = concread::hashmap::HashMap<SharedKey, V>;

/// imbl's map behind arc-swap.
pub type Imbl<V> =
    ArcSwap<imbl::GenericHashMap<SharedKey, V, DefaultHashBuilder, imbl::shared_ptr::DefaultSharedPtr>>;

impl<V: Clone + Debug + Send + Sync + 'static> Table<V> for Concread<V> {
    fn look<R>(&self, key: Parts<'_>, read: impl FnOnce(&V) -> R) -> Option<R> {
        self.read().get(&joined(key)[..]).map(read)
    }

    fn put(&self, key: Parts<'_>, value: V) {
        self.put_all([(key, value)].into_iter());
    }

    fn put_all<'a>(&self, entries: impl Iterator<Item = (Parts<'a>, V)> + Clone) {
        let mut transaction = self.write();
        entries.for_each(|(key, value)| _ = transaction.insert(joined(key)[..].into(), value));
        transaction.commit();
    }

    fn delete(&self, key: Parts<'_>) {
        let (key, mut transaction) = (joined(key)[..].into(), self.write());
        transaction.remove(&key);
        transaction.commit();
    }

    fn visit(&self, visit: impl FnMut(&V)) {
        self.read().values().for_each(visit);
    }
}

impl<V: Clone + Send + Sync + 'static> Table<V> for Imbl<V> {
    fn look<R>(&self, key: Parts<'_>, read: impl FnOnce(&V) -> R) -> Option<R> {
        self.load().get(&joined(key)[..]).map(read)
    }

    fn put(&self, key: Parts<'_>, value: V) {
        self.put_all([(key, value)].into_iter());
    }

    fn put_all<'a>(&self, entries: impl Iterator<Item = (Parts<'a>, V)> + Clone) {
        self.rcu(|map| {
            let mut next = (**map).clone();
            entries.clone().for_each(|(key, value)| _ = next.insert(joined(key)[..].into(), value));
            next
        });
    }

    fn delete(&self, key: Parts<'_>) {
        self.rcu(|map| map.without(&joined(key)[..]));
    }

    fn visit(&self, visit: impl FnMut(&V)) {
        self.load_full().values().for_each(visit);
    }
}
