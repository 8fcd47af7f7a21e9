//! Hash tables for state that has a single owner, and so needs no snapshots.

use crate::{DefaultHashBuilder, Equivalent};
use derive_where::derive_where;
use smallvec::SmallVec;
use std::{hash::Hash, mem};

pub(crate) type Map<K, V> = hashbrown::HashMap<K, V, DefaultHashBuilder>;
pub(crate) type Set<K> = hashbrown::HashSet<K, DefaultHashBuilder>;

/// A table that gives memory back.
pub(crate) trait Trim {
    /// Call it after removing. It shrinks a table that is under an eighth full, which is O(1) amortised.
    fn trim(&mut self);
}

pub(crate) fn is_sparse<Entry>(len: usize, bytes: usize) -> bool {
    bytes > 4096 && len * size_of::<Entry>() * 8 < bytes
}

impl<K: Hash + Eq, V> Trim for Map<K, V> {
    fn trim(&mut self) {
        if is_sparse::<(K, V)>(self.len(), self.allocation_size()) {
            self.shrink_to_fit();
        }
    }
}

impl<K: Hash + Eq> Trim for Set<K> {
    fn trim(&mut self) {
        if is_sparse::<K>(self.len(), self.allocation_size()) {
            self.shrink_to_fit();
        }
    }
}

const MOST_LISTED: usize = 12;

/// A map for sizes that are usually tiny and sometimes huge.
pub(crate) enum SmallMap<K, V = ()> {
    Listed(SmallVec<[(K, V); 2]>),
    Hashed(Box<Map<K, V>>),
}

impl<K: Hash + Eq, V> SmallMap<K, V> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Listed(entries) => entries.len(),
            Self::Hashed(entries) => entries.len(),
        }
    }

    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        match self {
            Self::Listed(entries) => entries.iter().find_map(|(held, value)| (held == key).then_some(value)),
            Self::Hashed(entries) => entries.get(key),
        }
    }

    pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        match self {
            Self::Listed(entries) => {
                entries.iter_mut().find_map(|(held, value)| (held == key).then_some(value))
            }
            Self::Hashed(entries) => entries.get_mut(key),
        }
    }

    /// Returns the value that `key` had.
    pub(crate) fn insert(&mut self, key: K, value: V) -> Option<V> {
        let entries = match self {
            Self::Listed(entries) => entries,
            Self::Hashed(entries) => return entries.insert(key, value),
        };
        if let Some((_, held)) = entries.iter_mut().find(|(held, _)| *held == key) {
            return Some(mem::replace(held, value));
        }
        if entries.len() < MOST_LISTED {
            entries.reserve_exact(1);
            entries.push((key, value));
        } else {
            *self = Self::Hashed(Box::new(entries.drain(..).chain([(key, value)]).collect()));
        }
        None
    }

    pub(crate) fn remove(&mut self, key: &K) {
        match self {
            Self::Listed(entries) => entries.retain(|(held, _)| held != key),
            Self::Hashed(entries) => {
                entries.remove(key);
                entries.trim();
            }
        }
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&K, &mut V) -> bool) {
        match self {
            Self::Listed(entries) => entries.retain(|(key, value)| keep(key, value)),
            Self::Hashed(entries) => {
                entries.retain(keep);
                entries.trim();
            }
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        let (listed, hashed) = match self {
            Self::Listed(entries) => (&entries[..], None),
            Self::Hashed(entries) => (&[][..], Some(entries.iter())),
        };
        listed.iter().map(|(key, value)| (key, value)).chain(hashed.into_iter().flatten())
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }
}

impl<K> SmallMap<K> {
    /// This moves the keys, and looks at none.
    pub(crate) fn into_keys(self) -> SmallVec<[K; 2]> {
        match self {
            Self::Listed(entries) => entries.into_iter().map(|(key, ())| key).collect(),
            Self::Hashed(entries) => entries.into_keys().collect(),
        }
    }
}

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self::Listed(SmallVec::new())
    }
}

/// Each key's non-empty set of values.
#[derive_where(Default)]
pub(crate) struct Groups<K, V>(Map<K, SmallMap<V>>);

impl<K: Hash + Eq, V: Hash + Eq> Groups<K, V> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn count(&self, key: &K) -> usize {
        self.0.get(key).map_or(0, SmallMap::len)
    }

    pub(crate) fn get<'a, Q: Hash + Equivalent<K> + ?Sized>(
        &'a self,
        key: &Q,
    ) -> impl Iterator<Item = &'a V> + use<'a, K, V, Q> {
        self.0.get(key).into_iter().flat_map(SmallMap::keys)
    }

    /// Says whether the value is new to the key.
    pub(crate) fn insert(&mut self, key: K, value: V) -> bool {
        self.0.entry(key).or_default().insert(value, ()).is_none()
    }

    pub(crate) fn remove(&mut self, key: &(impl Hash + Equivalent<K> + ?Sized), value: &V) {
        let Some(values) = self.0.get_mut(key) else { return };
        values.remove(value);
        if values.len() == 0 {
            self.0.remove(key);
            self.0.trim();
        }
    }
}
